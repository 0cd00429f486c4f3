"""One client's socket: agreeing on a version, then frames in and out.

A connection has a thread, which does the engine's work itself: a hand-over would cost about as much
as all the rest of a call. But a program's threads share one connection, each with a session, so a
client with several sessions has the engine's work done on further threads.
"""

from __future__ import annotations

import socket
import struct
import threading
import time
from contextlib import suppress

from . import _limits
from ._client import Client, Work
from ._wire import FRAME, NEWEST_VERSION

_CHUNK_BYTES = 16 * 1024
_TOO_SLOW = "it was too slow to send a request or to take a reply"


class Dropped(Exception):
    """The client broke a limit."""


class Connection:
    def __init__(self, link: socket.socket, client: Client, helpers: threading.Semaphore) -> None:
        self.client = client
        self._link, self._helpers = link, helpers
        self._received = bytearray()
        self._overlapped: set[threading.Thread] = set()
        self._sending = threading.Lock()
        self._draining = False
        self._failure: Exception | None = None

    def serve(self) -> None:
        """Until the client leaves. Raises `Dropped` if it is made to."""
        try:
            self._limit_waits()
            self._fill(1, time.monotonic() + _limits.MESSAGE_SECONDS)
            self._link.sendall(bytes([min(self._received.pop(0), NEWEST_VERSION)]))
            while not self._draining or self.client.mid_operation:
                tag, request = self._next_request()
                reply = self.client.answer(request)
                if isinstance(reply, bytes):
                    self._send(tag, reply)
                elif len(self.client.sessions) == 1 or not self._overlap(tag, reply):
                    self._send(tag, reply())
        except (EOFError, OSError):
            pass
        finally:
            for thread in self._overlapped.copy():
                thread.join()
        if self._failure:
            raise self._failure

    def drain(self) -> None:
        """Have `serve` return once the operations that were begun are finished."""
        self._draining = True
        if not self.client.mid_operation:
            self._shut(socket.SHUT_RD)

    def cut(self) -> None:
        self._shut(socket.SHUT_RDWR)

    def _shut(self, how: int) -> None:
        with suppress(OSError):
            self._link.shutdown(how)

    def _limit_waits(self) -> None:
        """In the kernel: Python's own timeouts would add a poll to every read and write."""
        self._link.setblocking(True)
        wait = struct.pack("ll", *divmod(int(_limits.MESSAGE_SECONDS * 1e6), 1_000_000))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._link.setsockopt(socket.SOL_SOCKET, option, wait)

    def _next_request(self) -> tuple[int, bytes]:
        received = self._received
        while not received:  # a client may be idle for as long as it likes
            chunk = self._receive()
            if len(chunk) >= FRAME.size:
                tag, options, size = FRAME.unpack_from(chunk)
                if len(chunk) == FRAME.size + options + size:  # one whole request, as is usual
                    return tag, chunk[FRAME.size + options :]
            received += chunk
        deadline = time.monotonic() + _limits.MESSAGE_SECONDS
        self._fill(FRAME.size, deadline)
        tag, options, size = FRAME.unpack_from(received)
        if options + size > _limits.MESSAGE_BYTES:
            raise Dropped(f"it sent a request of over {_limits.MESSAGE_BYTES:,} bytes")
        start = FRAME.size + options
        self._fill(start + size, deadline)
        request = bytes(received[start : start + size])
        del received[: start + size]
        return tag, request

    def _fill(self, size: int, deadline: float) -> None:
        while len(self._received) < size:
            if time.monotonic() >= deadline:
                raise Dropped(_TOO_SLOW)
            self._received += self._receive()

    def _receive(self) -> bytes:
        """Empty if nothing came for a while."""
        try:
            chunk = self._link.recv(_CHUNK_BYTES)
        except BlockingIOError:
            return b""
        if not chunk:
            raise EOFError
        return chunk

    def _send(self, tag: int, reply: bytes) -> None:
        unsent = FRAME.pack(tag, 0, len(reply)) + reply
        with self._sending:
            deadline = time.monotonic() + _limits.MESSAGE_SECONDS
            while True:
                try:  # noqa: SIM105 (`suppress` would add three calls to every reply)
                    unsent = unsent[self._link.send(unsent) :]
                except BlockingIOError:
                    pass
                if not unsent:
                    return
                if time.monotonic() >= deadline:
                    self.cut()  # or each reply in the queue would wait as long
                    raise Dropped(_TOO_SLOW)

    def _overlap(self, tag: int, work: Work) -> bool:
        """Start the work on a thread of its own, if one is to be had."""
        crowded = len(self._overlapped) >= _limits.OVERLAPPED_CALLS_PER_CLIENT
        if crowded or not self._helpers.acquire(blocking=False):
            return False
        thread = threading.Thread(target=self._help, args=(tag, work), daemon=True)
        self._overlapped.add(thread)
        try:
            thread.start()
        except RuntimeError:
            self._overlapped.remove(thread)
            self._helpers.release()
            return False
        return True

    def _help(self, tag: int, work: Work) -> None:
        try:
            self._send(tag, work())
        except OSError:
            pass  # the client has gone, as the reading thread will find
        except Exception as error:
            self._failure = error
            self.cut()
        finally:
            self._helpers.release()
            self._overlapped.remove(threading.current_thread())
