"""The state of one connection: its sessions and its login."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from typing import Self

from pkcs11 import Attribute

from .._algorithms.base import Operation
from .._protocol.codes import CKR, CallError
from .._token import SLOT, ServedToken
from .._token.objects import TokenObject

Audit = Callable[..., AbstractContextManager[None]]
"""`AuditLog.record`, for this client."""


class ClientState:
    def __init__(
        self, token: ServedToken, stats: Callable[[], bytes], audit: Audit | None = None
    ) -> None:
        self.token, self.stats = token, stats
        self.audit: Audit = audit or (lambda *_: nullcontext())
        self.sessions: dict[int, Session] = {}
        self.session_handles = count(1)
        self.object_handles = count(1 << 31)  # far from the token's own
        self.initialized = self.logged_in = False
        self.wants_session_keys = False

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


@dataclass
class Session:
    client: ClientState
    handle: int
    flags: int
    found: Iterator[int] | None = None
    operations: dict[str, Operation] = field(default_factory=dict)
    keys: dict[int, TokenObject] = field(default_factory=dict)
    """The public keys that were created in it."""

    def operation(self, use: str) -> Operation:
        if use not in self.operations:
            raise CallError(CKR.OPERATION_NOT_INITIALIZED)
        return self.operations[use]
