"""The functions that sign, verify, decrypt, digest and draw random bytes."""

from collections.abc import Callable

import cryptoframe as cf

from .. import _limits
from .._algorithms.base import HASHES, Digest
from .._protocol.codes import CKR, CallError
from .._protocol.wire import BufferSize, WireMechanism, byte_array, size_only
from .._token.mechanisms import audit_names, prepare
from .client import Session

Work = Callable[[], bytes | None]
"""The rest of a call. It waits for the engine and touches no session, so any thread may do it."""


def init(use: str, session: Session, mechanism: WireMechanism | None, key: int) -> None:
    if mechanism is None:
        session.operations.pop(use, None)
        return
    if use in session.operations:
        raise CallError(CKR.OPERATION_ACTIVE)
    found = session.client.object(key)
    if found is None or found.key is None:
        raise CallError(CKR.KEY_HANDLE_INVALID)
    if not session.client.can_see(found):
        raise CallError(CKR.USER_NOT_LOGGED_IN)
    try:
        session.operations[use] = prepare(use, found, mechanism)()
    except (CallError, cf.Error):
        if isinstance(found.key, cf.PublicKey):
            raise
        with session.client.audit(use, audit_names(found, mechanism)):
            raise


def digest_init(session: Session, mechanism: WireMechanism | None) -> None:
    if mechanism is None:
        session.operations.pop("digest", None)
    elif "digest" in session.operations:
        raise CallError(CKR.OPERATION_ACTIVE)
    elif mechanism.type not in HASHES:
        raise CallError(CKR.MECHANISM_INVALID)
    elif mechanism.parameters:
        raise CallError(CKR.MECHANISM_PARAM_INVALID)
    else:
        session.operations["digest"] = Digest(None, HASHES[mechanism.type], None, {})


def update(use: str, session: Session, data: bytes) -> None:
    operation = session.operation(use)
    del session.operations[use]  # a failure ends the operation
    operation.update(data)
    session.operations[use] = operation


def finish(use: str, session: Session, data: bytes | None, buffer: BufferSize) -> bytes | Work:
    """End a signature or a digest. `data` is None in a Final call."""
    operation = session.operation(use)
    if buffer is None or buffer < operation.output_bytes:
        return size_only(operation.output_bytes)
    del session.operations[use]
    if isinstance(operation, Digest):
        return byte_array(operation.digest(data))

    def sign() -> bytes:
        with session.client.audit("sign", operation.names):
            return byte_array(operation.sign(data))

    return sign


def verify(session: Session, data: bytes | None, signature: bytes) -> Work:
    operation = session.operation("verify")
    del session.operations["verify"]
    if len(signature) != operation.output_bytes:
        raise CallError(CKR.SIGNATURE_LEN_RANGE)
    return lambda: operation.verify(data, signature)


def decrypt(session: Session, ciphertext: bytes, buffer: BufferSize) -> bytes | Work:
    operation = session.operation("decrypt")
    if buffer is None:
        return size_only(operation.output_bytes)
    del session.operations["decrypt"]

    def run() -> bytes:
        with session.client.audit("decrypt", operation.names):
            return operation.decrypt(ciphertext)

    if buffer >= operation.output_bytes:
        return lambda: byte_array(run())
    plaintext = run()  # done now, because its size decides whether the operation ends
    if buffer >= len(plaintext):
        return byte_array(plaintext)
    session.operations["decrypt"] = operation
    return size_only(len(plaintext))


def generate_random(session: Session, buffer: BufferSize) -> Work:
    if (size := buffer or 0) > _limits.MESSAGE_BYTES:
        raise CallError(CKR.ARGUMENTS_BAD, "a client asks for too much in one call")
    return lambda: byte_array(session.client.token.random(size))
