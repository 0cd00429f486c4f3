"""A metaslot's members, and what it knows of their health."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from time import monotonic

from .._engine import Engine
from .._errors import Closed, EngineUnavailable, Error, InvalidInput, reason_of
from .._opening import Plan
from .._stats import Ledger
from ..provider import Provider, Request

log = logging.getLogger("cryptoframe.metaslot")

# A busy device is asked again almost at once, a dead one about once a second.
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.005, 1.0
_TRIAL_SECONDS = 30.0
_UNKNOWN_CONCURRENCY = 32


@dataclass
class Outage:
    cause: str
    rest: float
    until: float


class Member:
    def __init__(self, position: int, source: Engine | Plan) -> None:
        self.position = position
        self.outage: Outage | None = None
        self.name = source.name
        self.holds_keys = self.stores_keys = source.holds_keys
        self.concurrency = _UNKNOWN_CONCURRENCY
        self.opened: Engine | None = None
        self._plan = source if isinstance(source, Plan) else None
        self._closed = False
        self.reset()
        _all_members.add(self)
        if isinstance(source, Engine):
            self._take(source)

    def reset(self) -> None:
        self.in_flight: list[None] = []  # append and pop are atomic
        self._opening = threading.Lock()

    @property
    def engine(self) -> Engine:
        return self.opened or self.open()

    def open(self) -> Engine:
        """Late, if it was away when the metaslot was opened."""
        if self.opened is None:
            with self._opening:
                if self._closed:
                    raise Closed(f"{self.name} is closed")
                if self.opened is None and self._plan:
                    self._take(self._plan.open())
        assert self.opened
        return self.opened

    def begin_trial(self) -> None:
        """After a rest, one caller tries it while the others go on passing it over."""
        if outage := self.outage:
            outage.rest = min(2 * outage.rest, _LONGEST_REST_SECONDS)
            outage.until = monotonic() + _TRIAL_SECONDS

    def note_outage(self, error: Error) -> None:
        rest = outage.rest if (outage := self.outage) else _SHORTEST_REST_SECONDS
        self.outage = Outage(reason_of(error), rest, monotonic() + rest)

    def close(self) -> None:
        """Only an engine that the metaslot opened is its to close."""
        with self._opening:
            self._closed = True
        if self._plan and self.opened:
            self.opened.close()

    def _take(self, engine: Engine) -> None:
        self.name, self.concurrency = engine.name, engine._dispatcher.workers.count
        self.holds_keys, self.stores_keys = engine.holds_keys, engine._provider.stores_keys
        self.opened = engine


_all_members: weakref.WeakSet[Member] = weakref.WeakSet()


def _forget_other_threads() -> None:
    for member in _all_members:
        member.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


class Members(Provider):
    """All of them. To the rest of the framework, this is the metaslot's provider."""

    ledger: Ledger

    def __init__(self, sources: Sequence[Engine | Plan], fallback: bool) -> None:
        self.fallback = fallback
        self.all = [Member(*each) for each in enumerate(sources)]
        self.before_closing: Callable[[], None] = lambda: None
        self._announced: dict[str, object] = {}
        try:
            self._open()
        except BaseException:
            self.close()
            raise
        self.holders = [member for member in self.all if member.holds_keys]
        self.holds_keys = bool(self.holders)
        self.stores_keys = any(member.stores_keys for member in self.all)
        self.concurrency = sum(member.concurrency for member in self.all)
        self.name = "metaslot:" + ",".join(member.name for member in self.all)

    def check(self, request: Request) -> None:
        """Each member is asked when its turn comes."""

    def announce(self, action: str, member: Member, reason: str, *, wanted: bool = False) -> None:
        """Log a fallback, the first time that there is one for this reason."""
        mine = object()
        if self._announced.setdefault(reason, mine) is mine:
            causes = [f" ({each.outage.cause})" for each in self.all if each.outage]
            level = logging.INFO if wanted else logging.WARNING
            log.log(
                level, "%s: falling back to %s; %s%s", action, member.name, reason, "".join(causes)
            )

    def close(self) -> None:
        with ExitStack() as closing:
            for member in self.all:
                closing.callback(member.close)
            self.before_closing()

    def _open(self) -> None:
        """A token may be away if another can stand in. Anything else must open now."""
        away: dict[Member, EngineUnavailable] = {}
        for member in self.all:
            try:
                member.open()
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
