"""Wrapping, unwrapping and copying keys, and confirming that the right key arrived."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..._algorithms import spec_of
from ..._algorithms.aes import AES, BLOCK_BYTES, CBC, CTR, GCM, GCM_NONCE_BYTES, KWP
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
from ...provider import Request
from .. import operations as ops
from ..aes_modes import require_key_wrap_size
from ..backends.interface import AnyBackend
from ..key_state import KeyState, KeyTemplate, Material

log = logging.getLogger("cryptoframe")

_TRANSPORT_PAIR, _TRANSPORT_SECRET = RSA(3072), AES(256)

_Probe = Callable[[AnyBackend, KeyState], bytes]


def wrap(
    backend: AnyBackend, wrapping: KeyState, key: KeyState, mechanism: Mechanism | None = None
) -> bytes:
    route = backend.route(ops.WRAP, wrapping, mechanism)
    mechanism = route.mechanism_for(mechanism)
    key.require_wrappable()
    _require_fit(wrapping, key.spec, mechanism)
    return route.run(key, mechanism)


def unwrap(
    backend: AnyBackend,
    unwrapping: KeyState,
    wrapped: ops.WrappedKey,
    mechanism: Mechanism | None = None,
) -> KeyState:
    """Unwrap a key. If a token already has this very key as it is asked for, return that one."""

    def make(template: KeyTemplate) -> KeyState:
        return _unwrap_new(backend, unwrapping, replace(wrapped, template=template), mechanism)

    return store(backend, wrapped.template, make, repeatable=backend.holds_keys)


def _unwrap_new(
    backend: AnyBackend,
    unwrapping: KeyState,
    wrapped: ops.WrappedKey,
    mechanism: Mechanism | None = None,
) -> KeyState:
    route, spec = backend.route(ops.UNWRAP, unwrapping, mechanism), wrapped.template.spec
    _require_fit(unwrapping, spec, route.mechanism)
    backend.require_storage(wrapped.template)
    key = route.run(wrapped, route.mechanism_for(mechanism))
    with destroyed_on_error(backend, key):
        if wrapped.public and not (key.public == wrapped.public and _halves_match(backend, key)):
            raise InvalidInput("public_key is not the public half of the wrapped key")
    return key


def copy(source: AnyBackend, key: KeyState, target: AnyBackend, *, public_only: bool) -> KeyState:
    """Give `target` the key, with its names, usage, protection and certificates."""
    id = key.options.id
    options = replace(key.options, id=id or os.urandom(16), any_id=not id, any_usage=False)
    template = KeyTemplate(key.spec, options, named=True)
    target.require_storage(template)
    target.require_allowed("import", key.spec)
    if not public_only and (wrapping_key := target.wrapping_key()):
        return _copy_to_service(source, key, target, wrapping_key, template)

    def make(template: KeyTemplate) -> KeyState:
        if public_only:
            made = target.create(template, key.public)
        elif options.extractable and not (source.holds_keys and target.holds_keys):
            made = target.create(template, source.export(key))
        elif source.holds_keys and not target.holds_keys:
            raise PermissionDenied(
                f"{key} would be in clear on {target.name}",
                hint="only a key that was made with extractable=True can be copied off a token",
                needs="extractable",
            )
        else:
            key.require_wrappable()
            made = _transport(source, key, target, template)
        with destroyed_on_error(target, made):
            if key.family.secret and SecretComparison(source, key).matches(target, made) is False:
                raise Error(f"{target.name} did not keep {key} as it was given")
        return made

    return store(target, template, make, source.chain(key), repeatable=target.holds_keys)


def store(
    backend: AnyBackend,
    template: KeyTemplate,
    make: Callable[[KeyTemplate], KeyState],
    chain: Sequence[bytes] = (),
    *,
    repeatable: bool = False,
) -> KeyState:
    """Call `make` and store the key's chain, or finish an earlier call that was cut short.

    If the name is taken by the same key without its chain, the chain is added. If nothing is
    missing, that is `KeyExists` unless the step is `repeatable`. A step on a token must be, because
    it goes on using the token after the key is complete, and can be killed then.
    """
    try:
        key = make(template)
    except KeyExists:
        earlier = _stored_earlier(backend, template, make) if chain or repeatable else None
        if earlier is None:
            raise
        stored = backend.chain(earlier) if chain else []
        if chain and not stored:
            backend.set_chain(earlier, list(chain))
        elif not repeatable or stored[:1] != list(chain[:1]):
            raise
        earlier.resumed = True
        return earlier
    if chain:
        with destroyed_on_error(backend, key):
            backend.set_chain(key, list(chain))
    return key


def _stored_earlier(
    backend: AnyBackend, template: KeyTemplate, make: Callable[[KeyTemplate], KeyState]
) -> KeyState | None:
    """Return the stored key with the template's names and options, if it is the key of `make`."""
    asked = template.options
    found = backend.find(asked.label, None if asked.any_id else asked.id)
    if len(found := [each for each in found if each.options.persistent]) != 1:
        return None
    stored = found[0]
    usage = asked.usage or stored.family.full_usage
    protection = asked.extractable, asked.wrappable or asked.extractable
    if (
        (stored.spec, stored.options.label) != (template.spec, asked.label)
        or not (stored.usage <= usage if asked.any_usage else stored.usage == usage)
        or not (stored.public_only or protection == (stored.options.extractable, stored.wrappable))
    ):
        return None
    # A key that may only unwrap has no output to compare, so the sample must be able to wrap.
    usage = stored.usage | ({"wrap"} if stored.family.secret and "unwrap" in usage else set())
    with suppress(Unsupported):
        sample = make(KeyTemplate.unlisted(template.spec, usage=usage))
        try:
            if stored.family.secret:
                return (
                    stored if SecretComparison(backend, sample).matches(backend, stored) else None
                )
            same = (sample.public, sample.public_only) == (stored.public, stored.public_only)
            return stored if same and stored.public else None
        finally:
            _discard(backend, sample)
    return None


class SecretComparison:
    """Tests whether other secret keys have this one's value, by using both on the same data."""

    def __init__(self, backend: AnyBackend, key: KeyState) -> None:
        self._backend, self._key = backend, key
        data, block = os.urandom(BLOCK_BYTES), os.urandom(BLOCK_BYTES)
        gcm, cbc, ctr = GCM(nonce=block[:GCM_NONCE_BYTES]), CBC(block, padding=False), CTR(block)
        uses = [(ops.ENCRYPT, gcm), (ops.ENCRYPT, cbc), (ops.DECRYPT, cbc), (ops.DECRYPT, ctr)]
        self._gcm = gcm
        self._probes: list[_Probe] = [
            *(partial(_run, operation, mechanism, data) for operation, mechanism in uses),
            partial(_run, ops.SIGN, None, data),
            partial(_wrap_value, data),
        ]
        self._outputs: dict[_Probe, bytes | None] = {}
        # One output is taken now, in case this key's engine is away when it is compared.
        any(map(self._own_output, self._probes))

    def matches(self, backend: AnyBackend, other: KeyState) -> bool | None:
        """Return None if there is no operation that both keys may do."""
        if other.spec != self._key.spec:
            return False
        for probe in self._probes:
            if (own := self._own_output(probe)) and (theirs := _output(probe, backend, other)):
                return own == theirs
        # The other key may be able only to undo what this one does, which checks its value too.
        with suppress(Unsupported, PermissionDenied):
            try:
                return self._is_decrypted_by(backend, other) or self._is_unwrapped_by(
                    backend, other
                )
            except DecryptionFailed:
                return False
        return None

    def _is_decrypted_by(self, backend: AnyBackend, other: KeyState) -> bool | None:
        ciphertext = self._own_output(self._probes[0])
        decrypt = partial(_run, ops.DECRYPT, self._gcm, ciphertext or b"")
        return True if ciphertext and _output(decrypt, backend, other) else None

    def _is_unwrapped_by(self, backend: AnyBackend, other: KeyState) -> bool | None:
        if not (blob := self._own_output(self._probes[-1])):
            return None
        wrapped = ops.WrappedKey(blob, KeyTemplate.unlisted(AES(8 * BLOCK_BYTES)), None)
        _discard(backend, _unwrap_new(backend, other, wrapped))
        return True

    def _own_output(self, probe: _Probe) -> bytes | None:
        if probe not in self._outputs:
            self._outputs[probe] = _output(probe, self._backend, self._key)
        return self._outputs[probe]


def _output(probe: _Probe, backend: AnyBackend, key: KeyState) -> bytes | None:
    with suppress(Unsupported, PermissionDenied):
        return probe(backend, key)
    return None


@contextmanager
def temporary_key(
    backend: AnyBackend,
    spec: KeySpec,
    material: Material | None = None,
    *,
    beside: KeyState | None = None,
    **options: Any,
) -> Iterator[KeyState]:
    key = backend.create(replace(KeyTemplate.unlisted(spec, **options), beside=beside), material)
    try:
        yield key
    finally:
        _discard(backend, key)


@contextmanager
def destroyed_on_error(backend: AnyBackend, key: KeyState) -> Iterator[None]:
    try:
        yield
    except BaseException:
        _discard(backend, key)
        raise


def _discard(backend: AnyBackend, key: KeyState) -> None:
    with suppress(Error):
        backend.destroy(key)


def _transport(
    source: AnyBackend, key: KeyState, target: AnyBackend, template: KeyTemplate
) -> KeyState:
    """Move a key under an RSA key that the target makes, so that the host never sees it."""
    unwraps = frozenset({"unwrap"})
    with ExitStack() as stack:
        receiver = stack.enter_context(temporary_key(target, _TRANSPORT_PAIR, usage=unwraps))
        sender = stack.enter_context(
            temporary_key(source, _TRANSPORT_PAIR, receiver.public, beside=key, usage=unwraps)
        )
        oaep = _usable((source, ops.WRAP, sender), (target, ops.UNWRAP, receiver))

        def send(secret: KeyState, template: KeyTemplate) -> KeyState:
            wrapped = ops.WrappedKey(wrap(source, sender, secret, oaep), template, None)
            return _unwrap_new(target, receiver, wrapped, oaep)

        if key.family.secret:
            return send(key, template)
        wrapping = stack.enter_context(
            temporary_key(
                source, _TRANSPORT_SECRET, beside=key, wrappable=True, usage=frozenset({"wrap"})
            )
        )
        blob = wrap(source, wrapping, key)
        unwrapping = send(wrapping, KeyTemplate.unlisted(_TRANSPORT_SECRET, usage=unwraps))
        stack.callback(_discard, target, unwrapping)
        return _unwrap_new(target, unwrapping, ops.WrappedKey(blob, template, key.public))


def _copy_to_service(
    source: AnyBackend,
    key: KeyState,
    target: AnyBackend,
    wrapping_key: Material,
    template: KeyTemplate,
) -> KeyState:
    """Import a key into a service, which chooses its id and keeps no certificates.

    That is a single step, so a copy that is already there is the result of an earlier attempt.
    """
    key.require_wrappable()
    options = replace(template.options, any_id=True, any_usage=True, wrappable=False)
    template = replace(template, options=options)
    target.require(Request(operation="import", spec=key.spec, options=options))
    comparison = SecretComparison(source, key) if key.family.secret else None

    def matches(copy: KeyState) -> bool | None:
        return comparison.matches(target, copy) if comparison else copy.public == key.public

    try:
        if options.extractable and not source.holds_keys:
            made: KeyState = target.create(template, source.export(key))
        else:
            made = target.import_wrapped(template, *_wrapped_under(wrapping_key, source, key))
    except KeyExists:
        for made in target.find(options.label, None):
            if made.options.extractable == options.extractable and matches(made):
                made.resumed = True
                break
        else:
            raise
    else:
        with destroyed_on_error(target, made):
            if (comparison or key.public) and matches(made) is False:
                raise Error(f"{target.name} did not keep {key} as it was given")
    lost = {
        "its id": made.options.id != key.options.id,
        "its certificates": source.chain(key),
        "its permission to be wrapped": not made.wrappable,
        **{f"its usage {use!r}": True for use in sorted(key.usage - made.usage)},
    }
    log.warning("%s keeps %s without %s", target.name, key, ", ".join(filter(lost.get, lost)))
    return made


def _wrapped_under(
    public: Any, backend: AnyBackend, key: KeyState
) -> tuple[bytes, Mechanism | None]:
    """Return the blob that `Provider.import_wrapped` takes, and the OAEP that it was made with."""
    beside = partial(temporary_key, backend, beside=key)
    with (
        beside(spec_of(public), public, usage=frozenset({"unwrap"})) as rsa,
        beside(_TRANSPORT_SECRET, wrappable=True, usage=frozenset({"wrap"})) as aes,
    ):
        oaep = _usable((backend, ops.WRAP, rsa))
        return wrap(backend, rsa, aes, oaep) + wrap(backend, aes, key, KWP()), oaep


def _halves_match(backend: AnyBackend, key: KeyState) -> bool:
    """Use the private key once, and check the result with its public half."""
    data = os.urandom(BLOCK_BYTES)
    try:
        if "sign" in key.usage:
            mechanism = _usable((backend, ops.SIGN, key), (backend, ops.VERIFY, key))
            signature = _run(ops.TRIAL_SIGN, mechanism, data, backend, key)
            backend.route(ops.VERIFY, key, mechanism).run(signature, data, mechanism)
            return True
        if "exchange" in key.usage:
            secret, ephemeral = key.family.ephemeral_exchange(key.public)
            return backend.route(ops.EXCHANGE, key, None).run(ephemeral) == secret
        if "decapsulate" in key.usage:
            secret, ciphertext = backend.route(ops.ENCAPSULATE, key, None).run()
            return backend.route(ops.DECAPSULATE, key, None).run(ciphertext) == secret
        if "decrypt" in key.usage:
            oaep = _usable((backend, ops.DECRYPT, key), (backend, ops.ENCRYPT, key))
            ciphertext = _run(ops.ENCRYPT, oaep, data, backend, key)
            return _run(ops.DECRYPT, oaep, ciphertext, backend, key) == data
        oaep = _usable((backend, ops.UNWRAP, key), (backend, ops.WRAP, key))
        with temporary_key(backend, _TRANSPORT_SECRET, beside=key, wrappable=True) as secret_key:
            blob = wrap(backend, key, secret_key, oaep)
        wrapped = ops.WrappedKey(blob, KeyTemplate.unlisted(_TRANSPORT_SECRET), None)
        _discard(backend, _unwrap_new(backend, key, wrapped, oaep))
    except (InvalidSignature, DecryptionFailed):
        return False
    return True


_Use = tuple[AnyBackend, ops.AnyOperation, KeyState]


def _usable(*uses: _Use) -> Mechanism | None:
    """Return the first mechanism with which all these uses of a key are possible."""
    _, operation, key = uses[0]
    refusals = []
    for mechanism in key.family.mechanisms(key.spec, operation.name):
        try:
            for backend, operation, key in uses:
                backend.route(operation, key, mechanism)
        except Unsupported as refusal:
            refusals.append(refusal)
        else:
            return mechanism
    raise refusals[0]


def _run(
    operation: ops.Operation[bytes, bytes, Mechanism | None],
    mechanism: Mechanism | None,
    data: bytes,
    backend: AnyBackend,
    key: KeyState,
) -> bytes:
    route = backend.route(operation, key, mechanism)
    return route.run(data, route.mechanism_for(mechanism))


def _wrap_value(value: bytes, backend: AnyBackend, key: KeyState) -> bytes:
    backend.route(ops.WRAP, key, None)
    with temporary_key(backend, AES(8 * len(value)), value, beside=key, extractable=True) as known:
        return wrap(backend, key, known)


def _require_fit(wrapping: KeyState, spec: KeySpec, mechanism: Mechanism | None) -> None:
    limit = wrapping.family.plaintext_limit(wrapping.spec, mechanism)
    if limit is None:
        if mechanism != KWP():
            require_key_wrap_size(spec)
    elif not isinstance(spec, SecretKeySpec):
        raise Unsupported(f"RSA wraps secret keys only, not {spec}", hint="wrap it with an AES key")
    elif spec.bits > 8 * limit:
        raise InvalidInput(f"{spec} is too long for {wrapping.spec} to wrap")
