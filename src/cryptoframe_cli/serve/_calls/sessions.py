"""The functions for the library, the slot, sessions and logging in."""

from .. import _limits
from .._protocol.codes import CKR, CallError
from .._protocol.wire import BufferSize, ulong_array, ulongs
from .._token import SLOT
from .client import ClientState, Session

HANDSHAKE = b"PRIVATE-GNOME-KEYRING-PKCS11-PROTOCOL-V-1"
_READ_WRITE, _SERIAL = 2, 4
_USER, _CONTEXT_SPECIFIC = 1, 2
_CANCEL_FLAGS = {"find": 0x40, "decrypt": 0x200, "digest": 0x400, "sign": 0x800, "verify": 0x2000}


def initialize(client: ClientState, handshake: bytes, _has_options: int, options: bytes) -> None:
    if handshake != HANDSHAKE:
        raise CallError(CKR.GENERAL_ERROR, "a client's handshake is not p11-kit's")
    if client.initialized:
        raise CallError(CKR.CRYPTOKI_ALREADY_INITIALIZED)
    client.initialized = True
    client.wants_session_keys = options.rstrip(b"\0") == b"session-keys"


def finalize(client: ClientState) -> None:
    client.initialized = False
    close_all_sessions(client)


def get_slot_list(_client: ClientState, _with_token: int, buffer: BufferSize) -> bytes:
    return ulong_array([SLOT], buffer)


def get_token_info(client: ClientState) -> bytes:
    read_write = sum(bool(each.flags & _READ_WRITE) for each in client.sessions.values())
    return client.token.info(len(client.sessions), read_write, client.wants_session_keys)


def get_mechanism_list(client: ClientState, buffer: BufferSize) -> bytes:
    if buffer is None:  # not between the call for the size and that for the list
        client.token.refresher.refresh()
    return ulong_array(list(client.token.mechanisms), buffer)


def get_mechanism_info(client: ClientState, mechanism: int) -> bytes:
    if (info := client.token.mechanisms.get(mechanism)) is None:
        raise CallError(CKR.MECHANISM_INVALID)
    return info


def open_session(client: ClientState, flags: int) -> bytes:
    """Open even a read-write session, which pkcs11-tool needs to log in. Writes are refused."""
    if not flags & _SERIAL:
        raise CallError(CKR.SESSION_PARALLEL_NOT_SUPPORTED)
    if len(client.sessions) >= _limits.SESSIONS_PER_CLIENT:
        raise CallError(CKR.SESSION_COUNT, "a client has reached the limit on sessions")
    handle = next(client.session_handles)
    client.sessions[handle] = Session(client, handle, flags & (_SERIAL | _READ_WRITE))
    return ulongs(handle)


def close_session(session: Session) -> None:
    del session.client.sessions[session.handle]
    session.client.logged_in &= bool(session.client.sessions)


def close_all_sessions(client: ClientState) -> None:
    client.sessions.clear()
    client.logged_in = False


def get_session_info(session: Session) -> bytes:
    state = (session.flags & _READ_WRITE) + session.client.logged_in  # the first four CKS_ values
    return ulongs(SLOT, state, session.flags, 0)


def cancel(session: Session, flags: int) -> None:
    for use in [use for use in session.operations if flags & _CANCEL_FLAGS[use]]:
        del session.operations[use]
    if flags & _CANCEL_FLAGS["find"]:
        session.found = None


def login(session: Session, user: int, pin: bytes) -> None:
    """Log in. A token with no PIN accepts any PIN, because some programs always send one."""
    client = session.client
    if user == _CONTEXT_SPECIFIC:  # no key here asks for it
        raise CallError(CKR.OPERATION_NOT_INITIALIZED)
    if user != _USER:
        raise CallError(CKR.USER_TYPE_INVALID)
    if client.logged_in:
        raise CallError(CKR.USER_ALREADY_LOGGED_IN)
    if client.token.pin:
        with client.audit("login"):
            client.token.pin.check(pin)
    client.logged_in = True


def logout(session: Session) -> None:
    if not session.client.logged_in:
        raise CallError(CKR.USER_NOT_LOGGED_IN)
    session.client.logged_in = False
    for each in session.client.sessions.values():
        cancel(each, ~0)
