"""One stored key's file: a line of JSON, then a PEM block. docs/software.md has the format."""

from __future__ import annotations

import hmac
import json
from dataclasses import dataclass, replace
from typing import Any

from asn1crypto import pem
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, spec_of

from .._common.host_keys import ignore_deprecation
from ._vault import Vault

_SECRETS: dict[str, type[cf.AES | cf.HMACKey]] = {"aes": cf.AES, "hmac": cf.HMACKey}


@dataclass(frozen=True)
class Record:
    options: KeyOptions
    kind: str
    """private, public, aes or hmac."""
    body: bytes
    mac: str = ""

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
        record = Record(options, kind, body)
        return replace(record, mac=record._mac(vault))

    @staticmethod
    def parse(content: bytes, vault: Vault) -> Record:
        """Raises `ValueError`, `KeyError` or `TypeError` unless the store wrote just this."""
        first_line, *block = filter(None, map(str.strip, content.decode("utf-8-sig").splitlines()))
        fields = json.loads(first_line)
        options = KeyOptions(
            label=fields["label"],
            id=bytes.fromhex(fields["id"]),
            persistent=True,
            extractable=fields["extractable"],
        )
        body = pem.unarmor("\n".join(block).encode())[2]
        record = Record(options, fields["kind"], body, fields["mac"])
        if not hmac.compare_digest(record.mac, record._mac(vault)):
            raise ValueError
        return record

    def text(self, vault: Vault) -> bytes:
        fields = self._fields() | {"mac": self.mac}
        # No label may look like the start of a PEM block to another program.
        first_line = json.dumps(fields).replace("--", r"-\u002d")
        name = "CRYPTOFRAME SECRET KEY" if self.kind in _SECRETS else f"{self.kind.upper()} KEY"
        encrypted = "ENCRYPTED " if vault.encrypts and self.kind != "public" else ""
        return bytes(f"{first_line}\n".encode() + pem.armor(encrypted + name, self.body))

    def material(self, vault: Vault) -> tuple[cf.KeySpec, Any]:
        if self.kind in _SECRETS:
            value = vault.unlock(self.body)
            return _SECRETS[self.kind](8 * len(value)), value
        ignore_deprecation()
        key: Any
        if self.kind == "public":
            key = serialization.load_der_public_key(self.body)
        else:  # it was checked when it came in, and checking RSA's primes is slow
            der = vault.unlock(self.body)
            key = serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
        return spec_of(key), key

    def _fields(self) -> dict[str, Any]:
        options = self.options
        return {
            "label": options.label,
            "id": options.id.hex(),
            "kind": self.kind,
            "extractable": options.extractable,
        }

    def _mac(self, vault: Vault) -> str:
        return vault.mac(json.dumps(self._fields()).encode() + self.body)
