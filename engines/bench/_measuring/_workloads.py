"""Each case as a call to be timed, and the way in which another engine checks its output."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import cryptoframe as cf

from .._catalogue import INIT_ONCE, Case

_MESSAGE_BYTES = 32
_GCM_MESSAGE_LIMIT = 1 << 30
_CHECKED_UPDATES = 2
_BLOCK_BYTES = 16
_CHECKED_OF_A_BATCH = 8


@dataclass(frozen=True)
class Evidence:
    """What another engine needs to check one output. Every key in it was made for the benchmark."""

    output: bytes
    key: bytes = b""
    """The public key, or a secret key's value."""
    peer: bytes = b""
    """The other party's private key, in a key agreement."""
    updates: int = 0
    """How many the timed stream had had when it gave `tail`."""
    tail: bytes = b""
    position: int | None = None
    """Of the message in its batch."""


@dataclass(frozen=True)
class Subject:
    """A key to be timed, and what another engine can know of it. A hash has neither."""

    key: Any = None
    known: bytes | None = b""
    """None for a secret that can neither enter nor leave its engine."""


class WrongOutput(Exception):
    pass


def supported(engine: cf.Engine, case: Case) -> bool:
    return engine.supports(case.spec, case.mechanism, operation=_method(case))


def predict(engine: cf.Engine, case: Case, threads: int) -> cf.Prediction | None:
    if isinstance(case.spec, str):
        return None
    size = case.bytes or _MESSAGE_BYTES
    return engine.predict(
        case.spec, case.mechanism, operation=_method(case), size=size, threads=threads
    )


def simulators(engine: cf.Engine, case: Case, threads: int) -> dict[str, cf.Prediction]:
    """What each of a metaslot's members that simulates a device would do with all its calls."""
    predictions: dict[str, cf.Prediction] = {}
    for member in engine.engines if isinstance(engine, cf.Metaslot) else ():
        predictions |= simulators(member, case, threads)
        with suppress(cf.Error):
            if prediction := predict(member, case, threads):
                predictions[member.name] = prediction
    return predictions


def _method(case: Case) -> str:
    return "encryptor" if case.variant == INIT_ONCE else case.operation


def make_subject(engine: cf.Engine, spec: Any) -> Subject:
    """A key that is not persistent. Some engines can only generate one, others only import it."""
    if isinstance(spec, str):
        return Subject()
    if isinstance(spec, cf.AES | cf.HMACKey):
        with suppress(cf.Unsupported, cf.PermissionDenied):
            value = os.urandom(spec.bits // 8)
            return Subject(engine.import_secret(spec, value), value)
        with suppress(cf.Unsupported, cf.PermissionDenied):
            secret = engine.generate_key(spec, extractable=True)
            return Subject(secret, secret.export())
        return Subject(engine.generate_key(spec), None)
    if engine.supports(spec, operation="generate") or not engine.supports(spec, operation="import"):
        key = engine.generate_key(spec)
    else:
        with cf.open("software", allow_weak=True) as software:
            key = engine.import_key(software.generate_key(spec, extractable=True).export())
    return Subject(key, key.public_key().der())


class Workload:
    """One case on one key. Raises `Unsupported`, in the engine's own words, if it cannot be run."""

    def __init__(self, engine: cf.Engine, subject: Subject, case: Case) -> None:
        self._key = key = subject.key
        self._known_key, self._case, self._data = subject.known, case, _data(case)
        self._peer = self._known_output = b""
        data, mechanism = self._data, case.mechanism
        self._call: Callable[[], Any]
        if case.operation == "digest":
            self._call = partial(engine.digest, data, case.spec)
        elif case.operation == "exchange":
            with cf.open("software") as software:
                peer = software.generate_key(case.spec, extractable=True)
                self._peer, self._call = peer.export(), partial(key.exchange, peer.public_key())
        elif case.operation == "verify":
            self._known_output = signature = key.sign(data, mechanism)
            self._call = partial(key.public_key().verify, signature, data, mechanism)
            self._require_forgery_refused(signature)
        elif case.batch:
            messages = [_numbered(position) for position in range(case.batch)]
            self._call = partial(key.sign_many, messages, mechanism)
            key.sign_many(messages[:1], mechanism)
            return
        elif case.variant == INIT_ONCE:
            with key.encryptor(mechanism) as stream:
                pieces = [stream.update(data) for _ in range(_CHECKED_UPDATES)]
                self._known_output = b"".join(pieces) + stream.finalize()
            return
        else:
            self._call = partial(getattr(key, case.operation), data, mechanism)
        self._call()

    @contextmanager
    def caller(self) -> Iterator[Callable[[], Any]]:
        """One thread's call to be timed."""
        if self._case.variant != INIT_ONCE:
            yield self._call
            return
        stream = _EndlessStream(self._key, self._case, self._data)
        try:
            yield stream.next
        finally:
            stream.close()

    def evidence(self, calls: int, last_output: Any) -> set[Evidence]:
        """For one caller. A verification has no output, so its signature is checked instead."""
        key = self._known_key
        output: Any = last_output or b""
        if key is None:
            return set()
        if batch := self._case.batch:
            if len(output) != batch:
                raise WrongOutput(f"{batch} messages were given {len(output)} signatures")
            chosen = {0, batch - 1, *random.choices(range(batch), k=_CHECKED_OF_A_BATCH - 2)}
            return {Evidence(output[at], key, position=at) for at in chosen}
        if self._case.variant != INIT_ONCE:
            return {Evidence(self._known_output or output, key, self._peer)}
        if isinstance(self._case.mechanism, cf.GCM):
            calls = 1 + (calls - 1) % (_GCM_MESSAGE_LIMIT // len(self._data))
        return {Evidence(self._known_output, key, updates=calls, tail=output)}

    def _require_forgery_refused(self, signature: bytes) -> None:
        try:
            self._key.public_key().verify(signature, self._data + b"!", self._case.mechanism)
        except cf.InvalidSignature:
            return
        raise WrongOutput("the engine accepted a signature for another message")


class _EndlessStream:
    """Init once, then Update. GCM alone has to begin again, after each gigabyte."""

    def __init__(self, key: cf.SecretKey, case: Case, data: bytes) -> None:
        self._begin, self._data = partial(key.encryptor, case.mechanism), data
        self._stream = self._begin()
        self._updates_each = self._left = _GCM_MESSAGE_LIMIT // len(data)
        limited = isinstance(case.mechanism, cf.GCM)
        self.next = self._next_within_limit if limited else partial(self._stream.update, data)

    def _next_within_limit(self) -> bytes:
        if not self._left:
            self._stream.finalize()
            self._stream, self._left = self._begin(), self._updates_each
        self._left -= 1
        return self._stream.update(self._data)

    def close(self) -> None:
        self._stream.close()


def is_right(referee: cf.Engine, case: Case, evidence: Evidence) -> bool:
    """Raises `Unsupported` if the referee cannot tell."""
    data, spec, mechanism, output = _data(case), case.spec, case.mechanism, evidence.output
    if case.operation == "digest":
        return referee.digest(data, spec) == output
    if isinstance(spec, cf.AES):
        secret = referee.import_secret(spec, evidence.key)
        if case.variant != INIT_ONCE:
            return secret.encrypt(data, mechanism) == output
        whole = secret.encrypt(data * _CHECKED_UPDATES, mechanism) == output
        return whole and _tail_is_right(secret, mechanism, data, evidence)
    if isinstance(spec, cf.HMACKey):
        return referee.import_secret(spec, evidence.key).sign(data, mechanism) == output
    public = referee.import_key(evidence.key)
    if case.operation == "exchange":
        return bool(referee.import_key(evidence.peer).exchange(public) == output)
    message = data if evidence.position is None else _numbered(evidence.position)
    try:
        public.verify(output, message, mechanism)
    except cf.InvalidSignature:
        return False
    return True


def _tail_is_right(key: cf.SecretKey, mechanism: Any, data: bytes, evidence: Evidence) -> bool:
    """Whether the last update's output belongs at the end of its stream, give or take a block."""
    tail, end = evidence.tail, evidence.updates * len(data)
    if len(tail) < len(data) - _BLOCK_BYTES + 1:
        return False
    first_block = max(0, (end - len(tail)) // _BLOCK_BYTES - 1)
    start = first_block * _BLOCK_BYTES
    plaintext = (data * (2 + (end - start) // len(data)))[start % len(data) :][: end - start]
    if isinstance(mechanism, cf.CBC):  # each block of ciphertext is the next one's IV
        iv, rest = tail[:_BLOCK_BYTES], tail[_BLOCK_BYTES:]
        if len(tail) % _BLOCK_BYTES:
            return False
        return not rest or key.decrypt(rest, cf.CBC(iv, padding=False)) in plaintext
    is_gcm = isinstance(mechanism, cf.GCM)  # which is CTR, counting from 2
    counter = mechanism.nonce + (2).to_bytes(4) if is_gcm else mechanism.counter_block
    counter_block = (int.from_bytes(counter) + first_block).to_bytes(_BLOCK_BYTES)
    return tail in key.encrypt(plaintext, cf.CTR(counter_block))


def _numbered(position: int) -> bytes:
    """The messages of a batch differ, so that signatures out of order are noticed."""
    return position.to_bytes(_MESSAGE_BYTES)


def _data(case: Case) -> bytes:
    size = case.bytes or _MESSAGE_BYTES
    return (bytes(range(251)) * (size // 251 + 1))[:size]
