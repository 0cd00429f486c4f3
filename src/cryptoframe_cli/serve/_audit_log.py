"""The audit log: a line of JSON for each login and each use of a private key."""

import json
import os
import pwd
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import file_errors
from pkcs11 import Mechanism

from ._objects import TokenObject
from ._protocol import CKR, CallError, code_of

FORMAT = 1

_CREDENTIALS = struct.Struct("iII")  # Linux's struct ucred
_MECHANISM_NAMES: dict[int, str] = {each: f"CKM_{each.name}" for each in Mechanism}
_user_with = cache(pwd.getpwuid)  # a directory service may be slow


class AuditLog:
    _mid_line: bool

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path.absolute(), threading.Lock()
        with file_errors("write", path):
            self._open()

    @contextmanager
    def record(
        self, peer: Mapping[str, object], use: str, key: TokenObject | None = None, number: int = 0
    ) -> Iterator[None]:
        """Record how the block ends. If that cannot be written, the call fails with no result.

        `number` is that of the mechanism with which the key is used.
        """
        now, started, error = datetime.now(UTC), time.perf_counter(), "CKR_GENERAL_ERROR"
        try:
            yield
            error = ""
        except (CallError, cf.Error) as failure:
            error = f"CKR_{code_of(failure).name}"
            raise
        finally:
            head = {"format": FORMAT, "time": now.isoformat(timespec="microseconds")}
            names = {"label": key and key.label, "id": key and key.id.hex()}
            names["mechanism"] = key and _MECHANISM_NAMES.get(number, hex(number))
            outcome = {"seconds": round(time.perf_counter() - started, 6), "error": error or None}
            self._write(json.dumps({**head, **peer, "operation": use, **names, **outcome}))

    def _write(self, line: str) -> None:
        with self._lock:
            try:
                if self._was_moved():
                    old = self._descriptor
                    self._open()
                    os.close(old)
                unwritten = ("\n" * self._mid_line + line + "\n").encode()
                while unwritten:
                    unwritten = unwritten[os.write(self._descriptor, unwritten) :]
                    self._mid_line = bool(unwritten)
            except OSError as error:
                reason = f"cannot write {self._path}, so withholding results: {error.strerror}"
                raise CallError(CKR.DEVICE_ERROR, reason) from None

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._mid_line = False
        if size := os.fstat(self._descriptor).st_size:  # a full disk may have cut a line short
            with suppress(OSError), self._path.open("rb") as file:
                self._mid_line = os.pread(file.fileno(), 1, size - 1) != b"\n"

    def _was_moved(self) -> bool:
        with suppress(FileNotFoundError):
            return not os.path.samestat(self._path.stat(), os.fstat(self._descriptor))
        return True


def peer_of(connection: socket.socket) -> dict[str, object]:
    """Describe the process that connected, as the kernel reports it. Only Linux does."""
    peer: dict[str, object] = dict.fromkeys(("pid", "uid", "program", "user"))
    if sys.platform == "linux":
        sent = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(sent)
        peer |= {"pid": pid or None, "uid": uid}  # 0 is a process outside this PID namespace
        with suppress(OSError):
            peer["program"] = Path(f"/proc/{pid}/comm").read_text("utf-8", "replace")[:-1]
        with suppress(KeyError):
            peer["user"] = _user_with(uid).pw_name
    return peer
