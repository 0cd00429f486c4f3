"""Generating, importing and unwrapping keys. A key is made whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, spec_of
from pkcs11 import Attribute, Mechanism, MechanismFlag, ObjectClass, PKCS11Error, TokenFlag

from . import _attributes, _turns
from ._access import AT_DESK, ONCE_AT_DESK, Access
from ._attributes import KEY_TYPES, Attributes, describe
from ._connection import Handle, Session
from ._identity import Witness
from ._keys import AsymmetricKey, Part, SecretKey, TokenKey
from ._mechanisms import GENERATORS, HMACS
from ._objects import KEY_CLASSES, Found, named, stored
from ._reference import Reference
from ._stored import Store

Make = Callable[[Session], Iterator[Any]]
"""Yields each new object as soon as it exists, so that a later failure can remove it."""

# HMAC fills a key with zeros to its hash's block, so doing that beforehand changes no MAC.
_SMALLEST_HASH_BLOCK_BYTES = 64
_NO_DEFAULTS = MechanismFlag(0)


class Maker:
    def __init__(self, access: Access, offered: Mapping[Mechanism, Any]) -> None:
        self.access = access
        self.offered = offered
        self.store = Store(access, offered)

    def generate(self, spec: cf.KeySpec, options: KeyOptions) -> TokenKey:
        key_type, mechanism = KEY_TYPES[type(spec)], GENERATORS[type(spec)]
        common: dict[str, Any] = {"mechanism": mechanism, "capabilities": _NO_DEFAULTS}
        if isinstance(spec, cf.AES | cf.HMACKey):
            secret = self._template(ObjectClass.SECRET_KEY, spec, options)

            def generate_secret(desk: Session) -> Iterator[Any]:
                yield desk.raw.generate_key(key_type, spec.bits, template=secret, **common)

            return self._create("C_GenerateKey", spec, options, generate_secret)

        domain = _attributes.domain(spec)
        common["public_template"] = self._template(ObjectClass.PUBLIC_KEY, spec, options)
        common["private_template"] = self._template(ObjectClass.PRIVATE_KEY, spec, options)

        def generate_pair(desk: Session) -> Iterator[Any]:
            if isinstance(spec, cf.RSA):
                yield from desk.raw.generate_keypair(key_type, spec.bits, **common)
            else:
                parameters = desk.raw.create_domain_parameters(key_type, domain, local=True)
                yield from parameters.generate_keypair(**common)

        return self._create("C_GenerateKeyPair", spec, options, generate_pair)

    def import_key(self, key: Any, options: KeyOptions) -> TokenKey:
        spec, is_private = spec_of(key), hasattr(key, "private_bytes")
        templates = [self._public_template(spec, key.public_key() if is_private else key, options)]
        if is_private:
            private = self._template(ObjectClass.PRIVATE_KEY, spec, options)
            templates.append(private | _attributes.private_numbers(spec, key))
        return self._import(spec, options, templates)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> TokenKey:
        template = self._template(ObjectClass.SECRET_KEY, spec, options)
        key = self._import(spec, options, [template | {Attribute.VALUE: raw}])
        shortest = max(self.shortest_hmac_key(name) for name in HMACS.values())
        # Not for a stored key: the copy would be gone, and the key would fail, in the next process.
        if isinstance(spec, cf.HMACKey) and len(raw) < shortest and not options.persistent:
            assert isinstance(key, SecretKey)
            copy = self._template(ObjectClass.SECRET_KEY, spec, KeyOptions(id=options.id))
            copy[Attribute.VALUE] = raw.ljust(shortest, b"\0")
            key.padded = Reference(self.access, self._temporary(copy))
        return key

    def unwrap(
        self, unwrapping: Reference, blob: bytes, spec: cf.KeySpec, options: KeyOptions
    ) -> TokenKey:
        def make(desk: Session) -> Iterator[Any]:
            yield desk.key.unwrap_key(
                ObjectClass.SECRET_KEY,
                KEY_TYPES[type(spec)],
                blob,
                mechanism=Mechanism.AES_KEY_WRAP,
                capabilities=_NO_DEFAULTS,
                template=self._template(ObjectClass.SECRET_KEY, spec, options),
            )

        work = partial(self._create_at_desk, spec, options, make)
        with self._turn(options):
            return unwrapping.use("C_UnwrapKey", work, cf.DecryptionFailed, how=ONCE_AT_DESK)

    def public_stand_in(self, spec: cf.KeySpec, public: Any) -> Reference:
        def make() -> Handle:
            return self._temporary(
                self._public_template(spec, public, KeyOptions(id=os.urandom(16)))
            )

        return Reference(self.access, None, make)

    def shortest_hmac_key(self, mechanism: Mechanism) -> int:
        """In bytes. SoftHSM refuses a key that is shorter than the digest."""
        shortest = self.offered[mechanism].min_key_length if mechanism in self.offered else 0
        return shortest if shortest <= _SMALLEST_HASH_BLOCK_BYTES else shortest // 8  # it is bits

    def _template(self, kind: ObjectClass, spec: cf.KeySpec, options: KeyOptions) -> Attributes:
        template = _attributes.template(kind, spec, options)
        if not self.access.token.flags & TokenFlag.LOGIN_REQUIRED:
            template[Attribute.PRIVATE] = False  # private objects need a login
        return template

    def _public_template(self, spec: cf.KeySpec, public: Any, options: KeyOptions) -> Attributes:
        template = self._template(ObjectClass.PUBLIC_KEY, spec, options)
        return template | _attributes.public_numbers(spec, public)

    def _temporary(self, template: Attributes) -> Handle:
        def make(desk: Session) -> Handle:
            made = desk.raw.create_object(template)
            return self.access.hold_new(desk, made, template[Attribute.ID], persistent=False)

        return self.access.run("C_CreateObject", make, cf.Unsupported, how=AT_DESK)

    def _import(
        self, spec: cf.KeySpec, options: KeyOptions, templates: list[Attributes]
    ) -> TokenKey:
        return self._create(
            "C_CreateObject", spec, options, lambda desk: map(desk.raw.create_object, templates)
        )

    def _create(self, call: str, spec: cf.KeySpec, options: KeyOptions, make: Make) -> TokenKey:
        work = partial(self._create_at_desk, spec, options, make)
        with self._turn(options):
            return self.access.run(call, work, cf.Unsupported, how=ONCE_AT_DESK)

    def _turn(self, options: KeyOptions) -> AbstractContextManager[None]:
        module = self.access.token.module.path
        return _turns.to_name_a_key(module) if options.persistent else nullcontext()

    def _create_at_desk(
        self, spec: cf.KeySpec, options: KeyOptions, make: Make, desk: Session
    ) -> TokenKey:
        made: list[Any] = []
        names = _unique_names(options)
        _require_free(desk, names, made)
        try:
            for each in make(desk):
                made.append(each)
            # Another machine may have taken the name meanwhile, and two must not both succeed.
            _require_free(desk, names[:1], made)
            return self._assemble(desk, spec, options, made)
        except BaseException:
            for each in made:
                with suppress(PKCS11Error):
                    each.destroy()
            raise
        finally:
            self.access.token.revision += options.persistent

    def _assemble(
        self, desk: Session, spec: cf.KeySpec, options: KeyOptions, made: list[Any]
    ) -> TokenKey:
        described = {each.object_class: describe(each, each.object_class) for each in made}
        public = _attributes.public_key_from(described.get(ObjectClass.PUBLIC_KEY, {}))
        if ObjectClass.PUBLIC_KEY in described and (public is None or spec_of(public) != spec):
            raise cf.Unsupported("the token made a key of another size or kind than was asked for")
        parts = {}
        for each in made:
            attributes = described[each.object_class]
            handle = self.access.hold_new(desk, each, options.id, options.persistent)
            if options.persistent:
                found = Found(handle, attributes)
                witness = Witness(desk, found, self.offered, None)
                parts[each.object_class] = self.store.part(found, public, witness)
            else:
                parts[each.object_class] = Part(Reference(self.access, handle), attributes)
        if secret := parts.get(ObjectClass.SECRET_KEY):
            return SecretKey(self, spec, options, secret)
        halves = parts.get(ObjectClass.PRIVATE_KEY), parts[ObjectClass.PUBLIC_KEY]
        return AsymmetricKey(self, spec, options, *halves, public)


def _unique_names(options: KeyOptions) -> list[tuple[str, Attributes]]:
    """What no other stored key may have, the name that people choose first."""
    if not options.persistent:
        return []
    label = [(f"the label {options.label!r}", named(options.label, None))] if options.label else []
    return [*label, (f"the id {options.id.hex()}", named(None, options.id))]


def _require_free(desk: Session, names: list[tuple[str, Attributes]], own: list[Any]) -> None:
    own_handles = {each.handle for each in own}
    for name, wanted in names:
        for other in stored(desk, wanted):
            if other.object_class in KEY_CLASSES and other.handle not in own_handles:
                raise cf.KeyExists(f"a key has {name} already; use find_key, or another name")
