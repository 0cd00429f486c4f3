"""What Transit can do, and its names for specs and mechanisms."""

import secrets
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import Request

from .._common.key_service import check_options

KEY_TYPES: dict[cf.KeySpec, str] = {
    **{cf.RSA(bits): f"rsa-{bits}" for bits in (2048, 3072, 4096)},
    **{cf.EC(f"P-{bits}"): f"ecdsa-p{bits}" for bits in (256, 384, 521)},
    **{cf.AES(bits): f"aes{bits}-gcm96" for bits in (128, 256)},
    **{cf.HMACKey(8 * size): "hmac" for size in range(32, 513)},
    cf.Ed25519(): "ed25519",
}
_SPECS = {key_type: spec for spec, key_type in KEY_TYPES.items()}
_PUBLIC_OPERATIONS = {"verify": "sign", "encrypt": "decrypt"}
_NONCE_BYTES = 12
# A key's rotation period is the only free value that Transit stores. These periods are over 250
# years, so they rotate nothing. A stored key's period may record its usage in the leading digits.
_PERIOD_STEP, _UNRESTRICTED = 10**8, 80
_RESTRICTIONS = {81: "sign", 82: "encrypt", 83: "decrypt"}


def spec_of(description: dict[str, Any]) -> cf.KeySpec:
    """Return the spec of a key that Vault has described."""
    key_type = description["type"]
    if key_type not in _SPECS or description["derived"]:
        kind = f"a derived {key_type}" if description["derived"] else f"a {key_type}"
        raise cf.Unsupported(f"{description['name']} is {kind} key, which this engine cannot use")
    return cf.HMACKey(8 * description["key_size"]) if key_type == "hmac" else _SPECS[key_type]


def new_period() -> int:
    """Return a random period, by which a caller can recognise a key that it has just made."""
    return _UNRESTRICTED * _PERIOD_STEP + secrets.randbelow(_PERIOD_STEP)


def usage_of(spec: cf.KeySpec, period: int = 0) -> frozenset[str]:
    """Return all that Transit does with such a key, unless its period records a restriction."""
    if only := _RESTRICTIONS.get(period // _PERIOD_STEP):
        return frozenset({only})
    if isinstance(spec, cf.AES):
        return frozenset({"encrypt", "decrypt"})
    return frozenset({"sign", "decrypt"} if isinstance(spec, cf.RSA) else {"sign"})


def check(request: Request) -> None:
    spec, operation, mechanism = request.spec, request.operation, request.mechanism
    if spec not in KEY_TYPES:
        raise cf.Unsupported(f"Transit has no {spec} keys")
    if operation in ("generate", "import"):
        if request.options:
            check_options(spec, request.options, usage_of(spec))
        return
    if request.streamed or _PUBLIC_OPERATIONS.get(operation, operation) not in usage_of(spec):
        verb = "stream" if request.streamed else operation
        raise cf.Unsupported(f"this engine does not {verb} with {type(spec).__name__} keys")
    if operation in ("sign", "verify"):
        if not isinstance(mechanism, cf.PSS | cf.PKCS1v15 | cf.ECDSA | cf.EdDSA | cf.HMAC):
            raise cf.Unsupported(f"Transit has no {type(mechanism).__name__}")
        if isinstance(mechanism, cf.PSS) and not mechanism.salt_length:
            raise cf.Unsupported("Transit takes a PSS salt length of 0 to mean any length")
    elif isinstance(spec, cf.RSA):
        if mechanism != cf.OAEP("sha256"):
            raise cf.Unsupported("Transit's RSA encryption is OAEP with SHA-256 and no label")
    elif not isinstance(mechanism, cf.GCM):
        raise cf.Unsupported("Transit's AES keys have GCM only")
    elif operation == "encrypt" and not request.any_nonce:
        raise cf.Unsupported("Transit draws GCM's nonce itself", hint="leave the nonce out")
    elif mechanism.nonce and len(mechanism.nonce) != _NONCE_BYTES:
        raise cf.Unsupported(f"Transit's GCM nonces have {_NONCE_BYTES} bytes")


def signing_parameters(mechanism: Any) -> dict[str, Any]:
    if isinstance(mechanism, cf.EdDSA):
        return {}
    hash = "sha1" if mechanism.hash == "sha1" else mechanism.hash.replace("sha", "sha2-")
    if isinstance(mechanism, cf.HMAC):
        return {"algorithm": hash}
    parameters: dict[str, object] = {"hash_algorithm": hash, "prehashed": True}
    if isinstance(mechanism, cf.PSS):
        parameters |= {"signature_algorithm": "pss", "salt_length": str(mechanism.salt_length)}
    elif isinstance(mechanism, cf.PKCS1v15):
        parameters["signature_algorithm"] = "pkcs1v15"
    return parameters
