"""Checks of callers' arguments, so that no engine has to repeat them."""

from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import InvalidInput

if TYPE_CHECKING:
    from typing_extensions import Buffer as Buffer
else:  # The standard library has this type from Python 3.12 on.
    Buffer = bytes | bytearray | memoryview

T = TypeVar("T")

# pyca and most tokens count a call's bytes in a signed 32-bit integer.
MAX_CALL_BYTES = 1 << 30
MAX_NAME_BYTES = 255


def as_bytes(value: Buffer, name: str, limit: int | None = None) -> bytes:
    """Return the value as immutable bytes. A value over `limit` is refused before it is copied."""
    if type(value) is bytes and (limit is None or len(value) <= limit):
        return value
    try:
        view = memoryview(value)
    except TypeError:
        hint = "; encode it first" if isinstance(value, str) else ""
        raise TypeError(f"{name} must be bytes-like, not {type(value).__name__}{hint}") from None
    except ValueError as error:
        raise InvalidInput(f"{name} cannot be read: {error}") from None
    with view:
        if limit is not None and view.nbytes > limit:
            raise InvalidInput(f"{name} has {view.nbytes:,} bytes; the limit is {limit:,}")
        return view.tobytes()


def of_type(value: Any, kind: type[T], name: str) -> T:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise TypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return value


def one_of(value: str, choices: tuple[str, ...], name: str) -> str:
    if of_type(value, str, name) not in choices:
        raise InvalidInput(f"unknown {name} {value!r}; use one of {', '.join(choices)}")
    return value


def as_label(label: str | None) -> str | None:
    if label is None:
        return None
    try:
        size = len(of_type(label, str, "label").encode())
    except UnicodeEncodeError:
        raise InvalidInput("label is not valid Unicode text") from None
    if not 1 <= size <= MAX_NAME_BYTES or "\0" in label:
        raise InvalidInput(f"a label takes 1 to {MAX_NAME_BYTES} bytes of UTF-8, without NUL")
    return label


def as_password(password: Buffer | str | None, name: str = "password") -> bytes | None:
    """Return a password or PIN as bytes, encoding text as UTF-8. Errors call it `name`."""
    if isinstance(password, str):
        try:
            return password.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise InvalidInput(f"the {name} is not valid Unicode text") from None
    return None if password is None else as_bytes(password, name)
