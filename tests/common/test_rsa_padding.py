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

many = settings(max_examples=300)


@cache
def keys():
    private = host_keys.generate(cf.RSA(BITS))
    public = cf.open("software", allow_weak=True).import_key(private.public_key())
    return private.private_numbers(), public


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except cf.InvalidSignature:
        return "refused"


def altered(block, position, change):
    return block[:position] + bytes([block[position] ^ change]) + block[position + 1 :]


def signature_outcomes(block, mechanism):
    """Return our verdict on a block, and OpenSSL's on the signature that recovers to it."""
    numbers, public = keys()
    signature = pow(int.from_bytes(block), numbers.d, numbers.public_numbers.n).to_bytes(SIZE)
    ours = None if rsa_padding.matcher(mechanism, BITS)(block, DIGEST) else "refused"
    return [ours, outcome(public.verify, signature, MESSAGE, mechanism)]


@pytest.mark.parametrize("mechanism", SIGNING, ids=str)
def test_every_bit_of_a_signature_block_counts(mechanism):
    block = rsa_padding.encode_signature(DIGEST, mechanism, BITS)
    assert signature_outcomes(block, mechanism) == [None, None]
    for position in range(SIZE):
        for bit in range(8):
            wrong = altered(block, position, 1 << bit)
            assert not rsa_padding.matcher(mechanism, BITS)(wrong, DIGEST)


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
    masked = int.from_bytes(data) ^ rsa_padding._mgf1(seed, len(data), "sha256")
    block = bytearray(masked.to_bytes(len(data)) + seed + b"\xbc")
    block[0] &= 0x7F
    for mechanism in (cf.PSS("sha256", salt_length), cf.PSS("sha256", salt_length + 1)):
        ours, openssls = signature_outcomes(block, mechanism)
        assert ours == openssls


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
