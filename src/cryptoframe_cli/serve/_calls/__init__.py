"""PKCS#11's functions by their numbers in p11-kit's protocol, and answering a request."""

from collections.abc import Callable
from functools import partial

import cryptoframe as cf

from .._log import warn
from .._protocol import wire
from .._protocol.codes import CKR, CallError, call_error
from . import objects, operations, sessions
from .client import ClientState
from .operations import Work

Reply = Callable[[], bytes]
"""A reply that has to wait for the engine."""

# Each row has a call's number, the signatures of its request and its reply, and its function.
Calls = list[tuple[int, str, str, Callable[..., bytes | Work | None]]]
_GENERAL_CALLS: Calls = [
    (1, "ayyay", "", sessions.initialize),
    (2, "", "", sessions.finalize),
    (3, "", "vsusv", lambda client: client.token.library_info()),
    (4, "yfu", "au", sessions.get_slot_list),
    (wire.STATS_NUMBER, "", "ay", lambda client: wire.byte_array(client.stats())),
]
_SLOT_CALLS: Calls = [
    (5, "u", "ssuvv", lambda client: client.token.slot_info()),
    (6, "u", "ssssuuuuuuuuuuuvvs", sessions.get_token_info),
    (7, "ufu", "au", sessions.get_mechanism_list),
    (8, "uu", "uuu", sessions.get_mechanism_info),
    (10, "uu", "u", sessions.open_session),
    (12, "u", "", sessions.close_all_sessions),
]
_SESSION_CALLS: Calls = [
    (11, "u", "", sessions.close_session),
    (13, "u", "uuuu", sessions.get_session_info),
    (18, "uuay", "", sessions.login),
    (19, "u", "", sessions.logout),
    (20, "uaA", "u", objects.create),
    (22, "uu", "", objects.destroy),
    (23, "uu", "u", objects.get_size),
    (24, "uufA", "aAu", objects.get_attributes),
    (26, "uaA", "", objects.find_init),
    (27, "ufu", "au", objects.find),
    (28, "u", "", objects.find_final),
    (33, "uMu", "", partial(operations.init, "decrypt")),
    (34, "uayfy", "ay", operations.decrypt),
    (37, "uM", "", operations.digest_init),
    (38, "uayfy", "ay", partial(operations.finish, "digest")),
    (39, "uay", "", partial(operations.update, "digest")),
    (41, "ufy", "ay", lambda session, buffer: operations.finish("digest", session, None, buffer)),
    (42, "uMu", "", partial(operations.init, "sign")),
    (43, "uayfy", "ay", partial(operations.finish, "sign")),
    (44, "uay", "", partial(operations.update, "sign")),
    (45, "ufy", "ay", lambda session, buffer: operations.finish("sign", session, None, buffer)),
    (48, "uMu", "", partial(operations.init, "verify")),
    (49, "uayay", "", operations.verify),
    (50, "uay", "", partial(operations.update, "verify")),
    (51, "uay", "", lambda session, signature: operations.verify(session, None, signature)),
    (64, "ufy", "ay", operations.generate_random),
    (67, "uu", "", sessions.cancel),
]
CALLS = _GENERAL_CALLS + _SLOT_CALLS + _SESSION_CALLS
_SCOPES = (
    (_GENERAL_CALLS, None),
    (_SLOT_CALLS, ClientState.in_slot),
    (_SESSION_CALLS, ClientState.session),
)
_SERVED = {row[0]: (wire.Call(*row[:3]), row[3], scope) for rows, scope in _SCOPES for row in rows}
_WRITES = (
    *(9, 88, 14, 15),  # InitToken in two forms, InitPIN, SetPIN
    *(21, 25),  # CopyObject, SetAttributeValue
    *(58, 59, 61, 62, 89),  # GenerateKey, GenerateKeyPair, UnwrapKey, DeriveKey in two forms
)
_REFUSED = dict.fromkeys(_WRITES, CKR.TOKEN_WRITE_PROTECTED) | {63: CKR.RANDOM_SEED_NOT_SUPPORTED}


def answer(client: ClientState, request: bytes) -> bytes | Reply:
    """Return the reply, whatever the request holds. One thread at a time answers a client."""
    number = int.from_bytes(request[:4])
    if number not in _SERVED:
        return wire.error(_REFUSED.get(number, CKR.FUNCTION_NOT_SUPPORTED))
    call, function, scope = _SERVED[number]
    try:
        values = call.arguments(request)
        if not (client.initialized or number in (1, wire.STATS_NUMBER)):
            raise CallError(CKR.CRYPTOKI_NOT_INITIALIZED)
        subject, values = (scope(client, values[0]), values[1:]) if scope else (client, values)
        result = function(subject, *values)
    except (CallError, cf.Error) as error:
        return _failure(error)
    return partial(_finish, call, result) if callable(result) else call.reply_head + (result or b"")


def _finish(call: wire.Call, work: Work) -> bytes:
    try:
        return call.reply_head + (work() or b"")
    except (CallError, cf.Error) as error:
        return _failure(error)


def _failure(error: CallError | cf.Error) -> bytes:
    failure = call_error(error)
    if failure.reason:
        warn(f"CKR_{failure.code.name}: {failure.reason}")
    return wire.error(failure.code)
