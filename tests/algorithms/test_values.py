import dataclasses
import pickle

import pytest
from cryptography import exceptions

import cryptoframe as cf

IV = bytes(16)


def values():
    return [
        *(cf.RSA(2048), cf.DSA(2048), cf.AES(128), cf.HMACKey(128), cf.EC("P-256")),
        *(cf.Ed25519(), cf.DH("ffdhe2048"), cf.PKCS1v15(), cf.PSS(), cf.PSS("sha256", 0)),
        *(cf.OAEP(), cf.OAEP(label=bytearray(1)), cf.ECDSA(), cf.DSS(), cf.EdDSA(), cf.HMAC()),
        *(cf.CBC(bytearray(IV)), cf.CBC(IV, False), cf.CTR(IV), cf.GCM(), cf.GCM(aad=b"a")),
    ]


def test_specs_and_mechanisms_are_frozen_hashable_values():
    assert len({*values(), *values()}) == len(values())
    assert pickle.loads(pickle.dumps(values())) == values()
    for value in values():
        if not isinstance(value, cf.GCM):
            with pytest.raises(dataclasses.FrozenInstanceError):
                value.hash = value.bits = 1


@pytest.mark.parametrize("name", ["nonce", "aad", "hash"])
def test_a_gcm_is_read_only(name):
    with pytest.raises(AttributeError):
        setattr(cf.GCM(), name, IV)


def test_a_gcm_shows_its_parameters():
    assert repr(cf.GCM(aad=bytearray(b"row"))) == "GCM(nonce=None, aad=b'row')"
    assert cf.GCM(nonce=memoryview(IV)) == cf.GCM(nonce=IV) != cf.GCM(nonce=bytes(12))


def test_an_omitted_hash_or_salt_is_the_default():
    assert cf.PSS() == cf.PSS(None) == cf.PSS("sha256", 32)
    assert cf.PSS("sha512").salt_length == 64


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cf.RSA(256), "512 to 16384"),
        (lambda: cf.DSA(1536), "2048 or 3072"),
        (lambda: cf.AES(16), "128, 192 or 256 bits, not 16"),
        (lambda: cf.HMACKey(12), "whole bytes"),
        (lambda: cf.EC("secp256r1"), "P-256, P-384, P-521"),
        (lambda: cf.DH("modp2048"), "ffdhe2048"),
        (lambda: cf.PSS("md5"), "unknown hash 'md5'"),
        (lambda: cf.PSS("sha256", -1), "negative"),
        (lambda: cf.CBC(bytes(8)), "16 bytes, not 8"),
        (lambda: cf.CTR(b""), "16 bytes, not 0"),
        (lambda: cf.GCM(nonce=b""), "8 to 128 bytes"),
    ],
)
def test_an_impossible_value_says_what_is_possible(make, message):
    with pytest.raises(cf.InvalidInput, match=message):
        make()


@pytest.mark.parametrize(
    "make",
    [
        cf.KeySpec,
        lambda: cf.RSA("2048"),
        lambda: cf.RSA(2048.0),
        lambda: cf.CBC("0123456789abcdef"),
        lambda: cf.CBC(IV, padding="no"),
        lambda: cf.GCM(aad="text"),
        lambda: cf.GCM(IV),
    ],
)
def test_a_wrong_type(make):
    with pytest.raises(TypeError):
        make()


def test_errors_are_also_the_ones_that_callers_already_catch():
    assert issubclass(cf.InvalidSignature, exceptions.InvalidSignature)
    assert issubclass(cf.InvalidInput, ValueError)


@pytest.mark.parametrize("base", [cf.RSA, cf.KeySpec, cf.GCM, cf.Mechanism])
def test_specs_and_mechanisms_are_sealed(base):
    with pytest.raises(TypeError, match="cannot be subclassed"):
        type("Mine", (base,), {})
