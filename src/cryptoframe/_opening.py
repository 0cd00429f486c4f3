"""Opening engines. `open` and `Metaslot` share a file, because each can open the other."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ._config import registry, specs
from ._config.resolution import ResolvedSpec, resolve
from ._config.specs import METASLOT, as_flag
from ._core.backends.interface import Settings
from ._core.backends.provider_backend import ProviderBackend
from ._core.backends.restrictions import Restrictions, parse_list
from ._core.calls.deadline import Deadline, deadline_of
from ._core.calls.events import Event
from ._core.engine import Engine
from ._errors import Error, InvalidInput, foreign_error, reworded
from ._metaslot.backend import MetaslotBackend
from ._metaslot.policies import POLICIES
from ._util.arguments import of_type, one_of
from .provider import Provider


def open(spec: str | None = None, **options: Any) -> Engine:
    """Open an engine, and return it.

    Args:
        spec: `name` or `name:key=value;key=value`, where the name is an installed engine's or is in
            the configuration file. The default is the variable CRYPTOFRAME_ENGINE, then the
            configuration file's default, and then `software`.
        **options: The engine's own options, and those below, which every engine takes.

    Keyword Args:
        allow_weak (bool): Allow RSA and DSA keys under 2048 bits, SHA-1 signatures and PKCS#1 v1.5
            encryption.
        allow_mechanisms (list): Refuse whatever is not in this list.
        deny_mechanisms (list): Refuse whatever is in this list.
        call_timeout (float): The seconds after which opening, closing or any call raises `Timeout`.
        on_event (Callable): Gets an `Event` after each operation and each change to a key.
        ask_secret (Callable): Gets a description of a missing PIN or password, and returns it.

    Raises:
        InvalidInput: The spec, an option or the configuration file has a mistake.
        AuthenticationFailed: The PIN or password is missing, wrong or locked.
        EngineUnavailable: The engine cannot be loaded or reached.
    """
    return _UnopenedEngine(resolve(spec, options)).open()


class Metaslot(Engine):
    """An engine that routes calls to other engines. `stats` and `explain` say which one serves.

    If any member holds keys, private and secret keys are made only on such members and never move.

    Args:
        engines: The members, as engines or specs. The metaslot closes those that it opens.
        fallback: Whether a call goes to another member when one does not support it or is away.
        policy: "order" chooses the first member that can serve, "balance" the one with the least
            work in flight, and "fastest" the one with the least measured time.
        call_timeout: The seconds that each member has to answer a call.
        on_event: As for `open`.

    Raises:
        EngineUnavailable: A member is away, and no other member that holds keys can replace it.
    """

    _backend: MetaslotBackend

    def __init__(
        self,
        engines: Iterable[Engine | str],
        *,
        fallback: bool = True,
        policy: str = "order",
        call_timeout: float | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        settings = _take_settings({"call_timeout": call_timeout, "on_event": on_event})
        super().__init__(_metaslot_backend(settings, {}, engines, fallback, policy))

    @classmethod
    def _from_backend(cls, backend: MetaslotBackend) -> Metaslot:
        """A spec may give options, such as the allow list, that the constructor does not take."""
        metaslot = cls.__new__(cls)
        Engine.__init__(metaslot, backend)
        return metaslot

    @property
    def engines(self) -> tuple[Engine, ...]:
        """The members in order, without any that has been away since the metaslot was opened."""
        return tuple(member.engine for member in self._backend.members.all if member.engine)

    def ping_members(self) -> dict[str, Error | None]:
        """Ping every member.

        Returns:
            Each member's name, with the error that it gave, or None if it answered.
        """
        self._backend.require_open()
        return {member.name: member.ping() for member in self._backend.members.all}


class _UnopenedEngine:
    def __init__(self, resolved: ResolvedSpec) -> None:
        self._resolved, self.name = resolved, resolved.name

    @property
    def holds_keys(self) -> bool:
        """Whether the engine holds keys, as far as its class says before it is opened."""
        if self._resolved.kind == METASLOT:
            return False
        with self._naming_origin():
            return getattr(registry.factory_of(self._resolved.kind), "holds_keys", False) is True

    def open(self) -> Engine:
        options = dict(self._resolved.options)
        ask = _take_callback(options, "ask_secret")
        if self._resolved.kind == METASLOT:
            return self._open_metaslot(options, ask)
        with self._naming_origin():
            factory = registry.factory_of(kind := self._resolved.kind)
            settings = _take_settings(options, getattr(factory, "cooperative", False))
            arguments = specs.factory_arguments(self._resolved.spec, factory, options)
            if ask and "ask_secret" in inspect.signature(factory).parameters:
                deadline = settings.deadline
                arguments["ask_secret"] = deadline.excluding(ask) if deadline else ask
            provider = self._construct(partial(factory, **arguments), settings.deadline)
        if not isinstance(provider, Provider):
            raise TypeError(f"the factory of {kind} must return a Provider, not {provider!r}")
        return Engine(ProviderBackend(provider, provider.name or kind, settings))

    def _open_metaslot(self, options: dict[str, Any], ask: object) -> Metaslot:
        with self._naming_origin():
            settings = _take_settings(options)
            arguments = specs.factory_arguments(self._resolved.spec, _metaslot_options, options)
        for_members = {"ask_secret": ask}
        if settings.restrictions.allow_weak:
            for_members["allow_weak"] = True
        backend = _metaslot_backend(settings, for_members, *_metaslot_options(**arguments))
        return Metaslot._from_backend(backend)

    def _construct(self, factory: Callable[[], Provider], deadline: Deadline | None) -> Provider:
        try:
            return deadline.call(factory, lambda late: late.close()) if deadline else factory()
        except Error as error:
            raise reworded(error, f"cannot open {self.name}: {error}") from error.__cause__
        except TypeError:
            raise
        except Exception as error:
            failure = foreign_error(f"cannot open {self.name}", error)
        raise failure

    @contextmanager
    def _naming_origin(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            if self._resolved.origin is None:
                raise
            raise reworded(error, f"{self._resolved.origin}: {error}") from None


def _metaslot_options(
    *, engines: Any, fallback: bool = True, policy: str = "order"
) -> tuple[Any, bool, str]:
    members = engines.strip().rstrip(",").split(",") if isinstance(engines, str) else engines
    return members, fallback, policy


def _metaslot_backend(
    settings: Settings,
    for_members: dict[str, Any],
    engines: Iterable[Engine | str],
    fallback: bool,
    policy: str,
) -> MetaslotBackend:
    def source(member: Engine | str) -> Engine | _UnopenedEngine:
        if isinstance(member, Engine):
            return member
        if not isinstance(member, str):
            raise TypeError(f"a member must be an engine or a spec, not {type(member).__name__}")
        resolved = resolve(member, for_members)
        inherited = {"call_timeout": settings.deadline.seconds} if settings.deadline else {}
        return _UnopenedEngine(replace(resolved, options=inherited | resolved.options))

    if isinstance(engines, str | Engine):
        raise TypeError("engines must be a list of engines or specs, not a single one")
    if not (sources := [source(member) for member in engines]):
        raise InvalidInput("a metaslot needs at least one engine")
    policy = one_of(policy, tuple(POLICIES), "policy")
    return MetaslotBackend(sources, of_type(fallback, bool, "fallback"), policy, settings)


def _take_settings(options: dict[str, Any], cooperative: bool = True) -> Settings:
    """Take out the options that every engine has."""
    allow_weak = as_flag("allow_weak", options.pop("allow_weak", False))
    allowed, denied = options.pop("allow_mechanisms", None), options.pop("deny_mechanisms", None)
    restrictions = Restrictions(
        allow_weak,
        None if allowed is None else parse_list("allow_mechanisms", allowed),
        () if denied is None else parse_list("deny_mechanisms", denied),
    )
    observer = _take_callback(options, "on_event")
    deadline = deadline_of(options.pop("call_timeout", None), cooperative)
    return Settings(restrictions, deadline, observer)


def _take_callback(options: dict[str, Any], name: str) -> Callable[[Any], Any] | None:
    callback: Callable[[Any], Any] | None = options.pop(name, None)
    if callback is not None and (not callable(callback) or inspect.iscoroutinefunction(callback)):
        raise TypeError(f"{name} must be a plain function, not {type(callback).__name__}")
    return callback
