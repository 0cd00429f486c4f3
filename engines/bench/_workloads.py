"""Each case as a call to be timed, and the evidence by which its output is checked."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import cryptoframe as cf

from .._common.results import Failure
from ._cases import INIT_ONCE, Case

MESSAGE_BYTES = 32
CHECKED_UPDATES = 2
_CHECKED_IN_A_BATCH = 8
_DISTINCT_IN_A_BATCH = 256  # Signing millions, only to verify them, could take a token hours.


class TimedKey(NamedTuple):
    key: Any = None
    """The private or secret key, which has the methods that its cases name. A hash has none."""
    known: bytes | None = b""
    """The public key or the secret's value, or None if no other engine can know it."""


class Evidence(NamedTuple):
    """What another engine needs in order to check one output."""

    output: bytes
    key: bytes
    peer: bytes = b""
    """The other party's private key, in a key agreement."""
    position: int | None = None
    """The message's place in its batch."""
    expected: bytes = b""
    """The secret that was encapsulated, which `output` must equal."""
    updates: int = 0
    tail: bytes = b""
    """What the timed stream gave for the last of its `updates`."""


def make_key(engine: cf.Engine, spec: cf.KeySpec | str) -> TimedKey:
    """Make a temporary key. Some engines can only generate one, and others only import it."""
    if isinstance(spec, str):
        return TimedKey()
    if isinstance(spec, cf.AES | cf.HMACKey):
        with suppress(cf.Unsupported, cf.PermissionDenied):
            value = os.urandom(spec.bits // 8)
            return TimedKey(engine.import_secret(spec, value), value)
        with suppress(cf.Unsupported, cf.PermissionDenied):
            secret = engine.generate_key(spec, extractable=True)
            return TimedKey(secret, secret.export())
        return TimedKey(engine.generate_key(spec), None)
    key: Any
    if engine.supports(spec, operation="generate") or not engine.supports(spec, operation="import"):
        key = engine.generate_key(spec)
    else:
        with cf.open("software", allow_weak=True) as software:
            key = engine.import_key(software.generate_key(spec, extractable=True).export())
    return TimedKey(key, key.public_key().der())


def stored_key(key: cf.Key) -> TimedKey:
    """Describe one of the user's keys. A secret's value is never asked for."""
    return TimedKey(key, key.public_key().der() if isinstance(key, cf.PrivateKey) else None)


def message(case: Case, position: int | None = None) -> bytes:
    """Return the input. Those of a batch differ, so that signatures out of order are noticed."""
    if position is not None:
        return position.to_bytes(MESSAGE_BYTES)
    size = case.bytes or MESSAGE_BYTES
    return (bytes(range(251)) * (size // 251 + 1))[:size]


class Workload:
    """One case on one key. It is tried once, so that a refusal comes before the timing."""

    def __init__(self, engine: cf.Engine, timed: TimedKey, case: Case) -> None:
        self.case, self._timed = case, timed
        self._peer = self._known_output = b""
        self._data = data = message(case)
        key = timed.key
        mechanism = case.unchecked_mechanism if timed.known is None else case.mechanism
        self._call: Callable[[], object]
        if isinstance(case.spec, str):
            self._call = partial(engine.digest, data, case.spec)
        elif case.operation == "exchange":
            with cf.open("software") as software:
                peer: Any = software.generate_key(case.spec, extractable=True)
                self._peer, self._call = peer.export(), partial(key.exchange, peer.public_key())
        elif case.operation == "keygen":
            self._call = partial(engine.generate_key, case.spec)
        elif case.operation == "encaps":
            self._call = key.public_key().encapsulate
        elif case.operation == "decaps":
            self._known_output, ciphertext = _encapsulate_in_software(key)
            self._call = partial(key.decapsulate, ciphertext)
        elif case.operation == "verify" and case.batch:
            messages = [message(case, n) for n in range(min(case.batch, _DISTINCT_IN_A_BATCH))]
            pairs = list(zip(key.sign_many(messages, mechanism), messages, strict=True))
            self._known_output, verify_many = pairs[0][0], key.public_key().verify_many
            self._call = partial(verify_many, list(islice(cycle(pairs), case.batch)), mechanism)
            _require_refused(partial(verify_many, [*pairs[1:], (pairs[0][0], data)], mechanism))
        elif case.operation == "verify":
            self._known_output = signature = key.sign(data, mechanism)
            self._call = partial(key.public_key().verify, signature, data, mechanism)
            _require_refused(partial(key.public_key().verify, signature, data + b"!", mechanism))
        elif case.batch:
            messages = [message(case, position) for position in range(case.batch)]
            self._call = partial(key.sign_many, messages, mechanism)
            key.sign_many(messages[:1], mechanism)
        elif case.variant == INIT_ONCE:
            with key.encryptor(mechanism) as stream:
                pieces = [stream.update(data) for _ in range(CHECKED_UPDATES)]
                self._known_output = b"".join(pieces) + stream.finalize()
        else:
            self._call = partial(getattr(key, case.operation), data, mechanism)
        if not case.batch and case.variant != INIT_ONCE:
            self._call()

    @contextmanager
    def caller(self) -> Iterator[Callable[[], object]]:
        """Give one thread the call that it is to time."""
        if self.case.variant != INIT_ONCE:
            yield self._call
            return
        with closing(self._timed.key.encryptor(self.case.mechanism)) as stream:
            yield partial(stream.update, self._data)

    def evidence(self, calls: int, output: Any) -> set[Evidence]:
        """Describe a caller's last output. For a verification, its signature is checked."""
        case, key = self.case, self._timed.known
        if key is None:
            return set()
        if case.operation == "decaps":
            return {Evidence(output, key, expected=self._known_output)}
        if case.operation == "encaps":
            secret, ciphertext = output
            decapsulated = self._timed.key.decapsulate(ciphertext)
            return {Evidence(decapsulated, key, expected=secret), _try_key(self._timed.key, case)}
        if case.operation == "keygen":
            return {_try_key(output, case)}
        if case.operation == "verify":
            return {Evidence(self._known_output, key, position=0 if case.batch else None)}
        if case.batch:
            if len(output) != case.batch:
                raise Failure(f"{case.batch} messages were given {len(output)} signatures")
            others = random.choices(range(case.batch), k=_CHECKED_IN_A_BATCH - 2)
            return {Evidence(output[at], key, position=at) for at in (0, case.batch - 1, *others)}
        if case.variant != INIT_ONCE:
            return {Evidence(output, key, self._peer)}
        return {Evidence(self._known_output, key, updates=calls, tail=output)}


def _try_key(key: cf.PrivateKey, case: Case) -> Evidence:
    """Use a key once, to show that it works with its public half on another engine."""
    public = key.public_key().der()
    if not isinstance(key.spec, cf.MLKEM):
        return Evidence(key.sign(message(case)), public)
    secret, ciphertext = _encapsulate_in_software(key)
    return Evidence(key.decapsulate(ciphertext), public, expected=secret)


def _encapsulate_in_software(key: cf.PrivateKey) -> tuple[bytes, bytes]:
    with cf.open("software") as software:
        public: cf.PublicKey = software.import_key(key.public_key().der())
        return public.encapsulate()


def _require_refused(verify_forgery: Callable[[], object]) -> None:
    with suppress(cf.InvalidSignature):
        verify_forgery()
        raise Failure("the engine accepted a signature for another message")
