"""Claims, by which processes take turns to change a key, whatever machine they are on.

PKCS#11 can neither reserve a label nor change several objects at once. So a change first stores a
claim: an object that lists the labels and ids concerned. It goes ahead only if it then finds no
other claim on them. Of two rivals at least one sees the other, and that one withdraws and waits.
"""

from __future__ import annotations

import json
import os
import random
import time
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, ObjectClass

from ..cryptoki import Attributes, CryptokiError, SessionHandle
from ..quirks import Quirk
from ..sessions.client import MANAGEMENT, Client
from . import sizes

T = TypeVar("T")

CLAIM_LABEL = "cryptoframe claim 1"
_CLAIM: Attributes = {Attribute.TOKEN: True, Attribute.LABEL: CLAIM_LABEL}
_EXPIRY_SECONDS = 10.0
"""How long a claim is waited for, if nothing shows whether its process is still running."""
_POLL_SECONDS = 0.02


def names_of(label: str | None, id: bytes) -> set[str]:
    """Return the names to claim for a key with this label and id."""
    return ({f"label {label}"} if label else set()) | {f"id {id.hex()}"}


class Claims:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._expired: set[bytes] = set()

    def hold(self, names: Set[str], work: Callable[[], T], size: sizes.Size | None = None) -> T:
        """Call `work` while no other process has a claim on any of the names.

        `size` describes a secret key that `work` stores. If this process is killed before it has
        recorded that size, the process that removes the claim records it.
        """
        if Quirk.NO_CLAIMS in self._client.quirks:
            return work()
        fields = {"names": sorted(names), "size": size, "pid": os.getpid(), "host": _pid_space()}
        while True:
            self.wait_for(names)
            start, claim = time.monotonic(), json.dumps(fields | {"nonce": os.urandom(8).hex()})
            withdraw = self._store(claim.encode())
            try:
                if self._claims_on(names) <= {claim.encode()}:
                    return work()
            finally:
                withdraw()
            time.sleep(random.SystemRandom().uniform(0, 3) * (time.monotonic() - start))

    def wait_for(self, names: Set[str]) -> None:
        """Wait until the changes to these names that are now in progress have ended."""
        awaited, deadline = self._claims_on(names), time.monotonic() + _EXPIRY_SECONDS
        while awaited:
            time.sleep(_POLL_SECONDS)
            if time.monotonic() > deadline:
                self._expired |= awaited
            awaited &= self._claims_on(names)

    def _store(self, claim: bytes) -> Callable[[], None]:
        """Store a claim if the token takes it, and return a function that withdraws it."""
        client, stored = self._client, {}

        def store(form: Attributes, session: SessionHandle, _: int) -> None:
            private = {Attribute.PRIVATE: client.connection.logged_in}
            stored[client.connection] = client.cryptoki.create(session, _CLAIM | private | form)

        def remove(session: SessionHandle, _: int) -> None:
            if client.connection in stored:
                client.cryptoki.destroy(session, stored[client.connection])
                self._expired.remove(claim)
            else:  # the claim's handle was lost with its connection
                self._read(set(), session, 0)

        def withdraw() -> None:
            self._expired.add(claim)
            with suppress(cf.Error):
                client.run(remove, None, MANAGEMENT)

        for form in _forms(claim):
            with suppress(cf.Error):
                client.run(partial(store, form), None, MANAGEMENT)
                break
        return withdraw

    def _claims_on(self, names: Set[str]) -> set[bytes]:
        if Quirk.NO_CLAIMS in self._client.quirks:
            return set()
        return self._client.run(partial(self._read, names), None, MANAGEMENT)

    def _read(self, names: Set[str], session: SessionHandle, _: int) -> set[bytes]:
        """Return the live claims on any of the names, and remove every abandoned claim."""
        cryptoki, live = self._client.cryptoki, set()
        for number in cryptoki.find(session, _CLAIM):
            # The claim may have just been withdrawn, or this session may be read-only.
            with suppress(CryptokiError, KeyError, TypeError, ValueError):
                shown = cryptoki.read(session, number, [Attribute.ID, Attribute.VALUE])
                claim = shown.get(Attribute.ID) or shown[Attribute.VALUE]
                fields = json.loads(claim)
                if claim in self._expired or _has_ended(fields["pid"], fields["host"]):
                    if fields["size"]:
                        sizes.record_if_missing(cryptoki, session, sizes.Size(*fields["size"]))
                    cryptoki.destroy(session, number)
                elif not names.isdisjoint(fields["names"]):
                    live.add(claim)
        return live


def _forms(claim: bytes) -> list[Attributes]:
    """Return a claim as a data object and, since NSS stores none of those, as a key's id."""
    key = {Attribute.CLASS: ObjectClass.SECRET_KEY, Attribute.KEY_TYPE: KeyType.GENERIC_SECRET}
    return [
        {Attribute.CLASS: ObjectClass.DATA, Attribute.VALUE: claim},
        {**key, Attribute.ID: claim, Attribute.VALUE: os.urandom(32)},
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
