"""Our own pkcs11 engine, through p11-kit-client.so, against the server."""

from urllib.parse import quote

import pytest

import cryptoframe as cf
from cryptoframe.testing import EngineContract
from support.served import PIN

HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
RSA = cf.RSA(2048)
SCHEMES = [
    (RSA, cf.PSS),
    (RSA, cf.PKCS1v15),
    *((cf.EC(f"P-{n}"), cf.ECDSA) for n in (256, 384, 521)),
]


class TestServedToken(EngineContract):
    required = (
        *(
            (spec, scheme(hash), operation)
            for spec, scheme in SCHEMES
            for hash in HASHES
            for operation in ("sign", "sign_digest", "verify", "verify_digest")
        ),
        *((RSA, cf.OAEP(hash), "decrypt") for hash in HASHES),
    )

    @pytest.fixture
    def engine_spec(self, served):
        return f"pkcs11:token=cryptoframe?server-address={quote(served.address)}&pin-value={PIN}"
