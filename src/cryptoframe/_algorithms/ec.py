"""ECDSA and ECDH, on the NIST curves and secp256k1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .._errors import Unsupported
from .._util.arguments import Buffer, of_type, one_of
from .base import HASHES, HashedMechanism, KeyPairSpec, Mechanism, set_field
from .dsa import is_well_formed
from .family import Family
from .pyca_adapter import Adapter, hash_name

_CURVES: dict[str, ec.EllipticCurve] = {
    "P-256": ec.SECP256R1(),
    "P-384": ec.SECP384R1(),
    "P-521": ec.SECP521R1(),
    "secp256k1": ec.SECP256K1(),
}
_HASH_FOR_BITS = {256: "sha256", 384: "sha384", 521: "sha512"}


@dataclass(frozen=True, repr=False)
class EC(KeyPairSpec):
    """A key for ECDSA and ECDH, on the `curve` "P-256", "P-384", "P-521" or "secp256k1"."""

    curve: str

    def __post_init__(self) -> None:
        one_of(self.curve, tuple(_CURVES), "curve")

    @property
    def bits(self) -> int:
        """The size of the curve's field."""
        return _CURVES[self.curve].key_size


@dataclass(frozen=True)
class ECDSA(Mechanism):
    """ECDSA signatures in DER. The default `hash` is the one that matches the key's curve."""

    hash: str | None = None
    _examples = HashedMechanism._examples

    def __post_init__(self) -> None:
        if self.hash is not None:
            one_of(self.hash, HASHES, "hash")
        set_field(self, "_variant", self.hash)


class _ECPrivateKey(Adapter, ec.EllipticCurvePrivateKey):
    @property
    def curve(self) -> ec.EllipticCurve:
        return _CURVES[of_type(self._key.spec, EC, "spec").curve]

    @property
    def key_size(self) -> int:
        return self.curve.key_size

    def sign(self, data: Buffer, signature_algorithm: Any) -> bytes:
        ecdsa = of_type(signature_algorithm, ec.ECDSA, "signature_algorithm")
        if ecdsa.deterministic_signing:
            raise Unsupported("deterministic ECDSA is not something that every engine can do")
        return self._sign(data, ecdsa.algorithm, ECDSA(hash_name(ecdsa.algorithm)))

    def exchange(self, algorithm: Any, peer_public_key: Any) -> bytes:
        of_type(algorithm, ec.ECDH, "algorithm")
        return self._key.exchange(peer_public_key)


class ECFamily(Family[EC]):
    name = "ec"
    spec_type = EC
    usual_specs = tuple(map(EC, _CURVES))
    operations = {"sign": (ECDSA,), "verify": (ECDSA,), "exchange": ()}
    signs_digests = True
    file_method = 2
    adapter = _ECPrivateKey

    def key_type(self, spec: EC) -> str:
        return spec.curve.lower().replace("-", "")

    def algorithm(self, spec: EC, operation: str, mechanism: Mechanism | None) -> str:
        prefix = self.group(spec, operation) if spec.curve.startswith("P-") else ""
        return prefix + self.key_type(spec)

    def group(self, spec: EC, operation: str) -> str:
        if not spec.curve.startswith("P-"):  # `openssl speed` does not have it
            return spec.curve
        return "ecdh" if operation == "exchange" else "ecdsa"

    def complete(self, spec: EC, mechanism: Mechanism) -> Mechanism:
        return ECDSA(_HASH_FOR_BITS[spec.bits]) if mechanism == ECDSA() else mechanism

    def input_check(self, spec: EC, public: Any) -> Callable[[bytes], bool]:
        return partial(is_well_formed, _CURVES[spec.curve].group_order)

    def spec_of(self, public: object) -> EC | None:
        if not isinstance(public, ec.EllipticCurvePublicKey):
            return None
        for name, curve in _CURVES.items():
            if curve.name == public.curve.name:
                return EC(name)
        raise Unsupported(f"curve {public.curve.name} is not one of {', '.join(_CURVES)}")

    def jwk_members(self, spec: EC, public: ec.EllipticCurvePublicKey) -> dict[str, str | bytes]:
        point, size = public.public_numbers(), (spec.bits + 7) // 8
        x, y = point.x.to_bytes(size), point.y.to_bytes(size)
        return {"kty": "EC", "crv": spec.curve, "x": x, "y": y}

    def ephemeral_exchange(
        self, peer: ec.EllipticCurvePublicKey
    ) -> tuple[bytes, ec.EllipticCurvePublicKey]:
        ephemeral = ec.generate_private_key(peer.curve)
        return ephemeral.exchange(ec.ECDH(), peer), ephemeral.public_key()

    def encode_ephemeral(self, public: ec.EllipticCurvePublicKey) -> bytes:
        return public.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)

    def decode_ephemeral(self, spec: EC, encoded: bytes) -> ec.EllipticCurvePublicKey:
        return ec.EllipticCurvePublicKey.from_encoded_point(_CURVES[spec.curve], encoded)
