"""One key on several members."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._errors import KeyNotFound, PermissionDenied, Unsupported, reason_of
from .._keys import Key, SecretKey
from .._mechanisms import BLOCK_BYTES, CBC, GCM, GCM_NONCE_BYTES, HMAC
from .._naming import Naming
from .._specs import AES
from ..provider import ProviderKey
from ._members import Member


class Absent(Exception):
    """The member does not have the key, and may not be given it."""


class SharedKey(ProviderKey):
    """`replicas` are the members' own keys; `unasked` are the members that were away at the search.

    Copies for the other members hang on the first replica, so that they go when it does.
    """

    def __init__(
        self, replicas: dict[Member, Key], may_move: bool, unasked: Iterable[Member] = ()
    ) -> None:
        self.replicas = replicas
        self._first = first = next(iter(replicas.values()))
        key = first._key
        super().__init__(key.spec, key.options, key.public, public_only=key.public_only)
        self._may_move = may_move
        self._unasked = set(unasked)

    def on(self, member: Member) -> ProviderKey:
        """The private or secret key, as that member has it."""
        if replica := self._replica_on(member):
            return replica._key
        if not self._may_move:
            raise Absent
        return self._copy(member, "whole", None)

    def public_on(self, member: Member) -> ProviderKey:
        replica = self.replicas.get(member)
        if replica and replica._key.public is not None:
            return replica._key
        return self._copy(member, "public", self.public)

    def forget_public_on(self, member: Member) -> None:
        self._copies_of_first().pop((member.engine, "public"), None)

    def is_same_as(self, other: ProviderKey) -> bool:
        assert isinstance(other, SharedKey)
        return any(other.replicas.get(member) == key for member, key in self.replicas.items())

    def export(self) -> Any:
        self._first._require_usable()
        return self._first._dispatcher.call("export a key", self._first._key.export)

    def host_copy(self) -> Any:
        self._first._require_usable()
        first = self._first._key
        return first._material or self._first._dispatcher.call("copy a key", first.host_copy)

    def destroy(self) -> None:
        """Every replica, or the key would come back. After an outage, calling again finishes."""
        for member in list(self._unasked):
            self._replica_on(member)
        gone = []
        for replica in self.replicas.values():
            try:
                replica.destroy()
            except KeyNotFound as error:
                gone.append(error)
        if len(gone) == len(self.replicas):
            raise gone[0]

    def _replica_on(self, member: Member) -> Key | None:
        if member in self._unasked:
            label = self.options.label
            for key in member.engine._matching(label, None if label else self.options.id):
                if type(key) is type(self._first) and same_material(self._first, key):
                    self.replicas = self.replicas | {member: key}  # others may be reading it
                    break
            self._unasked.discard(member)
        return self.replicas.get(member)

    def _copies_of_first(self) -> dict[object, Key]:
        copies: dict[object, Key] = vars(self._first._key).setdefault("_copies", {})
        return copies

    def _copy(self, member: Member, kind: str, public: Any) -> ProviderKey:
        self._first._require_usable()
        copies = self._copies_of_first()
        if (name := (member.engine, kind)) not in copies:
            try:
                copy = member.engine._import(self.spec, public or self.host_copy(), Naming.hidden())
            except PermissionDenied as error:
                raise Unsupported(reason_of(error)) from None
            copies.setdefault(name, copy)
        return copies[name]._key


def same_material(one: Key, other: Key) -> bool:
    """Secret keys show it by giving the same output. One that cannot is taken to differ."""
    if one.spec != other.spec:
        return False
    if not (isinstance(one, SecretKey) and isinstance(other, SecretKey)):
        return one._key.public is not None and one._key.public == other._key.public
    probe = os.urandom(BLOCK_BYTES)
    modes = GCM(nonce=os.urandom(GCM_NONCE_BYTES)), CBC(os.urandom(BLOCK_BYTES))
    for mechanism in modes if isinstance(one.spec, AES) else (HMAC(),):
        use = SecretKey.encrypt if isinstance(one.spec, AES) else SecretKey.sign
        with suppress(Unsupported, PermissionDenied):
            return use(one, probe, mechanism) == use(other, probe, mechanism)
    return False
