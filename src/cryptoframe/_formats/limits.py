"""How much work a key file may ask for, and what a parser's failures mean.

Each limit is far above what tools write. docs/guide/key-files.md lists them.
"""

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
MAX_UNSEEN_KEY_BYTES = 5000  # for a key that only pyca can decrypt; RSA(8192) has about 4,700
MAX_RSA_PRIME_BITS = 9000
MAX_ITERATIONS = 10_000_000
MAX_SCRYPT_COST = 1 << 23  # N × r × p; it takes up to 1 GiB
MAX_BCRYPT_ROUNDS = 2048
MAX_PKCS12_DEPTH = 8
MAX_ITEMS = 1000
MAX_ELEMENTS = 50_000
MAX_NESTING = 32
_MAX_OID_BYTES = 128
_OID, _CONSTRUCTED, _LONG_TAG, _LONG_LENGTH = 0x06, 0x20, 0x1F, 0x80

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

    asn1crypto takes quadratic time over a long tag or identifier and has no limits of its own, so
    the headers are scanned here first. A bad header raises `ValueError`.
    """
    ends: list[int | None] = []  # of the enclosing elements; None for an indefinite length
    at = 0
    for _ in range(MAX_ELEMENTS):
        (tag, size), at = der[at : at + 2], at + 2
        indefinite = size == _LONG_LENGTH
        if size & _LONG_LENGTH:
            end = at + size - _LONG_LENGTH
            at, size = end, int.from_bytes(der[at:end])
        too_long = tag & _LONG_TAG == _LONG_TAG or (tag == _OID and size > _MAX_OID_BYTES)
        if too_long or at + size > len(der):
            raise ValueError
        if tag & _CONSTRUCTED:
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

    `catch_warnings` is not thread-safe, so these narrow filters stay for the life of the process.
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
