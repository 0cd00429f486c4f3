"""What this process knows of a ring's versions, and when it asks the engine again."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from .._concurrency import SharedCalls
from .._core.engine import Engine
from .._errors import EngineUnavailable, KeyNotFound
from . import search

_MISSES_PER_SECOND, _RATIONS = 3, 5


@dataclass(frozen=True, slots=True)
class Snapshot:
    keys: dict[int, search.RingKey]
    current: int
    taken: float
    refresh_at: float


class View:
    def __init__(self, engine: Engine, name: str, period: float, cache_seconds: float) -> None:
        self._engine, self._name, self._period = engine, name, period
        self.backend, self.snapshot = engine._backend, Snapshot({}, 0, 0, 0)
        self._calls, self._retry_at, self.cache_seconds = SharedCalls(), 0.0, cache_seconds
        self._misses: list[tuple[float, int, bytes]] = []
        self.refresh()

    def fresh(self) -> Snapshot:
        """Return the snapshot, after a search if one is due."""
        self.backend.require_open()
        if monotonic() >= (old := self.snapshot).refresh_at:
            self._calls.share("refresh", lambda: self.snapshot is old and self.refresh())
        return self.snapshot

    def recent(self) -> Snapshot:
        """Do as `fresh` does, but bear an outage until the snapshot is `cache_seconds` old."""
        if monotonic() >= min(self._retry_at, limit := self.snapshot.taken + self.cache_seconds):
            try:
                self.fresh()
            except EngineUnavailable:
                if monotonic() >= limit:
                    raise
                self._retry_at = monotonic() + self._period
        return self.snapshot

    def refresh(self, *new_versions: int) -> Snapshot:
        now, known = monotonic(), {*self.snapshot.keys, *new_versions}
        if not (keys := search.find_all(self._engine, self._name, known)):
            raise KeyNotFound(f"{self._engine.name} has no key ring named {self._name!r}")
        if now >= self.snapshot.taken:  # otherwise a search that began later has overtaken this one
            self.snapshot = Snapshot(keys, list(keys)[-2:][0], now, now + self._period)
        return self.snapshot

    def key(self, version: int, named_by: bytes) -> search.RingKey:
        """Return a version. If the snapshot lacks it, look for it at once."""
        if version not in self.recent().keys:
            self._calls.share(version, lambda: self._look_for(version, named_by))
        if version not in (keys := self.snapshot.keys):
            why = "it is retired or disabled" if version < max(keys) else f"the last is {max(keys)}"
            raise KeyNotFound(f"the key ring {self._name!r} has no version {version}: {why}")
        return keys[version]

    def likely_signers(self, signature: bytes) -> Iterator[search.RingKey]:
        """Yield the versions from the current one outwards, and then any that are new."""
        old = self.recent()
        yield from (old.keys[n] for n in sorted(old.keys, key=lambda n: abs(n - old.current)))
        self._calls.share("signer", lambda: self._look_for(max(old.keys) + 1, signature, True))
        yield from (key for number, key in self.snapshot.keys.items() if number not in old.keys)

    def _look_for(self, version: int, named_by: bytes, or_newer: bool = False) -> None:
        # Anyone can put any number in a message, so fruitless searches are rationed. Each of the
        # next few versions has its own ration, so that wild numbers cannot hide a real rotation.
        ration = min(max(version - max(self.snapshot.keys), 0), _RATIONS - 1)
        self._misses = [miss for miss in self._misses if monotonic() < miss[0] + 1]
        tried = [data for _, used, data in self._misses if used == ration]
        if named_by not in tried and len(tried) < _MISSES_PER_SECOND:
            if (or_newer and not tried) or search.finder(self._engine, self._name)(version):
                self.refresh(version)
            if version not in self.snapshot.keys:
                self._misses.append((monotonic(), ration, named_by))
