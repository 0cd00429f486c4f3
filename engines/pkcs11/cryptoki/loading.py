"""Loading a module with python-pkcs11, and reaching the function tables that it holds.

tests/pkcs11/test_cryptoki.py checks each reason given here for going past its public API.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_ulong, c_void_p
from typing import Any

import cryptoframe as cf
import pkcs11
from pkcs11 import _pkcs11

from .codes import CKR

Function = Callable[..., int]

# The position of each function that is used, in CK_FUNCTION_LIST and in CK_FUNCTION_LIST_3_2.
_FUNCTIONS = {
    "C_Initialize": 0, "C_Finalize": 1, "C_GetSlotList": 4, "C_GetSlotInfo": 5,
    "C_GetTokenInfo": 6, "C_GetMechanismList": 7, "C_GetMechanismInfo": 8, "C_InitToken": 9,
    "C_InitPIN": 10, "C_SetPIN": 11, "C_OpenSession": 12, "C_CloseSession": 13,
    "C_GetSessionInfo": 15, "C_Login": 18, "C_Logout": 19, "C_CreateObject": 20,
    "C_DestroyObject": 22, "C_GetAttributeValue": 24, "C_SetAttributeValue": 25,
    "C_FindObjectsInit": 26, "C_FindObjects": 27, "C_FindObjectsFinal": 28,
    "C_EncryptInit": 29, "C_Encrypt": 30, "C_EncryptUpdate": 31, "C_EncryptFinal": 32,
    "C_DecryptInit": 33, "C_Decrypt": 34, "C_DecryptUpdate": 35, "C_DecryptFinal": 36,
    "C_DigestInit": 37, "C_Digest": 38, "C_SignInit": 42, "C_Sign": 43, "C_VerifyInit": 48,
    "C_Verify": 49, "C_GenerateKey": 58, "C_GenerateKeyPair": 59, "C_WrapKey": 60,
    "C_UnwrapKey": 61, "C_DeriveKey": 62, "C_GenerateRandom": 64,
}  # fmt: skip
_FUNCTIONS_3_2 = {"C_EncapsulateKey": 92, "C_DecapsulateKey": 93}
_POINTER_BYTES = ctypes.sizeof(c_void_p)


class Library(_pkcs11.lib):
    """python-pkcs11's module object, except that it neither initialises nor unloads the module.

    It would call C_Initialize(NULL), which tells a module that there are no threads, and could not
    pass the string that NSS needs. Other users of python-pkcs11 in the process get this object too.
    """

    def __new__(cls, path: str, restart: Callable[[], object]) -> Library:
        # Its objects begin with three pointers: to the tables of versions 2, 3.0 and 3.2.
        if cls.__mro__[2].__basicsize__ != object.__basicsize__ + 3 * _POINTER_BYTES:
            raise cf.EngineUnavailable(
                "this python-pkcs11 has an unknown layout", hint="install version 0.10.1"
            )
        return super().__new__(cls, path)  # type: ignore[call-arg]

    def __init__(self, path: str, restart: Callable[[], object]) -> None:
        self.path, self.running, self._restart = path, False, restart

    def read_information(self) -> None:
        """Read the module's description and look for its 3.2 interface, once it is running."""
        super().__init__(self.path)

    def functions(self) -> dict[str, Function]:
        """Return the functions from python-pkcs11's own tables.

        Asking the module again would not do, as p11-kit's client gives a new instance each time.
        Parameters are not declared, since that adds a microsecond to each call.
        """
        tables = (self._table(0), _FUNCTIONS), (self._table(2), _FUNCTIONS_3_2)
        return {
            name: _function(table, index)
            for table, positions in tables
            for name, index in positions.items()
        }

    def has_interface_3_2(self) -> bool:
        return self._table(2) is not None

    def is_p11_kit_client(self) -> bool:
        """It goes by its server's name, but only it and the proxy give a new table each time."""
        module, table = ctypes.CDLL(self.path), c_void_p()
        if hasattr(module, "p11_kit_modules_load"):
            return False
        module.C_GetFunctionList(ctypes.byref(table))
        return table.value != self._table(0)

    def _table(self, position: int) -> int | None:
        address = id(self) + object.__basicsize__ + position * _POINTER_BYTES
        return c_void_p.from_address(address).value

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


# The destructor calls `unload`, and can run after Python has cleared the class.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(Library))


def _function(table: int | None, index: int) -> Function:
    # A table is a version, padded to the size of a pointer, and then the pointers.
    if table and (address := c_void_p.from_address(table + _POINTER_BYTES * (1 + index)).value):
        return ctypes.CFUNCTYPE(c_ulong)(address)
    return lambda *_: CKR.FUNCTION_NOT_SUPPORTED


def library_handle(path: str, *, only_if_loaded: bool = False) -> int:
    """Load a module for good, and return the handle that says whether two paths are one library.

    This raises `OSError`, or `AttributeError` for a library that is no PKCS#11 module.
    """
    module = ctypes.CDLL(path, os.RTLD_NOLOAD if only_if_loaded else os.RTLD_LOCAL)
    module["C_GetFunctionList"]
    return module._handle


def share_with_python_pkcs11(lend: Callable[[str], object | None]) -> None:
    """Let `pkcs11.lib(path)` return our object. It would raise on an initialised module."""

    class Cache(dict[str, Any]):
        def __missing__(self, path: str) -> object:
            if library := lend(path):
                return self.setdefault(path, library)
            raise KeyError(path)

    pkcs11._loaded = Cache(pkcs11._loaded)


def skip_native_destructors() -> None:
    """Have the process end, with its own status, as soon as Python has shut down (glibc only)."""
    with suppress(AttributeError):
        libc = ctypes.CDLL(None)
        libc.on_exit(libc["_exit"], None)
