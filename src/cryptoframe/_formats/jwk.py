"""JSON Web Keys (RFC 7517), each named by its thumbprint (RFC 7638)."""

import base64
import hashlib
import json


def encode(members: dict[str, str | bytes]) -> dict[str, str]:
    """Return the JWK that has exactly these required members, and their thumbprint as `kid`."""
    jwk = {
        name: value if isinstance(value, str) else _base64url(value)
        for name, value in members.items()
    }
    canonical = json.dumps(jwk, sort_keys=True, separators=(",", ":"))
    return jwk | {"kid": _base64url(hashlib.sha256(canonical.encode()).digest())}


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
