"""Finding engines by name."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._errors import EngineUnavailable, InvalidInput, raised_by_signal_handler
from .._util.arguments import of_type
from ..provider import Provider
from .specs import NAME

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Factory = Callable[..., Provider]

_GROUP = "cryptoframe.engines"

_registered: dict[str, Factory] = {}
_found: dict[tuple[str | None, ...], list[EntryPoint]] = {}


@dataclass(frozen=True)
class Availability:
    """Whether an engine is `usable` on this machine and, if not, the `reason`. True if usable."""

    name: str
    usable: bool
    reason: str | None

    def __bool__(self) -> bool:
        return self.usable


def available() -> dict[str, Availability]:
    """Return every installed engine's availability, by name. This opens none of them."""
    found = {}
    for name in names():
        try:
            reason = getattr(factory_of(name), "why_unavailable", lambda: None)()
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            reason = str(error)
        found[name] = Availability(name, reason is None, reason)
    return found


def register(name: str, factory: Factory) -> None:
    """Add an engine to this process, without an entry point.

    Args:
        name: The name for `open`.
        factory: Takes the engine's options as keywords, and returns its `Provider`.

    Raises:
        InvalidInput: The name is malformed or taken.
    """
    if not NAME.fullmatch(of_type(name, str, "name")):
        raise InvalidInput(f"{name!r} is not a valid name: use letters, digits, '_', '.' and '-'")
    if not callable(factory):
        raise TypeError(f"factory must be callable, not {type(factory).__name__}")
    if _entry_points(name) or _registered.setdefault(name, factory) is not factory:
        raise InvalidInput(f"there is already an engine named {name}")


def factory_of(name: str) -> Factory:
    if name in _registered:
        return _registered[name]
    points = {point.value: point for point in _entry_points(name)}
    if not points:
        raise InvalidInput(f"there is no engine named {name}; there are {', '.join(names())}")
    if len(points) > 1:
        raise InvalidInput(f"{' and '.join(points)} both claim the name {name}; uninstall one")
    try:
        factory: Factory = points.popitem()[1].load()
    except Exception as error:
        if raised_by_signal_handler(error):
            raise
        raise EngineUnavailable(f"the {name} engine does not load: {error}") from error
    return factory


def names() -> list[str]:
    return sorted({*_registered, *(point.name for point in _entry_points())})


def is_installed(name: str) -> bool:
    return name in _registered or bool(_entry_points(name))


def _entry_points(name: str | None = None) -> list[EntryPoint]:
    """Return engines' entry points. They are cached, as a search reads every package's metadata."""
    from importlib.metadata import entry_points  # slow to import

    if found := _found.get(question := (name, *map(str, sys.path))):
        return found
    found = [each for each in entry_points(group=_GROUP) if name in (None, each.name)]
    if name:
        _found[question] = found
    return found
