"""What the engine's keys have in common."""

from typing import Any, ClassVar

from cryptography.exceptions import InvalidSignature

import cryptoframe as cf
from cryptoframe._concurrency import Batcher
from cryptoframe.provider import KeyOptions

from .._common.batch_engine import BatchKey
from .._common.host_mechanisms import signing_arguments
from ._library import Library


class MultibufferKey(BatchKey):
    """A key that crypto_mb uses. Each family lists the specs and mechanisms that it supports."""

    specs: ClassVar[tuple[cf.KeySpec, ...]]
    mechanisms: ClassVar[tuple[type[cf.Mechanism], ...]]
    public: Any

    def __init__(self, library: Library, batcher: Batcher, key: Any, options: KeyOptions) -> None:
        super().__init__(batcher, key, options)
        self._library = library
        self._load(None if self.public_only else key)

    def _load(self, private: Any) -> None:
        """Convert the key for the library, or raise `Unsupported` if it would get the key wrong."""
        raise NotImplementedError

    def _pyca_accepts(self, signature: bytes, digest: bytes, mechanism: cf.Mechanism) -> bool:
        """Ask pyca about a signature that the library refused, as it refuses some valid ones."""
        try:
            self.public.verify(signature, digest, *signing_arguments(mechanism, prehashed=True))
        except InvalidSignature:
            return False
        return True


def signing_failed() -> cf.EngineUnavailable:
    return cf.EngineUnavailable("crypto_mb did not sign correctly, so the whole batch was withheld")
