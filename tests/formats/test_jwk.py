"""JSON Web Keys, against joserfc and the examples in the RFCs."""

import base64
import hashlib

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from joserfc import jwk

import cryptoframe as cf

KINDS = {
    cf.RSA(2048): jwk.RSAKey,
    **dict.fromkeys(map(cf.EC, ["P-256", "P-384", "P-521", "secp256k1"]), jwk.ECKey),
    **dict.fromkeys([cf.Ed25519(), cf.Ed448(), cf.X25519()], jwk.OKPKey),
}


@pytest.fixture
def engine():
    with cf.open("software") as engine:
        yield engine


def decode(text):
    return base64.urlsafe_b64decode(text + "==")


@pytest.mark.parametrize("spec", KINDS, ids=str)
def test_joserfc_reads_the_same_key_and_thumbprint(engine, spec):
    public = engine.generate_key(spec).public_key()
    theirs = KINDS[spec].import_key(public.jwk())
    assert theirs.as_pem() == public.pem()
    assert theirs.thumbprint() == public.jwk()["kid"]


def test_the_example_of_rfc_8037(engine):
    x = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"
    public = engine.import_key(ed25519.Ed25519PublicKey.from_public_bytes(decode(x)))
    kid = "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k"
    assert public.jwk() == {"kty": "OKP", "crv": "Ed25519", "x": x, "kid": kid}


def test_a_coordinate_keeps_its_leading_zeros(engine):
    keys = (ec.derive_private_key(n, ec.SECP256R1()).public_key() for n in range(1, 2000))
    short = next(key for key in keys if key.public_numbers().x < 1 << 248)
    assert decode(engine.import_key(short).jwk()["x"]) == short.public_numbers().x.to_bytes(32)


def test_ml_dsa_has_its_algorithm_in_the_thumbprint(engine):
    public = engine.generate_key(cf.MLDSA(65)).public_key()
    found = public.jwk()
    assert decode(found["pub"]) == public.as_cryptography().public_bytes_raw()
    canonical = f'{{"alg":"ML-DSA-65","kty":"AKP","pub":"{found["pub"]}"}}'
    assert decode(found["kid"]) == hashlib.sha256(canonical.encode()).digest()


def test_a_key_with_no_standard_form_is_refused(engine):
    with pytest.raises(cf.Unsupported, match="no standard form"):
        engine.generate_key(cf.MLKEM(768)).public_key().jwk()
