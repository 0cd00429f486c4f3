"""One connection's view of the token: PKCS#11's calls, with its sessions and its login."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

import cryptoframe as cf
from pkcs11 import Attribute

from . import _limits, _wire
from ._codes import CKR, Refusal, refusal_for
from ._log import complain
from ._objects import TokenObject
from ._operations import Operation
from ._token import SLOT, Token
from ._wire import Call, Room, Value, WireMechanism, byte_array, size_only, ulong_array, ulongs

Work = Callable[[], bytes]
"""The rest of a call. It waits for the engine and touches no session, so any thread may do it."""

_HANDSHAKE = b"PRIVATE-GNOME-KEYRING-PKCS11-PROTOCOL-V-1"
_READ_WRITE, _SERIAL = 2, 4
_USER, _FOR_ONE_USE = 1, 2
_CANCEL_FLAGS = {"find": 0x40, "decrypt": 0x200, "sign": 0x800, "verify": 0x2000}


@dataclass
class Session:
    flags: int
    found: Iterator[int] | None = None
    operations: dict[str, Operation] = field(default_factory=dict)

    def operation(self, use: str) -> Operation:
        if (operation := self.operations.get(use)) is None:
            raise Refusal(CKR.OPERATION_NOT_INITIALIZED)
        return operation


class Client:
    """Call `answer` from one thread at a time."""

    def __init__(self, token: Token, stats: Callable[[], bytes]) -> None:
        self.sessions: dict[int, Session] = {}
        self._token, self._stats = token, stats
        self._handles = count(1)
        self._initialized = self._logged_in = False

    @property
    def mid_operation(self) -> bool:
        return any(session.operations for session in self.sessions.copy().values())

    def answer(self, request: bytes) -> bytes | Work:
        """The reply, whatever the request holds."""
        number = int.from_bytes(request[:4])
        if number not in _SERVED:
            return _wire.error(_REFUSED.get(number, CKR.FUNCTION_NOT_SUPPORTED))
        call, method = _SERVED[number]
        try:
            arguments = call.arguments(request)
            if not self._initialized and method not in (Client.initialize, Client.stats):
                raise Refusal(CKR.CRYPTOKI_NOT_INITIALIZED)
            result = method(self, *arguments)
        except (Refusal, cf.Error) as error:
            return _failure(error)
        return partial(_finish, call, result) if callable(result) else call.reply_head + result

    def stats(self) -> bytes:
        return byte_array(self._stats())

    def initialize(self, handshake: bytes, _has_options: int, _options: bytes) -> bytes:
        if handshake != _HANDSHAKE:
            raise Refusal(CKR.GENERAL_ERROR, "a client's handshake is not p11-kit's")
        if self._initialized:
            raise Refusal(CKR.CRYPTOKI_ALREADY_INITIALIZED)
        self._initialized = True
        return b""

    def finalize(self) -> bytes:
        self._initialized = False
        return self.close_all_sessions(SLOT)

    def get_info(self) -> bytes:
        return self._token.library_info()

    def get_slot_list(self, _with_token: int, room: Room) -> bytes:
        return ulong_array([SLOT], room)

    def get_slot_info(self, slot: int) -> bytes:
        return self._in(slot).slot_info()

    def get_token_info(self, slot: int) -> bytes:
        read_write = sum(bool(each.flags & _READ_WRITE) for each in self.sessions.values())
        return self._in(slot).info(len(self.sessions), read_write)

    def get_mechanism_list(self, slot: int, room: Room) -> bytes:
        return ulong_array(list(self._in(slot).mechanisms), room)

    def get_mechanism_info(self, slot: int, mechanism: int) -> bytes:
        if (info := self._in(slot).mechanisms.get(mechanism)) is None:
            raise Refusal(CKR.MECHANISM_INVALID)
        return info

    def open_session(self, slot: int, flags: int) -> bytes:
        """Even a read-write one, as pkcs11-tool asks for that to log in. Writes are refused."""
        self._in(slot)
        if not flags & _SERIAL:
            raise Refusal(CKR.SESSION_PARALLEL_NOT_SUPPORTED)
        if len(self.sessions) >= _limits.SESSIONS_PER_CLIENT:
            raise Refusal(CKR.SESSION_COUNT, "a client has as many sessions as one may")
        handle = next(self._handles)
        self.sessions[handle] = Session(flags & (_SERIAL | _READ_WRITE))
        return ulongs(handle)

    def close_session(self, handle: int) -> bytes:
        self._session(handle)
        del self.sessions[handle]
        self._logged_in &= bool(self.sessions)
        return b""

    def close_all_sessions(self, slot: int) -> bytes:
        self._in(slot)
        self.sessions.clear()
        self._logged_in = False
        return b""

    def get_session_info(self, handle: int) -> bytes:
        flags = self._session(handle).flags
        state = (flags & _READ_WRITE) + self._logged_in  # CKS_RO_PUBLIC_SESSION and the next three
        return ulongs(SLOT, state, flags, 0)

    def session_cancel(self, handle: int, flags: int) -> bytes:
        session = self._session(handle)
        for use in [use for use in session.operations if flags & _CANCEL_FLAGS[use]]:
            del session.operations[use]
        if flags & _CANCEL_FLAGS["find"]:
            session.found = None
        return b""

    def login(self, handle: int, user: int, pin: bytes) -> bytes:
        """A token with no PIN takes any, for the programs that always log in."""
        self._session(handle)
        if user != _USER:
            no_key_asks = user == _FOR_ONE_USE
            raise Refusal(CKR.OPERATION_NOT_INITIALIZED if no_key_asks else CKR.USER_TYPE_INVALID)
        if self._logged_in:
            raise Refusal(CKR.USER_ALREADY_LOGGED_IN)
        if self._token.pin:
            self._token.pin.check(pin)
        self._logged_in = True
        return b""

    def logout(self, handle: int) -> bytes:
        self._session(handle)
        if not self._logged_in:
            raise Refusal(CKR.USER_NOT_LOGGED_IN)
        self._logged_in = False
        for each in self.sessions:
            self.session_cancel(each, ~0)
        return b""

    def get_attribute_value(
        self, handle: int, target: int, wanted: list[tuple[int, Room]]
    ) -> bytes:
        self._session(handle)
        found = self._token.objects.get(target)
        if found is None or not self._sees(found):
            raise Refusal(CKR.OBJECT_HANDLE_INVALID)
        values, code, size = [], CKR.OK, 0
        for attribute, room in wanted:
            value = found.attributes.get(attribute)
            if attribute in found.secrets:
                code = CKR.ATTRIBUTE_SENSITIVE
            elif value is None:
                code = code or CKR.ATTRIBUTE_TYPE_INVALID
            elif room is not None and room < _wire.size_of(value):
                value, code = None, code or CKR.BUFFER_TOO_SMALL
            elif (size := size + _wire.size_of(value)) > _limits.MESSAGE_BYTES:
                raise Refusal(CKR.ARGUMENTS_BAD, "a client asks for too much in one call")
            values.append((attribute, value))
        return _wire.attributes(values) + ulongs(code)

    def find_objects_init(self, handle: int, template: list[tuple[int, Value]] | None) -> bytes:
        session = self._session(handle)
        if session.found is not None:
            raise Refusal(CKR.OPERATION_ACTIVE)
        matches = [
            number
            for number, each in self._token.objects.items()
            if template is not None
            and self._sees(each)
            and all(each.attributes.get(attribute) == value for attribute, value in template)
        ]
        session.found = iter(matches)
        return b""

    def find_objects(self, handle: int, room: Room) -> bytes:
        if (found := self._session(handle).found) is None:
            raise Refusal(CKR.OPERATION_NOT_INITIALIZED)
        return ulong_array(list(islice(found, room or 0)), room or 0)

    def find_objects_final(self, handle: int) -> bytes:
        self.find_objects(handle, 0)
        self.sessions[handle].found = None
        return b""

    def begin(self, handle: int, mechanism: WireMechanism | None, key: int, *, use: str) -> bytes:
        operations = self._session(handle).operations
        if mechanism is None:
            operations.pop(use, None)
            return b""
        if use in operations:
            raise Refusal(CKR.OPERATION_ACTIVE)
        found = self._token.objects.get(key)
        if found is None or found.key is None:
            raise Refusal(CKR.KEY_HANDLE_INVALID)
        if not self._sees(found):
            raise Refusal(CKR.USER_NOT_LOGGED_IN)
        operations[use] = self._token.begin(use, key, mechanism)
        return b""

    def update(self, handle: int, data: bytes, *, use: str) -> bytes:
        session = self._session(handle)
        operation = session.operation(use)
        if not operation.takes_parts:
            del session.operations[use]
            raise Refusal(CKR.FUNCTION_NOT_SUPPORTED)
        operation.update(data)
        return b""

    def sign(self, handle: int, data: bytes | None, room: Room) -> bytes | Work:
        session = self._session(handle)
        operation = session.operation("sign")
        if room is None or room < operation.output_bytes:
            return size_only(operation.output_bytes)
        del session.operations["sign"]
        return lambda: byte_array(operation.sign(data))

    def sign_final(self, handle: int, room: Room) -> bytes | Work:
        return self.sign(handle, None, room)

    def verify(self, handle: int, data: bytes | None, signature: bytes) -> Work:
        session = self._session(handle)
        operation = session.operation("verify")
        del session.operations["verify"]

        def work() -> bytes:
            operation.verify(data, signature)
            return b""

        return work

    def verify_final(self, handle: int, signature: bytes) -> Work:
        return self.verify(handle, None, signature)

    def decrypt(self, handle: int, ciphertext: bytes, room: Room) -> bytes | Work:
        session = self._session(handle)
        operation = session.operation("decrypt")
        if room is None:
            return size_only(operation.output_bytes)
        del session.operations["decrypt"]
        if room >= operation.output_bytes:
            return lambda: byte_array(operation.decrypt(ciphertext))
        plaintext = operation.decrypt(ciphertext)  # at once: its size decides whether this ends
        if room >= len(plaintext):
            return byte_array(plaintext)
        session.operations["decrypt"] = operation
        return size_only(len(plaintext))

    def generate_random(self, handle: int, room: Room) -> Work:
        self._session(handle)
        if (size := room or 0) > _limits.MESSAGE_BYTES:
            raise Refusal(CKR.ARGUMENTS_BAD, "a client asks for too much in one call")
        return lambda: byte_array(self._token.random(size))

    def _in(self, slot: int) -> Token:
        if slot != SLOT:
            raise Refusal(CKR.SLOT_ID_INVALID)
        return self._token

    def _session(self, handle: int) -> Session:
        if (session := self.sessions.get(handle)) is None:
            raise Refusal(CKR.SESSION_HANDLE_INVALID)
        return session

    def _sees(self, found: TokenObject) -> bool:
        return self._logged_in or not found.attributes[Attribute.PRIVATE]


def _finish(call: Call, work: Work) -> bytes:
    try:
        return call.reply_head + work()
    except (Refusal, cf.Error) as error:
        return _failure(error)


def _failure(error: Refusal | cf.Error) -> bytes:
    refusal = error if isinstance(error, Refusal) else refusal_for(error)
    if refusal.reason:
        complain(f"CKR_{refusal.code.name}: {refusal.reason}")
    return _wire.error(refusal.code)


# p11-kit's number for each call, the signatures of its request and its reply, and who answers.
CALLS: list[tuple[int, str, str, Callable[..., Any]]] = [
    (1, "ayyay", "", Client.initialize),
    (2, "", "", Client.finalize),
    (3, "", "vsusv", Client.get_info),
    (4, "yfu", "au", Client.get_slot_list),
    (5, "u", "ssuvv", Client.get_slot_info),
    (6, "u", "ssssuuuuuuuuuuuvvs", Client.get_token_info),
    (7, "ufu", "au", Client.get_mechanism_list),
    (8, "uu", "uuu", Client.get_mechanism_info),
    (10, "uu", "u", Client.open_session),
    (11, "u", "", Client.close_session),
    (12, "u", "", Client.close_all_sessions),
    (13, "u", "uuuu", Client.get_session_info),
    (18, "uuay", "", Client.login),
    (19, "u", "", Client.logout),
    (24, "uufA", "aAu", Client.get_attribute_value),
    (26, "uaA", "", Client.find_objects_init),
    (27, "ufu", "au", Client.find_objects),
    (28, "u", "", Client.find_objects_final),
    (33, "uMu", "", partial(Client.begin, use="decrypt")),
    (34, "uayfy", "ay", Client.decrypt),
    (42, "uMu", "", partial(Client.begin, use="sign")),
    (43, "uayfy", "ay", Client.sign),
    (44, "uay", "", partial(Client.update, use="sign")),
    (45, "ufy", "ay", Client.sign_final),
    (48, "uMu", "", partial(Client.begin, use="verify")),
    (49, "uayay", "", Client.verify),
    (50, "uay", "", partial(Client.update, use="verify")),
    (51, "uay", "", Client.verify_final),
    (64, "ufy", "ay", Client.generate_random),
    (67, "uu", "", Client.session_cancel),
    (_wire.STATS_NUMBER, "", "ay", Client.stats),
]
_SERVED = {number: (_wire.call(number, takes, gives), by) for number, takes, gives, by in CALLS}
_WRITES = (
    *(9, 88, 14, 15),  # InitToken in two forms, InitPIN, SetPIN
    *(20, 21, 22, 25),  # CreateObject, CopyObject, DestroyObject, SetAttributeValue
    *(58, 59, 61, 62, 89),  # GenerateKey, GenerateKeyPair, UnwrapKey, DeriveKey in two forms
)
_REFUSED = dict.fromkeys(_WRITES, CKR.TOKEN_WRITE_PROTECTED) | {63: CKR.RANDOM_SEED_NOT_SUPPORTED}
