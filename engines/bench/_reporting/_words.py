"""Numbers and names as people say them. All of it is ASCII, for any terminal or pipe."""

import re
from collections.abc import Iterable

_OPERATIONS = {
    "sign": "signing",
    "verify": "verifying",
    "exchange": "key agreement",
    "encrypt": "encryption",
    "decrypt": "decryption",
    "digest": "hashing",
    "handshake": "handshakes",
    "keygen": "key generation",
}
_ALGORITHMS = (
    (r"(RSA|DSA|FFDH|SHA)(\d+)", r"\1-\2"),
    (r"(ECDSA|ECDH)([PKB])(\d+)", r"\1 \2-\3"),
    (r"ECDH(X\d+)", r"\1"),
    (r"ED(\d+)", r"Ed\1"),
)


def algorithm(name: str) -> str:
    for pattern, spelling in _ALGORITHMS:
        if match := re.fullmatch(pattern, name.upper()):
            return match.expand(spelling)
    return name.upper()


def operation(name: str) -> str:
    return _OPERATIONS.get(name, name)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rate(ops_per_second: float, size: int | None) -> str:
    return f"{number(ops_per_second * size / 1e6)} MB/s" if size else f"{number(ops_per_second)}/s"


def ratio(value: float) -> str:
    places = 0 if value >= 9.95 else 1 if value >= 1.5 else 2
    return f"{value:,.{places}f}" if value >= 0.01 else f"{value:.1g}"


def duration(seconds: float) -> str:
    seconds = round(seconds, 10)
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g}{unit}"
    return f"{number(seconds)}s"


def size(count: int) -> str:
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale and count % scale == 0:
            return f"{count // scale} {unit}"
    return f"{count:,} B"


def count(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def listed(items: Iterable[str], most: int = 6) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > most + 1:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
