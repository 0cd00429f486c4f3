"""ML-KEM key encapsulation (FIPS 203)."""

from collections.abc import Callable
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import mlkem

from .._util.arguments import Buffer
from .base import KeyPairSpec, check_size
from .family import Family
from .pyca_adapter import Adapter

_CIPHERTEXT_BYTES = {768: 1088, 1024: 1568}


@dataclass(frozen=True, repr=False)
class MLKEM(KeyPairSpec):
    """An ML-KEM key of the parameter set 768 or 1024."""

    parameter_set: int

    def __post_init__(self) -> None:
        check_size(self, "parameter_set", _CIPHERTEXT_BYTES, "768 or 1024")


class _MLKEMAdapter(Adapter):
    def decapsulate(self, ciphertext: Buffer) -> bytes:
        return self._key.decapsulate(ciphertext)


class MLKEMFamily(Family[MLKEM]):
    name = "ml-kem"
    spec_type = MLKEM
    operations = {"decapsulate": (), "encapsulate": ()}
    pyca_types = {
        MLKEM(768): (mlkem.MLKEM768PrivateKey, mlkem.MLKEM768PublicKey),
        MLKEM(1024): (mlkem.MLKEM1024PrivateKey, mlkem.MLKEM1024PublicKey),
    }
    adapter = _MLKEMAdapter
    file_method = 9
    key_type_format = "ml-kem-{0.parameter_set}"

    def input_check(self, spec: MLKEM, public: object) -> Callable[[bytes], bool]:
        return lambda ciphertext: len(ciphertext) == _CIPHERTEXT_BYTES[spec.parameter_set]
