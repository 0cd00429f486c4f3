"""Using a key on an engine, and checking the result in software."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.tools import family_of

from ._catalogue import Use, uses_of
from ._output import in_words

SCRATCH_PREFIX = "cryptoframe-doctor-"

_MESSAGE = b"cryptoframe doctor"
_CARGO = cf.AES(128)


class WrongAnswer(cf.Error):
    """The engine's result is not what software gives or accepts."""

    def __init__(self) -> None:
        super().__init__("its result is not what software gives or accepts")


class Trials:
    def __init__(self, engine: cf.Engine, *, may_store: bool = False) -> None:
        self._engine, self._may_store = engine, may_store
        self._reference = cf.open("software", allow_weak=True)

    def digest(self, hash: str) -> None:
        _require(self._engine.digest(_MESSAGE, hash) == self._reference.digest(_MESSAGE, hash))

    def possible_uses(self, key: cf.Key) -> list[Use]:
        """Return the uses that can be tried with an existing key, or raise if there are none."""
        usage = key.usage if key.usage == {"wrap", "unwrap"} else key.usage - {"wrap"}
        uses = [use for use in uses_of(key.spec) if use.operation in usage]
        uses = [use for use in uses if use.explain(self._engine, key)]
        if isinstance(key, cf.PublicKey) or not uses:
            raise cf.Error(f"no operation can be tried with {in_words(key)}")
        return uses

    def checker(self, key: Any) -> Any:
        """Return the key that checks this one's work: its public half, or a secret key itself."""
        if isinstance(key, cf.SecretKey):
            return key
        return self._reference.import_key(key.public_key())

    @contextmanager
    def new_key(self, spec: Any, usage: set[str] | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield a key on the engine and the key that checks its work, then destroy the first."""
        engine, is_secret = self._engine, family_of(spec).secret
        known = partial(self._reference.generate_key, spec, extractable=True, usage=usage)
        with ExitStack() as cleanup:
            if is_secret and engine.supports(spec, operation="import"):
                twin = known()
                make = partial(engine.import_secret, spec, twin.export(), usage=usage)
                yield self._make(make, cleanup), twin
                return
            if is_secret or engine.supports(spec, operation="generate"):
                key = self._make(partial(engine.generate_key, spec, usage=usage), cleanup)
            else:
                key = self._make(partial(engine.import_key, known().export()), cleanup)
            yield key, self.checker(key)

    def run(self, use: Use, key: Any, checker: Any) -> None:
        """Return, or raise `WrongAnswer` or whatever the engine raised."""
        mechanism = use.mechanism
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
            raise WrongAnswer from None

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
        raise WrongAnswer
