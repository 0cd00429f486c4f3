"""One client's socket: agreeing on a version, then receiving and sending frames.

Each connection has a thread, which calls the engine itself, because passing the call to another
thread would nearly double its cost. A program's threads share one connection, though, each with its
own session. So the calls of a client with several sessions run on extra threads.
"""

import socket
import struct
import threading
import time
from contextlib import suppress
from functools import partial
from math import inf

from cryptoframe.tools import start_thread

from . import _limits
from ._calls import Reply, answer
from ._client import ClientState
from ._protocol import FRAME, NEWEST_VERSION

_CHUNK_BYTES = 16 * 1024
_TOO_SLOW = "it was too slow to send a request or to take a reply"


class LimitExceeded(Exception):
    """The client broke a limit, and is dropped."""


class Connection:
    def __init__(
        self, peer: socket.socket, client: ClientState, workers: threading.Semaphore
    ) -> None:
        self.client = client
        self._socket, self._free_workers = peer, workers
        self._received = bytearray()
        self._working: set[threading.Event] = set()
        self._sending = threading.Lock()
        self._draining = False
        self._failure: Exception | None = None

    def serve(self) -> None:
        """Answer requests until the client leaves, or raise `LimitExceeded`."""
        try:
            self._set_timeouts()
            self._fill(1, time.monotonic() + _limits.MESSAGE_SECONDS)
            self._socket.sendall(bytes([min(self._received.pop(0), NEWEST_VERSION)]))
            while not self._draining or self.client.mid_operation:
                tag, request = self._next_request()
                reply = answer(self.client, request)
                if isinstance(reply, bytes):
                    self._send(tag, reply)
                elif len(self.client.sessions) == 1 or not self._start_worker(tag, reply):
                    self._send(tag, reply())
        except (EOFError, OSError):
            pass
        finally:
            for done in self._working.copy():
                done.wait()
        if self._failure:
            raise self._failure

    def drain(self) -> None:
        """Have `serve` return once the operations that were begun are finished."""
        self._draining = True
        if not self.client.mid_operation:
            self.abort(socket.SHUT_RD)

    def abort(self, how: int = socket.SHUT_RDWR) -> None:
        with suppress(OSError):
            self._socket.shutdown(how)

    def _set_timeouts(self) -> None:
        """Set the kernel's timeouts, since Python's would add a poll to every read and write."""
        self._socket.setblocking(True)
        wait = struct.pack("ll", *divmod(int(_limits.MESSAGE_SECONDS * 1e6), 1_000_000))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, wait)

    def _next_request(self) -> tuple[int, bytes]:
        received = self._received
        self._fill(1, inf)  # a client may be idle for as long as it likes
        deadline = time.monotonic() + _limits.MESSAGE_SECONDS
        self._fill(FRAME.size, deadline)
        tag, options, size = FRAME.unpack_from(received)
        if options + size > _limits.MESSAGE_BYTES:
            raise LimitExceeded(f"it sent a request of over {_limits.MESSAGE_BYTES:,} bytes")
        start = FRAME.size + options
        self._fill(start + size, deadline)
        request = bytes(received[start : start + size])
        del received[: start + size]
        return tag, request

    def _fill(self, size: int, deadline: float) -> None:
        while len(self._received) < size:
            if time.monotonic() >= deadline:
                raise LimitExceeded(_TOO_SLOW)
            try:
                chunk = self._socket.recv(_CHUNK_BYTES)
            except BlockingIOError:  # the kernel's timeout
                continue
            if not chunk:
                raise EOFError
            self._received += chunk

    def _send(self, tag: int, reply: bytes) -> None:
        with self._sending:
            try:
                self._socket.sendall(FRAME.pack(tag, 0, len(reply)) + reply)
            except BlockingIOError:
                self.abort()  # otherwise every queued reply would wait for the same timeout
                raise LimitExceeded(_TOO_SLOW) from None

    def _start_worker(self, tag: int, reply: Reply) -> bool:
        """Make the reply on a thread of its own, if the limits allow one."""
        if len(self._working) >= _limits.CONCURRENT_CALLS_PER_CLIENT:
            return False
        if not self._free_workers.acquire(blocking=False):
            return False
        self._working.add(done := threading.Event())
        if not (started := start_thread(partial(self._work, tag, reply, done))):
            self._end_work(done)
        return started

    def _end_work(self, done: threading.Event) -> None:
        self._free_workers.release()
        self._working.remove(done)
        done.set()

    def _work(self, tag: int, reply: Reply, done: threading.Event) -> None:
        try:
            self._send(tag, reply())
        except OSError:
            pass  # the client has gone, as the reading thread will find
        except Exception as error:
            self._failure = error
            self.abort()
        finally:
            self._end_work(done)
