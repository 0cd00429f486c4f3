"""A metaslot's members, and what it knows of their health."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from .._algorithms.pyca_adapter import is_public_key
from .._concurrency import SharedCalls, reset_after_fork, start_thread
from .._core.backends.interface import AnyBackend
from .._core.calls.deadline import Deadline, shortest
from .._core.calls.events import ReportedCall, note_served
from .._core.engine import Engine
from .._core.key_state import KeyState, KeyTemplate, Material
from .._errors import (
    Closed,
    EngineUnavailable,
    Error,
    InvalidInput,
    KeyNotFound,
    Timeout,
    reason_of,
)
from ..provider import Provider

R = TypeVar("R")

log = logging.getLogger("cryptoframe.metaslot")

# A busy device is asked again almost at once, and a dead one about once a second.
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.005, 1.0
# A probe of a hung device leaves a thread stuck, so probes are rare while a thread is stuck.
_MAX_HUNG_BACKOFF_SECONDS = 30.0
_PROBE_SECONDS = 30.0
_UNKNOWN_CONCURRENCY = 32


class UnopenedEngine(NamedTuple):
    name: str
    holds_keys: bool
    """Whether the engine holds keys, as far as its class says before it is opened."""
    open: Callable[[], Engine]


Source = Engine | UnopenedEngine


@dataclass
class Outage:
    cause: str
    timed_out: bool
    backoff: float
    noted: float
    until: float
    """When the member is to be probed."""


class Member:
    def __init__(self, position: int, source: Source, call_timeout: float | None) -> None:
        self.position, self.name = position, source.name
        self.holds_keys = self.stores_keys = source.holds_keys
        self.concurrency = _UNKNOWN_CONCURRENCY
        self.engine: Engine | None = None
        self.outage: Outage | None = None
        self._call_timeout = call_timeout
        self.deadline: Deadline | None = None
        """The metaslot's deadline, or None if the member's own is at least as short."""
        self._unopened = None if isinstance(source, Engine) else source
        self._opening = SharedCalls()
        self._closed = self._must_warn = False
        self.reset()
        reset_after_fork(self)
        if isinstance(source, Engine):
            self._adopt(source)

    def reset(self) -> None:
        self.in_flight: set[object] = set()
        self._probing = threading.Lock()

    @property
    def backend(self) -> AnyBackend:
        """The engine's backend. An engine that has been away until now is opened first."""
        return (self.engine or self._opening.share("open", self._open))._backend

    def close(self) -> None:
        """Close the engine if the metaslot opened it."""
        self._closed = True
        if self._unopened and self.engine:
            self.engine.close()

    def ask(
        self,
        function: Callable[..., R],
        *arguments: object,
        discard: Callable[[R], object] | None = None,
    ) -> R:
        """Call a function that uses the member's backend, under the metaslot's deadline."""
        call = partial(function, *arguments)
        try:
            return self.deadline.call(call, discard) if self.deadline else call()
        except Timeout as error:
            self.note_outage(error)
            raise

    def change(self, operation: str, function: Callable[..., R], key: KeyState, *more: object) -> R:
        """Call `function(key, *more)` as `ask` does, and tell the member's own `on_event`."""
        note_served(self.name)
        with self.observed(operation, key):
            return self.ask(function, key, *more)

    def destroy(self, key: KeyState) -> None:
        key.require_undestroyed()
        self.change("destroy", self.backend.destroy, key)

    def find(self, label: str | None, id: bytes | None) -> list[KeyState]:
        with suppress(KeyNotFound):  # Another member may still have the key.
            return self.ask(self.backend.find, label, id)
        return []

    def create(self, template: KeyTemplate, material: Material | None) -> KeyState:
        backend = self.backend
        # A key that is generated only to be exported and imported again is not worth an event.
        is_scratch = material is None and not template.listed and template.options.extractable
        name = "generate" if material is None else "import"
        with nullcontext() if is_scratch else self.observed(name, template) as call:
            key: KeyState = self.ask(backend.create, template, material, discard=backend.destroy)
            if call:
                call.undo = partial(backend.destroy, key)
        is_private = material is not None and not is_public_key(material)
        if is_private and self._must_warn:
            self._must_warn = False
            log.warning(
                "%s was given a private or secret key, and is taken to keep it in this process"
                " because its provider does not set holds_keys",
                self.name,
            )
        return key

    def observed(
        self, operation: str, key: KeyState | KeyTemplate | None, *, report_success: bool = True
    ) -> AbstractContextManager[ReportedCall | None]:
        if not (observer := self.backend.observer):
            return nullcontext()
        call = ReportedCall(observer, self.name, operation, key)
        return call.running(report_success=report_success)

    # Health

    def ping(self) -> Error | None:
        """Return the reason why the member does not answer, or None if it answers."""
        try:
            self.ask(self.backend.ping)
        except Error as error:
            return error
        return None

    def note_outage(self, error: Error) -> None:
        now, timed_out = monotonic(), isinstance(error, Timeout)
        backoff = earlier.backoff if (earlier := self.outage) else _MIN_BACKOFF_SECONDS
        backoff = (max if timed_out else min)(backoff, _MAX_BACKOFF_SECONDS)
        self.outage = Outage(reason_of(error), timed_out, backoff, now, now + backoff)

    def is_due_for_probe(self) -> bool:
        if not (outage := self.outage):
            return False
        if outage.timed_out and not self._has_stuck_calls():
            return monotonic() >= outage.noted + _MAX_BACKOFF_SECONDS
        return monotonic() >= outage.until

    def probe(self, call: Callable[[], R]) -> R:
        """Make a call that ends the outage if it is answered. Other callers stay away meanwhile."""
        if not (outage := self.outage):
            return call()
        try:
            outage.until = monotonic() + _PROBE_SECONDS
            result = call()
        except EngineUnavailable:
            outage.backoff = min(2 * outage.backoff, _MAX_HUNG_BACKOFF_SECONDS)
            raise
        except Error:  # A refusal is an answer too.
            self.outage = None
            raise
        finally:
            outage.until = monotonic() + outage.backoff
        self.outage = None
        return result

    def probe_in_background(self, probe: Callable[[], None]) -> None:
        """Try a member that timed out, without making a caller wait for it again."""
        probing = self._probing

        def run_alone() -> None:
            if probing.acquire(blocking=False):
                try:
                    probe()
                finally:
                    probing.release()

        if not probing.locked():
            start_thread(run_alone)

    def _has_stuck_calls(self) -> bool:
        deadline = self.deadline or (self.engine and self.engine._backend.deadline)
        return bool(deadline and deadline.stuck_calls())

    def _open(self) -> Engine:
        if self._unopened and not (self.engine or self._closed):
            self._adopt(self._unopened.open())
        if self._closed or not self.engine:
            self.close()  # The metaslot may have been closed while the engine was being opened.
            raise Closed(f"{self.name} is closed")
        return self.engine

    def _adopt(self, engine: Engine) -> None:
        backend = engine._backend
        self.name, self.concurrency = backend.name, backend.workers.limit
        self.holds_keys, self.stores_keys = backend.holds_keys, backend.stores_keys
        self._must_warn = backend.provider is not None and _omits_holds_keys(backend.provider)
        ours = Deadline(self._call_timeout, backend.cooperative) if self._call_timeout else None
        self.deadline = ours if shortest(backend.deadline, ours) is ours else None
        self.engine = engine


class Members:
    """All of a metaslot's members, in order."""

    def __init__(self, sources: Sequence[Source], fallback: bool, call_timeout: float | None):
        self.fallback = fallback
        self.all = [Member(position, each, call_timeout) for position, each in enumerate(sources)]
        self.measurements: dict[object, Any] = {}
        """What the policy has found out, which all of the metaslot's keys share."""
        self._logged: dict[str, object] = {}
        try:
            self._open()
        except BaseException:
            self.close()
            raise
        self.holders = [member for member in self.all if member.holds_keys]

    def log_fallback(
        self, action: str, member: Member, reason: str | None, *, chosen: bool = False
    ) -> None:
        """Log a fallback, the first time that this reason is given. None means no fallback."""
        mine = object()
        if reason and self._logged.setdefault(reason, mine) is mine:
            causes = "".join(f" ({out.cause})" for each in self.all if (out := each.outage))
            level = logging.INFO if chosen else logging.WARNING
            log.log(level, "%s: falling back to %s; %s%s", action, member.name, reason, causes)

    def close(self) -> None:
        with ExitStack() as closing:
            for member in self.all:
                closing.callback(member.close)

    def _open(self) -> None:
        """Open the members. One that holds keys may be away, if another such member is present."""
        away: dict[Member, EngineUnavailable] = {}
        for member in self.all:
            try:
                _ = member.backend
            except EngineUnavailable as error:
                if not (self.fallback and member.holds_keys):
                    raise
                away[member] = error
        present = [member for member in self.all if member not in away]
        if len({id(member.engine) for member in present}) < len(present):
            raise InvalidInput("the same engine is in the metaslot twice")
        for member, cause in away.items():
            if not any(each.holds_keys for each in present):
                raise cause
            member.note_outage(cause)
            log.warning("starting without %s, which joins when it answers: %s", member.name, cause)
        names = [member.name for member in self.all]
        for member in self.all:
            if earlier := names[: member.position].count(member.name):
                member.name += f"#{earlier + 1}"


def _omits_holds_keys(provider: Provider) -> bool:
    owners = (provider, *(kind for kind in type(provider).__mro__ if kind is not Provider))
    return not any("holds_keys" in getattr(owner, "__dict__", ()) for owner in owners)
