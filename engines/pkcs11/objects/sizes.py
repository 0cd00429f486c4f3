"""The size of a secret key, on a token that leaves its CKA_VALUE_LEN at 0.

SoftHSM does that for an unwrapped key, and openCryptoki for an imported one. No other attribute can
hold the size, so it is kept in a data object whose label is the key's id.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass

from ..cryptoki import Attributes, CkMechanism, Cryptoki, CryptokiError, SessionHandle
from .templates import named

RECORD: Attributes = {
    Attribute.CLASS: ObjectClass.DATA,
    Attribute.TOKEN: True,
    Attribute.APPLICATION: "cryptoframe key size 1",
}
_SCRATCH_KEY: Attributes = {
    Attribute.CLASS: ObjectClass.SECRET_KEY,
    Attribute.TOKEN: False,
    Attribute.SENSITIVE: True,
}


class Size(NamedTuple):
    id: str
    """The key's id in hexadecimal."""
    bytes: int


def is_missing(attributes: Attributes) -> bool:
    is_secret = attributes.get(Attribute.CLASS) == ObjectClass.SECRET_KEY
    return is_secret and not attributes.get(Attribute.VALUE_LEN)


def measure(
    cryptoki: Cryptoki,
    session: SessionHandle,
    unwrap: Callable[[Attributes], int],
    is_aes: bool,
    any_size: bool,
) -> int:
    """Return the size in bytes of a session copy, by the length of its wrapped form if possible.

    That is rounded up to 8 bytes, so an AES key must also work, which only the three sizes do.
    """
    copy = _SCRATCH_KEY | {Attribute.EXTRACTABLE: True, Attribute.ENCRYPT: is_aes}
    copy[Attribute.KEY_TYPE] = KeyType.AES if is_aes else KeyType.GENERIC_SECRET
    wrapping: Attributes = {Attribute.VALUE_LEN: 32, Attribute.WRAP: True}
    made: list[int] = []
    try:
        with suppress(CryptokiError):
            if is_aes or not any_size:
                generator = CkMechanism(Mechanism.AES_KEY_GEN)
                made.append(cryptoki.generate(session, generator, _SCRATCH_KEY | wrapping))
                made.append(unwrap(copy))
                if any_size:
                    ecb, block = CkMechanism(Mechanism.AES_ECB), bytes(16)
                    cryptoki.single_part("C_Encrypt", ecb, block, 16, None, session, made[1])
                return len(cryptoki.wrap(session, CkMechanism(Mechanism.AES_KEY_WRAP), *made)) - 8
        # A copy that is not sensitive shows its exact length. Its value is never read.
        made.append(unwrap(copy | {Attribute.SENSITIVE: False}))
        return cryptoki.size_of(session, made[-1], Attribute.VALUE)
    finally:
        for number in made:
            with suppress(CryptokiError):
                cryptoki.destroy(session, number)


def record(cryptoki: Cryptoki, session: SessionHandle, size: Size) -> None:
    forget(cryptoki, session, size.id)
    value: Attributes = {
        Attribute.LABEL: size.id,
        Attribute.PRIVATE: True,
        Attribute.VALUE: b"%d" % size.bytes,
    }
    cryptoki.create(session, {**RECORD, **value})


def record_if_missing(cryptoki: Cryptoki, session: SessionHandle, size: Size) -> None:
    """Record a key's size, if the key is on the token and nothing gives its size yet."""
    key: Attributes = {Attribute.TOKEN: True, Attribute.ID: bytes.fromhex(size.id)}
    for number in cryptoki.find(session, key):
        attributes = cryptoki.read(session, number, [Attribute.CLASS, Attribute.VALUE_LEN])
        if is_missing(attributes) and not recorded(cryptoki, session, size.id):
            record(cryptoki, session, size)


def forget(cryptoki: Cryptoki, session: SessionHandle, id: str) -> None:
    for number in cryptoki.find(session, {**RECORD, Attribute.LABEL: id}):
        cryptoki.destroy(session, number)


def recorded(cryptoki: Cryptoki, session: SessionHandle, id: str | None) -> dict[str, int]:
    """Return the size of the key with this id, or of every key, by the id in hexadecimal."""
    names, wanted = [Attribute.LABEL, Attribute.VALUE], RECORD | named(id, None)
    records = (cryptoki.read(session, each, names) for each in cryptoki.find(session, wanted))
    return {
        each[Attribute.LABEL]: int(each[Attribute.VALUE])
        for each in records
        if each.get(Attribute.VALUE, b"").isdigit()
    }
