"""What every case stands on: the engine under test, keys on it, and the check of its refusals."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from typing import Any, ClassVar, NoReturn

import pytest

import cryptoframe as cf

from ._reference import counterpart, import_sample, public_half
from ._samples import MESSAGE, SPECS, is_secret, new_label

FEATURES = ("persistent", "usage", "rename", "certificates", "wrap_private", "copy", "fork")

# One call of each operation, for checking that it is refused. The data does not matter.
_ATTEMPTS: dict[str, Callable[[Any, Any], object]] = {
    "sign": lambda key, mechanism: key.sign(b"m", mechanism),
    "sign_digest": lambda key, mechanism: key.sign_digest(bytes(32), mechanism),
    "verify": lambda key, mechanism: public_half(key).verify(b"", b"m", mechanism),
    "encrypt": lambda key, mechanism: public_half(key).encrypt(bytes(16), mechanism),
    "encryptor": lambda key, mechanism: key.encryptor(mechanism),
    "decrypt": lambda key, mechanism: key.decrypt(bytes(256), mechanism),
    "exchange": lambda key, _: key.exchange(key.public_key()),
    "encapsulate": lambda key, _: key.public_key().encapsulate(),
    "decapsulate": lambda key, _: key.decapsulate(b""),
    "wrap": lambda key, mechanism: key.wrap(key, mechanism),
    "unwrap": lambda key, mechanism: key.unwrap(bytes(256), cf.AES(256), mechanism=mechanism),
}


class Refused(Exception):
    """Ends a case, which passes, because the engine rightly refuses what the case needs."""


class ContractBase:
    required: ClassVar[Sequence[tuple[Any, ...]]] = ()
    """What the engine must support: `(spec, mechanism)` or `(spec, mechanism, operation)`.

    The first entry, which must sign or be an AES mode, serves wherever any key will do.
    """
    required_features: ClassVar[Sequence[str]] = ()
    """The features that the engine must have, which `supports` cannot be asked about:
    "persistent", "usage", "rename", "certificates", "wrap_private" (of RSA and EC keys), "copy"
    and "fork". The suite forks only if that is listed."""
    message_sizes: ClassVar[range] = range(1 << 32)
    """The sizes, in bytes, of the messages that the engine signs with every mechanism."""
    imports_public_keys: ClassVar[bool] = True
    """Whether an engine that imports key pairs also imports a public key on its own."""

    def __init_subclass__(cls) -> None:
        for name, case in vars(cls).copy().items():
            if name.startswith("test_") and cls.__module__.startswith(__package__):
                setattr(cls, name, _passing_if_refused(case))

    @pytest.fixture(autouse=True)
    def _case(self, request: pytest.FixtureRequest, engine_spec: str) -> Iterator[None]:
        """Open the engine for one case, and afterwards destroy the keys that the case stored."""
        self._open = partial(cf.open, engine_spec, allow_weak=True)
        self._stored: list[cf.Key] = []
        self._properties = request.node.user_properties  # the pytest plugin counts these
        self._properties.append(("cryptoframe_contract", type(self).__name__))
        self.engine: cf.Engine = self._open()
        yield
        with self.engine as engine:
            for key in self._stored:
                with suppress(cf.KeyNotFound):
                    (key if key.engine is engine else engine.find_key(id=key.id)).destroy()

    def _reopen(self, **options: Any) -> None:
        self.engine.close()
        self.engine = self._open(**options)

    def _found_again(self, key: cf.Key) -> Any:
        """Open the engine afresh, and find a stored key on it."""
        self._reopen()
        return self.engine.find_key(id=key.id)

    def _supports(self, operation: str, spec: cf.KeySpec, mechanism: Any = None) -> bool:
        return self.engine.supports(spec, mechanism, operation=operation)

    @contextmanager
    def _allow_refusal(self, *features: str) -> Iterator[None]:
        """Let `Unsupported` end the block, unless all of these features are required."""
        try:
            yield
        except cf.Unsupported:
            if features and set(features) <= set(self.required_features):
                raise
            self._properties.append(("cryptoframe_refusal", True))

    def _use(self, key: Any, data: Any = MESSAGE) -> bytes:
        """Sign or encrypt `data` with the first required mechanism."""
        operation = key.encrypt if isinstance(key.spec, cf.AES) else key.sign
        return bytes(operation(data, self.required[0][1]))

    def _check(self, key: Any, output: bytes, data: bytes = MESSAGE) -> None:
        """Fail unless `output` is what `_use` may give for `data`."""
        if isinstance(key.spec, cf.AES):
            assert counterpart(key).decrypt(output, self.required[0][1]) == data
        else:
            counterpart(key).verify(output, data, self.required[0][1])

    def _create(self, create: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a method that makes a key. Store the key if the engine has no other kind."""
        if not options.get("persistent"):
            try:
                return create(*arguments, **options)
            except cf.Unsupported as refusal:
                if refusal.needs != "persistent":
                    raise
        key = create(*arguments, **{"label": new_label(), **options, "persistent": True})
        self._stored.append(key)
        return key

    def _made_by(self, operation: str, spec: Any, material: Any = None, **options: Any) -> Any:
        """Make a key by "import" or "generate". Return None if `supports` says that it cannot.

        A token without session keys may first say yes, and learn better when it is refused.
        """
        make = partial(import_sample, self.engine, material=material)
        try:
            if self._supports(operation, spec):
                way = make if operation == "import" else self.engine.generate_key
                return self._create(way, spec, **options)
        except cf.Unsupported:
            if self._supports(operation, spec):
                raise
        return None

    def _new_key(self, spec: Any = None, material: Any = None, **options: Any) -> Any:
        """Import or generate a key, by default of the first required spec."""
        spec = spec or self.required[0][0]
        imported = self._made_by("import", spec, material, **options)
        return imported or self._create(self.engine.generate_key, spec, **options)

    def _checkable_key(self, spec: Any = None, **options: Any) -> Any:
        """Make a key. A secret key is extractable if possible, so that its work can be checked."""
        if is_secret(spec or self.required[0][0]):
            with suppress(cf.Unsupported, cf.PermissionDenied):
                return self._new_key(spec, extractable=True, **options)
        return self._new_key(spec, **options)

    def _makes(self, spec: cf.KeySpec) -> bool:
        return self._supports("import", spec) or self._supports("generate", spec)

    def _any_key(self, spec: Any = None, **options: Any) -> Any:
        """Return a new or existing key of the spec, or None. The case must not change the key."""
        spec, usage = spec or self.required[0][0], options.get("usage", set())
        held = [] if self._supports("import", spec) else self.engine.keys()
        held = [k for k in held if k.spec == spec and k.usage >= usage]
        held = [key for key in held if not isinstance(key, cf.PublicKey)]
        try:
            if self._makes(spec):
                provided = (key for key in held if (key.label or "").startswith("contract sample"))
                return next(provided, None) or self._checkable_key(spec, **options)
        except cf.Unsupported:
            if self._makes(spec):
                raise
        return next(iter(held), None)

    def _key_for(self, spec: cf.KeySpec, mechanism: Any, *operations: str) -> Any:
        """Return a key for the operations, having checked that the unsupported ones are refused.

        If the engine supports none of them, or has no such key, the case ends.
        """
        first = operations[0]

        @cache
        def get_key() -> Any:
            if first in ("wrap", "unwrap"):
                usage = {"wrap", "unwrap"} if is_secret(spec) else {"unwrap"}
                return self._any_key(spec, usage=usage)
            key = self._any_key(spec)
            if key and len(key.usage) == 1 and first in {"decrypt", "exchange"} - key.usage:
                return self._any_key(spec, usage={first})  # each of this engine's keys has one use
            return key

        supported = [each for each in operations if self._supports(each, spec, mechanism)]
        key = get_key() if supported else None
        generate = partial(self._create, self.engine.generate_key, spec)
        for operation in (each for each in operations if not key or each not in supported):
            with pytest.raises(cf.Unsupported):
                _ATTEMPTS[operation](get_key() or generate(), mechanism)
        if not key:
            raise Refused
        return key

    def _required_specs(self) -> list[cf.KeySpec]:
        """Return the required specs that are quick to make, or else the first."""
        listed = {entry[0] for entry in self.required}
        return [spec for spec in SPECS if spec in listed] or [self.required[0][0]]


def _passing_if_refused(case: Callable[..., None]) -> Callable[..., None]:
    @wraps(case)
    def run(self: ContractBase, **arguments: Any) -> None:
        try:
            case(self, **arguments)
        except Refused:
            self._properties.append(("cryptoframe_refusal", True))

    return run


def refused(call: Callable[[], object]) -> NoReturn:
    """Check that the call raises `Unsupported`, and end the case."""
    with pytest.raises(cf.Unsupported):
        call()
    raise Refused
