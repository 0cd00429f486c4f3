"""ML-KEM key encapsulation, through the 3.2 interface."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cryptography.hazmat.primitives.asymmetric import mlkem

import cryptoframe as cf
from cryptoframe.provider import Request
from pkcs11 import KeyType, Mechanism

from ..sessions.client import Client
from .key_object import KeyObject, Meter, checked_secret
from .shared import LatticeFamily, ParameterSet

_SECRET_BYTES = 32
_PARAMETER_SETS: dict[cf.KeySpec, ParameterSet] = {
    cf.MLKEM(768): ParameterSet(2, mlkem.MLKEM768PrivateKey, mlkem.MLKEM768PublicKey, 1088),
    cf.MLKEM(1024): ParameterSet(3, mlkem.MLKEM1024PrivateKey, mlkem.MLKEM1024PublicKey, 1568),
}


class MlKemFamily(LatticeFamily):
    spec_type = cf.MLKEM
    key_types = (KeyType.ML_KEM,)
    generator = Mechanism.ML_KEM_KEY_PAIR_GEN
    agreement = (Mechanism.ML_KEM,)
    usage = essential_usage = frozenset({"decapsulate"})
    parameter_sets = _PARAMETER_SETS

    def check(self, request: Request, client: Client, key: KeyObject | None) -> None:
        if not client.cryptoki.library.has_interface_3_2():
            raise cf.Unsupported("the module lacks the PKCS#11 3.2 interface, which ML-KEM needs")

    def encapsulate(self, key: KeyObject) -> tuple[bytes, bytes]:
        size = _PARAMETER_SETS[key.spec].output_bytes
        work = partial(key.client.cryptoki.encapsulate, size)
        secret, ciphertext = key.with_secret_template(work, _SECRET_BYTES)
        if len(ciphertext) != size:
            raise cf.Error(f"the token's ciphertext has {len(ciphertext)} bytes, not {size}")
        return checked_secret(secret, _SECRET_BYTES), ciphertext

    def decapsulate(self, key: KeyObject, ciphertext: bytes) -> bytes:
        work = partial(key.client.cryptoki.decapsulate, ciphertext)
        return checked_secret(key.with_secret_template(work, _SECRET_BYTES), _SECRET_BYTES)

    def challenges(self, key: KeyObject, meter: Meter) -> Iterator[Callable[[Any], bool]]:
        def opens(public: Any) -> bool:
            secret, ciphertext = public.encapsulate()
            use = partial(self.decapsulate, key, ciphertext)
            return bool(key.probe(meter, "decapsulate", None, use) == secret)

        if self.fingerprint(key, meter):
            yield opens

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        """Decapsulate zeros. A wrong ciphertext gives a secret that is fixed for each key."""
        zeros = bytes(_PARAMETER_SETS[key.spec].output_bytes)
        return key.probe(meter, "decapsulate", None, partial(self.decapsulate, key, zeros))
