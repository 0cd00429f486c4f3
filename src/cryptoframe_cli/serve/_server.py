"""Accepting clients, counting them, and closing their connections at the end."""

import json
import socket
import threading
import time
import traceback
from collections import Counter
from functools import partial

from cryptoframe.tools import start_thread

from . import _limits, _stats
from ._audit_log import AuditLog, peer_of
from ._client import ClientState
from ._connection import Connection, LimitExceeded
from ._log import warn
from ._token import ServedToken

_POLL_SECONDS, _TICK_SECONDS = 0.02, 0.1


class Server:
    def __init__(
        self, token: ServedToken, max_clients: int = _limits.CLIENTS, audit: AuditLog | None = None
    ) -> None:
        self._token, self._max_clients, self._audit = token, max_clients, audit
        self._workers = threading.Semaphore(_limits.CONCURRENT_CALLS)
        self._lock = threading.Lock()
        self._connections: set[Connection] = set()
        self._counts: Counter[str] = Counter()
        self._started, self._stopping = time.monotonic(), False

    def accept(self, listener: socket.socket) -> None:
        """Accept clients until `stop` is called."""
        listener.settimeout(_TICK_SECONDS)
        while not self._stopping:
            self._token.refresher.poll()
            try:
                self._admit(listener.accept()[0])
            except (TimeoutError, ConnectionError):
                pass
            except OSError as error:  # out of descriptors, until a client leaves
                warn(f"cannot accept a client: {error.strerror}")
                time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        self._stopping = True

    def drain(self) -> None:
        """Let operations that have begun finish, for a while, and close every connection."""
        deadline = time.monotonic() + _limits.DRAIN_SECONDS
        while self._connections and time.monotonic() < deadline:
            with self._lock:
                for connection in self._connections:
                    connection.drain()
            time.sleep(_POLL_SECONDS)
        with self._lock:
            for connection in self._connections:
                connection.abort()

    def stats(self) -> bytes:
        token, is_up = self._token, self._token.engine_is_up()
        with self._lock:
            figures = {
                "engine_up": int(is_up),
                "uptime_seconds": time.monotonic() - self._started,
                "clients": len(self._connections) - 1,  # without the one that asks
                "sessions": sum(len(each.client.sessions) for each in self._connections),
                **{name: self._counts[name] for name in ("accepted", "refused", "dropped")},
                "wrong_pins": token.pin.wrong_guesses if token.pin else 0,
            }
        names = {"format": _stats.FORMAT, "token": token.label, "engine": token.engine.name}
        return json.dumps(names | {"server": figures, "stats": token.engine.stats()}).encode()

    def _admit(self, peer: socket.socket) -> None:
        audit = partial(self._audit.record, peer_of(peer)) if self._audit else None
        connection = Connection(peer, ClientState(self._token, self.stats, audit), self._workers)
        with self._lock:
            is_full = len(self._connections) >= self._max_clients
            if not is_full and start_thread(partial(self._serve, connection, peer)):
                self._counts["accepted"] += 1
                self._connections.add(connection)
                return
            self._counts["refused"] += 1
        peer.close()
        full = f"there are {self._max_clients}; see --max-clients"
        warn(f"refused a client: {full if is_full else 'no thread can start'}")

    def _serve(self, connection: Connection, peer: socket.socket) -> None:
        reason = None
        try:
            connection.serve()
        except LimitExceeded as error:
            reason = str(error)
        except Exception as error:  # its text is not logged, because it might quote a PIN
            place = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{type(error).__name__} in the server, at {place.filename}:{place.lineno}"
        finally:
            with self._lock:  # so that nobody shuts down a descriptor that has been used again
                self._counts["dropped"] += reason is not None
                self._connections.remove(connection)
                peer.close()
        if reason:
            warn(f"dropped a client: {reason}")
