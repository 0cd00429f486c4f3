"""How much work a key file may ask for, and what a parser's failures mean.

Each limit is far above what tools write. docs/guide/key-files.md lists them.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography.exceptions import InternalError, InvalidTag, UnsupportedAlgorithm
from cryptography.utils import CryptographyDeprecationWarning
from cryptography.x509 import InvalidVersion

from .._errors import Error, InvalidInput, Unsupported, raised_by_signal_handler

MAX_FILE_BYTES = 1 << 20
MAX_KEY_BYTES = 1 << 14  # a private key of RSA(16384) has about 9,400
MAX_RSA_PRIME_BITS = 9000
MAX_ITERATIONS = 10_000_000
MAX_SCRYPT_COST = 1 << 23  # N × r × p; it takes up to 1 GiB
MAX_BCRYPT_ROUNDS = 2048
MAX_PKCS12_DEPTH = 8
MAX_PKCS12_KEYS = 16
MAX_ITEMS = 1000

_PARSER_ERRORS = (
    *(ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError),
    *(NotImplementedError, InternalError, InvalidTag, InvalidVersion, MemoryError),
)


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        shown = f"{count:,}" if count.bit_length() <= 64 else "over 2^64"
        raise InvalidInput(f"the file has {shown} {what}; the limit is {limit:,}")


def ignore_warnings() -> None:
    """Silence pyca about DSA, DH and loose encodings, which are not the caller's doing.

    `catch_warnings` is not thread-safe, so these filters last. They are narrow.
    """
    here = re.escape(__name__.rpartition(".")[0])
    warnings.filterwarnings("ignore", category=CryptographyDeprecationWarning, module=here)
    warnings.filterwarnings("ignore", "PKCS#12 bundle could not be parsed as DER", module=here)
    warnings.filterwarnings("ignore", "Attribute's length must be", module=here)
    warnings.filterwarnings("ignore", "SSH DSA key", CryptographyDeprecationWarning)


@contextmanager
def parsing(failure: Error) -> Iterator[None]:
    """Raise `failure` in place of whatever asn1crypto or pyca raises on bad data."""
    try:
        yield
    except Error:
        raise
    except UnsupportedAlgorithm as error:
        raise Unsupported(f"the key cannot be used: {error}") from None
    except BaseException as error:
        # A panic in pyca's Rust code is a BaseException, of a class that cannot be imported.
        panic = type(error).__name__ == "PanicException"
        if panic or (isinstance(error, _PARSER_ERRORS) and not raised_by_signal_handler(error)):
            raise failure from None
        raise
