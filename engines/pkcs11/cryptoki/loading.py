"""Loading a module, initialising it, and getting its functions."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cryptoframe as cf

from .codes import CKR, CryptokiError, OutOfDescriptors
from .declarations import ffi
from .structures import NULL, text

_OS_LOCKING_OK = 2

# Modules are loaded with the C library's dlopen. cffi's own would unload them at exit, and cannot
# say whether two paths lead to one library.
_libc: Any = ffi.dlopen(None) if os.name == "posix" else None


def load_library(path: Path) -> Any:
    """Load a module for the life of the process. Every path to one file gives an equal handle."""
    if _libc is None:
        raise cf.EngineUnavailable("the pkcs11 engine needs a POSIX system, such as Linux")
    dlerror = _libc.dlerror  # looking the function up later would clear the error
    handle = _libc.dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)
    if not (handle and _libc.dlsym(handle, b"C_GetFunctionList")):
        reason = os.fsdecode(ffi.string(dlerror()))
        raise cf.EngineUnavailable(f"{path} is no PKCS#11 module: {reason}")
    return handle


class Library:
    """A module's functions, and what the module says about itself once it is initialised."""

    def __init__(self, path: Path) -> None:
        self._handle = load_library(path)
        self.running = self._lacked_descriptors = False
        table = self._function_list()
        self.functions = _functions_in(table)
        self.functions["C_EncapsulateKey"] = self.functions["C_DecapsulateKey"] = _unsupported
        # p11-kit's client reports its server's name, so we recognise it by its habit of returning
        # a new function list on each call. Only p11-kit's proxy shares that habit.
        is_proxy = _libc.dlsym(self._handle, b"p11_kit_modules_load")
        self.is_remote = not is_proxy and self._function_list() != table

    def initialize(self, init_args: bytes | None) -> tuple[bool, bool]:
        """Return whether this call initialised the module, and whether the module locks."""
        ffi.errno, self._lacked_descriptors = 0, False
        reserved = ffi.new("CK_BYTE[]", init_args) if init_args else NULL
        for flags in (_OS_LOCKING_OK, 0):
            arguments = ffi.new("CK_C_INITIALIZE_ARGS *", {"flags": flags, "pReserved": reserved})
            if (code := self.functions["C_Initialize"](arguments)) != CKR.CANT_LOCK:
                break
        self.running = code in (0, CKR.CRYPTOKI_ALREADY_INITIALIZED)
        self.check("C_Initialize", 0 if self.running else code)
        self._read_information()
        return code == 0, code == 0 and flags == _OS_LOCKING_OK

    def finalize(self) -> None:
        self.running = False
        self.functions["C_Finalize"](NULL)  # this fails only if the module has stopped already

    def check(self, function: str, code: int) -> None:
        """Raise `CryptokiError` if a call failed, or if the module has ever lacked a descriptor.

        SoftHSM takes a file that it cannot open for a deleted object, until it is restarted. Only
        errno reveals that. cffi keeps errno between a thread's calls, so a later check sees it too.
        """
        if ffi.errno in (errno.EMFILE, errno.ENFILE):
            ffi.errno, self._lacked_descriptors = 0, True
        if self._lacked_descriptors and code != CKR.PIN_INCORRECT:  # a wrong PIN must be noted
            raise OutOfDescriptors(function)
        if code:
            raise CryptokiError(function, code)

    def has_interface_3_2(self) -> bool:
        return self.functions["C_EncapsulateKey"] is not _unsupported

    def _function_list(self) -> Any:
        table = ffi.new("CK_FUNCTION_LIST **")
        if code := self._symbol("C_GetFunctionList")(table):
            raise CryptokiError("C_GetFunctionList", code)
        return table[0]

    def _read_information(self) -> None:
        info, interface = ffi.new("CK_INFO *"), ffi.new("CK_INTERFACE **")
        self.check("C_GetInfo", self.functions["C_GetInfo"](info))
        self.manufacturer = text(info.manufacturerID)
        self.description = text(info.libraryDescription)
        self.version = f"{info.libraryVersion.major}.{info.libraryVersion.minor}"
        self.cryptoki_version = f"{info.cryptokiVersion.major}.{info.cryptokiVersion.minor}"
        # p11-kit's client would return the functions of a new instance, which has no sessions.
        get_interface = _unsupported if self.is_remote else self._symbol("C_GetInterface")
        if get_interface(b"PKCS 11", ffi.new("CK_VERSION *", (3, 2)), interface, 0) == 0:
            table = ffi.cast("CK_FUNCTION_LIST_3_2 *", interface[0].pFunctionList)
            self.functions |= _functions_in(table)

    def _symbol(self, name: str) -> Callable[..., int]:
        return ffi.cast(f"CK_{name}", _libc.dlsym(self._handle, name.encode())) or _unsupported


def _functions_in(table: Any) -> dict[str, Callable[..., int]]:
    names = (name for name in dir(table) if name.startswith("C_"))
    return {name: getattr(table, name) or _unsupported for name in names}


def _unsupported(*_: object) -> int:
    return CKR.FUNCTION_NOT_SUPPORTED


def skip_native_destructors() -> None:
    """Make the process end, with its own status, as soon as Python has shut down (glibc only)."""
    with suppress(AttributeError):
        _libc.on_exit(_libc.dlsym(NULL, b"_exit"), NULL)
