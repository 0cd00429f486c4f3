"""Translating the names that `openssl speed` prints into those of the benchmark."""

import re

_PRIME_BITS = (160, 192, 224, 256, 384, 521)
_HASH = re.compile(r"md\d|mdc2|sha|rmd|ripemd|whirlpool|sm3|blake|ghash|keccak")


def on_curve(curve: str, operation: str) -> str:
    """Return `ecdsap256` or `ecdhp256` for `nistp256`, which 4.0 calls `prime256v1`."""
    curve = curve.lower()
    if curve.startswith(("ed", "x")) or "sm2" in curve:
        return curve
    curve = re.sub(r"^(?:nistp|secp|prime|p-)(\d+)(?:[rv]1)?$", r"p\1", curve)
    return ("ecdh" if operation == "exchange" else "ecdsa") + curve


def curve_at(index: int | None, bits: int, operation: str) -> str:
    """Name a curve by its size. Its place in openssl's list, from `-mr`, tells rare ones apart."""
    exchange = operation == "exchange"
    if bits in (253, 448, 456):
        return ("X" if exchange else "Ed") + ("25519" if bits == 253 else "448")
    if bits in _PRIME_BITS and (index is None or index < len(_PRIME_BITS)):
        return f"nistp{bits}"  # some builds leave the smallest out, so the place may be lower
    return f"-{bits}-bit" + ("" if index is None else f"-{index}")


def bulk(name: str) -> tuple[str, str]:
    """Return the algorithm and operation of a row in the table of bytes per second."""
    name = re.sub(r"^id-aes(\d+)", r"aes-\1", "-".join(name.lower().split()))
    name = re.sub(r"sha2?-(?=1|224|256|384|512)", "sha", name)
    if "mac" in name:
        return {"hmac(sha256)": "hmac", "cmac(aes-128-cbc)": "cmac"}.get(name, name), "sign"
    return name, "digest" if _HASH.match(name) else "random" if name == "rand" else "encrypt"
