"""The operations of a key: their arguments and results, and how each reaches a provider."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any, Generic, TypeVar

from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from .._algorithms import family_of
from .._algorithms.aes import GCM, GCM_NONCE_BYTES, KWP
from .._algorithms.base import KeySpec, Mechanism, SecretKeySpec
from .._algorithms.rsa import OAEP
from .._errors import DecryptionFailed, InvalidInput, Unsupported
from .._util.arguments import MAX_CALL_BYTES, of_type
from ..provider import ProviderKey, Request
from . import aes_modes
from .key_state import KeyState, KeyTemplate, ProviderKeyState
from .signatures import SignedMessage

T = TypeVar("T")
R = TypeVar("R")

CREATION = ("generate", "import")


@dataclass(frozen=True, eq=False)
class Operation(Generic[T, R]):
    """A call that takes an input `T` and a mechanism, and returns `R`. Either may be None."""

    name: str
    """As in `Request.operation` and `stats`."""
    function: Callable[[ProviderKey, T, Any], R] | str
    """The function that does it with a provider's key, or the name of that key's own method."""
    input_name: str = "message"
    prehashed: bool = False
    streamed: bool = False
    checked: bool = False
    """Whether the host checks the device's signatures and verdicts."""
    each: "Operation[Any, Any] | None" = None
    """For a bulk operation: the operation on one item, which an engine without batches repeats."""

    def bind(self, key: ProviderKey, mechanism: Mechanism | None) -> Any:
        """Return the function of an input and a mechanism that does it with this key."""
        is_bare_gcm = isinstance(mechanism, GCM) and mechanism.nonce is None and not self.streamed
        function = self.name if is_bare_gcm and key.takes_bare_gcm else self.function
        return getattr(key, function) if isinstance(function, str) else MethodType(function, key)


@dataclass(frozen=True)
class WrappedKey:
    blob: bytes
    template: KeyTemplate
    public: PublicKeyTypes | None


def _screened(key: ProviderKey, ciphertext: bytes) -> bytes:
    """Return the ciphertext, unless it is too malformed to be given to a private key."""
    public = None if key.has_older_versions else key.public
    if not family_of(key.spec).input_check(key.spec, public)(ciphertext):
        raise DecryptionFailed
    return ciphertext


def _decrypt(key: ProviderKey, ciphertext: bytes, mechanism: Mechanism | None) -> bytes:
    if isinstance(key.spec, SecretKeySpec):
        return aes_modes.decrypt(key, ciphertext, mechanism)
    return key.decrypt(_screened(key, ciphertext), mechanism)


def _exchange(key: ProviderKey, peer: PublicKeyTypes, _: None) -> bytes:
    if not any(secret := key.exchange(peer)):  # Some tokens omit this check of RFC 7748.
        raise InvalidInput("the peer's key is a point of low order")
    return secret


def _wrap(key: ProviderKey, other: KeyState, mechanism: Mechanism | None) -> bytes:
    wrapped = of_type(other, ProviderKeyState, "key").provider_key
    if isinstance(mechanism, OAEP):
        return key.wrap_oaep(wrapped, mechanism)
    if not other.family.secret:
        return key.wrap_private(wrapped)
    return key.wrap_padded(wrapped) if mechanism == KWP() else key.wrap(wrapped)


def _unwrap(key: ProviderKey, wrapped: WrappedKey, mechanism: Mechanism | None) -> KeyState:
    blob, spec, options = wrapped.blob, wrapped.template.spec, wrapped.template.options
    if isinstance(mechanism, OAEP):
        made = key.unwrap_oaep(_screened(key, blob), spec, options, mechanism)
    elif not aes_modes.could_hold(blob, spec):
        raise DecryptionFailed
    elif family_of(spec).secret:
        made = (key.unwrap_padded if mechanism == KWP() else key.unwrap)(blob, spec, options)
    else:
        made = key.unwrap_private(blob, spec, options, wrapped.public)
    return ProviderKeyState.of(made)


AnyOperation = Operation[Any, Any]

SIGN = Operation[bytes, bytes]("sign", "sign", checked=True)
SIGN_DIGEST = replace(SIGN, function="sign_digest", prehashed=True)
SIGN_MANY = AnyOperation("sign", "sign_batch", checked=True, each=SIGN)
TRIAL_SIGN = replace(SIGN, checked=False)
"""This tests whether two halves belong together, so a wrong signature is not a device fault."""
VERIFY = Operation[SignedMessage, None](
    "verify", lambda key, pair, how: key.verify(pair[0], pair[1], how), checked=True
)
VERIFY_DIGEST = replace(
    VERIFY, function=lambda key, pair, how: key.verify_digest(*pair, how), prehashed=True
)
VERIFY_MANY = AnyOperation("verify", "verify_batch", checked=True, each=VERIFY)
ENCRYPT = Operation("encrypt", aes_modes.encrypt, "plaintext")
DECRYPT = Operation("decrypt", _decrypt, "ciphertext")
# A provider's cipher becomes a `Stream` on its way through the route.
ENCRYPTOR = AnyOperation("encrypt", aes_modes.encryptor, streamed=True)
DECRYPTOR = AnyOperation("decrypt", aes_modes.decryptor, streamed=True)
EXCHANGE = Operation("exchange", _exchange)
ENCAPSULATE = Operation[None, tuple[bytes, bytes]]("encapsulate", lambda key, *_: key.encapsulate())
DECAPSULATE = Operation[bytes, bytes](
    "decapsulate", lambda key, data, _: key.decapsulate(_screened(key, data)), "ciphertext"
)
WRAP = Operation("wrap", _wrap)
UNWRAP = Operation("unwrap", _unwrap)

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
"""Each method of a key, as `Engine.supports` and `Engine.explain` name it, with its operation."""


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
