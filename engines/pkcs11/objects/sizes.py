"""The size of a secret key, on a token that leaves its CKA_VALUE_LEN at 0.

SoftHSM does that for an unwrapped key, and openCryptoki for an imported one. No other attribute can
hold the size, so it is kept in a data object whose label is the key's id.
"""

from contextlib import suppress

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass

from ..cryptoki import Attributes, CkMechanism, Cryptoki, CryptokiError, SessionHandle
from .attributes import named
from .order import KeyOrder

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


def is_missing(attributes: Attributes) -> bool:
    is_secret = attributes.get(Attribute.CLASS) == ObjectClass.SECRET_KEY
    return is_secret and not attributes.get(Attribute.VALUE_LEN)


def confirm(order: KeyOrder, session: SessionHandle, key: int) -> int:
    """Return the size in bytes that was ordered, having checked that an unwrapped key has it."""
    assert isinstance(order.spec, cf.AES | cf.HMACKey)
    size = order.spec.bits // 8
    if order.wrapped:
        # RFC 3394 carries whole blocks of 8 bytes. The others carry a value of any size.
        in_blocks = order.wrapped.mechanism.type == Mechanism.AES_KEY_WRAP
        if _measure(order, session, key, in_blocks) != (-(-size // 8) * 8 if in_blocks else size):
            raise cf.DecryptionFailed
    return size


def _measure(order: KeyOrder, session: SessionHandle, key: int, in_blocks: bool) -> int:
    """Return the size in bytes of a session copy, by the length of its wrapped form if possible.

    That is rounded up to 8 bytes, so an AES key must also work, which only the three sizes do.
    """
    cryptoki, is_aes = order.client.cryptoki, isinstance(order.spec, cf.AES)
    copy = _SCRATCH_KEY | {Attribute.EXTRACTABLE: True, Attribute.ENCRYPT: is_aes}
    copy[Attribute.KEY_TYPE] = KeyType.AES if is_aes else KeyType.GENERIC_SECRET
    wrapping: Attributes = {Attribute.VALUE_LEN: 32, Attribute.WRAP: True}
    made: list[int] = []
    try:
        with suppress(CryptokiError):
            if is_aes or in_blocks:
                generator = CkMechanism(Mechanism.AES_KEY_GEN)
                made.append(cryptoki.generate(session, generator, _SCRATCH_KEY | wrapping))
                made += order.place(session, key, [copy])
                if not in_blocks:
                    ecb, block = CkMechanism(Mechanism.AES_ECB), bytes(16)
                    cryptoki.single_part("C_Encrypt", ecb, block, 16, None, session, made[1])
                return len(cryptoki.wrap(session, CkMechanism(Mechanism.AES_KEY_WRAP), *made)) - 8
        # Only a copy that is not sensitive shows its length. The host never asks for its value.
        made += order.place(session, key, [copy | {Attribute.SENSITIVE: False}])
        return cryptoki.size_of(session, made[-1], Attribute.VALUE)
    finally:
        order.undo(session, made)


def record_of(id: bytes) -> Attributes:
    return RECORD | named(id.hex(), None)


def forget_if_unused(cryptoki: Cryptoki, session: SessionHandle, id: bytes) -> None:
    """Remove a size that was recorded for a key which a killed process did not get to store."""
    if not cryptoki.find(session, {Attribute.ID: id}):
        for number in cryptoki.find(session, record_of(id)):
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
