"""Making, finding and destroying keys, bad arguments, and closing the engine."""

import array
import copy
import pickle
import re
from contextlib import suppress
from functools import partial
from typing import Any

import pytest

import cryptoframe as cf

from ._base import FEATURES, ContractBase, refused
from ._reference import counterpart, exercise_all, import_sample, new_material, sample, software
from ._samples import MESSAGE, SPECS, for_each, new_label


class LifecycleContract(ContractBase):
    def test_supports_what_is_required(self) -> None:
        assert self.required, "list what the engine must support, or it could pass by refusing all"
        assert set(self.required_features) <= set(FEATURES)
        for spec, mechanism, *operation in self.required:
            assert self.engine.supports(spec, mechanism, operation=next(iter(operation), None))
        for spec in dict.fromkeys(entry[0] for entry in self.required):
            assert self._any_key(spec), f"provision a key of {spec} for the suite"

    @for_each("spec", SPECS)
    def test_generates_what_was_asked_for(self, spec: Any) -> None:
        generate = partial(self._create, self.engine.generate_key, spec)
        kept = self._made_by("generate", spec) or refused(generate)
        assert (kept.spec, kept.engine, kept.extractable) == (spec, self.engine, False)
        assert kept.persistent or kept.label is None
        _check_default_protection(kept)
        try:
            free = generate(extractable=True)
        except cf.Unsupported:
            assert self.engine.holds_keys, "only an engine that holds its keys may keep them all"
            return
        assert kept.id != free.id
        exported = import_sample(software(), spec, free.export())
        assert exported.spec == spec
        if isinstance(free, cf.PrivateKey):
            assert exported.public_key().der() == free.public_key().der() != kept.public_key().der()

    @for_each("spec", SPECS)
    def test_imports_and_exports_the_same_key(self, spec: Any) -> None:
        load = partial(self._create, import_sample, self.engine, spec)
        kept = self._made_by("import", spec) or refused(load)
        key, expected = load(extractable=True), import_sample(software(), spec, extractable=True)
        assert (type(key), key.spec, key.export()) == (type(expected), spec, expected.export())
        _check_default_protection(kept)
        if isinstance(key, cf.SecretKey):
            assert sample(spec).hex() not in repr(key)
        elif self.imports_public_keys:
            public = self._create(self.engine.import_key, expected.public_key().pem())
            assert isinstance(public, cf.PublicKey)
            assert public.der() == key.public_key().der()

    def test_finds_keys_by_label_and_id(self) -> None:
        engine, label = self.engine, f"clé {new_label()}"
        with pytest.raises(cf.KeyNotFound, match=re.escape(engine.name)):
            engine.find_key(label=label)
        made = self._makes(self.required[0][0])
        key = self._new_key(label=label) if made else self._any_key()
        names = [{"label": key.label, "id": key.id}]
        names += [{"label": key.label}, {"id": key.id}] if made else []
        for name in names:
            found = engine.find_key(**name)
            assert (type(found), found.spec, found.id) == (type(key), key.spec, key.id)
            self._check(key, self._use(found))
        assert (key.label, key.id) in [(each.label, each.id) for each in engine.keys()]
        if made and not key.persistent:
            twin = self._new_key(label=label)
            with pytest.raises(cf.AmbiguousKey):
                engine.find_key(label=label)
            assert engine.find_key(label=label, id=twin.id).id == twin.id

    def test_a_destroyed_key_is_gone_even_when_another_takes_its_names(self) -> None:
        if not self._makes(self.required[0][0]):
            refused(self._new_key)
        key = self._new_key(label=new_label())
        found = self.engine.find_key(id=key.id)
        uses = [key.destroy, lambda: self._use(key), lambda: self._use(found)]
        if isinstance(key, cf.PrivateKey):
            uses += [key.public_key, key.public_key().pem]
        key.destroy()
        with pytest.raises(cf.KeyNotFound):
            self.engine.find_key(id=key.id)
        self._take_the_names_of(key)
        for use in uses:
            with pytest.raises(cf.KeyNotFound):
                use()

    def test_a_key_that_another_program_replaces_never_comes_to_mean_another(self) -> None:
        first, self.engine = self.engine, self._open()
        with first, self._allow_refusal("persistent"):
            replaced = self._checkable_key(persistent=True)
            key, checker = first.find_key(id=replaced.id), counterpart(replaced)
            replaced.destroy()
            self._take_the_names_of(key)
            with suppress(cf.KeyNotFound):  # an engine may still have the old key in memory
                self._check(checker, self._use(key))

    def test_stored_keys_outlast_the_engine_and_keep_their_names(self) -> None:
        label = new_label()
        with self._allow_refusal("persistent"):
            key = self._new_key(label=label, persistent=True)
            output = self._use(key)
            if (temporary := self._new_key(label=f"{label} for now")).persistent:
                temporary.destroy()  # the engine has no other kind
            self._reopen()
            found = self.engine.find_key(label=label)
            assert found.id == key.id
            self._check(found, output)
            with pytest.raises(cf.KeyExists):
                self._new_key(persistent=True, label=label)
            with pytest.raises((cf.KeyExists, cf.Unsupported)):
                self._new_key(persistent=True, id=key.id)
            found.destroy()
        assert not [each for each in self.engine.keys() if (each.label or "").startswith(label)]

    def test_each_required_kind_of_key_works_once_stored(self) -> None:
        with self._allow_refusal("persistent"):
            keys = [self._checkable_key(spec, persistent=True) for spec in self._required_specs()]
            self._reopen()
            for key in keys:
                found = self.engine.find_key(id=key.id)
                assert (found.spec, found.persistent) == (key.spec, True)
                exercise_all(found)

    def test_weak_things_need_allow_weak(self) -> None:
        self._reopen(allow_weak=False)
        uses: list[Any] = []
        for spec in (cf.RSA(1024), cf.DSA(1024)):
            assert not self.engine.supports(spec)
            uses += [partial(self.engine.generate_key, spec)]
            uses += [partial(import_sample, self.engine, spec)]
        assert not self.engine.supports(cf.EC("P-256"), cf.ECDSA("sha1"))
        assert not self._supports("decrypt", cf.RSA(2048), cf.PKCS1v15())
        if key := self._any_key(cf.RSA(2048)):
            uses += [partial(key.sign, MESSAGE, cf.PKCS1v15("sha1"))]
        if key and "decrypt" in key.usage:
            uses += [partial(key.public_key().encrypt, MESSAGE, cf.PKCS1v15())]
        for use in uses:
            with pytest.raises(cf.Unsupported, match="allow_weak"):
                use()

    def test_data_is_any_bytes_like_object_and_a_key_is_never_copied(self) -> None:
        key = self._any_key()
        for data in (bytearray(16), memoryview(MESSAGE)[:32:2], array.array("I", range(8))):
            self._check(key, self._use(key, data), bytes(data))
        for wrong in ("text", 16, None, [b"chunk"]):
            with pytest.raises(TypeError):
                self._use(key, wrong)
        for duplicate in (pickle.dumps, copy.deepcopy):
            with pytest.raises(TypeError):
                duplicate(key)

    def test_bad_input_gives_the_librarys_errors_which_hold_no_secret(self) -> None:
        engine, secret = self.engine, b"seventeen secrets"
        for use in (
            lambda: engine.import_secret(cf.AES(128), secret),
            lambda: engine.import_key(secret),
            lambda: engine.import_key(sample(cf.EC("P-256"))[:-40], password=secret),
            lambda: engine.find_key(label="../%00?*\n\udcff" * 100),
            lambda: engine.find_key(id=b"\xff\0" * 1000),
        ):
            with pytest.raises(cf.Error) as failure:
                use()
            assert secret.decode() not in repr(failure.value)
            assert secret.hex() not in repr(failure.value)

    def test_a_closed_engine_says_so(self) -> None:
        engine, key = self.engine, self._any_key()
        self._reopen()
        engine.close()
        for use in (
            engine.keys,
            engine.ping,
            key.destroy,
            lambda: self._use(key),
            lambda: engine.generate_key(key.spec),
            lambda: engine.digest(b"", "sha256"),
        ):
            with pytest.raises(cf.Closed):
                use()

    def _take_the_names_of(self, key: cf.Key) -> None:
        """Make another key with its names. The very same key, imported again, may be found."""
        make = partial(self._new_key, None, new_material(key.spec), persistent=key.persistent)
        try:
            make(label=key.label, id=key.id)
        except cf.Unsupported:  # the engine chooses its ids itself
            make(label=key.label)


def _check_default_protection(key: cf.Key) -> None:
    assert not key.usage & {"wrap", "unwrap"}
    with pytest.raises(cf.PermissionDenied):
        key.export()
