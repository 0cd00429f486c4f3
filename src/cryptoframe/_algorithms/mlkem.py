"""ML-KEM key encapsulation (FIPS 203)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric import mlkem

from .base import KeyPairSpec, check_size
from .family import Family
from .pyca_adapter import Adapter

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
    from typing_extensions import Buffer

_CIPHERTEXT_BYTES = {768: 1088, 1024: 1568}


@dataclass(frozen=True, repr=False)
class MLKEM(KeyPairSpec):
    """An ML-KEM key of the parameter set 768 or 1024."""

    parameter_set: int

    def __post_init__(self) -> None:
        check_size(self, "parameter_set", _CIPHERTEXT_BYTES, "768 or 1024")


class MLKEMFamily(Family[MLKEM]):
    name = "ml-kem"
    spec_type = MLKEM
    usual_specs = tuple(map(MLKEM, _CIPHERTEXT_BYTES))
    operations = {"decapsulate": (), "encapsulate": ()}
    file_method = 9

    def key_type(self, spec: MLKEM) -> str:
        return f"ml-kem-{spec.parameter_set}"

    def input_check(self, spec: MLKEM, public: object) -> Callable[[bytes], bool]:
        return lambda ciphertext: len(ciphertext) == _CIPHERTEXT_BYTES[spec.parameter_set]

    def spec_of(self, public: object) -> MLKEM | None:
        found = (size for size, (kind, _) in _TYPES.items() if isinstance(public, kind))
        return next(map(MLKEM, found), None)

    def adapter_type(self, spec: MLKEM) -> type[Adapter]:
        adapter: type[Adapter] = _TYPES[spec.parameter_set][1]
        return adapter

    def from_seed(self, spec: MLKEM, seed: bytes) -> PrivateKeyTypes:
        key: PrivateKeyTypes = _TYPES[spec.parameter_set][1].from_seed_bytes(seed)
        return key


class _MLKEMAdapter(Adapter):
    def decapsulate(self, ciphertext: Buffer) -> bytes:
        return self._key.decapsulate(ciphertext)


class _MLKEM768PrivateKey(_MLKEMAdapter, mlkem.MLKEM768PrivateKey):
    pass


class _MLKEM1024PrivateKey(_MLKEMAdapter, mlkem.MLKEM1024PrivateKey):
    pass


_TYPES: dict[int, tuple[type, Any]] = {
    768: (mlkem.MLKEM768PublicKey, _MLKEM768PrivateKey),
    1024: (mlkem.MLKEM1024PublicKey, _MLKEM1024PrivateKey),
}
