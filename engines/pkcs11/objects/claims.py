"""Claims, by which processes take turns to change a key, whatever machine they are on.

PKCS#11 can neither reserve a label nor change several objects at once. So a change first stores a
claim: an object that lists the labels and ids concerned. It goes ahead only if it then finds no
other claim on them. At least one of two rivals sees the other's claim, and withdraws and waits.
"""

import json
import math
import os
import random
import time
from collections.abc import Callable, Set
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, ObjectClass

from ..cryptoki import Attributes, CryptokiError, SessionHandle
from ..quirks import Quirk
from ..sessions.client import MANAGEMENT, Client
from . import sizes

ALL_NAMES = "*"
CLAIM_LABEL = "cryptoframe claim 1"
_CLAIM: Attributes = {Attribute.TOKEN: True, Attribute.LABEL: CLAIM_LABEL}
EXPIRY_SECONDS = 10.0
"""How long a claim is waited for, if nothing shows that its process has ended."""
_POLL_SECONDS = 0.02
_NAMES = Attribute.LABEL, Attribute.ID, Attribute.APPLICATION


def names_of(label: str | None, id: bytes) -> set[str]:
    """Return the names to claim for a key with this label and id."""
    return ({f"label {label}"} if label else set()) | {f"id {id.hex()}"}


class Claims:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._to_remove: set[bytes] = set()
        self.standing: bytes | None = None
        """The claim of this engine's batch, for which the engine itself does not wait."""

    def acquire(self, names: Set[str]) -> bytes | None:
        """Wait until no other process claims the names, and return the result of `store`."""
        while True:
            # If SoftHSM stores before it searches, it overlooks what others stored meanwhile.
            self.wait_for(names)
            start, claim = time.monotonic(), self.store(names)
            with ExitStack() as unless_granted:
                unless_granted.callback(self.withdraw, claim)
                if self._live(names) <= {claim}:
                    unless_granted.pop_all()
                    return claim
            time.sleep(random.SystemRandom().uniform(0, 3) * (time.monotonic() - start))

    def wait_for(self, names: Set[str], own: bytes | None = None) -> bool:
        """Wait for the changes to these names that are in progress. Return whether any were."""
        rivals, deadline = self._live(names) - {own}, time.monotonic() + EXPIRY_SECONDS
        while awaited := rivals and rivals & self._live(names):
            time.sleep(_POLL_SECONDS)
            if time.monotonic() > deadline:
                self._to_remove |= awaited
        return bool(rivals)

    def store(self, names: Set[str]) -> bytes | None:
        """Store a new claim and return it, or return None if the token does not take it."""
        client, owner = self._client, {"pid": os.getpid(), "host": _pid_space()}
        claim = json.dumps({"names": sorted(names), **owner, "nonce": os.urandom(8).hex()}).encode()

        def store(form: Attributes, session: SessionHandle, _: int) -> bytes:
            private = {Attribute.PRIVATE: client.connection.logged_in}
            client.cryptoki.create(session, _CLAIM | private | form)
            return claim

        if Quirk.NO_CLAIMS not in client.quirks:
            for form in _forms(claim):
                with suppress(cf.Error):
                    return client.run(partial(store, form), None, MANAGEMENT)
            self._to_remove.add(claim)  # a token that was lost midway may have stored it
        return None

    def withdraw(self, claim: bytes | None) -> None:
        if claim:
            self._to_remove.add(claim)
            with suppress(cf.Error):  # then the next look at the claims removes it
                self._live(set())

    def _live(self, names: Set[str]) -> set[bytes]:
        """Return the live claims on any of the names, and remove every claim that has ended."""
        if Quirk.NO_CLAIMS in self._client.quirks:
            return set()
        return self._client.run(partial(self._read, names), None, MANAGEMENT)

    def _read(self, names: Set[str], session: SessionHandle, _: int) -> set[bytes]:
        cryptoki, live = self._client.cryptoki, set()
        for number in cryptoki.find(session, _CLAIM):
            # The claim may have just been withdrawn, or this session may be read-only.
            with suppress(CryptokiError, KeyError, TypeError, ValueError):
                shown = cryptoki.read(session, number, [Attribute.ID, Attribute.VALUE])
                claim = shown.get(Attribute.ID) or shown[Attribute.VALUE]
                fields = json.loads(claim)
                if killed := _has_ended(fields["pid"], fields["host"]):
                    for id in (each[3:] for each in fields["names"] if each.startswith("id ")):
                        sizes.forget_if_unused(cryptoki, session, bytes.fromhex(id))
                if killed or claim in self._to_remove:
                    cryptoki.destroy(session, number)
                    self._to_remove.discard(claim)
                elif ALL_NAMES in {*names, *fields["names"]} or names & set(fields["names"]):
                    live.add(claim)
        return live - {self.standing}


class BatchClaim:
    """One claim on all names, for storing many keys without searching for each one's names.

    On SoftHSM, a search and a deletion each take longer the more objects there are. So a batch
    lists the names in use once. While it holds the claim, nobody else can take a free name.
    """

    def __init__(self, claims: Claims) -> None:
        self._claims, self._renewed = claims, -math.inf
        self._in_use: set[tuple[int | None, int, object]] = set()
        self._is_listed = False

    def renew(self, list_all: Callable[[], object]) -> None:
        """Acquire the claim, or replace it well before others may remove it as expired.

        `list_all` must `note` every object on the token.
        """
        claims, old, now = self._claims, self._claims.standing, time.monotonic()
        if not self._is_held():
            self.end()
            claims.standing, self._renewed = claims.acquire({ALL_NAMES}), time.monotonic()
            if claims.standing:
                list_all()
                self._is_listed = True
        elif now - self._renewed > EXPIRY_SECONDS / 2:
            claims.standing, self._renewed = claims.store({ALL_NAMES}), now
            claims.withdraw(old)

    def end(self) -> None:
        claim, self._claims.standing, self._is_listed = self._claims.standing, None, False
        self._claims.withdraw(claim)

    def note(self, attributes: Attributes) -> None:
        """Remember that an object has these names."""
        for name in attributes.keys() & _NAMES:
            for object_class in (None, attributes.get(Attribute.CLASS)):
                self._in_use.add((object_class, name, attributes[name]))

    def rules_out(self, wanted: Attributes) -> bool:
        """Return whether a search would certainly find nothing."""
        names = {
            (wanted.get(Attribute.CLASS), name, wanted[name]) for name in wanted.keys() & _NAMES
        }
        return self._is_listed and self._is_held() and not names <= self._in_use

    def _is_held(self) -> bool:
        return (
            bool(self._claims.standing) and time.monotonic() < self._renewed + 0.9 * EXPIRY_SECONDS
        )


def _forms(claim: bytes) -> list[Attributes]:
    """Return a claim as a data object and, since NSS stores none of those, as a key's id."""
    key: Attributes = {Attribute.KEY_TYPE: KeyType.GENERIC_SECRET, Attribute.VALUE: os.urandom(32)}
    return [
        {Attribute.CLASS: ObjectClass.DATA, Attribute.VALUE: claim},
        {Attribute.CLASS: ObjectClass.SECRET_KEY, Attribute.ID: claim, **key},
    ]


def _pid_space() -> str | None:
    """Return a value that is the same only for processes that see each other's pids (Linux)."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return None


def _has_ended(pid: int, host: str | None) -> bool:
    try:
        if host and host == _pid_space():
            os.kill(pid, 0)  # signal 0 only asks whether the process exists
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
