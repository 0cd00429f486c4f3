"""The header of an encrypted file: a fresh data key, wrapped by an engine's key.

docs/files.md specifies the format. It is stored by users, so it changes only with its version.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .._arguments import MAX_NAME_BYTES, of_type
from .._errors import InvalidInput, Unsupported, decryption_failed
from .._keys import Key, PrivateKey, PublicKey, SecretKey
from .._mechanisms import GCM, OAEP
from .._specs import AES, EC, RSA

MAGIC = b"cryptoframe-file"
FORMAT = 1
DATA_KEY_BYTES = 32

_AES_GCM, _ECDH = 1, 2
_OAEP = {3: "sha1", 4: "sha224", 5: "sha256", 6: "sha384", 7: "sha512"}
_WRAPPED_KEY_BYTES = DATA_KEY_BYTES + 8


@dataclass(frozen=True)
class Header:
    method: int
    key_id: bytes
    key_label: bytes
    wrapped: bytes

    def __bytes__(self) -> bytes:
        fields = (self.key_id, 1), (self.key_label, 1), (self.wrapped, 2)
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
        return Header(method, *(exactly(int.from_bytes(exactly(width))) for width in (1, 1, 2)))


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
        secret, point = ephemeral.exchange(ec.ECDH(), recipient), _point(ephemeral.public_key())
        wrapping_key = _derive(secret, point, recipient)
        method, wrapped = _ECDH, point + keywrap.aes_key_wrap(wrapping_key, data_key)
    else:
        raise Unsupported(f"files are encrypted to AES, RSA and EC keys, not {key.spec}")
    # Other programs' keys can have longer names. They are only hints for finding the key.
    names = key.id, (key.label or "").encode(errors="replace")
    id, label = (name if len(name) <= MAX_NAME_BYTES else b"" for name in names)
    return Header(method, id, label, wrapped)


def unseal(key: Key, header: Header) -> bytes:
    if isinstance(key, PublicKey):
        raise InvalidInput(f"{key!r} cannot decrypt; that takes its private key")
    method, data_key = header.method, b""
    if isinstance(key, SecretKey) and isinstance(key.spec, AES) and method == _AES_GCM:
        data_key = key.decrypt(header.wrapped, GCM(aad=MAGIC))
    elif isinstance(key, PrivateKey) and isinstance(key.spec, RSA) and method in _OAEP:
        data_key = key.decrypt(header.wrapped, OAEP(_OAEP[method]))
    elif isinstance(key, PrivateKey) and isinstance(key.spec, EC) and method == _ECDH:
        data_key = _agree(key, header.wrapped)
    if len(data_key) != DATA_KEY_BYTES:
        raise decryption_failed()
    return data_key


def _agree(key: PrivateKey, wrapped: bytes) -> bytes:
    recipient = key.public_key().as_cryptography()
    point, blob = wrapped[:-_WRAPPED_KEY_BYTES], wrapped[-_WRAPPED_KEY_BYTES:]
    try:
        ephemeral = ec.EllipticCurvePublicKey.from_encoded_point(recipient.curve, point)
    except ValueError:
        return b""
    try:
        return keywrap.aes_key_unwrap(_derive(key.exchange(ephemeral), point, recipient), blob)
    except keywrap.InvalidUnwrap:
        return b""


def _derive(secret: bytes, point: bytes, recipient: ec.EllipticCurvePublicKey) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, MAGIC + point + _point(recipient)).derive(secret)


def _point(public: ec.EllipticCurvePublicKey) -> bytes:
    return public.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
