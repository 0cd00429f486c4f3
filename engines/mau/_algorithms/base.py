"""What the families have in common. Each operation is one call on the device."""

import secrets
from collections.abc import Callable
from math import ceil
from typing import Any, ClassVar, TypeVar, cast

from gmpy2 import gcd, mpz

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import KeyOptions, ProviderKey, spec_of

from .._device import Device
from .._model.cost import Job
from .._model.profile import Profile
from .._model.work import Spec, Work

T = TypeVar("T")


class AsymmetricKey(ProviderKey):
    """A family names the operations and mechanisms that it knows, and prices them."""

    operations: ClassVar[tuple[str, ...]]
    mechanisms: ClassVar[tuple[type[cf.Mechanism], ...]] = ()
    size_limit: ClassVar[str]
    """The profile's constant for the family's largest key."""

    def __init__(self, device: Device, key: Any, options: KeyOptions) -> None:
        public_only = not hasattr(key, "private_bytes")
        self._device, self._key = device, key
        self._public = key if public_only else key.public_key()
        super().__init__(spec_of(key), options, self._public, public_only=public_only)

    @classmethod
    def accepts(cls, profile: Profile, work: Work) -> bool:
        return bool(work.spec.bits <= getattr(profile, cls.size_limit))

    @classmethod
    def job(cls, profile: Profile, work: Work) -> Job:
        words = ceil(work.spec.bits / profile.word_bits)
        host = profile.call_cycles + profile.operand_cycles * words**2
        return Job.of_cycles(profile, host, cls._cycles(profile, work.spec.bits, work.operation))

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self._run("sign", lambda corrupt: self._sign(digest, mechanism, corrupt))

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        self._run("verify", lambda _: self._verify(signature, digest, mechanism))

    def export(self) -> Any:
        return self._key

    host_copy = export

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        """Return the cycles that the operation takes on an arithmetic unit."""
        raise NotImplementedError

    def _sign(self, digest: bytes, mechanism: Any, corrupt: bool) -> bytes:
        raise NotImplementedError

    def _verify(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        raise NotImplementedError

    def _run(self, operation: str, compute: Callable[[bool], T]) -> T:
        work = Work(cast(Spec, self.spec), operation)
        return self._device.run(self.job(self._device.profile, work), compute)

    def _checked(self, signature: bytes, digest: bytes, mechanism: cf.Mechanism) -> bytes:
        try:
            self._verify(signature, digest, mechanism)
        except cf.InvalidSignature:
            raise wrong_result() from None
        return signature

    def _exchange(self, *arguments: object) -> bytes:
        try:
            with openssl_lock.shared():
                return bytes(self._key.exchange(*arguments))
        except ValueError:
            raise cf.InvalidInput("the peer's key is not a member of the group") from None


def wrong_result() -> cf.EngineUnavailable:
    return cf.EngineUnavailable("the device computed a wrong result, which was withheld")


def random_invertible(modulus: mpz) -> mpz:
    while gcd(candidate := mpz(secrets.randbelow(int(modulus))), modulus) != 1:
        pass
    return candidate
