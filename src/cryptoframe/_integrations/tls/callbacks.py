"""Python functions that OpenSSL calls, without an exception ever reaching it.

A `try` is not enough. A signal that arrives while OpenSSL is at work has its handler run as the
next callback is entered, before its first line. ctypes would then return an undefined value; cffi
returns the one that it was given for errors, and hands the exception to `_on_error`.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

import cffi

from .openssl import Pointer, ffi, unsupported
from .signer import log

T = TypeVar("T")

_python_ffi = cffi.FFI()
_python_ffi.cdef("""
    void Py_IncRef(uintptr_t object);
    int PyObject_IsTrue(uintptr_t object);
    int Py_AddPendingCall(int (*function)(uintptr_t), uintptr_t argument);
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

    def raise_later(self, exception: BaseException) -> None:
        self._waiting.append(exception)
        self._schedule()

    def _schedule(self) -> None:
        _python.Py_AddPendingCall(_python.PyObject_IsTrue, id(self))

    def __bool__(self) -> bool:
        frames = traceback.walk_stack(sys._getframe())
        if any(frame.f_code is _on_error.__code__ for frame, _ in frames):
            self._schedule()  # too early: cffi would print it and drop it
            return False
        raise self._waiting.pop(0)


_interrupts = immortal(_Interrupts())


def _on_error(kind: type[BaseException], exception: BaseException, where: object) -> None:
    if threading.current_thread() is threading.main_thread():
        _interrupts.raise_later(exception)
    else:
        log.error("A TLS handshake failed unexpectedly", exc_info=exception)
