"""ECDSA. PKCS#11's signatures are r followed by s, and the library's are DER."""

import cryptoframe as cf
from cryptoframe.tools import DIGEST_BYTES
from cryptoframe_engines._common.encodings import signature_to_der, signature_to_raw
from pkcs11 import Mechanism, MechanismFlag

from .._protocol.codes import CKR, CallError
from .base import Operation, ServedFamily

_BY_DIGEST_BYTES = {size: cf.ECDSA(hash) for hash, size in DIGEST_BYTES.items()}


class Ecdsa(Operation):
    kind = cf.ECDSA

    @property
    def output_bytes(self) -> int:
        return 2 * super().output_bytes

    def sign(self, data: bytes | None) -> bytes:
        return signature_to_raw(super().sign(data), self.output_bytes // 2)

    def verify(self, data: bytes | None, signature: bytes) -> None:
        super().verify(data, signature_to_der(signature))

    def _raw(self, data: bytes) -> tuple[bytes, cf.Mechanism]:
        """Fit the input to a digest's length. CKM_ECDSA takes any length, but engines do not."""
        if len(data) not in _BY_DIGEST_BYTES:
            order_bytes = self.output_bytes // 2
            data = data[:order_bytes].rjust(min(order_bytes, DIGEST_BYTES["sha512"]), b"\0")
            if len(data) > DIGEST_BYTES["sha512"]:
                raise CallError(CKR.DATA_LEN_RANGE, "CKM_ECDSA on P-521 takes at most 64 bytes")
        return data, _BY_DIGEST_BYTES[len(data)]


FAMILY = ServedFamily(
    spec=cf.EC,
    mechanisms={
        Mechanism.ECDSA: (Ecdsa, None),
        **{Mechanism[f"ECDSA_{hash.upper()}"]: (Ecdsa, hash) for hash in DIGEST_BYTES},
    },
    mechanism_flags=MechanismFlag.EC_F_P
    | MechanismFlag.EC_NAMEDCURVE
    | MechanismFlag.EC_UNCOMPRESS,
)
