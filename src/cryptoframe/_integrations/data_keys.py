"""Wrapping a file's data key under an engine's key, and getting it back."""

from __future__ import annotations

import hashlib
from contextlib import suppress

from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .._algorithms.aes import AES, GCM
from .._algorithms.rsa import OAEP, RSA
from .._core import operations as ops
from .._core.engine import Engine
from .._core.keys import Key, PrivateKey, PublicKey, SecretKey
from .._errors import DecryptionFailed, InvalidInput, KeyNotFound, Unsupported, decryption_failed
from .._formats.encrypted_file import AES_GCM_METHOD, MAGIC, OAEP_METHODS, Header
from .._util.arguments import MAX_NAME_BYTES, of_type

_DATA_KEY_BYTES = 32
_WRAPPED_KEY_BYTES = _DATA_KEY_BYTES + 8


def wrap(key: Key, data_key: bytes, mechanism: OAEP | None) -> Header:
    """If the key that will decrypt is at hand, it is first asked whether it could."""
    if mechanism is not None and (
        of_type(mechanism, OAEP, "mechanism").label or not isinstance(key.spec, RSA)
    ):
        raise InvalidInput("the mechanism is for RSA keys only, and is OAEP without a label")
    public, family = key.public_key() if isinstance(key, PrivateKey) else key, key._key.family
    if isinstance(key, SecretKey) and isinstance(key.spec, AES):
        if "decrypt" in key.usage:  # otherwise another copy of the key is meant to
            key._route(ops.DECRYPT)
        method, wrapped = AES_GCM_METHOD, key.encrypt(data_key, GCM(aad=MAGIC))
    elif isinstance(public, PublicKey) and isinstance(key.spec, RSA):
        mechanism = mechanism or OAEP()
        if public._pair:
            public._pair._route(ops.DECRYPT, mechanism)
        method = next(number for number, hash in OAEP_METHODS.items() if hash == mechanism.hash)
        wrapped = public.encrypt(data_key, mechanism)
    elif isinstance(public, PublicKey) and family.file_method:
        secret, share = _share_secret(public)
        wrapping_key = _derive(secret, share, _fingerprint(key))
        method, wrapped = family.file_method, share + keywrap.aes_key_wrap(wrapping_key, data_key)
    else:
        raise Unsupported(
            f"files are encrypted to AES, RSA and EC keys, or X25519 or ML-KEM ones, not {key.spec}"
        )
    # Other programs' keys can have longer names. The names are only hints for finding the key.
    names = key.id, (key.label or "").encode(errors="replace")
    id, label = (name if len(name) <= MAX_NAME_BYTES else b"" for name in names)
    return Header(method, id, label, _fingerprint(key), wrapped)


def unwrap(key: Key, header: Header) -> bytes:
    if isinstance(key, PublicKey):
        raise InvalidInput(f"{key!r} cannot decrypt; that takes its private key")
    method, data_key = header.method, b""
    if isinstance(key, SecretKey) and isinstance(key.spec, AES) and method == AES_GCM_METHOD:
        data_key = key.decrypt(header.wrapped, GCM(aad=MAGIC))
    elif isinstance(key, PrivateKey) and isinstance(key.spec, RSA) and method in OAEP_METHODS:
        data_key = key.decrypt(header.wrapped, OAEP(OAEP_METHODS[method]))
    elif isinstance(key, PrivateKey) and method == key._key.family.file_method:
        share, blob = header.wrapped[:-_WRAPPED_KEY_BYTES], header.wrapped[-_WRAPPED_KEY_BYTES:]
        with suppress(ValueError, keywrap.InvalidUnwrap):
            wrapping_key = _derive(_recover_secret(key, share), share, header.fingerprint)
            data_key = keywrap.aes_key_unwrap(wrapping_key, blob)
    if len(data_key) != _DATA_KEY_BYTES:
        raise decryption_failed()
    return data_key


def unwrap_on(engine: Engine, header: Header) -> bytes:
    """The names are only hints: importing a key gives it a new id, and ids repeat on tokens."""
    label, tried = header.key_label.decode(errors="replace"), []
    searches: list[tuple[str | None, bytes | None]] = [(None, header.key_id), (label, None)]
    searches = [search for search in searches if any(search)]
    if header.fingerprint:
        searches.append((None, None))
    for search in searches:
        for key in map(engine._key_object, engine._backend.find(*search)):
            unknown = not _fingerprint(key) and any(search)
            fits = unknown or _fingerprint(key) == header.fingerprint
            if fits and not isinstance(key, PublicKey) and key not in tried:
                tried.append(key)
                with suppress(DecryptionFailed):
                    return unwrap(key, header)
    if tried:
        raise decryption_failed()
    name = f"label {label!r}" if label else f"id {header.key_id.hex()}"
    raise KeyNotFound(
        f"the file is for a key with {name}, which {engine.name} does not have",
        hint="if it has another name there, give the key itself",
        needs="key",
    )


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
    return key.exchange(family.decode_ephemeral(key.spec, share))


def _fingerprint(key: Key) -> bytes:
    """Return nothing for a secret key, or for a private one whose public half is missing."""
    if (public := key._key.public) is None:
        return b""
    spki = public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(spki).digest()


def _derive(secret: bytes, share: bytes, recipient: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, MAGIC + share + recipient).derive(secret)
