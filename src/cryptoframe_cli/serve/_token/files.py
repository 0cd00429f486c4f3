"""The keys and certificates that are given as files."""

from collections.abc import Callable
from pathlib import Path

import cryptoframe as cf
from cryptoframe._formats import certificates, keys, pem
from cryptoframe._formats.signed import Certificate
from cryptoframe.provider import read_bytes

from .objects import ServedKey

_MAX_FILE_BYTES = 1 << 20


def load_key(engine: cf.Engine, path: Path, password: Callable[[Path], str]) -> ServedKey:
    """Load a key into the engine, for as long as that is open, and keep its certificates."""
    content = read_bytes(path, _MAX_FILE_BYTES)
    try:
        try:
            key, chain = keys.load_with_certificates(content, None)
        except cf.AuthenticationFailed:
            secret = password(path).encode(errors="surrogateescape")
            key, chain = keys.load_with_certificates(content, secret)
        served = ServedKey(engine.import_key(key), path.stem)
        served.certificates = chain or certificates.in_blocks(pem.blocks(content))
    except cf.Error as error:
        raise _naming(path, error) from None
    return served


def load_certificates(path: Path) -> list[Certificate]:
    content = read_bytes(path, _MAX_FILE_BYTES)
    try:
        return certificates.load_certificates(content)
    except cf.Error as error:
        raise _naming(path, error) from None


def _naming(path: Path, error: cf.Error) -> cf.InvalidInput:
    return cf.InvalidInput(f"{path}: {error.problem}", hint=error.hint, needs=error.needs)
