"""Wrapping and unwrapping one key, and the temporary keys that this needs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any

from ...._algorithms.aes import KWP
from ...._algorithms.base import KeySpec, Mechanism, SecretKeySpec
from ...._errors import Error, InvalidInput, Unsupported
from ... import operations as ops
from ...aes_modes import require_key_wrap_size
from ...backends.interface import AnyBackend
from ...key_state import KeyState, KeyTemplate, Material


def wrap(
    backend: AnyBackend, wrapping: KeyState, key: KeyState, mechanism: Mechanism | None = None
) -> bytes:
    route = backend.route(ops.WRAP, wrapping, mechanism)
    mechanism = route.mechanism_for(mechanism)
    key.require_wrappable()
    _require_fit(wrapping, key.spec, mechanism)
    return route.run(key, mechanism)


def unwrap_new(
    backend: AnyBackend,
    unwrapping: KeyState,
    blob: bytes,
    template: KeyTemplate,
    mechanism: Mechanism | None = None,
    public: Any = None,
) -> KeyState:
    """Unwrap a key. The caller checks that a private key belongs to `public`."""
    route = backend.route(ops.UNWRAP, unwrapping, mechanism)
    _require_fit(unwrapping, template.spec, route.mechanism)
    backend.require_storage(template)
    return route.run(ops.WrappedKey(blob, template, public), route.mechanism_for(mechanism))


def common_mechanism(*uses: tuple[AnyBackend, ops.AnyOperation, KeyState]) -> Mechanism | None:
    """Return the first mechanism with which all these uses of a key are possible."""
    _, operation, key = uses[0]
    refusals = []
    for mechanism in key.family.mechanisms(key.spec, operation.name):
        try:
            for backend, operation, key in uses:
                backend.route(operation, key, mechanism)
            return mechanism
        except Unsupported as refusal:
            refusals.append(refusal)
    raise refusals[0]


def temporary_key(
    backend: AnyBackend,
    spec: KeySpec,
    material: Material | None = None,
    *,
    beside: KeyState | None = None,
    **options: Any,
) -> AbstractContextManager[KeyState]:
    """Make a key that no search finds, for the length of a block."""
    template = replace(KeyTemplate.unlisted(spec, **options), beside=beside)
    return destroyed_after(backend, backend.create(template, material))


@contextmanager
def destroyed_after(backend: AnyBackend, key: KeyState) -> Iterator[KeyState]:
    try:
        yield key
    finally:
        with suppress(Error):
            backend.destroy(key)


@contextmanager
def destroyed_on_error(backend: AnyBackend, key: KeyState) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with destroyed_after(backend, key):
            raise


def _require_fit(wrapping: KeyState, spec: KeySpec, mechanism: Mechanism | None) -> None:
    limit = wrapping.family.plaintext_limit(wrapping.spec, mechanism)
    if limit is None:
        if mechanism != KWP():
            require_key_wrap_size(spec)
    elif not isinstance(spec, SecretKeySpec):
        raise Unsupported(f"RSA wraps secret keys only, not {spec}", hint="wrap it with an AES key")
    elif spec.bits > 8 * limit:
        raise InvalidInput(f"{spec} is too long for {wrapping.spec} to wrap")
