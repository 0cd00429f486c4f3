"""The key ring that applications hold."""

import itertools
from collections.abc import Collection, Iterable
from typing import Any, Self

from .._algorithms import family_of
from .._algorithms.base import KeySpec, Mechanism
from .._algorithms.rsa import OAEP
from .._core.engine import Engine
from .._core.keys import PrivateKey
from .._errors import InvalidInput, InvalidSignature, KeyExists, KeyNotFound, Unsupported
from .._util.arguments import Buffer, as_bytes, of_type
from . import search
from .envelope import Envelope
from .search import RingKey
from .view import View

_ENCRYPTING = frozenset({"encrypt", "decrypt", "exchange", "decapsulate"})


class KeyRing(Envelope):
    """Opens the keys of `engine` labelled `name-v1`, `name-v2` and so on, or raises `KeyNotFound`.

    The newest version is listed but not yet used. The one before it is current, and signs and
    encrypts. Older versions only verify and decrypt. A ring is safe to share between threads.

    Args:
        refresh_seconds: How soon this process follows a rotation that another has made.
        cache_seconds: How long a data key is used. With 0, each message has its own.
        mechanism: How an RSA version wraps data keys. The default is `OAEP("sha256")`.
    """

    def __init__(
        self,
        engine: Engine,
        name: str,
        *,
        refresh_seconds: float = 10,
        cache_seconds: float = 300,
        mechanism: OAEP | None = None,
    ) -> None:
        if not (refresh_seconds >= 0 and cache_seconds >= 0):
            raise InvalidInput("refresh_seconds and cache_seconds must be 0 or more")
        self.engine, self.name = of_type(engine, Engine, "engine"), of_type(name, str, "name")
        super().__init__(View(engine, name, refresh_seconds, cache_seconds), mechanism)

    @classmethod
    def create(
        cls,
        engine: Engine,
        name: str,
        spec: KeySpec,
        *,
        usage: Collection[str] | None = None,
        wrappable: bool = False,
    ) -> Self:
        """Make versions 1 and 2, as `generate_key` would. Return the ring, or raise `KeyExists`."""
        of_type(engine, Engine, "engine")
        if search.find_all(engine, of_type(name, str, "name")).keys() - {1}:
            raise KeyExists(f"{engine.name} already has a key ring named {name!r}")
        try:
            first = _generate(engine, spec, f"{name}-v1", usage, wrappable)
        except KeyExists:  # Version 1 alone is left by a call that was killed or is racing.
            first = engine.find_key(label=f"{name}-v1")
            alike = first.usage == set(usage or first.usage & family_of(spec).default_usage)
            if not alike or first.extractable or (first.spec, first.wrappable) != (spec, wrappable):
                raise
        _replicate(engine, [first, _generate(engine, spec, f"{name}-v2", usage, wrappable)])
        return cls(engine, name)

    @property
    def current(self) -> RingKey:
        """The key that signs and encrypts, which is the version before the newest."""
        return (ring := self._view.fresh()).keys[ring.current]

    @property
    def versions(self) -> dict[int, RingKey]:
        """Every version that has not been retired, by its number, oldest first."""
        return dict(self._view.recent().keys)

    def rotate(self, *, spec: KeySpec | None = None, usage: Collection[str] | None = None) -> None:
        """Add a version after the newest, which thereby becomes the current version.

        The new key is like the newest, unless you give a `spec` or a `usage`. Processes that rotate
        from the same version add only one key. `KeyExists` means that another chose the `spec`.
        """
        number = max(self._view.fresh().keys) + 1
        if max(keys := self._view.refresh().keys) == number - 1:
            newest = keys[number - 1]
            new_spec = of_type(spec or newest.spec, KeySpec, "spec")
            _replicate(self.engine, keys.values())  # An earlier rotation may have been killed.
            label, usage = f"{self.name}-v{number}", usage or _usage_like(newest, new_spec)
            try:
                _generate(self.engine, new_spec, label, usage, newest.wrappable)
            except KeyExists:
                if number not in self._view.refresh().keys:  # so it was not a rotation
                    raise
            keys = self._view.refresh().keys
        if max(keys) < number or spec not in (None, keys[max(keys)].spec):
            raise KeyExists(f"the key ring {self.name!r} has just been changed by another process")
        _replicate(self.engine, [keys[max(keys)]])

    def retire(self, version: int) -> None:
        """Destroy a version, and so lose whatever is still encrypted under it.

        Raises:
            InvalidInput: It is one of the three newest, which other processes may still be using.
            KeyNotFound: The ring has no such version.
        """
        keys = self._view.refresh(of_type(version, int, "version")).keys
        key, refusal = self._view.key(version, b""), f"cannot retire {self.name}-v{version}"
        if version in list(keys)[-search.KEPT :]:
            raise InvalidInput(f"{refusal}: the three newest may be in use", hint="rotate first")
        reached = search.scan(lambda number: keys.get(number) if number != version else None)
        if search.ends_like_a_ring(reached) and max(reached) < max(keys):
            problem = f"{refusal}: the older versions would be mistaken for the whole ring"
            raise InvalidInput(problem, hint="retire the older versions first")
        key.destroy()
        self._view.refresh()

    def sign(self, message: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Sign with the current version. The arguments and errors are those of the key's `sign`."""
        return self.current.sign(message, mechanism)

    def verify(
        self, signature: Buffer, message: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """Do as a key's `verify` does, and raise `InvalidSignature` unless some version agrees."""
        signature, refusals = as_bytes(signature, "signature"), []
        for key in self._view.likely_signers(signature[:64]):
            try:
                verifier = key.public_key() if isinstance(key, PrivateKey) else key
                return verifier.verify(signature, message, mechanism)
            except (InvalidSignature, KeyNotFound, Unsupported) as refusal:
                refusals.append(refusal)
        if all(isinstance(refusal, Unsupported) for refusal in refusals):
            raise refusals[0]
        raise InvalidSignature(f"no version of the key ring {self.name!r} made this signature")

    def jwks(self) -> dict[str, list[dict[str, str]]]:
        """Return the public keys as a JSON Web Key Set, or raise `Unsupported` if it has none."""
        if not (pairs := [key for key in self.versions.values() if isinstance(key, PrivateKey)]):
            raise Unsupported(f"the key ring {self.name!r} has secret keys, and none to publish")
        return {"keys": [pair.public_key().jwk() for pair in pairs]}


def _usage_like(key: RingKey, spec: KeySpec) -> frozenset[str] | None:
    """Return the usage that lets a key of this spec do the same jobs. None is the default."""
    wanted = key.usage | _ENCRYPTING if key.usage & _ENCRYPTING and spec != key.spec else key.usage
    family = family_of(spec)
    return None if (usage := wanted & family.full_usage) == family.default_usage else usage


def _generate(engine: Engine, spec: KeySpec, label: str, usage: Any, wrappable: bool) -> RingKey:
    for member in getattr(engine, "_replicas", ()) if wrappable else ():
        if not any(member.supports(spec, operation=use) for use in family_of(spec).full_usage):
            raise Unsupported(f"the replica {member.name} cannot use {spec} keys, so none was made")
    return engine.generate_key(spec, label=label, persistent=True, usage=usage, wrappable=wrappable)


def _replicate(engine: Engine, keys: Iterable[RingKey]) -> None:
    """Copy the wrappable keys to each replica of a metaslot that lacks them."""
    for key, member in itertools.product(keys, getattr(engine, "_replicas", ())):
        if not search.find(member, key.label) and key.wrappable:
            key.copy_to(member)
