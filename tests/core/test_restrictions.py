"""`allow_mechanisms` and `deny_mechanisms`."""

import pytest

import cryptoframe as cf

RSA, P256, AES = cf.RSA(2048), cf.EC("P-256"), cf.AES(128)
QUESTIONS = {
    "make-rsa": (RSA, None, "generate"),
    "pss": (RSA, cf.PSS(), "sign"),
    "v15": (RSA, cf.PKCS1v15("sha512"), "sign"),
    "verify": (RSA, cf.PSS(), "verify"),
    "make-ec": (P256, None, "import"),
    "ecdsa": (P256, None, "sign"),
    "ecdh": (P256, None, "exchange"),
    "make-aes": (AES, None, "generate"),
    "gcm": (AES, None, "encrypt"),
    "digest": ("sha512", None, "digest"),
}


def supported(**options):
    with cf.open("software", **options) as engine:
        return {n for n, (s, m, op) in QUESTIONS.items() if engine.supports(s, m, operation=op)}


@pytest.mark.parametrize(
    ("listed", "denied"),
    [
        ([cf.PKCS1v15], "v15"),
        ([cf.PSS("sha256")], "pss verify"),
        ("RSA verify, aes-128-gcm,", "verify gcm"),
        (["rsa2048"], "make-rsa pss v15 verify"),
        (["sha512"], "v15 digest"),
        (["ecdsap256", "aes-128-wrap"], "ecdsa"),
        (["import"], "make-ec"),
        ([], ""),
    ],
)
def test_deny(listed, denied):
    assert QUESTIONS.keys() - supported(deny_mechanisms=listed) == set(denied.split())


@pytest.mark.parametrize(
    ("listed", "allowed"),
    [
        ("pss+sign", "make-rsa pss"),
        ([cf.EC], "make-ec ecdsa ecdh"),
        (["gcm", "digest"], "make-aes gcm digest"),
        ([], ""),
    ],
)
def test_allow(listed, allowed):
    assert supported(allow_mechanisms=listed) == set(allowed.split())


def test_calls_are_refused_with_what_would_work():
    with cf.open("software:allow-mechanisms=ecdsa,gcm;deny-mechanisms=sha256") as engine:
        with pytest.raises(cf.Unsupported, match=r"lists sha256.*would work: ECDSA\('sha224'\)"):
            engine.generate_key(P256).sign(b"m")
        with pytest.raises(cf.Unsupported, match="allow_mechanisms"):
            engine.random(1)


@pytest.mark.parametrize("listed", ["pkcs1", "", ["rsa", " "], "pss oaep", "rsa512 rsa1024"])
def test_a_mistake_does_not_pass_for_a_restriction(listed):
    with pytest.raises(cf.InvalidInput, match="deny_mechanisms"):
        cf.open("software", deny_mechanisms=listed)
