"""Keys that leave an engine, or enter it, encrypted."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pytest

import cryptoframe as cf

from ._base import ContractBase, refused
from ._reference import counterpart, exercise_all, import_sample, sample, software
from ._samples import PAIR_SPECS, SPECS, flipped, for_each, new_label, one_of_each_family

_AES = cf.AES(256)
_OAEPS = [cf.OAEP("sha1"), cf.OAEP("sha256"), cf.OAEP("sha256", b"label")]


class WrappingContract(ContractBase):
    @for_each("mechanism", [None, cf.KWP()])
    def test_wraps_secret_keys_with_aes(self, mechanism: Any) -> None:
        key = self._key_for(_AES, mechanism, "wrap", "unwrap")
        other = counterpart(key, usage=key.usage)
        for spec in (cf.AES(192), cf.HMACKey(512)):
            if not self._supports("generate", spec):
                continue
            inner = self._create(self.engine.generate_key, spec, extractable=True)
            blob, value = key.wrap(inner, mechanism), inner.export()
            if other is not key:
                restored = other.unwrap(blob, spec, mechanism=mechanism, extractable=True)
                assert restored.export() == value
            if not self._supports("unwrap", _AES, mechanism):
                continue
            unwrap = partial(self._create, key.unwrap, mechanism=mechanism)
            assert unwrap(blob, spec, extractable=True).export() == value
            with pytest.raises(cf.PermissionDenied):
                key.wrap(unwrap(blob, spec), mechanism)
            for bad, as_spec in ((flipped(blob), spec), (blob[:-8], spec), (blob, cf.AES(128))):
                with pytest.raises(cf.DecryptionFailed):
                    unwrap(bad, as_spec)

    @for_each("spec", one_of_each_family(SPECS))
    def test_a_stored_key_that_is_extractable_can_be_exported(self, spec: Any) -> None:
        key = None
        with self._allow_refusal():
            key = self._new_key(spec, persistent=True, extractable=True)
        assert key is None or import_sample(software(), spec, key.export()).spec == spec

    @for_each("persistent", [False, True])
    @for_each("spec", one_of_each_family(SPECS))
    def test_a_wrappable_key_can_leave_but_only_wrapped(self, spec: Any, persistent: bool) -> None:
        key = None
        features = _features_for_wrapping(spec)
        with self._allow_refusal(*features, *(["persistent"] if features and persistent else [])):
            key = self._new_key(spec, persistent=persistent, wrappable=True)
        if key is None:
            return
        key = self._found_again(key) if persistent else key
        assert (key.wrappable, key.extractable) == (True, False)
        with pytest.raises(cf.PermissionDenied):
            key.export()
        if not self._supports("wrap", _AES):
            assert self._supports("wrap", cf.RSA(2048), cf.OAEP("sha1")) or not persistent
            return
        kek, other_kek = self._shared_key()
        restored = other_kek.unwrap(kek.wrap(key), spec, extractable=True)
        if isinstance(key, cf.PrivateKey):
            assert restored.public_key().der() == key.public_key().der()
        elif self._supports("import", spec):
            assert restored.export() == sample(spec)
        with pytest.raises(cf.PermissionDenied):
            kek.wrap(self._new_key(spec))

    @for_each("spec", one_of_each_family(PAIR_SPECS))
    def test_unwraps_private_keys(self, spec: Any) -> None:
        original = import_sample(software(), spec, extractable=True)
        public, label = original.public_key(), new_label()
        with self._allow_refusal(*_features_for_wrapping(spec)):
            kek, other_kek = self._shared_key()
            blob, unwrap = other_kek.wrap(original), partial(self._create, kek.unwrap)
            key = unwrap(blob, spec, public_key=public)
            assert (key.spec, key.wrappable, key.public_key().der()) == (spec, False, public.der())
            exercise_all(key)
            for damaged in (flipped(blob), blob[:-8], blob[:-1], b""):
                with pytest.raises(cf.DecryptionFailed):
                    unwrap(damaged, spec, public_key=public, label=label)
            stranger = software().generate_key(spec).public_key()
            with pytest.raises((cf.InvalidInput, cf.DecryptionFailed)):
                unwrap(blob, spec, public_key=stranger, label=label)
        assert label not in [each.label for each in self.engine.keys()]

    @for_each("mechanism", _OAEPS)
    def test_wraps_secret_keys_with_rsa(self, mechanism: cf.OAEP) -> None:
        private = import_sample(software(), cf.RSA(2048))
        pem = private.public_key().pem()
        load = partial(self._create, self.engine.import_key, pem, usage={"unwrap"})
        new_key = partial(self._new_key, _AES, extractable=True)
        if not self._supports("wrap", private.spec, mechanism):
            refused(lambda: load().wrap(new_key(), mechanism))
        # On a metaslot, the secret key may be on a member that cannot do this.
        with self._allow_refusal() if isinstance(self.engine, cf.Metaslot) else nullcontext():
            key = new_key()
            assert private.decrypt(load().wrap(key, mechanism), mechanism) == key.export()

    @for_each("mechanism", _OAEPS)
    def test_unwraps_secret_keys_with_rsa(self, mechanism: cf.OAEP) -> None:
        private = self._key_for(cf.RSA(2048), mechanism, "unwrap")
        blob = counterpart(private).encrypt(sample(_AES), mechanism)
        unwrap = partial(self._create, private.unwrap, mechanism=mechanism)
        assert unwrap(blob, _AES, extractable=True).export() == sample(_AES)
        for bad, spec in ((flipped(blob), _AES), (blob[1:], _AES), (blob, cf.AES(128))):
            with pytest.raises(cf.DecryptionFailed):
                unwrap(bad, spec)

    def test_copies_a_stored_key_to_another_engine_and_back(self, tmp_path: Path) -> None:
        store_spec = f"software:dir={quote(str(tmp_path / 'copies'))};plain=true"
        with cf.open(store_spec, allow_weak=True) as store, self._allow_refusal("copy"):
            key = self._new_key(persistent=True, extractable=True)
            with pytest.raises(cf.PermissionDenied):
                self._new_key(persistent=True).copy_to(store)
            copy, output = key.copy_to(store), self._use(key)
            assert (copy.label, copy.id, copy.usage) == (key.label, key.id, key.usage)
            self._check(copy, output)
            key.destroy()
            returned = copy.copy_to(self.engine)
            self._stored.append(returned)
            self._check(copy, self._use(returned))

    def _shared_key(self) -> tuple[Any, Any]:
        """Return one wrapping key, on the engine and in software."""
        key = self._checkable_key(_AES, usage={"wrap", "unwrap"})
        return key, counterpart(key, usage=key.usage)


def _features_for_wrapping(spec: cf.KeySpec) -> list[str]:
    """Return the feature that obliges an engine to wrap such keys. It covers only RSA and EC."""
    return ["wrap_private"] if isinstance(spec, cf.RSA | cf.EC) else []
