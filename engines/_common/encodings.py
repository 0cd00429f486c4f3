"""Encodings that raw signing primitives need around them."""

from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)

import cryptoframe as cf

# RFC 8017, section 9.2, note 1.
_DIGEST_INFO_PREFIXES = {
    "sha1": bytes.fromhex("3021300906052b0e03021a05000414"),
    "sha224": bytes.fromhex("302d300d06096086480165030402040500041c"),
    "sha256": bytes.fromhex("3031300d060960864801650304020105000420"),
    "sha384": bytes.fromhex("3041300d060960864801650304020205000430"),
    "sha512": bytes.fromhex("3051300d060960864801650304020305000440"),
}


def digest_info(hash: str, digest: bytes) -> bytes:
    return _DIGEST_INFO_PREFIXES[hash] + digest


def byte_length(bits: int) -> int:
    return (bits + 7) // 8


def signature_to_raw(der: bytes, size: int) -> bytes:
    """Convert a DSA or ECDSA signature from strict DER to r followed by s, each of `size` bytes."""
    try:
        r, s = decode_dss_signature(der)
    except ValueError:
        raise cf.InvalidSignature from None
    if not all(0 < number < 1 << 8 * size for number in (r, s)):
        raise cf.InvalidSignature
    return r.to_bytes(size) + s.to_bytes(size)


def signature_to_der(raw: bytes) -> bytes:
    half = len(raw) // 2
    return encode_dss_signature(int.from_bytes(raw[:half]), int.from_bytes(raw[half:]))
