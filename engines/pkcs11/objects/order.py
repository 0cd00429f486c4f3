"""A new key's templates, the calls that take them, and the checks that the token obeyed them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import cryptoframe as cf
from cryptoframe.provider import KeyOptions
from pkcs11 import Attribute, ObjectClass, TokenFlag

from ..._common.host_keys import to_spki
from ..algorithms import family_of, spec_from
from ..algorithms.key_object import KeyObject
from ..cryptoki import (
    NSS_DB,
    PUBLIC_KEY_INFO,
    Attributes,
    CkMechanism,
    CryptokiError,
    SessionHandle,
)
from ..quirks import Quirk
from ..sessions.client import Client
from .attributes import options_from, usage_flags

_PUBLIC = ObjectClass.PUBLIC_KEY


class Wrapped(NamedTuple):
    blob: bytes
    mechanism: CkMechanism
    under: KeyObject


@dataclass(frozen=True)
class KeyOrder:
    """A key to make. If it has no `secret`, `wrapped` or `public`, the token generates it."""

    client: Client
    spec: cf.KeySpec
    options: KeyOptions
    secret: Any = None
    """A private key as pyca's object, or a secret key's value."""
    wrapped: Wrapped | None = None
    public: Any = None
    private_half: KeyObject | None = None
    """For a public key: the stored private key that it completes, whose names it shares."""

    @property
    def object_class(self) -> ObjectClass:
        """The class of the first object that is made."""
        if family_of(self.spec).secret:
            return ObjectClass.SECRET_KEY
        is_public = self.public and not (self.secret or self.wrapped)
        return ObjectClass.PUBLIC_KEY if is_public else ObjectClass.PRIVATE_KEY

    def templates(self, quirks: frozenset[Quirk] = frozenset()) -> list[Attributes]:
        """Return the new objects' attributes under some quirks, a pair's private half first."""
        spec, public, family = self.spec, self.public, family_of(self.spec)
        main, half = (self._template(each, quirks) for each in (self.object_class, _PUBLIC))
        if not (self.secret or self.wrapped or public):
            domain = family.domain(spec, quirks)
            return [main | domain] if family.secret else [main, half | domain]
        halves = [half | family.public_attributes(spec, public, quirks)] if public else []
        if self.secret:
            main |= family.private_attributes(spec, self.secret, quirks)
            if public and self.options.persistent and Quirk.SHORT_TEMPLATES not in quirks:
                main[PUBLIC_KEY_INFO] = to_spki(public)
        elif not self.wrapped:
            return halves
        elif Quirk.PUBLIC_VALUE_TO_UNWRAP in quirks and not family.secret:
            shown = family.public_attributes(spec, public, [Quirk.BARE_POINTS]) if public else {}
            main[NSS_DB] = shown.get(Attribute.EC_POINT) or shown.get(Attribute.VALUE, b"\0")
        return [main, *halves]

    def place(self, session: SessionHandle, key: int, templates: list[Attributes]) -> Iterator[int]:
        """Yield each new object as soon as it exists, so that a later failure can remove it."""
        client, cryptoki, family = self.client, self.client.cryptoki, family_of(self.spec)
        if self.wrapped:
            main, *templates = templates
            made = cryptoki.unwrap(session, self.wrapped.mechanism, key, self.wrapped.blob, main)
            yield made
            if forbidden := self.flags_to_clear(main):
                cryptoki.write(session, made, forbidden)
        if self.secret or self.wrapped or self.public:
            yield from (cryptoki.create(session, each) for each in templates)
            return
        generator = CkMechanism(family.key_type(self.spec, client, client.quirks)[1])
        if family.secret:
            yield cryptoki.generate(session, generator, *templates)
        else:
            yield from cryptoki.generate_pair(session, generator, *templates)

    def flags_to_clear(self, template: Attributes) -> Attributes:
        """Return the usage flags that NSS sets on an unwrapped private key against its template."""
        ignored = self.wrapped and Quirk.UNWRAP_IGNORES_USAGE in self.client.quirks
        if not ignored or self.object_class != ObjectClass.PRIVATE_KEY:
            return {}
        flags = usage_flags(ObjectClass.PRIVATE_KEY, family_of(self.spec))
        return {flag: False for flag in flags if template.get(flag) is False}

    def require_as_asked(self, asked: Attributes, got: Attributes) -> None:
        """Raise unless an object matches its template, as some tokens ignore parts of one.

        An attribute that the token does not show is assumed to be as asked.
        """
        options, family = self.options, family_of(self.spec)
        if got.get(Attribute.TOKEN) and not options.persistent:
            self.client.quirks.add(Quirk.NO_SESSION_KEYS)
            raise no_session_keys()
        flags = [Attribute.TOKEN, Attribute.EXTRACTABLE]
        # OpenSC 0.23 shows a new key as not sensitive until the next connection. For a key that
        # may not leave at all, `require_unreadable` tries to read the value instead.
        flags += [Attribute.SENSITIVE] if got.get(Attribute.EXTRACTABLE, True) else []
        flags += [Attribute.PRIVATE] if asked[Attribute.PRIVATE] else []
        for flag in flags:
            if flag in asked and got.get(flag, asked[flag]) != asked[flag]:
                raise _removed(f"made the key with CKA_{flag.name} {str(got[flag]).lower()}")
        if options.usage and asked[Attribute.CLASS] != ObjectClass.PUBLIC_KEY:
            shown = options_from(asked | got, family, None).usage
            usage = family.usage if shown is None else shown
            if not (usage <= options.usage if options.any_usage else usage == options.usage):
                raise _removed(f"gave the key the usage {', '.join(sorted(usage))}")
        if got.get(family.shown[0]) and spec_from(got) != self.spec:
            raise (
                cf.DecryptionFailed
                if self.wrapped
                else _removed("made a key of another size or kind")
            )

    def undo(self, session: SessionHandle, made: list[int]) -> None:
        while made:
            with suppress(CryptokiError):
                self.client.cryptoki.destroy(session, made.pop())

    def _template(self, object_class: int, quirks: frozenset[Quirk]) -> Attributes:
        """Return an object's attributes, apart from its key material and size.

        No quirk changes what protects the key, or widens its usage.
        """
        options, family = self.options, family_of(self.spec)
        is_public, short = object_class == _PUBLIC, Quirk.SHORT_TEMPLATES in quirks
        private = has_login(self.client) and not is_public
        attributes: Attributes = {
            Attribute.CLASS: object_class,
            Attribute.KEY_TYPE: family.key_type(self.spec, self.client, quirks)[0],
            Attribute.TOKEN: options.persistent,
            Attribute.PRIVATE: private or Quirk.PRIVATE_OBJECTS_ONLY in quirks,
            Attribute.LABEL: options.label or "",
            Attribute.ID: options.id,
        }
        default = family.essential_usage if Quirk.NARROW_USAGE in quirks else family.usage
        usage = default if options.usage is None else options.usage
        if options.any_usage:
            usage &= default
        tied = is_public and Quirk.TIED_USAGE in quirks
        for flag, word in ({} if tied else usage_flags(object_class, family)).items():
            # Flags for what the key could never do are set too, since SoftHSM's default is true.
            if word in family.usage or not short:
                attributes[flag] = word in usage
        # Signing with recovery is a way to sign too, and SoftHSM allows it by default.
        may_not_sign = "sign" in family.usage - usage
        if object_class == ObjectClass.PRIVATE_KEY and (may_not_sign or not short):
            attributes[Attribute.SIGN_RECOVER] = False
        elif is_public and not (tied or short):
            attributes[Attribute.VERIFY_RECOVER] = False
        # A short template says only what protects the key. The rest is checked once it is made.
        may_leave = options.extractable or options.wrappable
        if not is_public and not (short and options.extractable):
            attributes[Attribute.SENSITIVE] = not options.extractable
        if not is_public and not (short and may_leave):
            attributes[Attribute.EXTRACTABLE] = may_leave
        return attributes


def has_login(client: Client) -> bool:
    """Return whether the token has a user's PIN, without which it has no private objects."""
    token, flags = client.token, TokenFlag.LOGIN_REQUIRED | TokenFlag.USER_PIN_INITIALIZED
    return bool(token.info.flags & flags or (token.connection and token.connection.logged_in))


def require_unreadable(key: KeyObject, session: SessionHandle, number: int) -> None:
    """Try to read a key's secret, and raise if the token gives it out against the template."""
    secret = Attribute.PRIVATE_EXPONENT if isinstance(key.spec, cf.RSA) else Attribute.VALUE
    with suppress(CryptokiError):
        if any(key.client.cryptoki.read(session, number, [secret]).get(secret, b"")):
            raise _removed("lets anyone with the PIN read the new key")


def no_session_keys() -> cf.Unsupported:
    return cf.Unsupported(
        "the token keeps only stored keys", hint="use persistent=True", needs="persistent"
    )


def _removed(what: str) -> cf.Unsupported:
    return cf.Unsupported(
        f"the token {what}, which is not what was asked for, so the key was removed"
    )
