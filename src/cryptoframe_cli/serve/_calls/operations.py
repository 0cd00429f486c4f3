"""The functions that use the engine."""

from collections.abc import Callable

from .. import _limits
from .._protocol.codes import CKR, CallError
from .._protocol.wire import BufferSize, WireMechanism, byte_array, size_only
from .client import Session

Work = Callable[[], bytes | None]
"""The rest of a call. It waits for the engine and touches no session, so any thread may do it."""


def init(use: str, session: Session, mechanism: WireMechanism | None, key: int) -> None:
    if mechanism is None:
        session.operations.pop(use, None)
        return
    if use in session.operations:
        raise CallError(CKR.OPERATION_ACTIVE)
    found = session.client.token.objects.get(key)
    if found is None or found.key is None:
        raise CallError(CKR.KEY_HANDLE_INVALID)
    if not session.client.can_see(found):
        raise CallError(CKR.USER_NOT_LOGGED_IN)
    session.operations[use] = session.client.token.begin(use, key, mechanism)


def update(use: str, session: Session, data: bytes) -> None:
    operation = session.operation(use)
    del session.operations[use]  # a failure ends the operation
    operation.update(data)
    session.operations[use] = operation


def sign(session: Session, data: bytes | None, buffer: BufferSize) -> bytes | Work:
    operation = session.operation("sign")
    if buffer is None or buffer < operation.output_bytes:
        return size_only(operation.output_bytes)
    del session.operations["sign"]
    return lambda: byte_array(operation.sign(data))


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
    if buffer >= operation.output_bytes:
        return lambda: byte_array(operation.decrypt(ciphertext))
    plaintext = operation.decrypt(ciphertext)  # at once, as its size decides whether this ends
    if buffer >= len(plaintext):
        return byte_array(plaintext)
    session.operations["decrypt"] = operation
    return size_only(len(plaintext))


def generate_random(session: Session, buffer: BufferSize) -> Work:
    if (size := buffer or 0) > _limits.MESSAGE_BYTES:
        raise CallError(CKR.ARGUMENTS_BAD, "a client asks for too much in one call")
    return lambda: byte_array(session.client.token.random(size))
