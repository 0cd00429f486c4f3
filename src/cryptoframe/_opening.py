"""From a spec, or a name in the configuration file, to an open engine."""

from __future__ import annotations

import inspect
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from . import _options, _registry
from ._dispatch import Dispatcher
from ._engine import Engine
from ._errors import Error, InvalidInput, reworded
from ._options import ASK, METASLOT, flag
from ._restrictions import Restrictions, entries
from ._util.arguments import of_type
from .provider import Provider

if TYPE_CHECKING:
    from ._config import Config

_WAYS_TO_GIVE_A_SECRET = {"pin", "pin_value", "pin_source"}, {"password", "password_source"}


def open(spec: str | None = None, **options: Any) -> Engine:
    """Open the engine `name` or `name:key=value;key=value`; options may be keywords too.

    The name may be one from the configuration file. With no spec: the environment's
    CRYPTOFRAME_ENGINE, else the configuration file's default, else `software`.

    Every engine takes `allow_weak=True`, for RSA and DSA under 2048 bits, SHA-1 signatures and
    PKCS#1 v1.5 encryption, and the lists `allow_mechanisms` and `deny_mechanisms`. `ask_secret` is
    called with a description of any PIN or password that is needed and was not given.
    """
    return plan(_default_spec() if spec is None else of_type(spec, str, "spec"), options).open()


@dataclass(frozen=True, repr=False)
class Plan:
    """An engine that is ready to be opened, now or later."""

    name: str
    kind: str
    """The engine's registered name, or "metaslot"."""
    options: dict[str, Any]
    unquotable: tuple[str, ...] = ()
    origin: str | None = None
    """The place in the configuration file, for errors."""

    @property
    def holds_keys(self) -> bool:
        """As far as can be told without opening it."""
        return self.kind != METASLOT and getattr(self._factory(), "holds_keys", False) is True

    def open(self) -> Engine:
        options = dict(self.options)
        ask = options.pop(ASK, None)
        if not (ask is None or callable(ask)):
            raise TypeError(f"{ASK} must be a function, not {type(ask).__name__}")
        with self._blamed():
            restrictions = _restrictions(options, self._own_options())
            if self.kind != METASLOT:
                provider = self._provider(options, ask)
                return Engine(Dispatcher(provider, provider.name or self.kind, restrictions))
            arguments = _options.fit(METASLOT, _metaslot, options, list(self.unquotable))
        handed_down = {ASK: ask} | ({"allow_weak": True} if restrictions.allow_weak else {})
        arguments["engines"] = _members(arguments["engines"], handed_down)
        engine = _metaslot(**arguments)
        engine._dispatcher.restrictions = replace(restrictions, allow_weak=True)
        return engine

    def _own_options(self) -> Collection[str]:
        if self.kind == METASLOT:
            return ()
        return inspect.signature(_registry.factory_of(self.kind)).parameters

    def _factory(self) -> _registry.Factory:
        with self._blamed():
            return _registry.factory_of(self.kind)

    def _provider(self, options: dict[str, Any], ask: Any) -> Provider:
        factory = _registry.factory_of(self.kind)
        arguments = _options.fit(self.kind, factory, options, list(self.unquotable))
        if ask and ASK in self._own_options():
            arguments[ASK] = ask
        try:
            provider = factory(**arguments)
        except Error as error:
            raise reworded(error, f"cannot open {self.name}: {error}") from error.__cause__
        except TypeError:
            raise
        except Exception as error:
            raise Error(f"cannot open {self.name}: {type(error).__name__}: {error}") from error
        return of_type(provider, Provider, f"what the factory of {self.kind} returns")  # type: ignore[type-abstract]

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            if self.origin is None:
                raise
            raise InvalidInput(f"{self.origin}: {error}") from None


def plan(spec: str, keywords: dict[str, Any]) -> Plan:
    """What the caller says overrides the configuration file."""
    name, written = _options.parse(spec)
    unquotable = tuple(_options.maybe_secret(written))
    for key in sorted(written.keys() & keywords.keys()):
        if key != "allow_weak":
            raise InvalidInput(f"{name}: {key} is given both in the spec and as a keyword")
        if flag(key, written[key]) != flag(key, keywords[key]):
            raise InvalidInput(f"{name}: the spec and the keyword disagree about allow_weak")
    if ASK in written:
        raise InvalidInput(f"{name}: {ASK} is a function, so it cannot be in a spec")
    given = written | keywords
    if name == METASLOT or _registry.is_installed(name):
        return Plan(name, name, given, unquotable)
    config = _config()
    if not (entry := config.entries.get(name)):
        known = ", ".join([*_registry.names(), *config.entries])
        raise InvalidInput(f"there is no engine named {name}; there are {known}")
    configured = entry.options()
    for rivals in _WAYS_TO_GIVE_A_SECRET:
        if given.keys() & rivals:
            configured = {key: value for key, value in configured.items() if key not in rivals}
    return Plan(name, entry.kind, configured | given, unquotable + entry.unquotable, entry.origin)


def _default_spec() -> str:
    spec = os.environ.get("CRYPTOFRAME_ENGINE")
    if spec is None:
        return _config().default or "software"
    # An empty value is usually a failed substitution, and must not turn an HSM into software.
    if not spec.strip():
        raise InvalidInput("CRYPTOFRAME_ENGINE is set but empty; name an engine, or unset it")
    return spec


def _config() -> Config:
    from . import _config

    return _config.load()


def _restrictions(options: dict[str, Any], own: Collection[str]) -> Restrictions:
    """Takes the options that every engine has out of `options`, unless it has its own so named."""
    lists = "allow_mechanisms", "deny_mechanisms"
    allowed, denied = (None if name in own else options.pop(name, None) for name in lists)
    return Restrictions(
        allow_weak=flag("allow_weak", options.pop("allow_weak", False)),
        allowed=None if allowed is None else entries("allow_mechanisms", allowed),
        denied=() if denied is None else entries("deny_mechanisms", denied),
    )


def _members(engines: Any, handed_down: dict[str, Any]) -> list[Any]:
    listed = engines.strip().rstrip(",").split(",") if isinstance(engines, str) else engines
    return [plan(each, handed_down) if isinstance(each, str) else each for each in listed]


def _metaslot(*, engines: Any, fallback: bool = True, policy: str = "order") -> Engine:
    from ._metaslot import Metaslot  # which opens its members through this module

    return Metaslot(engines, fallback=fallback, policy=policy)
