"""PKCS#11's functions by their numbers in p11-kit's protocol, and answering a request."""

from collections.abc import Callable
from functools import partial

import cryptoframe as cf

from . import _protocol as wire
from ._client import ClientState, Session, Work
from ._log import warn
from ._protocol import CKR, CallError, code_of
from ._token import SLOT

Reply = Callable[[], bytes]
"""A reply that has to wait for the engine."""

# Each row has a call's number, the signatures of its request and its reply, and its function.
Calls = list[tuple[int, str, str, Callable[..., bytes | Work | None]]]
_GENERAL_CALLS: Calls = [
    (1, "ayyay", "", ClientState.initialize),
    (2, "", "", ClientState.finalize),
    (3, "", "vsusv", lambda client: client.token.library_info()),
    (4, "yfu", "au", lambda _client, _with_token, size: wire.ulong_array([SLOT], size)),
    (wire.STATS_NUMBER, "", "ay", lambda client: wire.byte_array(client.stats())),
]
_SLOT_CALLS: Calls = [
    (5, "u", "ssuvv", lambda client: client.token.slot_info()),
    (6, "u", "ssssuuuuuuuuuuuvvs", ClientState.get_token_info),
    (7, "ufu", "au", ClientState.get_mechanism_list),
    (8, "uu", "uuu", ClientState.get_mechanism_info),
    (10, "uu", "u", ClientState.open_session),
    (12, "u", "", ClientState.close_all_sessions),
]
_SESSION_CALLS: Calls = [
    (11, "u", "", Session.close),
    (13, "u", "uuuu", Session.get_info),
    (18, "uuay", "", Session.login),
    (19, "u", "", Session.logout),
    (20, "uaA", "u", Session.create_object),
    (22, "uu", "", Session.destroy_object),
    (23, "uu", "u", Session.get_object_size),
    (24, "uufA", "aAu", Session.get_attributes),
    (26, "uaA", "", Session.find_init),
    (27, "ufu", "au", Session.find),
    (28, "u", "", Session.find_final),
    (33, "uMu", "", partial(Session.init, use="decrypt")),
    (34, "uayfy", "ay", Session.decrypt),
    (37, "uM", "", partial(Session.init, use="digest")),
    (38, "uayfy", "ay", partial(Session.finish, use="digest")),
    (39, "uay", "", partial(Session.update, use="digest")),
    (41, "ufy", "ay", lambda session, buffer: session.finish(None, buffer, use="digest")),
    (42, "uMu", "", partial(Session.init, use="sign")),
    (43, "uayfy", "ay", partial(Session.finish, use="sign")),
    (44, "uay", "", partial(Session.update, use="sign")),
    (45, "ufy", "ay", lambda session, buffer: session.finish(None, buffer, use="sign")),
    (48, "uMu", "", partial(Session.init, use="verify")),
    (49, "uayay", "", Session.verify),
    (50, "uay", "", partial(Session.update, use="verify")),
    (51, "uay", "", lambda session, signature: session.verify(None, signature)),
    (64, "ufy", "ay", Session.generate_random),
    (67, "uu", "", Session.cancel),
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
    if str(error) and not isinstance(error, cf.InvalidSignature | cf.DecryptionFailed):
        warn(f"CKR_{code_of(error).name}: {error}")
    return wire.error(code_of(error))
