"""Turning a token's return codes into the library's errors."""

import cryptoframe as cf

STALE_HANDLE_CODES = frozenset(
    {
        "OBJECT_HANDLE_INVALID",
        "KEY_HANDLE_INVALID",
        "WRAPPING_KEY_HANDLE_INVALID",
        "UNWRAPPING_KEY_HANDLE_INVALID",
    }
)

_MEANINGS: list[tuple[type[cf.Error], str, str]] = [
    (
        cf.Unsupported,
        "the token does not do this",
        "MECHANISM_INVALID MECHANISM_PARAM_INVALID FUNCTION_NOT_SUPPORTED KEY_SIZE_RANGE"
        " KEY_TYPE_INCONSISTENT CURVE_NOT_SUPPORTED DOMAIN_PARAMS_INVALID RANDOM_NO_RNG",
    ),
    (
        cf.PermissionDenied,
        "the key's attributes or the token's policy forbid this",
        "KEY_FUNCTION_NOT_PERMITTED ACTION_PROHIBITED ATTRIBUTE_SENSITIVE KEY_UNEXTRACTABLE"
        " KEY_NOT_WRAPPABLE FUNCTION_REJECTED",
    ),
    (cf.PermissionDenied, "the token is read-only", "TOKEN_WRITE_PROTECTED SESSION_READ_ONLY"),
    (cf.AuthenticationFailed, "the PIN is wrong", "PIN_INCORRECT PIN_INVALID PIN_LEN_RANGE"),
    (
        cf.AuthenticationFailed,
        "the token's security officer has to set a new PIN",
        "PIN_LOCKED PIN_EXPIRED USER_PIN_NOT_INITIALIZED",
    ),
    (cf.AuthenticationFailed, "the token wants a PIN for this", "USER_NOT_LOGGED_IN"),
    (cf.AuthenticationFailed, "it was cancelled", "FUNCTION_CANCELED FUNCTION_CANCELLED"),
    (cf.EngineUnavailable, "the token is full", "DEVICE_MEMORY HOST_MEMORY SESSION_COUNT"),
]
_BY_CODE = {code: (kind, advice) for kind, advice, codes in _MEANINGS for code in codes.split()}


class Disconnected(Exception):
    """The connection was dropped before the call began, so it is safe to make again."""


class Stale(Exception):
    """An object's handle is no longer good, and nothing was done with it."""


def report(call: str, code: str) -> str:
    return f"{call} returned {'' if code.startswith('0x') else 'CKR_'}{code}"


def refusal(call: str, code: str, otherwise: type[cf.Error] = cf.Error) -> cf.Error:
    """The error for a call that a healthy token refused.

    `otherwise` is for the vague codes. A bad tag, bad padding and a bad peer key are all
    CKR_GENERAL_ERROR on SoftHSM, and CKR_DEVICE_ERROR on NSS.
    """
    if code in _BY_CODE:
        kind, advice = _BY_CODE[code]
        return kind(f"{report(call, code)}: {advice}")
    if code == "DEVICE_ERROR" and otherwise is cf.Error:
        return cf.EngineUnavailable(report(call, code))
    return otherwise(report(call, code))
