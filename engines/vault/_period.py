"""What a new key's rotation period records. It is the only free value that Transit stores.

Each period here is over 250 years, so it rotates nothing. Its leading digits give the key's usage.
The rest are random, so that a caller can tell a key that it made from one that was already there.
"""

import secrets

_STEP_SECONDS = 10**8
# No Transit key has more than two uses, so a restricted key has one.
_USAGES = {
    80: None,
    81: frozenset({"sign"}),
    82: frozenset({"encrypt"}),
    83: frozenset({"decrypt"}),
}


def new_period(restriction: frozenset[str] | None) -> int:
    [prefix] = (prefix for prefix, usage in _USAGES.items() if usage == restriction)
    return prefix * _STEP_SECONDS + secrets.randbelow(_STEP_SECONDS)


def restriction_in(period: int) -> frozenset[str] | None:
    return _USAGES.get(period // _STEP_SECONDS)
