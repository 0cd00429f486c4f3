"""Looking for keys on every member."""

from __future__ import annotations

from .._errors import EngineUnavailable, KeyExists
from .._keys import Key, PublicKey
from .._naming import Naming
from ._keys import SharedKey, recogniser
from ._members import Member, Members


def find(members: Members, label: str | None, id: bytes | None) -> list[SharedKey]:
    """Each key once, with its replicas. Silence from a member is never taken for a no."""
    found: list[tuple[Member, Key]] = []
    away: dict[Member, EngineUnavailable] = {}
    for member in members.all:
        try:
            found += [(member, key) for key in member.engine._matching(label, id)]
        except EngineUnavailable as error:
            member.note_outage(error)
            away[member] = error
        else:
            if member.holds_keys:  # its answer came from the device itself
                member.outage = None
    listing = label is None and id is None
    no_match = all(isinstance(key, PublicKey) for _, key in found)  # its other half may be away
    if away and (listing or no_match or not members.fallback):
        errors = "; ".join(map(str, away.values()))
        raise EngineUnavailable(f"{members.name} cannot tell which keys it has: {errors}")
    groups: list[dict[Member, Key]] = []
    by_name: dict[str | bytes, list[dict[Member, Key]]] = {}
    # Lone public keys last: one that is half of a pair elsewhere adds nothing to that pair.
    for member, key in sorted(found, key=lambda each: isinstance(each[1], PublicKey)):
        names: list[str | bytes] = [name for name in (key.label, key.id) if name]
        for group in (group for name in names for group in by_name.get(name, ())):
            first = next(iter(group.values()))
            if member not in group and recogniser(first)(key):
                if type(first) is type(key):
                    group[member] = key
                break
        else:
            groups.append({member: key})
            for name in names:
                by_name.setdefault(name, []).append(groups[-1])
    return [SharedKey(group, not members.holds_keys, away) for group in groups]


def require_free(members: Members, naming: Naming) -> None:
    """A name must be free on every member, or the new key could never be found by it."""
    if not (naming.options.persistent and naming.chosen):
        return
    label, id = naming.options.label, naming.options.id
    for member in members.all:
        searches = [(None, id), (label, None)] if label else [(None, id)]
        for search in searches if member.stores_keys else ():
            if any(key._key.options.persistent for key in member.engine._matching(*search)):
                taken = f"label {label!r}" if search[0] else f"id {id.hex()}"
                raise KeyExists(f"{member.name} already has a key with {taken}")
