"""Making, finding and destroying keys; threads, statistics and closing."""

from __future__ import annotations

import array
import copy
import pickle
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import cryptoframe as cf

from ._base import MESSAGE, Base, case_id, import_sample, key_on, sample

_SPECS = [
    cf.RSA(2048),
    cf.DSA(1024),
    cf.EC("P-256"),
    cf.EC("P-521"),
    cf.Ed25519(),
    cf.DH("ffdhe2048"),
    cf.AES(256),
    cf.HMACKey(256),
]


class LifecycleContract(Base):
    def test_supports_what_is_required(self, engine: cf.Engine) -> None:
        assert self.required, "list what the engine must support, or it could pass by refusing all"
        for spec, mechanism, *operation in self.required:
            assert engine.supports(spec, mechanism, operation=next(iter(operation), None))
            assert key_on(engine, spec), f"provision a key of {spec} for the suite"

    @pytest.mark.parametrize("spec", _SPECS, ids=case_id)
    def test_generates_what_was_asked_for(
        self, engine: cf.Engine, reference: cf.Engine, spec: Any
    ) -> None:
        if not engine.supports(spec, operation="generate"):
            with pytest.raises(cf.Unsupported):
                engine.generate_key(spec)
            return
        kept, free = engine.generate_key(spec), engine.generate_key(spec, extractable=True)
        assert (kept.spec, kept.label, kept.engine) == (spec, None, engine)
        assert kept.id != free.id
        with pytest.raises(cf.PermissionDenied):
            kept.export()
        if isinstance(free, cf.SecretKey):
            assert len(free.export()) * 8 == spec.bits
        else:
            exported = reference.import_key(free.export())
            assert exported.spec == spec
            assert exported.public_key().der() == free.public_key().der() != kept.public_key().der()

    @pytest.mark.parametrize("spec", _SPECS, ids=case_id)
    def test_imports_and_exports_the_same_key(
        self, engine: cf.Engine, reference: cf.Engine, spec: Any
    ) -> None:
        if not engine.supports(spec, operation="import"):
            with pytest.raises(cf.Unsupported):
                import_sample(engine, spec)
            return
        key, expected = (import_sample(on, spec, extractable=True) for on in (engine, reference))
        assert (type(key), key.spec, key.export()) == (type(expected), spec, expected.export())
        with pytest.raises(cf.PermissionDenied):
            import_sample(engine, spec).export()
        if isinstance(key, cf.SecretKey):
            assert sample(spec).hex() not in repr(key)
        else:
            public = engine.import_key(expected.public_key().pem())
            assert isinstance(public, cf.PublicKey)
            assert public.der() == key.public_key().der()

    def test_finds_keys_by_label_and_id(self, engine: cf.Engine) -> None:
        label = f"clé {secrets.token_hex(4)}"
        with pytest.raises(cf.KeyNotFound):
            engine.find_key(label=label)
        if (key := self._make(engine, label=label)) is None:
            key = key_on(engine, self.required[0][0])
        names = [{"label": key.label, "id": key.id}]
        names += [{"label": key.label}, {"id": key.id}] if key.label == label else []
        for name in names:
            found = engine.find_key(**name)
            assert (type(found), found.spec, found.id) == (type(key), key.spec, key.id)
            self.check(key, self.use(found))
        assert (key.label, key.id) in [(each.label, each.id) for each in engine.keys()]
        if twin := self._make(engine, label=label):
            with pytest.raises(cf.AmbiguousKey):
                engine.find_key(label=label)
            assert engine.find_key(label=label, id=twin.id).id == twin.id

    def test_a_destroyed_key_is_gone(self, engine: cf.Engine) -> None:
        if (key := self._make(engine, label=secrets.token_hex(8))) is None:
            return
        found = engine.find_key(id=key.id)
        uses = [key.destroy, lambda: self.use(key), lambda: self.use(found)]
        if isinstance(key, cf.PrivateKey):
            uses += [key.public_key, key.public_key().pem]
        key.destroy()
        with pytest.raises(cf.KeyNotFound):
            engine.find_key(id=key.id)
        self._make(engine, label=key.label, id=key.id)
        for use in uses:
            with pytest.raises(cf.KeyNotFound):
                use()

    def test_persistent_keys_persist_or_are_refused(self, engine_spec: str) -> None:
        label = f"contract {secrets.token_hex(8)}"
        with cf.open(engine_spec, allow_weak=True) as engine:
            try:
                key = self._make(engine, label=label, persistent=True)
            except cf.Unsupported:
                key = None
            if key is None:
                assert label not in [each.label for each in engine.keys()]
                return
            output = self.use(key)
            self._make(engine, label=f"{label} for now")
        with cf.open(engine_spec, allow_weak=True) as engine:
            found = engine.find_key(label=label)
            try:
                assert found.id == key.id
                self.check(found, output)
                for taken in ({"label": label}, {"id": key.id}):
                    with pytest.raises(cf.KeyExists):
                        self._make(engine, persistent=True, **taken)
            finally:
                found.destroy()
            assert not [each for each in engine.keys() if (each.label or "").startswith(label)]

    def test_weak_things_need_allow_weak(self, engine_spec: str) -> None:
        with cf.open(engine_spec) as engine:
            for spec in (cf.RSA(1024), cf.DSA(1024)):
                assert not engine.supports(spec)
                with pytest.raises(cf.Unsupported, match="allow_weak"):
                    engine.generate_key(spec)
                with pytest.raises(cf.Unsupported, match="allow_weak"):
                    import_sample(engine, spec)
            assert not engine.supports(cf.EC("P-256"), cf.ECDSA("sha1"))
            assert not engine.supports(cf.RSA(2048), cf.PKCS1v15(), operation="decrypt")
            if key := key_on(engine, cf.RSA(2048)):
                with pytest.raises(cf.Unsupported, match="allow_weak"):
                    key.sign(MESSAGE, cf.PKCS1v15("sha1"))
                with pytest.raises(cf.Unsupported, match="allow_weak"):
                    key.public_key().encrypt(MESSAGE, cf.PKCS1v15())

    def test_data_is_any_bytes_like_object(self, any_key: Any) -> None:
        for data in (bytearray(16), memoryview(MESSAGE)[:32:2], array.array("I", range(8))):
            self.check(any_key, self.use(any_key, data), bytes(data))
        for wrong in ("text", 16, None, [b"chunk"]):
            with pytest.raises(TypeError):
                self.use(any_key, wrong)

    def test_keys_refuse_pickling(self, any_key: Any) -> None:
        for duplicate in (pickle.dumps, copy.deepcopy):
            with pytest.raises(TypeError):
                duplicate(any_key)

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
        if isinstance(any_key, cf.PrivateKey):
            messages = [bytes(size) for size in range(20)]
            signatures = any_key.sign_many(messages, self.required[0][1])
            for message, signature in zip(messages, signatures, strict=True):
                self.check(any_key, signature, message)
        else:
            assert not hasattr(any_key, "sign_many")

    def test_a_closed_engine_says_so(self, engine: cf.Engine, any_key: Any) -> None:
        engine.close()
        engine.close()
        for use in (
            engine.keys,
            any_key.destroy,
            lambda: self.use(any_key),
            lambda: engine.generate_key(any_key.spec),
            lambda: engine.digest(b"", "sha256"),
        ):
            with pytest.raises(cf.Closed):
                use()

    def _make(self, engine: cf.Engine, **options: Any) -> Any:
        """A new key of the first required spec, or None if the engine makes none."""
        spec = self.required[0][0]
        if engine.supports(spec, operation="import"):
            return import_sample(engine, spec, **options)
        if engine.supports(spec, operation="generate"):
            return engine.generate_key(spec, **options)
        with pytest.raises(cf.Unsupported):
            engine.generate_key(spec, **options)
        return None
