"""Reading key files, as people save them, and writing them."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from asn1crypto.pem import armor
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from .._algorithms.pyca_adapter import Adapter, is_private_key, is_public_key
from .._errors import InvalidInput, Unsupported
from .._util.arguments import as_bytes
from . import certificates, der, encrypted_keys, openssh, pem, pkcs12
from .chains import in_issuing_order
from .limits import MAX_FILE_BYTES, ignore_warnings, parsing
from .pbes2 import PasswordKey
from .signed import Certificate

AnyKey = PrivateKeyTypes | PublicKeyTypes
ReadChain = Callable[[], list[Certificate]]

log = logging.getLogger("cryptoframe")

_PRIVATE = *der.PRIVATE_FORMS, "encrypted"
_PUBLIC = "public", "RSA public"


def load(data: object, password: bytes | None) -> AnyKey:
    """Return a file's private key, else its public key, else its first certificate's key."""
    return _load(data, password)[0]


def load_with_certificates(
    data: object, password: bytes | None
) -> tuple[AnyKey, list[Certificate]]:
    """Return the key as `load` does, and the file's certificates in issuing order."""
    key, read_chain = _load(data, password)
    found = read_chain()
    public = key.public_key() if hasattr(key, "public_key") else key
    chain = in_issuing_order(found, public)
    if found and not chain:
        log.warning("the file's certificates are left out, since none of them is for its key")
    return key, chain


def dump(key: PrivateKeyTypes, password: bytes | None) -> bytes:
    """Return the key as PKCS#8 in PEM."""
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    encoded = key.private_bytes(serialization.Encoding.DER, *plain)
    if password is None:
        return bytes(armor("PRIVATE KEY", encoded))
    return bytes(armor("ENCRYPTED PRIVATE KEY", PasswordKey(password).encrypt(encoded)))


def _load(data: Any, password: bytes | None) -> tuple[AnyKey, ReadChain]:
    """Return the key, and a function that reads the certificates, whose damage must not hide it."""
    ignore_warnings()
    if isinstance(data, Adapter):
        data.private_numbers()  # this raises PermissionDenied
    if isinstance(data, x509.Certificate):
        return _certified(certificates.load_certificates(data))
    if is_private_key(data) or is_public_key(data):
        return data, list
    content = as_bytes(data, "a key that is not one of pyca's objects", MAX_FILE_BYTES)
    if pkcs12.begins(content):
        if (bundle := pkcs12.load(content, password)).key:
            return bundle.key, bundle.certificates
        return _certified(in_issuing_order(bundle.certificates()))
    if blocks := pem.blocks(content):
        return _from_pem(blocks, password)
    form = der.form_of(content)
    if form in ("signed", "PKCS#7"):
        return _certified(certificates.load_certificates(content))
    if form in (*_PRIVATE, *_PUBLIC):
        with parsing(InvalidInput("the key is damaged")):
            return _from_der(content, password), list
    if ssh_key := openssh.public_key(content):
        return ssh_key, list
    if b"PuTTY-User-Key-File" in content:
        raise Unsupported("PuTTY's own format cannot be read", hint="export an OpenSSH key from it")
    what = "the data is" if content else "the data is empty, so it is"
    raise InvalidInput(
        f"{what} not a private key, public key or certificate: PEM, DER, PKCS#12 or OpenSSH"
    )


def _certified(chain: list[Certificate]) -> tuple[PublicKeyTypes, ReadChain]:
    if not chain:
        raise InvalidInput("the file has no key or certificate")
    return chain[0].public_key(), chain.copy


def _from_pem(blocks: list[pem.Block], password: bytes | None) -> tuple[AnyKey, ReadChain]:
    read_chain = partial(certificates.in_blocks, blocks)
    for kind in ("private", "public"):
        found = [block for block in blocks if _kind_of(block) == kind]
        if len(found) > 1:
            raise InvalidInput(f"the file has {len(found)} {kind} keys", hint="pass one at a time")
        if found:
            with parsing(found[0].damaged()):
                return _from_der(found[0].der(), password, found[0].cipher), read_chain
    # In a chain, the subject's own certificate comes first.
    for block in blocks:
        if first := certificates.in_blocks([block]):
            return first[0].public_key(), read_chain
    labels = ", ".join(dict.fromkeys(block.label for block in blocks))
    raise InvalidInput(f"the file has no key or certificate, only {labels}")


def _kind_of(block: pem.Block) -> str | None:
    """Say whether a block is a private or a public key. Tools mislabel, so its content decides."""
    if not block.label.endswith(("PRIVATE KEY", "PUBLIC KEY")):
        return None
    form = None if block.cipher else der.form_of(block.der())
    if form in _PUBLIC or (form not in _PRIVATE and block.label.endswith("PUBLIC KEY")):
        return "public"
    return "private"


def _from_der(encoded: bytes, password: bytes | None, cipher: str | None = None) -> AnyKey:
    if cipher:
        return encrypted_keys.traditional_key(cipher, encoded, password)
    if encoded.startswith(openssh.MAGIC):
        return openssh.private_key(encoded, password)
    form = der.form_of(encoded)
    if form == "encrypted":
        return encrypted_keys.pkcs8_key(encoded, password)
    return der.public_key(encoded) if form in _PUBLIC else der.private_key(encoded)
