"""Python functions that OpenSSL calls, without an exception ever reaching it.

A `try` is not enough. A signal that arrives while OpenSSL is at work has its handler run as the
next callback is entered, before its first line. ctypes would then return an undefined value; cffi
returns the one that it was given for errors, and hands the exception to `_on_error`.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import cffi

from .openssl import Pointer, ffi, unsupported
from .signer import log

T = TypeVar("T")

_python_ffi = cffi.FFI()
_python_ffi.cdef("""
    void Py_IncRef(uintptr_t object);
    int PyObject_IsTrue(void *object);
    int Py_AddPendingCall(int (*function)(void *), void *argument);
""")
_python = _python_ffi.dlopen(None)


def immortal(value: T) -> T:
    """Never free a value that OpenSSL points to, since a daemon thread may use it during exit."""
    _python.Py_IncRef(id(value))
    return value


def callback(c_type: str, on_error: object = None) -> Callable[[Callable[..., object]], Pointer]:
    """Make a C function of a Python one. If that raises, C gets `on_error`, or else zero."""

    def convert(function: Callable[..., object]) -> Pointer:
        try:
            return immortal(ffi.callback(c_type, function, on_error, _on_error))
        except MemoryError as error:
            raise unsupported("the system forbids the executable memory it takes") from error

    return convert


class _Interrupts:
    """Exceptions from signal handlers, to be raised again once OpenSSL has returned.

    The main thread runs a pending call just where it would run a signal handler. Only a C function
    can raise from one, so the call is `PyObject_IsTrue`, on this object.
    """

    def __init__(self) -> None:
        self._waiting: list[BaseException] = []

    def raise_later(self, exception: BaseException) -> object:
        """Return an object that schedules the call when it is freed, without running Python."""
        self._waiting.append(exception)
        schedule = partial(_python.Py_AddPendingCall, _python.PyObject_IsTrue)
        return _python_ffi.gc(_python_ffi.cast("void *", id(self)), schedule)

    def __bool__(self) -> bool:
        raise self._waiting.pop(0)


_interrupts = immortal(_Interrupts())


def _on_error(kind: type[BaseException], exception: BaseException, where: object) -> None:
    if threading.current_thread() is threading.main_thread():
        # It is freed on return. Any earlier, cffi would print the exception and drop it.
        _trigger = _interrupts.raise_later(exception)
    else:
        log.error("A TLS handshake failed unexpectedly", exc_info=exception)
