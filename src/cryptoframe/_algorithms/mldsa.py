"""ML-DSA signatures (FIPS 204)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric import mldsa

from .._util.arguments import Buffer, as_bytes
from .base import KeyPairSpec, Mechanism, check_size, set_field
from .family import Family
from .pyca_adapter import Adapter

_MAX_CONTEXT_BYTES = 255
_SIGNATURE_BYTES = {44: 2420, 65: 3309, 87: 4627}


@dataclass(frozen=True, repr=False)
class MLDSA(KeyPairSpec):
    """An ML-DSA key of the parameter set 44, 65 or 87."""

    parameter_set: int

    def __post_init__(self) -> None:
        check_size(self, "parameter_set", (44, 65, 87), "44, 65 or 87")


@dataclass(frozen=True, init=False)
class PureMLDSA(Mechanism):
    """ML-DSA signatures. The verifier must give the same `context`, of up to 255 bytes."""

    context: bytes

    def __init__(self, context: Buffer = b"") -> None:
        set_field(self, "context", as_bytes(context, "context", _MAX_CONTEXT_BYTES))
        set_field(self, "_variant", bool(self.context))

    def _describe(self) -> str:
        return "PureMLDSA(context)" if self.context else "PureMLDSA"


class _MLDSAAdapter(Adapter):
    def sign(self, data: Buffer, context: Buffer | None = None) -> bytes:
        return self._key.sign(data, PureMLDSA(context or b""))


class MLDSAFamily(Family[MLDSA]):
    name = "ml-dsa"
    spec_type = MLDSA
    operations = {"sign": (PureMLDSA,), "verify": (PureMLDSA,)}
    pyca_types = {
        MLDSA(44): (mldsa.MLDSA44PrivateKey, mldsa.MLDSA44PublicKey),
        MLDSA(65): (mldsa.MLDSA65PrivateKey, mldsa.MLDSA65PublicKey),
        MLDSA(87): (mldsa.MLDSA87PrivateKey, mldsa.MLDSA87PublicKey),
    }
    adapter = _MLDSAAdapter
    signs_external_mu = True
    key_type_format = "ml-dsa-{0.parameter_set}"

    def input_check(self, spec: MLDSA, public: Any) -> Callable[[bytes], bool]:
        return lambda signature: len(signature) == _SIGNATURE_BYTES[spec.parameter_set]

    def jwk_members(self, spec: MLDSA, public: Any) -> dict[str, str | bytes]:
        return {"kty": "AKP", "alg": self.key_type(spec).upper(), "pub": public.public_bytes_raw()}

    def digest(self, public: Any, mechanism: PureMLDSA, pieces: Iterable[bytes]) -> bytes:
        mu = mldsa.MLDSAMuHasher(public, mechanism.context)
        for piece in pieces:
            mu.update(piece)
        return mu.finalize()
