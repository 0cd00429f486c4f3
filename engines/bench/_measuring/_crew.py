"""The worker processes of one engine.

Even one caller runs in a process of its own. The progress bar then takes none of its time, each
token gets its own environment, and a module that crashes costs rows rather than the whole run.
"""

from __future__ import annotations

import multiprocessing
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from ..._common.softhsm import environment
from ._worker import Failure, serve

_SECONDS_TO_CLOSE = 3.0


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


class Crew:
    def __init__(self, spec: str | None, variables: dict[str, str], size: int) -> None:
        self.name = ""
        self.size = size
        self._spec, self._variables = spec, variables
        self._workers: list[tuple[BaseProcess, Connection]] = []

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        for _ in range(self.size):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs,), daemon=True)
            # The worker inherits this: Ctrl-C is for the parent, which then closes it in order.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                with environment(self._variables), theirs:
                    process.start()
            finally:
                signal.signal(signal.SIGINT, handler)
            self._workers.append((process, ours))

    def open(self) -> None:
        """One worker at a time, so that a wrong PIN is tried once."""
        for worker in self._workers:
            [name] = self._ask([worker], "open", (self._spec,))
            self.name = self.name or name

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Have every worker call one of `Worker`'s methods at once. Raises `Failed`."""
        return self._ask(self._workers, method, arguments)

    def ask_one(self, method: str, *arguments: Any) -> Any:
        """For what every worker would answer alike."""
        return self._ask(self._workers[:1], method, arguments)[0]

    def revive(self) -> None:
        if not all(process.is_alive() for process, _ in self._workers):
            self.close()
            self.start()
            self.open()

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for _, pipe in workers:
            pipe.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for process, _ in workers:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()

    @staticmethod
    def _ask(
        workers: list[tuple[BaseProcess, Connection]], method: str, arguments: tuple[Any, ...]
    ) -> list[Any]:
        for _, pipe in workers:
            with suppress(OSError):  # a dead worker shows when it does not reply
                pipe.send((method, arguments))
        replies = [_reply(*worker) for worker in workers]
        for reply in replies:
            if isinstance(reply, Failure):
                raise Failed(reply)
        return replies


def _reply(process: BaseProcess, pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        process.join(_SECONDS_TO_CLOSE)
        code = process.exitcode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Failure("error", f"the worker process died ({how})")
