"""Certificate chains, stored as Java, p11tool and OpenSSL expect to find them.

The leaf has its key's label and id. Its issuers, which those tools find by subject, have no label,
and ids that tie them to the leaf and give their order.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from asn1crypto import x509

import cryptoframe as cf
from cryptoframe.provider import spec_of
from pkcs11 import Attribute, CertificateType, ObjectClass

from ..._common import host_keys
from ..algorithms import family_of
from ..cryptoki import Attributes, CryptokiError, SessionHandle
from ..quirks import Quirk
from ..sessions.client import CallOptions, Reference
from .identity import KeyParts
from .store import Store
from .templates import named

_ISSUER_PREFIX = b"issuer:"
_STORING = CallOptions(management=True, repeatable=False)


@dataclass(eq=False)
class Certificate:
    reference: Reference
    label: str
    id: bytes
    der: bytes

    @cached_property
    def public(self) -> Any:
        """The certified key, or None if it is damaged or of a kind that this engine lacks."""
        with suppress(ValueError, KeyError, TypeError, cf.Error):
            public = host_keys.from_spki(_field(self.der, "subject_public_key_info"))
            family_of(spec_of(public))
            return public
        return None

    @cached_property
    def names(self) -> tuple[bytes, bytes]:
        """The subject and the issuer, in DER."""
        with suppress(ValueError, KeyError, TypeError):
            return _field(self.der, "subject"), _field(self.der, "issuer")
        return b"", b""


def search(store: Store, wanted: Attributes) -> list[Certificate]:
    found = store.search({Attribute.CLASS: ObjectClass.CERTIFICATE, **wanted}, [Attribute.VALUE])
    return [
        Certificate(each.reference, *each.name, der)
        for each in found
        if (der := each.attributes.get(Attribute.VALUE))
    ]


def leaves(store: Store, key: KeyParts) -> list[Certificate]:
    """Return the certificates that have the key's id, or if it has none its label, and its key."""
    label, id = key.options.label, key.options.id
    found = search(store, named(None, id) if id else named(label, None)) if id or label else []
    return [each for each in found if each.id == id and key.public and key.public == each.public]


def read_chain(store: Store, key: KeyParts) -> list[bytes]:
    if not (found := leaves(store, key)):
        return []
    chain, stored = [found[-1]], search(store, {})
    merges = Quirk.MERGES_CERTIFICATES in store.client.quirks
    if not merges and (issuers := _own_issuers(chain[0], stored)):
        return [each.der for each in (*chain, *issuers)]
    # Another tool stored it, or it stands alone. Other keys' certificates are not part of it.
    if not merges:
        keys = store.search({Attribute.CLASS: ObjectClass.PRIVATE_KEY}, [Attribute.TOKEN])
        taken = {each.name[1] for each in keys} - {b""}
        stored = [
            each
            for each in stored
            if each.id not in taken and not each.id.startswith(_ISSUER_PREFIX)
        ]
    by_subject = {each.names[0]: each for each in stored}
    while len(set(names := chain[-1].names)) == 2 and (issuer := by_subject.pop(names[1], None)):
        chain.append(issuer)
    return [each.der for each in chain]


def replace_chain(store: Store, key: KeyParts, chain: list[bytes]) -> None:
    """Store the new chain, the leaf last, before removing the old. Call within `Store.change`."""
    if chain and not (key.options.label or key.options.id):
        raise cf.Unsupported("a key with no label and no id has no chain", hint="rename it first")
    old_leaves = leaves(store, key)
    if not (old_leaves or chain):
        return
    stored, id = search(store, {}), key.options.id
    merges = Quirk.MERGES_CERTIFICATES in store.client.quirks
    new = [(der, "", _issuer_id(id, chain[0], n)) for n, der in enumerate(chain[1:], 1)]
    new += [(chain[0], key.options.label or "", id)] if chain else []
    present = {(each.der, each.label, each.id) for each in stored}
    # Such a token keeps one object for each certificate, so a copy would rename another key's.
    shared = {each.der for each in stored} & set(chain[1:]) if merges else set()
    missing = [each for each in new if each not in present and each[0] not in shared]
    if missing:
        store.client.run(partial(_create, store, missing), None, _STORING)
    old = [*old_leaves, *(each for leaf in old_leaves for each in _own_issuers(leaf, stored))]
    if merges:
        old = _unneeded([each for each in old_leaves if each.der not in chain], search(store, {}))
    for each in old:
        if (each.der, each.label, each.id) not in new:
            with suppress(cf.KeyNotFound):
                store.destroy(each.reference)


def _unneeded(old_leaves: list[Certificate], stored: list[Certificate]) -> list[Certificate]:
    """Add the issuers that we stored and that no remaining certificate leads to."""
    gone = {each.der for each in old_leaves}
    ours = [each for each in stored if each.id.startswith(_ISSUER_PREFIX)]
    needed = {each.names[1] for each in stored if each not in ours and each.der not in gone}
    for _ in ours:
        needed |= {each.names[1] for each in ours if each.names[0] in needed}
    return [*old_leaves, *(each for each in ours if each.names[0] not in needed)]


def _own_issuers(leaf: Certificate, stored: list[Certificate]) -> list[Certificate]:
    prefix = _issuer_id(leaf.id, leaf.der, 0)[:-2]
    return sorted((each for each in stored if each.id[:-2] == prefix), key=lambda each: each.id)


def _issuer_id(key_id: bytes, leaf: bytes, position: int) -> bytes:
    return _ISSUER_PREFIX + hashlib.sha256(key_id + leaf).digest()[:11] + position.to_bytes(2)


def _create(
    store: Store, new: list[tuple[bytes, str, bytes]], session: SessionHandle, _: int
) -> None:
    cryptoki, made = store.client.cryptoki, []
    try:
        for der, label, id in new:
            attributes = named(label, id) | {
                Attribute.CLASS: ObjectClass.CERTIFICATE,
                Attribute.CERTIFICATE_TYPE: CertificateType.X_509,
                Attribute.TOKEN: True,
                Attribute.PRIVATE: Quirk.PRIVATE_OBJECTS_ONLY in store.client.quirks,
                Attribute.SUBJECT: _field(der, "subject"),
                Attribute.ISSUER: _field(der, "issuer"),
                Attribute.SERIAL_NUMBER: _field(der, "serial_number"),
                Attribute.VALUE: der,
            }
            try:
                made.append(cryptoki.create(session, attributes))
            except CryptokiError as error:
                if not error.is_about_a_template:
                    raise
                made.append(cryptoki.create(session, attributes | {Attribute.PRIVATE: True}))
    except BaseException:
        for number in made:
            with suppress(CryptokiError):
                cryptoki.destroy(session, number)
        raise


def _field(der: bytes, name: str) -> bytes:
    """asn1crypto gives a field's very bytes, which is what other tools search by."""
    return bytes(x509.Certificate.load(der)["tbs_certificate"][name].dump())
