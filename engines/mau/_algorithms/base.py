"""What the public-key families have in common. pyca computes the results of all of them."""

from collections.abc import Callable
from math import ceil
from typing import Any, ClassVar, TypeVar, cast

from cryptography.exceptions import InvalidSignature

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import KeyOptions, ProviderKey, raised_by_signal_handler, spec_of

from ..._common.host_mechanisms import signing_arguments
from .._device import Device
from .._model.cost import Job
from .._model.profile import Profile
from .._model.work import Spec, Work

T = TypeVar("T")


class AsymmetricKey(ProviderKey):
    """A key on the device. Each family names its operations and mechanisms, and gives its cost."""

    operations: ClassVar[tuple[str, ...]]
    mechanisms: ClassVar[tuple[type[cf.Mechanism], ...]] = ()
    exchange_arguments: ClassVar[tuple[object, ...]] = ()
    size_limit: ClassVar[str]
    """The name of the profile's constant that gives the family's largest key."""
    public: Any

    def __init__(self, device: Device, key: Any, options: KeyOptions) -> None:
        public_only = not hasattr(key, "private_bytes")
        public = key if public_only else key.public_key()
        super().__init__(spec_of(key), options, public, public_only=public_only)
        self._device, self._key = device, key

    @classmethod
    def accepts(cls, profile: Profile, work: Work) -> bool:
        return bool(work.spec.bits <= getattr(profile, cls.size_limit))

    @classmethod
    def job(cls, profile: Profile, work: Work) -> Job:
        words = ceil(work.spec.bits / profile.word_bits)
        host = profile.call_cycles + profile.operand_cycles * words**2
        return Job.of_cycles(profile, host, cls._cycles(profile, work.spec.bits, work.operation))

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        arguments = signing_arguments(mechanism, prehashed=True)
        return self._run("sign", lambda: bytes(self._key.sign(digest, *arguments)))

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        arguments = signing_arguments(mechanism, prehashed=True)
        try:
            self._run("verify", lambda: self.public.verify(signature, digest, *arguments))
        except InvalidSignature:
            raise cf.InvalidSignature from None

    def exchange(self, peer: object) -> bytes:
        arguments = *self.exchange_arguments, peer
        try:
            return self._run("exchange", lambda: bytes(self._key.exchange(*arguments)))
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.InvalidInput("the peer's key is not a member of the group") from None

    def export(self) -> Any:
        return self._key

    host_copy = export

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        """Return the cycles that the operation takes on an arithmetic unit."""
        raise NotImplementedError

    def _run(self, operation: str, compute: Callable[[], T]) -> T:
        def outside_fork() -> T:
            with openssl_lock.shared():
                return compute()

        job = self.job(self._device.profile, Work(cast(Spec, self.spec), operation))
        return self._device.run(job, outside_fork, corruptible=operation in ("sign", "decrypt"))
