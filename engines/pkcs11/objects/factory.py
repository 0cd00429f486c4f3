"""Generating, importing and unwrapping keys. A key is made whole and as asked, or not at all."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions
from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass, TokenFlag

from ..._common import host_keys
from ..algorithms import family_of
from ..algorithms.bad_data import bad_data_recognised
from ..algorithms.key_object import KeyObject, Meter
from ..cryptoki import (
    CKR,
    NSS_DB,
    PUBLIC_KEY_INFO,
    Attributes,
    CkMechanism,
    CryptokiError,
    SessionHandle,
)
from ..quirks import TEMPLATE_QUIRKS, Quirk
from ..sessions.client import CallOptions, Reference
from ..sessions.connection import Handle
from . import sizes
from .claims import names_of
from .identity import Identity, KeyParts, lasting
from .store import Store, spec_from
from .templates import KEY_CLASSES, named, options_from, template, usage_flags

Quirks = frozenset[Quirk]

# These codes may mean a template or a failure, so only the forms that leave flags out are tried.
_VAGUE_REFUSALS = CKR.GENERAL_ERROR, CKR.ARGUMENTS_BAD
_AFTER_A_VAGUE_REFUSAL = {Quirk.SHORT_TEMPLATES, Quirk.TIED_USAGE}


_ATTEMPTS = 5


class _Contested(cf.KeyExists):
    """A program that holds no claim stored a key under the same name at the same moment."""


@dataclass(frozen=True)
class _Order:
    """A key to make."""

    spec: cf.KeySpec
    options: KeyOptions
    templates: Callable[[Quirks], list[Attributes]]
    """Returns the templates under some quirks, the private or secret object's first."""
    make: Callable[[SessionHandle, int, list[Attributes]], Iterator[int]]
    """Yields each new object as soon as it exists, so that a later failure can remove it."""
    unwrapping_key: Reference | None = None
    any_size: bool = False
    private_half: KeyObject | None = None
    """For a public key: the stored private key that it completes, whose names it shares."""


class KeyFactory:
    def __init__(self, store: Store, meter: Meter) -> None:
        self._store, self._client, self._meter = store, store.client, meter
        self.learned: dict[tuple[type, int], Quirks] = {}
        """The quirks under which the token took a template, by spec type and object class."""

    def generate(self, spec: cf.KeySpec, options: KeyOptions) -> KeyParts:
        family, cryptoki = family_of(spec), self._client.cryptoki
        family.domain(spec, ())  # finding DSA's parameters takes seconds, and needs no session
        generator = CkMechanism(family.key_type(spec, self._client, self._client.quirks)[1])

        def templates(quirks: Quirks) -> list[Attributes]:
            main, domain = self._main_template(spec, options, quirks), family.domain(spec, quirks)
            if family.secret:
                return [main | domain]
            return [main, self._template(ObjectClass.PUBLIC_KEY, spec, options, quirks) | domain]

        def make(session: SessionHandle, _: int, templates: list[Attributes]) -> Iterator[int]:
            if family.secret:
                yield cryptoki.generate(session, generator, *templates)
            else:
                yield from cryptoki.generate_pair(session, generator, *templates)

        return self._make(_Order(spec, options, templates, make))

    def import_key(self, spec: cf.KeySpec, key: Any, options: KeyOptions) -> KeyParts:
        """Import pyca's private or public key, or a secret key's value."""
        family = family_of(spec)
        is_private = hasattr(key, "private_bytes")
        public = None if family.secret else key.public_key() if is_private else key

        def templates(quirks: Quirks) -> list[Attributes]:
            halves = self._public_templates(spec, public, options, quirks)
            if public is key:
                return halves
            main = self._main_template(spec, options, quirks)
            if public and options.persistent and Quirk.SHORT_TEMPLATES not in quirks:
                main[PUBLIC_KEY_INFO] = host_keys.to_spki(public)
            return [main | family.private_attributes(spec, key, quirks), *halves]

        order = _Order(spec, options, templates, self._create_each)
        try:
            parts = self._make(order)
        except cf.KeyExists:
            if not (is_private and (parts := self._complete_pair(order, public))):
                raise
        # Not for a stored key: the copy would be gone, and the key would fail, in the next process.
        if not options.persistent and (copy := family.working_copy(key, self._client)):
            sealed = KeyOptions(id=options.id, usage=options.usage)
            parts.working_copy = self.import_key(*copy, sealed).main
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
        family = family_of(spec)

        def templates(options: KeyOptions, public: Any, quirks: Quirks) -> list[Attributes]:
            main = self._main_template(spec, options, quirks)
            if Quirk.PUBLIC_VALUE_TO_UNWRAP in quirks and not family.secret:
                shown = (
                    family.public_attributes(spec, public, [Quirk.BARE_POINTS]) if public else {}
                )
                main[NSS_DB] = shown.get(Attribute.EC_POINT) or shown.get(Attribute.VALUE, b"\0")
            return [main, *self._public_templates(spec, public, options, quirks)]

        def make(session: SessionHandle, number: int, templates: list[Attributes]) -> Iterator[int]:
            cryptoki, main = self._client.cryptoki, templates[0]
            yield (made := cryptoki.unwrap(session, mechanism, number, blob, main))
            if Quirk.UNWRAP_IGNORES_USAGE in self._client.quirks and not family.secret:
                # NSS gives an unwrapped private key every usage, whatever the template says.
                flags = main.keys() & usage_flags(ObjectClass.PRIVATE_KEY, family).keys()
                cryptoki.write(session, made, {flag: main[flag] for flag in flags})
            yield from self._create_each(session, 0, templates[1:])

        def order(options: KeyOptions, public: Any) -> _Order:
            forms = partial(templates, options, public)
            any_size = mechanism.type != Mechanism.AES_KEY_WRAP
            return _Order(spec, options, forms, make, key.reference, any_size)

        @contextmanager
        def session_copy() -> Iterator[Identity]:
            copy = self._make(order(KeyOptions(id=options.id), None)).main
            try:
                yield Identity(copy, self._meter)
            finally:
                self._store.change(partial(self._store.destroy, copy.reference))

        # Unwrapping gives no public half, so a copy works it out or confirms it, before any storing.
        confirmed = False
        if not family.secret:
            with suppress(cf.Unsupported), session_copy() as copy:
                public = public or copy.recovered_public()
                confirmed = copy.pairs_with(public)
                if public and copy.can_prove and not confirmed:
                    raise cf.InvalidInput("public_key is not the public half of the wrapped key")
        try:
            return self._make(order(options, public))
        except cf.KeyExists:
            if confirmed and (parts := self._complete_pair(order(options, public), public)):
                return parts
            raise
        except cf.DecryptionFailed:
            if not options.persistent or Quirk.NO_SESSION_KEYS in self._client.quirks:
                raise
            with session_copy():  # SoftHSM has one code for a bad blob and for a full disk
                raise _not_stored("the key was unwrapped, but the token did not store it") from None

    def public_stand_in(self, spec: cf.KeySpec, public: Any) -> KeyObject:
        """Return a session object for a key with no public object, made when it is first needed."""
        family = family_of(spec)

        def make() -> Handle:
            made = self.import_key(spec, public, KeyOptions(id=os.urandom(16)))
            assert made.main.reference.handle is not None
            return made.main.reference.handle

        attributes = family.public_attributes(spec, public, ())
        attributes[Attribute.CLASS] = ObjectClass.PUBLIC_KEY
        return KeyObject(self._client, Reference(None, make), family, spec, attributes)

    def _template(
        self, object_class: int, spec: cf.KeySpec, options: KeyOptions, quirks: Quirks
    ) -> Attributes:
        family, flags = family_of(spec), self._client.token.info.flags
        has_login = bool(flags & (TokenFlag.LOGIN_REQUIRED | TokenFlag.USER_PIN_INITIALIZED))
        has_login |= self._client.connection.logged_in
        key_type = {Attribute.KEY_TYPE: family.key_type(spec, self._client, quirks)[0]}
        return template(object_class, family, options, has_login, quirks) | key_type

    def _main_template(self, spec: cf.KeySpec, options: KeyOptions, quirks: Quirks) -> Attributes:
        kind = ObjectClass.SECRET_KEY if family_of(spec).secret else ObjectClass.PRIVATE_KEY
        return self._template(kind, spec, options, quirks)

    def _public_templates(
        self, spec: cf.KeySpec, public: Any, options: KeyOptions, quirks: Quirks
    ) -> list[Attributes]:
        if public is None:
            return []
        numbers = family_of(spec).public_attributes(spec, public, quirks)
        return [self._template(ObjectClass.PUBLIC_KEY, spec, options, quirks) | numbers]

    def _create_each(self, session: SessionHandle, _: int, new: list[Attributes]) -> Iterator[int]:
        return (self._client.cryptoki.create(session, each) for each in new)

    def _complete_pair(self, order: _Order, public: Any) -> KeyParts | None:
        """Finish an order that stopped after its private half, or return None if it did not.

        The stored key must prove that it is the other half of `public`, and be as the order asks.
        """
        spec, options = order.spec, order.options
        found = self._store.search_settled(
            {Attribute.CLASS: ObjectClass.PRIVATE_KEY}
            | named(options.label or "", None if options.any_id else options.id)
        )
        private = self._store.key_object(found[0], spec) if len(found) == 1 else None
        if not private or spec_from(private.attributes) != spec:
            return None
        with suppress(cf.Unsupported):
            self._require_as_asked(order, order.templates(frozenset())[0], private.attributes)
            if Identity(private, self._meter).pairs_with(public):
                options = replace(options, id=private.id, any_id=False)
                half = partial(self._public_templates, spec, public, options)
                return self._make(
                    _Order(spec, options, half, self._create_each, None, False, private)
                )
        return None

    def _make(self, order: _Order) -> KeyParts:
        options, client = order.options, self._client
        if not options.persistent and Quirk.NO_SESSION_KEYS in client.quirks:
            raise no_session_keys()
        # A vague refusal to store a key may well be a full disk, and says nothing of the algorithm.
        vague = _not_stored if options.persistent else cf.Unsupported
        calling = CallOptions(
            cf.EngineUnavailable if order.unwrapping_key else vague,
            management=True,
            repeatable=False,
        )
        certificate: Attributes = {
            Attribute.CLASS: ObjectClass.CERTIFICATE,
            Attribute.ID: options.id,
        }
        had_certificate = (
            options.persistent and not options.any_id and self._store.search(certificate)
        )
        private = order.private_half
        used = private.reference if private else order.unwrapping_key
        work = partial(client.run, partial(self._make_on_session, order), used, calling)
        names = names_of(options.label, options.id) if options.persistent else set()
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                with bad_data_recognised(client.quirks) if order.unwrapping_key else nullcontext():
                    objects = self._store.change(work, names, _size(order))
                break
            except _Contested as error:  # the rival may have withdrawn its key too
                if not attempts_left:
                    raise cf.KeyExists(error.problem, hint=error.hint) from None
                time.sleep(random.SystemRandom().uniform(0, 0.2))
        objects = [private, *objects] if private else objects
        main, half = objects[0], objects[1] if len(objects) > 1 else None
        made = options_from(main.attributes, family_of(order.spec), options.label)
        parts = KeyParts(
            replace(made, persistent=options.persistent), main, objects[-1].public, half
        )
        parts.had_certificate = bool(had_certificate)
        return lasting(self._store, self._meter, parts) if options.persistent else parts

    def _make_on_session(self, order: _Order, session: SessionHandle, key: int) -> list[KeyObject]:
        options, connection = order.options, self._client.connection
        given_id, own = None if options.any_id else options.id, [key] if order.private_half else []
        names = unique_names(options.label, given_id) if options.persistent else {}
        require_free(self._store, session, names, own)
        made: list[int] = []
        try:
            self._try_each_form(order, session, key, made)
            first_name = dict(list(names.items())[:1])
            require_free(self._store, session, first_name, own + made, _Contested)
            described = [self._store.describe(session, number) for number in made]
            for asked, got in zip(order.templates(frozenset()), described, strict=True):
                self._require_as_asked(order, asked, got)
            if not options.extractable and self._is_readable(session, made[0], described[0]):
                raise cf.Unsupported(
                    "the token lets anyone with the PIN read the new key, so the key was removed"
                )
            if sizes.is_missing(described[0]):
                described[0][Attribute.VALUE_LEN] = self._settle_size(order, session, key)
            objects = [self._key_object(order, each) for each in described]
            if objects[-1].object_class == ObjectClass.PUBLIC_KEY and not objects[-1].public:
                raise cf.Unsupported("the token does not show the new key's public half")
        except BaseException:
            self._remove(session, made)
            raise
        if len(objects) > 1 and options.persistent and not objects[0].public:
            with suppress(CryptokiError):  # with it, the key need not be used to be paired
                info: Attributes = {PUBLIC_KEY_INFO: host_keys.to_spki(objects[1].public)}
                if not order.unwrapping_key and Quirk.SHORT_TEMPLATES not in self._quirks(order):
                    self._client.cryptoki.write(session, made[0], info)
                    objects[0].attributes |= info
        for each, number in zip(objects, made, strict=True):
            if options.persistent:
                each.reference.handle = connection.stored_handle(number, each.id, new=True)
            else:
                each.reference.handle = connection.temporary_handle(number, each.id, self._client)
        return objects

    def _settle_size(self, order: _Order, session: SessionHandle, key: int) -> int:
        """Record the size of a key that does not show it, having checked an unwrapped one's."""
        assert isinstance(order.spec, cf.AES | cf.HMACKey)
        size, cryptoki = order.spec.bits // 8, self._client.cryptoki

        def unwrap(copy: Attributes) -> int:
            return next(order.make(session, key, [copy]))

        if order.unwrapping_key:
            # RFC 3394 carries whole blocks of 8 bytes. The others carry a value of any size.
            is_aes = isinstance(order.spec, cf.AES)
            expected = size if order.any_size else -(-size // 8) * 8
            if sizes.measure(cryptoki, session, unwrap, is_aes, order.any_size) != expected:
                raise cf.DecryptionFailed
        if order.options.persistent:
            sizes.record(cryptoki, session, sizes.Size(order.options.id.hex(), size))
        return size

    def _quirks(self, order: _Order) -> Quirks:
        return frozenset(self._client.quirks) | self.learned.get(self._kind(order), frozenset())

    def _kind(self, order: _Order) -> tuple[type, int]:
        return type(order.spec), order.templates(frozenset())[0][Attribute.CLASS]

    def _try_each_form(
        self, order: _Order, session: SessionHandle, key: int, made: list[int]
    ) -> None:
        """Try the usual templates, and then those under more and more quirks."""
        known, refusals = self._quirks(order), list[CryptokiError]()
        for quirks, templates in _forms(order, known):
            if refusals and refusals[0].is_vague and not quirks - known <= _AFTER_A_VAGUE_REFUSAL:
                continue
            try:
                made += order.make(session, key, templates)
            except CryptokiError as error:
                vague = error.code in _VAGUE_REFUSALS and not order.unwrapping_key
                if not (error.is_about_a_template or vague):
                    raise
                self._remove(session, made)
                refusals.append(error)
                continue
            if quirks != known:
                self.learned[self._kind(order)] = quirks
            return
        refusal = refusals[0]
        if order.options.persistent or refusal.is_vague:
            raise refusal
        raise cf.Unsupported(
            str(refusal.translated(cf.Unsupported)),
            hint="if it keeps only stored keys, use persistent=True",
            needs="persistent",
        )

    def _require_as_asked(self, order: _Order, asked: Attributes, got: Attributes) -> None:
        """Some tokens ignore what they cannot do. An attribute that is not shown is believed."""
        if got.get(Attribute.TOKEN) and not order.options.persistent:
            self._client.quirks.add(Quirk.NO_SESSION_KEYS)
            raise no_session_keys()
        options, family = order.options, family_of(order.spec)
        flags = [Attribute.TOKEN, Attribute.EXTRACTABLE]
        # OpenSC 0.23 shows a new key as not sensitive until the next connection. That flag does
        # not matter for a key that may not leave at all, whose value `_is_readable` tries to read.
        flags += [Attribute.SENSITIVE] if got.get(Attribute.EXTRACTABLE, True) else []
        flags += [Attribute.PRIVATE] if asked[Attribute.PRIVATE] else []
        for flag in flags:
            if flag in asked and got.get(flag, asked[flag]) != asked[flag]:
                raise cf.Unsupported(
                    f"the token made the key with CKA_{flag.name} {str(got[flag]).lower()},"
                    " which is not what was asked for, so the key was removed"
                )
        shown = options_from(asked | got, family, None).usage
        usage = family.usage if shown is None else shown
        is_main = asked[Attribute.CLASS] != ObjectClass.PUBLIC_KEY
        wanted = options.usage
        if is_main and wanted and not (usage <= wanted if options.any_usage else usage == wanted):
            raise cf.Unsupported(
                f"the token gave the key the usage {', '.join(sorted(usage))},"
                " which is not what was asked for, so the key was removed"
            )

    def _is_readable(self, session: SessionHandle, number: int, attributes: Attributes) -> bool:
        """Return whether the token gives out the secret of a private or secret key."""
        is_rsa = attributes.get(Attribute.KEY_TYPE) == KeyType.RSA
        secret = Attribute.PRIVATE_EXPONENT if is_rsa else Attribute.VALUE
        with suppress(CryptokiError):
            if attributes[Attribute.CLASS] != ObjectClass.PUBLIC_KEY:
                return any(self._client.cryptoki.read(session, number, [secret]).get(secret, b""))
        return False

    def _key_object(self, order: _Order, attributes: Attributes) -> KeyObject:
        family = family_of(order.spec)
        if attributes.get(family.shown[0]) and spec_from(attributes) != order.spec:
            if order.unwrapping_key:
                raise cf.DecryptionFailed
            raise cf.Unsupported("the token made a key of another size or kind than was asked for")
        return KeyObject(self._client, Reference(None), family, order.spec, attributes)

    def _remove(self, session: SessionHandle, made: list[int]) -> None:
        while made:
            with suppress(CryptokiError):
                self._client.cryptoki.destroy(session, made.pop())


def _size(order: _Order) -> sizes.Size | None:
    if isinstance(order.spec, cf.AES | cf.HMACKey):
        return sizes.Size(order.options.id.hex(), order.spec.bits // 8)
    return None


def _not_stored(problem: str) -> cf.Error:
    return cf.Error(problem, hint="check that the token has room, and can write to its storage")


def _forms(order: _Order, known: Quirks) -> Iterator[tuple[Quirks, list[Attributes]]]:
    usual = order.templates(known)
    yield known, usual
    others = [each for each in TEMPLATE_QUIRKS if order.templates(known | {each}) != usual]
    for count in range(1, len(others) + 1):
        for more in combinations(others, count):
            yield known.union(more), order.templates(known.union(more))


def no_session_keys() -> cf.Unsupported:
    return cf.Unsupported(
        "the token keeps only stored keys", hint="use persistent=True", needs="persistent"
    )


def unique_names(label: str | None, id: bytes | None) -> dict[str, Attributes]:
    """Return what no other stored key may have, the name that people choose first."""
    names = {f"the label {label!r}": named(label, None)} if label else {}
    return names | ({f"the id {id.hex()}": named(None, id)} if id else {})


def require_free(
    store: Store,
    session: SessionHandle,
    names: dict[str, Attributes],
    own: list[int],
    error: type[cf.KeyExists] = cf.KeyExists,
) -> None:
    cryptoki = store.client.cryptoki
    for name, wanted in names.items():
        for other in set(cryptoki.find(session, {Attribute.TOKEN: True, **wanted})) - set(own):
            if cryptoki.read(session, other, [Attribute.CLASS]).get(Attribute.CLASS) in KEY_CLASSES:
                raise error(f"a key has {name} already", hint="use find_key, or another name")
