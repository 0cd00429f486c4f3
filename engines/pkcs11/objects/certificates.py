"""Certificate chains, stored as Java, p11tool and OpenSSL expect to find them.

The leaf has its key's label and id. Those tools find its issuers by subject, so the issuers have no
label, and their ids tie them to the leaf and give their order.
"""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from typing import Any

import cryptoframe as cf
from cryptoframe import provider  # its certificate classes are slow to import
from pkcs11 import Attribute, CertificateType, ObjectClass

from ..._common.host_keys import from_spki, to_spki
from ..algorithms import family_of
from ..cryptoki import Attributes
from ..quirks import Quirk
from ..sessions.client import Reference
from .attributes import named
from .identity import KeyParts
from .store import Store, group

_ISSUER_PREFIX = b"issuer:"
_CERTIFICATE: Attributes = {Attribute.CLASS: ObjectClass.CERTIFICATE}
# A backup holds a card's certificate while it is being replaced, or the public key of one that was
# removed. Its label is the id in hexadecimal.
_BACKUP: Attributes = {
    Attribute.CLASS: ObjectClass.DATA,
    Attribute.APPLICATION: "cryptoframe certificate 1",
}
_SNAPSHOT_SECONDS = 5.0


@dataclass(frozen=True)
class StoredCertificate:
    """A certificate under a label and an id. One that is yet to be stored has no reference."""

    der: bytes
    label: str
    id: bytes
    is_backup: bool = False
    reference: Reference = field(default_factory=lambda: Reference(None), compare=False)

    @property
    def is_issuer(self) -> bool:
        """Whether this library stored it as an issuer in some key's chain."""
        return self.id.startswith(_ISSUER_PREFIX)

    @cached_property
    def parsed(self) -> provider.Certificate | None:
        """The certificate, or None if it is damaged."""
        with suppress(cf.InvalidInput):
            return provider.Certificate(self.der)
        return None

    @cached_property
    def public(self) -> Any:
        """The certified key, or None if it is damaged or of a kind that this engine lacks."""
        with suppress(ValueError, cf.Error):
            public = self.parsed.public if self.parsed else from_spki(self.der)
            return public if public and family_of(provider.spec_of(public)) else None
        return None


def search(store: Store, wanted: Attributes) -> list[StoredCertificate]:
    return [
        StoredCertificate(der, *each.name, reference=each.reference)
        for each in store.search(_CERTIFICATE | wanted, [Attribute.VALUE])
        if (der := each.attributes.get(Attribute.VALUE))
    ]


def own_leaves(store: Store, key: KeyParts) -> list[StoredCertificate]:
    """Return the key's certificates that have its id or, if it has no id, its label."""
    label, id = key.options.label, key.options.id
    if key.public is None or not (id or label):
        return []
    found = search(store, named(None, id) if id else named(label, None))
    return [each for each in found if each.id == id and each.public == key.public]


class ChainReader:
    """Reads keys' chains from a snapshot of the token's certificates, which the keys share."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.named_in_uri: Attributes | None = None
        """The names of the certificate that the engine's URI asks for, which is then preferred."""
        self._snapshot: _Snapshot | None = None

    def read(self, key: KeyParts, listed_at: float | None) -> list[bytes]:
        """Return the key's best certificate, and then its issuers.

        Checking the snapshot takes a search of the whole token. That is skipped for a key that was
        listed before the last check, so that reading the chains of all keys takes linear time.
        """
        store, snapshot, now = self._store, self._snapshot, time.monotonic()
        if (
            not snapshot
            or snapshot.expiry < now
            or snapshot.revision != store.client.token.revision
        ):
            snapshot = _Snapshot(store, self.named_in_uri)
        elif not (listed_at and listed_at < snapshot.checked_at):
            if snapshot.handles != set(store.handles(_CERTIFICATE)):
                snapshot = _Snapshot(store, self.named_in_uri)
            snapshot.checked_at = now
        self._snapshot, leaves = snapshot, snapshot.leaves(key)
        return snapshot.chain_from(leaves[0]) if leaves else []


class _Snapshot:
    """All of a token's certificates at one moment, indexed by key, by id and by subject."""

    def __init__(self, store: Store, named_in_uri: Attributes | None = None) -> None:
        self.revision, self.checked_at = store.client.token.revision, time.monotonic()
        found = search(store, {})
        self.handles = {each.reference.handle.number for each in found if each.reference.handle}
        stored = [each for each in found + backups_of(store) if each.parsed]
        keys = store.search({Attribute.CLASS: ObjectClass.PRIVATE_KEY}, [Attribute.TOKEN])
        self._key_ids = {each.id for each in keys} - {b""}
        self._named = search(store, named_in_uri) if named_in_uri else []
        self._merged = Quirk.MERGES_CERTIFICATES in store.client.quirks
        self._by_id = {each.id: each for each in stored}
        self._by_key = group(stored, lambda each: each.public and to_spki(each.public))
        # Another key's chain is no part of this key's, unless the token keeps them as one.
        self._issuers = _index(each for each in stored if self._merged or self._is_loose(each))
        self.expiry = time.monotonic() + _SNAPSHOT_SECONDS

    def leaves(self, key: KeyParts) -> list[StoredCertificate]:
        """Return the certificates of the key's public key, the best first."""
        now, id = datetime.now(UTC), key.options.id

        def merit(each: StoredCertificate) -> tuple[object, ...]:
            assert each.parsed
            start, end = each.parsed.validity
            return each in self._named, start <= now <= end, each.id == id, start, end, each.der

        found = self._by_key.get(to_spki(key.public), []) if key.public else []
        leaves = [each for each in found if each.id == id or self._is_loose(each)]
        return sorted(leaves, key=merit, reverse=True)

    def chain_from(self, leaf: StoredCertificate) -> list[bytes]:
        """Return the leaf with the issuers that were stored with it, or else those that signed."""
        chain = [leaf.der]
        while issuer := self._by_id.get(_issuer_id(leaf.id, leaf.der, len(chain))):
            chain.append(issuer.der)
        if len(chain) > 1 and not self._merged:
            return chain
        assert leaf.parsed
        return [each.der for each in self._issuers.chain_from(leaf.parsed)]

    def _is_loose(self, certificate: StoredCertificate) -> bool:
        """Return whether nothing in a certificate's id ties it to a particular key."""
        return not (certificate.id in self._key_ids or certificate.is_issuer)


def replace_chain(store: Store, key: KeyParts, chain: list[bytes]) -> None:
    """Replace the key's chain, or remove it. Call within `Store.change`.

    Whichever step this stops at, the old or the new chain can be read, and a second call finishes.
    """
    label, id = key.options.label or "", key.options.id
    if chain and not (label or id):
        raise cf.Unsupported("a key with no label and no id has no chain", hint="rename it first")
    new = [
        StoredCertificate(der, "", _issuer_id(id, chain[0], position))
        if position
        else StoredCertificate(der, label, id)
        for position, der in enumerate(chain)
    ]
    last_record = not chain and Quirk.PUBLIC_KEY_IN_CERTIFICATE in store.client.quirks
    if last_record and _stored_chains(store, key, []):
        new = [StoredCertificate(to_spki(key.public), "", id, is_backup=True)]
    replace_stored(store, key, new)
    # Other tools may have stored the key's certificates under other ids.
    for each in () if chain else _Snapshot(store).leaves(key):
        store.destroy(each.reference)


def replace_stored(store: Store, key: KeyParts, new: list[StoredCertificate]) -> None:
    """Replace what is stored under the key's own names. After a failure, try to put it back."""
    if Quirk.MERGES_CERTIFICATES in store.client.quirks:
        _replace_merged(store, key, new)
        return
    old = _stored_chains(store, key, new)
    try:
        _replace(store, old, new)
    except cf.Error:
        with suppress(cf.Error):
            _replace(store, _stored_chains(store, key, new), old)
        raise


def _stored_chains(
    store: Store, key: KeyParts, new: list[StoredCertificate]
) -> list[StoredCertificate]:
    """Return the key's leaves and their issuers, and any issuers of the new leaf."""
    backups, id = backups_of(store), key.options.id
    found = own_leaves(store, key)
    found += [
        each for each in backups if each.id == id and key.public and each.public == key.public
    ]
    for leaf in {each.der for each in found + new[:1]}:
        for position in count(1):
            issuer_id = _issuer_id(id, leaf, position)
            issuers = search(store, named(None, issuer_id))
            issuers += [each for each in backups if each.id == issuer_id]
            if not issuers:
                break
            found += issuers
    return found


def _replace(store: Store, old: list[StoredCertificate], new: list[StoredCertificate]) -> None:
    """Store what is new, and then remove what is old.

    Issuers are found through their leaf and counted from it. So they are stored before the leaf,
    from the first, and are removed before it, from the last.
    """
    backups = []
    for certificate in sorted(new, key=lambda each: (not each.is_issuer, each.id)):
        if certificate in old:
            continue
        try:
            _create(store, certificate)
        except cf.Error:
            # A card refuses a second certificate with one id, so the first has to make way.
            in_the_way = [each for each in old if each.id == certificate.id and not each.is_backup]
            if not in_the_way:
                raise
            for each in in_the_way:
                if (backup := replace(each, label="", is_backup=True)) not in old:
                    backups.append(replace(backup, reference=_create(store, backup)))
                store.destroy(each.reference)
            _create(store, certificate)
    for each in sorted(old + backups, key=lambda each: (each.is_issuer, each.id), reverse=True):
        if each not in new:
            with suppress(cf.KeyNotFound):
                store.destroy(each.reference)


def _replace_merged(store: Store, key: KeyParts, new: list[StoredCertificate]) -> None:
    """Replace a chain on a token that keeps one object for a certificate, which keys share."""
    leaves, kept = own_leaves(store, key), {each.der for each in new}
    old = [each for each in leaves if each.der not in kept]
    missing = [each for each in new if not (each.is_issuer and _is_stored(store, each))]
    _replace(store, old, [each for each in missing if each not in leaves])
    if new and not leaves:  # a key's first chain leaves no issuer unused
        return
    stored = search(store, {})
    index = _index(stored)
    all_leaves = (each.parsed for each in stored if each.parsed and not each.is_issuer)
    needed = {each for leaf in all_leaves for each in index.chain_from(leaf)}
    _replace(store, [each for each in stored if each.is_issuer and each.parsed not in needed], [])


def _is_stored(store: Store, certificate: StoredCertificate) -> bool:
    return bool(store.handles(_CERTIFICATE | {Attribute.VALUE: certificate.der}))


def _create(store: Store, certificate: StoredCertificate) -> Reference:
    attributes: Attributes = {
        Attribute.TOKEN: True,
        Attribute.PRIVATE: Quirk.PRIVATE_OBJECTS_ONLY in store.client.quirks,
        Attribute.VALUE: certificate.der,
    }
    if certificate.is_backup:
        attributes |= _BACKUP | named(certificate.id.hex(), None)
    else:
        parsed = provider.Certificate(certificate.der)
        attributes |= _CERTIFICATE | named(certificate.label, certificate.id)
        attributes |= {
            Attribute.CERTIFICATE_TYPE: CertificateType.X_509,
            Attribute.SUBJECT: parsed.subject,
            Attribute.ISSUER: parsed.issuer,
            Attribute.SERIAL_NUMBER: parsed.serial_number,
        }
    try:
        return store.create(attributes)
    except cf.Unsupported:  # some tokens take only private objects
        return store.create(attributes | {Attribute.PRIVATE: True})


def backups_of(store: Store) -> list[StoredCertificate]:
    backups = []
    with suppress(cf.Unsupported):  # the token cannot search for data objects
        for each in store.search(_BACKUP, [Attribute.VALUE]):
            with suppress(KeyError, ValueError):
                der, id = each.attributes[Attribute.VALUE], bytes.fromhex(each.label)
                backups.append(StoredCertificate(der, "", id, True, each.reference))
    return backups


def _index(stored: Iterable[StoredCertificate]) -> provider.CertificateIndex:
    return provider.CertificateIndex(each.parsed for each in stored if each.parsed)


def _issuer_id(key_id: bytes, leaf: bytes, position: int) -> bytes:
    return _ISSUER_PREFIX + hashlib.sha256(key_id + leaf).digest()[:11] + position.to_bytes(2)
