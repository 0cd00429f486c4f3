"""Threads, bulk and async calls, and `fork`."""

from __future__ import annotations

import asyncio
import multiprocessing
from collections.abc import Awaitable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import cryptoframe as cf

from ._base import (
    ContractBase,
    Refused,
    counterpart,
    exercise_all,
    public_half,
    refused,
    supported_uses,
)
from ._cases import (
    MESSAGE,
    PAIR_SPECS,
    case_id,
    flipped,
    import_sample,
    one_of_each_family,
    operations,
)

_MESSAGES = [bytes(size) for size in range(20)]
_SIGNERS = one_of_each_family(spec for spec in PAIR_SPECS if "sign" in operations(spec))
_CHILD_SECONDS = 120


class ConcurrencyContract(ContractBase):
    def test_threads_share_a_key_and_are_all_counted(self, engine: cf.Engine, any_key: Any) -> None:
        messages = [number.to_bytes(16) for number in range(200)]
        with ThreadPoolExecutor(16) as threads:
            outputs = list(threads.map(lambda data: self.use(any_key, data), messages))
        rows = engine.stats()
        assert sum(row["count"] for row in rows) == 200
        assert all(row["seconds"] > 0 and not row["errors"] for row in rows)
        assert isinstance(engine, cf.Metaslot) or [row["engine"] for row in rows] == [engine.name]
        for message, output in zip(messages, outputs, strict=True):
            self.check(any_key, output, message)

    def test_signs_many_in_order(self, any_key: Any) -> None:
        if not isinstance(any_key, cf.PrivateKey):
            raise Refused
        signatures = any_key.sign_many(_MESSAGES, self.required[0][1])
        for message, signature in zip(_MESSAGES, signatures, strict=True):
            self.check(any_key, signature, message)

    def test_threads_share_each_required_kind_of_key(
        self, engine: cf.Engine, reference: cf.Engine
    ) -> None:
        keys = [self._get_key(engine, spec) for spec in self._required_specs()]
        with ThreadPoolExecutor(8) as threads:
            calls = [threads.submit(exercise_all, reference, k) for k in keys for _ in range(8)]
        for call in calls:
            call.result()

    @pytest.mark.parametrize("spec", _SIGNERS, ids=case_id)
    def test_verifies_many_and_names_the_bad_ones(
        self, engine: cf.Engine, reference: cf.Engine, spec: Any
    ) -> None:
        mechanism = supported_uses(engine, spec).get("sign")
        key = self._key_for(engine, spec, mechanism, "verify")
        signer = key
        if engine.supports(spec, operation="import"):
            signer = import_sample(reference, spec)
        pairs = list(zip(signer.sign_many(_MESSAGES, mechanism), _MESSAGES, strict=True))
        assert key.public_key().verify_many(iter(pairs), mechanism) is None
        pairs[0] = flipped(pairs[0][0]), pairs[0][1]
        pairs[9] = pairs[9][0], MESSAGE
        pairs[19] = b"", pairs[19][1]
        with pytest.raises(cf.InvalidSignature) as failure:
            key.public_key().verify_many(pairs, mechanism)
        assert list(failure.value.indexes) == [0, 9, 19]

    def test_async_signatures(self, engine: cf.Engine, any_key: Any) -> None:
        if not isinstance(any_key, cf.PrivateKey):
            raise Refused
        mechanism = self.required[0][1]
        signatures = _gather(any_key.sign_async(each, mechanism) for each in _MESSAGES)
        for message, signature in zip(_MESSAGES, signatures, strict=True):
            self.check(any_key, signature, message)
        verify = any_key.public_key().verify_async
        if not engine.supports(any_key.spec, mechanism, operation="verify"):
            refused(lambda: _gather([verify(signatures[0], MESSAGE, mechanism)]))
        assert _gather([verify(signatures[0], _MESSAGES[0], mechanism)]) == [None]
        with pytest.raises(cf.InvalidSignature):
            _gather([verify(signatures[0], MESSAGE, mechanism)])

    @pytest.mark.parametrize("spec", [cf.RSA(2048), cf.AES(256)], ids=case_id)
    def test_async_encryption(self, engine: cf.Engine, reference: cf.Engine, spec: Any) -> None:
        mechanism = supported_uses(engine, spec).get("decrypt")
        key = self._key_for(engine, spec, mechanism, "decrypt")
        encrypter = public_half(key)
        if not engine.supports(spec, mechanism, operation="encrypt"):
            encrypter = counterpart(reference, key)
        ciphertexts = _gather(encrypter.encrypt_async(each, mechanism) for each in _MESSAGES)
        ciphertexts.insert(10, flipped(ciphertexts[0]))  # it must not fail its neighbours
        plaintexts = _gather(
            (key.decrypt_async(each, mechanism) for each in ciphertexts), return_exceptions=True
        )
        assert isinstance(plaintexts.pop(10), cf.DecryptionFailed)
        assert plaintexts == _MESSAGES

    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_each_required_kind_of_key_survives_fork(
        self, engine: cf.Engine, reference: cf.Engine
    ) -> None:
        if "fork" not in self.required_features:  # an engine that cannot might hang
            raise Refused
        # A token's session keys do not reach a child process.
        options = {"persistent": True} if engine.holds_keys else {}
        keys = [self._checkable_key(engine, spec, **options) for spec in self._required_specs()]

        def use_all() -> None:
            for key in keys:
                exercise_all(reference, key)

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
