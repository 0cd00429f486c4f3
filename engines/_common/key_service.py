"""What the engines of key services have in common. Such a service stores every key, by name."""

import re
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey

Json = dict[str, Any]

URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.-]+)*", re.A | re.I)
"""A server's address. It has no user or query, which could put a secret in the engine's name."""

_ENCODED = "cf-label-"


@dataclass(frozen=True)
class Naming:
    """Turns labels into a service's names. A label that is no such name is stored in hex."""

    allowed: re.Pattern[str]

    def name_of(self, label: str) -> str:
        if self.allowed.fullmatch(label) and not label.startswith(_ENCODED):
            return label
        return _ENCODED + label.encode().hex()

    def label_of(self, name: str) -> str | None:
        """Return the label that has this name, if there is one."""
        label = name
        with suppress(ValueError):
            if name.startswith(_ENCODED):
                label = bytes.fromhex(name.removeprefix(_ENCODED)).decode()
        return label if self.name_of(label) == name else None


class ServiceKey(ProviderKey):
    def is_same_as(self, other: ProviderKey) -> bool:
        return self.options.id == other.options.id

    @cached_property
    def on_host(self) -> cf.PublicKey:
        """The public half, on the software engine."""
        public: cf.PublicKey = cf.open("software", allow_weak=True).import_key(self.public)
        return public


class ServiceProvider(Provider):
    holds_keys = stores_keys = cooperative = True

    extra: ClassVar[str]
    """The optional extra that installs the package `dependency`."""
    dependency: ClassVar[str]
    max_random_bytes: ClassVar[int]
    """The most that `draw` gives in one request."""

    def __init__(self) -> None:
        if reason := self.why_unavailable():
            raise cf.EngineUnavailable(reason)

    @classmethod
    def why_unavailable(cls) -> str | None:
        missing = f"{cls.dependency} is missing; install cryptoframe[{cls.extra}]"
        return None if find_spec(cls.dependency) else missing

    def ping(self) -> None:
        with suppress(cf.PermissionDenied):  # only a working service that knows us says that
            super().ping()

    def random(self, size: int) -> bytes:
        step = self.max_random_bytes
        return b"".join(self.draw(min(step, size - done)) for done in range(0, size, step))

    @abstractmethod
    def draw(self, size: int) -> bytes:
        """Return random bytes from one request."""


def check_options(spec: cf.KeySpec, options: KeyOptions, usage: frozenset[str]) -> None:
    """Refuse a new key's options unless the service can keep them. It gives the key `usage`."""
    if not options.persistent:
        hint = "pass persistent=True"
        raise cf.Unsupported("the service stores every key", hint=hint, needs="persistent")
    if not options.any_id:
        raise cf.Unsupported("the service chooses each key's id", hint="give a label alone")
    if options.wrappable:
        raise cf.Unsupported("the service cannot wrap its keys", hint="leave wrappable out")
    asked = options.usage or usage
    if unwanted := " or ".join(sorted(usage - asked)):
        raise cf.Unsupported(
            f"the service cannot record that this {spec} key may not {unwanted}",
            hint="leave usage out, and forbid that in a policy",
            needs="usage",
        )
    if (missing := " or ".join(sorted(asked - usage))) and not options.any_usage:
        given = " and ".join(sorted(usage))
        problem = f"the service's {spec} keys that {given} do not {missing}"
        raise cf.Unsupported(problem, needs="usage")
