"""AES on the cipher units. pyca computes the results."""

from dataclasses import dataclass, replace
from math import ceil

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, ProviderStream

from .._device import Device
from .._model.cost import Job
from .._model.profile import Profile
from .._model.work import Work

_BLOCK_BYTES = 16
Mode = cf.CBC | cf.CTR | cf.GCM


class AesKey(ProviderKey):
    operations = ("encrypt", "decrypt")
    mechanisms = (cf.CBC, cf.CTR, cf.GCM)
    spec: cf.AES

    def __init__(self, device: Device, spec: cf.KeySpec, value: bytes, options: KeyOptions) -> None:
        super().__init__(spec, options)
        self._device, self._value = device, value

    @staticmethod
    def accepts(profile: Profile, work: Work) -> bool:
        return work.mode in profile.aes_modes if work.mode else bool(profile.aes_modes)

    @staticmethod
    def job(profile: Profile, work: Work) -> Job:
        blocks = ceil(work.size / _BLOCK_BYTES)
        rounds = blocks * (work.spec.bits // 32 + 6)
        host = profile.cipher_call_cycles + work.init * profile.init_cycles
        if work.mode == "gcm":
            host += blocks * profile.ghash_cycles
        unit = rounds * profile.round_cycles + work.init * profile.key_cycles
        return Job.of_cycles(profile, host, unit, cipher=True)

    def encrypt(self, plaintext: bytes, mechanism: Mode) -> bytes:
        return self._in_one_call("encrypt", plaintext, mechanism)

    def decrypt(self, ciphertext: bytes, mechanism: Mode) -> bytes:
        return self._in_one_call("decrypt", ciphertext, mechanism)

    def encryptor(self, mechanism: Mode) -> ProviderStream:
        return self._stream("encrypt", mechanism)

    def decryptor(self, mechanism: Mode) -> ProviderStream:
        return self._stream("decrypt", mechanism)

    def export(self) -> bytes:
        return self._value

    host_copy = export

    def _in_one_call(self, operation: str, data: bytes, mechanism: Mode) -> bytes:
        def compute() -> bytes:
            if not isinstance(mechanism, cf.GCM):
                return self._context(operation, mechanism).update(data)
            cipher = getattr(AESGCM(self._value), operation)
            try:
                return bytes(cipher(mechanism.nonce, data, mechanism.aad))
            except InvalidTag:
                raise cf.DecryptionFailed from None

        work = Work(self.spec, operation, mode_name(mechanism), len(data))
        return self._device.run(self.job(self._device.profile, work), compute)

    def _stream(self, operation: str, mechanism: Mode) -> ProviderStream:
        init = Work(self.spec, operation, mode_name(mechanism))
        job = self.job(self._device.profile, init)
        context = self._device.run(job, lambda: self._context(operation, mechanism))
        return _Stream(self._device, init, context)

    def _context(self, operation: str, mechanism: Mode) -> CipherContext:
        aes = algorithms.AES(self._value)
        if isinstance(mechanism, cf.GCM):
            context = Cipher(aes, modes.GCM(mechanism.nonce or b"")).encryptor()
            context.authenticate_additional_data(mechanism.aad)
            return context
        if isinstance(mechanism, cf.CTR):  # CTR decrypts in the same way as it encrypts.
            return Cipher(aes, modes.CTR(mechanism.counter_block)).encryptor()
        cipher = Cipher(aes, modes.CBC(mechanism.iv))
        return cipher.encryptor() if operation == "encrypt" else cipher.decryptor()


@dataclass
class _Stream:
    device: Device
    init: Work
    context: CipherContext

    def update(self, data: bytes) -> bytes:
        if not data:
            return b""
        job = AesKey.job(self.device.profile, replace(self.init, size=len(data), init=False))
        return self.device.run(job, lambda: self.context.update(data))

    def finalize(self) -> bytes:
        return self.context.finalize() + getattr(self.context, "tag", b"")


def mode_name(mechanism: cf.Mechanism | None) -> str:
    return type(mechanism).__name__.lower() if mechanism else ""
