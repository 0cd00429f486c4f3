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
from cryptography.x509 import DuplicateExtension, InvalidVersion, UnsupportedGeneralNameType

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
MAX_ELEMENTS = 50_000
MAX_NESTING = 32
_MAX_OID_BYTES = 128
# A tag of one byte or, where its low five bits are set, of up to five; then a length's first byte.
_LONG_TAG = rb"\x1f\x3f\x5f\x7f\x9f\xbf\xdf\xff"
_TAG_AND_LENGTH = re.compile(
    rb"(?:[^%s]|[%s][\x80-\xff]{0,3}[\x00-\x7f])." % (_LONG_TAG, _LONG_TAG), re.DOTALL
)

_PARSER_ERRORS = (
    *(ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError),
    *(NotImplementedError, InternalError, InvalidTag, InvalidVersion, MemoryError),
    *(DuplicateExtension, UnsupportedGeneralNameType),
)


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        shown = f"{count:,}" if count.bit_length() <= 64 else "over 2^64"
        raise InvalidInput(f"the file has {shown} {what}; the limit is {limit:,}")


def require_simple(der: bytes) -> bytes:
    """Return the ASN.1 element that the data begins with, if asn1crypto can parse it quickly.

    That parser takes quadratic time over a long tag or identifier, and has no limits of its own.
    """
    ends: list[int | None] = []  # of the enclosing elements; None for an indefinite length
    at = 0
    for _ in range(MAX_ELEMENTS):
        if not (header := _TAG_AND_LENGTH.match(der, at)):
            raise ValueError
        tag, size, at = header[0][0], header[0][-1], header.end()
        indefinite = size == 0x80
        if size & 0x80:
            at, size = at + size - 0x80, int.from_bytes(der[at : at + size - 0x80])
        if (tag == 6 and size > _MAX_OID_BYTES) or at + size > len(der):
            raise ValueError
        if tag & 0x20:
            ends.append(None if indefinite else at + size)
            require_within(len(ends), MAX_NESTING, "or more levels of nesting")
        elif tag == 0 and ends[-1:] == [None]:
            ends.pop()
        else:
            at += size
        while ends[-1:] == [at]:
            ends.pop()
        if not ends:
            return der[:at]
    raise InvalidInput(f"the file has more ASN.1 elements than the limit of {MAX_ELEMENTS:,}")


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


@contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """Suppress a parser's exceptions, but not the library's own or a signal handler's."""
    try:
        yield
    except kinds as error:
        if isinstance(error, Error) or raised_by_signal_handler(error):
            raise
