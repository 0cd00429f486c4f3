"""The engine's options, and what it supports."""

from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Request

from .._common.batch_engine import OPERATIONS, BatchKey, BatchProvider, gather_seconds
from . import _availability

_SPECS = (cf.RSA(2048), cf.RSA(3072), cf.RSA(4096))
_LARGEST_BATCH = 65_536


class CudaProvider(BatchProvider):
    def __init__(self, *, device: int = 0, batch_size: int = 0, gather_ms: float = 1.0) -> None:
        if type(device) is not int or type(batch_size) is not int:
            raise TypeError("device and batch_size must be int")
        if not 0 <= batch_size <= _LARGEST_BATCH:
            raise cf.InvalidInput(f"batch_size is 1 to {_LARGEST_BATCH:,}, or 0 to suit the GPU")
        seconds = gather_seconds(gather_ms)
        if reason := _availability.missing_software():
            raise cf.EngineUnavailable(reason)
        from ._pipeline import Pipeline  # it needs the extra

        self._pipeline = Pipeline(device, batch_size, seconds)
        super().__init__(self._pipeline.batcher)
        self.name = f"cuda:device={device}" if device else "cuda"
        self.batch_size, self.concurrency = self._batcher.size, self._batcher.workers.limit

    @classmethod
    def why_unavailable(cls) -> str | None:
        if _availability.is_forked_child():
            return _availability.FORKED
        if reason := _availability.missing_software() or _availability.missing_gpu():
            return reason
        from . import _compiler

        return _compiler.why_unavailable()

    def check(self, request: Request) -> None:
        if not (
            request.spec in _SPECS
            and request.operation in OPERATIONS
            and isinstance(request.mechanism, cf.PKCS1v15 | cf.PSS | None)
        ):
            raise cf.Unsupported("the GPU only signs and verifies, with RSA-2048, 3072 and 4096")

    def load_key(self, key: Any, options: KeyOptions) -> BatchKey:
        from ._rsa import RSAKey

        return RSAKey(self._pipeline, key, options)

    def close(self) -> None:
        super().close()
        self._pipeline.release()
