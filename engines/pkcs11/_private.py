"""The calls that use a private key, on a session whose `key` it is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cryptoframe as cf
from pkcs11 import KDF, Attribute, KeyType, Mechanism, MechanismFlag

from .._common.encodings import byte_length
from ._access import Access
from ._attributes import public_value
from ._binding import Operation
from ._connection import Session
from ._mechanisms import EXCHANGES


@dataclass(frozen=True, repr=False)
class Consent:
    """The PIN for one use of a key with CKA_ALWAYS_AUTHENTICATE."""

    access: Access
    pin: bytes | None

    @staticmethod
    def ask(access: Access) -> Consent:
        """Call outside every gate."""
        return Consent(access, access.credentials.pin(access.token.flags))

    def give(self, session: Session, operation: Operation) -> None:
        """Call between the operation's Init and its data."""
        token, final_try = self.access.token, self.access.credentials.allow_final_try
        session.soiled, session.abandoned = True, operation  # in case the login fails
        with token.logging_in:
            token.login.perform(session, self.pin, final_try, for_one_use=True)
        session.soiled, session.abandoned = False, None


def perform(
    name: str,
    mechanism: Mechanism,
    parameters: bytes | None,
    data: bytes,
    consent: Consent | None,
    session: Session,
) -> bytes:
    """`name` is Sign or Decrypt."""
    operation = session.begin(name, mechanism, parameters)
    if consent:
        consent.give(session, operation)
    return operation.process(data)


def exchange(spec: cf.EC | cf.DH, peer: Any, session: Session) -> bytes:
    """A token gives a shared secret only as a new key, which is read and removed."""
    value, size = public_value(spec, peer), byte_length(spec.bits)
    secret = session.key.derive_key(
        KeyType.GENERIC_SECRET,
        8 * size,
        mechanism=EXCHANGES[type(spec)],
        mechanism_param=(KDF.NULL, None, value) if isinstance(spec, cf.EC) else value,
        capabilities=MechanismFlag(0),
        template={
            Attribute.PRIVATE: False,
            Attribute.SENSITIVE: False,
            Attribute.EXTRACTABLE: True,
        },
    )
    try:
        return bytes(secret[Attribute.VALUE]).rjust(size, b"\0")
    finally:
        secret.destroy()
