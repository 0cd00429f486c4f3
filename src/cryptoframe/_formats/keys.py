"""Reading keys and certificates, as people save them, and writing keys."""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from asn1crypto import parser, pem
from cryptography import x509
from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.utils import CryptographyDeprecationWarning

from .._algorithms.pyca_adapter import Adapter, is_private_key, is_public_key
from .._errors import AuthenticationFailed, InvalidInput, Unsupported
from .._util.arguments import as_bytes
from . import openssh
from .pbes2 import PasswordKey

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

MAX_FILE_BYTES = 1 << 20

_BOUNDARY = re.compile(rb"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")
# A SEQUENCE that begins with version 3, as no other form of a key does.
_PKCS12 = re.compile(rb"\x30[\x00-\x83].{0,3}?\x02\x01\x03\x30", re.DOTALL)
_UNREADABLE = (ValueError, NotImplementedError, InternalError, x509.InvalidVersion)


def load(data: Any, password: bytes | None) -> PrivateKeyTypes | PublicKeyTypes:
    """The key in a file or pyca's object: a private key first, else a public or certified one."""
    # pyca warns about DSA and DH keys. `catch_warnings` is not thread-safe; this filter is narrow.
    warnings.filterwarnings("ignore", category=CryptographyDeprecationWarning, module=__name__)
    warnings.filterwarnings("ignore", "PKCS#12 bundle could not be parsed as DER", module=__name__)
    warnings.filterwarnings("ignore", "SSH DSA key", CryptographyDeprecationWarning)
    try:
        return _load(data, password)
    except UnsupportedAlgorithm as error:
        raise Unsupported(f"the key cannot be used: {error}") from None


def dump(key: PrivateKeyTypes, password: bytes | None) -> bytes:
    """PKCS#8 PEM."""
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    der = key.private_bytes(serialization.Encoding.DER, *plain)
    if password is None:
        return bytes(pem.armor("PRIVATE KEY", der))
    return bytes(pem.armor("ENCRYPTED PRIVATE KEY", PasswordKey(password).encrypt(der)))


def _load(data: Any, password: bytes | None) -> PrivateKeyTypes | PublicKeyTypes:
    if isinstance(data, Adapter):
        data.private_numbers()  # which refuses
    if isinstance(data, x509.Certificate):
        return data.public_key()
    if is_private_key(data) or is_public_key(data):
        key: PrivateKeyTypes | PublicKeyTypes = data
        return key
    content = as_bytes(data, "a key that is not one of pyca's objects", MAX_FILE_BYTES)
    if _PKCS12.match(content):
        return _from_pkcs12(_without_line_end(content), password)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    if blocks := _pem_blocks(content):
        return _from_pem(blocks, password)
    ssh_key: PublicKeyTypes | None = openssh.public_key(content)
    return ssh_key or _from_der(_without_line_end(content), password)


def _without_line_end(content: bytes) -> bytes:
    """DER may end in a byte that looks like one, so its stated length decides."""
    with suppress(ValueError):
        if not content[(end := parser.peek(content)) :].strip():
            return content[:end]
    return content


def _pem_blocks(content: bytes) -> list[tuple[str, bytes]]:
    """Each block's label, and the block freed of indentation and foreign line ends."""
    blocks, begin = [], None
    for boundary in _BOUNDARY.finditer(content):
        if boundary[1] == b"BEGIN":
            if begin:
                break
            begin = boundary
        elif begin and begin[2] == boundary[2]:
            body = content[begin.end() : boundary.start()].decode(errors="replace")
            # In JSON and in environment files, line ends are often left escaped.
            lines = [line.strip() for line in re.sub(r"(\\r)?\\n", "\n", body).splitlines()]
            headers = "".join(f"{line}\n" for line in lines if ":" in line)
            base64 = "".join("".join(line.split()) for line in lines if ":" not in line)
            text = f"{headers}\n{base64}" if headers else base64
            blocks.append((begin[2].decode(), b"\n".join([begin[0], text.encode(), boundary[0]])))
            begin = None
    if begin:
        raise InvalidInput(f"the PEM block {begin[2].decode()} has no END line: it is cut short")
    return blocks


def _from_pem(
    blocks: list[tuple[str, bytes]], password: bytes | None
) -> PrivateKeyTypes | PublicKeyTypes:
    for kind in ("PRIVATE KEY", "PUBLIC KEY", "CERTIFICATE"):
        found = list(dict.fromkeys(block for block in blocks if block[0].endswith(kind)))
        if not found:
            continue
        # Certificates come in chains, the subject's own first.
        if len(found) > 1 and kind != "CERTIFICATE":
            raise InvalidInput(f"the file has {len(found)} {kind.lower()}s; pass one at a time")
        label, block = found[0]
        try:
            if label == "OPENSSH PRIVATE KEY":
                key: PrivateKeyTypes = openssh.private_key(block + b"\n", password)
                return key
            if kind == "PRIVATE KEY":
                return _private(serialization.load_pem_private_key, block, password)
            if kind == "PUBLIC KEY":
                return serialization.load_pem_public_key(block)
            der = pem.unarmor(block)[2]  # OpenSSL's trust settings may follow the certificate
            return x509.load_der_x509_certificate(der[: parser.peek(der)]).public_key()
        except _UNREADABLE:
            raise InvalidInput(f"the PEM block {label} is damaged, or of a rare kind") from None
    labels = ", ".join(dict.fromkeys(label for label, _ in blocks))
    raise InvalidInput(f"the file has no key or certificate, only {labels}")


def _from_der(content: bytes, password: bytes | None) -> PrivateKeyTypes | PublicKeyTypes:
    with suppress(*_UNREADABLE):
        return _private(serialization.load_der_private_key, content, password)
    with suppress(*_UNREADABLE):
        return serialization.load_der_public_key(content)
    with suppress(*_UNREADABLE):
        return x509.load_der_x509_certificate(content).public_key()
    what = "the data is" if content else "the data is empty, so it is"
    raise InvalidInput(
        f"{what} not a private key, public key or certificate: PEM, DER, PKCS#12 or OpenSSH"
    )


def _from_pkcs12(content: bytes, password: bytes | None) -> PrivateKeyTypes | PublicKeyTypes:
    try:
        parser.parse(content, strict=True)
    except ValueError:
        raise InvalidInput("the PKCS#12 file is damaged or cut short") from None
    for guess in dict.fromkeys([password or None, None]):
        try:
            key, certificate, others = pkcs12.load_key_and_certificates(content, guess)
        except _UNREADABLE:
            continue
        if key:
            return key
        if subject := certificate or next(iter(others), None):
            return subject.public_key()
        raise InvalidInput("the PKCS#12 file has no key or certificate")
    if not password:
        raise AuthenticationFailed("the key is encrypted; pass its password")
    raise AuthenticationFailed("wrong password for the key, or the key is damaged")


def _private(
    loader: Callable[[bytes, bytes | None], PrivateKeyTypes], data: bytes, password: bytes | None
) -> PrivateKeyTypes:
    with suppress(TypeError):  # pyca's way to say that the key is encrypted
        return loader(data, None)
    if not password:
        raise AuthenticationFailed("the key is encrypted; pass its password")
    try:
        return loader(data, password)
    except _UNREADABLE as error:
        if re.search("unknown (cipher|key encryption|key derivation)", str(error), re.IGNORECASE):
            raise Unsupported(
                "the key's cipher is not one that can be read; encrypt it again with"
                " `openssl pkcs8 -topk8 -v2 aes-256-cbc`"
            ) from None
        raise AuthenticationFailed("wrong password for the key, or the key is damaged") from None
