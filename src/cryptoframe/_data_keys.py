"""Wrapping a 32-byte data key under an engine's key, by the methods of docs/guide/files.md."""

import hashlib
from contextlib import suppress

from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ._algorithms import FAMILIES
from ._algorithms.aes import AES, GCM, Opaque
from ._algorithms.rsa import OAEP, RSA
from ._core import operations as ops
from ._core.keys import Key, PrivateKey, PublicKey, SecretKey
from ._errors import InvalidInput, Unsupported, decryption_failed, raised_by_signal_handler
from ._util.arguments import of_type

MAGIC = b"cryptoframe-file"
AES_GCM_METHOD, OPAQUE_METHOD = 1, 10
OAEP_METHODS = {3: "sha1", 4: "sha224", 5: "sha256", 6: "sha384", 7: "sha512"}
METHODS = {AES_GCM_METHOD, OPAQUE_METHOD, *OAEP_METHODS}
METHODS |= {each.file_method for each in FAMILIES.values() if each.file_method}

_DATA_KEY_BYTES = 32
_WRAPPED_KEY_BYTES = _DATA_KEY_BYTES + 8
_AES_MECHANISMS = {AES_GCM_METHOD: GCM(aad=MAGIC), OPAQUE_METHOD: Opaque(aad=MAGIC)}


def wrap(key: Key, data_key: bytes, mechanism: OAEP | None = None) -> tuple[int, bytes]:
    """Return the method's number and the wrapped data key.

    If the key that will decrypt is at hand, its engine is first asked whether it could.
    """
    if mechanism is not None and (
        of_type(mechanism, OAEP, "mechanism").label or not isinstance(key.spec, RSA)
    ):
        raise InvalidInput("the mechanism is for RSA keys only, and is OAEP without a label")
    public, family = key.public_key() if isinstance(key, PrivateKey) else key, key._key.family
    if isinstance(key, SecretKey) and isinstance(key.spec, AES):
        if "decrypt" in key.usage:  # otherwise another copy of the key is meant to decrypt
            key._route(ops.DECRYPT)
        method = _aes_method(key)
        return method, key.encrypt(data_key, _AES_MECHANISMS[method])
    if isinstance(public, PublicKey) and isinstance(key.spec, RSA):
        mechanism = mechanism or OAEP()
        if public._pair:
            public._pair._route(ops.DECRYPT, mechanism)
        method = next(number for number, hash in OAEP_METHODS.items() if hash == mechanism.hash)
        return method, public.encrypt(data_key, mechanism)
    if isinstance(public, PublicKey) and family.file_method:
        secret, share = _share_secret(public)
        wrapping_key = _derive(secret, share, fingerprint_of(key))
        return family.file_method, share + keywrap.aes_key_wrap(wrapping_key, data_key)
    raise Unsupported(
        f"data is encrypted to AES, RSA and EC keys, or X25519 or ML-KEM ones, not {key.spec}"
    )


def unwrap(key: Key, method: int, wrapped: bytes, fingerprint: bytes | None = None) -> bytes:
    """Return the data key, or raise `DecryptionFailed`. An engine's own failure is passed on.

    `fingerprint` is that of the key at the time of wrapping, and defaults to this key's.
    """
    if isinstance(key, PublicKey):
        raise InvalidInput(f"{key!r} cannot decrypt; that takes its private key")
    data_key = b""
    if isinstance(key, SecretKey) and isinstance(key.spec, AES) and method == _aes_method(key):
        data_key = key.decrypt(wrapped, _AES_MECHANISMS[method])
    elif isinstance(key, PrivateKey) and isinstance(key.spec, RSA) and method in OAEP_METHODS:
        data_key = key.decrypt(wrapped, OAEP(OAEP_METHODS[method]))
    elif isinstance(key, PrivateKey) and method == key._key.family.file_method:
        share, blob = wrapped[:-_WRAPPED_KEY_BYTES], wrapped[-_WRAPPED_KEY_BYTES:]
        recipient = fingerprint_of(key) if fingerprint is None else fingerprint
        wrapping_key = _derive(_recover_secret(key, share), share, recipient)
        with suppress(keywrap.InvalidUnwrap):
            data_key = keywrap.aes_key_unwrap(wrapping_key, blob)
    if len(data_key) != _DATA_KEY_BYTES:
        raise decryption_failed()
    return data_key


def _aes_method(key: SecretKey) -> int:
    return OPAQUE_METHOD if key._key.opaque else AES_GCM_METHOD


def _share_secret(public: PublicKey) -> tuple[bytes, bytes]:
    """Return a new secret, and what the private key needs to recover it."""
    family = public._key.family
    is_kem = "decapsulate" in family.operations
    operation = "decapsulate" if is_kem else "exchange"
    public._key.require_usage(operation)
    if public._pair:
        public._pair._route(ops.BY_METHOD[operation])
    if is_kem:
        return public.encapsulate()
    secret, ephemeral = family.ephemeral_exchange(public.as_cryptography())
    return secret, family.encode_ephemeral(ephemeral)


def _recover_secret(key: PrivateKey, share: bytes) -> bytes:
    family = key._key.family
    if "decapsulate" in family.operations:
        return key.decapsulate(share)
    try:  # The host judges the share, so that no error of the device is taken for bad data.
        peer = family.decode_ephemeral(key.spec, share)
        family.ephemeral_exchange(peer)  # which refuses a point of low order
    except ValueError as error:
        raise (error if raised_by_signal_handler(error) else decryption_failed()) from None
    return key.exchange(peer)


def fingerprint_of(key: Key) -> bytes:
    """Return the SHA-256 of the public key, or no bytes if the key has no public half."""
    if (public := key._key.public) is None:
        return b""
    spki = public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(spki).digest()


def _derive(secret: bytes, share: bytes, recipient: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, MAGIC + share + recipient).derive(secret)
