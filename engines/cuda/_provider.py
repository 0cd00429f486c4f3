"""What the engine takes, and its options."""

import weakref
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request

from .._common import host_keys
from . import _fork, _probe

_SPECS = (cf.RSA(2048), cf.RSA(3072), cf.RSA(4096))
_OPERATIONS = ("generate", "import", "sign", "verify")
_LARGEST_BATCH = 65_536
_LONGEST_GATHER_MS = 1000


class CudaProvider(Provider):
    def __init__(self, *, device: int = 0, batch_size: int = 0, gather_ms: float = 1.0) -> None:
        if type(device) is not int or type(batch_size) is not int:
            raise TypeError("device and batch_size must be int")
        if not 0 <= batch_size <= _LARGEST_BATCH:
            raise cf.InvalidInput(f"batch_size is 1 to {_LARGEST_BATCH:,}, or 0 to suit the GPU")
        if not 0 <= gather_ms <= _LONGEST_GATHER_MS:
            raise cf.InvalidInput(f"gather_ms is 0 to {_LONGEST_GATHER_MS:,}")
        if reason := _probe.missing_software():
            raise cf.EngineUnavailable(reason)
        from ._pipeline import LANES, Pipeline  # these need the extra

        self._pipeline = Pipeline(device, batch_size, gather_ms / 1000)
        self._keys: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.name = f"cuda:device={device}" if device else "cuda"
        self.batch_size = self._pipeline.batch_size
        self.concurrency = LANES

    @classmethod
    def why_unavailable(cls) -> str | None:
        if _fork.in_child():
            return _fork.REASON
        if reason := _probe.missing_software() or _probe.missing_gpu():
            return reason
        from . import _compiler

        return _compiler.why_unavailable()

    def check(self, request: Request) -> None:
        if request.spec not in _SPECS or request.operation not in _OPERATIONS:
            raise cf.Unsupported("the GPU only signs and verifies, with RSA-2048, 3072 and 4096")

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        return self.import_key(host_keys.generate(spec), options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        from ._key import CudaKey

        loaded = CudaKey(self._pipeline, key, options)
        self._keys[id(loaded)] = loaded
        return loaded

    def close(self) -> None:
        try:
            self._pipeline.close()
        finally:
            for reference in self._keys.valuerefs():
                if key := reference():
                    key.forget()
