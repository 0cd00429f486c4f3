"""Running calls for coroutines on an engine's threads, so that asyncio's loop is not blocked."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from ..._algorithms.base import Mechanism
from ..._concurrency import BatchedCall, Batcher, ThreadPool
from ..._errors import Error, Timeout
from .deadline import Deadline
from .events import ReportedCall, current_call

if TYPE_CHECKING:
    from asyncio import Future

Item = TypeVar("Item")
R = TypeVar("R")


class AsyncCalls:
    """One engine's calls from coroutines. A call that is cancelled before it starts never runs."""

    def __init__(self, engine: str, workers: ThreadPool, deadline: Deadline | None) -> None:
        self._engine, self._batcher, self._deadline = engine, Batcher(workers, 1), deadline

    async def call(self, function: Callable[[], R]) -> R:
        """Run the function on the next free thread."""
        return await self._run(object(), None, lambda _: [function()], 1)

    async def batched(
        self, run: Callable[..., list[R]], item: Item, mechanism: Mechanism | None, size: int
    ) -> R:
        """Give the item to a bulk route's `run`, in one batch with others that are waiting."""
        own_call = current_call.get()

        def work(waiting: list[tuple[Item, ReportedCall | None]]) -> list[R]:
            try:
                return run([item for item, _ in waiting], mechanism)
            finally:  # The route has told only one call's event which engine served the batch.
                for _, call in waiting:
                    if call and own_call:
                        call.served_like(own_call)

        return await self._run((run, mechanism), (item, own_call), work, size)

    async def _run(self, kind: Any, item: Item, work: Callable[..., list[R]], size: int) -> R:
        import asyncio  # It is slow to import, and most programs never need it.

        loop = asyncio.get_running_loop()
        future: Future[R] = loop.create_future()
        context = copy_context()
        call = _AwaitedCall(kind, [item], lambda items: context.run(work, items), size)
        call.future, timer = future, None
        try:
            self._batcher.submit(call)
            if deadline := self._deadline:  # The wait for a free thread counts too.
                timeout = Timeout(f"{self._engine}: {deadline.timeout()}")
                timer = loop.call_later(deadline.seconds, call.settle, timeout)
            return await future
        finally:
            future.cancel()  # After an interrupt, the call must not start.
            if timer:
                timer.cancel()


class _AwaitedCall(BatchedCall):
    future: Future[Any]

    def is_abandoned(self) -> bool:
        return self.future.done()

    def finish(self, outcome: list[Any] | BaseException) -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            self.future.get_loop().call_soon_threadsafe(self.settle, outcome)

    def settle(self, outcome: list[Any] | BaseException) -> None:
        """Give the future its outcome. This runs on the loop's thread."""
        if self.future.done():
            return
        if isinstance(outcome, list):
            self.future.set_result(outcome[0])
        elif isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:  # This is a panic in pyca, or the like, which must not stop the loop.
            problem = f"the engine failed: {type(outcome).__name__}: {outcome}"
            self.future.set_exception(Error(problem))
