"""The worker processes of one engine.

Even one caller runs in a process of its own. The progress bar then takes none of its time, each
token gets its own environment, and a module that crashes or hangs cannot take the run with it.
"""

import multiprocessing
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._common.results import Failure, Result
from .._common.softhsm import environment
from ._cases import Case
from ._worker import Worker, serve

P = ParamSpec("P")
T = TypeVar("T")

_CLOSE_SECONDS = 3.0


class WorkerPool:
    def __init__(
        self, spec: str | None, variables: dict[str, str], size: int, label: str | None
    ) -> None:
        self.name, self.size, self.billed = "", size, False
        self._devices: dict[str, dict[str, str]] = {}
        self._spec, self._variables, self._label = spec, variables, label
        self._workers: dict[Connection, BaseProcess] = {}

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        for index in range(self.size):
            ours, theirs = context.Pipe()
            worker = Worker(self._spec, self._label, index, self.size)
            process = context.Process(target=serve, args=(theirs, worker), daemon=True)
            # The worker inherits this: Ctrl-C is for the parent, which then closes it in order.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                with environment(self._variables), theirs:
                    process.start()
            finally:
                signal.signal(signal.SIGINT, handler)
            self._workers[ours] = process

    def open(self) -> None:
        """Open the engine in one worker at a time, so that a wrong PIN is tried only once."""
        for pipe in self._workers:
            [(name, self.billed, self._devices)] = self._call([pipe], Worker.open)
            self.name = self.name or name

    def prepare(self, case: Case) -> Failure | None:
        """Have each worker make its key and try the case. Return the reason if one cannot."""
        try:
            self.call(Worker.prepare, case)
        except Failure as failure:
            return failure
        return None

    def with_device_info(self, row: Result) -> Result:
        """Add the facts about the device. In a metaslot, that is the busiest member's."""
        names = [*(row.served_by or ()), *self._devices]
        info = next((self._devices[name] for name in names if name in self._devices), None)
        return replace(row, device_info=info or None)

    def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        """Run a method of `Worker` in every process at once. Raises `Failure`."""
        return self._call(list(self._workers), method, *args)

    def restart_if_crashed(self) -> None:
        if not all(process.is_alive() for process in self._workers.values()):
            self.close()
            self.start()
            with suppress(Failure):  # The next rows will fail, and the other engines go on.
                self.open()

    def close(self) -> None:
        """Let the workers close their engines, and kill those that take too long."""
        workers, self._workers = self._workers, {}
        for pipe in workers:
            pipe.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for process in workers.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()

    def _call(self, pipes: list[Connection], method: Callable[..., T], *args: object) -> list[T]:
        for pipe in pipes:
            with suppress(OSError):  # A dead worker is noticed below, when it does not reply.
                pipe.send((method, args))
        replies: list[Any] = []
        for pipe in pipes:
            try:
                replies.append(pipe.recv())
            except (EOFError, OSError):
                replies.append(_cause_of_death(self._workers[pipe]))
        for each in replies:
            if isinstance(each, Failure):
                raise each
        return replies


def _cause_of_death(process: BaseProcess) -> Failure:
    process.join(_CLOSE_SECONDS)
    code = process.exitcode or 0
    how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    return Failure(f"the worker process died ({how})")
