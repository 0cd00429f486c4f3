"""Where tokens differ, and what is known of particular ones.

Most differences need no entry: the engine tries the other form when a token refuses a template.
The table is for what cannot be tried without harm. docs/engines/tokens.md describes each quirk.
"""

from collections.abc import Container
from enum import StrEnum

import cryptoframe as cf


class Quirk(StrEnum):
    NO_SESSION_KEYS = "no-session-keys"
    NO_IMPORT = "no-import"
    NO_PUBLIC_IMPORT = "no-public-import"
    NO_PAIR_GENERATION = "no-pair-generation"
    NO_SECRET_GENERATION = "no-secret-generation"
    NO_P521 = "no-p521"
    NO_SECP256K1 = "no-secp256k1"
    FIXED_PSS_SALT = "fixed-pss-salt"
    LOSES_SHORT_SIGNATURES = "loses-short-signatures"
    NO_FORK = "no-fork"
    GENERAL_ERROR_FOR_BAD_DATA = "general-error-for-bad-data"
    DEVICE_ERROR_FOR_BAD_DATA = "device-error-for-bad-data"
    NO_CLAIMS = "no-claims"
    PUBLIC_KEY_IN_CERTIFICATE = "public-key-in-certificate"
    REUSES_KEY_PLACES = "reuses-key-places"
    MERGES_CERTIFICATES = "merges-certificates"
    PUBLIC_VALUE_TO_UNWRAP = "public-value-to-unwrap"
    UNWRAP_IGNORES_USAGE = "unwrap-ignores-usage"
    SHORT_TEMPLATES = "short-templates"
    TIED_USAGE = "tied-usage"
    PRIVATE_OBJECTS_ONLY = "private-objects-only"
    NARROW_USAGE = "narrow-usage"
    TYPED_HMAC_KEYS = "typed-hmac-keys"
    BARE_POINTS = "bare-points"
    CURVE_NAMES = "curve-names"


Quirks = Container[Quirk]

TEMPLATE_QUIRKS = (
    Quirk.SHORT_TEMPLATES,
    Quirk.PRIVATE_OBJECTS_ONLY,
    Quirk.BARE_POINTS,
    Quirk.CURVE_NAMES,
    Quirk.TYPED_HMAC_KEYS,
    Quirk.NARROW_USAGE,
    Quirk.TIED_USAGE,
)
"""The other forms of a template, in the order in which they are tried."""

_OPENSC = (
    Quirk.NO_SESSION_KEYS,
    Quirk.NO_CLAIMS,
    Quirk.PUBLIC_KEY_IN_CERTIFICATE,
    Quirk.REUSES_KEY_PLACES,
    Quirk.LOSES_SHORT_SIGNATURES,
)
# Each name is looked for in the manufacturer and description of the module, and in the manufacturer
# and model of the token. p11-kit's proxy passes on only the token's.
_KNOWN = {
    "tpm2-software": (
        Quirk.NO_SESSION_KEYS,
        Quirk.NO_IMPORT,
        Quirk.NO_SECRET_GENERATION,
        Quirk.NO_P521,
        Quirk.NO_SECP256K1,
        Quirk.NO_FORK,
        Quirk.NO_CLAIMS,
        Quirk.TIED_USAGE,
        Quirk.GENERAL_ERROR_FOR_BAD_DATA,
    ),
    "SoftHSM": (Quirk.GENERAL_ERROR_FOR_BAD_DATA,),
    "CardContact": (*_OPENSC, Quirk.NO_IMPORT, Quirk.NO_PUBLIC_IMPORT, Quirk.FIXED_PSS_SALT),
    "OpenSC Project": _OPENSC,
    "YubiHSM": (Quirk.NO_SESSION_KEYS, Quirk.TYPED_HMAC_KEYS),
    "Cloud KMS": (
        Quirk.NO_SESSION_KEYS,
        Quirk.NO_IMPORT,
        Quirk.NO_PAIR_GENERATION,
        Quirk.NO_SECRET_GENERATION,
    ),
    "Mozilla Foundation": (
        Quirk.MERGES_CERTIFICATES,
        Quirk.PUBLIC_VALUE_TO_UNWRAP,
        Quirk.UNWRAP_IGNORES_USAGE,
        Quirk.DEVICE_ERROR_FOR_BAD_DATA,
    ),
}


def parse_overrides(option: str) -> dict[Quirk, bool]:
    """Read the option `quirks`: names to add, and names with a minus sign to take away."""
    try:
        words = option.replace(",", " ").split()
        return {Quirk(word.removeprefix("-")): not word.startswith("-") for word in words}
    except ValueError:
        raise cf.InvalidInput(f"quirks takes names out of {', '.join(Quirk)}") from None


def quirks_of(description: str, overrides: dict[Quirk, bool]) -> set[Quirk]:
    """Return the quirks of the module and token that `description` names, after the overrides."""
    known = (each for name in _KNOWN if name in description for each in _KNOWN[name])
    return {quirk for quirk in (*known, *overrides) if overrides.get(quirk, True)}
