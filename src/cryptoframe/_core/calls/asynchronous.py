"""Running calls for coroutines on an engine's threads, so that asyncio's loop is not blocked."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from ..._algorithms.base import Mechanism
from ..._errors import Error, Timeout
from ..._util.fork import reset_after_fork
from ..._util.threads import ThreadPool
from .bulk import BulkRoute
from .deadline import Deadline
from .events import Call, current_call

if TYPE_CHECKING:
    from asyncio import Future

Item = TypeVar("Item")
R = TypeVar("R")


class AsyncCalls:
    """One engine's calls from coroutines. A call that is cancelled before it starts never runs."""

    def __init__(self, engine: str, workers: ThreadPool, deadline: Deadline | None) -> None:
        self._engine, self._workers, self._deadline = engine, workers, deadline
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._queues: WeakValueDictionary[object, _Queue[Any, Any]] = WeakValueDictionary()

    async def call(self, function: Callable[[], R]) -> R:
        return await self._wait(_Queue(lambda _: [function()], 1), None)

    async def batched(
        self, route: BulkRoute[Item, R], item: Item, mechanism: Mechanism | None
    ) -> R:
        """The next free thread takes this item with any others that are waiting, up to a batch."""
        new = _Queue[Item, R](lambda items: route.run(items, mechanism), route.batch_size)
        queue: _Queue[Item, R] = self._queues.setdefault((route, mechanism), new)
        return await self._wait(queue, item)

    async def _wait(self, queue: _Queue[Item, R], item: Item) -> R:
        import asyncio

        loop = asyncio.get_running_loop()
        future: Future[R] = loop.create_future()
        timer = None
        try:
            queue.waiting.append(_Waiter(item, future, current_call.get()))
            self._workers.submit(queue.run_batch)
            if deadline := self._deadline:  # the wait for a free thread counts too
                timeout = Timeout(f"{self._engine}: {deadline.timeout()}")
                timer = loop.call_later(deadline.seconds, _settle, future, None, timeout)
            return await future
        finally:
            future.cancel()  # after an interrupt, no worker may take it for another caller's
            if timer:
                timer.cancel()


class _Waiter(NamedTuple):
    item: Any
    future: Future[Any]
    call: Call | None


class _Queue(Generic[Item, R]):
    def __init__(self, run: Callable[[list[Item]], list[R]], batch_size: int) -> None:
        self._run, self._batch_size = run, batch_size
        self.waiting: deque[_Waiter] = deque()

    def run_batch(self) -> None:
        batch: list[_Waiter] = []
        with suppress(IndexError):
            while len(batch) < self._batch_size:
                if not (waiter := self.waiting.popleft()).future.done():
                    batch.append(waiter)
        if not batch:
            return
        current_call.set(first := batch[0].call)
        results: list[Any] = [None] * len(batch)
        failure: Exception | None = None
        try:
            results = self._run([waiter.item for waiter in batch])
        except Exception as error:
            failure = error
        except BaseException as error:  # such as a panic in pyca; the coroutines must still end
            failure = Error(f"the engine failed: {type(error).__name__}: {error}")
        for (_, future, call), result in zip(batch, results, strict=True):
            if call and first:
                call.served_like(first)
            with suppress(RuntimeError):  # the loop has been closed
                future.get_loop().call_soon_threadsafe(partial(_settle, future, result, failure))


def _settle(future: Future[Any], result: object, failure: Exception | None) -> None:
    if future.done():
        return
    if failure:
        future.set_exception(failure)
    else:
        future.set_result(result)
