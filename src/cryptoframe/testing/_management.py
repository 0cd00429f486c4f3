"""What a key may do, its label and its certificates."""

from __future__ import annotations

import datetime
from typing import Any

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf

from ._base import ContractBase, Refused, exercise, makes_keys, new_label, supported_uses
from ._cases import SPECS, case_id, is_secret, one_of_each_family


class ManagementContract(ContractBase):
    @pytest.mark.parametrize("spec", one_of_each_family(SPECS), ids=case_id)
    def test_usage_allows_what_it_names_and_nothing_else(
        self, engine: cf.Engine, reference: cf.Engine, spec: Any
    ) -> None:
        uses = supported_uses(engine, spec)
        if not (uses and makes_keys(engine, spec)):
            raise Refused
        with self._allow_refusal("usage"):
            for allowed in uses:
                # A secret key that has only one use cannot check its own work.
                key = self._new_key(engine, spec, usage={allowed}, extractable=is_secret(spec))
                assert key.usage == {allowed}
                exercise(reference, key, allowed, uses[allowed])
                for other in uses.keys() - {allowed}:
                    with pytest.raises(cf.PermissionDenied):
                        exercise(reference, key, other, uses[other])

    def test_usage_and_protection_are_stored_with_the_key(self, engine_spec: str) -> None:
        usage = {"encrypt" if isinstance(self.required[0][0], cf.AES) else "sign"}
        with self._allow_refusal("persistent", "usage"):
            with cf.open(engine_spec, allow_weak=True) as engine:
                id = self._new_key(engine, persistent=True, usage=usage).id
            with cf.open(engine_spec, allow_weak=True) as engine:
                key = engine.find_key(id=id)
                assert (key.usage, key.wrappable, key.extractable) == (usage, False, False)
        with self._allow_refusal("persistent", "wrap_private"):
            with cf.open(engine_spec, allow_weak=True) as engine:
                id = self._new_key(engine, persistent=True, wrappable=True).id
            with cf.open(engine_spec, allow_weak=True) as engine:
                key = engine.find_key(id=id)
                assert (key.wrappable, key.extractable) == (True, False)

    def test_renames_a_key(self, engine: cf.Engine) -> None:
        old, new = new_label(), new_label()
        with self._allow_refusal("rename"):
            key = self._new_key(engine, label=old)
            key.rename(new)
            assert key.label == new
            assert engine.find_key(label=new) == key
            with pytest.raises(cf.KeyNotFound):
                engine.find_key(label=old)
            self.check(key, self.use(key))

    def test_renames_a_stored_key_for_good(self, engine_spec: str) -> None:
        old, new, taken = new_label(), new_label(), new_label()
        with self._allow_refusal("persistent", "rename"):
            with cf.open(engine_spec, allow_weak=True) as engine:
                key = self._checkable_key(engine, label=old, persistent=True)
                key.rename(new)
                key.rename(new)  # as after a run that was killed at its very end
                output = self.use(key)
                self._new_key(engine, label=taken, persistent=True)
                with pytest.raises(cf.KeyExists):
                    key.rename(taken)
                assert key.label == new
            with cf.open(engine_spec, allow_weak=True) as engine:
                assert old not in [each.label for each in engine.keys()]
                found = engine.find_key(label=new)
                assert found.id == key.id
                self.check(found, output)

    def test_stores_certificates_with_a_key(self, engine_spec: str) -> None:
        if is_secret(self.required[0][0]):
            raise Refused
        with self._allow_refusal("persistent", "certificates"):
            with cf.open(engine_spec, allow_weak=True) as engine:
                key = self._new_key(engine, persistent=True)
                assert key.certificates() == []
                replaced, chain = (_chain_for(key.public_key()) for _ in range(2))
                key.store_certificates(replaced)
                key.store_certificates(b"".join(each.public_bytes(Encoding.PEM) for each in chain))
                with pytest.raises(cf.InvalidInput):
                    key.store_certificates(chain[::-1])
            with cf.open(engine_spec, allow_weak=True) as engine:
                key = engine.find_key(id=key.id)
                assert key.certificates() == chain
                assert _listed(engine, replaced + chain) == chain
                key.store_certificates([])
                assert key.certificates() == _listed(engine, chain) == []
                key.store_certificates(chain)
                key.destroy()
                assert _listed(engine, chain) == []


def _listed(engine: cf.Engine, certificates: list[x509.Certificate]) -> list[x509.Certificate]:
    stored = engine.certificates()
    return [each for each in certificates if each.public_bytes(Encoding.DER) in stored]


def _chain_for(public: cf.PublicKey) -> list[x509.Certificate]:
    """Return a certificate for the key, and that of a new root which issued it."""
    root_key, root_name = ec.generate_private_key(ec.SECP256R1()), f"CN={new_label()}"
    now = datetime.datetime.now(datetime.UTC)
    return [
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(subject))
        .issuer_name(x509.Name.from_rfc4514_string(root_name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now)
        .not_valid_after(now + datetime.timedelta(days=1))
        .sign(root_key, hashes.SHA256())
        for subject, key in (
            ("CN=leaf", public.as_cryptography()),
            (root_name, root_key.public_key()),
        )
    ]
