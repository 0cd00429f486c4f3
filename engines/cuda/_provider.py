"""The engine and its options."""

import cryptoframe as cf

from .._common.batch_engine import BatchProvider, gather_seconds
from . import _availability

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
        from ._pipeline import Pipeline  # These need the extra.
        from ._rsa import RSAKey

        self._pipeline = Pipeline(device, batch_size, seconds)
        super().__init__(self._pipeline, self._pipeline.batcher, RSAKey)
        self.name = f"cuda:device={device}" if device else "cuda"
        self.batch_size = self._batcher.size

    @classmethod
    def why_unavailable(cls) -> str | None:
        if _availability.is_forked_child():
            return _availability.FORKED
        if reason := _availability.missing_software() or _availability.missing_gpu():
            return reason
        from . import _compiler

        return _compiler.why_unavailable()

    def device_info(self) -> dict[str, str]:
        device = self._pipeline.device
        return {"maker": "NVIDIA", "model": device.name, "module": device.driver}

    def close(self) -> None:
        super().close()
        self._pipeline.release()
