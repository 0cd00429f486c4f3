"""One client and its sessions. Their methods are PKCS#11's functions."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count, islice
from typing import Self

import cryptoframe as cf
from pkcs11 import Attribute, ObjectClass

from . import _limits
from . import _protocol as wire
from ._mechanisms import Operation, begin_digest, prepare
from ._objects import TokenObject, session_key
from ._protocol import CKR, BufferSize, CallError, Template, WireMechanism
from ._token import SLOT, ServedToken

Audit = Callable[..., AbstractContextManager[None]]
"""`AuditLog.record`, for this client."""
Work = Callable[[], bytes | None]
"""The rest of a call. It waits for the engine and touches no session, so any thread may do it."""

HANDSHAKE = b"PRIVATE-GNOME-KEYRING-PKCS11-PROTOCOL-V-1"
_READ_WRITE, _SERIAL = 2, 4
_USER, _CONTEXT_SPECIFIC = 1, 2
_CANCEL_FLAGS = {"find": 0x40, "decrypt": 0x200, "digest": 0x400, "sign": 0x800, "verify": 0x2000}


class ClientState:
    def __init__(
        self, token: ServedToken, stats: Callable[[], bytes], audit: Audit | None = None
    ) -> None:
        self.token, self.stats = token, stats
        self.audit: Audit = audit or (lambda *_: nullcontext())
        self.sessions: dict[int, Session] = {}
        self.object_handles = count(1 << 31)  # far from the token's own
        self._session_handles = count(1)
        self.initialized = self.logged_in = self._wants_session_keys = False

    @property
    def mid_operation(self) -> bool:
        return any(session.operations for session in self.sessions.copy().values())

    def in_slot(self, slot: int) -> Self:
        if slot != SLOT:
            raise CallError(CKR.SLOT_ID_INVALID)
        return self

    def session(self, handle: int) -> "Session":
        if handle not in self.sessions:
            raise CallError(CKR.SESSION_HANDLE_INVALID)
        return self.sessions[handle]

    def session_keys(self) -> dict[int, TokenObject]:
        return {handle: key for each in self.sessions.values() for handle, key in each.keys.items()}

    def object(self, handle: int) -> TokenObject | None:
        return self.token.objects.get(handle) or self.session_keys().get(handle)

    def can_see(self, found: TokenObject) -> bool:
        return self.logged_in or not found.attributes[Attribute.PRIVATE]

    def initialize(self, handshake: bytes, _has_options: int, options: bytes) -> None:
        if handshake != HANDSHAKE:
            raise CallError(CKR.GENERAL_ERROR, "a client's handshake is not p11-kit's")
        if self.initialized:
            raise CallError(CKR.CRYPTOKI_ALREADY_INITIALIZED)
        self.initialized = True
        self._wants_session_keys = options.rstrip(b"\0") == b"session-keys"

    def finalize(self) -> None:
        self.initialized = False
        self.close_all_sessions()

    def get_token_info(self) -> bytes:
        read_write = sum(bool(each.flags & _READ_WRITE) for each in self.sessions.values())
        return self.token.info(len(self.sessions), read_write, self._wants_session_keys)

    def get_mechanism_list(self, buffer: BufferSize) -> bytes:
        if buffer is None:  # not between the call for the size and that for the list
            self.token.refresher.refresh()
        return wire.ulong_array(list(self.token.mechanisms), buffer)

    def get_mechanism_info(self, mechanism: int) -> bytes:
        if (info := self.token.mechanisms.get(mechanism)) is None:
            raise CallError(CKR.MECHANISM_INVALID)
        return info

    def open_session(self, flags: int) -> bytes:
        """Open even a read-write session, which pkcs11-tool needs. Writes are still refused."""
        if not flags & _SERIAL:
            raise CallError(CKR.SESSION_PARALLEL_NOT_SUPPORTED)
        if len(self.sessions) >= _limits.SESSIONS_PER_CLIENT:
            raise CallError(CKR.SESSION_COUNT, "a client has reached the limit on sessions")
        handle = next(self._session_handles)
        self.sessions[handle] = Session(self, handle, flags & (_SERIAL | _READ_WRITE))
        return wire.ulongs(handle)

    def close_all_sessions(self) -> None:
        self.sessions.clear()
        self.logged_in = False


class Session:
    def __init__(self, client: ClientState, handle: int, flags: int) -> None:
        self._client, self._handle, self.flags = client, handle, flags
        self.operations: dict[str, Operation] = {}
        self.keys: dict[int, TokenObject] = {}
        self._found: Iterator[int] | None = None
        self._audits: dict[str, Audit] = {}

    def close(self) -> None:
        del self._client.sessions[self._handle]
        self._client.logged_in &= bool(self._client.sessions)

    def get_info(self) -> bytes:
        state = (self.flags & _READ_WRITE) + self._client.logged_in  # the first four CKS_ values
        return wire.ulongs(SLOT, state, self.flags, 0)

    def cancel(self, flags: int) -> None:
        for use in [use for use in self.operations if flags & _CANCEL_FLAGS[use]]:
            del self.operations[use]
        if flags & _CANCEL_FLAGS["find"]:
            self._found = None

    def login(self, user: int, pin: bytes) -> None:
        """Log in. A token with no PIN accepts any PIN, because some programs always send one."""
        client = self._client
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

    def logout(self) -> None:
        if not self._client.logged_in:
            raise CallError(CKR.USER_NOT_LOGGED_IN)
        self._client.logged_in = False
        for each in self._client.sessions.values():
            each.cancel(~0)

    def get_attributes(self, handle: int, wanted: list[tuple[int, BufferSize]]) -> bytes:
        found = self._visible(handle)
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

    def get_object_size(self, handle: int) -> bytes:
        return wire.ulongs(sum(map(wire.size_of, self._visible(handle).attributes.values())))

    def create_object(self, template: Template | None) -> bytes:
        """Create a session public key, which OpenSSL's pkcs11-provider does to verify with one."""
        values = dict(template or ())
        if values.get(Attribute.CLASS) != ObjectClass.PUBLIC_KEY or values.get(Attribute.TOKEN):
            raise CallError(CKR.TOKEN_WRITE_PROTECTED)
        if len(self._client.session_keys()) >= _limits.SESSION_KEYS_PER_CLIENT:
            raise CallError(CKR.DEVICE_MEMORY, "a client has reached the limit on session keys")
        if sum(map(wire.size_of, values.values())) > _limits.SESSION_KEY_BYTES:
            raise CallError(CKR.ATTRIBUTE_VALUE_INVALID, "a client's public key is too large")
        self.keys[handle := next(self._client.object_handles)] = session_key(values)
        return wire.ulongs(handle)

    def destroy_object(self, handle: int) -> None:
        self._visible(handle)
        if not any(each.keys.pop(handle, None) for each in self._client.sessions.values()):
            raise CallError(CKR.TOKEN_WRITE_PROTECTED)

    def find_init(self, template: Template | None) -> None:
        if self._found is not None:
            raise CallError(CKR.OPERATION_ACTIVE)
        self._client.token.refresher.refresh()
        matches = [
            handle
            for handle, each in (self._client.token.objects | self._client.session_keys()).items()
            if template is not None
            and self._client.can_see(each)
            and all(each.attributes.get(attribute) == value for attribute, value in template)
        ]
        self._found = iter(matches)

    def find(self, buffer: BufferSize) -> bytes:
        if self._found is None:
            raise CallError(CKR.OPERATION_NOT_INITIALIZED)
        return wire.ulong_array(list(islice(self._found, buffer or 0)), buffer or 0)

    def find_final(self) -> None:
        self.find(0)
        self._found = None

    def init(self, mechanism: WireMechanism | None, key: int = 0, *, use: str) -> None:
        if mechanism is None:
            self.operations.pop(use, None)
        elif use in self.operations:
            raise CallError(CKR.OPERATION_ACTIVE)
        elif use == "digest":
            self.operations[use] = begin_digest(mechanism)
        elif (found := self._client.object(key)) is None or found.key is None:
            raise CallError(CKR.KEY_HANDLE_INVALID)
        elif not self._client.can_see(found):
            raise CallError(CKR.USER_NOT_LOGGED_IN)
        else:
            audit = self._audits[use] = partial(self._client.audit, use, found, mechanism.type)
            try:
                self.operations[use] = prepare(use, found, mechanism)()
            except (CallError, cf.Error):
                with audit() if isinstance(found.key, cf.PrivateKey) else nullcontext():
                    raise

    def update(self, data: bytes, *, use: str) -> None:
        try:
            self._operation(use).update(data)
        except CallError:
            self.operations.pop(use, None)
            raise

    def finish(self, data: bytes | None, buffer: BufferSize, *, use: str) -> bytes | Work:
        """End a signature or a digest. `data` is None in a Final call."""
        operation = self._operation(use)
        if buffer is None or buffer < operation.output_bytes:
            return wire.size_only(operation.output_bytes)
        self.operations.pop(use).check_ending(data)
        if use == "digest":
            return wire.byte_array(operation.digest(data))
        audit = self._audits[use]
        return lambda: wire.byte_array(_audited(audit, operation.sign, data))

    def verify(self, data: bytes | None, signature: bytes) -> Work:
        operation = self._operation("verify")
        self.operations.pop("verify").check_ending(data)
        return partial(operation.verify, data, signature)

    def decrypt(self, ciphertext: bytes, buffer: BufferSize) -> bytes | Work:
        operation = self._operation("decrypt")
        if buffer is None:
            return wire.size_only(operation.output_bytes)
        del self.operations["decrypt"]
        run = partial(_audited, self._audits["decrypt"], operation.decrypt, ciphertext)
        if buffer >= operation.output_bytes:
            return lambda: wire.byte_array(run())
        plaintext = run()  # done now, because its size decides whether the operation ends
        if buffer >= len(plaintext):
            return wire.byte_array(plaintext)
        self.operations["decrypt"] = operation
        return wire.size_only(len(plaintext))

    def generate_random(self, buffer: BufferSize) -> Work:
        if (size := buffer or 0) > _limits.MESSAGE_BYTES:
            raise CallError(CKR.ARGUMENTS_BAD, "a client asks for too much in one call")
        return lambda: wire.byte_array(self._client.token.random(size))

    def _operation(self, use: str) -> Operation:
        if use not in self.operations:
            raise CallError(CKR.OPERATION_NOT_INITIALIZED)
        return self.operations[use]

    def _visible(self, handle: int) -> TokenObject:
        found = self._client.object(handle)
        if found is None or not self._client.can_see(found):
            raise CallError(CKR.OBJECT_HANDLE_INVALID)
        return found


def _audited(audit: Audit, work: Callable[..., bytes], data: bytes | None) -> bytes:
    with audit():
        return work(data)
