"""The functions that find and read objects."""

from itertools import islice

from .. import _limits
from .._protocol import wire
from .._protocol.codes import CKR, CallError
from .._protocol.wire import BufferSize, Template
from .client import Session


def get_attributes(session: Session, handle: int, wanted: list[tuple[int, BufferSize]]) -> bytes:
    found = session.client.token.objects.get(handle)
    if found is None or not session.client.can_see(found):
        raise CallError(CKR.OBJECT_HANDLE_INVALID)
    values, code, size = [], CKR.OK, 0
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


def find_init(session: Session, template: Template | None) -> None:
    if session.found is not None:
        raise CallError(CKR.OPERATION_ACTIVE)
    matches = [
        handle
        for handle, each in session.client.token.objects.items()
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
