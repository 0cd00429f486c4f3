"""What may be asked of any engine: which mechanisms fit which keys, the defaults, what is weak."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ._algorithms import FAMILIES
from ._algorithms.aes import AES, BLOCK_BYTES, CBC, CTR, GCM, GCM_NONCE_BYTES
from ._algorithms.dh import DH
from ._algorithms.dsa import DSA, DSS
from ._algorithms.ec import EC, ECDSA
from ._algorithms.edwards import Ed25519
from ._algorithms.hmac import HMAC, HMACKey
from ._algorithms.rsa import OAEP, PSS, RSA, PKCS1v15
from ._algorithms.values import DIGEST_BYTES, KeySpec, Mechanism
from ._errors import Unsupported
from ._util.arguments import of_type
from .provider import ProviderKey, Request

_Choices = tuple[type[Mechanism], ...]

# What each kind of key does, and under which mechanisms. The first is the default.
USES = {kind: family.operations for kind, family in FAMILIES.items()}
_PREHASHED = {"sign_digest": "sign", "verify_digest": "verify"}
_STREAMED = {"encryptor": "encrypt", "decryptor": "decrypt"}
_BULK = {"sign_many": "sign"}
CREATION = ("generate", "import")
OPERATIONS = (
    *CREATION,
    *dict.fromkeys(operation for uses in USES.values() for operation in uses),
    *_PREHASHED,
    *_STREAMED,
)

_CURVE_HASHES = {256: "sha256", 384: "sha384", 521: "sha512"}
_DIGEST_INFO_BYTES = {"sha1": 35, "sha224": 47, "sha256": 51, "sha384": 67, "sha512": 83}
_PKCS1_PADDING_BYTES = 11


def implied_operations(spec: KeySpec, mechanism: Mechanism | None) -> list[str]:
    """What `supports` asks about when it is given no operation; one yes is enough."""
    uses = USES[type(spec)]
    if mechanism is None:
        return [*CREATION, *uses]
    return [operation for operation, choices in uses.items() if type(mechanism) in choices][:1]


def public_operation(mechanism: Mechanism | None) -> str:
    return "encrypt" if isinstance(mechanism, OAEP) else "verify"


def request(
    method: str, spec: KeySpec, mechanism: Mechanism | None, key: ProviderKey | None = None
) -> Request:
    """What to ask a provider for a call of `method`, with the defaults filled in."""
    if mechanism is not None:
        of_type(mechanism, Mechanism, "mechanism")
    operation = _PREHASHED.get(method) or _STREAMED.get(method) or _BULK.get(method, method)
    choices = () if operation in CREATION else USES[type(spec)].get(operation)
    if choices is None:
        raise Unsupported(f"{spec} keys cannot {operation}; they {', '.join(USES[type(spec)])}")
    if mechanism is None and choices:
        mechanism = choices[0]()
    if mechanism is not None and type(mechanism) not in choices:
        names = " or ".join(choice.__name__ for choice in choices) or "no mechanism"
        raise Unsupported(f"{spec} keys {operation} with {names}, not {type(mechanism).__name__}")
    if method in _PREHASHED and not isinstance(spec, RSA | DSA | EC):
        raise Unsupported(f"{spec} keys work on whole messages; use {operation}()")
    if method in _STREAMED and not isinstance(spec, AES):
        raise Unsupported(f"{spec} keys do not stream; use {operation}()")
    if isinstance(spec, EC) and mechanism == ECDSA():
        mechanism = ECDSA(_CURVE_HASHES[spec.bits])
    elif isinstance(mechanism, GCM) and mechanism.nonce is None:
        mechanism = GCM(nonce=bytes(GCM_NONCE_BYTES))
    # A GCM decryptor gathers its message, so the provider sees a single call.
    gathered = operation == "decrypt" and isinstance(mechanism, GCM)
    return Request(
        operation=operation,
        spec=spec,
        mechanism=mechanism,
        prehashed=method in _PREHASHED,
        streamed=method in _STREAMED and not gathered,
        key=key,
    )


def is_public(request: Request) -> bool:
    """Whether the public key is enough for it."""
    is_secret = isinstance(request.spec, AES | HMACKey)
    return request.operation in ("verify", "encrypt") and not is_secret


def check_size(request: Request) -> None:
    spec = request.spec
    if not isinstance(spec, RSA):
        return
    if request.operation == "generate" and spec.bits % 64:
        raise Unsupported("new RSA keys have a multiple of 64 bits")
    if request.mechanism and rsa_room(spec, request.operation, request.mechanism) < 0:
        raise Unsupported(f"{spec} is too small for {describe(request.mechanism)}")


def check_strength(request: Request) -> None:
    spec, mechanism, operation = request.spec, request.mechanism, request.operation
    # A small key that is already on a token may be used; a new one may not be brought in.
    if isinstance(spec, RSA | DSA) and spec.bits < 2048 and request.key is None:
        weakness = f"{spec} is under 2048 bits"
    elif operation == "sign" and _hash(mechanism) == "sha1" and not isinstance(mechanism, HMAC):
        weakness = "SHA-1 signatures can be forged"
    elif operation in ("encrypt", "decrypt") and isinstance(mechanism, PKCS1v15):
        weakness = "PKCS#1 v1.5 encryption invites padding oracles"
    else:
        return
    raise Unsupported(f"{weakness}, so it needs an engine opened with allow_weak=True")


def rsa_room(spec: RSA, operation: str, mechanism: Mechanism) -> int:
    """The bytes of an RSA block that the mechanism leaves over (RFC 8017, sections 7 and 9)."""
    block = (spec.bits + 7) // 8
    if isinstance(mechanism, OAEP):
        return block - 2 * DIGEST_BYTES[mechanism.hash] - 2
    if isinstance(mechanism, PSS):
        return (spec.bits + 6) // 8 - DIGEST_BYTES[mechanism.hash] - mechanism.salt_length - 2
    if isinstance(mechanism, PKCS1v15) and operation in ("sign", "verify"):
        return block - _PKCS1_PADDING_BYTES - _DIGEST_INFO_BYTES[mechanism.hash]
    return block - _PKCS1_PADDING_BYTES


def alternatives(refused: Request) -> Iterator[Request]:
    """The same request under each other mechanism, to tell a caller which would work."""
    for choice in USES[type(refused.spec)].get(refused.operation, ()):
        if issubclass(choice, CBC | CTR):
            yield replace(refused, mechanism=choice(bytes(BLOCK_BYTES)))
        elif choice is GCM:
            yield replace(refused, mechanism=GCM(nonce=bytes(GCM_NONCE_BYTES)))
        elif issubclass(choice, PSS | PKCS1v15 | OAEP | ECDSA | DSS | HMAC):
            yield from (replace(refused, mechanism=choice(hash)) for hash in DIGEST_BYTES)


def action(request: Request) -> str:
    """The request, for a message that begins with "cannot"."""
    how = f" with {describe(request.mechanism)}" if request.mechanism else ""
    return f"{request.operation} {request.spec}{how}"


def describe(mechanism: Mechanism) -> str:
    """A mechanism for a message, without the caller's IV, label or AAD."""
    name, hash = type(mechanism).__name__, _hash(mechanism)
    if isinstance(mechanism, PSS) and mechanism != PSS(hash):
        return f"{name}({hash!r}, {mechanism.salt_length})"
    if isinstance(mechanism, OAEP) and mechanism.label:
        return f"{name}({hash!r}, label)"
    return f"{name}({hash!r})" if hash else name


def algorithm(request: Request) -> str:
    """The request's algorithm as `openssl speed` spells it."""
    match request.spec:
        case RSA(bits) | DSA(bits):
            return f"{type(request.spec).__name__.lower()}{bits}"
        case EC() as spec:
            return f"{'ecdh' if request.operation == 'exchange' else 'ecdsa'}p{spec.bits}"
        case DH() as spec:
            return f"ffdh{spec.bits}"
        case AES(bits):
            mode = type(request.mechanism).__name__.lower() if request.mechanism else "wrap"
            return f"aes-{bits}-{mode}"
        case Ed25519():
            return "ed25519"
    return "hmac"


def _hash(mechanism: Mechanism | None) -> str | None:
    return getattr(mechanism, "hash", None)
