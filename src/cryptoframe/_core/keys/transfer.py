"""Moving keys without showing their values, and confirming that the right key arrived."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from ..._algorithms import family_of, spec_of
from ..._algorithms.aes import AES, BLOCK_BYTES, CBC, CTR, GCM, GCM_NONCE_BYTES, KWP, wrap_mechanism
from ..._algorithms.base import KeySpec, Mechanism, SecretKeySpec
from ..._algorithms.rsa import RSA
from ..._errors import (
    DecryptionFailed,
    Error,
    InvalidInput,
    InvalidSignature,
    KeyExists,
    PermissionDenied,
    Unsupported,
)
from ...provider import KeyOptions, Request
from .. import operations as ops
from ..backends.interface import AnyBackend
from ..key_state import KeyState, KeyTemplate, Material

_TRANSPORT_PAIR, _TRANSPORT_SECRET, _SAMPLE = RSA(3072), AES(256), AES(8 * BLOCK_BYTES)
_WRAP, _UNWRAP = frozenset({"wrap"}), frozenset({"unwrap"})

_Make = Callable[[KeyTemplate], KeyState]
_Use = Callable[[AnyBackend, KeyState], bytes]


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
    """Make a key that no search finds, and that is destroyed at the end of the `with` block."""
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
        if wrap_mechanism(spec) and mechanism != KWP():  # Tokens would lengthen it with zeros.
            problem = f"RFC 3394 wraps keys of 128 bits or more in steps of 64, not {spec}"
            raise InvalidInput(problem, hint="use the mechanism KWP()")
    elif not isinstance(spec, SecretKeySpec):
        raise Unsupported(f"RSA wraps secret keys only, not {spec}", hint="wrap it with an AES key")
    elif spec.bits > 8 * limit:
        raise InvalidInput(f"{spec} is too long for {wrapping.spec} to wrap")


class Comparison:
    """Tests whether other keys equal one key by using them, since their values cannot be read."""

    def __init__(self, backend: AnyBackend, key: KeyState) -> None:
        self._key = key
        self._own_output = cache(lambda use: _output(use, backend, key))
        data, block = os.urandom(BLOCK_BYTES), os.urandom(BLOCK_BYTES)
        self._gcm, cbc = GCM(nonce=block[:GCM_NONCE_BYTES]), CBC(block, padding=False)
        self._uses: list[_Use] = [
            partial(_run, ops.ENCRYPT, self._gcm, data),
            partial(_run, ops.ENCRYPT, cbc, data),
            partial(_run, ops.DECRYPT, cbc, data),
            partial(_run, ops.DECRYPT, CTR(block), data),
            partial(_run, ops.SIGN, None, data),
            partial(_wrap_value, data),
        ]
        if key.family.secret:  # Use it now, as its engine may be away at the comparison.
            any(map(self._own_output, self._uses))

    def matches(self, backend: AnyBackend, other: KeyState) -> bool | None:
        """Return whether `other` is the same key, or None if no use of the two can tell."""
        key = self._key
        if other.spec != key.spec:
            return False
        if not key.family.secret:
            return other.public == key.public if key.public and other.public else None
        for use in self._uses:
            if (own := self._own_output(use)) and (theirs := _output(use, backend, other)):
                return own == theirs
        # The other key may be able only to undo what this one does, which checks its value too.
        decrypt = partial(_run, ops.DECRYPT, self._gcm)
        for use, undo in (self._uses[0], decrypt), (self._uses[-1], partial(_unwrap_value, None)):
            try:
                if (own := self._own_output(use)) and _output(partial(undo, own), backend, other):
                    return True
            except DecryptionFailed:
                return False
        return None


def halves_match(backend: AnyBackend, key: KeyState) -> bool:
    """Use a private key once, and check the result with its public half."""
    data = os.urandom(BLOCK_BYTES)

    def mechanism_for(private: ops.AnyOperation, public: ops.AnyOperation) -> Mechanism | None:
        return common_mechanism((backend, private, key), (backend, public, key))

    try:
        if "sign" in key.usage:
            mechanism = mechanism_for(ops.SIGN, ops.VERIFY)
            signature = _run(ops.TRIAL_SIGN, mechanism, data, backend, key)
            backend.route(ops.VERIFY, key, mechanism).run((signature, data), mechanism)
            return True
        if "exchange" in key.usage:
            secret, ephemeral = key.family.ephemeral_exchange(key.public)
            return backend.route(ops.EXCHANGE, key, None).run(ephemeral, None) == secret
        if "decapsulate" in key.usage:
            secret, ciphertext = backend.route(ops.ENCAPSULATE, key, None).run(None, None)
            return backend.route(ops.DECAPSULATE, key, None).run(ciphertext, None) == secret
        if "decrypt" in key.usage:
            oaep = mechanism_for(ops.DECRYPT, ops.ENCRYPT)
            ciphertext = _run(ops.ENCRYPT, oaep, data, backend, key)
            return _run(ops.DECRYPT, oaep, ciphertext, backend, key) == data
        oaep = mechanism_for(ops.UNWRAP, ops.WRAP)
        with temporary_key(backend, _SAMPLE, beside=key, wrappable=True) as sample:
            return bool(_unwrap_value(oaep, wrap(backend, key, sample, oaep), backend, key))
    except (InvalidSignature, DecryptionFailed):
        return False


def _output(use: _Use, backend: AnyBackend, key: KeyState) -> bytes | None:
    with suppress(Unsupported, PermissionDenied):
        return use(backend, key)
    return None


def _run(
    operation: ops.Operation[bytes, bytes],
    mechanism: Mechanism | None,
    data: bytes,
    backend: AnyBackend,
    key: KeyState,
) -> bytes:
    route = backend.route(operation, key, mechanism)
    return route.run(data, route.mechanism_for(mechanism))


def _wrap_value(value: bytes, backend: AnyBackend, key: KeyState) -> bytes:
    backend.route(ops.WRAP, key, None)
    with temporary_key(backend, _SAMPLE, value, beside=key, extractable=True) as sample:
        return wrap(backend, key, sample)


def _unwrap_value(oaep: Mechanism | None, blob: bytes, backend: AnyBackend, key: KeyState) -> bytes:
    """Return the blob if the key unwraps it, or raise `DecryptionFailed`."""
    sample = unwrap_new(backend, key, blob, KeyTemplate.unlisted(_SAMPLE), oaep)
    with destroyed_after(backend, sample):
        return blob


@dataclass(frozen=True)
class Delivery:
    """A key and its certificates on their way to an engine. If it is killed, it can be repeated."""

    backend: AnyBackend
    template: KeyTemplate
    make: _Make
    """Makes the key on the engine, with the options of the template that it is given."""
    chain: Sequence[bytes] = ()
    original: Comparison | None = None
    """What the new key is compared with. Without this, `make` must check the key itself."""
    public_only: bool = False
    to_service: bool = False
    """A key service chooses a key's id, keeps no certificates, and has no wrappable keys."""

    def store(self, *, repeatable: bool, must_confirm: bool = False) -> KeyState:
        """Make the key and store its chain, or finish an earlier call that was cut short.

        If the same key is already there and lacks nothing, that is `KeyExists` unless the step is
        `repeatable`. A step on a token must be, because it can be killed after the key is complete.
        """
        backend, chain = self.backend, [] if self.to_service else list(self.chain)
        try:
            key = self.make(self.template)
        except KeyExists:
            if not (repeatable or chain) or not (earlier := self.stored_earlier()):
                raise
            if chain and not backend.chain(earlier):
                backend.set_chain(earlier, chain)
            elif not repeatable:
                raise
            return earlier
        with destroyed_on_error(backend, key):
            if self.original or must_confirm:
                self.confirm(key, required=must_confirm)
            if chain:
                backend.set_chain(key, chain)
        return key

    def stored_earlier(self) -> KeyState | None:
        """Return the stored key with these names and options, if it is provably this key."""
        asked = self.template.options
        found: list[KeyState] = self.backend.find(asked.label, None if asked.any_id else asked.id)
        for key in found:
            if self._is_as_asked(key) and self._is_this(key):
                key.resumed = True
                return key
        return None

    def confirm(self, key: KeyState, *, required: bool) -> None:
        """Raise if a key is not the delivered one or, where that is required, cannot be tested."""
        verdict = self._is_this(key)
        if verdict is False:
            raise Error(f"{self.backend.name} did not keep {key} as it was given")
        if verdict is None and required:
            raise Unsupported(f"{self.backend.name} cannot use {key}, and so cannot confirm it")

    def losses(self, key: KeyState | None, keeps: Callable[[str], bool] = bool) -> list[str]:
        """Say what the stored key lacks of the original.

        Given None, say what a new key would lack. `keeps` tells which uses the engine can keep.
        """
        chain, spec = list(self.chain[:1]), self.template.spec
        usage = self.template.options.usage or family_of(spec).full_usage
        has_other = chain and key and key.resumed and self.backend.chain(key)[:1] != chain
        is_sealed = self.to_service and not self.template.options.extractable
        lacks = {
            "its id": self.to_service,
            "its certificates": chain and (self.to_service or has_other),
            "its permission to be wrapped": is_sealed,
        }
        unusable = sorted(usage - (key.usage if key else set(filter(keeps, usage))))
        return [*filter(lacks.get, lacks), *(f"its usage {use!r}" for use in unusable)]

    def sample(self) -> AbstractContextManager[KeyState]:
        """Make a temporary copy of the key, which can be compared with others."""
        spec, usage = self.template.spec, self.template.options.usage
        if usage and "unwrap" in usage and family_of(spec).secret:
            usage |= {"wrap"}  # A key that may only unwrap has no output to compare.
        return destroyed_after(self.backend, self.make(KeyTemplate.unlisted(spec, usage=usage)))

    def _is_as_asked(self, stored: KeyState) -> bool:
        asked, has = self.template.options, stored.options
        usage = stored.family.full_usage if asked.usage is None else asked.usage
        protection = asked.extractable, asked.wrappable or asked.extractable
        return (
            (has.persistent, has.label) == (True, asked.label)
            and (stored.spec, stored.public_only) == (self.template.spec, self.public_only)
            and (stored.usage <= usage if asked.any_usage else stored.usage == usage)
            and (stored.public_only or protection == (has.extractable, stored.wrappable))
        )

    def _is_this(self, key: KeyState) -> bool | None:
        backend = self.backend
        verdict = self.original.matches(backend, key) if self.original else None
        with suppress(Unsupported, PermissionDenied):
            if verdict is None:
                with self.sample() as sample:
                    verdict = Comparison(backend, sample).matches(backend, key)
            if verdict and key.public and not key.public_only:
                return halves_match(backend, key)
            return verdict
        return None


class Courier(ExitStack):
    """Takes keys to an engine under an RSA key of that engine, so that the host never sees them.

    A key service has its own RSA key. Any other engine makes one that lasts for the `with` block.
    """

    def __init__(self, source: AnyBackend, target: AnyBackend) -> None:
        super().__init__()
        self._source, self._target = source, target

    def prepare(
        self, key: KeyState, options: KeyOptions, chain: list[bytes], public_only: bool
    ) -> Delivery:
        """Do the source's part of a copy, or raise why the key cannot go. Nothing is sent yet."""
        target, template = self._target, template_like(key.spec, options)
        target.require_storage(template)
        request = Request(operation="import", spec=key.spec)
        target.call(ops.describe(request), target.restrictions.check, request)
        if to_service := bool(not public_only and self._service_key):
            options = replace(template.options, any_id=True, any_usage=True, wrappable=False)
            template = replace(template, options=options)
        in_clear = options.extractable and not (self._source.holds_keys and target.holds_keys)
        if public_only or in_clear or to_service:  # A token that does not import may still unwrap.
            target.require(replace(request, options=template.options))

        def create(template: KeyTemplate) -> KeyState:
            material = key.public if public_only else self._source.export(key)
            made: KeyState = target.create(template, material)
            return made

        make = create if public_only or in_clear else self._wrapped(key)
        original = Comparison(self._source, key)
        return Delivery(target, template, make, chain, original, public_only, to_service)

    def store(self, delivery: Delivery) -> KeyState:
        return delivery.store(repeatable=self._target.holds_keys)

    def _wrapped(self, key: KeyState) -> _Make:
        """Wrap the key, and return a function that unwraps it on the target."""
        source, target, service = self._source, self._target, self._service_key
        key.require_wrappable()
        if source.holds_keys and not target.holds_keys:
            raise PermissionDenied(
                f"{key} would be in clear on {target.name}",
                hint="only a key that was made with extractable=True can be copied off a token",
                needs="extractable",
            )
        public: Any = service or self._receiver.public
        on_source = partial(temporary_key, source, beside=key)
        with on_source(spec_of(public), public, usage=_UNWRAP) as rsa:
            receiving = [] if service else [(target, ops.UNWRAP, self._receiver)]
            oaep = common_mechanism((source, ops.WRAP, rsa), *receiving)
            if key.family.secret and not service:
                blob = wrap(source, rsa, key, oaep)
                return partial(unwrap_new, target, self._receiver, blob, mechanism=oaep)
            with on_source(_TRANSPORT_SECRET, wrappable=True, usage=_WRAP) as aes:
                wrapped_aes = wrap(source, rsa, aes, oaep)
                blob = wrap(source, aes, key, KWP() if key.family.secret else None)
        if service:
            return partial(target.import_wrapped, blob=wrapped_aes + blob, oaep=oaep)

        def unwrap(template: KeyTemplate) -> KeyState:
            for_aes = KeyTemplate.unlisted(_TRANSPORT_SECRET, usage=_UNWRAP)
            aes = unwrap_new(target, self._receiver, wrapped_aes, for_aes, oaep)
            with destroyed_after(target, aes):
                return unwrap_new(target, aes, blob, template, public=key.public)

        return unwrap

    @cached_property
    def _service_key(self) -> Any:
        return self._target.ask_provider("read the wrapping key", lambda own: own.wrapping_key())

    @cached_property
    def _receiver(self) -> KeyState:
        try:
            return self.enter_context(temporary_key(self._target, _TRANSPORT_PAIR, usage=_UNWRAP))
        except Unsupported as refusal:
            problem = f"{self._target.name} does not take wrapped keys"
            raise Unsupported(
                f"{problem}, which needs a temporary key: {refusal.problem}"
            ) from None


def unwrap(
    backend: AnyBackend,
    unwrapping: KeyState,
    wrapped: ops.WrappedKey,
    mechanism: Mechanism | None = None,
) -> KeyState:
    """Unwrap a key. If a token already has this very key as it is asked for, return that one."""
    public = wrapped.public

    def make(template: KeyTemplate) -> KeyState:
        key = unwrap_new(backend, unwrapping, wrapped.blob, template, mechanism, public)
        with destroyed_on_error(backend, key):
            if public and not (key.public == public and halves_match(backend, key)):
                raise InvalidInput("public_key is not the public half of the wrapped key")
        return key

    return Delivery(backend, wrapped.template, make).store(repeatable=backend.holds_keys)


def template_like(spec: KeySpec, options: KeyOptions) -> KeyTemplate:
    """Return the template for a key's copy. A key that has no id gets one."""
    id = options.id or os.urandom(16)
    return KeyTemplate(spec, replace(options, id=id, any_id=not options.id, any_usage=False), True)
