"""From a key's options to the attributes of its objects, and back."""

from collections.abc import Container

from cryptoframe.provider import KeyOptions
from pkcs11 import Attribute, ObjectClass

from ..algorithms.family import TokenFamily
from ..algorithms.key_object import USAGE_FLAGS
from ..cryptoki import Attributes
from ..quirks import Quirk

# For each class of object, the operations that have a flag, and the word of `usage` for each.
_OPERATIONS: dict[int, dict[str, str]] = {
    ObjectClass.PRIVATE_KEY: {
        word: word for word in ("sign", "decrypt", "unwrap", "exchange", "decapsulate")
    },
    ObjectClass.PUBLIC_KEY: {
        "verify": "sign",
        "encrypt": "decrypt",
        "wrap": "unwrap",
        "encapsulate": "decapsulate",
    },
    ObjectClass.SECRET_KEY: {"verify": "sign"}
    | {word: word for word in ("sign", "encrypt", "decrypt", "wrap", "unwrap", "exchange")},
}
KEY_CLASSES = tuple(_OPERATIONS)


def usage_flags(object_class: int, family: TokenFamily) -> dict[int, str]:
    """Return the object's flags with their words. Only keys that need 3.2's flags get those."""
    return {
        USAGE_FLAGS[operation]: word
        for operation, word in _OPERATIONS[object_class].items()
        if word != "decapsulate" or word in family.usage
    }


def template(
    object_class: int,
    family: TokenFamily,
    options: KeyOptions,
    private: bool,
    quirks: Container[Quirk],
) -> Attributes:
    """Return a new object's attributes, less its type and its numbers.

    No quirk changes what protects the key, or widens its usage. `private` is whether the token has
    a login, without which it has no private objects.
    """
    is_public, short = object_class == ObjectClass.PUBLIC_KEY, Quirk.SHORT_TEMPLATES in quirks
    attributes: Attributes = {
        Attribute.CLASS: object_class,
        Attribute.TOKEN: options.persistent,
        Attribute.PRIVATE: (private and not is_public) or Quirk.PRIVATE_OBJECTS_ONLY in quirks,
        Attribute.LABEL: options.label or "",
        Attribute.ID: options.id,
    }
    default = family.essential_usage if Quirk.NARROW_USAGE in quirks else family.usage
    usage = default if options.usage is None else options.usage
    if options.any_usage:
        usage &= default
    flags = {} if is_public and Quirk.TIED_USAGE in quirks else usage_flags(object_class, family)
    for flag, word in flags.items():
        # Flags for what the key could never do are set too, since SoftHSM's default is true.
        if word in family.usage or not short:
            attributes[flag] = word in usage
    # Signing with recovery is a way to sign too, and SoftHSM allows it by default.
    may_not_sign = "sign" in family.usage - usage
    if object_class == ObjectClass.PRIVATE_KEY and (may_not_sign or not short):
        attributes[Attribute.SIGN_RECOVER] = False
    elif is_public and flags and not short:
        attributes[Attribute.VERIFY_RECOVER] = False
    # A short template says only what protects the key. The rest is checked once the key is made.
    may_leave = options.extractable or options.wrappable
    if not is_public and not (short and options.extractable):
        attributes[Attribute.SENSITIVE] = not options.extractable
    if not is_public and not (short and may_leave):
        attributes[Attribute.EXTRACTABLE] = may_leave
    return attributes


def options_from(attributes: Attributes, family: TokenFamily, label: str | None) -> KeyOptions:
    """Return what the attributes say. A flag that the token does not show forbids nothing."""
    flags = usage_flags(attributes[Attribute.CLASS], family)
    usage = family.usage & {word for flag, word in flags.items() if attributes.get(flag, True)}
    may_leave = attributes.get(Attribute.EXTRACTABLE)
    sensitive = attributes.get(Attribute.SENSITIVE)
    return KeyOptions(
        label=label or None,
        id=attributes.get(Attribute.ID, b""),
        persistent=attributes.get(Attribute.TOKEN, True),
        extractable=bool(may_leave and not sensitive),
        wrappable=bool(may_leave and sensitive),
        usage=None if usage == family.usage else usage,
    )


def named(label: str | None, id: bytes | None) -> Attributes:
    wanted: Attributes = {Attribute.LABEL: label, Attribute.ID: id}
    return {name: value for name, value in wanted.items() if value is not None}
