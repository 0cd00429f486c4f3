"""Making, finding and destroying keys, and closing the engine."""

from __future__ import annotations

import array
import copy
import pickle
import re
import secrets
from functools import partial
from typing import Any

import pytest

import cryptoframe as cf

from ._base import FEATURES, ContractBase, exercise_all, makes_keys, new_label, refused
from ._cases import MESSAGE, SPECS, case_id, import_sample, new_material, sample


class LifecycleContract(ContractBase):
    def test_supports_what_is_required(self, engine: cf.Engine) -> None:
        assert self.required, "list what the engine must support, or it could pass by refusing all"
        assert set(self.required_features) <= set(FEATURES)
        for spec, mechanism, *operation in self.required:
            assert engine.supports(spec, mechanism, operation=next(iter(operation), None))
        for spec in dict.fromkeys(entry[0] for entry in self.required):
            assert self._get_key(engine, spec), f"provision a key of {spec} for the suite"

    @pytest.mark.parametrize("spec", SPECS, ids=case_id)
    def test_generates_what_was_asked_for(
        self, engine: cf.Engine, reference: cf.Engine, spec: Any
    ) -> None:
        generate = partial(self._create_key, engine.generate_key, spec)
        kept = self._made_if_supported(engine, spec, "generate", generate)
        assert (kept.spec, kept.engine, kept.extractable) == (spec, engine, False)
        assert kept.persistent or kept.label is None
        with pytest.raises(cf.PermissionDenied):
            kept.export()
        try:
            free = generate(extractable=True)
        except cf.Unsupported:
            assert engine.holds_keys, "only an engine that holds its keys may keep them all"
            return
        assert kept.id != free.id
        if isinstance(free, cf.SecretKey):
            assert len(free.export()) * 8 == spec.bits
        else:
            exported = reference.import_key(free.export())
            assert exported.spec == spec
            assert exported.public_key().der() == free.public_key().der() != kept.public_key().der()

    @pytest.mark.parametrize("spec", SPECS, ids=case_id)
    def test_imports_and_exports_the_same_key(
        self, engine: cf.Engine, reference: cf.Engine, spec: Any
    ) -> None:
        load = partial(self._create_key, import_sample, engine, spec)
        kept = self._made_if_supported(engine, spec, "import", load)
        key, expected = load(extractable=True), import_sample(reference, spec, extractable=True)
        assert (type(key), key.spec, key.export()) == (type(expected), spec, expected.export())
        with pytest.raises(cf.PermissionDenied):
            kept.export()
        if isinstance(key, cf.SecretKey):
            assert sample(spec).hex() not in repr(key)
        else:
            public = self._create_key(engine.import_key, expected.public_key().pem())
            assert isinstance(public, cf.PublicKey)
            assert public.der() == key.public_key().der()

    def test_finds_keys_by_label_and_id(self, engine: cf.Engine) -> None:
        label = f"clé {secrets.token_hex(4)}"
        with pytest.raises(cf.KeyNotFound, match=re.escape(engine.name)):
            engine.find_key(label=label)
        spec = self.required[0][0]
        made = makes_keys(engine, spec)
        key = self._new_key(engine, label=label) if made else self._get_key(engine, spec)
        names = [{"label": key.label, "id": key.id}]
        names += [{"label": key.label}, {"id": key.id}] if made else []
        for name in names:
            found = engine.find_key(**name)
            assert (type(found), found.spec, found.id) == (type(key), key.spec, key.id)
            self.check(key, self.use(found))
        assert (key.label, key.id) in [(each.label, each.id) for each in engine.keys()]
        if made and not key.persistent:
            twin = self._new_key(engine, label=label)
            with pytest.raises(cf.AmbiguousKey):
                engine.find_key(label=label)
            assert engine.find_key(label=label, id=twin.id).id == twin.id

    def test_a_destroyed_key_is_gone(self, engine: cf.Engine) -> None:
        if not makes_keys(engine, self.required[0][0]):
            refused(lambda: self._new_key(engine))
        key = self._new_key(engine, label=new_label())
        found = engine.find_key(id=key.id)
        uses = [key.destroy, lambda: self.use(key), lambda: self.use(found)]
        if isinstance(key, cf.PrivateKey):
            uses += [key.public_key, key.public_key().pem]
        key.destroy()
        with pytest.raises(cf.KeyNotFound):
            engine.find_key(id=key.id)
        # Another key takes its names. The very same key, imported again, may rightly be found.
        material = new_material(key.spec)
        try:
            self._new_key(engine, material=material, label=key.label, id=key.id)
        except cf.Unsupported:  # the engine chooses its ids itself
            self._new_key(engine, material=material, label=key.label)
        for use in uses:
            with pytest.raises(cf.KeyNotFound):
                use()

    def test_persistent_keys_persist_or_are_refused(self, engine_spec: str) -> None:
        label, key = new_label(), None
        with cf.open(engine_spec, allow_weak=True) as engine:
            with self._allow_refusal("persistent"):
                key = self._new_key(engine, label=label, persistent=True)
            if key is None:
                assert label not in [each.label for each in engine.keys()]
                return
            output = self.use(key)
            if (temporary := self._new_key(engine, label=f"{label} for now")).persistent:
                temporary.destroy()  # the engine has no other kind
        with cf.open(engine_spec, allow_weak=True) as engine:
            found = engine.find_key(label=label)
            assert found.id == key.id
            self.check(found, output)
            with pytest.raises(cf.KeyExists):
                self._new_key(engine, persistent=True, label=label)
            with pytest.raises((cf.KeyExists, cf.Unsupported)):
                self._new_key(engine, persistent=True, id=key.id)
            found.destroy()
            assert not [each for each in engine.keys() if (each.label or "").startswith(label)]

    def test_each_required_kind_of_key_works_once_stored(
        self, engine_spec: str, reference: cf.Engine
    ) -> None:
        with self._allow_refusal("persistent"):
            with cf.open(engine_spec, allow_weak=True) as engine:
                stored = {
                    spec: self._checkable_key(engine, spec, persistent=True).id
                    for spec in self._required_specs()
                }
            with cf.open(engine_spec, allow_weak=True) as engine:
                for spec, id in stored.items():
                    key = engine.find_key(id=id)
                    assert (key.spec, key.persistent) == (spec, True)
                    exercise_all(reference, key)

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
            key = self._get_key(engine, cf.RSA(2048))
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
