"""Numbers, names and rows as people say them. All but a chart's signs are ASCII, for any pipe."""

import re
from collections.abc import Iterable

from ..._common.results import IMPORTED, Result, engine_kind
from ..._common.tables import counted
from ..pairing import Ratio

OPERATIONS = {
    "sign": "signing",
    "verify": "verifying",
    "exchange": "key agreement",
    "encrypt": "encryption",
    "decrypt": "decryption",
    "digest": "hashing",
    "handshake": "handshakes",
    "keygen": "key generation",
    "encaps": "encapsulation",
    "decaps": "decapsulation",
}
_ALGORITHMS = (
    (r"(RSA|DSA|FFDH|SHA)(\d+)", r"\1-\2"),
    (r"(ECDSA|ECDH)P(\d+)", r"\1 P-\2"),
    (r"ECDH(X\d+)", r"\1"),
    (r"SECP(\d+)K1", r"secp\1k1"),
    (r"ED(\d+)", r"Ed\1"),
)


def caveats(row: Result) -> dict[str, str]:
    """Return the reasons not to take a rate at face value, each under its sign in a chart."""
    unknown_clock = row.clock == IMPORTED and row.source_clock is None
    by_software = [*(row.served_by or ())] == ["software"] and engine_kind(row.engine) != "software"
    reasons = (
        ("\N{DAGGER}", "the host's limit, not the device's", row.kept_up is False),
        ("\N{DOUBLE DAGGER}", "perhaps over CPU time", unknown_clock),
        ("*", "extrapolated", row.extrapolated),
        ("\N{SECTION SIGN}", "served by software", by_software and not row.fallback_reason),
    )
    return {sign: text for sign, text, applies in reasons if applies}


def algorithm(name: str) -> str:
    for pattern, spelling in _ALGORITHMS:
        if match := re.fullmatch(pattern, name.upper()):
            return match.expand(spelling)
    return name.upper()


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rate(ops_per_second: float, size: int | None = None) -> str:
    return f"{number(ops_per_second * size / 1e6)} MB/s" if size else f"{number(ops_per_second)}/s"


def figure(row: Result, in_bytes: bool = True) -> str:
    """Give the rate with its caveats, since a finding gets quoted without the others."""
    text = rate(row.rate, row.bytes if in_bytes else None) if row.rate else row.status
    return text + "".join(f" ({each})" for each in caveats(row).values())


def factor(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 10 else number(value)


def interval(ratio: Ratio) -> str:
    """Give a ratio's 95% interval. There is none if neither rate was measured repeatedly."""
    return f"{factor(ratio.low)}-{factor(ratio.high)}" if ratio.low < ratio.high else ""


def times(ratio: Ratio) -> str:
    within = interval(ratio) and f" (95% interval {interval(ratio)})"
    return f"{factor(ratio.value)} times the rate{within}"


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


def listed(items: Iterable[str], most: int = 6) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > most + 1:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def load(row: Result) -> str:
    return f"batches of {row.batch:,}" if row.batch else counted(row.callers, "caller")


def cause(row: Result) -> str:
    """Say why a row has no rate, without the operation and the engine, which it shows already."""
    reason = row.reason or row.status
    return reason.partition(f" on {row.engine}: ")[2] or reason


def servers(row: Result) -> str:
    shares = row.served_by or {"another engine": 1}
    parts = (f"{name} {n:.{0 if 0.01 <= n <= 0.99 else 2}%}" for name, n in shares.items())
    return listed(parts if len(shares) > 1 else shares)


def fell_back(row: Result) -> str:
    if len(row.served_by or ()) > 1:
        return f"fell back in part (served by {servers(row)})"
    return f"fell back to {servers(row)}"
