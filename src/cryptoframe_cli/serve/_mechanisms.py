"""The mechanisms that are served, and how each becomes a call to the engine."""

import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import cryptoframe as cf
from cryptoframe.tools import DIGEST_BYTES, hash_of
from cryptoframe_engines._common import encodings
from pkcs11 import MGF, Attribute, Mechanism, MechanismFlag

from . import _limits
from ._objects import TokenObject
from ._protocol import CKR, CallError, Reader, WireMechanism, ulongs

# p11-kit's client hides CKM_EDDSA. From 0.25 on, it passes IBM's equivalent mechanism through.
_IBM_ED25519_SHA512 = 0x8001001C
_LABEL_SOURCES = (0, 1)  # none, and CKZ_DATA_SPECIFIED
_CURVE_FLAGS = MechanismFlag.EC_F_P | MechanismFlag.EC_NAMEDCURVE | MechanismFlag.EC_UNCOMPRESS
_HASHES: dict[int, str] = {
    Mechanism["SHA_1" if hash == "sha1" else hash.upper()]: hash for hash in DIGEST_BYTES
}
_BY_DIGEST_INFO = {encodings.digest_info(hash, b""): cf.PKCS1v15(hash) for hash in DIGEST_BYTES}
_BY_DIGEST_BYTES = {size: cf.ECDSA(hash) for hash, size in DIGEST_BYTES.items()}


class ServedMechanism(NamedTuple):
    spec: type[cf.KeySpec]
    kind: Callable[..., cf.Mechanism]
    hash: str | None = None
    """The hash that the token applies to its input, if any."""

    @property
    def uses(self) -> tuple[str, ...]:
        return ("decrypt",) if self.kind is cf.OAEP else ("sign", "verify")

    def method(self, use: str) -> str:
        """Return the name of the key's method that does the work."""
        return use if self.hash or self.kind in (cf.OAEP, cf.EdDSA) else f"{use}_digest"

    def examples(self) -> list[cf.Mechanism]:
        hashes = [self.hash] if self.hash else list(DIGEST_BYTES)
        return [cf.EdDSA()] if self.kind is cf.EdDSA else list(map(self.kind, hashes))

    def parse(self, parameters: bytes) -> cf.Mechanism | None:
        """Return the library's mechanism, or None if its hash depends on the data."""
        if self.kind not in (cf.PSS, cf.OAEP):
            if parameters:
                raise CallError(CKR.MECHANISM_PARAM_INVALID, "only PSS and OAEP take parameters")
            return self.examples()[0] if self.hash or self.kind is cf.EdDSA else None
        reader = Reader(parameters, code=CKR.MECHANISM_PARAM_INVALID)
        hash, mask_function = _HASHES.get(reader.ulong()), reader.ulong()
        if hash is None or self.hash not in (None, hash) or mask_function != MGF[hash.upper()]:
            reason = "PSS and OAEP take SHA-1 or SHA-2, and MGF1 over the same hash"
            raise CallError(CKR.MECHANISM_PARAM_INVALID, reason)
        if self.kind is cf.PSS:
            salt_length = reader.ulong()
            reader.finish()
            return cf.PSS(hash, salt_length)
        source, label = reader.ulong(), reader.string()
        reader.finish()
        if source not in _LABEL_SOURCES or len(label) > _limits.OAEP_LABEL_BYTES:
            raise CallError(CKR.MECHANISM_PARAM_INVALID)
        return cf.OAEP(hash, label)


MECHANISMS: dict[int, ServedMechanism] = {
    Mechanism.RSA_PKCS_OAEP: ServedMechanism(cf.RSA, cf.OAEP),
    **dict.fromkeys((Mechanism.EDDSA, _IBM_ED25519_SHA512), ServedMechanism(cf.Ed25519, cf.EdDSA)),
    **{
        Mechanism[name.format(hash or "").upper().strip("_")]: ServedMechanism(spec, kind, hash)
        for name, spec, kind in (
            ("{}_RSA_PKCS", cf.RSA, cf.PKCS1v15),
            ("{}_RSA_PKCS_PSS", cf.RSA, cf.PSS),
            ("ECDSA_{}", cf.EC, cf.ECDSA),
        )
        for hash in (None, *DIGEST_BYTES)
    },
}


class Operation:
    """One use of a key, or one digest, from its Init to its end. `data` is None in a Final call."""

    def __init__(self, hash: str | None, key: Any = None, mechanism: Any = None) -> None:
        self._hash, self._key, self._mechanism = hash, key, mechanism
        self._hasher: Any = None
        # PKCS#11's ECDSA signatures are r followed by s, and the library's are DER.
        self._is_ecdsa = key and isinstance(key.spec, cf.EC)

    @property
    def output_bytes(self) -> int:
        """The size of the digest or signature, which is also a bound on that of a plaintext."""
        if self._key is None:
            return DIGEST_BYTES[self._hash or ""]
        size = encodings.byte_length(_bits(self._key.spec))
        return size if isinstance(self._key.spec, cf.RSA) else 2 * size

    def update(self, data: bytes) -> None:
        if self._hash is None:
            raise CallError(CKR.FUNCTION_NOT_SUPPORTED)
        self._hasher = self._hasher or hashlib.new(self._hash)
        self._hasher.update(data)

    def digest(self, data: bytes | None) -> bytes:
        self.update(data or b"")
        return bytes(self._hasher.digest())

    def sign(self, data: bytes | None) -> bytes:
        signature: bytes = self._call(self._key.sign, self._key.sign_digest, data)
        if self._is_ecdsa:
            return encodings.signature_to_raw(signature, self.output_bytes // 2)
        return signature

    def verify(self, data: bytes | None, signature: bytes) -> None:
        if len(signature) != self.output_bytes:
            raise CallError(CKR.SIGNATURE_LEN_RANGE)
        signature = encodings.signature_to_der(signature) if self._is_ecdsa else signature
        self._call(self._key.verify, self._key.verify_digest, data, signature)

    def decrypt(self, ciphertext: bytes) -> bytes:
        if len(ciphertext) != self.output_bytes:
            raise CallError(CKR.ENCRYPTED_DATA_LEN_RANGE)
        return bytes(self._key.decrypt(ciphertext, self._mechanism))

    def check_ending(self, data: bytes | None) -> None:
        if data is not None and self._hasher:
            raise CallError(CKR.OPERATION_ACTIVE)  # what began in parts must end with Final

    def _call(self, on_message: Any, on_digest: Any, data: bytes | None, *first: bytes) -> Any:
        """Call whichever of a key's two methods suits the input."""
        mechanism = self._mechanism
        if data is None:
            return on_digest(*first, self.digest(None), mechanism)
        if self._hash or isinstance(mechanism, cf.EdDSA):
            return on_message(*first, data, mechanism)
        if self._is_ecdsa:
            return on_digest(*first, *_ecdsa_digest(data, self.output_bytes // 2))
        if mechanism is None:
            return on_digest(*first, *_pkcs1_digest(data))
        if len(data) != DIGEST_BYTES[mechanism.hash]:
            raise CallError(CKR.DATA_LEN_RANGE, "CKM_RSA_PKCS_PSS takes a digest, not a message")
        return on_digest(*first, data, mechanism)


def _ecdsa_digest(data: bytes, order_bytes: int) -> tuple[bytes, cf.Mechanism]:
    """Fit the input to a digest's length. CKM_ECDSA takes any length, but engines do not."""
    if len(data) not in _BY_DIGEST_BYTES:
        data = data[:order_bytes].rjust(min(order_bytes, DIGEST_BYTES["sha512"]), b"\0")
        if len(data) > DIGEST_BYTES["sha512"]:
            raise CallError(CKR.DATA_LEN_RANGE, "CKM_ECDSA on P-521 takes at most 64 bytes")
    return data, _BY_DIGEST_BYTES[len(data)]


def _pkcs1_digest(data: bytes) -> tuple[bytes, cf.Mechanism]:
    for prefix, mechanism in _BY_DIGEST_INFO.items():
        if data.startswith(prefix) and len(data) == len(prefix) + DIGEST_BYTES[mechanism.hash]:
            return data[len(prefix) :], mechanism
    reason = "CKM_RSA_PKCS takes a DigestInfo of SHA-1 or SHA-2; engines sign nothing raw"
    raise CallError(CKR.DATA_INVALID, reason)


def begin_digest(wanted: WireMechanism) -> Operation:
    """Begin a digest, which Java needs for PSS. It holds no secret, so the server computes it."""
    if wanted.type not in _HASHES:
        raise CallError(CKR.MECHANISM_INVALID)
    if wanted.parameters:
        raise CallError(CKR.MECHANISM_PARAM_INVALID)
    return Operation(_HASHES[wanted.type])


@lru_cache(maxsize=1024)
def prepare(use: str, found: TokenObject, wanted: WireMechanism) -> Callable[[], Operation]:
    """Check an Init call, and return a function that begins its operation."""
    key, served = found.key, MECHANISMS.get(wanted.type)
    if served is None or use not in served.uses:
        raise CallError(CKR.MECHANISM_INVALID)
    if key is None or not isinstance(key.spec, served.spec):
        raise CallError(CKR.KEY_TYPE_INCONSISTENT)
    if not _permits(found, use):
        raise CallError(CKR.KEY_FUNCTION_NOT_PERMITTED)
    mechanism, method = served.parse(wanted.parameters), served.method(use)
    if mechanism and not key.engine.supports(key, mechanism, operation=method):
        where = key.engine.explain(key, mechanism, operation=method)
        reason = f"cannot {use} {key.spec} on {key.engine.name}: {where.fallback_reason}"
        if use == "sign" and hash_of(mechanism) == "sha1":
            reason += "; SHA-1 signatures need --allow-weak"
        code = CKR.MECHANISM_PARAM_INVALID if wanted.parameters else CKR.MECHANISM_INVALID
        raise CallError(code, reason)
    return partial(Operation, served.hash, key, mechanism)


def describe(objects: Iterable[TokenObject]) -> dict[int, bytes]:
    """Return the CK_MECHANISM_INFO of each mechanism that works with one of these objects."""
    uses = product(objects, ("sign", "verify", "decrypt"))
    keys = {(it.key.spec, use): it.key for it, use in uses if it.key and _permits(it, use)}
    described = dict.fromkeys(_HASHES, ulongs(0, 0, MechanismFlag.DIGEST))
    for number, served in MECHANISMS.items():
        sizes, flags = [], _CURVE_FLAGS if served.spec is cf.EC else MechanismFlag(0)
        for (spec, use), key in keys.items():
            if isinstance(spec, served.spec) and use in served.uses and _may_work(key, served, use):
                sizes.append(_bits(spec))
                flags |= MechanismFlag[use.upper()]
        if sizes:
            described[number] = ulongs(min(sizes), max(sizes), flags)
    return described


def _bits(spec: Any) -> int:
    return 255 if isinstance(spec, cf.Ed25519) else int(spec.bits)


def _permits(found: TokenObject, use: str) -> bool:
    return bool(found.attributes.get(Attribute[use.upper()]))


def _may_work(key: cf.Key, served: ServedMechanism, use: str) -> bool:
    supports = partial(key.engine.supports, key, operation=served.method(use))
    try:
        return any(map(supports, served.examples()))
    except cf.Error as error:
        # Clients read the list once, so an outage must not shorten it.
        return isinstance(error, cf.EngineUnavailable)
