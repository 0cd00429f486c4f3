"""Everything that reaches past python-pkcs11's public API, each piece with its reason.

It is written against the versions that pyproject.toml allows, and tests/pkcs11/test_binding.py
checks each reason: when one no longer holds, its piece can go.
"""

from __future__ import annotations

import ctypes
import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_char_p, c_ulong, c_void_p
from typing import TYPE_CHECKING, Any

import pkcs11
from pkcs11 import Mechanism, PKCS11Error, _pkcs11

_internals: Any = _pkcs11

if TYPE_CHECKING:
    _Operations = Any
else:

    class _Operations(
        _internals.EncryptMixin,
        _internals.WrapMixin,
        _internals.UnwrapMixin,
        _internals.DeriveMixin,
        pkcs11.Key,
    ):
        pass


# Return codes. The binding's exceptions carry none: most are told by their class, some by text.

_CODES = {
    0x02: "HOST_MEMORY",
    0x03: "SLOT_ID_INVALID",
    0x05: "GENERAL_ERROR",
    0x06: "FUNCTION_FAILED",
    0x07: "ARGUMENTS_BAD",
    0x0A: "CANT_LOCK",
    0x1B: "ACTION_PROHIBITED",
    0x20: "DATA_INVALID",
    0x21: "DATA_LEN_RANGE",
    0x30: "DEVICE_ERROR",
    0x31: "DEVICE_MEMORY",
    0x32: "DEVICE_REMOVED",
    0x40: "ENCRYPTED_DATA_INVALID",
    0x41: "ENCRYPTED_DATA_LEN_RANGE",
    0x50: "FUNCTION_CANCELED",
    0x54: "FUNCTION_NOT_SUPPORTED",
    0x60: "KEY_HANDLE_INVALID",
    0x62: "KEY_SIZE_RANGE",
    0x63: "KEY_TYPE_INCONSISTENT",
    0x68: "KEY_FUNCTION_NOT_PERMITTED",
    0x70: "MECHANISM_INVALID",
    0x71: "MECHANISM_PARAM_INVALID",
    0x82: "OBJECT_HANDLE_INVALID",
    0x90: "OPERATION_ACTIVE",
    0x91: "OPERATION_NOT_INITIALIZED",
    0xA0: "PIN_INCORRECT",
    0xA1: "PIN_INVALID",
    0xA2: "PIN_LEN_RANGE",
    0xA3: "PIN_EXPIRED",
    0xA4: "PIN_LOCKED",
    0xB0: "SESSION_CLOSED",
    0xB3: "SESSION_HANDLE_INVALID",
    0xE0: "TOKEN_NOT_PRESENT",
    0x100: "USER_ALREADY_LOGGED_IN",
    0x101: "USER_NOT_LOGGED_IN",
    0x102: "USER_PIN_NOT_INITIALIZED",
    0x104: "USER_ANOTHER_ALREADY_LOGGED_IN",
    0x140: "CURVE_NOT_SUPPORTED",
    0x150: "BUFFER_TOO_SMALL",
    0x190: "CRYPTOKI_NOT_INITIALIZED",
    0x191: "CRYPTOKI_ALREADY_INITIALIZED",
}
_CODES_BY_TEXT = {"too small": 0x150, "not initialized": 0x190, "already initialized": 0x191}
_CKR_CANT_LOCK, _CKR_BUFFER_TOO_SMALL, _CKR_ALREADY_INITIALIZED = 0x0A, 0x150, 0x191
_CKR_BAD_SIGNATURE = 0xC0, 0xC1


def return_code(error: PKCS11Error) -> str:
    """The name of the error's CKR_ constant, without that prefix, or its number."""
    if type(error) is not PKCS11Error:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=ID)(?=[A-Z])", "_", type(error).__name__).upper()
    if number := re.search(r"0x[0-9a-f]+$", str(error)):
        return _CODES.get(int(number[0], 16), number[0])
    return next((_CODES[rv] for text, rv in _CODES_BY_TEXT.items() if text in str(error)), "?")


def _check(rv: int) -> None:
    if rv:
        raise PKCS11Error(f"return code {rv:#x}")


class Functions:
    """The module's C functions, from the very table that the binding uses.

    Asking the module again would not do: p11-kit-client hands out a new instance each time.
    """

    def __init__(self, library: _pkcs11.lib) -> None:
        pointer = ctypes.sizeof(c_void_p)
        if _internals.HasFuncList.__basicsize__ != object.__basicsize__ + 3 * pointer:
            raise ImportError("this python-pkcs11 is laid out in an unknown way; install 0.10")
        self.table = table = c_void_p.from_address(id(library) + object.__basicsize__).value or 0

        def function(index: int, *parameters: Any) -> Any:
            # CK_FUNCTION_LIST is a version, padded to a pointer's size, and then the pointers.
            address = c_void_p.from_address(table + pointer * (1 + index)).value or 0
            return ctypes.CFUNCTYPE(c_ulong, *parameters)(address)

        self.initialize = function(0, c_char_p)
        self.finalize = function(1, c_void_p)
        self._token_info = function(6, c_ulong, c_void_p)
        self._session_info = function(15, c_ulong, c_void_p)
        self._end_search = function(28, c_ulong)
        self._login = function(18, c_ulong, c_ulong, c_char_p, c_ulong)
        # Init, one call, Update and Final. Declaring their parameters would add a microsecond to
        # each call, so `Operation` passes nothing but bytes and ctypes' own objects.
        self.operations = {
            name: [function(first + offset) for offset in range(4)]
            for name, first in (("Encrypt", 29), ("Decrypt", 33), ("Sign", 42), ("Verify", 48))
        }

    def login(self, session: int, pin: bytes | None, *, for_one_use: bool = False) -> None:
        """The binding logs in only while opening a session, which it leaks if the login fails,
        and takes neither a PIN that is not text nor, for one use of a key, a PIN pad."""
        user, context_specific = 1, 2
        _check(
            self._login(session, context_specific if for_one_use else user, pin, len(pin or b""))
        )

    def search(self, session: Any, template: dict[Any, Any]) -> list[Any]:
        """If the binding's search fails to start, its finaliser calls into the module, and raises.

        It also gives up on all objects when another program has just deleted one.
        """
        one_by_one, found = _internals.SearchIter(session, template, 1), []
        one_by_one._initiate()
        try:
            for batch in one_by_one:
                with suppress(pkcs11.ObjectHandleInvalid):
                    found += batch
        finally:
            self._end_search(session.handle)
        return found

    def is_logged_in(self, session: int) -> bool:
        """The binding has no C_GetSessionInfo, which is what tells bad data from a dead token."""
        info = (c_ulong * 4)()
        _check(self._session_info(session, info))
        return info[1] in (1, 3)  # CKS_RO_USER_FUNCTIONS, CKS_RW_USER_FUNCTIONS

    def session_limit(self, slot: int) -> int | None:
        """The binding leaves ulMaxSessionCount out of its token information."""
        info = (c_ulong * 64)()
        _check(self._token_info(slot, info))
        text_bytes = 32 + 32 + 16 + 16
        limit = int(info[text_bytes // ctypes.sizeof(c_ulong) + 1])
        return None if limit in (0, c_ulong(-1).value) else limit


def load(path: str, *, only_if_loaded: bool = False) -> int:
    """The dynamic loader's handle, which alone says whether two paths are the same library.

    The binding goes by the path's spelling, and would unload a module under threads still inside
    it. This keeps it loaded for good. Raises `OSError`, or `AttributeError` if it is no module.
    """
    module = ctypes.CDLL(path, os.RTLD_NOLOAD if only_if_loaded else os.RTLD_LOCAL)
    module["C_GetFunctionList"]
    return module._handle


class Library(_pkcs11.lib):
    """A module that is initialised by `start`.

    The binding would call C_Initialize(NULL), which tells a module that there are no threads, and
    then release the GIL: SoftHSM crashes. Nor could it pass the string that NSS needs.
    """

    def __new__(cls, path: str, restart: Callable[[], object]) -> Library:
        return super().__new__(cls, path)  # type: ignore[call-arg]

    def __init__(self, path: str, restart: Callable[[], object]) -> None:
        self.functions = Functions(self)
        self.running = False
        self._path, self._restart = path, restart
        self.is_remote = _is_p11_kit_client(path, self.functions)

    def start(self, init_args: bytes | None) -> tuple[bool, bool]:
        """Whether this call is what initialised the module, and whether the module locks."""
        os_locking_ok = 2
        for flags in (os_locking_ok, 0):
            reserved = _Pointee(init_args)
            rv = self.functions.initialize(struct.pack("4PLP", 0, 0, 0, 0, flags, reserved.address))
            if rv != _CKR_CANT_LOCK:
                break
        if rv != _CKR_ALREADY_INITIALIZED:
            _check(rv)
        self.running = True
        super().__init__(self._path)
        return rv == 0, rv == 0 and flags == os_locking_ok

    def stop(self) -> None:
        self.running = False
        self.functions.finalize(None)  # fails on a dead or inherited module, which is as good

    # Other users of python-pkcs11 get this object too (see `share`), and must not pull it away.

    @property
    def initialized(self) -> bool:  # type: ignore[override]
        return self.running

    def initialize(self) -> None:
        if not self.running:
            self._restart()

    def reinitialize(self) -> None:
        self._restart()

    def finalize(self) -> None:
        pass

    def unload(self) -> None:
        pass


# The binding calls `unload` from its destructor, which can run after Python has cleared the class.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(Library))


def _is_p11_kit_client(path: str, functions: Functions) -> bool:
    """It goes by its server's name, but only it and p11-kit's proxy give a new table each time."""
    module, table = ctypes.CDLL(path), c_void_p()
    if hasattr(module, "p11_kit_modules_load"):
        return False
    module.C_GetFunctionList(byref(table))
    return table.value != functions.table


def share(lend: Callable[[str], Library | None]) -> None:
    """Let `pkcs11.lib(path)` return our library. It would raise on finding it initialised."""

    class Cache(dict[str, Any]):
        def __missing__(self, path: str) -> Library:
            if library := lend(path):
                return self.setdefault(path, library)  # type: ignore[no-any-return]
            raise KeyError(path)

    pkcs11._loaded = Cache(pkcs11._loaded)


class Cursor(_Operations):  # type: ignore[misc]
    """Any key in one session: set `handle`, then call the binding's operations.

    A handle is good in every session, but the binding ties a key to the session that found it.
    """

    session: Any = None
    handle = 0
    key_type = None

    def __init__(self, session: pkcs11.Session | None, handle: int = 0) -> None:
        self.session = session
        self.handle = handle


class _Pointee:
    """A private copy of some bytes, at an address that is good for as long as this object is."""

    def __init__(self, data: bytes | None) -> None:
        self._size = len(data or b"")
        self._buffer = ctypes.create_string_buffer(data or b"")
        self.address = ctypes.addressof(self._buffer) if data else 0

    @property
    def data(self) -> bytes:
        return self._buffer.raw[: self._size]


class Parameters(bytes):
    """A mechanism's C structure, which keeps alive what it points to.

    The binding's own refuse a GCM nonce over 12 bytes, and start every CTR counter at 1.
    """

    pointees: tuple[_Pointee, ...] = ()

    @classmethod
    def gcm(cls, nonce: bytes, aad: bytes) -> Parameters:
        iv, extra = _Pointee(nonce), _Pointee(aad)
        fields = iv.address, len(nonce), 8 * len(nonce), extra.address, len(aad), 128
        return cls._pack("PLLPLL", fields, iv, extra)

    @classmethod
    def ctr(cls, counter_block: bytes) -> Parameters:
        return cls._pack("L16s", (128, counter_block))

    @classmethod
    def pss(cls, hash: int, mgf: int, salt_length: int) -> Parameters:
        return cls._pack("LLL", (hash, mgf, salt_length))

    @classmethod
    def oaep(cls, hash: int, mgf: int, label: bytes) -> Parameters:
        source, data_specified = _Pointee(label), 1
        return cls._pack("LLLPL", (hash, mgf, data_specified, source.address, len(label)), source)

    @classmethod
    def _pack(cls, layout: str, fields: tuple[Any, ...], *pointees: _Pointee) -> Parameters:
        packed = cls(struct.pack(layout, *fields))
        packed.pointees = pointees
        return packed


class Operation:
    """A session's encryption, decryption, signing or verifying.

    The binding's streams hold a lock that only the thread that began them can release. It makes
    every call twice, first for the output's length: a round trip more to a remote token, and NSS
    leaves GCM's tag out of the answer. Its set-up for each call is a tenth of a verification.
    """

    def __init__(self, functions: Functions, name: str, session: int) -> None:
        self._init, self._whole, self._update, self._final = functions.operations[name]
        self._usual_slack = _LONGEST_SIGNATURE_BYTES if name == "Sign" else _SLACK_BYTES
        self._session, self._key = c_ulong(session), c_ulong()
        self._size, self._length = c_ulong(), c_ulong()
        self._length_pointer = byref(self._length)
        self._mechanism = _Mechanism()
        self._mechanism_pointer = byref(self._mechanism)

    def begin(self, key: int, mechanism: Mechanism, parameters: bytes | None) -> None:
        fields = self._mechanism  # it keeps the parameters alive, as a module may read them later
        fields.type, fields.parameters, fields.size = mechanism, parameters, len(parameters or b"")
        self._key.value = key
        self.owed = 0
        """How many more bytes have gone in than have come out."""
        # CBC comes in whole blocks, and an output that fills its room exactly is not copied.
        self._slack = 0 if mechanism is _AES_CBC else self._usual_slack
        if rv := self._init(self._session, self._mechanism_pointer, self._key):
            _check(rv)

    def process(self, data: bytes, more_to_come: bool = False) -> bytes:
        """C_EncryptUpdate and its like if there is more to come, else C_Encrypt and its like."""
        function, length = self._update if more_to_come else self._whole, self._length
        self._size.value = len(data)
        length.value = room = len(data) + self._slack
        output = bytes(room)  # new, so nobody else sees it being written
        rv = function(self._session, data, self._size, output, self._length_pointer)
        if rv or length.value != room or self._slack:
            if rv == _CKR_BUFFER_TOO_SMALL:
                output = self._more_room()
                rv = function(self._session, data, self._size, output, self._length_pointer)
            _check(rv)
            output = output[: length.value]
            self.owed += len(data) - len(output)
        return output

    def verify(self, data: bytes, signature: bytes) -> bool:
        self._size.value, self._length.value = len(data), len(signature)
        rv = self._whole(self._session, data, self._size, signature, self._length)
        if rv and rv not in _CKR_BAD_SIGNATURE:
            _check(rv)
        return not rv

    def finalize(self) -> bytes:
        self._length.value = 0
        for _ in range(2):
            output = self._more_room()
            rv = self._final(self._session, output, self._length_pointer)
            if rv != _CKR_BUFFER_TOO_SMALL:
                break
        _check(rv)
        return output[: self._length.value]

    def _more_room(self) -> bytes:
        self._length.value += _SLACK_BYTES
        return bytes(self._length.value)


class _Mechanism(ctypes.Structure):
    _fields_ = (("type", c_ulong), ("parameters", c_char_p), ("size", c_ulong))


_AES_CBC = Mechanism.AES_CBC
_LONGEST_SIGNATURE_BYTES = 16384 // 8
_SLACK_BYTES = 32  # a block held back from earlier, and a tag
