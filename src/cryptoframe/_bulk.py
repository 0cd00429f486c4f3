"""Keeping an engine full for one caller: the threads behind `sign_many` and `sign_async`."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ._util.arguments import MAX_CALL_BYTES, as_bytes

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from ._routes import Route

    _Waiting = deque[tuple[bytes, Future[bytes]]]

# Long enough to hide the cost of a thread's turn, short enough that the threads end together.
_CHUNK_SECONDS = 0.01
_MOST_CHUNK_BYTES = 1 << 24


class Workers:
    """One engine's threads. They start when they are first needed, in each process."""

    def __init__(self, count: int) -> None:
        self.count = count or _host_cpus()
        self._pools: dict[int, tuple[ThreadPoolExecutor, Any]] = {}

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        from concurrent.futures import Future

        with suppress(RuntimeError):  # the engine is closed, or Python is exiting
            return self._here()[0].submit(work, *arguments)
        done: Future[Any] = Future()
        done.set_result(work(*arguments))
        return done

    def sign_soon(self, route: Route, message: bytes) -> Future[bytes]:
        """The next free thread takes this and whatever else is waiting, up to a batch."""
        from concurrent.futures import Future

        signature: Future[bytes] = Future()
        waiting: _Waiting = self._here()[1].setdefault(route, deque())
        waiting.append((message, signature))
        self.submit(_sign_waiting, route, waiting)
        return signature

    def close(self) -> None:
        if pool := self._pools.get(os.getpid()):
            pool[0].shutdown(wait=False)

    def _here(self) -> tuple[ThreadPoolExecutor, Any]:
        if (process := os.getpid()) not in self._pools:
            from concurrent.futures import ThreadPoolExecutor

            threads = ThreadPoolExecutor(self.count, "cryptoframe")
            self._pools.setdefault(process, (threads, weakref.WeakKeyDictionary()))
        return self._pools[process]


def sign_all(route: Route, messages: Iterator[Any]) -> list[bytes]:
    """Only the calling thread reads `messages`, and only a few chunks ahead of the engine."""
    size = route.batch_size
    chunk = take(messages, size)
    following = take(messages, size) if chunk else []
    if not following:
        return route.run(chunk, route.mechanism) if chunk else []
    signatures: list[bytes] = []
    flying: deque[Future[tuple[list[bytes], float]]] = deque()
    try:
        flying.append(route.workers.submit(_timed, route, chunk))
        while flying or following:
            # Asked each time: a metaslot's answers change when a member comes back.
            most = route.concurrency + 1 if route.batch_size > 1 else 2 * route.concurrency
            while following and len(flying) < most:
                flying.append(route.workers.submit(_timed, route, following))
                following = take(messages, size)
            signed, seconds = flying.popleft().result()
            signatures += signed
            in_time = max(1, min(2 * size, int(_CHUNK_SECONDS * len(signed) / seconds)))
            size = route.batch_size if route.batch_size > 1 else in_time
    finally:
        for unwanted in flying:
            unwanted.cancel()
    return signatures


def take(messages: Iterator[Any], count: int) -> list[bytes]:
    """Each is copied as it is read, since a generator may fill one buffer again and again."""
    chunk: list[bytes] = []
    room = _MOST_CHUNK_BYTES
    for message in messages:
        if type(message) is not bytes or len(message) > room:
            message = as_bytes(message, "each message", MAX_CALL_BYTES)
        chunk.append(message)
        room -= len(message)
        count -= 1
        if not count or room <= 0:
            break
    return chunk


def _timed(route: Route, chunk: list[bytes]) -> tuple[list[bytes], float]:
    start = perf_counter()
    return route.run(chunk, route.mechanism), max(perf_counter() - start, 1e-9)


def _sign_waiting(route: Route, waiting: _Waiting) -> None:
    taken: list[tuple[bytes, Future[bytes]]] = []
    with suppress(IndexError):
        while len(taken) < route.batch_size:
            message, future = waiting.popleft()
            if future.set_running_or_notify_cancel():
                taken.append((message, future))
    if not taken:
        return
    try:
        signatures = route.run([message for message, _ in taken], route.mechanism)
    except BaseException as error:
        for _, future in taken:
            future.set_exception(error)
    else:
        for (_, future), signature in zip(taken, signatures, strict=True):
            future.set_result(signature)


def _host_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
