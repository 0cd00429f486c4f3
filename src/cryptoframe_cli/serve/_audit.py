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
from typing import NamedTuple

import cryptoframe as cf
from cryptoframe.provider import file_errors

from ._protocol.codes import CKR, CallError, call_error

FORMAT = 1

_CREDENTIALS = struct.Struct("iII")  # Linux's struct ucred
_NO_KEY = dict.fromkeys(("label", "id", "mechanism"))


class AuditLog:
    _mid_line: bool

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path.absolute(), threading.Lock()
        with file_errors("write", path):
            self._open()

    @contextmanager
    def record(
        self, peer: "Peer", operation: str, key: Mapping[str, str | None] = _NO_KEY
    ) -> Iterator[None]:
        """Record how the block ends. If that cannot be written, the call fails with no result."""
        now, started, error = datetime.now(UTC), time.perf_counter(), "CKR_GENERAL_ERROR"
        try:
            yield
            error = ""
        except (CallError, cf.Error) as failure:
            error = f"CKR_{call_error(failure).code.name}"
            raise
        finally:
            head = {"format": FORMAT, "time": now.isoformat(timespec="microseconds")}
            client = peer._asdict() | {"user": _user_name(peer.uid)}
            outcome = {"seconds": round(time.perf_counter() - started, 6), "error": error or None}
            self._write(json.dumps({**head, **client, "operation": operation, **key, **outcome}))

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


class Peer(NamedTuple):
    """The process that connected, as the kernel reports it. Only Linux does."""

    pid: int | None = None
    uid: int | None = None
    program: str | None = None


def peer_of(connection: socket.socket) -> Peer:
    if sys.platform != "linux":
        return Peer()
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    with suppress(OSError):
        return Peer(pid, uid, Path(f"/proc/{pid}/comm").read_text("utf-8", "replace")[:-1])
    return Peer(pid or None, uid)  # 0 is a process outside the server's PID namespace


@cache
def _user_name(uid: int | None) -> str | None:
    with suppress(KeyError):
        return None if uid is None else pwd.getpwuid(uid).pw_name
    return None
