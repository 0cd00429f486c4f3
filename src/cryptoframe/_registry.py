"""Finding engines by name, and opening them."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from ._arguments import of_type
from ._dispatch import Dispatcher
from ._engine import Engine
from ._errors import EngineUnavailable, Error, InvalidInput, reworded
from .provider import Provider

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Factory = Callable[..., Provider]

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
_SECRET = r"(pin|pin[-_]value|password)"
_MISPLACED_SECRET = re.compile(rf"[;?&\s]{_SECRET}=", re.IGNORECASE)
_GRAMMAR = (
    "Options are joined by ; before the ? and by & after it; inside a value, write ; ? & and %"
    " as %3B %3F %26 and %25"
)
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

_registered: dict[str, Factory] = {}


@dataclass(frozen=True)
class Availability:
    """Whether an engine can be used on this machine, and if not why. True when it can."""

    name: str
    usable: bool
    reason: str | None

    def __bool__(self) -> bool:
        return self.usable


def open(spec: str | None = None, **options: Any) -> Engine:
    """Open the engine `name` or `name:key=value;key=value`; options may be keywords too.

    With no spec: the environment's CRYPTOFRAME_ENGINE, else `software`. `allow_weak=True` permits
    RSA and DSA under 2048 bits, SHA-1 signatures and PKCS#1 v1.5 encryption.
    """
    name, written = _parse(_default_spec() if spec is None else of_type(spec, str, "spec"))
    factory = _factory(name)
    stated = {
        _flag("allow_weak", each.pop("allow_weak"))
        for each in (written, options)
        if "allow_weak" in each
    }
    if len(stated) > 1:
        raise InvalidInput(f"{name}: the spec and the keyword disagree about allow_weak")
    allow_weak = True in stated
    if twice := sorted(written.keys() & options.keys()):
        raise InvalidInput(f"{name}: {twice[0]} is given both in the spec and as a keyword")
    arguments = _fit_options(name, factory, written | options, _maybe_secret(written))
    try:
        provider = factory(**arguments)
    except Error as error:
        raise reworded(error, f"cannot open {name}: {error}") from error.__cause__
    except TypeError:
        raise
    except Exception as error:
        raise Error(f"cannot open {name}: {type(error).__name__}: {error}") from error
    of_type(provider, Provider, f"what the factory of {name} returns")  # type: ignore[type-abstract]
    return Engine(Dispatcher(provider, provider.name or name, allow_weak))


def available() -> dict[str, Availability]:
    """Every known engine, by name. This loads each engine's code, and opens none."""
    found = {}
    for name in _names():
        try:
            reason = getattr(_factory(name), "why_unavailable", lambda: None)()
        except Exception as error:
            reason = str(error)
        found[name] = Availability(name, reason is None, reason)
    return found


def register(name: str, factory: Factory) -> None:
    """Add an engine without an entry point. `factory(**options)` returns its `Provider`."""
    if not _NAME.fullmatch(of_type(name, str, "name")):
        raise InvalidInput(f"{name!r} is no engine name: use letters, digits, '_', '.' and '-'")
    if not callable(factory):
        raise TypeError(f"factory must be callable, not {type(factory).__name__}")
    if _entry_points(name) or _registered.setdefault(name, factory) is not factory:
        raise InvalidInput(f"there is already an engine named {name}")


def _default_spec() -> str:
    spec = os.environ.get("CRYPTOFRAME_ENGINE", "software")
    # An empty value is usually a failed substitution, and must not turn an HSM into software.
    if not spec.strip():
        raise InvalidInput("CRYPTOFRAME_ENGINE is set but empty; name an engine, or unset it")
    return spec


def _parse(spec: str) -> tuple[str, dict[str, Any]]:
    """Split a spec by the grammar of RFC 7512. No value is quoted in an error: it may be a PIN."""
    name, _, rest = spec.removeprefix("\ufeff").strip().partition(":")
    if not _NAME.fullmatch(name):
        raise InvalidInput("an engine's spec is written name or name:key=value;key=value")
    path, _, query = rest.partition("?")
    options: dict[str, Any] = {}
    for position, part in enumerate(filter(str.strip, [*path.split(";"), *query.split("&")]), 1):
        key, equals, value = part.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or not _NAME.fullmatch(key) or _MISPLACED_SECRET.search(value):
            raise InvalidInput(
                f"{name}: option {position} of the spec is not key=value. {_GRAMMAR}"
            )
        if key in options:
            shown = "an option" if key in _maybe_secret(options) else key
            raise InvalidInput(f"{name}: the spec gives {shown} twice")
        options[key] = unquote(value, errors="surrogateescape")
    return name, options


def _maybe_secret(written: dict[str, Any]) -> list[str]:
    """The names that follow a PIN, and so may be the rest of one that has a separator in it."""
    return list(dropwhile(lambda key: not re.fullmatch(_SECRET, key), written))[1:]


def _fit_options(
    name: str, factory: Factory, options: dict[str, Any], unquotable: list[str]
) -> dict[str, Any]:
    """Refuse unknown options, and give text the type of the parameter's default."""
    parameters = inspect.signature(factory).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        if unknown := [key for key in options if key not in parameters]:
            known = ", ".join([*parameters, "allow_weak"])
            if unknown[0] in unquotable:
                raise InvalidInput(f"{name}: an unknown option follows the PIN. {_GRAMMAR}")
            raise InvalidInput(f"{name} has no option {unknown[0]}; its options are {known}")
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in options:
                raise InvalidInput(f"{name} needs the option {key}")
    fitted = dict(options)
    for key in options.keys() & parameters.keys():
        kind = type(parameters[key].default)
        if kind is bool:
            fitted[key] = _flag(key, options[key])
        elif kind in (int, float) and isinstance(options[key], str):
            try:
                fitted[key] = kind(options[key])
            except ValueError:
                number = "a whole number" if kind is int else "a number"
                raise InvalidInput(f"{name}: {key} must be {number}") from None
    return fitted


def _flag(key: str, value: object) -> bool:
    if not isinstance(value, str):
        return of_type(value, bool, key)
    if value.lower() not in _FLAGS:
        raise InvalidInput(f"{key} must be true or false")
    return _FLAGS[value.lower()]


def _factory(name: str) -> Factory:
    if name in _registered:
        return _registered[name]
    points = {point.value: point for point in _entry_points(name)}
    if not points:
        raise InvalidInput(f"there is no engine named {name}; there are {', '.join(_names())}")
    if len(points) > 1:
        raise InvalidInput(f"{' and '.join(points)} both claim the name {name}; uninstall one")
    try:
        factory: Factory = points.popitem()[1].load()
    except Exception as error:
        raise EngineUnavailable(f"the {name} engine does not load: {error}") from error
    return factory


def _names() -> list[str]:
    return sorted({*_registered, *(point.name for point in _entry_points())})


def _entry_points(name: str | None = None) -> list[EntryPoint]:
    from importlib.metadata import entry_points  # slow to import

    return [each for each in entry_points(group="cryptoframe.engines") if name in (None, each.name)]
