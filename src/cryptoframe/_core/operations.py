"""The operations of a key: their arguments and results, and how each reaches a provider."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import MethodType
from typing import Any, Generic, TypeVar, TypeVarTuple

from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from .._algorithms import family_of
from .._algorithms.aes import GCM, GCM_NONCE_BYTES, KWP
from .._algorithms.base import KeySpec, Mechanism
from .._algorithms.rsa import OAEP
from .._errors import DecryptionFailed, Unsupported
from .._util.arguments import MAX_CALL_BYTES, of_type
from ..provider import Request
from . import aes_modes
from .key_state import KeyState, KeyTemplate, ProviderKeyState
from .signatures import SignedMessage

R = TypeVar("R")
Args = TypeVarTuple("Args")

CREATION = ("generate", "import")


@dataclass(frozen=True, eq=False)
class Operation(Generic[R, *Args]):
    """A call that takes `Args` and returns `R`."""

    name: str
    """As in `Request.operation` and `stats`."""
    function: Callable[[ProviderKeyState], Callable[[*Args], R]]
    """Returns the function that does it with a provider's key."""
    prehashed: bool = False
    streamed: bool = False
    checked: bool = False
    """Whether the host checks the device's signatures and verdicts."""
    each: Operation[Any, *tuple[Any, ...]] | None = None
    """For a bulk operation: the operation on one item, which an engine without batches repeats."""
    data_position: int = 0
    """Which argument's size decides what a call costs."""


@dataclass(frozen=True)
class WrappedKey:
    blob: bytes
    template: KeyTemplate
    public: PublicKeyTypes | None


def _encrypt(key: ProviderKeyState) -> Callable[[bytes, Mechanism | None], bytes]:
    if key.family.secret:
        return MethodType(aes_modes.encrypt, key.provider_key)
    return key.provider_key.encrypt


def _decrypt(key: ProviderKeyState) -> Callable[[bytes, Mechanism | None], bytes]:
    if key.family.secret:
        return MethodType(aes_modes.decrypt, key.provider_key)
    return _screened(key, key.provider_key.decrypt)


def _screened(key: ProviderKeyState, decrypt: Callable[..., R]) -> Callable[..., R]:
    """Keep malformed ciphertexts from a function that uses the private key."""
    is_well_formed = key.family.input_check(key.spec, key.public)

    def screened(ciphertext: bytes, *arguments: object) -> R:
        if not is_well_formed(ciphertext):
            raise DecryptionFailed
        return decrypt(ciphertext, *arguments)

    return screened


def _wrap(key: ProviderKeyState, other: KeyState, mechanism: Mechanism | None) -> bytes:
    wrapping, wrapped = key.provider_key, of_type(other, ProviderKeyState, "key").provider_key
    if isinstance(mechanism, OAEP):
        return wrapping.wrap_oaep(wrapped, mechanism)
    if not other.family.secret:
        return wrapping.wrap_private(wrapped)
    return wrapping.wrap_padded(wrapped) if mechanism == KWP() else wrapping.wrap(wrapped)


def _unwrap(key: ProviderKeyState, wrapped: WrappedKey, mechanism: Mechanism | None) -> KeyState:
    blob, spec, options = wrapped.blob, wrapped.template.spec, wrapped.template.options
    if isinstance(mechanism, OAEP):
        made = _screened(key, key.provider_key.unwrap_oaep)(blob, spec, options, mechanism)
    elif not aes_modes.could_hold(blob, spec):
        raise DecryptionFailed
    elif not family_of(spec).secret:
        made = key.provider_key.unwrap_private(blob, spec, options, wrapped.public)
    elif mechanism == KWP():
        made = key.provider_key.unwrap_padded(blob, spec, options)
    else:
        made = key.provider_key.unwrap(blob, spec, options)
    return ProviderKeyState.of(made)


# The host does not check this signature, which tests whether two halves belong together.
TRIAL_SIGN = Operation[bytes, bytes, Mechanism | None]("sign", lambda key: key.provider_key.sign)
SIGN = replace(TRIAL_SIGN, checked=True)
SIGN_DIGEST = replace(SIGN, function=lambda key: key.provider_key.sign_digest, prehashed=True)
SIGN_MANY = Operation[list[bytes], list[bytes], Mechanism | None](
    "sign", lambda key: key.provider_key.sign_batch, checked=True, each=SIGN
)
VERIFY = Operation[None, bytes, bytes, Mechanism | None](
    "verify", lambda key: key.provider_key.verify, checked=True, data_position=1
)
VERIFY_DIGEST = replace(VERIFY, function=lambda key: key.provider_key.verify_digest, prehashed=True)
VERIFY_MANY = Operation[list[bool], list[SignedMessage], Mechanism | None](
    "verify", lambda key: key.provider_key.verify_batch, checked=True, each=VERIFY
)
ENCRYPT = Operation("encrypt", _encrypt)
DECRYPT = Operation("decrypt", _decrypt)
# A provider's cipher becomes a `Stream` on its way through the route.
ENCRYPTOR = Operation[Any, Mechanism | None](
    "encrypt", lambda key: MethodType(aes_modes.encryptor, key.provider_key), streamed=True
)
DECRYPTOR = Operation[Any, Mechanism | None](
    "decrypt", lambda key: MethodType(aes_modes.decryptor, key.provider_key), streamed=True
)
EXCHANGE = Operation[bytes, PublicKeyTypes]("exchange", lambda key: key.provider_key.exchange)
ENCAPSULATE = Operation[tuple[bytes, bytes]](
    "encapsulate", lambda key: key.provider_key.encapsulate
)
DECAPSULATE = Operation[bytes, bytes](
    "decapsulate", lambda key: _screened(key, key.provider_key.decapsulate)
)
WRAP = Operation[bytes, KeyState, Mechanism | None]("wrap", lambda key: partial(_wrap, key))
UNWRAP = Operation[KeyState, WrappedKey, Any]("unwrap", lambda key: partial(_unwrap, key))

AnyOperation = Operation[Any, *tuple[Any, ...]]

_SINGLE = SIGN, VERIFY, ENCRYPT, DECRYPT, EXCHANGE, ENCAPSULATE, DECAPSULATE, WRAP, UNWRAP
BY_METHOD: dict[str, AnyOperation] = {
    **{operation.name: operation for operation in _SINGLE},
    "sign_digest": SIGN_DIGEST,
    "sign_many": SIGN_MANY,
    "sign_async": SIGN_MANY,
    "verify_digest": VERIFY_DIGEST,
    "verify_many": VERIFY_MANY,
    "verify_async": VERIFY_MANY,
    "encrypt_async": ENCRYPT,
    "encryptor": ENCRYPTOR,
    "decrypt_async": DECRYPT,
    "decryptor": DECRYPTOR,
}
"""The names by which `Engine.supports` and `Engine.explain` know them."""


def choose_mechanism(name: str, spec: KeySpec, given: Mechanism | None) -> Mechanism | None:
    """Return the mechanism with its defaults filled in, or raise if it does not fit the key."""
    if given is not None:
        of_type(given, Mechanism, "mechanism")
    family = family_of(spec)
    choices = () if name in CREATION else family.operations.get(name)
    if choices is None:
        raise Unsupported(f"{spec} keys cannot {name}; they {', '.join(family.operations)}")
    if given is not None and type(given) not in (types := family.mechanism_types(name)):
        names = " or ".join(each.__name__ for each in types) or "no mechanism"
        raise Unsupported(f"{spec} keys {name} with {names}, not {type(given).__name__}")
    return family.complete(spec, given or choices[0]()) if choices else given


def key_request(operation: AnyOperation, spec: KeySpec, given: Mechanism | None) -> Request:
    """Return what an engine is asked before the operation."""
    family, name = family_of(spec), operation.name
    mechanism = choose_mechanism(name, spec, given)
    if operation.streamed and not family.streams:
        raise Unsupported(f"{spec} keys do not stream", hint=f"use {name}()")
    is_gcm = isinstance(mechanism, GCM)
    return Request(
        operation=name,
        spec=spec,
        mechanism=mechanism,
        prehashed=operation.prehashed,
        # A GCM decryptor gathers its message, so the provider sees a single call.
        streamed=operation.streamed and not (is_gcm and name == "decrypt"),
        any_nonce=operation is ENCRYPT and isinstance(mechanism, GCM) and mechanism.nonce is None,
    )


def as_provider_sees(request: Request) -> Request:
    """Give GCM an example of the nonce that will be drawn, since providers always get one."""
    if isinstance(request.mechanism, GCM) and request.mechanism.nonce is None:
        return replace(request, mechanism=GCM(nonce=bytes(GCM_NONCE_BYTES)))
    return request


def max_bytes(request: Request) -> int:
    """Return the most data that one call may have."""
    if request.operation == "encrypt":
        limit = family_of(request.spec).plaintext_limit(request.spec, request.mechanism)
        return MAX_CALL_BYTES if limit is None else limit
    return aes_modes.MAX_CIPHERTEXT_BYTES if request.operation == "decrypt" else MAX_CALL_BYTES


def require_digests(spec: KeySpec, name: str) -> None:
    if not family_of(spec).signs_digests:
        raise Unsupported(f"{spec} keys work on whole messages", hint=f"use {name}()")


def describe(request: Request) -> str:
    """Describe the request for a message that begins with "cannot"."""
    how = f" with {request.mechanism._describe()}" if request.mechanism else ""
    return f"{request.operation} {request.spec}{how}"


def algorithm_of(request: Request) -> str:
    return family_of(request.spec).algorithm(request.spec, request.operation, request.mechanism)
