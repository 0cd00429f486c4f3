"""One stored key's file: a line of JSON, a MAC, a PEM block, and perhaps a certificate chain."""

from __future__ import annotations

import codecs
import hmac
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from asn1crypto import pem

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, PasswordKey, raised_by_signal_handler, spec_of

from ..._common import host_keys
from .encryption import Encryption

_SECRET_BLOCK = "CRYPTOFRAME SECRET KEY"
_SECRET_SPECS: dict[str, type[cf.AES | cf.HMACKey]] = {"aes": cf.AES, "hmac": cf.HMACKey}
_SECRET_KINDS = {spec: kind for kind, spec in _SECRET_SPECS.items()}
_FIELDS = {"label", "id", "kind", "extractable", "wrappable", "usage"}
_END_OF_KEY = re.compile(rb"-----END [A-Z ]+-----\n")


@contextmanager
def parsing(failure: cf.Error) -> Iterator[None]:
    """Raise `failure` in place of whatever a damaged file causes."""
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        if raised_by_signal_handler(error):
            raise
        raise failure from None


@dataclass(frozen=True)
class KeyFile:
    encryption: Encryption
    fields: dict[str, Any]
    body: bytes
    trailer: bytes = b""
    """The chain's MAC and certificates, unchecked. Damage there does not stop the key's use."""

    @staticmethod
    def of(spec: Any, material: Any, options: KeyOptions, encryption: Encryption) -> KeyFile:
        if isinstance(material, bytes):
            kind, body = _SECRET_KINDS[type(spec)], encryption.encrypt(material)
        elif hasattr(material, "private_bytes"):
            kind, body = "private", encryption.encrypt(host_keys.to_pkcs8(material))
        else:
            kind, body = "public", host_keys.to_spki(material)
        fields: dict[str, object] = {"label": options.label, "id": options.id.hex(), "kind": kind}
        fields["extractable"] = options.extractable
        if options.wrappable:
            fields["wrappable"] = True
        if options.usage is not None:
            fields["usage"] = sorted(options.usage)
        return KeyFile(encryption, fields, body)

    @staticmethod
    def parse(content: bytes, encryption: Encryption) -> KeyFile:
        """Read a file, and check that it is as the store wrote it. Call it within `parsing`."""
        first_line, mac, body, trailer = _split(content)
        if not hmac.compare_digest(mac, encryption.mac(first_line + body)):
            raise ValueError
        return KeyFile(encryption, json.loads(first_line), body, trailer)

    def dump(self) -> bytes:
        # No label may look like the start of a PEM block to another program.
        first_line = json.dumps(self.fields).replace("--", r"-\u002d").encode()
        kind = self.fields["kind"]
        name = _SECRET_BLOCK if kind in _SECRET_SPECS else f"{kind.upper()} KEY"
        if self.encryption.key and kind != "public":
            name = f"ENCRYPTED {name}"
        mac = self.encryption.mac(first_line + self.body)
        return b"\n".join([first_line, mac, pem.armor(name, self.body)]) + self.trailer

    @property
    def options(self) -> KeyOptions:
        return KeyOptions(
            label=self.fields["label"],
            id=bytes.fromhex(self.fields["id"]),
            persistent=True,
            extractable=self.fields["extractable"],
            wrappable=self.fields.get("wrappable", False),
            usage=frozenset(self.fields["usage"]) if "usage" in self.fields else None,
        )

    def chain(self) -> list[bytes]:
        """Return the certificates, and check their MAC. Call it within `parsing`."""
        if not self.trailer:
            return []
        mac, blocks = self.trailer.split(b"\n", 1)
        chain = [der for _, _, der in pem.unarmor(blocks, multiple=True)]
        if not hmac.compare_digest(mac, self._chain_mac(chain)):
            raise ValueError
        return chain

    def with_chain(self, chain: list[bytes]) -> KeyFile:
        blocks = b"".join(pem.armor("CERTIFICATE", der) for der in chain)
        return replace(self, trailer=blocks and self._chain_mac(chain) + b"\n" + blocks)

    def _chain_mac(self, chain: list[bytes]) -> bytes:
        return self.encryption.mac(b"".join([b"chain", self.body, *chain]))

    def key(self) -> tuple[cf.KeySpec, Any]:
        """Return the spec, and pyca's key or a secret's value."""
        kind = self.fields["kind"]
        # An unknown field may be a restriction, so it cannot be ignored.
        if self.fields.keys() - _FIELDS or kind not in ("private", "public", *_SECRET_SPECS):
            raise cf.Unsupported("the stored key needs a later release of cryptoframe")
        if kind == "public":
            public = host_keys.from_spki(self.body)
            return spec_of(public), public
        value = self.encryption.decrypt(self.body)
        if kind in _SECRET_SPECS:
            return _SECRET_SPECS[kind](8 * len(value)), value
        private = host_keys.from_pkcs8(value)
        return spec_of(private), private


def stored_secret(content: bytes, password: bytes | None) -> tuple[Any, bytes] | None:
    """Return the spec and value in a secret key's file from a store, or None for other files."""
    if f"{_SECRET_BLOCK}-----".encode() not in content:
        return None
    encrypted = f"BEGIN ENCRYPTED {_SECRET_BLOCK}".encode() in content
    if encrypted and not password:
        raise cf.AuthenticationFailed(
            "the key is encrypted", hint="pass its store's password", needs="password"
        )
    wrong_password = cf.AuthenticationFailed("wrong password, or the key is damaged")
    with parsing(wrong_password if encrypted else cf.InvalidInput("the key's file is damaged")):
        body = _split(content)[2]
        key = PasswordKey.for_envelope(password, body) if encrypted and password else None
        return KeyFile.parse(content, Encryption(key)).key()


def _split(content: bytes) -> tuple[bytes, bytes, bytes, bytes]:
    """Return the first line, its MAC, the key's DER and the trailer, however they were saved."""
    lines = map(
        str.strip, content.removeprefix(codecs.BOM_UTF8).decode(errors="replace").splitlines()
    )
    first_line, mac, rest = "".join(f"{line}\n" for line in lines if line).encode().split(b"\n", 2)
    _, trailer = _END_OF_KEY.split(rest, 1)
    return first_line, mac, pem.unarmor(rest)[2], trailer
