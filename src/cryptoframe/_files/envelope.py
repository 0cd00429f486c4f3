"""The header of an encrypted file: a fresh data key, wrapped by an engine's key.

docs/guide/files.md specifies the format. Users store it, so it changes only with its version.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .._algorithms.aes import AES, GCM
from .._algorithms.ec import EC
from .._algorithms.rsa import OAEP, RSA
from .._engine import Engine
from .._errors import DecryptionFailed, InvalidInput, KeyNotFound, Unsupported, decryption_failed
from .._keys import Key, PrivateKey, PublicKey, SecretKey
from .._util.arguments import MAX_NAME_BYTES, of_type

MAGIC = b"cryptoframe-file"
FORMAT = 1
DATA_KEY_BYTES = 32

_AES_GCM, _ECDH = 1, 2
_OAEP = {3: "sha1", 4: "sha224", 5: "sha256", 6: "sha384", 7: "sha512"}
_CURVES = {256: ec.SECP256R1(), 384: ec.SECP384R1(), 521: ec.SECP521R1()}
_WRAPPED_KEY_BYTES = DATA_KEY_BYTES + 8


@dataclass(frozen=True)
class Header:
    method: int
    key_id: bytes
    key_label: bytes
    fingerprint: bytes
    """Of the public key, if there is one."""
    wrapped: bytes

    def __bytes__(self) -> bytes:
        fields = (self.key_id, 1), (self.key_label, 1), (self.fingerprint, 1), (self.wrapped, 2)
        sized = (len(field).to_bytes(width) + field for field, width in fields)
        return b"".join([MAGIC, bytes([FORMAT, self.method]), *sized])

    @staticmethod
    def read(read: Callable[[int], bytes], name: object) -> Header:
        def exactly(size: int) -> bytes:
            if len(data := read(size)) < size:
                raise decryption_failed()
            return data

        if read(len(MAGIC)) != MAGIC:
            raise InvalidInput(f"{name} is not a file that cryptoframe encrypted")
        version, method = exactly(2)
        if version != FORMAT:
            raise Unsupported(f"{name} is in format {version}; this release reads format {FORMAT}")
        if method not in (_AES_GCM, _ECDH, *_OAEP):
            raise Unsupported(
                f"{name} is damaged, or needs a later release: its method is {method}"
            )
        return Header(method, *(exactly(int.from_bytes(exactly(width))) for width in (1, 1, 1, 2)))


def seal(key: Key, data_key: bytes, mechanism: OAEP | None) -> Header:
    """Where the key that will decrypt is at hand, it is first asked whether it could."""
    if mechanism is not None and (
        of_type(mechanism, OAEP, "mechanism").label or not isinstance(key.spec, RSA)
    ):
        raise InvalidInput("the mechanism is for RSA keys only, and is OAEP without a label")
    public = key.public_key() if isinstance(key, PrivateKey) else key
    if isinstance(key, SecretKey) and isinstance(key.spec, AES):
        key._route("decrypt", None)
        method, wrapped = _AES_GCM, key.encrypt(data_key, GCM(aad=MAGIC))
    elif isinstance(public, PublicKey) and isinstance(key.spec, RSA):
        mechanism = mechanism or OAEP()
        if public._pair:
            public._pair._route("decrypt", mechanism)
        method = next(number for number, hash in _OAEP.items() if hash == mechanism.hash)
        wrapped = public.encrypt(data_key, mechanism)
    elif isinstance(public, PublicKey) and isinstance(key.spec, EC):
        if public._pair:
            public._pair._route("exchange", None)
        recipient = public.as_cryptography()
        ephemeral = ec.generate_private_key(recipient.curve)
        secret = ephemeral.exchange(ec.ECDH(), recipient)
        point = ephemeral.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        wrapping_key = _derive(secret, point, fingerprint(key))
        method, wrapped = _ECDH, point + keywrap.aes_key_wrap(wrapping_key, data_key)
    else:
        raise Unsupported(f"files are encrypted to AES, RSA and EC keys, not {key.spec}")
    # Other programs' keys can have longer names. They are only hints for finding the key.
    names = key.id, (key.label or "").encode(errors="replace")
    id, label = (name if len(name) <= MAX_NAME_BYTES else b"" for name in names)
    return Header(method, id, label, fingerprint(key), wrapped)


def unseal(key: Key, header: Header) -> bytes:
    if isinstance(key, PublicKey):
        raise InvalidInput(f"{key!r} cannot decrypt; that takes its private key")
    method, data_key = header.method, b""
    if isinstance(key, SecretKey) and isinstance(key.spec, AES) and method == _AES_GCM:
        data_key = key.decrypt(header.wrapped, GCM(aad=MAGIC))
    elif isinstance(key, PrivateKey) and isinstance(key.spec, RSA) and method in _OAEP:
        data_key = key.decrypt(header.wrapped, OAEP(_OAEP[method]))
    elif isinstance(key, PrivateKey) and isinstance(key.spec, EC) and method == _ECDH:
        data_key = _agree(key, _CURVES[key.spec.bits], header)
    if len(data_key) != DATA_KEY_BYTES:
        raise decryption_failed()
    return data_key


def unseal_on(engine: Engine, header: Header) -> bytes:
    """Names are only hints: a key gets a new id when it is imported, and ids repeat on tokens."""
    label, tried = header.key_label.decode(errors="replace"), []
    searches: list[tuple[str | None, bytes | None]] = [(None, header.key_id), (label, None)]
    searches = [search for search in searches if any(search)] + [(None, None)] * bool(
        header.fingerprint
    )
    for search in searches:
        for key in engine._matching(*search):
            unknown = not fingerprint(key) and any(search)
            fits = unknown or fingerprint(key) == header.fingerprint
            if fits and not isinstance(key, PublicKey) and key not in tried:
                tried.append(key)
                with suppress(DecryptionFailed):
                    return unseal(key, header)
    if tried:
        raise decryption_failed()
    name = f"label {label!r}" if label else f"id {header.key_id.hex()}"
    raise KeyNotFound(
        f"the file is for a key with {name}, which {engine.name} does not have;"
        " if it has another name there, give the key itself"
    )


def fingerprint(key: Key) -> bytes:
    """Empty for a secret key, and for a private one whose public half is missing."""
    if (public := key._key.public) is None:
        return b""
    return hashlib.sha256(
        public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    ).digest()


def _agree(key: PrivateKey, curve: ec.EllipticCurve, header: Header) -> bytes:
    point, blob = header.wrapped[:-_WRAPPED_KEY_BYTES], header.wrapped[-_WRAPPED_KEY_BYTES:]
    try:
        ephemeral = ec.EllipticCurvePublicKey.from_encoded_point(curve, point)
    except ValueError:
        return b""
    wrapping_key = _derive(key.exchange(ephemeral), point, header.fingerprint)
    try:
        return keywrap.aes_key_unwrap(wrapping_key, blob)
    except keywrap.InvalidUnwrap:
        return b""


def _derive(secret: bytes, point: bytes, recipient: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, MAGIC + point + recipient).derive(secret)
