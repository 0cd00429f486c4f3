"""The functions that find and read objects, and that create and destroy session public keys."""

from itertools import islice

from pkcs11 import Attribute, ObjectClass

from .. import _limits
from .._protocol import wire
from .._protocol.codes import CKR, CallError
from .._protocol.wire import BufferSize, Template
from .._token.objects import TokenObject, session_key
from .client import Session


def get_attributes(session: Session, handle: int, wanted: list[tuple[int, BufferSize]]) -> bytes:
    found = _visible(session, handle)
    values, code, size = [], 0, 0  # 0 is CKR_OK
    for attribute, buffer in wanted:
        value = found.attributes.get(attribute)
        if attribute in found.secrets:
            code = CKR.ATTRIBUTE_SENSITIVE
        elif value is None:
            code = code or CKR.ATTRIBUTE_TYPE_INVALID
        elif buffer is not None and buffer < wire.size_of(value):
            value, code = None, code or CKR.BUFFER_TOO_SMALL
        elif (size := size + wire.size_of(value)) > _limits.MESSAGE_BYTES:
            raise CallError(CKR.ARGUMENTS_BAD, "a client asks for too much in one call")
        values.append((attribute, value))
    return wire.attributes(values) + wire.ulongs(code)


def get_size(session: Session, handle: int) -> bytes:
    return wire.ulongs(sum(map(wire.size_of, _visible(session, handle).attributes.values())))


def create(session: Session, template: Template | None) -> bytes:
    """Create a session public key, which OpenSSL's pkcs11-provider does to verify with one."""
    values = dict(template or ())
    if values.get(Attribute.CLASS) != ObjectClass.PUBLIC_KEY or values.get(Attribute.TOKEN):
        raise CallError(CKR.TOKEN_WRITE_PROTECTED)
    if len(session.client.session_keys()) >= _limits.SESSION_KEYS_PER_CLIENT:
        raise CallError(CKR.DEVICE_MEMORY, "a client has reached the limit on session keys")
    if sum(map(wire.size_of, values.values())) > _limits.SESSION_KEY_BYTES:
        raise CallError(CKR.ATTRIBUTE_VALUE_INVALID, "a client's public key is too large")
    created, handle = session_key(values), next(session.client.object_handles)
    session.keys[handle] = created
    return wire.ulongs(handle)


def destroy(session: Session, handle: int) -> None:
    _visible(session, handle)
    if not any(each.keys.pop(handle, None) for each in session.client.sessions.values()):
        raise CallError(CKR.TOKEN_WRITE_PROTECTED)


def find_init(session: Session, template: Template | None) -> None:
    if session.found is not None:
        raise CallError(CKR.OPERATION_ACTIVE)
    session.client.token.refresher.refresh()
    matches = [
        handle
        for handle, each in (session.client.token.objects | session.client.session_keys()).items()
        if template is not None
        and session.client.can_see(each)
        and all(each.attributes.get(attribute) == value for attribute, value in template)
    ]
    session.found = iter(matches)


def find(session: Session, buffer: BufferSize) -> bytes:
    if session.found is None:
        raise CallError(CKR.OPERATION_NOT_INITIALIZED)
    return wire.ulong_array(list(islice(session.found, buffer or 0)), buffer or 0)


def find_final(session: Session) -> None:
    find(session, 0)
    session.found = None


def _visible(session: Session, handle: int) -> TokenObject:
    found = session.client.object(handle)
    if found is None or not session.client.can_see(found):
        raise CallError(CKR.OBJECT_HANDLE_INVALID)
    return found
