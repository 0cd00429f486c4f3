"""The backup file. docs/guide/backup.md specifies the format, and gives the reasons for it."""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .._algorithms import family_of, key_type, spec_named, spec_of
from .._algorithms.aes import AES
from .._algorithms.base import KeySpec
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
_DAMAGE = ValueError, TypeError, KeyError, AttributeError, RecursionError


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
            "public_key": spki or b"",
            "wrapped_key": self.wrapped,
            "certificates": self.chain,
        }

    @staticmethod
    def parse(fields: dict[str, Any]) -> "Entry":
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


class BackupFile:
    """A backup that has been read. Until its MAC has been checked, anybody may have written it."""

    def __init__(self, content: bytes) -> None:
        try:
            fields = json.loads(content)
            one_of(fields["kind"], (_KIND,), "kind")
            if (found := of_type(fields["format"], int, "format")) != _FORMAT:
                raise Unsupported(f"the backup is in format {found}; this release reads {_FORMAT}")
            self.about = of_type(fields["about"], dict, "about")
            self.root_key = {method: _decode(blob) for method, blob in fields["root_key"].items()}
            self.transport_key = _decode(fields["transport_key"])
            self.mac_key, self.mac = _decode(fields["mac_key"]), _decode(fields.pop("mac"))
            self.digest, self._keys = _digest(fields), fields["keys"]
        except _DAMAGE:
            raise InvalidInput("the file is not a backup, or it is damaged or cut short") from None

    def entries(self) -> list[Entry]:
        try:
            return list(map(Entry.parse, self._keys))
        except _DAMAGE as error:
            raise InvalidInput(f"the backup has a key that cannot be read: {error}") from None


def dump(fields: dict[str, Any], mac_of: Callable[[bytes], bytes]) -> bytes:
    """Return the file that has these fields, its kind, its format and its MAC."""
    fields = {"kind": _KIND, "format": _FORMAT, **fields}
    text = json.dumps(fields | {"mac": mac_of(_digest(fields))}, indent=1, default=_encode)
    if len(text) >= MAX_BACKUP_BYTES:
        problem = f"the backup would be over the limit of {MAX_BACKUP_BYTES:,} bytes"
        raise InvalidInput(problem, hint="divide the keys among several backups")
    return f"{text}\n".encode()


def _digest(fields: dict[str, Any]) -> bytes:
    """Return the SHA-256 of the fields in the canonical form of RFC 8785."""
    canonical = json.dumps(
        fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=_encode
    )
    return hashlib.sha256(canonical.encode()).digest()


def _encode(data: bytes) -> str:
    return b64encode(data).decode()


def _decode(text: str) -> bytes:
    return b64decode(text, validate=True)
