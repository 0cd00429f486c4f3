"""Reporting calls to `on_event` and to the audit log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Self

from ..._algorithms import key_type
from ..._errors import Error, raised_by_signal_handler
from ..key_state import KeyState, KeyTemplate

audit_log = logging.getLogger("cryptoframe.audit")


@dataclass(frozen=True, kw_only=True)
class Event:
    """One operation, or one change to a key, as `on_event` gets it. It holds no data or secret."""

    time: float
    """When the call began, in seconds since the epoch."""
    engine: str
    """The engine's name or, through a metaslot, the name of the member that served."""
    operation: str
    """What was done, such as "sign", "generate" or "destroy"."""
    algorithm: str | None
    """The algorithm as `stats` names it, or else the key's type."""
    label: str | None
    """The key's label, if there is a key and it has one."""
    id: bytes | None
    """The key's id, if there is a key."""
    count: int
    """How many messages the call had."""
    seconds: float
    """How long the call took."""
    error: str | None
    """The name of the exception's class, if the call failed."""
    fallback_reason: str | None
    """Through a metaslot, why no earlier member served."""


Observer = Callable[[Event], object]


@dataclass
class ReportedCall:
    """A call in progress, which becomes one event. Its route fills in which engine served it."""

    observer: Observer | None
    engine: str
    operation: str
    key: KeyState | KeyTemplate | None
    fallback_reason: str | None = None
    algorithm: str | None = None
    count: int = 1
    audit: str | None = None
    """What the call's line in the audit log adds to the event. None means that it has no line."""
    undo: Callable[[], object] | None = None
    """Destroys the key that the call made, if the observer fails."""
    _began: float = field(default_factory=time.time)
    _start: float = field(default_factory=time.perf_counter)

    @contextmanager
    def running(self, *, audited: bool = False, report_success: bool = True) -> Iterator[Self]:
        """Make this the current call, and report it at the end of the block."""
        self.audit = "" if audited else None
        outer = current_call.get()
        try:
            try:
                current_call.set(self)
                yield self
            finally:
                current_call.set(outer)
        except BaseException as error:
            self.report(error)
            raise
        if report_success:
            self.report(None)

    def served_like(self, other: Self) -> None:
        self.engine, self.algorithm = other.engine, other.algorithm
        self.fallback_reason = other.fallback_reason

    def report(self, error: BaseException | None) -> None:
        is_audited = self.audit is not None and audit_log.isEnabledFor(logging.INFO)
        if not (self.observer or is_audited):
            return
        key = self.key
        event = Event(
            time=self._began,
            engine=self.engine,
            operation=self.operation,
            algorithm=self.algorithm or (key_type(key.spec) if key else None),
            label=key.options.label if key else None,
            id=key.options.id if key else None,
            count=self.count,
            seconds=time.perf_counter() - self._start,
            error=None if error is None else type(error).__name__,
            fallback_reason=self.fallback_reason,
        )
        if is_audited:
            _log(event, self.audit or "")
        try:
            if self.observer:
                self.observer(event)
        except Exception as failure:
            if self.undo:
                with suppress(Error):
                    self.undo()
            if raised_by_signal_handler(failure):
                raise
            if isinstance(error, Exception | None):  # An interrupt is raised unchanged.
                problem = f"{type(failure).__name__}: {failure}"
                raise Error(f"on_event failed after {self.operation}: {problem}") from failure


current_call: ContextVar[ReportedCall | None] = ContextVar("call", default=None)

UNREPORTED = nullcontext()
"""Stands for `ReportedCall.running` on an engine that has no observer."""


def note_served(
    engine: str, fallback_reason: str | None = None, algorithm: str | None = None
) -> None:
    """Record which engine serves the call that is being reported, if there is one."""
    if call := current_call.get():
        call.engine, call.fallback_reason = engine, fallback_reason
        call.algorithm = algorithm or call.algorithm


def _log(event: Event, detail: str) -> None:
    key = f"{event.algorithm} label={event.label!r} id={event.id and event.id.hex()}"
    line = f"{event.operation} {key} on {event.engine}{detail and f', {detail}'}"
    audit_log.info("%s: %s", line, event.error or "done", extra={"event": event})
