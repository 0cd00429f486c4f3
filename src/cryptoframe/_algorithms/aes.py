"""AES: its modes of encryption, key wrapping and CMAC."""

from dataclasses import dataclass

from .._errors import InvalidInput
from .._util.arguments import MAX_CALL_BYTES, Buffer, as_bytes, of_type
from .base import KeySpec, Mechanism, SecretKeySpec, check_size, set_field
from .family import Family

BLOCK_BYTES = 16
GCM_NONCE_BYTES = 12
GCM_TAG_BYTES = 16


@dataclass(frozen=True, repr=False)
class AES(SecretKeySpec):
    """An AES key of 128, 192 or 256 `bits`."""

    def __post_init__(self) -> None:
        check_size(self, "bits", (128, 192, 256), "128, 192 or 256 bits")


@dataclass(frozen=True, init=False)
class CBC(Mechanism):
    """AES-CBC encryption, which does not detect tampering.

    Args:
        iv: 16 unpredictable bytes, new for each message.
        padding: Whether to pad as PKCS#7 does. Without padding, data must be whole blocks.
    """

    iv: bytes
    padding: bool
    _examples = ((bytes(BLOCK_BYTES),),)

    def __init__(self, iv: Buffer, padding: bool = True) -> None:
        set_field(self, "iv", _as_block(iv, "iv"))
        set_field(self, "padding", of_type(padding, bool, "padding"))


@dataclass(frozen=True, init=False)
class CTR(Mechanism):
    """AES-CTR encryption, which does not detect tampering.

    Args:
        counter_block: The first 16-byte counter. All 128 bits count up, and wrap around. A key must
            never use the same counter value twice.
    """

    counter_block: bytes
    _examples = ((bytes(BLOCK_BYTES),),)

    def __init__(self, counter_block: Buffer) -> None:
        set_field(self, "counter_block", _as_block(counter_block, "counter_block"))


# Callers make a GCM for each call. Read-only properties make that faster than `frozen` would.
@dataclass(init=False, slots=True, unsafe_hash=True)
class GCM(Mechanism):
    """AES-GCM encryption, with a 16-byte tag after the ciphertext.

    Args:
        nonce: 8 to 128 bytes, never used twice with one key. By default, 12 random bytes are drawn
            and put before the ciphertext.
        aad: Data that is authenticated but not encrypted. It must be given again to decrypt.
    """

    _nonce: bytes | None
    _aad: bytes
    _variant: int | None

    def __init__(self, *, nonce: Buffer | None = None, aad: Buffer = b"") -> None:
        if type(aad) is not bytes or len(aad) > MAX_CALL_BYTES:
            aad = as_bytes(aad, "aad", MAX_CALL_BYTES)
        self._aad, self._nonce, self._variant = aad, None, None
        if nonce is not None:
            if not 8 <= (size := len(nonce := as_bytes(nonce, "nonce"))) <= 128:
                raise InvalidInput(f"a GCM nonce has 8 to 128 bytes (12 is usual), not {size}")
            self._nonce, self._variant = nonce, size

    @property
    def nonce(self) -> bytes | None:
        return self._nonce

    @property
    def aad(self) -> bytes:
        return self._aad

    def __repr__(self) -> str:
        return f"GCM(nonce={self._nonce!r}, aad={self._aad!r})"


@dataclass(frozen=True, init=False)
class Opaque(Mechanism):
    """A key service's own authenticated encryption, which only that service can decrypt.

    It is the default mechanism of the AES keys that have it, such as those in AWS KMS.

    Args:
        aad: Data that is authenticated but not encrypted. It must be given again to decrypt.
    """

    aad: bytes

    def __init__(self, aad: Buffer = b"") -> None:
        set_field(self, "aad", as_bytes(aad, "aad", MAX_CALL_BYTES))


@dataclass(frozen=True)
class CMAC(Mechanism):
    """AES-CMAC (NIST SP 800-38B), with a 16-byte tag."""


@dataclass(frozen=True)
class KWP(Mechanism):
    """AES key wrap with padding (RFC 5649), which wraps a secret key of any size."""


class AESFamily(Family[AES]):
    name = "aes"
    spec_type = AES
    key_type_format = "aes{0.bits}"
    usual_specs = tuple(map(AES, (128, 192, 256)))
    operations = {
        "encrypt": (GCM, CBC, CTR),
        "decrypt": (GCM, CBC, CTR),
        "wrap": (),
        "unwrap": (),
        "sign": (CMAC,),
        "verify": (CMAC,),
    }
    optional_mechanisms = {
        "encrypt": (Opaque,),
        "decrypt": (Opaque,),
        "wrap": (KWP,),
        "unwrap": (KWP,),
    }
    streams = True

    def algorithm(self, spec: AES, operation: str, mechanism: Mechanism | None) -> str:
        if isinstance(mechanism, CMAC):
            return "cmac"
        mode = "wrap" if operation in ("wrap", "unwrap") else type(mechanism).__name__.lower()
        return f"aes-{spec.bits}-{mode}"

    def group(self, spec: AES, operation: str) -> str:
        return "cmac" if operation in ("sign", "verify") else "aes"


def wrap_mechanism(spec: KeySpec) -> KWP | None:
    """Return how to wrap such a key. More tokens have RFC 3394, which takes only whole blocks."""
    is_odd = isinstance(spec, SecretKeySpec) and (spec.bits < 128 or spec.bits % 64)
    return KWP() if is_odd else None


def _as_block(value: Buffer, name: str) -> bytes:
    block = as_bytes(value, name)
    if len(block) != BLOCK_BYTES:
        raise InvalidInput(f"{name} must have {BLOCK_BYTES} bytes, not {len(block)}")
    return block
