"""Generating, importing and unwrapping keys. A key is made whole and as asked, or not at all."""

import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions
from pkcs11 import Attribute, ObjectClass

from ..._common.host_keys import to_spki
from ..algorithms import family_of
from ..algorithms.bad_data import bad_data_recognised
from ..algorithms.key_object import KeyObject
from ..cryptoki import CKR, PUBLIC_KEY_INFO, Attributes, CkMechanism, CryptokiError, SessionHandle
from ..quirks import TEMPLATE_QUIRKS, Quirk
from ..sessions.client import MANAGEMENT, CallOptions, Reference
from ..sessions.connection import Handle
from . import sizes
from .attributes import named, options_from
from .claims import names_of
from .identity import KeyIdentity, KeyParts, make_findable
from .order import KeyOrder, Wrapped, no_session_keys, require_unreadable
from .store import Store

_ATTEMPTS = 5
# These codes may blame the template or the token, so only forms that omit flags are tried next.
_VAGUE_REFUSALS = CKR.GENERAL_ERROR, CKR.ARGUMENTS_BAD
_AFTER_A_VAGUE_REFUSAL = {Quirk.SHORT_TEMPLATES, Quirk.TIED_USAGE}


class KeyFactory:
    def __init__(self, store: Store) -> None:
        self._store, self._client = store, store.client
        self.learned: dict[tuple[type, int], frozenset[Quirk]] = {}
        """The quirks under which the token took a template, by spec type and object class."""
        self._hides_sizes = False

    def create(self, spec: cf.KeySpec, options: KeyOptions, key: Any = None) -> KeyParts:
        """Generate a key, or import `key`: pyca's private or public key, or a secret's value."""
        family, order = family_of(spec), partial(KeyOrder, self._client, spec, options)
        if key is None:
            family.domain(spec, ())  # finding DSA's parameters is slow, and needs no session
            return self._make(order())
        if hasattr(key, "private_bytes"):
            parts = self._make_or_complete(order(secret=key, public=key.public_key()))
        else:
            parts = self._make(order(secret=key) if family.secret else order(public=key))
        # A stored key gets no working copy, since the next process would not have that copy.
        if not options.persistent and (copy := family.working_copy(key, self._client)):
            sealed = KeyOptions(id=options.id, usage=options.usage)
            parts.working_copy = self.create(copy[0], sealed, copy[1]).main
        return parts

    def unwrap(
        self,
        key: KeyObject,
        mechanism: CkMechanism,
        blob: bytes,
        spec: cf.KeySpec,
        options: KeyOptions,
        public: Any = None,
    ) -> KeyParts:
        """Unwrap a key, having first tried the blob on a session copy where the token allows."""
        order = KeyOrder(self._client, spec, options, wrapped=Wrapped(blob, mechanism, key))
        secret, unwraps, confirmed = family_of(spec).secret, False, False
        if options.persistent or not secret:
            with suppress(cf.Unsupported), self._session_copy(order) as copy:
                unwraps = True
                if not secret:  # unwrapping gives no public half, so the copy has to supply it
                    public = public or copy.recovered_public()
                    confirmed = copy.pairs_with(public)
                if public and copy.can_prove and not confirmed:
                    raise cf.InvalidInput("public_key is not the public half of the wrapped key")
        try:
            order = replace(order, public=public)
            return self._make_or_complete(order) if confirmed else self._make(order)
        except cf.DecryptionFailed:
            if unwraps:  # SoftHSM has one code for a bad blob and for a full disk
                raise _not_stored("the key was unwrapped, but the token did not store it") from None
            raise

    def public_stand_in(self, spec: cf.KeySpec, public: Any) -> KeyObject:
        """Return a session object for a key with no public object, made when it is first needed."""
        order = KeyOrder(self._client, spec, KeyOptions(id=os.urandom(16)), public=public)

        def make() -> Handle:
            handle = self._make(order).main.reference.handle
            assert handle is not None
            return handle

        [attributes] = order.templates()
        return KeyObject(Reference(None, make), attributes, self._client, family_of(spec), spec)

    @contextmanager
    def _session_copy(self, order: KeyOrder) -> Iterator[KeyIdentity]:
        """Make a copy that may do whatever identifies a private key, and destroy it afterwards."""
        usage = order.options.usage if family_of(order.spec).secret else None
        options = KeyOptions(id=os.urandom(16), usage=usage, any_usage=True)
        copy = self._make(replace(order, options=options)).main
        try:
            yield KeyIdentity(copy, self._store.meter)
        finally:
            self._store.change(partial(self._store.destroy, copy.reference))

    def _make_or_complete(self, order: KeyOrder) -> KeyParts:
        """Make a pair, or add the public half if an earlier attempt stopped after the private one.

        The stored key must prove that it is the other half of `public`, and be as the order asks.
        """
        spec, options, store = order.spec, order.options, self._store
        try:
            return self._make(order)
        except cf.KeyExists:
            names = named(options.label or "", None if options.any_id else options.id)
            found = store.search_settled({Attribute.CLASS: ObjectClass.PRIVATE_KEY, **names})
            private = store.key_object(found[0]) if len(found) == 1 else None
            if not private or private.spec != spec:
                raise
            asked, forbidden = order.templates()[0], {}
            if not store.handles({Attribute.CLASS: ObjectClass.PUBLIC_KEY, **names}):
                forbidden = order.flags_to_clear(asked)  # it may have stopped before clearing them
            with suppress(cf.Unsupported):
                order.require_as_asked(asked, private.attributes | forbidden)
                if KeyIdentity(private, store.meter).pairs_with(order.public):
                    if forbidden:
                        clear = partial(self._client.cryptoki.write, attributes=forbidden)
                        self._client.run(clear, private.reference, MANAGEMENT)
                        private.attributes |= forbidden
                    options = replace(options, id=private.id, any_id=False)
                    half = KeyOrder(self._client, spec, options, public=order.public)
                    return self._make(replace(half, private_half=private))
            raise

    def _make(self, order: KeyOrder) -> KeyParts:
        options, client, store = order.options, self._client, self._store
        if not options.persistent and Quirk.NO_SESSION_KEYS in client.quirks:
            raise no_session_keys()
        certificate: Attributes = {Attribute.CLASS: ObjectClass.CERTIFICATE}
        has_own_id = options.persistent and not options.any_id
        had_certificate = has_own_id and bool(store.handles(certificate | named(None, options.id)))
        # A vague refusal to store a key may well be a full disk, and says nothing of the algorithm.
        vague = _not_stored if options.persistent else cf.Unsupported
        calling = CallOptions(
            cf.EngineUnavailable if order.wrapped else vague, management=True, repeatable=False
        )
        used = order.wrapped.under if order.wrapped else order.private_half
        work, key = partial(self._make_on_session, order), used.reference if used else None

        def make_alone() -> list[KeyObject]:
            for _ in range(_ATTEMPTS):
                if objects := client.run(work, key, calling):
                    return objects
                time.sleep(random.SystemRandom().uniform(0, 0.2))  # the rival may withdraw too
            raise cf.KeyExists("another program keeps storing a key under the same name")

        names = names_of(options.label, options.id) if options.persistent else set()
        with bad_data_recognised(client.quirks) if order.wrapped else nullcontext():
            objects = store.change(make_alone, names, partial(self._give_way_to_rival, order))
        main, *halves = [order.private_half, *objects] if order.private_half else objects
        made = options_from(main.attributes, family_of(order.spec), options.label)
        made = replace(made, persistent=options.persistent)
        half = halves[0] if halves else None
        parts = KeyParts(made, main, objects[-1].public, half, had_certificate=had_certificate)
        return make_findable(store, parts) if options.persistent else parts

    def _give_way_to_rival(self, order: KeyOrder, objects: list[KeyObject]) -> None:
        """Remove the new objects and raise `KeyExists`, if a rival's key has their name."""
        handles = (each.reference.handle for each in (order.private_half, *objects) if each)
        own = [handle.number for handle in handles if handle]
        try:
            check = partial(self._store.require_free, label=order.options.label, own=own)
            self._client.run(lambda it, _: check(it, id=objects[0].id), None, MANAGEMENT)
        except cf.KeyExists:
            for each in objects:
                self._store.destroy(each.reference)
            raise

    def _make_on_session(
        self, order: KeyOrder, session: SessionHandle, key: int
    ) -> list[KeyObject]:
        """Return the new objects, or none if a program without a claim took the name meanwhile."""
        options, store, connection = order.options, self._store, self._client.connection
        label, id = options.label, None if options.any_id else options.id
        own, made = [key] if order.private_half else [], list[int]()
        if options.persistent:
            store.require_free(session, label, id, own)
        # The size is recorded first, so that a process that is killed leaves no key without one.
        is_secret = order.object_class == ObjectClass.SECRET_KEY
        recorded = options.persistent and is_secret and bool(order.wrapped) and self._hides_sizes
        try:
            if recorded:
                store.record_size(session, options.id, order.spec)
            self._try_each_form(order, session, key, made)
            if options.persistent:
                store.require_free(session, label, None if label else id, own + made)
            objects = self._checked(order, session, made)
            if sizes.is_missing(objects[0].attributes):
                self._hides_sizes = True
                objects[0].attributes[Attribute.VALUE_LEN] = sizes.confirm(order, session, key)
                if options.persistent and not recorded:
                    store.record_size(session, options.id, order.spec)
        except BaseException as error:
            order.undo(session, made)
            if recorded:
                with suppress(CryptokiError):
                    store.record_size(session, options.id, None)
            if isinstance(error, cf.KeyExists):
                return []
            raise
        for each, number in zip(objects, made, strict=True):
            if options.persistent:
                each.reference.handle = connection.stored_handle(number, each.id, new=True)
            else:
                each.reference.handle = connection.temporary_handle(number, each.id, self._client)
        return objects

    def _try_each_form(
        self, order: KeyOrder, session: SessionHandle, key: int, made: list[int]
    ) -> None:
        """Try the usual templates, and then those of each combination of quirks."""
        known, refusals = self._quirks(order), list[CryptokiError]()
        for quirks in _forms(order, known):
            if refusals and refusals[0].is_vague and not quirks - known <= _AFTER_A_VAGUE_REFUSAL:
                continue
            try:
                made += order.place(session, key, order.templates(quirks))
            except CryptokiError as error:
                vague = error.code in _VAGUE_REFUSALS and not order.wrapped
                if not (error.is_about_a_template or vague):
                    raise
                order.undo(session, made)
                refusals.append(error)
                continue
            if quirks != known:
                self.learned[type(order.spec), order.object_class] = quirks
            return
        refusal = refusals[0]
        if order.options.persistent or refusal.is_vague:
            raise refusal
        raise cf.Unsupported(
            str(refusal.translated(cf.Unsupported)),
            hint="if it keeps only stored keys, use persistent=True",
            needs="persistent",
        )

    def _checked(self, order: KeyOrder, session: SessionHandle, made: list[int]) -> list[KeyObject]:
        """Read the new objects back, and raise unless they are what was asked for."""
        client, family, objects = self._client, family_of(order.spec), []
        for number, asked in zip(made, order.templates(), strict=True):
            got = self._store.describe(session, number)
            order.require_as_asked(asked, got)
            objects.append(KeyObject(Reference(None), got, client, family, order.spec))
            if asked[Attribute.CLASS] == ObjectClass.PUBLIC_KEY:
                if not objects[-1].public:
                    raise cf.Unsupported("the token does not show the new key's public half")
            elif not order.options.extractable:
                require_unreadable(objects[-1], session, number)
        main, public = objects[0], objects[-1].public
        # A private key that shows its public key need not be used in order to be paired.
        wants_info = order.options.persistent and public and not (main.public or order.wrapped)
        if wants_info and Quirk.SHORT_TEMPLATES not in self._quirks(order):
            with suppress(CryptokiError):
                client.cryptoki.write(session, made[0], {PUBLIC_KEY_INFO: to_spki(public)})
                main.attributes[PUBLIC_KEY_INFO] = to_spki(public)
        return objects

    def _quirks(self, order: KeyOrder) -> frozenset[Quirk]:
        learned = self.learned.get((type(order.spec), order.object_class), frozenset())
        return learned | self._client.quirks


def _not_stored(problem: str) -> cf.Error:
    return cf.Error(problem, hint="check that the token has room, and can write to its storage")


def _forms(order: KeyOrder, known: frozenset[Quirk]) -> Iterator[frozenset[Quirk]]:
    """Yield the known quirks, and then those with each set of others that changes a template."""
    yield known
    usual = order.templates(known)
    others = [each for each in TEMPLATE_QUIRKS if order.templates(known | {each}) != usual]
    for count in range(1, len(others) + 1):
        yield from map(known.union, combinations(others, count))
