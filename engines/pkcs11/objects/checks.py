"""Checking a new key, since some tokens silently ignore what they cannot do."""

from contextlib import suppress

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, ObjectClass

from ..algorithms import family_of
from ..cryptoki import Attributes, Cryptoki, CryptokiError, SessionHandle
from ..quirks import Quirk
from .attributes import options_from
from .order import Order
from .store import spec_from


def require_as_asked(order: Order, asked: Attributes, got: Attributes) -> None:
    """Raise unless an object is as its template asked. What the token does not show is believed."""
    options, family = order.options, family_of(order.spec)
    if got.get(Attribute.TOKEN) and not options.persistent:
        order.client.quirks.add(Quirk.NO_SESSION_KEYS)
        raise no_session_keys()
    flags = [Attribute.TOKEN, Attribute.EXTRACTABLE]
    # OpenSC 0.23 shows a new key as not sensitive until the next connection. That flag does not
    # matter for a key that may not leave at all, whose value `require_unreadable` tries to read.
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
    if got.get(family.shown[0]) and spec_from(got) != order.spec:
        raise (
            cf.DecryptionFailed if order.wrapped else _removed("made a key of another size or kind")
        )


def require_unreadable(
    cryptoki: Cryptoki, session: SessionHandle, number: int, attributes: Attributes
) -> None:
    """Raise if the token gives out the secret of a private or secret key."""
    is_rsa = attributes.get(Attribute.KEY_TYPE) == KeyType.RSA
    secret = Attribute.PRIVATE_EXPONENT if is_rsa else Attribute.VALUE
    with suppress(CryptokiError):
        if any(cryptoki.read(session, number, [secret]).get(secret, b"")):
            raise _removed("lets anyone with the PIN read the new key")


def no_session_keys() -> cf.Unsupported:
    return cf.Unsupported(
        "the token keeps only stored keys", hint="use persistent=True", needs="persistent"
    )


def _removed(what: str) -> cf.Unsupported:
    return cf.Unsupported(
        f"the token {what}, which is not what was asked for, so the key was removed"
    )
