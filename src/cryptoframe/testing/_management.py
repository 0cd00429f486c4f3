"""What a key may do, its label and its certificates."""

from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf

from ._base import ContractBase, Refused
from ._reference import exercise, supported_uses
from ._samples import SPECS, for_each, is_secret, new_label, one_of_each_family


class ManagementContract(ContractBase):
    @for_each("spec", one_of_each_family(SPECS))
    def test_usage_allows_what_it_names_and_nothing_else(self, spec: Any) -> None:
        uses = supported_uses(self.engine, spec)
        if not (uses and self._makes(spec)):
            raise Refused
        with self._allow_refusal("usage"):
            for allowed in uses:
                # A secret key that has only one use cannot check its own work.
                key = self._new_key(spec, usage={allowed}, extractable=is_secret(spec))
                assert key.usage == {allowed}
                exercise(key, allowed, uses[allowed])
                for other in uses.keys() - {allowed}:
                    with pytest.raises(cf.PermissionDenied):
                        exercise(key, other, uses[other])

    def test_usage_and_protection_are_stored_with_the_key(self) -> None:
        usage = {"encrypt" if isinstance(self.required[0][0], cf.AES) else "sign"}
        with self._allow_refusal("persistent", "usage"):
            key = self._found_again(self._new_key(persistent=True, usage=usage))
            assert (key.usage, key.wrappable, key.extractable) == (usage, False, False)

    @for_each("persistent", [False, True])
    def test_renames_a_key(self, persistent: bool) -> None:
        old, new, taken = new_label(), new_label(), new_label()
        with self._allow_refusal("rename", *(["persistent"] if persistent else [])):
            key = self._checkable_key(label=old, persistent=persistent)
            key.rename(new)
            key.rename(new)  # as after a run that was killed at its very end
            assert (key.label, self.engine.find_key(label=new)) == (new, key)
            output = self._use(key)
            if persistent:
                self._new_key(label=taken, persistent=True)
                with pytest.raises(cf.KeyExists):
                    key.rename(taken)
                assert key.label == new
                self._reopen()
            with pytest.raises(cf.KeyNotFound):
                self.engine.find_key(label=old)
            self._check(self.engine.find_key(label=new, id=key.id), output)

    def test_stores_certificates_with_a_key(self) -> None:
        def listed(certificates: list[x509.Certificate]) -> list[x509.Certificate]:
            stored = self.engine.certificates()
            return [each for each in certificates if each.public_bytes(Encoding.DER) in stored]

        if is_secret(self.required[0][0]):
            raise Refused
        with self._allow_refusal("persistent", "certificates"):
            key = self._new_key(persistent=True)
            assert key.certificates() == []
            replaced, chain = (_chain_for(key.public_key()) for _ in range(2))
            key.store_certificates(replaced)
            key.store_certificates(b"".join(each.public_bytes(Encoding.PEM) for each in chain))
            key.store_certificates(chain)  # as after a run that was killed at its very end
            with pytest.raises(cf.InvalidInput):
                key.store_certificates(chain[::-1])
            key = self._found_again(key)
            assert key.certificates() == listed(replaced + chain) == chain
            key.store_certificates([])
            assert key.certificates() == listed(chain) == []
            key.store_certificates(chain)
            key.destroy()
            assert listed(chain) == []


def _chain_for(public: cf.PublicKey) -> list[x509.Certificate]:
    """Return a certificate for the key, and that of a new root which issued it."""
    root_key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    leaf, root = map(x509.Name.from_rfc4514_string, ("CN=leaf", f"CN={new_label()}"))
    end = now + timedelta(days=1)
    drafts = (
        x509.CertificateBuilder(root, name, key, x509.random_serial_number(), now, end)
        for name, key in ((leaf, public.as_cryptography()), (root, root_key.public_key()))
    )
    return [draft.sign(root_key, hashes.SHA256()) for draft in drafts]
