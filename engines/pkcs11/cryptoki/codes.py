"""The one table of return codes, and what each means to a caller."""

from collections.abc import Callable
from enum import IntEnum
from typing import Self

import cryptoframe as cf

_UNSUPPORTED = cf.Unsupported, "the token does not do this"
_BAD_TEMPLATE = cf.Unsupported, "the token does not take an object with these attributes"
_BAD_DATA = cf.InvalidInput, "the token does not take this data"
_FORBIDDEN = cf.PermissionDenied, "the key's attributes or the token's policy forbid this"
_READ_ONLY = cf.PermissionDenied, "the token is read-only"
_WRONG_PIN = cf.AuthenticationFailed, "the PIN is wrong"
_NO_VALID_PIN = cf.AuthenticationFailed, "the token's security officer has to set a new PIN"
_FULL = cf.EngineUnavailable, "the token is full"
_GONE = cf.EngineUnavailable, "the token is not present"
_IN_USE = cf.EngineUnavailable, "the token is in use; close its other sessions"


class CKR(IntEnum):
    """A return code. One with no `meaning` is vague, so its meaning depends on the call."""

    meaning: tuple[type[cf.Error], str] | None

    def __new__(cls, number: int, meaning: tuple[type[cf.Error], str] | None = None) -> Self:
        member = int.__new__(cls, number)
        member._value_, member.meaning = number, meaning
        return member

    HOST_MEMORY = 0x02, _FULL
    SLOT_ID_INVALID = 0x03, _GONE
    GENERAL_ERROR = 0x05
    FUNCTION_FAILED = 0x06
    ARGUMENTS_BAD = 0x07
    CANT_LOCK = 0x0A
    ATTRIBUTE_READ_ONLY = 0x10, _BAD_TEMPLATE
    ATTRIBUTE_SENSITIVE = 0x11, _FORBIDDEN
    ATTRIBUTE_TYPE_INVALID = 0x12, _BAD_TEMPLATE
    ATTRIBUTE_VALUE_INVALID = 0x13, _BAD_TEMPLATE
    ACTION_PROHIBITED = 0x1B, _FORBIDDEN
    DATA_INVALID = 0x20, _BAD_DATA
    DATA_LEN_RANGE = 0x21, _BAD_DATA
    DEVICE_ERROR = 0x30
    DEVICE_MEMORY = 0x31, _FULL
    DEVICE_REMOVED = 0x32, _GONE
    ENCRYPTED_DATA_INVALID = 0x40
    ENCRYPTED_DATA_LEN_RANGE = 0x41
    AEAD_DECRYPT_FAILED = 0x42
    FUNCTION_CANCELED = 0x50, (cf.AuthenticationFailed, "it was cancelled")
    FUNCTION_NOT_SUPPORTED = 0x54, _UNSUPPORTED
    KEY_HANDLE_INVALID = 0x60
    KEY_SIZE_RANGE = 0x62, _UNSUPPORTED
    KEY_TYPE_INCONSISTENT = 0x63, _UNSUPPORTED
    KEY_FUNCTION_NOT_PERMITTED = 0x68, _FORBIDDEN
    KEY_NOT_WRAPPABLE = 0x69, (cf.Unsupported, "the token does not wrap this key")
    KEY_UNEXTRACTABLE = 0x6A, _FORBIDDEN
    MECHANISM_INVALID = 0x70, _UNSUPPORTED
    MECHANISM_PARAM_INVALID = 0x71, _UNSUPPORTED
    OBJECT_HANDLE_INVALID = 0x82
    OPERATION_ACTIVE = 0x90
    OPERATION_NOT_INITIALIZED = 0x91
    PIN_INCORRECT = 0xA0, _WRONG_PIN
    PIN_INVALID = 0xA1, _WRONG_PIN
    PIN_LEN_RANGE = 0xA2, _WRONG_PIN
    PIN_EXPIRED = 0xA3, _NO_VALID_PIN
    PIN_LOCKED = 0xA4, _NO_VALID_PIN
    SESSION_CLOSED = 0xB0
    SESSION_COUNT = 0xB1, _FULL
    SESSION_HANDLE_INVALID = 0xB3
    SESSION_PARALLEL_NOT_SUPPORTED = 0xB4
    SESSION_READ_ONLY = 0xB5, _READ_ONLY
    SESSION_EXISTS = 0xB6, _IN_USE
    SESSION_READ_ONLY_EXISTS = 0xB7, _IN_USE
    SIGNATURE_INVALID = 0xC0
    SIGNATURE_LEN_RANGE = 0xC1
    TEMPLATE_INCOMPLETE = 0xD0, _BAD_TEMPLATE
    TEMPLATE_INCONSISTENT = 0xD1, _BAD_TEMPLATE
    TOKEN_NOT_PRESENT = 0xE0, _GONE
    TOKEN_NOT_RECOGNIZED = 0xE1, _GONE
    TOKEN_WRITE_PROTECTED = 0xE2, _READ_ONLY
    UNWRAPPING_KEY_HANDLE_INVALID = 0xF0
    USER_ALREADY_LOGGED_IN = 0x100
    USER_NOT_LOGGED_IN = 0x101, (cf.AuthenticationFailed, "the token wants a PIN for this")
    USER_PIN_NOT_INITIALIZED = 0x102, _NO_VALID_PIN
    USER_TYPE_INVALID = 0x103
    USER_ANOTHER_ALREADY_LOGGED_IN = 0x104, _IN_USE
    WRAPPED_KEY_INVALID = 0x110
    WRAPPED_KEY_LEN_RANGE = 0x112
    WRAPPING_KEY_HANDLE_INVALID = 0x113
    RANDOM_SEED_NOT_SUPPORTED = 0x120, _UNSUPPORTED
    RANDOM_NO_RNG = 0x121, _UNSUPPORTED
    DOMAIN_PARAMS_INVALID = 0x130, _BAD_TEMPLATE
    CURVE_NOT_SUPPORTED = 0x140, _BAD_TEMPLATE
    BUFFER_TOO_SMALL = 0x150
    CRYPTOKI_NOT_INITIALIZED = 0x190
    CRYPTOKI_ALREADY_INITIALIZED = 0x191
    PIN_TOO_WEAK = 0x1C3, (cf.InvalidInput, "the token wants a stronger PIN")
    FUNCTION_REJECTED = 0x200, _FORBIDDEN


_KNOWN = {code.value: code for code in CKR}


class CryptokiError(Exception):
    """A function of the module returned an error. It never leaves the engine as it is."""

    def __init__(self, function: str, number: int) -> None:
        self.code = _KNOWN.get(number)
        self._meaning = self.code.meaning if self.code else None
        name = f"CKR_{self.code.name}" if self.code else hex(number)
        super().__init__(f"{function} returned {name}")

    @property
    def is_about_a_handle(self) -> bool:
        return self.code is not None and self.code.name.endswith(
            ("KEY_HANDLE_INVALID", "OBJECT_HANDLE_INVALID")
        )

    @property
    def is_about_a_template(self) -> bool:
        return self._meaning is _BAD_TEMPLATE

    @property
    def is_about_a_pin(self) -> bool:
        return self._meaning is _WRONG_PIN

    @property
    def is_vague(self) -> bool:
        return self._meaning is None

    def translated(self, if_vague: Callable[[str], cf.Error] = cf.EngineUnavailable) -> cf.Error:
        """Return the library's error. By default, a vague code means that the device failed."""
        if self._meaning:
            kind, explanation = self._meaning
            needs = "pin" if self.code is CKR.USER_NOT_LOGGED_IN else None
            return kind(f"{self}: {explanation}", needs=needs)
        return if_vague(str(self))


class OutOfDescriptors(CryptokiError):
    """The module could not open a file, so its answers are not trusted until it is restarted."""

    def __init__(self, function: str) -> None:
        super().__init__(function, CKR.HOST_MEMORY)
        self._meaning = cf.EngineUnavailable, "close some files, or raise `ulimit -n`"
        self.args = ("the process ran out of file descriptors",)
