"""Each case as a call to be timed, and the way in which another engine checks its output."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import cryptoframe as cf

from ._catalogue import INIT_ONCE, Case

_MESSAGE_BYTES = 32
_GCM_MESSAGE_LIMIT = 1 << 30
_CHECKED_UPDATES = 2


@dataclass(frozen=True)
class Evidence:
    """What another engine needs to check one output. Every key in it was made for the benchmark."""

    output: bytes
    key: bytes = b""
    """The public key, or a secret key's value."""
    peer: bytes = b""
    """The other party's private key, in a key agreement."""
    pieces: int = 1


class WrongOutput(Exception):
    pass


def supported(engine: cf.Engine, case: Case) -> bool:
    operation = "encryptor" if case.variant == INIT_ONCE else case.operation
    return engine.supports(case.spec, case.mechanism, operation=operation)


def make_key(engine: cf.Engine, spec: Any) -> Any:
    """A key that is not persistent. Some engines can only generate one, others only import it."""
    if isinstance(spec, str):
        return None
    secret = isinstance(spec, cf.AES | cf.HMACKey)
    if engine.supports(spec, operation="generate") or not engine.supports(spec, operation="import"):
        return engine.generate_key(spec, extractable=secret)
    if secret:
        return engine.import_secret(spec, os.urandom(spec.bits // 8), extractable=True)
    with cf.open("software", allow_weak=True) as software:
        return engine.import_key(software.generate_key(spec, extractable=True).export())


class Workload:
    """One case on one key. Raises `Unsupported`, in the engine's own words, if it cannot be run."""

    def __init__(self, engine: cf.Engine, key: Any, case: Case) -> None:
        self._key, self._case, self._data = key, case, _data(case)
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

    def evidence(self, last_output: bytes | None) -> Evidence:
        """A verification has no output, and a stream's last depends on all before it, so for
        those the signature and a short stream from the set-up are checked instead."""
        key = b""
        if self._key:
            secret = isinstance(self._key, cf.SecretKey)
            key = self._key.export() if secret else self._key.public_key().der()
        pieces = _CHECKED_UPDATES if self._case.variant == INIT_ONCE else 1
        return Evidence(self._known_output or last_output or b"", key, self._peer, pieces)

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
        return secret.encrypt(data * evidence.pieces, mechanism) == output
    if isinstance(spec, cf.HMACKey):
        return referee.import_secret(spec, evidence.key).sign(data, mechanism) == output
    public = referee.import_key(evidence.key)
    if case.operation == "exchange":
        return bool(referee.import_key(evidence.peer).exchange(public) == output)
    try:
        public.verify(output, data, mechanism)
    except cf.InvalidSignature:
        return False
    return True


def _data(case: Case) -> bytes:
    size = case.bytes or _MESSAGE_BYTES
    return (bytes(range(251)) * (size // 251 + 1))[:size]
