"""OpenSSH's keys, and the public form of RFC 4716."""

import base64
import re
from functools import partial
from typing import Any

from asn1crypto.pem import armor
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from .._errors import InvalidInput, Unsupported
from .._util.text import decode_text
from . import der
from .encrypted_keys import password_error, unknown_cipher
from .limits import MAX_BCRYPT_ROUNDS, MAX_KEY_BYTES, ignoring, parsing, require_within

MAGIC = b"openssh-key-v1\0"

_CIPHERS = b"none", b"aes256-ctr", b"aes256-cbc", b"aes256-gcm@openssh.com"
_TYPE = rb"(?:sk-)?(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-nistp\d{3})[\w@.-]{0,30}"
_PUBLIC_LINE = re.compile(rb"(?<![\w-])(%s)[ \t]+(AAAA[A-Za-z0-9+/]+=*)" % _TYPE)
_BEGIN_4716, _END_4716 = b"---- BEGIN SSH2 PUBLIC KEY ----", b"---- END SSH2 PUBLIC KEY ----"


def private_key(blob: bytes, password: bytes | None) -> PrivateKeyTypes:
    require_within(len(blob), MAX_KEY_BYTES, "bytes in one key")
    cipher, rest = _string(blob.removeprefix(MAGIC))
    if rest and cipher not in _CIPHERS:
        raise unknown_cipher("ssh-keygen -p -Z aes256-ctr")
    _, rest = _string(rest)  # the KDF
    _, rounds = _string(_string(rest)[0])  # its options are a salt and the rounds
    require_within(int.from_bytes(rounds[:4]), MAX_BCRYPT_ROUNDS, "rounds of bcrypt")
    text = armor("OPENSSH PRIVATE KEY", blob)
    load = partial(serialization.load_ssh_private_key, text, unsafe_skip_rsa_key_validation=True)
    with ignoring(TypeError):  # pyca's way to say that the key is encrypted
        return der.validated(load(None))
    with parsing(password_error(password)):
        key = load(password)
    return der.validated(key)


def public_key(content: bytes) -> Any:
    """Return the key on a line like those of `authorized_keys`, or None if there is none."""
    lines = [line.strip().encode() for line in decode_text(content, "replace").splitlines()]
    text = b"\n".join(line for line in lines if not line.startswith(b"#"))
    with parsing(InvalidInput("the OpenSSH public key is damaged")):
        found = list(dict.fromkeys(_PUBLIC_LINE.findall(_from_rfc_4716(text) or text)))
        if not found:
            return None
        if len(found) > 1:
            raise InvalidInput(f"the file has {len(found)} public keys", hint="pass one at a time")
        kind, line = found[0][0], b" ".join(found[0])
        require_within(len(line), 4 * MAX_KEY_BYTES, "characters in one key")
        if kind.startswith(b"sk-"):
            raise Unsupported("a FIDO security key's signatures are not plain ones")
        if b"-cert-" not in kind:  # the loader below refuses DSA keys, even plain ones
            return serialization.load_ssh_public_key(line)
        identity = serialization.load_ssh_public_identity(line)
        assert isinstance(identity, serialization.SSHCertificate)
        return identity.public_key()


def _from_rfc_4716(text: bytes) -> bytes | None:
    if _BEGIN_4716 not in text:
        return None
    body = text.partition(_BEGIN_4716)[2].partition(_END_4716)[0].replace(b"\\\n", b"")
    encoded = b"".join(line for line in body.splitlines() if b":" not in line)
    return _string(base64.b64decode(encoded))[0] + b" " + encoded


def _string(data: bytes) -> tuple[bytes, bytes]:
    """Split off a string that begins with its length (RFC 4251, section 5)."""
    end = 4 + int.from_bytes(data[:4])
    return data[4:end], data[end:]
