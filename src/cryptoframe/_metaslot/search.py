"""Looking for keys on every member."""

from collections.abc import Iterable

from .._core.key_state import KeyState
from .._errors import EngineUnavailable, Error, KeyExists, Timeout
from .members import Member, Members
from .replicated_key import ReplicatedKey, replica_matcher

Found = list[tuple[Member, KeyState]]


def find(members: Members, label: str | None, id: bytes | None) -> list[ReplicatedKey]:
    """Return each key once, with its replicas. Raise if a member that is away might have it."""
    found: Found = []
    away: dict[Member, Error] = {}

    def ask(asked: Iterable[Member]) -> None:
        for member in asked:
            try:
                found.extend((member, key) for key in member.find(label, id))
            except EngineUnavailable as error:
                member.note_outage(error)
                away[member] = error
            else:
                if member.holds_keys:  # its answer came from the device itself
                    member.outage = None

    def needs_every_member() -> bool:
        # The private half of a lone public key may be on the member that is away.
        is_listing = label is None and id is None
        return is_listing or not members.fallback or all(key.public_only for _, key in found)

    hung = [member for member in members.all if member.outage and member.outage.timed_out]
    ask(member for member in members.all if member not in hung)
    if needs_every_member():
        ask(hung)
        hung = []
    if away and needs_every_member():
        kind = Timeout if all(isinstance(e, Timeout) for e in away.values()) else EngineUnavailable
        raise kind(
            f"the metaslot cannot tell which keys it has: {'; '.join(map(str, away.values()))}"
        )
    may_copy, unasked = not members.holders, [*away, *hung]
    return [ReplicatedKey(replicas, may_copy, unasked) for replicas in _group_replicas(found)]


def require_free(members: Members, label: str | None, id: bytes | None) -> None:
    """Raise `KeyExists` if any member stores a key with the label or the id."""
    searches = [search for search in ((None, id), (label, None)) if any(search)]
    for member in members.all:
        for search in searches if member.stores_keys else ():
            if any(key.options.persistent for key in member.find(*search)):
                taken = f"id {search[1].hex()}" if search[1] else f"label {label!r}"
                raise KeyExists(f"{member.name} already has a key with {taken}")


def _group_replicas(found: Found) -> list[dict[Member, KeyState]]:
    groups: list[dict[Member, KeyState]] = []
    by_name: dict[str | bytes, list[dict[Member, KeyState]]] = {}
    # Lone public keys come last: one that is half of a pair elsewhere adds nothing to that pair.
    for member, key in sorted(found, key=lambda each: (each[1].public_only, each[0].position)):
        names: list[str | bytes] = [name for name in (key.options.label, key.options.id) if name]
        for group in (group for name in names for group in by_name.get(name, ())):
            home, first = next(iter(group.items()))
            if member not in group and replica_matcher(home, first)(member, key):
                if first.public_only == key.public_only:
                    group[member] = key
                break
        else:
            groups.append({member: key})
            for name in names:
                by_name.setdefault(name, []).append(groups[-1])
    return groups
