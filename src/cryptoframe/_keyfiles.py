"""Reading keys and certificates, as people save them."""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cryptography import x509
from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.utils import CryptographyDeprecationWarning

from ._arguments import as_bytes
from ._errors import AuthenticationFailed, InvalidInput, Unsupported
from ._pyca import is_private, is_public

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

MAX_FILE_BYTES = 1 << 20

_BOUNDARY = re.compile(rb"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")
_UNREADABLE = (ValueError, InternalError, x509.InvalidVersion)


def load(data: Any, password: bytes | None) -> PrivateKeyTypes | PublicKeyTypes:
    """The key in PEM, DER or pyca's object: a private key first, else a public or certified one."""
    # pyca warns about DSA and DH keys. `catch_warnings` is not thread-safe; this filter is narrow.
    warnings.filterwarnings("ignore", category=CryptographyDeprecationWarning, module=__name__)
    try:
        return _load(data, password)
    except UnsupportedAlgorithm as error:
        raise Unsupported(f"the key cannot be used: {error}") from None


def _load(data: Any, password: bytes | None) -> PrivateKeyTypes | PublicKeyTypes:
    if isinstance(data, x509.Certificate):
        return data.public_key()
    if is_private(data) or is_public(data):
        key: PrivateKeyTypes | PublicKeyTypes = data
        return key
    content = as_bytes(data, "a key that is not one of pyca's objects", MAX_FILE_BYTES)
    blocks = _pem_blocks(content)
    return _from_pem(blocks, password) if blocks else _from_der(content, password)


def _pem_blocks(content: bytes) -> list[tuple[str, bytes]]:
    """Each block's label, and the block freed of indentation and foreign line ends."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    blocks, begin = [], None
    for boundary in _BOUNDARY.finditer(content):
        if boundary[1] == b"BEGIN":
            if begin:
                break
            begin = boundary
        elif begin and begin[2] == boundary[2]:
            body = content[begin.end() : boundary.start()].decode(errors="replace")
            lines = [line.strip() for line in body.splitlines()]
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
        if label == "OPENSSH PRIVATE KEY":
            raise Unsupported("OpenSSH's key format is not read; use `ssh-keygen -p -m PKCS8`")
        try:
            if kind == "PRIVATE KEY":
                return _private(serialization.load_pem_private_key, block, password)
            if kind == "PUBLIC KEY":
                return serialization.load_pem_public_key(block)
            return x509.load_pem_x509_certificate(block).public_key()
        except _UNREADABLE:
            raise InvalidInput(f"the PEM block {label} is damaged") from None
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
    raise InvalidInput(f"{what} not a private key, public key or certificate in PEM or DER")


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
