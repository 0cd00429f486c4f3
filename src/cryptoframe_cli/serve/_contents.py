"""Gathering what a token will hold: the engine's keys and certificates, and those in files."""

from __future__ import annotations

import base64
import codecs
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from asn1crypto import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_der_public_key,
)

import cryptoframe as cf
from cryptoframe.provider import read_bytes

from ._log import log
from ._objects import (
    ServedKey,
    TokenObject,
    certificate_object,
    key_identifier,
    key_objects,
    public_half,
)

_MOST_FILE_BYTES = 1 << 20
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)(-----END CERTIFICATE-----)?")


def engine_keys(engine: cf.Engine, only: Sequence[str] | None) -> list[ServedKey]:
    """Those with these labels, or with None all that can be served."""
    served = []
    for key in engine.keys() if only is None else [engine.find_key(label=each) for each in only]:
        if isinstance(key, cf.PrivateKey | cf.PublicKey) and isinstance(key.spec, cf.RSA | cf.EC):
            public = public_half(key)
            id = key.id or (key_identifier(public.der()) if public else b"")
            served.append(ServedKey(key, key.label or "", id))
        elif only:
            raise cf.Unsupported(f"{key.label!r} is {key.spec}; only RSA and EC keys are served")
        else:
            log.info("leaving out %r: it is %s, not RSA or EC", key.label, key.spec)
    return served


def file_key(
    engine: cf.Engine, path: Path, content: bytes, password: Callable[[Path], str]
) -> ServedKey:
    """Load the key into the engine, for as long as that is open."""
    try:
        try:
            key = engine.import_key(content)
        except cf.AuthenticationFailed:
            key = engine.import_key(content, password=password(path))
    except cf.Error as error:
        raise cf.InvalidInput(f"{path}: {error}") from None
    if not isinstance(key.spec, cf.RSA | cf.EC):
        raise cf.Unsupported(f"{path} is {key.spec}; only RSA and EC keys are served")
    public = public_half(key)
    assert public is not None
    return ServedKey(key, path.stem, key_identifier(public.der()))


def gather(
    engine: cf.Engine,
    *,
    only: Sequence[str] = (),
    key_files: Sequence[Path] = (),
    certificate_files: Sequence[Path] = (),
    password: Callable[[Path], str],
    needs_login: bool,
) -> list[TokenObject]:
    stems = [path.stem for path in key_files]
    labels = [label for label in dict.fromkeys(only) if label not in stems] if only else None
    keys, certificates = engine_keys(engine, labels), []
    for path in dict.fromkeys(key_files):
        if path.stem in (each.label for each in keys):
            raise cf.InvalidInput(f"{path}: another key is labelled {path.stem!r}; rename the file")
        content = read_bytes(path, _MOST_FILE_BYTES)
        keys.append(file_key(engine, path, content, password))
        certificates += _certificates(path, _pem_bodies(path, content))
    if not keys:
        raise cf.KeyNotFound(f"{engine.name} has no RSA or EC key to serve; give one with --key")
    for path in certificate_files:
        content = read_bytes(path, _MOST_FILE_BYTES)
        certificates += _certificates(path, _pem_bodies(path, content) or [content])
    owners = {each.public.der(): each for each in reversed(keys) if each.public}
    certificates += [
        each for each in _engine_certificates(engine) if not only or _certified_key(each) in owners
    ]
    objects = [made for each in keys for made in key_objects(each, needs_login)]
    for certificate in {each.dump(): each for each in certificates}.values():
        objects.append(certificate_object(certificate, owners.get(_certified_key(certificate))))
    return objects


def _engine_certificates(engine: cf.Engine) -> list[x509.Certificate]:
    """Neither a damaged one nor a member that is away keeps the keys from being served."""
    try:
        stored = engine.certificates()
    except cf.EngineUnavailable as error:
        log.info("leaving out the engine's certificates: %s", error)
        return []
    sound = [certificate for each in stored if (certificate := _parsed(each))]
    if damaged := len(stored) - len(sound):
        log.info("leaving out %d of the engine's certificates: not X.509", damaged)
    return sound


def _pem_bodies(path: Path, content: bytes) -> list[bytes]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    blocks = _CERTIFICATE.findall(content)
    if not all(end for _, end in blocks):
        raise cf.InvalidInput(f"{path}: a certificate has no END line, so it is cut short")
    try:
        return [base64.b64decode(body) for body, _ in blocks]
    except ValueError:
        raise cf.InvalidInput(f"{path}: a certificate is damaged") from None


def _certificates(path: Path, encodings: list[bytes]) -> list[x509.Certificate]:
    sound = [certificate for each in encodings if (certificate := _parsed(each))]
    if len(sound) < len(encodings):
        raise cf.InvalidInput(f"{path} does not hold sound certificates, in PEM or DER")
    return sound


def _parsed(der: bytes) -> x509.Certificate | None:
    try:
        certificate = x509.Certificate.load(der)
        certificate_object(certificate, None)  # parsing is lazy, and this reads all that is needed
    except (ValueError, TypeError, KeyError):
        return None
    more_than_a_line_end = der.removeprefix(certificate.dump()).strip()
    return None if more_than_a_line_end else certificate


def _certified_key(certificate: x509.Certificate) -> bytes:
    """Encoded as a served key is, since a certificate may compress its point."""
    der: bytes = certificate.public_key.dump()
    if certificate.public_key.algorithm != "ec":
        return der
    try:
        key = load_der_public_key(der)
    except (ValueError, UnsupportedAlgorithm):
        return der
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
