"""Finding a ring's versions by their labels, without listing the engine's keys."""

import re
from collections.abc import Callable, Collection

from .._core.engine import Engine
from .._core.keys import PrivateKey, SecretKey
from .._errors import EngineUnavailable, KeyNotFound

RingKey = PrivateKey | SecretKey
LookUp = Callable[[int], RingKey | None]

KEPT = 3  # The newest three cannot be retired, so trying every third number finds one of them.
_GAP = 18  # Retired versions in a row that are crossed, after three that could be the newest.
_BLIND_GAP = 120  # The same, where those found so far cannot be the newest.


def version_in(label: str | None, name: str) -> int | None:
    """Return the version that a label names, or None if the label is not one of this ring's."""
    match = re.fullmatch(re.escape(name) + "-v([1-9][0-9]{0,8})", label or "")
    return int(match[1]) if match else None


def find(engine: Engine, label: str | None) -> RingKey | None:
    try:
        key = engine.find_key(label=label)
    except KeyNotFound:
        return None
    return key if isinstance(key, RingKey) and key.persistent else None


def finder(engine: Engine, name: str) -> LookUp:
    members = list(getattr(engine, "engines", ()))

    def look_up(version: int) -> RingKey | None:
        label = f"{name}-v{version}"
        # A metaslot cannot say that a key is missing while a replica is away, but its members can.
        for member in members.copy():
            try:
                if find(member, label):
                    return find(engine, label)
            except EngineUnavailable:
                members.remove(member)
        return None if members else find(engine, label)

    return look_up


def find_all(engine: Engine, name: str, known: Collection[int] = ()) -> dict[int, RingKey]:
    """Return those of the known versions that are left, and all newer ones, oldest first."""
    if ends_like_a_ring(found := scan(look_up := finder(engine, name), known)):
        return found
    listed = {number for key in engine.keys() if (number := version_in(key.label, name))}
    return {number: key for number in sorted(listed) if (key := look_up(number))}


def scan(look_up: LookUp, known: Collection[int] = ()) -> dict[int, RingKey]:
    """Look up the known numbers and then higher ones, until a gap is too wide to cross."""
    found = {number: key for number in sorted(known) if (key := look_up(number))}
    last = max(known, default=0)
    while True:
        gap = _GAP if ends_like_a_ring(found) else _BLIND_GAP
        for number in range(last + 1, last + gap + 2, KEPT):
            if key := look_up(number):
                break
        else:
            return found
        stepped_over = range(last + 2, number)
        found |= {other: each for other in stepped_over if (each := look_up(other))}
        last, found[number] = number, key


def ends_like_a_ring(versions: Collection[int]) -> bool:
    newest = max(versions, default=0)
    return newest > 1 and all(n in versions for n in range(max(newest - KEPT, 0) + 1, newest))
