"""Intel's crypto_mb, whose functions work on eight independent operations, called lanes.

Each argument of such a function is an array with a value for each lane, most often a pointer. A
lane whose pointers are NULL is unused. The result has four bits for each lane, lane 0 lowest, which
are 0 for success. Bytes (`int8u`) are big-endian; words (`int64u`) are little-endian.
"""

import ctypes
import platform
import struct
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, files
from itertools import accumulate, repeat

import cryptoframe as cf

LANES = 8

_EXTRA = "install cryptoframe's extra [multibuffer]"
# crypto_mb needs these libraries but cannot find them, so they are loaded first, in this order.
_RUNTIME = "libintlc.so.5", "libimf.so", "libsvml.so", "libirng.so"
_LIBRARY = "libcrypto_mb.so.13"
_AVX_IFMA = 1 << 40

_POINTER, _INT, _STATUS = ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32
PROTOTYPES: dict[str, tuple[type, Sequence[type]]] = {
    "mbx_get_cpu_features": (ctypes.c_uint64, []),
    "mbx_is_crypto_mb_applicable": (_INT, [ctypes.c_uint64]),
    "mbx_RSA_private_crt_Method": (_POINTER, [_INT]),
    "mbx_RSA_Method_BufSize": (_INT, [_POINTER]),
    "mbx_rsa_private_crt_mb8": (_STATUS, [*[_POINTER] * 7, _INT, _POINTER, _POINTER]),
    "mbx_rsa_public_mb8": (_STATUS, [*[_POINTER] * 3, _INT, _POINTER, _POINTER]),
    **{f"mbx_nistp{bits}_ecdsa_sign_mb8": (_STATUS, [_POINTER] * 6) for bits in (256, 384, 521)},
    **{f"mbx_nistp{bits}_ecdsa_verify_mb8": (_STATUS, [_POINTER] * 7) for bits in (256, 384, 521)},
    "mbx_ed25519_sign_mb8": (_STATUS, [_POINTER] * 6),
    "mbx_ed25519_verify_mb8": (_STATUS, [_POINTER] * 5),
}

Memory = bytes | bytearray


class Column:
    """One argument's values for a whole batch, and the memory that they point into."""

    def __init__(self, values: bytes, memory: Memory = b"", value_size: int = 8) -> None:
        self._values = values + bytes(8 * (LANES - 1))  # The last group is filled up with NULL.
        self._memory, start = memory, address(self._values)
        self.groups: Sequence[int] = range(start, start + len(values), LANES * value_size)

    @classmethod
    def records(cls, memory: Memory, size: int, offset: int = 0) -> "Column":
        """Point at the same field in each of the records of `size` bytes that fill the memory."""
        start = address(memory)
        return cls(_pointers(range(start + offset, start + len(memory), size)), memory)

    @classmethod
    def repeated(cls, memory: Memory, count: int, offset: int = 0) -> "Column":
        """Point every item at the same place, such as a part of the key."""
        return cls(struct.pack("P", address(memory) + offset) * count, memory)

    @classmethod
    def messages(cls, messages: list[bytes]) -> tuple["Column", "Column"]:
        """Return pointers to the messages, and their 32-bit lengths."""
        count, memory, lengths = len(messages), b"".join(messages), list(map(len, messages))
        starts = struct.pack(f"{count}P", *accumulate(lengths[:-1], initial=address(memory)))
        return cls(starts, memory), cls(struct.pack(f"{count}I", *lengths), value_size=4)


@lru_cache(maxsize=64)  # The allocator tends to give successive batches the same addresses.
def _pointers(addresses: range) -> bytes:
    return struct.pack(f"{len(addresses)}P", *addresses)


class Library:
    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)
        for name, (result, arguments) in PROTOTYPES.items():
            function = getattr(self._functions, name)
            function.restype, function.argtypes = result, arguments

    def suits_cpu(self) -> bool:
        # The library also accepts AVX-IFMA without AVX-512, but then lacks most algorithms.
        features = self._functions.mbx_get_cpu_features() & ~_AVX_IFMA
        return bool(self._functions.mbx_is_crypto_mb_applicable(features))

    def rsa_scratch_size(self, bits: int) -> int:
        method = self._functions.mbx_RSA_private_crt_Method(bits)
        return int(self._functions.mbx_RSA_Method_BufSize(method))

    def call(self, name: str, count: int, *arguments: Column | int | None) -> set[int]:
        """Call a function once for each eight items, and return the indexes of those that failed.

        The GIL is released during each call.
        """
        columns = (each.groups if isinstance(each, Column) else repeat(each) for each in arguments)
        statuses = list(map(getattr(self._functions, name), *columns))
        return {
            index
            for group, status in enumerate(statuses)
            if status
            for index in range(LANES * group, min(LANES * (group + 1), count))
            if status >> 4 * (index % LANES) & 0xF
        }


@cache
def load() -> Library:
    """Load Intel's library, or raise `EngineUnavailable` with the reason why it cannot be used."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise cf.EngineUnavailable("the multibuffer engine runs on x86-64 Linux only")
    try:
        for name in _RUNTIME:
            ctypes.CDLL(_installed("intel-cmplr-lib-rt", name))
        library = Library(_installed("ipp-crypto", _LIBRARY))
    except (OSError, AttributeError) as error:
        raise cf.EngineUnavailable(
            f"Intel's crypto_mb does not load: {error}",
            hint="it needs the system's OpenSSL 3, and the versions in the extra [multibuffer]",
        ) from None
    if not library.suits_cpu():
        raise cf.EngineUnavailable(
            "this CPU lacks AVX-512 IFMA, or another instruction set that crypto_mb needs"
        )
    return library


def signing_failed() -> cf.EngineUnavailable:
    return cf.EngineUnavailable("crypto_mb did not sign correctly, so the whole batch was withheld")


def address(memory: Memory) -> int:
    """Return the content's address, which holds while the object lives and keeps its length."""
    if isinstance(memory, bytes):
        return ctypes.c_void_p.from_buffer(ctypes.c_char_p(memory)).value or 0
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def split(memory: Memory, size: int) -> list[bytes]:
    return list(struct.unpack(f"{size}s" * (len(memory) // size), memory))


def zero(memory: bytearray) -> None:
    ctypes.memset(address(memory), 0, len(memory))


def _installed(package: str, name: str) -> str:
    """Find a file through its wheel's record, since `lib/` is on no search path."""
    try:
        return next(str(file.locate()) for file in files(package) or () if file.name == name)
    except (PackageNotFoundError, StopIteration):
        raise cf.EngineUnavailable(f"{package}'s {name} is not installed", hint=_EXTRA) from None
