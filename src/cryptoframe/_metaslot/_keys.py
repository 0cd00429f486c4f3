"""One key on several members."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from .._algorithms.aes import AES, BLOCK_BYTES, CBC, GCM, GCM_NONCE_BYTES
from .._algorithms.hmac import HMAC
from .._algorithms.values import Mechanism
from .._errors import KeyNotFound, PermissionDenied, Unsupported, reason_of
from .._keys import Key, SecretKey
from .._loans import loans_of
from .._naming import Naming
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
        # Taken now: when a member comes back, this replica may be the one that is away.
        self._is_replica = recogniser(first) if self._unasked else None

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
        loans_of(self._first._key).copies.pop((member.engine, "public"), None)

    def is_same_as(self, other: ProviderKey) -> bool:
        assert isinstance(other, SharedKey)
        shared = (other.replicas.get(member) == key for member, key in self.replicas.items())
        return self.options.id == other.options.id and any(shared)

    def export(self) -> Any:
        self._first._require_usable()
        return self._first._dispatcher.call("export a key", self._first._key.export)

    def host_copy(self) -> Any:
        self._first._require_usable()
        first = self._first._key
        return loans_of(first).material or self._first._dispatcher.call(
            "copy a key", first.host_copy
        )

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
        if self._is_replica and member in self._unasked:
            label = self.options.label
            for key in member.engine._matching(label, None if label else self.options.id):
                if type(key) is type(self._first) and self._is_replica(key):
                    self.replicas = self.replicas | {member: key}  # others may be reading it
                    break
            self._unasked.discard(member)
        return self.replicas.get(member)

    def _copy(self, member: Member, kind: str, public: Any) -> ProviderKey:
        self._first._require_usable()
        copies = loans_of(self._first._key).copies
        if copy := copies.get(name := (member.engine, kind)):
            return copy._key
        for stale in [each for each in list(copies) if each[0]._dispatcher.closed]:
            copies.pop(stale, None)
        try:
            made = member.engine._import(self.spec, public or self.host_copy(), Naming.hidden())
        except PermissionDenied as error:
            raise Unsupported(reason_of(error)) from None
        return copies.setdefault(name, made)._key


def recogniser(key: Key) -> Callable[[Key], bool]:
    """Whether another key has the same material. Secret keys show it by giving the same output,
    and one that cannot is taken to differ."""
    spec, public = key.spec, key._key.public
    if not isinstance(key, SecretKey):
        return lambda other: (
            other.spec == spec and public is not None and other._key.public == public
        )
    probe = os.urandom(BLOCK_BYTES)
    modes = GCM(nonce=os.urandom(GCM_NONCE_BYTES)), CBC(os.urandom(BLOCK_BYTES))

    def output(of: Any, mechanism: Mechanism) -> bytes | None:
        with suppress(Unsupported, PermissionDenied):
            return bytes((of.encrypt if isinstance(spec, AES) else of.sign)(probe, mechanism))
        return None

    for mechanism in modes if isinstance(spec, AES) else (HMAC(),):
        if expected := output(key, mechanism):
            break
    return lambda other: (
        bool(expected) and other.spec == spec and output(other, mechanism) == expected
    )
