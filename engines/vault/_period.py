"""What a key's rotation period records. It is the only free value that Transit stores.

Each period here is over 250 years, so it rotates nothing.
"""

import secrets

_STEP_SECONDS = 10**8
_UNRESTRICTED = 80
# Release 0.1.0 kept a key's usage in the period's leading digits. Such keys are still read.
_RESTRICTIONS = {81: "sign", 82: "encrypt", 83: "decrypt"}


def new_period() -> int:
    """Return a random period, by which a caller can recognise a key that it has just made."""
    return _UNRESTRICTED * _STEP_SECONDS + secrets.randbelow(_STEP_SECONDS)


def restriction_in(period: int) -> frozenset[str] | None:
    use = _RESTRICTIONS.get(period // _STEP_SECONDS)
    return frozenset({use}) if use else None
