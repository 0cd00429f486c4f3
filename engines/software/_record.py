"""One stored key's file, as docs/engines/software.md specifies it."""

from __future__ import annotations

import hmac
import json
from dataclasses import dataclass
from typing import Any

from asn1crypto import pem
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from cryptoframe._files.pbes2 import PasswordKey
from cryptoframe.provider import KeyOptions, spec_of

from .._common.host_keys import ignore_deprecation
from ._vault import Vault

DAMAGE = (ValueError, KeyError, TypeError, RecursionError)

_SECRET_BLOCK = "CRYPTOFRAME SECRET KEY"
_SECRETS: dict[str, type[cf.AES | cf.HMACKey]] = {"aes": cf.AES, "hmac": cf.HMACKey}
_FIELDS = {"label", "id", "kind", "extractable"}


@dataclass(frozen=True)
class Record:
    fields: dict[str, Any]
    body: bytes

    @staticmethod
    def of(spec: cf.KeySpec, material: Any, options: KeyOptions, vault: Vault) -> Record:
        if isinstance(material, bytes):
            kind, body = "aes" if isinstance(spec, cf.AES) else "hmac", vault.lock(material)
        elif hasattr(material, "private_bytes"):
            plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            kind, body = "private", vault.lock(material.private_bytes(Encoding.DER, *plain))
        else:
            spki = serialization.PublicFormat.SubjectPublicKeyInfo
            kind, body = "public", material.public_bytes(Encoding.DER, spki)
        names = {"label": options.label, "id": options.id.hex()}
        return Record(names | {"kind": kind, "extractable": options.extractable}, body)

    @staticmethod
    def parse(content: bytes, vault: Vault) -> Record:
        """Raises one of `DAMAGE` unless the store wrote just this."""
        first_line, mac, body = _parts(content)
        if not hmac.compare_digest(mac, vault.mac(first_line + body)):
            raise ValueError
        return Record(json.loads(first_line), body)

    @property
    def options(self) -> KeyOptions:
        label, id, extractable = (self.fields[name] for name in ("label", "id", "extractable"))
        return KeyOptions(
            label=label, id=bytes.fromhex(id), persistent=True, extractable=extractable
        )

    def text(self, vault: Vault) -> bytes:
        # No label may look like the start of a PEM block to another program.
        first_line = json.dumps(self.fields).replace("--", r"-\u002d").encode()
        kind = self.fields["kind"]
        name = _SECRET_BLOCK if kind in _SECRETS else f"{kind.upper()} KEY"
        block = pem.armor(
            f"ENCRYPTED {name}" if vault.key and kind != "public" else name, self.body
        )
        return b"\n".join([first_line, vault.mac(first_line + self.body).encode(), block])

    def material(self, vault: Vault) -> tuple[cf.KeySpec, Any]:
        """A field that is not known may be a restriction, so such a key is `Unsupported`."""
        kind = self.fields["kind"]
        if self.fields.keys() != _FIELDS or kind not in ("private", "public", *_SECRETS):
            raise cf.Unsupported("the stored key needs a later release of cryptoframe")
        if kind in _SECRETS:
            value = vault.unlock(self.body)
            return _SECRETS[kind](8 * len(value)), value
        ignore_deprecation()
        key: Any
        try:
            if kind == "public":
                key = serialization.load_der_public_key(self.body)
            else:  # it was checked when it came in, and checking RSA's primes is slow
                key = serialization.load_der_private_key(
                    vault.unlock(self.body), None, unsafe_skip_rsa_key_validation=True
                )
        except UnsupportedAlgorithm as error:
            raise cf.Unsupported(str(error)) from None
        return spec_of(key), key


def stored_secret(content: bytes, password: bytes | None) -> tuple[Any, bytes] | None:
    """The spec and value in a secret key's file, away from its store. None for any other file."""
    if f"{_SECRET_BLOCK}-----".encode() not in content:
        return None
    encrypted = f"BEGIN ENCRYPTED {_SECRET_BLOCK}".encode() in content
    if encrypted and not password:
        raise cf.AuthenticationFailed("the key is encrypted; pass its store's password")
    try:
        body = _parts(content)[2]
        vault = Vault(PasswordKey.for_envelope(password, body) if encrypted and password else None)
        return Record.parse(content, vault).material(vault)
    except DAMAGE:
        if encrypted:
            raise cf.AuthenticationFailed("wrong password, or the key is damaged") from None
        raise cf.InvalidInput("the stored key's file is damaged") from None


def _parts(content: bytes) -> tuple[bytes, str, bytes]:
    lines = map(str.strip, content.decode("utf-8-sig").splitlines())
    first_line, mac, *block = filter(None, lines)
    return first_line.encode(), mac, pem.unarmor("\n".join(block).encode())[2]
