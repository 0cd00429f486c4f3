"""The engine's options, and what it supports."""

from typing import Any

import cryptoframe as cf
from cryptoframe._concurrency import Batcher, ThreadPool, host_cpus
from cryptoframe.provider import KeyOptions, Request, spec_of

from .._common.batch_engine import OPERATIONS, BatchKey, BatchProvider, gather_seconds
from . import _library
from ._ec import ECKey
from ._edwards import Ed25519Key
from ._key import MultibufferKey
from ._rsa import RSAKey

_FAMILIES: tuple[type[MultibufferKey], ...] = RSAKey, ECKey, Ed25519Key
_KEY_CLASSES = {spec: family for family in _FAMILIES for spec in family.specs}


class MultibufferProvider(BatchProvider):
    # Each key spreads a batch over the workers, in parts that suit its algorithm's speed.
    batch_size = 1024

    def __init__(self, *, gather_ms: float = 0.25) -> None:
        seconds, self._library = gather_seconds(gather_ms), _library.load()
        self.concurrency = host_cpus()
        workers = ThreadPool(self.concurrency, native=True)
        super().__init__(Batcher(workers, _library.LANES, seconds))

    @classmethod
    def why_unavailable(cls) -> str | None:
        try:
            _library.load()
        except cf.EngineUnavailable as error:
            return str(error)
        return None

    def check(self, request: Request) -> None:
        family, mechanism = _KEY_CLASSES.get(request.spec), request.mechanism
        if not (
            family
            and request.operation in OPERATIONS
            and (mechanism is None or isinstance(mechanism, family.mechanisms))
        ):
            raise cf.Unsupported(
                "this engine only signs and verifies, with RSA-2048, 3072 and 4096, P-256, P-384,"
                " P-521 and Ed25519"
            )

    def load_key(self, key: Any, options: KeyOptions) -> BatchKey:
        return _KEY_CLASSES[spec_of(key)](self._library, self._batcher, key, options)
