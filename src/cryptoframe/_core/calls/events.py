"""`on_event`, and the audit log."""

from __future__ import annotations

import functools
import inspect
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from ..._algorithms import key_type
from ..._errors import Error, raised_by_signal_handler
from ..key_state import KeyState, KeyTemplate

audit_log = logging.getLogger("cryptoframe.audit")


@dataclass(frozen=True, kw_only=True)
class Event:
    """One operation, or one change to a key. It never holds data or a secret."""

    time: float
    """When the call began, in seconds since the epoch."""
    engine: str
    """Through a metaslot, the member that served."""
    operation: str
    algorithm: str | None
    label: str | None
    id: bytes | None
    count: int
    """How many messages the call had."""
    seconds: float
    error: str | None
    """The name of the exception's class, if the call failed."""
    fallback_reason: str | None


Observer = Callable[[Event], object]


class Call:
    """A call in progress. The layers below fill in what they learn, through `note`."""

    def __init__(
        self,
        observer: Observer | None,
        engine: str,
        operation: str,
        key: KeyState | KeyTemplate | None,
    ) -> None:
        self.observer, self.engine, self.operation = observer, engine, operation
        self.fallback_reason: str | None = None
        self.algorithm: str | None = None
        self.key = key
        self.count = 1
        self.audit: str | None = None
        """If the call is for the audit log, what its line adds to the event."""
        self.undo: Callable[[], object] | None = None
        """Destroys the key that the call made, should the observer fail."""
        self._began, self._start = time.time(), time.perf_counter()

    @contextmanager
    def running(self, *, report_success: bool = True) -> Iterator[Call]:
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

    def served_like(self, other: Call) -> None:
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
            if isinstance(error, Exception | None):  # an interrupt goes on as it is
                problem = f"{type(failure).__name__}: {failure}"
                raise Error(f"on_event failed after {self.operation}: {problem}") from failure


current_call: ContextVar[Call | None] = ContextVar("call", default=None)


def note(**facts: object) -> None:
    """Set attributes of the call that is being observed, if there is one."""
    if call := current_call.get():
        for name, value in facts.items():
            setattr(call, name, value)


def note_served(
    engine: str, fallback_reason: str | None = None, algorithm: str | None = None
) -> None:
    """Record which engine serves the call that is being reported, if there is one."""
    if call := current_call.get():
        call.engine, call.fallback_reason = engine, fallback_reason
        call.algorithm = algorithm or call.algorithm


F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_OPERATIONS: dict[object, str] = {}
_OBSERVED_TYPES: dict[type, type[Any]] = {}


def reported(operation: str) -> Callable[[F], F]:
    """Mark a method whose every call is one event. It stays as it is, so the mark costs nothing."""

    def mark(method: F) -> F:
        _OPERATIONS[method] = operation
        return method

    return mark


def audited(operation: str) -> Callable[[F], F]:
    """Make every call of a method one event, and one line of the audit log."""

    def wrap(method: F) -> F:
        return cast(F, _reporting(method, operation, audit=""))

    return wrap


def observed_type(kind: type[T]) -> type[T]:
    """Return the class of key that an engine with `on_event` uses: its marked methods report."""
    if kind in _OBSERVED_TYPES:
        return _OBSERVED_TYPES[kind]
    methods = {
        name: _reporting(method, _OPERATIONS[method], audit=None)
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if method in _OPERATIONS
    }
    subclass = type(kind.__name__, (kind,), methods | {"__module__": kind.__module__})
    return _OBSERVED_TYPES.setdefault(kind, subclass)


def _reporting(method: Callable[..., Any], operation: str, audit: str | None) -> Callable[..., Any]:
    """Wrap a method of an engine or a key, whose `_begin` makes a `Call`."""

    def report(self: Any, /, *arguments: object, **keywords: object) -> Any:
        with self._begin(operation).running() as call:
            call.audit = audit
            return method(self, *arguments, **keywords)

    async def report_async(self: Any, /, *arguments: object, **keywords: object) -> Any:
        with self._begin(operation).running():
            return await method(self, *arguments, **keywords)

    return functools.wraps(method)(report_async if inspect.iscoroutinefunction(method) else report)


def _log(event: Event, detail: str) -> None:
    audit_log.info(
        "%s %s label=%r id=%s on %s%s: %s",
        event.operation,
        event.algorithm,
        event.label,
        event.id and event.id.hex(),
        event.engine,
        detail and f", {detail}",
        event.error or "done",
        extra={"event": event},
    )
