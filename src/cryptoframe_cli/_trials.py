"""Doing each thing on an engine, with keys that are not stored, against software's answer."""

from typing import Any

import cryptoframe as cf

from ._catalogue import Use

_MESSAGE = b"cryptoframe doctor"
_CBC = cf.CBC(bytes(16))


class WrongAnswer(Exception):
    pass


class Trials:
    def __init__(self, engine: cf.Engine, reference: cf.Engine) -> None:
        self._engine, self._reference = engine, reference
        self._pairs: dict[cf.KeySpec, tuple[Any, Any]] = {}

    def run(self, use: Use) -> None:
        """Returns, or raises `WrongAnswer` or what the engine raised."""
        if isinstance(use.spec, str):
            answers = {each.digest(_MESSAGE, use.spec) for each in (self._engine, self._reference)}
            right = len(answers) == 1
        else:
            right = self._agrees(use, *self._pair(use.spec))
        if not right:
            raise WrongAnswer

    def _agrees(self, use: Use, key: Any, checker: Any) -> bool:
        mechanism = use.mechanism
        if use.operation == "sign":
            signature = key.sign(_MESSAGE, mechanism)
            try:
                checker.verify(signature, _MESSAGE, mechanism)
            except cf.InvalidSignature:
                return False
            return True
        if use.operation == "exchange":
            peer: Any = self._reference.generate_key(key.spec)
            return bool(key.exchange(peer.public_key()) == peer.exchange(checker))
        try:
            if use.operation == "wrap":
                cargo = self._engine.generate_key(cf.AES(128), extractable=True)
                copy = checker.unwrap(key.wrap(cargo), cargo.spec)
                return bool(copy.decrypt(cargo.encrypt(_MESSAGE, _CBC), _CBC) == _MESSAGE)
            writer, reader = (key, checker) if use.operation == "encrypt" else (checker, key)
            return bool(reader.decrypt(writer.encrypt(_MESSAGE, mechanism), mechanism) == _MESSAGE)
        except cf.DecryptionFailed:
            return False

    def _pair(self, spec: Any) -> tuple[Any, Any]:
        """A key on the engine, and what checks its work in software."""
        if spec not in self._pairs:
            if isinstance(spec, cf.AES | cf.HMACKey):
                checker = self._reference.generate_key(spec, extractable=True)
                self._pairs[spec] = self._engine.import_secret(spec, checker.export()), checker
            else:
                key = self._private(spec)
                self._pairs[spec] = key, self._reference.import_key(key.public_key())
        return self._pairs[spec]

    def _private(self, spec: Any) -> Any:
        if self._engine.supports(spec, operation="generate"):
            return self._engine.generate_key(spec)
        return self._engine.import_key(
            self._reference.generate_key(spec, extractable=True).export()
        )
