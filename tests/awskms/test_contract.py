"""The contract suite, on MiniStack or on the real service that CRYPTOFRAME_REAL_KMS names."""

import os
from functools import cache

import boto3
import pytest

import cryptoframe as cf
from cryptoframe.testing import EngineContract
from support.kms import error

REAL_SPEC = os.environ.get("CRYPTOFRAME_REAL_KMS")
RSA, HASHES = cf.RSA(2048), ("sha256", "sha384", "sha512")
SIGNERS = [
    *((cf.EC(curve), cf.ECDSA()) for curve in ("P-256", "P-384", "P-521", "secp256k1")),
    *((RSA, scheme(hash)) for scheme in (cf.PSS, cf.PKCS1v15) for hash in HASHES),
    (cf.Ed25519(), cf.EdDSA()),
    *((cf.HMACKey(bits), cf.HMAC(f"sha{bits}")) for bits in (224, 256, 384, 512)),
]
CIPHERS = [(RSA, cf.OAEP("sha1")), (RSA, cf.OAEP("sha256")), (cf.AES(256), cf.Opaque())]
_one_session = cache(boto3.Session)  # making one costs more than most cases do

if REAL_SPEC:

    @pytest.fixture(autouse=True)
    def strays():
        """Takes the place of the fixture that hides the developer's credentials."""


class TestAwsKms(EngineContract):
    required = (
        *((*each, operation) for each in SIGNERS for operation in ("sign", "verify")),
        *((*each, operation) for each in CIPHERS for operation in ("encrypt", "decrypt")),
    )
    required_features = ("persistent", "fork")
    message_sizes = range(1, 4097)

    @pytest.fixture
    def engine_spec(self, request, monkeypatch):
        if REAL_SPEC:
            return REAL_SPEC
        if "fork" not in request.node.name:
            monkeypatch.setattr(boto3, "Session", _one_session)
        if not any(word in request.node.name for word in ("tampered", "async_encryption")):
            request.getfixturevalue("empty_account")
            return "awskms"
        # MiniStack does not authenticate symmetric ciphertexts, so here the proxy does.
        proxy, issued = request.getfixturevalue("proxy"), set()

        def encrypt(_, pass_on):
            status, answer = pass_on()
            issued.add(answer["CiphertextBlob"])
            return status, answer

        def decrypt(asked, pass_on):
            is_symmetric = asked["EncryptionAlgorithm"] == "SYMMETRIC_DEFAULT"
            if is_symmetric and asked["CiphertextBlob"] not in issued:
                return error("InvalidCiphertextException")
            return pass_on()

        proxy.rules |= {"Encrypt": encrypt, "Decrypt": decrypt}
        return f"awskms:endpoint={proxy.endpoint}"


@pytest.mark.parametrize("bits", [224, 384, 512])
def test_the_hmac_sizes_that_the_suite_does_not_try(bits, request):
    if not REAL_SPEC:
        request.getfixturevalue("empty_account")
    with cf.open(REAL_SPEC or "awskms") as engine:
        key, hmac = engine.generate_key(cf.HMACKey(bits), persistent=True), cf.HMAC(f"sha{bits}")
        try:
            key.verify(mac := key.sign(b"m", hmac), b"m", hmac)
            assert 8 * len(mac) == bits
            with pytest.raises(cf.InvalidSignature):
                key.verify(mac, b"other", hmac)
        finally:
            key.destroy()
