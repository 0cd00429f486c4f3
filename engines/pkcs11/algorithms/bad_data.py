"""Telling a bad ciphertext from a failing token, by the return code."""

from collections.abc import Iterator
from contextlib import contextmanager

import cryptoframe as cf

from ..cryptoki import CKR, CryptokiError
from ..quirks import Quirk, Quirks

STANDARD_CODES = (
    CKR.DATA_INVALID,
    CKR.DATA_LEN_RANGE,
    CKR.ENCRYPTED_DATA_INVALID,
    CKR.ENCRYPTED_DATA_LEN_RANGE,
    CKR.AEAD_DECRYPT_FAILED,
    CKR.SIGNATURE_INVALID,
    CKR.WRAPPED_KEY_INVALID,
    CKR.WRAPPED_KEY_LEN_RANGE,
)
"""The codes that blame the data on every token."""

_QUIRKS_BY_CODE = {
    CKR.GENERAL_ERROR: Quirk.GENERAL_ERROR_FOR_BAD_DATA,
    CKR.FUNCTION_FAILED: Quirk.GENERAL_ERROR_FOR_BAD_DATA,
    CKR.DEVICE_ERROR: Quirk.DEVICE_ERROR_FOR_BAD_DATA,
}


def code_of(error: cf.Error) -> CKR | None:
    """Return the return code that caused the error, if there was one."""
    return error.__cause__.code if isinstance(error.__cause__, CryptokiError) else None


def may_be_bad_data(error: cf.Error, quirks: Quirks) -> bool:
    """Return whether a token with these quirks answers a bad ciphertext with this error."""
    code = code_of(error)
    return code in STANDARD_CODES or (code in _QUIRKS_BY_CODE and _QUIRKS_BY_CODE[code] in quirks)


def is_outage(error: cf.Error, quirks: Quirks) -> bool:
    """Return whether a trial failed because of the token's state, and so proved nothing."""
    cause = error.__cause__
    if isinstance(cause, CryptokiError) and cause.is_vague:  # tokens refuse things in many ways
        return cause.code is CKR.DEVICE_ERROR and not may_be_bad_data(error, quirks)
    return isinstance(error, cf.EngineUnavailable)


@contextmanager
def bad_data_recognised(quirks: Quirks) -> Iterator[None]:
    """Turn the token's answer to a bad ciphertext into `DecryptionFailed`."""
    try:
        yield
    except cf.Error as error:
        if may_be_bad_data(error, quirks):
            raise cf.DecryptionFailed from None
        raise
