"""What the engines that sign and verify in batches have in common."""

import hashlib
import math
import weakref
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Generic, TypeVar

from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

import cryptoframe as cf
from cryptoframe._concurrency import Batcher, openssl_lock
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request, spec_of

from . import host_keys

Device = TypeVar("Device")
Item = TypeVar("Item")
Result = TypeVar("Result")

_OPERATIONS = ("generate", "import", "sign", "verify")
_LONGEST_GATHER_MS = 1000
_FEWEST_ITEMS_FOR_A_WORKER = 256


class BatchKey(ProviderKey, Generic[Device]):
    """A key in host memory, whose operations run in batches on the engine's workers.

    A subclass is one family of keys on one kind of device. It keeps the private numbers that native
    code reads in `secret`, which `destroy` and closing the engine zero.
    """

    specs: ClassVar[tuple[cf.KeySpec, ...]]
    mechanisms: ClassVar[tuple[type[cf.Mechanism], ...]]
    sign_split = 0
    """How many of one call's messages a worker signs at a time. 0 means an equal share."""
    public: Any

    def __init__(self, device: Device, batcher: Batcher, key: Any, options: KeyOptions) -> None:
        public_only = not hasattr(key, "private_bytes")
        public = key if public_only else key.public_key()
        super().__init__(spec_of(key), options, public, public_only=public_only)
        self._device, self._batcher, self.secret = device, batcher, bytearray()
        self._original: PrivateKeyTypes | None = key
        self._erased = False
        self._load(None if public_only else key)

    def _load(self, private: Any) -> None:
        """Convert the key for the device, or raise `Unsupported` if it would get the key wrong."""
        raise NotImplementedError

    def sign_digests(self, digests: list[bytes], mechanism: Any) -> list[bytes]:
        """Sign one batch, on a worker thread."""
        raise NotImplementedError

    def verify_digests(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        """Verify one batch of `(signature, digest)` pairs.

        The framework has refused any signature whose form or range is wrong, and it verifies again
        each one that is refused here.
        """
        raise NotImplementedError

    def digests(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        """Hash the messages on the caller's thread, where a long message delays no other call."""
        hash = getattr(hashlib, mechanism.hash)
        return [hash(message).digest() for message in messages]

    def sign(self, message: bytes, mechanism: Any) -> bytes:
        return self.sign_digest(self.digests([message], mechanism)[0], mechanism)

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self._submit(self.sign_digests, [digest], mechanism)[0]

    def sign_batch(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        digests = self.digests(messages, mechanism)
        return self._submit(self.sign_digests, digests, mechanism, self.sign_split)

    def verify(self, signature: bytes, message: bytes, mechanism: Any) -> None:
        self.verify_digest(signature, self.digests([message], mechanism)[0], mechanism)

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        if not self._submit(self.verify_digests, [(signature, digest)], mechanism)[0]:
            raise cf.InvalidSignature

    def verify_batch(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        digests = self.digests([message for _, message in pairs], mechanism)
        hashed = list(zip([signature for signature, _ in pairs], digests, strict=True))
        return self._submit(self.verify_digests, hashed, mechanism)

    def export(self) -> PrivateKeyTypes:
        if (key := self._original) is None:
            raise cf.KeyNotFound("the key has been destroyed")
        return key

    host_copy = export

    def destroy(self) -> None:
        try:
            self._original = None
            self._batcher.wait_for_running()
        finally:
            self.erase()

    def erase(self) -> None:
        self._original, self._erased = None, True
        self.secret[:] = bytes(len(self.secret))

    def _submit(
        self,
        operation: Callable[[list[Item], Any], list[Result]],
        items: list[Item],
        mechanism: Hashable,
        split: int = 0,
    ) -> list[Result]:
        def work(batch: list[Item]) -> list[Result]:
            if self._original is not None:
                results = operation(batch, mechanism)
                # A signature that was made with half of a zeroed key can reveal the other half.
                if not self._erased:
                    return results
            raise cf.KeyNotFound("the key was destroyed during the call")

        # Each part makes the threads wait for one another, so there is one part for each worker.
        lanes, workers = self._batcher.size, self._batcher.workers.limit
        share = max(lanes * math.ceil(len(items) / (lanes * workers)), _FEWEST_ITEMS_FOR_A_WORKER)
        return self._batcher.run((operation, mechanism), items, work, split or share)


class BatchProvider(Provider):
    """An engine of `BatchKey`s, which are generated on the host and never stored."""

    holds_keys = False

    def __init__(self, device: object, batcher: Batcher, *families: type[BatchKey[Any]]) -> None:
        self._device, self._batcher, self.concurrency = device, batcher, batcher.workers.limit
        self._families = {spec: family for family in families for spec in family.specs}
        self._keys = weakref.WeakValueDictionary[int, BatchKey[Any]]()

    def check(self, request: Request) -> None:
        family, mechanism = self._families.get(request.spec), request.mechanism
        if not (
            family
            and request.operation in _OPERATIONS
            and (mechanism is None or isinstance(mechanism, family.mechanisms))
        ):
            specs = ", ".join(map(str, self._families))
            raise cf.Unsupported(f"this engine only signs and verifies, with {specs}")

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        with openssl_lock.shared():
            key = host_keys.generate(spec)
        return self.import_key(key, options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        loaded = self._families[spec_of(key)](self._device, self._batcher, key, options)
        self._keys[id(loaded)] = loaded
        return loaded

    def close(self) -> None:
        try:
            self._batcher.close()
        finally:
            for reference in self._keys.valuerefs():
                if key := reference():
                    key.erase()


def gather_seconds(gather_ms: float) -> float:
    """Check the option `gather_ms`, and convert it to seconds."""
    if not 0 <= gather_ms <= _LONGEST_GATHER_MS:
        raise cf.InvalidInput(f"gather_ms must be from 0 to {_LONGEST_GATHER_MS:,}")
    return gather_ms / 1000
