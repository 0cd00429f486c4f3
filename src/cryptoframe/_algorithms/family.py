"""What the framework needs to know about a family of keys."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from .._errors import Unsupported
from .base import KeySpec, Mechanism, SecretKeySpec, hash_of
from .pyca_adapter import Adapter, adapter_as

S = TypeVar("S", bound=KeySpec)

PRIVATE_COUNTERPART = {
    "verify": "sign",
    "encrypt": "decrypt",
    "wrap": "unwrap",
    "encapsulate": "decapsulate",
}
"""The operations of a public key, each with the operation of the private key that it goes with."""

FAMILIES: "dict[type[KeySpec], Family[Any]]" = {}


class Family(Generic[S]):
    """Subclass this to add a family. It needs `name`, `spec_type` and `operations`."""

    name: ClassVar[str]
    """The family's word in allow and deny lists."""
    spec_type: type[S]
    usual_specs: Sequence[S] = ()
    """The specs that the catalogue lists. The default is those of `pyca_types`."""
    operations: ClassVar[Mapping[str, tuple[type[Mechanism], ...]]]
    """Each operation with its mechanisms, the default first."""
    optional_mechanisms: ClassVar[Mapping[str, tuple[type[Mechanism], ...]]] = {}
    """Further mechanisms that an operation may be given, which the catalogue does not list."""
    pyca_types: Mapping[S, tuple[Any, Any]] = {}
    """pyca's private and public key classes, in a family that has a pair of them for each spec."""
    adapter: ClassVar[type[Adapter] | None] = None
    """The class that gives a private key pyca's methods, if the family has one."""
    key_type_format: ClassVar[str] = ""
    """The command's name for a spec, such as "rsa{0.bits}". The default is `name`."""
    group_name: ClassVar[str] = ""
    """The name under which the benchmark runs these algorithms together. The default is `name`."""
    min_strong_bits: ClassVar[int] = 0
    signs_digests: ClassVar[bool] = False
    signs_external_mu: ClassVar[bool] = False
    """Whether an engine may sign ML-DSA's mu, a hash of the message and the public key."""
    streams: ClassVar[bool] = False
    file_method: ClassVar[int | None] = None
    """For key agreement and encapsulation: the method's number in an encrypted file's header."""

    def __init__(self) -> None:
        self.secret = issubclass(self.spec_type, SecretKeySpec)
        self.usual_specs = self.usual_specs or tuple(self.pyca_types)

    def __init_subclass__(cls) -> None:
        family = cls()
        FAMILIES[family.spec_type] = family

    # Names

    def key_type(self, spec: S) -> str:
        return self.key_type_format.format(spec) or self.name

    def algorithm(self, spec: S, operation: str, mechanism: Mechanism | None) -> str:
        """Return the name that `stats` and the benchmark use: `openssl speed`'s, if it has one."""
        return self.key_type(spec)

    def group(self, spec: S, operation: str) -> str:
        return self.group_name or self.name

    # Rules

    def complete(self, spec: S, mechanism: Mechanism) -> Mechanism:
        """Fill in whatever the mechanism leaves to the key."""
        return mechanism

    def check(self, spec: S, operation: str, mechanism: Mechanism | None) -> None:
        """Raise `Unsupported` if no engine could do this."""

    def weakness(self, spec: S) -> str | None:
        """Return why making such a key needs `allow_weak`, if it does."""
        is_weak = self.min_strong_bits and vars(spec)["bits"] < self.min_strong_bits
        return f"{spec} is under {self.min_strong_bits} bits" if is_weak else None

    def generation_warning(self, spec: S) -> str | None:
        """Return why generating such a key is probably a mistake, if it is."""
        return None

    def input_check(self, spec: S, public: Any) -> Callable[[bytes], bool]:
        """Return a test that a signature or ciphertext must pass before an engine sees it."""
        return bool

    def plaintext_limit(self, spec: S, mechanism: Mechanism | None) -> int | None:
        """Return the most bytes that the public key can encrypt."""
        return None

    def check_peer(self, spec: S, peer: Any) -> None:
        """Raise `InvalidInput` if a public key of the right spec is unsafe for key agreement."""

    # pyca's keys, and work that is done on the host

    def spec_of(self, public: object) -> S | None:
        """Return the spec of pyca's public key, or None if it is of another family."""
        types = self.pyca_types.items()
        return next((spec for spec, (_, kind) in types if isinstance(public, kind)), None)

    def adapter_type(self, spec: S) -> type[Adapter]:
        """Return the class that `PrivateKey.as_cryptography` instantiates."""
        if self.adapter is None:
            raise Unsupported(f"as_cryptography() is not available for {spec} keys")
        types = self.pyca_types.get(spec)
        return adapter_as(self.adapter, types[0]) if types else self.adapter

    def jwk_members(self, spec: S, public: Any) -> dict[str, str | bytes]:
        """Return the members that a JSON Web Key of this family must have, not yet in base64."""
        raise Unsupported(f"{spec} keys have no standard form as a JWK", hint="use pem()")

    def digest(self, public: Any, mechanism: Any, pieces: Iterable[bytes]) -> bytes:
        """Return what the engine's `sign_digest` takes for the message in `pieces`."""
        digest = hashlib.new(hash_of(mechanism) or "")
        for piece in pieces:
            digest.update(piece)
        return digest.digest()

    def ephemeral_exchange(self, peer: Any) -> tuple[bytes, PublicKeyTypes]:
        """Agree with `peer` under a new key. Return the secret and the new key's public half."""
        raise NotImplementedError

    def encode_ephemeral(self, public: Any) -> bytes:
        """Encode a public key for an encrypted file's header."""
        raise NotImplementedError

    def decode_ephemeral(self, spec: S, encoded: bytes) -> PublicKeyTypes:
        """Reverse `encode_ephemeral`, or raise `ValueError`."""
        raise NotImplementedError

    # Derived from the above

    def is_public(self, operation: str) -> bool:
        """Return whether the public key is enough for the operation."""
        return not self.secret and operation in PRIVATE_COUNTERPART

    def usage_for(self, operation: str) -> str:
        """Return the entry of `Key.usage` that permits the operation."""
        paired = self.is_public(operation) or operation == "verify"
        return PRIVATE_COUNTERPART[operation] if paired else operation

    @property
    def full_usage(self) -> frozenset[str]:
        return frozenset(map(self.usage_for, self.operations))

    @property
    def default_usage(self) -> frozenset[str]:
        """A new key does not wrap, since a key that also decrypts reveals what it has wrapped."""
        return self.full_usage - {"wrap", "unwrap"}

    def mechanism_types(self, operation: str) -> tuple[type[Mechanism], ...]:
        return self.operations.get(operation, ()) + self.optional_mechanisms.get(operation, ())

    def mechanisms(self, spec: S, operation: str) -> tuple[Mechanism | None, ...]:
        """Return an example of each variant of the operation's mechanisms, the default first."""
        if not (choices := self.operations.get(operation)):
            return (None,)
        examples = (choice(*arguments) for choice in choices for arguments in choice._examples)
        return tuple(dict.fromkeys([self.complete(spec, choices[0]()), *examples]))


def family_of(spec: S) -> Family[S]:
    try:
        return FAMILIES[type(spec)]
    except KeyError:
        raise Unsupported(f"{spec} is of no known family of keys") from None
