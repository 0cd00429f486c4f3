"""Gathering what a token will hold: the engine's keys and certificates, and those in files."""

import base64
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from asn1crypto import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

import cryptoframe as cf
from cryptoframe._util.text import decode_text
from cryptoframe.provider import read_bytes

from .._algorithms import FAMILIES
from .._log import log
from .objects import ServedKey, TokenObject, certificate_object, key_objects

_MAX_FILE_BYTES = 1 << 20
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]*)(-----END CERTIFICATE-----)?")


def engine_keys(engine: cf.Engine, only: Sequence[str] | None) -> list[ServedKey]:
    """Return the keys with these labels, or for None all that can be served."""
    served = []
    for key in engine.keys() if only is None else [engine.find_key(label=each) for each in only]:
        if isinstance(key, cf.PrivateKey | cf.PublicKey) and type(key.spec) in FAMILIES:
            served.append(ServedKey(key, key.label or "", key.id))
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
    if type(key.spec) not in FAMILIES:
        raise cf.Unsupported(f"{path} is {key.spec}; only RSA and EC keys are served")
    return ServedKey(key, path.stem)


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
        content = read_bytes(path, _MAX_FILE_BYTES)
        keys.append(file_key(engine, path, content, password))
        certificates += _certificates(path, _pem_bodies(path, content))
    if not keys:
        raise cf.KeyNotFound(f"{engine.name} has no RSA or EC key to serve; give one with --key")
    for path in certificate_files:
        content = read_bytes(path, _MAX_FILE_BYTES)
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
    """Return the valid ones. Neither damage nor an outage keeps the keys from being served."""
    try:
        stored = engine.certificates()
    except cf.EngineUnavailable as error:
        log.info("leaving out the engine's certificates: %s", error)
        return []
    valid = [certificate for each in stored if (certificate := _parsed(each))]
    if damaged := len(stored) - len(valid):
        log.info("leaving out %d of the engine's certificates: not X.509", damaged)
    return valid


def _pem_bodies(path: Path, content: bytes) -> list[bytes]:
    blocks = _CERTIFICATE.findall(decode_text(content, errors="replace"))
    if not all(end for _, end in blocks):
        raise cf.InvalidInput(f"{path}: a certificate has no END line, so it is cut short")
    try:
        return [base64.b64decode(body) for body, _ in blocks]
    except ValueError:
        raise cf.InvalidInput(f"{path}: a certificate is damaged") from None


def _certificates(path: Path, encodings: list[bytes]) -> list[x509.Certificate]:
    valid = [certificate for each in encodings if (certificate := _parsed(each))]
    if len(valid) < len(encodings):
        raise cf.InvalidInput(f"{path} does not hold valid certificates, in PEM or DER")
    return valid


def _parsed(der: bytes) -> x509.Certificate | None:
    try:
        certificate = x509.Certificate.load(der)
        certificate_object(certificate, None)  # parsing is lazy, and this reads all that is needed
    except (ValueError, TypeError, KeyError):
        return None
    more_than_a_line_end = der.removeprefix(certificate.dump()).strip()
    return None if more_than_a_line_end else certificate


def _certified_key(certificate: x509.Certificate) -> bytes:
    """Return its key encoded as a served key is, since a certificate may compress its point."""
    der: bytes = certificate.public_key.dump()
    if certificate.public_key.algorithm != "ec":
        return der
    try:
        key = serialization.load_der_public_key(der)
    except (ValueError, UnsupportedAlgorithm):
        return der
    return key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
