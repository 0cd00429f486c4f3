"""The size of a secret key, on a token that leaves its CKA_VALUE_LEN at 0.

SoftHSM does that for an unwrapped key, and openCryptoki for an imported one. No other attribute can
hold the size, so it is kept in a data object whose label is the key's id.
"""

from collections.abc import Callable
from contextlib import suppress

from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass

from ..cryptoki import Attributes, CkMechanism, Cryptoki, CryptokiError, SessionHandle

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


def record(cryptoki: Cryptoki, session: SessionHandle, id: bytes, size: int) -> None:
    forget(cryptoki, session, id)
    value: Attributes = {
        Attribute.LABEL: id.hex(),
        Attribute.PRIVATE: True,
        Attribute.VALUE: b"%d" % size,
    }
    cryptoki.create(session, {**RECORD, **value})


def forget(cryptoki: Cryptoki, session: SessionHandle, id: bytes) -> None:
    for number in cryptoki.find(session, {**RECORD, Attribute.LABEL: id.hex()}):
        cryptoki.destroy(session, number)


def recorded(cryptoki: Cryptoki, session: SessionHandle) -> dict[str, int]:
    """Return the sizes, by the keys' ids in hexadecimal."""
    names = [Attribute.LABEL, Attribute.VALUE]
    records = (cryptoki.read(session, each, names) for each in cryptoki.find(session, RECORD))
    return {
        each[Attribute.LABEL]: int(each[Attribute.VALUE])
        for each in records
        if each.get(Attribute.VALUE, b"").isdigit()
    }
