"""The backup file. docs/guide/backup.md specifies the format, and gives the reasons for it."""

from __future__ import annotations

import hashlib
import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .._algorithms import family_of, key_type, spec_named, spec_of
from .._algorithms.aes import AES, KWP
from .._algorithms.base import KeySpec, Mechanism, SecretKeySpec
from .._algorithms.hmac import HMACKey
from .._algorithms.rsa import OAEP
from .._errors import InvalidInput, Unsupported
from .._util.arguments import MAX_NAME_BYTES, as_bytes, as_label, of_type, one_of
from ..provider import KeyOptions, load_key

MAX_BACKUP_BYTES = 64 << 20
AES_KEY, MAC_KEY = AES(256), HMACKey(256)
METHODS = {"aes-kw": None, "rsa-oaep-sha256": OAEP("sha256"), "rsa-oaep-sha1": OAEP("sha1")}
"""The ways in which the root key may be wrapped, with their mechanisms."""

_KIND, _FORMAT = "cryptoframe backup", 1
_DAMAGE = ValueError, TypeError, KeyError, RecursionError


@dataclass(frozen=True)
class Entry:
    """One key of a backup."""

    spec: KeySpec
    options: KeyOptions
    public: Any
    wrapped: bytes
    """This is empty for a public key that has no private half."""
    chain: list[bytes]

    @property
    def label(self) -> str | None:
        return self.options.label

    @property
    def id(self) -> bytes:
        return self.options.id

    def fields(self) -> dict[str, Any]:
        usage, public = self.options.usage or (), self.public
        spki = public and public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return {
            "label": as_label(self.label),
            "id": as_bytes(self.id, "its id", MAX_NAME_BYTES).hex(),
            "type": key_type(self.spec),
            "usage": sorted(usage),
            "protection": "extractable" if self.options.extractable else "wrappable",
            "public_key": _encode(spki or b""),
            "wrapped_key": _encode(self.wrapped),
            "certificates": list(map(_encode, self.chain)),
        }

    @staticmethod
    def parse(fields: dict[str, Any]) -> Entry:
        public = load_key(spki) if (spki := _decode(fields["public_key"])) else None
        spec = spec_of(public) if public else spec_named(fields["type"])
        family, wrapped = family_of(spec), _decode(fields["wrapped_key"])
        usage = frozenset(one_of(use, (*family.full_usage,), "usage") for use in fields["usage"])
        protection = one_of(fields["protection"], ("wrappable", "extractable"), "protection")
        if hasattr(public, "public_key") or not (public or (family.secret and wrapped)):
            raise ValueError("a key is incomplete")
        options = KeyOptions(
            label=as_label(fields["label"]),
            id=as_bytes(bytes.fromhex(fields["id"]), "an id", MAX_NAME_BYTES),
            persistent=True,
            extractable=protection == "extractable",
            wrappable=protection == "wrappable",
            usage=usage,
        )
        return Entry(spec, options, public, wrapped, list(map(_decode, fields["certificates"])))


def mechanism_for(spec: KeySpec) -> Mechanism | None:
    """Return how a key is wrapped. More tokens have RFC 3394, which takes only whole blocks."""
    is_odd = isinstance(spec, SecretKeySpec) and (spec.bits < 128 or spec.bits % 64)
    return KWP() if is_odd else None


@dataclass
class BackupFile:
    """What a backup holds. Until its MAC has been checked, anybody may have written it."""

    about: dict[str, Any]
    """When it was made, from which engine and under which key. This is only for people."""
    root_key: dict[str, bytes]
    transport_key: bytes
    mac_key: bytes
    keys: list[dict[str, Any]]
    mac: bytes = b""

    def digest(self) -> bytes:
        """Return the SHA-256 of all but the MAC, in the canonical form of RFC 8785."""
        text = json.dumps(self._fields(), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        return hashlib.sha256(text.encode(errors="backslashreplace")).digest()

    def entries(self) -> list[Entry]:
        try:
            return list(map(Entry.parse, self.keys))
        except (*_DAMAGE, AttributeError) as error:
            raise InvalidInput(f"the backup has a key that cannot be read: {error}") from None

    def dump(self) -> bytes:
        content = f"{json.dumps(self._fields() | {'mac': _encode(self.mac)}, indent=1)}\n".encode()
        if len(content) > MAX_BACKUP_BYTES:
            problem = f"the backup would be over the limit of {MAX_BACKUP_BYTES:,} bytes"
            raise InvalidInput(problem, hint="divide the keys among several backups")
        return content

    @staticmethod
    def parse(content: bytes) -> BackupFile:
        try:
            fields = json.loads(content)
            if fields["kind"] != _KIND:
                raise ValueError
            if (version := of_type(fields["format"], int, "format")) != _FORMAT:
                raise Unsupported(
                    f"the backup is in format {version}; this release reads {_FORMAT}"
                )
            wrapped_roots = of_type(fields["root_key"], dict, "root_key").items()
            file = BackupFile(
                of_type(fields["about"], dict, "about"),
                {method: _decode(blob) for method, blob in wrapped_roots},
                _decode(fields["transport_key"]),
                _decode(fields["mac_key"]),
                of_type(fields["keys"], list, "keys"),
                _decode(fields["mac"]),
            )
            file.digest()  # Python may parse JSON that is nested too deeply for it to write.
        except _DAMAGE:
            raise InvalidInput("the file is not a backup, or it is damaged or cut short") from None
        return file

    def _fields(self) -> dict[str, Any]:
        return {
            "kind": _KIND,
            "format": _FORMAT,
            "about": self.about,
            "root_key": {method: _encode(blob) for method, blob in self.root_key.items()},
            "transport_key": _encode(self.transport_key),
            "mac_key": _encode(self.mac_key),
            "keys": self.keys,
        }


def _encode(data: bytes) -> str:
    return b64encode(data).decode()


def _decode(text: str) -> bytes:
    return b64decode(text, validate=True)
