"""The suite's fixtures, and how a case gets keys and records a refusal."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ClassVar

import pytest

import cryptoframe as cf

from ._cases import MESSAGE, SPECS, import_sample, is_secret, operations, wrapping_usage

FEATURES = ("persistent", "usage", "rename", "certificates", "wrap_private", "copy", "fork")


class ContractBase:
    required: ClassVar[Sequence[tuple[Any, ...]]] = ()
    """What the engine must support: `(spec, mechanism)` or `(spec, mechanism, operation)`.

    The first entry, which must sign or be an AES mode, serves wherever any key will do.
    """
    required_features: ClassVar[Sequence[str]] = ()
    """What else the engine may not refuse, out of the things that `supports` cannot be asked:
    "persistent", "usage", "rename", "certificates", "wrap_private" (of RSA and EC keys), "copy"
    and "fork". The suite forks only if that is listed."""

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
        """Do the first required thing with a key."""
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
    def _expect_refusal(self) -> Iterator[None]:
        with pytest.raises(cf.Unsupported):
            yield
        self._record_refusal()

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
        """As `_new_key`, but a secret key is extractable, if it may be, for `counterpart`."""
        create = partial(self._new_key, engine, spec, **options)
        if is_secret(spec or self.required[0][0]):
            with suppress(cf.Unsupported, cf.PermissionDenied):
                return create(extractable=True)
        return create()

    def _get_key(self, engine: cf.Engine, spec: cf.KeySpec, **options: Any) -> Any:
        """Return a key of the spec that the case only uses, or None if there can be none."""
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
        """Return the key that `make` gives, or None after checking that it is refused."""
        if engine.supports(spec, operation=operation):
            with refusal_learned(engine, spec, operation):
                return make()
        with self._expect_refusal():
            make()
        return None

    def _key_if_supported(
        self,
        engine: cf.Engine,
        spec: cf.KeySpec,
        mechanism: cf.Mechanism | None,
        operation: str,
        attempt: Callable[[Any], object],
    ) -> Any:
        """Return a key to test the operation with, or None after checking that it is refused."""
        options = {"usage": wrapping_usage(spec)} if operation in ("wrap", "unwrap") else {}
        get_key = partial(self._get_key, engine, spec, **options)
        if engine.supports(spec, mechanism, operation=operation) and (key := get_key()):
            return key
        with self._expect_refusal():
            attempt(get_key() or self._create_key(engine.generate_key, spec, **options))
        return None

    def _required_specs(self) -> list[cf.KeySpec]:
        """Return the required specs that are quick to make, or else the first."""
        listed = {entry[0] for entry in self.required}
        return [spec for spec in SPECS if spec in listed] or [self.required[0][0]]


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
