"""The suite's fixtures, and the helpers with which a case gets keys and checks refusals."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any, ClassVar, NoReturn

import pytest

import cryptoframe as cf

from ._cases import MESSAGE, SPECS, import_sample, is_secret, operations, wrapping_usage

FEATURES = ("persistent", "usage", "rename", "certificates", "wrap_private", "copy", "fork")

# One call of each operation, for checking that it is refused. The data does not matter.
_ATTEMPTS: dict[str, Callable[[Any, Any], object]] = {
    "sign": lambda key, mechanism: key.sign(b"", mechanism),
    "sign_digest": lambda key, mechanism: key.sign_digest(bytes(32), mechanism),
    "verify": lambda key, mechanism: public_half(key).verify(b"", b"", mechanism),
    "encrypt": lambda key, mechanism: public_half(key).encrypt(bytes(16), mechanism),
    "encryptor": lambda key, mechanism: key.encryptor(mechanism),
    "decrypt": lambda key, mechanism: key.decrypt(bytes(256), mechanism),
    "exchange": lambda key, _: key.exchange(key.public_key()),
    "encapsulate": lambda key, _: key.public_key().encapsulate(),
    "decapsulate": lambda key, _: key.decapsulate(b""),
    "wrap": lambda key, _: key.wrap(key),
    "unwrap": lambda key, mechanism: key.unwrap(bytes(256), cf.AES(256), mechanism),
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

    def __init_subclass__(cls) -> None:
        for name, case in vars(cls).copy().items():
            if name.startswith("test_") and cls.__module__.startswith(__package__):
                setattr(cls, name, _passing_if_refused(case))

    @pytest.fixture
    def engine(self, engine_spec: str) -> Iterator[cf.Engine]:
        with cf.open(engine_spec, allow_weak=True) as engine:
            yield engine

    @pytest.fixture
    def reference(self) -> Iterator[cf.Engine]:
        with cf.open("software", allow_weak=True) as engine:
            yield engine

    @pytest.fixture
    def any_key(self, engine: cf.Engine) -> Any:
        return self._get_key(engine, self.required[0][0])

    def use(self, key: Any, data: Any = MESSAGE) -> bytes:
        """Sign or encrypt `data` with the first required mechanism."""
        operation = key.encrypt if isinstance(key.spec, cf.AES) else key.sign
        return bytes(operation(data, self.required[0][1]))

    def check(self, key: Any, output: bytes, data: bytes = MESSAGE) -> None:
        """Fail unless `output` is what `use` may give for `data`."""
        mechanism = self.required[0][1]
        with cf.open("software", allow_weak=True) as reference:
            other = counterpart(reference, key)
            if isinstance(key.spec, cf.AES):
                assert other.decrypt(output, mechanism) == data
            else:
                other.verify(output, data, mechanism)

    # Refusals. cryptoframe's pytest plugin counts these properties for the summary.

    @pytest.fixture(autouse=True)
    def _contract_case(self, request: pytest.FixtureRequest) -> None:
        self._case_request = request
        request.node.user_properties.append(("cryptoframe_contract", type(self).__name__))

    def _record_refusal(self) -> None:
        self._case_request.node.user_properties.append(("cryptoframe_refusal", True))

    @contextmanager
    def _allow_refusal(self, *features: str) -> Iterator[None]:
        """Let `Unsupported` end the block, unless all of these features are required."""
        try:
            yield
        except cf.Unsupported:
            if features and set(features) <= set(self.required_features):
                raise
            self._record_refusal()

    # Keys

    def _create_key(self, create: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a method that makes a key. If the key has to be stored, it is removed afterwards."""
        if not options.get("persistent"):
            try:
                return create(*arguments, **options)
            except cf.Unsupported as refusal:
                if refusal.needs != "persistent":
                    raise
        key = create(*arguments, **{"label": new_label(), **options, "persistent": True})
        self._remove_afterwards(key)
        return key

    def _remove_afterwards(self, key: cf.Key) -> None:
        engine_spec = self._case_request.getfixturevalue("engine_spec")

        def remove() -> None:
            with suppress(cf.KeyNotFound):
                try:
                    key.destroy()
                except cf.Closed:
                    with cf.open(engine_spec, allow_weak=True) as engine:
                        engine.find_key(id=key.id).destroy()

        self._case_request.node.addfinalizer(remove)

    def _new_key(
        self, engine: cf.Engine, spec: Any = None, material: Any = None, **options: Any
    ) -> Any:
        """Import or generate a key, by default of the first required spec."""
        spec = spec or self.required[0][0]
        if engine.supports(spec, operation="import"):
            with refusal_learned(engine, spec, "import"):
                return self._create_key(import_sample, engine, spec, material, **options)
        return self._create_key(engine.generate_key, spec, **options)

    def _checkable_key(self, engine: cf.Engine, spec: Any = None, **options: Any) -> Any:
        """Make a key. A secret key is extractable if possible, so that its work can be checked."""
        create = partial(self._new_key, engine, spec, **options)
        if is_secret(spec or self.required[0][0]):
            with suppress(cf.Unsupported, cf.PermissionDenied):
                return create(extractable=True)
        return create()

    def _get_key(self, engine: cf.Engine, spec: cf.KeySpec, **options: Any) -> Any:
        """Return a new or existing key of the spec, or None. The case must not change the key."""
        if engine.supports(spec, operation="import"):
            with refusal_learned(engine, spec, "import"):
                return self._checkable_key(engine, spec, **options)
        held = [k for k in engine.keys() if k.spec == spec and not isinstance(k, cf.PublicKey)]
        held = [key for key in held if key.usage >= options.get("usage", set())]
        if engine.supports(spec, operation="generate"):
            provided = (key for key in held if (key.label or "").startswith("contract sample"))
            with refusal_learned(engine, spec, "generate"):
                return next(provided, None) or self._checkable_key(engine, spec, **options)
        return next(iter(held), None)

    def _made_if_supported(
        self, engine: cf.Engine, spec: cf.KeySpec, operation: str, make: Callable[[], Any]
    ) -> Any:
        """Return the key that `make` gives, or check that it is refused and end the case."""
        if engine.supports(spec, operation=operation):
            with refusal_learned(engine, spec, operation):
                return make()
        return refused(make)

    def _key_for(self, engine: cf.Engine, spec: cf.KeySpec, mechanism: Any, operation: str) -> Any:
        """Return a key to test the operation with, or check that it is refused and end the case."""
        options = {"usage": wrapping_usage(spec)} if operation in ("wrap", "unwrap") else {}
        get_key = partial(self._get_key, engine, spec, **options)
        if engine.supports(spec, mechanism, operation=operation) and (key := get_key()):
            return key
        generate = partial(self._create_key, engine.generate_key, spec, **options)
        return refused(lambda: _ATTEMPTS[operation](get_key() or generate(), mechanism))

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
            self._record_refusal()

    return run


def refused(call: Callable[[], object]) -> NoReturn:
    """Check that the call raises `Unsupported`, and end the case."""
    with pytest.raises(cf.Unsupported):
        call()
    raise Refused


def public_half(key: Any) -> Any:
    return key.public_key() if isinstance(key, cf.PrivateKey) else key


@contextmanager
def refusal_learned(engine: cf.Engine, spec: cf.KeySpec, operation: str) -> Iterator[None]:
    """Let `Unsupported` end the block, if `supports` says no from then on.

    A token without session keys cannot find out beforehand, as it would have to store a key.
    """
    try:
        yield
    except cf.Unsupported:
        if engine.supports(spec, operation=operation):
            raise


def makes_keys(engine: cf.Engine, spec: cf.KeySpec) -> bool:
    return any(engine.supports(spec, operation=way) for way in ("import", "generate"))


def new_label() -> str:
    return f"contract {secrets.token_hex(8)}"


def counterpart(reference: cf.Engine, key: Any, **options: Any) -> Any:
    """Return the reference engine's key for checking this one's work.

    A secret key that cannot be exported has to check itself.
    """
    if isinstance(key, cf.PrivateKey):
        return reference.import_key(key.public_key().der())
    try:
        return reference.import_secret(key.spec, key.export(), **options)
    except (cf.PermissionDenied, cf.Unsupported):
        return key


def supported_uses(engine: cf.Engine, spec: cf.KeySpec) -> dict[str, Any]:
    """Return the operations that `exercise` has and the engine supports, each with a mechanism."""
    uses: dict[str, Any] = {}
    for operation, mechanisms in operations(spec).items():
        if operation in ("verify", "encapsulate", "wrap", "unwrap"):
            continue
        for mechanism in mechanisms if is_secret(spec) or operation != "encrypt" else ():
            if engine.supports(spec, mechanism, operation=operation):
                uses[operation] = mechanism
                break
    return uses


def exercise(reference: cf.Engine, key: Any, operation: str, mechanism: Any) -> None:
    """Use a private or secret key once, and check the result on the reference engine."""
    other = counterpart(reference, key)
    match operation:
        case "sign":
            other.verify(key.sign(MESSAGE, mechanism), MESSAGE, mechanism)
        case "encrypt":
            assert other.decrypt(key.encrypt(MESSAGE, mechanism), mechanism) == MESSAGE
        case "decrypt":
            assert key.decrypt(other.encrypt(MESSAGE, mechanism), mechanism) == MESSAGE
        case "exchange":
            peer = reference.generate_key(key.spec)
            assert key.exchange(peer.public_key()) == peer.exchange(other)
        case "decapsulate":
            secret, ciphertext = other.encapsulate()
            assert key.decapsulate(ciphertext) == secret
        case _:
            pytest.fail(f"the contract suite has no check for {operation}")


def exercise_all(reference: cf.Engine, key: Any) -> None:
    for operation, mechanism in supported_uses(key.engine, key.spec).items():
        exercise(reference, key, operation, mechanism)
