"""The attributes in which a token keeps a key's names, usage and protection."""

from cryptoframe.provider import KeyOptions
from pkcs11 import Attribute, ObjectClass

from ..algorithms.family import TokenFamily
from ..algorithms.key_object import USAGE_FLAGS
from ..cryptoki import Attributes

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
