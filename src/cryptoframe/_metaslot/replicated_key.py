"""One key on several members."""

from collections.abc import Callable, Iterable

from .._core.key_state import KeyState, KeyTemplate, Material
from .._core.keys.transfer import Comparison
from .._errors import PermissionDenied, Unsupported, reason_of
from .members import Member


class NotOnMember(Exception):
    """The member does not have the key, and may not be given it."""


class ReplicatedKey(KeyState):
    """A metaslot's key. `replicas` are the members' own keys that have the same material.

    `unasked` are the members that were away during the search. Copies that the metaslot puts on
    other members belong to the first replica, so that they are destroyed with it.
    """

    def __init__(
        self, replicas: dict[Member, KeyState], may_copy: bool, unasked: Iterable[Member] = ()
    ) -> None:
        self.replicas = replicas
        self.home, self.first = next(iter(replicas.items()))
        super().__init__(self.first)
        self._may_copy = may_copy
        self.stays_at_home = False  # A key that is made to wrap another is of no use elsewhere.
        self._unasked = set(unasked)
        # Made now, because when a member comes back the first replica may be the one that is away.
        self._is_replica = replica_matcher(self.home, self.first) if self._unasked else None

    def is_same_as(self, other: "ReplicatedKey") -> bool:
        return self.options.id == other.options.id and any(
            member in other.replicas and key.is_same_as(other.replicas[member])
            for member, key in self.replicas.items()
        )

    def on(self, member: Member) -> KeyState:
        """Return the private or secret key as that member has it."""
        if replica := self._replica_on(member):
            return replica
        if not self._may_copy:
            # Going past a token to a key in memory is a fallback, and has to show as one.
            if member.holds_keys and not any(each.holds_keys for each in self.replicas):
                raise Unsupported("does not have the key")
            raise NotOnMember
        return self._copy_on(member, public_only=False)

    def public_on(self, member: Member) -> KeyState:
        replica = self.replicas.get(member)
        if replica and replica.public is not None:
            return replica
        if self.stays_at_home:
            raise NotOnMember
        copy = self._copy_on(member, public_only=True)
        copy.verify_hint = self.verify_hint
        return copy

    def forget_public_on(self, member: Member) -> None:
        self.first.copies.pop((member.backend, True), None)

    def all_replicas(self) -> dict[Member, KeyState]:
        """Return the replicas on every member. This raises while a member is away."""
        for member in list(self._unasked):
            self._replica_on(member)
        return self.replicas

    def host_copy(self) -> Material:
        return self.home.ask(self.home.backend.host_copy, self.first)

    def _replica_on(self, member: Member) -> KeyState | None:
        if self._is_replica and member in self._unasked:
            label = self.options.label
            id = None if label else self.options.id
            for key in member.find(label, id):
                if key.public_only == self.public_only and self._is_replica(member, key):
                    self.replicas = self.replicas | {member: key}  # others may be reading it
                    break
            self._unasked.discard(member)
        return self.replicas.get(member)

    def _copy_on(self, member: Member, *, public_only: bool) -> KeyState:
        self.home.backend.require_open()
        self.first.require_undestroyed()
        copies = self.first.copies
        if copy := copies.get(place := (member.backend, public_only)):
            return copy
        for stale in [each for each in list(copies) if each[0].closed]:
            copies.pop(stale, None)
        template = KeyTemplate.unlisted(self.spec, extractable=self.wrappable and not public_only)
        try:
            made = member.create(template, (public_only and self.public) or self.host_copy())
        except PermissionDenied as error:
            raise Unsupported(reason_of(error)) from None
        return copies.setdefault(place, made)


def replica_matcher(home: Member, key: KeyState) -> Callable[[Member, KeyState], bool]:
    """Return a test of whether a member's key is proved to have the same material as this one."""
    comparison = home.ask(Comparison, home.backend, key)
    return lambda member, other: bool(member.ask(comparison.matches, member.backend, other))
