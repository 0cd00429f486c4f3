"""Threads, bulk and async calls, and `fork`."""

import asyncio
import multiprocessing
from collections.abc import Awaitable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import cryptoframe as cf

from ._base import ContractBase, Refused, refused
from ._reference import counterpart, exercise_all, private_counterpart, public_half, supported_uses
from ._samples import MESSAGE, PAIR_SPECS, flipped, for_each, one_of_each_family, specs_that

_CHILD_SECONDS = 120


class ConcurrencyContract(ContractBase):
    @property
    def _messages(self) -> list[bytes]:
        return [bytes(size) for size in self.message_sizes[:20]]

    def test_threads_share_a_key_and_are_all_counted(self) -> None:
        engine, key = self.engine, self._any_key()
        messages = [number.to_bytes(16) for number in range(200)]
        with ThreadPoolExecutor(16) as threads:
            outputs = list(threads.map(lambda data: self._use(key, data), messages))
        rows = engine.stats()
        assert sum(row["count"] for row in rows) == 200
        assert all(row["seconds"] > 0 and not row["errors"] for row in rows)
        assert isinstance(engine, cf.Metaslot) or [row["engine"] for row in rows] == [engine.name]
        for message, output in zip(messages, outputs, strict=True):
            self._check(key, output, message)

    def test_threads_share_each_required_kind_of_key(self) -> None:
        keys = [self._any_key(spec) for spec in self._required_specs()]
        with ThreadPoolExecutor(8) as threads:
            calls = [threads.submit(exercise_all, key) for key in keys for _ in range(8)]
        for call in calls:
            call.result()

    @for_each("spec", one_of_each_family(specs_that("sign", PAIR_SPECS)))
    def test_verifies_many_and_names_the_bad_ones(self, spec: Any) -> None:
        mechanism = supported_uses(self.engine, spec).get("sign")
        key = self._key_for(spec, mechanism, "verify")
        signatures = private_counterpart(key).sign_many(self._messages, mechanism)
        pairs = list(zip(signatures, self._messages, strict=True))
        assert key.public_key().verify_many(iter(pairs), mechanism) is None
        pairs[0] = flipped(pairs[0][0]), pairs[0][1]
        pairs[9] = pairs[9][0], MESSAGE
        pairs[19] = b"", pairs[19][1]
        with pytest.raises(cf.InvalidSignature) as failure:
            key.public_key().verify_many(pairs, mechanism)
        assert list(failure.value.indexes) == [0, 9, 19]

    def test_bulk_and_async_signatures_come_in_order(self) -> None:
        key, mechanism = self._any_key(), self.required[0][1]
        if not isinstance(key, cf.PrivateKey):
            raise Refused
        signatures = key.sign_many(self._messages, mechanism)
        signatures += _gather(key.sign_async(each, mechanism) for each in self._messages)
        for message, signature in zip(2 * self._messages, signatures, strict=True):
            self._check(key, signature, message)
        verify = key.public_key().verify_async
        if not self._supports("verify", key.spec, mechanism):
            refused(lambda: _gather([verify(signatures[0], MESSAGE, mechanism)]))
        assert _gather([verify(signatures[0], self._messages[0], mechanism)]) == [None]
        with pytest.raises(cf.InvalidSignature):
            _gather([verify(signatures[0], MESSAGE, mechanism)])

    @for_each("spec", [cf.RSA(2048), cf.AES(256)])
    def test_async_encryption(self, spec: Any) -> None:
        mechanism = supported_uses(self.engine, spec).get("decrypt")
        key = self._key_for(spec, mechanism, "decrypt")
        encrypter = public_half(key)
        if not self._supports("encrypt", spec, mechanism):
            encrypter = counterpart(key)
        ciphertexts = _gather(encrypter.encrypt_async(each, mechanism) for each in self._messages)
        ciphertexts.insert(10, flipped(ciphertexts[0]))  # it must not fail its neighbours
        plaintexts = _gather(
            (key.decrypt_async(each, mechanism) for each in ciphertexts), return_exceptions=True
        )
        assert isinstance(plaintexts.pop(10), cf.DecryptionFailed)
        assert plaintexts == self._messages

    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_each_required_kind_of_key_survives_fork(self) -> None:
        if "fork" not in self.required_features:  # an engine that cannot might hang
            raise Refused
        # A token's session keys do not reach a child process.
        options = {"persistent": True} if self.engine.holds_keys else {}
        keys = [self._checkable_key(spec, **options) for spec in self._required_specs()]

        def use_all() -> None:
            for key in keys:
                exercise_all(key)

        use_all()
        child = multiprocessing.get_context("fork").Process(target=use_all)
        child.start()
        child.join(_CHILD_SECONDS)
        child.kill()
        assert child.exitcode == 0
        use_all()


def _gather(calls: Iterable[Awaitable[Any]], return_exceptions: bool = False) -> list[Any]:
    async def together() -> list[Any]:
        return await asyncio.gather(*calls, return_exceptions=return_exceptions)

    return asyncio.run(together())
