"""The mechanisms that `list mechanisms` asks about, and `doctor` tries."""

from dataclasses import dataclass
from typing import Any

import cryptoframe as cf

from ._output import type_name

_BLOCK = bytes(16)
_CURVES = [cf.EC(name) for name in ("P-256", "P-384", "P-521")]
_RSA = cf.RSA(2048)


@dataclass(frozen=True)
class Use:
    operation: str
    spec: Any
    """A key's, or the name of a hash."""
    mechanism: Any = None

    def described(self) -> dict[str, Any]:
        is_digest = isinstance(self.spec, str)
        name = self.mechanism and type(self.mechanism).__name__
        hash = self.spec if is_digest else getattr(self.mechanism, "hash", None)
        return {
            "key": None if is_digest else type_name(self.spec),
            "operation": self.operation,
            "mechanism": " ".join(filter(None, [name, hash])) or None,
        }


USES = [
    *(
        Use("sign", _RSA, m(h))
        for m in (cf.PSS, cf.PKCS1v15)
        for h in ("sha256", "sha384", "sha512")
    ),
    *(Use("decrypt", _RSA, cf.OAEP(hash)) for hash in ("sha256", "sha1")),
    *(Use("sign", cf.RSA(bits), m()) for bits in (3072, 4096) for m in (cf.PSS, cf.PKCS1v15)),
    *(Use("sign", curve, cf.ECDSA()) for curve in _CURVES),
    *(Use("exchange", spec) for spec in (*_CURVES, cf.DH("ffdhe2048"))),
    Use("sign", cf.Ed25519(), cf.EdDSA()),
    Use("sign", cf.DSA(2048), cf.DSS()),
    *(
        Use("encrypt", cf.AES(bits), mode)
        for bits in (128, 256)
        for mode in (cf.GCM(), cf.CBC(_BLOCK), cf.CTR(_BLOCK))
    ),
    Use("wrap", cf.AES(256)),
    Use("sign", cf.HMACKey(256), cf.HMAC("sha256")),
    Use("sign", cf.HMACKey(512), cf.HMAC("sha512")),
    *(Use("digest", hash) for hash in ("sha256", "sha384", "sha512")),
]
