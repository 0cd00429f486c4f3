"""Ending a call with a PKCS#11 return code, and the code for each of the library's errors."""

import cryptoframe as cf
from cryptoframe_engines.pkcs11.cryptoki import CKR

__all__ = ["CKR", "CallError", "call_error"]


class CallError(Exception):
    """Ends a call with this code. A code says little, so `reason` goes to the server's log."""

    def __init__(self, code: CKR, reason: str | None = None) -> None:
        self.code, self.reason = code, reason


_CODES = {
    cf.InvalidSignature: CKR.SIGNATURE_INVALID,
    cf.DecryptionFailed: CKR.ENCRYPTED_DATA_INVALID,
    cf.Unsupported: CKR.MECHANISM_INVALID,
    cf.InvalidInput: CKR.DATA_INVALID,
    cf.PermissionDenied: CKR.KEY_FUNCTION_NOT_PERMITTED,
    cf.KeyNotFound: CKR.KEY_HANDLE_INVALID,
}


def call_error(error: CallError | cf.Error) -> CallError:
    """Return the code for an error. One that the client did not cause is CKR_DEVICE_ERROR."""
    if isinstance(error, CallError):
        return error
    code = next((_CODES[kind] for kind in _CODES if isinstance(error, kind)), CKR.DEVICE_ERROR)
    bad_data = isinstance(error, cf.InvalidSignature | cf.DecryptionFailed)  # these are not logged
    return CallError(code, None if bad_data else str(error))
