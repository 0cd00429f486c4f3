"""One client's socket: agreeing on a version, then receiving and sending frames.

A connection has a thread, which does the engine's work itself: a hand-over would cost about as much
as all the rest of a call. But a program's threads share one connection, each with a session, so a
client with several sessions has the engine's work done on further threads.
"""

import socket
import struct
import threading
import time
from contextlib import suppress

from .. import _limits
from .._calls import Reply, answer
from .._calls.client import ClientState
from .._protocol.wire import FRAME, NEWEST_VERSION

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
        self._threads: set[threading.Thread] = set()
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
            for thread in self._threads.copy():
                thread.join()
        if self._failure:
            raise self._failure

    def drain(self) -> None:
        """Have `serve` return once the operations that were begun are finished."""
        self._draining = True
        if not self.client.mid_operation:
            self._shut(socket.SHUT_RD)

    def abort(self) -> None:
        self._shut(socket.SHUT_RDWR)

    def _shut(self, how: int) -> None:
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
        while not received:  # a client may be idle for as long as it likes
            received += self._receive()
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
            self._received += self._receive()

    def _receive(self) -> bytes:
        """Return what arrives, which is nothing after a timeout."""
        try:
            chunk = self._socket.recv(_CHUNK_BYTES)
        except BlockingIOError:
            return b""
        if not chunk:
            raise EOFError
        return chunk

    def _send(self, tag: int, reply: bytes) -> None:
        with self._sending:
            try:
                self._socket.sendall(FRAME.pack(tag, 0, len(reply)) + reply)
            except BlockingIOError:
                self.abort()  # or each reply in the queue would wait as long
                raise LimitExceeded(_TOO_SLOW) from None

    def _start_worker(self, tag: int, reply: Reply) -> bool:
        """Make the reply on a thread of its own, if the limits allow one."""
        at_limit = len(self._threads) >= _limits.CONCURRENT_CALLS_PER_CLIENT
        if at_limit or not self._free_workers.acquire(blocking=False):
            return False
        thread = threading.Thread(target=self._work, args=(tag, reply), daemon=True)
        self._threads.add(thread)
        try:
            thread.start()
        except RuntimeError:
            self._threads.remove(thread)
            self._free_workers.release()
            return False
        return True

    def _work(self, tag: int, reply: Reply) -> None:
        try:
            self._send(tag, reply())
        except OSError:
            pass  # the client has gone, as the reading thread will find
        except Exception as error:
            self._failure = error
            self.abort()
        finally:
            self._free_workers.release()
            self._threads.remove(threading.current_thread())
