"""What KMS can do, and its names for specs, usages and mechanisms."""

from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Request

from .._common.key_service import check_options

_RSA_BITS, _SHA2_BITS = (2048, 3072, 4096), (256, 384, 512)
_CURVE_HASH_BITS = {"P-256": 256, "P-384": 384, "P-521": 512, "secp256k1": 256}

KEY_SPECS: dict[cf.KeySpec, str] = {
    **{cf.RSA(bits): f"RSA_{bits}" for bits in _RSA_BITS},
    **{cf.EC(f"P-{bits}"): f"ECC_NIST_P{bits}" for bits in (256, 384, 521)},
    cf.EC("secp256k1"): "ECC_SECG_P256K1",
    cf.Ed25519(): "ECC_NIST_EDWARDS25519",
    **{cf.HMACKey(bits): f"HMAC_{bits}" for bits in (224, *_SHA2_BITS)},
    cf.AES(256): "SYMMETRIC_DEFAULT",
}
SPECS = {name: spec for spec, name in KEY_SPECS.items()}


def key_usage(spec: cf.KeySpec, options: KeyOptions) -> str:
    """Return the one usage of a new key. An RSA key signs, unless it is only to decrypt."""
    if isinstance(spec, cf.AES) or options.usage == frozenset({"decrypt"}):
        return "ENCRYPT_DECRYPT"
    return "GENERATE_VERIFY_MAC" if isinstance(spec, cf.HMACKey) else "SIGN_VERIFY"


def usage_of(spec: cf.KeySpec, key_usage: str) -> frozenset[str]:
    if key_usage != "ENCRYPT_DECRYPT":
        return frozenset({"sign"})
    return frozenset({"encrypt", "decrypt"} if isinstance(spec, cf.AES) else {"decrypt"})


def check(request: Request) -> None:
    spec, operation, mechanism = request.spec, request.operation, request.mechanism
    if spec not in KEY_SPECS:
        raise cf.Unsupported(f"this engine has no {spec} keys")
    if operation == "generate":
        if options := request.options:
            check_options(spec, options, usage_of(spec, key_usage(spec, options)))
            if options.extractable:
                raise cf.Unsupported("no key ever leaves KMS", hint="leave extractable out")
    elif request.streamed or operation not in ("sign", "verify", "encrypt", "decrypt"):
        raise cf.Unsupported(f"this engine does not {'stream' if request.streamed else operation}")
    elif operation in ("encrypt", "decrypt"):
        encryption_algorithm(mechanism)
    elif operation == "sign" or isinstance(spec, cf.AES | cf.HMACKey):
        signing_algorithm(spec, mechanism)  # the host verifies any signature of a pair


def signing_algorithm(spec: cf.KeySpec, mechanism: Any) -> str:
    bits = int(getattr(mechanism, "hash", "sha0").removeprefix("sha"))
    match spec, mechanism:
        case cf.RSA(), cf.PSS() if bits in _SHA2_BITS and 8 * mechanism.salt_length == bits:
            return f"RSASSA_PSS_SHA_{bits}"
        case cf.RSA(), cf.PKCS1v15() if bits in _SHA2_BITS:
            return f"RSASSA_PKCS1_V1_5_SHA_{bits}"
        case cf.EC(curve), cf.ECDSA() if bits == _CURVE_HASH_BITS[curve]:
            return f"ECDSA_SHA_{bits}"
        case cf.HMACKey(size), cf.HMAC() if bits == size:
            return f"HMAC_SHA_{bits}"
        case cf.Ed25519(), cf.EdDSA():
            return "ED25519_SHA_512"
    raise cf.Unsupported("KMS has no such algorithm for this key")


def encryption_algorithm(mechanism: Any) -> str:
    if isinstance(mechanism, cf.Opaque):
        return "SYMMETRIC_DEFAULT"
    if mechanism in (cf.OAEP("sha1"), cf.OAEP("sha256")):
        return f"RSAES_OAEP_SHA_{mechanism.hash.removeprefix('sha')}"
    hint = "use Opaque() with AES keys, and OAEP with SHA-1 or SHA-256 and no label with RSA keys"
    raise cf.Unsupported("KMS has no such algorithm", hint=hint)
