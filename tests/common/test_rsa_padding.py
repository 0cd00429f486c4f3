"""The hand-written padding checks refuse every malformed encoding. OpenSSL is the judge."""

import hashlib
from functools import cache

import pytest
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from hypothesis import given, settings
from hypothesis import strategies as st

import cryptoframe as cf
from cryptoframe_engines._common import host_keys, rsa_padding
from cryptoframe_engines._common.encodings import digest_info, signature_to_der, signature_to_raw

BITS, SIZE = 1024, 128
MESSAGE = b"message"
DIGEST = hashlib.sha256(MESSAGE).digest()
SIGNING = [cf.PKCS1v15("sha256"), cf.PSS("sha256"), cf.PSS("sha256", 0)]
OAEP = cf.OAEP("sha256", b"label")

many = settings(max_examples=300)


@cache
def keys():
    private = host_keys.generate(cf.RSA(BITS))
    mau, software = (cf.open(name, allow_weak=True) for name in ("mau:pace=false", "software"))
    return private.private_numbers(), mau.import_key(private), software.import_key(private)


def raw(block, private):
    numbers = keys()[0]
    n = numbers.public_numbers.n
    exponent = numbers.d if private else numbers.public_numbers.e
    return pow(int.from_bytes(block), exponent, n).to_bytes(SIZE)


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except (cf.InvalidSignature, cf.DecryptionFailed):
        return "refused"


def altered(block, position, change):
    return block[:position] + bytes([block[position] ^ change]) + block[position + 1 :]


def oaep_block(data, first=0):
    seed = bytes(range(32))
    masked = rsa_padding._mask(data, seed, "sha256")
    return bytes([first]) + rsa_padding._mask(seed, masked, "sha256") + masked


def signature_outcomes(block, mechanism):
    signature = raw(block, private=True)
    return [outcome(key.public_key().verify, signature, MESSAGE, mechanism) for key in keys()[1:]]


@pytest.mark.parametrize("mechanism", SIGNING, ids=str)
def test_every_bit_of_a_signature_block_counts(mechanism):
    block = rsa_padding.encode_signature(DIGEST, mechanism, BITS)
    assert signature_outcomes(block, mechanism) == [None, None]
    for position in range(SIZE):
        for bit in range(8):
            wrong = altered(block, position, 1 << bit)
            with pytest.raises(cf.InvalidSignature):
                rsa_padding.check_signature(wrong, DIGEST, mechanism, BITS)


@many
@given(st.integers(0, 73), st.binary(min_size=74, max_size=74), st.booleans())
def test_v15_signature_with_room_for_a_forger(filler, garbage, trailing):
    """Bleichenbacher's forgeries hide chosen bytes behind the digest, or before it."""
    head, info = b"\0\1" + b"\xff" * filler + b"\0", digest_info("sha256", DIGEST)
    garbage = garbage[: 74 - filler]
    block = head + (info + garbage if trailing else garbage + info)
    assert signature_outcomes(block, SIGNING[0]) == ["refused", "refused"]


@many
@given(
    st.integers(0, 62),
    st.sampled_from([1, 1, 0, 2]),
    st.integers(0, 94),
    st.sampled_from([0, 1, 128]),
)
def test_pss_block_with_a_fault_under_its_mask(salt_length, separator, position, change):
    salt = bytes(range(1, salt_length + 1))
    data = altered((bytes([separator]) + salt).rjust(95, b"\0"), position, change)
    seed = hashlib.sha256(bytes(8) + DIGEST + salt).digest()
    block = bytearray(rsa_padding._mask(data, seed, "sha256") + seed + b"\xbc")
    block[0] &= 0x7F
    for mechanism in (cf.PSS("sha256", salt_length), cf.PSS("sha256", salt_length + 1)):
        ours, openssls = signature_outcomes(block, mechanism)
        assert ours == openssls


@many
@given(
    st.binary(max_size=62),
    st.sampled_from([0, 0, 0, 1, 2]),
    st.sampled_from([1, 1, 1, 0, 2, 255]),
    st.integers(0, 94),
    st.sampled_from([0, 0, 1, 2, 128]),
)
def test_oaep_block_with_a_fault_under_its_mask(message, first, separator, position, change):
    body = (bytes([separator]) + message).rjust(63, b"\0")
    data = altered(hashlib.sha256(OAEP.label).digest() + body, position, change)
    ciphertext = raw(oaep_block(data, first), private=False)
    ours, openssls = (outcome(key.decrypt, ciphertext, OAEP) for key in keys()[1:])
    assert ours == openssls
    if (first, separator, change) == (0, 1, 0):
        assert ours == message


@many
@given(
    st.sampled_from([b"\0\2", b"\0\2", b"\0\1", b"\0\0", b"\1\2", b"\2\0"]),
    st.one_of(st.integers(0, 9), st.integers(0, 126)),
    st.binary(min_size=126, max_size=126),
)
def test_v15_encryption_block(head, filler, rest):
    """OpenSSL answers bad padding with made-up bytes, so here RFC 8017 section 7.2.2 judges."""
    block = (head + b"\x55" * filler + b"\0" + rest)[:SIZE]
    expected = block[filler + 3 :] if head == b"\0\2" and 8 <= filler < 126 else "refused"
    assert outcome(keys()[1].decrypt, raw(block, private=False), cf.PKCS1v15()) == expected


@many
@given(st.integers(1, 2**256 - 1), st.integers(1, 2**256 - 1), st.data())
def test_only_strict_der_becomes_r_and_s(r, s, data):
    der = encode_dss_signature(r, s)
    assert signature_to_der(signature_to_raw(der, 32)) == der
    wrong = data.draw(
        st.one_of(
            st.builds(altered, st.just(der), st.integers(0, len(der) - 1), st.integers(1, 255)),
            st.sampled_from([der[:-1], der + b"\0", b"\x30\x81" + der[1:]]),
            st.sampled_from([encode_dss_signature(r + 2**256, s), encode_dss_signature(0, s)]),
        )
    )
    parsed = outcome(signature_to_raw, wrong, 32)
    assert parsed == "refused" or signature_to_der(parsed) == wrong
