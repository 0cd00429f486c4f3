"""Wrapped keys pass between pyca, the software engine, SoftHSM and NSS, in every direction."""

import os
from itertools import product

import asn1crypto.core
import pytest
from cryptography.hazmat.primitives import hashes, keywrap, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding

import cryptoframe as cf
from support.samples import rsa_key

KEK, SECRET, MESSAGE = os.urandom(32), os.urandom(32), b"message"
PKCS8 = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()


@pytest.fixture(params=["nss", pytest.param("current_nss", marks=pytest.mark.conda)])
def engines(request, software, token):
    with cf.open(request.getfixturevalue(request.param)) as nss:
        yield [software, token, nss]


@pytest.mark.parametrize(
    "curve",
    [None, ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1()],
    ids=["rsa", "p256", "p384", "p521"],
)
def test_private_keys_under_rfc_5649(engines, software, curve):
    original = ec.generate_private_key(curve) if curve else rsa_key()
    public = software.import_key(original.public_key())
    keks = [engine.import_secret(cf.AES(256), KEK, usage={"wrap", "unwrap"}) for engine in engines]
    blobs = [kek.wrap(kek.engine.import_key(original, wrappable=True)) for kek in keks]
    for blob in blobs:
        der = keywrap.aes_key_unwrap_with_padding(KEK, blob)
        # SoftHSM adds zeros after the PKCS#8 structure, which pyca's parser refuses.
        length = len(asn1crypto.core.load(der).dump())
        assert not any(der[length:])
        unwrapped = serialization.load_der_private_key(der[:length], None)
        assert unwrapped.private_numbers() == original.private_numbers()
    blobs.append(keywrap.aes_key_wrap_with_padding(KEK, original.private_bytes(*PKCS8)))
    for blob, kek in product(blobs, keks):
        key = kek.unwrap(blob, public.spec, public_key=public)
        public.verify(key.sign(MESSAGE), MESSAGE)


@pytest.mark.parametrize(("hash", "label"), [("sha1", b""), ("sha256", b""), ("sha256", b"label")])
def test_secret_keys_under_oaep(engines, token, hash, label):
    if hash != "sha1":
        engines.remove(token)  # SoftHSM has only SHA-1
    mechanism, algorithm = cf.OAEP(hash, label), getattr(hashes, hash.upper())()
    oaep = padding.OAEP(padding.MGF1(algorithm), algorithm, label or None)
    blobs = []
    for engine in engines:
        secret = engine.import_secret(cf.AES(256), SECRET, wrappable=True)
        public = engine.import_key(rsa_key().public_key(), usage={"unwrap"})
        blobs.append(public.wrap(secret, mechanism))
        assert rsa_key().decrypt(blobs[-1], oaep) == SECRET
    blobs.append(rsa_key().public_key().encrypt(SECRET, oaep))
    for blob, engine in product(blobs, engines):
        private = engine.import_key(rsa_key(), usage={"unwrap"})
        key = private.unwrap(blob, cf.AES(256), mechanism, extractable=True)
        assert key.export() == SECRET
