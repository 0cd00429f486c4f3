"""Opening engines. `open` and `Metaslot` share a file, because each can open the other."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ._config import registry, specs
from ._config.resolution import resolve
from ._config.specs import METASLOT, EngineSpec, as_flag
from ._core.backends.interface import EngineSettings
from ._core.backends.provider_backend import ProviderBackend
from ._core.backends.restrictions import Restrictions, parse_list
from ._core.calls.deadline import Deadline, deadline_of
from ._core.calls.events import Event
from ._core.engine import Engine
from ._errors import Error, InvalidInput, foreign_error, reworded
from ._metaslot.backend import MetaslotBackend
from ._metaslot.members import Members, Source, UnopenedEngine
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
    return _open(resolve(spec, options))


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

    @property
    def engines(self) -> tuple[Engine, ...]:
        """The members in order, without any that has been away since the metaslot was opened."""
        return tuple(member.engine for member in self._backend.members.all if member.engine)

    @property
    def _replicas(self) -> list[Engine]:
        """The members that should each have a stored key: the devices or else the key stores."""
        stores = [member for member in self.engines if member._backend.stores_keys]
        return [member for member in stores if member.holds_keys] or stores

    def ping_members(self) -> dict[str, Error | None]:
        """Ping every member.

        Returns:
            Each member's name, with the error that it gave, or None if it answered.
        """
        self._backend.require_open()
        return {member.name: member.ping() for member in self._backend.members.all}


def _open(spec: EngineSpec) -> Engine:
    options = dict(spec.options)
    ask = _take_callback(options, "ask_secret")
    if spec.kind == METASLOT:
        return _open_metaslot(spec, options, ask)
    with _naming_origin(spec):
        factory = registry.factory_of(spec.kind)
        settings = _take_settings(options, getattr(factory, "cooperative", False))
        arguments, deadline = specs.factory_arguments(spec, factory, options), settings.deadline
        if ask and "ask_secret" in inspect.signature(factory).parameters:
            arguments["ask_secret"] = deadline.excluding(ask) if deadline else ask
        provider = _construct(spec.name, partial(factory, **arguments), deadline)
    if not isinstance(provider, Provider):
        raise TypeError(f"the factory of {spec.kind} must return a Provider, not {provider!r}")
    return Engine(ProviderBackend(provider, provider.name or spec.kind, settings))


def _construct(name: str, factory: Callable[[], Provider], deadline: Deadline | None) -> Provider:
    try:
        return deadline.call(factory, lambda late: late.close()) if deadline else factory()
    except Error as error:
        raise reworded(error, f"cannot open {name}: {error}") from error.__cause__
    except TypeError:
        raise
    except Exception as error:
        failure = foreign_error(f"cannot open {name}", error)
    raise failure


def _open_metaslot(spec: EngineSpec, options: dict[str, Any], ask: object) -> Metaslot:
    with _naming_origin(spec):
        settings = _take_settings(options)
        weak = {"allow_weak": True} if settings.restrictions.allow_weak else {}
        make_backend = partial(_metaslot_backend, settings, {"ask_secret": ask, **weak})
        arguments = specs.factory_arguments(spec, make_backend, options)
    if isinstance(arguments["engines"], str):
        arguments["engines"] = arguments["engines"].strip().rstrip(",").split(",")
    # Skip `Metaslot.__init__`, which lacks options that a spec may give, such as the allow list.
    metaslot = Metaslot.__new__(Metaslot)
    Engine.__init__(metaslot, make_backend(**arguments))
    return metaslot


def _metaslot_backend(
    settings: EngineSettings,
    for_members: dict[str, Any],
    engines: Iterable[Engine | str],
    fallback: bool = True,
    policy: str = "order",
) -> MetaslotBackend:
    seconds = settings.deadline.seconds if settings.deadline else None

    def source(member: Engine | str) -> Source:
        if isinstance(member, Engine):
            return member
        if not isinstance(member, str):
            raise TypeError(f"a member must be an engine or a spec, not {type(member).__name__}")
        spec = resolve(member, for_members)
        spec = replace(spec, options={"call_timeout": seconds} | spec.options)
        with _naming_origin(spec):
            factory = spec.kind != METASLOT and registry.factory_of(spec.kind)
        holds_keys = getattr(factory, "holds_keys", False) is True
        return UnopenedEngine(spec.name, holds_keys, partial(_open, spec))

    if isinstance(engines, str | Engine):
        raise TypeError("engines must be a list of engines or specs, not a single one")
    if not (sources := [source(member) for member in engines]):
        raise InvalidInput("a metaslot needs at least one engine")
    one_of(policy, tuple(POLICIES), "policy")
    members = Members(sources, of_type(fallback, bool, "fallback"), seconds)
    return MetaslotBackend(members, policy, settings)


@contextmanager
def _naming_origin(spec: EngineSpec) -> Iterator[None]:
    """Begin the message of a mistake with its place in the configuration file, if it has one."""
    try:
        yield
    except InvalidInput as error:
        if spec.origin is None:
            raise
        raise reworded(error, f"{spec.origin}: {error}") from None


def _take_settings(options: dict[str, Any], cooperative: bool = True) -> EngineSettings:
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
    return EngineSettings(restrictions, deadline, observer)


def _take_callback(options: dict[str, Any], name: str) -> Callable[[Any], Any] | None:
    callback: Callable[[Any], Any] | None = options.pop(name, None)
    if callback is not None and (not callable(callback) or inspect.iscoroutinefunction(callback)):
        raise TypeError(f"{name} must be a plain function, not {type(callback).__name__}")
    return callback
