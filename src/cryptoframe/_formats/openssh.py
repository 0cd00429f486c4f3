"""OpenSSH's keys, and the public form of RFC 4716."""

from __future__ import annotations

import base64
import re
from contextlib import suppress
from typing import Any

from cryptography.hazmat.primitives import serialization

from .._errors import AuthenticationFailed, InvalidInput, Unsupported

_TYPE = rb"(?:sk-)?(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-nistp\d{3})[\w@.-]{0,30}"
_PUBLIC_LINE = re.compile(rb"(?<![\w-])(%s)[ \t]+(AAAA[A-Za-z0-9+/]+=*)" % _TYPE)
_BEGIN_4716, _END_4716 = b"---- BEGIN SSH2 PUBLIC KEY ----", b"---- END SSH2 PUBLIC KEY ----"


def private_key(block: bytes, password: bytes | None) -> Any:
    with suppress(TypeError):  # pyca's way to say that the key is encrypted
        return serialization.load_ssh_private_key(block, None)
    if not password:
        raise AuthenticationFailed("the key is encrypted; pass its password")
    try:
        return serialization.load_ssh_private_key(block, password)
    except ValueError:
        raise AuthenticationFailed("wrong password for the key, or the key is damaged") from None


def public_key(content: bytes) -> Any:
    """The key on a line like those of `authorized_keys`, or None if there is no such line."""
    lines = [line.strip().encode() for line in content.decode(errors="replace").splitlines()]
    text = b"\n".join(line for line in lines if not line.startswith(b"#"))
    try:
        found = list(dict.fromkeys(_PUBLIC_LINE.findall(_from_rfc_4716(text) or text)))
        if len(found) > 1:
            raise InvalidInput(f"the file has {len(found)} public keys; pass one at a time")
        if found and found[0][0].startswith(b"sk-"):
            raise Unsupported("a security key's signatures are not plain ones")
        key: Any = found and serialization.load_ssh_public_identity(b" ".join(found[0]))
    except InvalidInput:
        raise
    except (ValueError, NotImplementedError):
        raise InvalidInput("the OpenSSH public key is damaged") from None
    return key.public_key() if isinstance(key, serialization.SSHCertificate) else key or None


def _from_rfc_4716(text: bytes) -> bytes | None:
    if _BEGIN_4716 not in text:
        return None
    body = text.partition(_BEGIN_4716)[2].partition(_END_4716)[0].replace(b"\\\n", b"")
    encoded = b"".join(line for line in body.splitlines() if b":" not in line)
    blob = base64.b64decode(encoded)
    return blob[4 : 4 + int.from_bytes(blob[:4])] + b" " + encoded
