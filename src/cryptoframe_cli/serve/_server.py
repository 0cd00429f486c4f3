"""Admitting clients, counting them, and seeing them out."""

from __future__ import annotations

import json
import selectors
import socket
import threading
import time
import traceback
from collections import Counter

from . import _limits, _stats
from ._client import Client
from ._connection import Connection, Dropped
from ._log import complain
from ._token import Token

_POLL_SECONDS = 0.02


class Server:
    def __init__(self, token: Token, max_clients: int = _limits.CLIENTS) -> None:
        self._token, self._max_clients = token, max_clients
        self._helpers = threading.Semaphore(_limits.OVERLAPPED_CALLS)
        self._lock = threading.Lock()
        self._connections: set[Connection] = set()
        self._counts: Counter[str] = Counter()
        self._started = time.monotonic()

    def admit_until(self, stop: socket.socket, listener: socket.socket) -> None:
        """Until `stop` has something to read."""
        listener.setblocking(False)
        with selectors.DefaultSelector() as selector:
            for each in (stop, listener):
                selector.register(each, selectors.EVENT_READ)
            while all(ready.fileobj is listener for ready, _ in selector.select()):
                try:
                    self._admit(listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError as error:  # out of descriptors, until a client leaves
                    complain(f"cannot accept a client: {error.strerror}")
                    time.sleep(_POLL_SECONDS)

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
                connection.cut()

    def stats(self) -> bytes:
        token = self._token
        with self._lock:
            figures = {
                "uptime_seconds": time.monotonic() - self._started,
                "clients": len(self._connections) - 1,  # less the one who asks
                "sessions": sum(len(each.client.sessions) for each in self._connections),
                **{name: self._counts[name] for name in ("accepted", "refused", "dropped")},
                "wrong_pins": token.pin.wrong_guesses if token.pin else 0,
            }
        names = {"format": _stats.FORMAT, "token": token.label, "engine": token.engine.name}
        return json.dumps(names | {"server": figures, "stats": token.engine.stats()}).encode()

    def _admit(self, link: socket.socket) -> None:
        connection = Connection(link, Client(self._token, self.stats), self._helpers)
        with self._lock:
            try:
                if len(self._connections) >= self._max_clients:
                    raise RuntimeError(f"there are {self._max_clients}; see --max-clients")
                threading.Thread(target=self._serve, args=(connection, link), daemon=True).start()
            except RuntimeError as error:
                self._counts["refused"] += 1
                link.close()
                why = str(error)
            else:
                self._counts["accepted"] += 1
                self._connections.add(connection)
                return
        complain(f"refused a client: {why}")

    def _serve(self, connection: Connection, link: socket.socket) -> None:
        why = None
        try:
            connection.serve()
        except Dropped as error:
            why = str(error)
        except Exception as error:  # without its text, which might quote a PIN
            place = traceback.extract_tb(error.__traceback__)[-1]
            why = (
                f"the server failed with {type(error).__name__} at {place.filename}:{place.lineno}"
            )
        finally:
            with self._lock:  # so that nobody shuts down a descriptor that has been used again
                self._counts["dropped"] += why is not None
                self._connections.remove(connection)
                link.close()
        if why:
            complain(f"dropped a client: {why}")
