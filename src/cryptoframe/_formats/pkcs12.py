"""PKCS#12 files (RFC 7292).

pyca would do whatever work a file's encrypted parts ask for. So the MAC is checked and the parts
are decrypted here, and pyca gets only those under a rare cipher, to read their certificates.
"""

from __future__ import annotations

import hmac
from functools import partial
from typing import TYPE_CHECKING

from asn1crypto import algos, cms, core
from asn1crypto.pkcs12 import AuthenticatedSafe, MacData, Pfx, SafeContents
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import NoEncryption
from cryptography.hazmat.primitives.serialization import pkcs12 as pyca

from .._errors import InvalidInput
from . import der, encrypted_keys, limits, pkcs12_kdf
from .limits import require_simple, require_within

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

    Contents = tuple[PrivateKeyTypes | None, list[x509.Certificate]]

_X509_CERTIFICATE, _PBMAC1 = "1.2.840.113549.1.9.22.1", "1.2.840.113549.1.5.14"


def load(content: bytes, password: bytes | None) -> Contents:
    """Return the file's first key, if it has one, and its certificates."""
    with limits.parsing(InvalidInput("the PKCS#12 file is damaged or cut short")):
        pfx = Pfx.load(require_simple(content))
        return encrypted_keys.with_password(partial(_load, pfx), password)


def _load(pfx: Pfx, password: bytes) -> Contents | None:
    """Return None if the password is wrong."""
    reader = _Reader(pfx)
    if pfx["mac_data"] and not _mac_matches(pfx["mac_data"], _safe_of(pfx), password):
        return None
    return reader.decrypt(password)


class _Reader:
    """Collects a file's contents, and adds up the cost of each part before decrypting it."""

    def __init__(self, pfx: Pfx) -> None:
        self._keys: list[bytes] = []
        self._certificates: list[x509.Certificate] = []
        self._encrypted: list[cms.ContentInfo] = []
        self._iterations = self._bags = 0
        if mac := pfx["mac_data"]:
            pbmac1 = _pbmac1_parameters(mac)
            self._count(
                encrypted_keys.iterations(pbmac1[0]) if pbmac1 else mac["iterations"].native
            )
        parts = AuthenticatedSafe.load(require_simple(_safe_of(pfx)))
        require_within(len(parts), limits.MAX_ITEMS, "parts")
        for part in parts:
            if part["content_type"].native == "data":
                self._read_bags(part["content"].native)
            elif part["content_type"].native == "encrypted_data":
                self._count(encrypted_keys.iterations(_scheme_and_ciphertext(part)[0]))
                self._encrypted.append(part)

    def decrypt(self, password: bytes) -> Contents | None:
        for part in self._encrypted:
            scheme, ciphertext = _scheme_and_ciphertext(part)
            if encrypted_keys.can_decrypt(scheme):
                if (bags := encrypted_keys.decrypt(scheme, ciphertext, password)) is None:
                    return None
                self._read_bags(bags)
            elif (found := _certificates_from_pyca(part, password)) is not None:
                self._certificates += found
                require_within(len(self._certificates), limits.MAX_ITEMS, "certificates")
            else:
                return None
        if not self._keys:
            return None, self._certificates
        if der.form_of(first := self._keys[0]) == "encrypted":
            return encrypted_keys.pkcs8_key(first, password), self._certificates
        return der.private_key(first), self._certificates

    def _read_bags(self, encoded: bytes, depth: int = 1) -> None:
        require_within(depth, limits.MAX_PKCS12_DEPTH, "levels of nesting")
        bags = SafeContents.load(require_simple(encoded))
        self._bags += len(bags)
        require_within(self._bags, limits.MAX_ITEMS, "keys and certificates")
        for bag in bags:
            kind, value = bag["bag_id"].native, der.contents(der.fields(bag.dump())[1])
            if kind == "safe_contents":
                self._read_bags(value, depth + 1)
            elif kind == "cert_bag" and der.oid_of(value) == _X509_CERTIFICATE:
                certificate = core.load(der.contents(der.fields(value)[1])).native
                self._certificates.append(x509.load_der_x509_certificate(certificate))
            elif kind in ("key_bag", "pkcs8_shrouded_key_bag"):
                if der.form_of(value) == "encrypted":
                    self._count(encrypted_keys.iterations(der.fields(value)[0]))
                self._keys.append(value)

    def _count(self, iterations: int) -> None:
        self._iterations += abs(iterations)
        require_within(self._iterations, limits.MAX_ITERATIONS, "iterations of its password")


def _safe_of(pfx: Pfx) -> bytes:
    """Return the encoding of all the parts, which is what the MAC covers."""
    return bytes(pfx["auth_safe"]["content"].native)


def _scheme_and_ciphertext(part: cms.ContentInfo) -> tuple[bytes, bytes]:
    info = part["content"]["encrypted_content_info"]
    return info["content_encryption_algorithm"].dump(), info["encrypted_content"].native


def _pbmac1_parameters(mac: MacData) -> list[bytes]:
    """Return the KDF and the HMAC of RFC 9579, or nothing if the MAC is of the older kind."""
    algorithm = mac["mac"]["digest_algorithm"].dump()
    is_pbmac1 = der.oid_of(algorithm) == _PBMAC1
    return der.fields(der.fields(algorithm)[1]) if is_pbmac1 else []


def _mac_matches(mac: MacData, safe: bytes, password: bytes) -> bool:
    if parameters := _pbmac1_parameters(mac):
        kdf, scheme = parameters
        hash = encrypted_keys.hash_of(algos.HmacAlgorithm.load(scheme))
        size = algos.Pbkdf2Params.load(der.fields(kdf)[1])["key_length"].native
        if not 20 <= size <= 64:  # a short key could be guessed, and a long one is slow to derive
            raise ValueError
        keys = [encrypted_keys.derive(kdf, password, size)]
    else:
        hash = encrypted_keys.hash_of(mac["mac"]["digest_algorithm"])
        salt, iterations = mac["mac_salt"].native, mac["iterations"].native
        encodings = pkcs12_kdf.encodings(password)
        keys = [pkcs12_kdf.mac_key(hash, each, salt, iterations) for each in encodings]
    expected = mac["mac"]["digest"].native
    return any(hmac.compare_digest(expected, hmac.digest(key, safe, hash)) for key in keys)


def _certificates_from_pyca(
    part: cms.ContentInfo, password: bytes
) -> list[x509.Certificate] | None:
    """Read one encrypted part's certificates, or return None if the password is wrong.

    OpenSSL reads only a file's first key. The part is therefore put in a new file after a
    throwaway key, so that no key in it can ask for work that has not been counted.
    """
    throwaway = Ed25519PrivateKey.generate()
    pfx = Pfx.load(pyca.serialize_key_and_certificates(None, throwaway, None, None, NoEncryption()))
    safe = der.sequence(*der.fields(_safe_of(pfx)), part.dump())
    pfx["auth_safe"] = {"content_type": "data", "content": safe}
    for encoding in pkcs12_kdf.encodings(password):
        digest = hmac.digest(pkcs12_kdf.mac_key("sha256", encoding, b"salt", 1), safe, "sha256")
        mac = {"digest_algorithm": {"algorithm": "sha256"}, "digest": digest}
        pfx["mac_data"] = {"mac": mac, "mac_salt": b"salt"}
        with limits.ignoring(ValueError):
            return pyca.load_key_and_certificates(pfx.dump(), password or None)[2]
    return None
