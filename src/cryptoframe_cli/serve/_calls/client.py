"""The state of one connection: its sessions and its login."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Self

from pkcs11 import Attribute

from .._algorithms.base import Operation
from .._protocol.codes import CKR, CallError
from .._token import SLOT, Token
from .._token.objects import TokenObject


class Client:
    def __init__(self, token: Token, stats: Callable[[], bytes]) -> None:
        self.token, self.stats = token, stats
        self.sessions: dict[int, Session] = {}
        self.session_handles = count(1)
        self.initialized = self.logged_in = False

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

    def can_see(self, found: TokenObject) -> bool:
        return self.logged_in or not found.attributes[Attribute.PRIVATE]


@dataclass
class Session:
    client: Client
    handle: int
    flags: int
    found: Iterator[int] | None = None
    operations: dict[str, Operation] = field(default_factory=dict)

    def operation(self, use: str) -> Operation:
        if use not in self.operations:
            raise CallError(CKR.OPERATION_NOT_INITIALIZED)
        return self.operations[use]
