"""The uses of keys that `list mechanisms` asks about, and trying them for `doctor` and `ping`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import algorithms
from cryptoframe.tools import DIGEST_BYTES, family_of, hash_of, is_weak, key_type

from ._output import in_words

SCRATCH_PREFIX = "cryptoframe-doctor-"

_MESSAGE, _CARGO = b"cryptoframe doctor", cf.AES(128)
_COMMON_HASHES = ("sha256", "sha384", "sha512")
_OAEP_HASHES = ("sha256", "sha1")  # many tokens have only SHA-1, which is safe in OAEP
# Trying one of these operations also tries its inverse, such as verifying.
_PAIR_OPERATIONS = ("sign", "decrypt", "exchange", "decapsulate")
_SECRET_OPERATIONS = ("encrypt", "wrap", "sign")


@dataclass(frozen=True)
class Use:
    operation: str
    spec: cf.KeySpec | str
    """A key's spec, or the name of a hash."""
    mechanism: cf.Mechanism | None = None

    def described(self) -> dict[str, str | None]:
        if isinstance(self.spec, str):
            return {"key": None, "operation": self.operation, "mechanism": self.spec}
        words = (type(self.mechanism).__name__, hash_of(self.mechanism)) if self.mechanism else ()
        name = " ".join(filter(None, words)) or None
        return {"key": key_type(self.spec), "operation": self.operation, "mechanism": name}

    def __str__(self) -> str:
        return " ".join(filter(None, self.described().values()))

    def explain(self, engine: cf.Engine, key: cf.Key | None = None) -> cf.Explanation:
        """Return which engine would do this, or why none would. Only a timeout is raised."""
        subject = key or self.spec
        try:
            engine.supports(subject, self.mechanism, operation=self.operation)
        except cf.Timeout:  # `explain` would turn it into an answer, after waiting each time
            raise
        except cf.Error as error:
            return cf.Explanation(None, str(error))
        return engine.explain(subject, self.mechanism, operation=self.operation)


SPECS = list(dict.fromkeys(each.spec for each in algorithms() if not each.weak))
SPECS.insert(SPECS.index(cf.HMACKey(256)) + 1, cf.HMACKey(512))  # long enough for every hash
DIGESTS = [Use("digest", hash) for hash in _COMMON_HASHES]
OPAQUE = Use("encrypt", cf.AES(256), cf.Opaque())
"""The only use of a cloud service's symmetric key. No other engine is expected to have it."""


def uses_of(spec: cf.KeySpec) -> list[Use]:
    """Return each operation of such a key, with the mechanisms that are common and not weak."""
    family = family_of(spec)
    return [
        Use(operation, spec, mechanism)
        for operation in (_SECRET_OPERATIONS if family.secret else _PAIR_OPERATIONS)
        if operation in family.operations
        for mechanism in family.mechanisms(spec, operation)
        if mechanism is None or _is_common(spec, mechanism, operation)
    ] + ([OPAQUE] if spec == OPAQUE.spec else [])


def _is_common(spec: cf.KeySpec, mechanism: cf.Mechanism, operation: str) -> bool:
    hashes: Sequence[str] = _OAEP_HASHES if isinstance(mechanism, cf.OAEP) else _COMMON_HASHES
    if isinstance(spec, cf.HMACKey):  # RFC 2104 discourages a key shorter than the digest
        hashes = [each for each in hashes if 8 * DIGEST_BYTES[each] <= max(spec.bits, 256)]
    return hash_of(mechanism) in (None, *hashes) and not is_weak(mechanism, operation)


class WrongAnswer(cf.Error):
    """The engine's result is not what software gives or accepts."""


class Trials:
    """Uses keys on an engine, and checks each result in software."""

    def __init__(self, engine: cf.Engine, *, may_store: bool = False) -> None:
        self._engine, self._may_store = engine, may_store
        self._reference = cf.open("software", allow_weak=True)

    def digest(self, hash: str) -> None:
        _require(self._engine.digest(_MESSAGE, hash) == self._reference.digest(_MESSAGE, hash))

    def possible_uses(self, key: cf.Key) -> list[Use]:
        """Return the uses that can be tried with an existing key, or raise if there are none."""
        usage = key.usage if key.usage == {"wrap", "unwrap"} else key.usage - {"wrap"}
        allowed = (use for use in uses_of(key.spec) if use.operation in usage)
        uses = [use for use in allowed if use.explain(self._engine, key)]
        if isinstance(key, cf.PublicKey) or not uses:
            raise cf.Error(f"no operation can be tried with {in_words(key)}")
        return uses

    @contextmanager
    def new_key(self, spec: Any, usage: set[str] | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield a key and, if it is an imported secret, its twin in software. Then destroy it."""
        engine, is_secret = self._engine, family_of(spec).secret
        known = partial(self._reference.generate_key, spec, extractable=True, usage=usage)
        make: Callable[..., Any] = partial(engine.generate_key, spec, usage=usage)
        if twin := known() if is_secret and engine.supports(spec, operation="import") else None:
            make = partial(engine.import_secret, spec, twin.export(), usage=usage)
        elif not (is_secret or engine.supports(spec, operation="generate")):
            make = partial(engine.import_key, known().export())
        with ExitStack() as cleanup:
            yield self._make(make, cleanup), twin

    def run(self, use: Use, key: Any, twin: Any = None) -> None:
        """Check the use against the key's twin or public half, or else against the key itself."""
        mechanism, checker = use.mechanism, twin or key
        if isinstance(key, cf.PrivateKey):
            checker = self._reference.import_key(key.public_key())
        try:
            match use.operation:
                case "sign":
                    checker.verify(key.sign(_MESSAGE, mechanism), _MESSAGE, mechanism)
                case "encrypt" | "decrypt":
                    writer, reader = (key, checker)[:: 1 if use.operation == "encrypt" else -1]
                    sealed = writer.encrypt(_MESSAGE, mechanism)
                    if "decrypt" in reader.usage:
                        _require(reader.decrypt(sealed, mechanism) == _MESSAGE)
                case "exchange":
                    peer: Any = self._reference.generate_key(key.spec)
                    _require(key.exchange(peer.public_key()) == peer.exchange(checker))
                case "decapsulate":
                    secret, ciphertext = checker.encapsulate()
                    _require(key.decapsulate(ciphertext) == secret)
                case "wrap":
                    self._wrap(key, checker)
                case _:
                    raise cf.Unsupported(f"doctor has no trial for {use.operation}")
        except (cf.InvalidSignature, cf.DecryptionFailed):
            _require(is_right=False)

    def _wrap(self, key: cf.SecretKey, checker: cf.SecretKey) -> None:
        mode = cf.CBC(bytes(16))
        with ExitStack() as cleanup:
            cargo = self._make(partial(self._engine.generate_key, _CARGO, wrappable=True), cleanup)
            copy = self._make(partial(checker.unwrap, key.wrap(cargo), _CARGO), cleanup)
            _require(copy.decrypt(cargo.encrypt(_MESSAGE, mode), mode) == _MESSAGE)

    def _make(self, make: Callable[..., Any], cleanup: ExitStack) -> Any:
        """Make a temporary key or, if the engine has none and the user agreed, a stored one."""
        try:
            key = make()
        except cf.Unsupported as error:
            if error.needs != "persistent" or not self._may_store:
                raise
            key = make(label=SCRATCH_PREFIX + os.urandom(4).hex(), persistent=True)
        cleanup.callback(key.destroy)
        return key


def _require(is_right: bool) -> None:
    if not is_right:
        raise WrongAnswer("its result is not what software gives or accepts") from None
