"""PKCS#11's return codes, and the one that stands for each of the library's errors."""

from enum import IntEnum

import cryptoframe as cf


class CKR(IntEnum):
    OK = 0x0
    SLOT_ID_INVALID = 0x3
    GENERAL_ERROR = 0x5
    FUNCTION_FAILED = 0x6
    ARGUMENTS_BAD = 0x7
    ATTRIBUTE_SENSITIVE = 0x11
    ATTRIBUTE_TYPE_INVALID = 0x12
    DATA_INVALID = 0x20
    DATA_LEN_RANGE = 0x21
    DEVICE_ERROR = 0x30
    ENCRYPTED_DATA_INVALID = 0x40
    ENCRYPTED_DATA_LEN_RANGE = 0x41
    FUNCTION_NOT_SUPPORTED = 0x54
    KEY_HANDLE_INVALID = 0x60
    KEY_TYPE_INCONSISTENT = 0x63
    KEY_FUNCTION_NOT_PERMITTED = 0x68
    MECHANISM_INVALID = 0x70
    MECHANISM_PARAM_INVALID = 0x71
    OBJECT_HANDLE_INVALID = 0x82
    OPERATION_ACTIVE = 0x90
    OPERATION_NOT_INITIALIZED = 0x91
    PIN_INCORRECT = 0xA0
    SESSION_COUNT = 0xB1
    SESSION_HANDLE_INVALID = 0xB3
    SESSION_PARALLEL_NOT_SUPPORTED = 0xB4
    SIGNATURE_INVALID = 0xC0
    SIGNATURE_LEN_RANGE = 0xC1
    TOKEN_WRITE_PROTECTED = 0xE2
    USER_ALREADY_LOGGED_IN = 0x100
    USER_NOT_LOGGED_IN = 0x101
    USER_TYPE_INVALID = 0x103
    RANDOM_SEED_NOT_SUPPORTED = 0x120
    BUFFER_TOO_SMALL = 0x150
    CRYPTOKI_NOT_INITIALIZED = 0x190
    CRYPTOKI_ALREADY_INITIALIZED = 0x191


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
    cf.EngineUnavailable: CKR.DEVICE_ERROR,
}


def call_error(error: CallError | cf.Error) -> CallError:
    if isinstance(error, CallError):
        return error
    code = next((_CODES[kind] for kind in _CODES if isinstance(error, kind)), CKR.FUNCTION_FAILED)
    bad_data = isinstance(error, cf.InvalidSignature | cf.DecryptionFailed)  # the code says it all
    return CallError(code, None if bad_data else str(error))
