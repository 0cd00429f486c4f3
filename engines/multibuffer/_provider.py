"""The engine and its options."""

from importlib.metadata import version

import cryptoframe as cf
from cryptoframe._concurrency import Batcher, ThreadPool, host_cpus

from .._common.batch_engine import BatchProvider, gather_seconds
from . import _library
from ._ec import ECKey
from ._edwards import Ed25519Key
from ._rsa import RSAKey


class MultibufferProvider(BatchProvider):
    batch_size = 1024

    def __init__(self, *, gather_ms: float = 0.25) -> None:
        seconds, library = gather_seconds(gather_ms), _library.load()
        batcher = Batcher(ThreadPool(host_cpus(), native=True), _library.LANES, seconds)
        super().__init__(library, batcher, RSAKey, ECKey, Ed25519Key)

    @classmethod
    def why_unavailable(cls) -> str | None:
        try:
            _library.load()
        except cf.EngineUnavailable as error:
            return str(error)
        return None

    def device_info(self) -> dict[str, str]:
        module = f"ipp-crypto {version('ipp-crypto')}"
        return {"maker": "Intel", "model": "crypto_mb", "module": module}
