"""Keys that leave an engine, or enter it, encrypted."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pytest

import cryptoframe as cf

from ._base import ContractBase, counterpart, exercise_all, new_label, refused
from ._cases import PAIR_SPECS, SPECS, case_id, flipped, import_sample, one_of_each_family, sample

_AES = cf.AES(256)
_PAIRS = one_of_each_family(PAIR_SPECS)
_OAEPS = [cf.OAEP("sha1"), cf.OAEP("sha256"), cf.OAEP("sha256", b"label")]


class WrappingContract(ContractBase):
    def test_key_wrap(self, engine: cf.Engine, reference: cf.Engine) -> None:
        key = self._key_for(engine, cf.AES(256), None, "wrap")
        other = counterpart(reference, key, usage=key.usage)
        for spec in (cf.AES(192), cf.HMACKey(512)):
            if not engine.supports(spec, operation="generate"):
                continue
            inner = self._create_key(engine.generate_key, spec, extractable=True)
            blob = key.wrap(inner)
            if other is not key:
                assert other.unwrap(blob, spec, extractable=True).export() == inner.export()
            if not engine.supports(key.spec, operation="unwrap"):
                with pytest.raises(cf.Unsupported):
                    key.unwrap(blob, spec)
                continue
            unwrap = partial(self._create_key, key.unwrap)
            assert unwrap(blob, spec, extractable=True).export() == inner.export()
            with pytest.raises(cf.PermissionDenied):
                key.wrap(unwrap(blob, spec))
            for bad, as_spec in ((flipped(blob), spec), (blob[:-8], spec), (blob, cf.AES(128))):
                with pytest.raises(cf.DecryptionFailed):
                    unwrap(bad, as_spec)

    @pytest.mark.parametrize("spec", [_AES, cf.RSA(2048)], ids=case_id)
    def test_a_new_key_does_not_wrap_unless_asked_to(self, engine: cf.Engine, spec: Any) -> None:
        with self._allow_refusal():
            key = self._new_key(engine, spec)
            assert not key.usage & {"wrap", "unwrap"}
            with pytest.raises(cf.PermissionDenied):
                key.unwrap(bytes(256), _AES)

    @pytest.mark.parametrize("spec", one_of_each_family(SPECS), ids=case_id)
    def test_a_stored_key_that_may_leave_can_leave(
        self, engine: cf.Engine, reference: cf.Engine, spec: Any
    ) -> None:
        extractable = wrappable = None
        with self._allow_refusal():
            extractable = self._new_key(engine, spec, persistent=True, extractable=True)
            wrappable = self._new_key(engine, spec, persistent=True, wrappable=True)
        if extractable:
            assert import_sample(reference, spec, extractable.export()).spec == spec
        if wrappable and engine.supports(_AES, operation="wrap"):
            kek, other_kek = self._shared_key(engine, reference)
            assert other_kek.unwrap(kek.wrap(wrappable), spec).spec == spec
        elif wrappable:
            assert engine.supports(cf.RSA(2048), cf.OAEP("sha1"), operation="wrap")

    def test_a_wrappable_key_never_leaves_in_clear(
        self, engine: cf.Engine, reference: cf.Engine
    ) -> None:
        with self._allow_refusal():
            kek, other_kek = self._shared_key(engine, reference)
            key = self._create_key(import_sample, engine, cf.AES(128), wrappable=True)
            assert (key.wrappable, key.extractable) == (True, False)
            with pytest.raises(cf.PermissionDenied):
                key.export()
            restored = other_kek.unwrap(kek.wrap(key), key.spec, extractable=True)
            assert restored.export() == sample(key.spec)

    @pytest.mark.parametrize("spec", _PAIRS, ids=case_id)
    def test_wraps_private_keys(self, engine: cf.Engine, reference: cf.Engine, spec: Any) -> None:
        with self._allow_refusal(*_features_for_wrapping(spec)):
            kek, other_kek = self._shared_key(engine, reference)
            key = self._new_key(engine, spec, wrappable=True)
            with pytest.raises(cf.PermissionDenied):
                key.export()
            restored = other_kek.unwrap(kek.wrap(key), spec)
            assert restored.public_key().der() == key.public_key().der()
            with pytest.raises(cf.PermissionDenied):
                kek.wrap(self._new_key(engine, spec))

    @pytest.mark.parametrize("spec", _PAIRS, ids=case_id)
    def test_unwraps_private_keys(self, engine: cf.Engine, reference: cf.Engine, spec: Any) -> None:
        original = import_sample(reference, spec, extractable=True)
        public, label = original.public_key(), new_label()
        with self._allow_refusal(*_features_for_wrapping(spec)):
            kek, other_kek = self._shared_key(engine, reference)
            blob, unwrap = other_kek.wrap(original), partial(self._create_key, kek.unwrap)
            key = unwrap(blob, spec, public_key=public)
            assert (key.spec, key.wrappable, key.public_key().der()) == (spec, False, public.der())
            exercise_all(reference, key)
            for damaged in (flipped(blob), blob[:-8], blob[:-1], b""):
                with pytest.raises(cf.DecryptionFailed):
                    unwrap(damaged, spec, public_key=public, label=label)
            with pytest.raises((cf.InvalidInput, cf.DecryptionFailed)):
                unwrap(
                    blob, spec, public_key=reference.generate_key(spec).public_key(), label=label
                )
        assert label not in [each.label for each in engine.keys()]

    @pytest.mark.parametrize("mechanism", _OAEPS, ids=case_id)
    def test_wraps_secret_keys_with_rsa(
        self, engine: cf.Engine, reference: cf.Engine, mechanism: cf.OAEP
    ) -> None:
        private = import_sample(reference, cf.RSA(2048))
        pem = private.public_key().pem()
        load = partial(self._create_key, engine.import_key, pem, usage={"unwrap"})
        new_key = partial(self._new_key, engine, _AES, extractable=True)
        if not engine.supports(private.spec, mechanism, operation="wrap"):
            refused(lambda: load().wrap(new_key(), mechanism))
        # On a metaslot, the secret key may be on a member that cannot do this.
        with self._allow_refusal() if isinstance(engine, cf.Metaslot) else nullcontext():
            key = new_key()
            assert private.decrypt(load().wrap(key, mechanism), mechanism) == key.export()

    @pytest.mark.parametrize("mechanism", _OAEPS, ids=case_id)
    def test_unwraps_secret_keys_with_rsa(
        self, engine: cf.Engine, reference: cf.Engine, mechanism: cf.OAEP
    ) -> None:
        private = self._key_for(engine, cf.RSA(2048), mechanism, "unwrap")
        blob = counterpart(reference, private).encrypt(sample(_AES), mechanism)
        unwrap = partial(self._create_key, private.unwrap, mechanism=mechanism)
        assert unwrap(blob, _AES, extractable=True).export() == sample(_AES)
        for bad, spec in ((flipped(blob), _AES), (blob[1:], _AES), (blob, cf.AES(128))):
            with pytest.raises(cf.DecryptionFailed):
                unwrap(bad, spec)

    def test_copies_a_stored_key_to_another_engine_and_back(
        self, engine: cf.Engine, tmp_path: Path
    ) -> None:
        store_spec = f"software:dir={quote(str(tmp_path / 'copies'))};plain=true"
        with cf.open(store_spec, allow_weak=True) as store, self._allow_refusal("copy"):
            key = self._new_key(engine, persistent=True, extractable=True)
            copy, output = key.copy_to(store), self.use(key)
            assert (copy.label, copy.id, copy.usage) == (key.label, key.id, key.usage)
            self.check(copy, output)
            key.destroy()
            returned = copy.copy_to(engine)
            self._remove_afterwards(returned)
            self.check(copy, self.use(returned))

    def _shared_key(self, engine: cf.Engine, reference: cf.Engine) -> tuple[Any, Any]:
        """Return one wrapping key, on the engine and on the reference engine."""
        key = self._checkable_key(engine, _AES, usage={"wrap", "unwrap"})
        return key, counterpart(reference, key, usage=key.usage)


def _features_for_wrapping(spec: cf.KeySpec) -> list[str]:
    """Return the feature that obliges an engine to wrap such keys. It covers only RSA and EC."""
    return ["wrap_private"] if isinstance(spec, cf.RSA | cf.EC) else []
