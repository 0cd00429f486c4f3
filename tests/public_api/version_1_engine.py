"""An engine and its tests, as they could be written for release 0.1.0.

Keep this file as it is: it uses nothing that is newer than that release.
"""

from typing import ClassVar

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey
from cryptoframe.testing import EngineContract

SOFTWARE = cf.open("software", allow_weak=True)


def require_known(spec, mechanism=None):
    """A real engine of that time would take a newer algorithm for one that it knows."""
    assert isinstance(spec, cf.RSA | cf.DSA | cf.EC | cf.Ed25519 | cf.DH | cf.AES | cf.HMACKey)
    assert not isinstance(spec, cf.EC) or spec.curve.startswith("P-")
    assert type(mechanism).__name__ != "CMAC"


class OldKey(ProviderKey):
    def __init__(self, key, options):
        require_known(key.spec)
        self.key = key
        self.half = key.public_key() if isinstance(key, cf.PrivateKey) else key
        public = None if isinstance(key, cf.SecretKey) else self.half.as_cryptography()
        kept = ("label", "id", "persistent", "extractable")  # it knows of no other option
        options = KeyOptions(**{name: getattr(options, name) for name in kept})
        super().__init__(key.spec, options, public, public_only=isinstance(key, cf.PublicKey))
        if options.persistent:
            if any(
                (options.label and options.label == each.options.label)
                or options.id == each.options.id
                for each in Trusting.stored
            ):
                raise cf.KeyExists("that label or id is taken")
            Trusting.stored.append(self)

    def sign(self, message, mechanism):
        require_known(self.spec, mechanism)
        return self.key.sign(message, mechanism)

    def sign_digest(self, digest, mechanism):
        return self.key.sign_digest(digest, mechanism)

    def verify(self, signature, message, mechanism):
        self.half.verify(signature, message, mechanism)

    def verify_digest(self, signature, digest, mechanism):
        self.half.verify_digest(signature, digest, mechanism)

    def encrypt(self, plaintext, mechanism):
        return self.half.encrypt(plaintext, without_padding(mechanism))

    def decrypt(self, ciphertext, mechanism):
        return self.key.decrypt(ciphertext, without_padding(mechanism))

    def exchange(self, peer):
        return self.key.exchange(peer)

    def wrap(self, key):
        assert isinstance(self.spec, cf.AES)
        assert key.public is None
        return self.key.wrap(key.key)

    def unwrap(self, blob, spec, options):
        assert isinstance(self.spec, cf.AES)
        return OldKey(self.key.unwrap(blob, spec, extractable=True), options)

    def export(self):
        if self.public:
            exported = self.key.export()
            return load_pem_private_key(exported, None, unsafe_skip_rsa_key_validation=True)
        return self.key.export()

    def destroy(self):
        if self.options.persistent:
            Trusting.stored.remove(self)


def without_padding(mechanism):
    return cf.CBC(mechanism.iv, padding=False) if isinstance(mechanism, cf.CBC) else mechanism


class Trusting(Provider):
    """Its `check` accepts everything but streams."""

    stores_keys = True
    stored: ClassVar[list] = []

    def check(self, request):
        if request.streamed:
            raise cf.Unsupported("it does not stream")

    def generate_key(self, spec, options):
        return OldKey(SOFTWARE.generate_key(spec, extractable=True), options)

    def import_key(self, key, options):
        return OldKey(SOFTWARE.import_key(key, extractable=True), options)

    def import_secret(self, spec, raw, options):
        return OldKey(SOFTWARE.import_secret(spec, raw, extractable=True), options)

    def find_keys(self, label, id):
        return list(self.stored)


cf.register("trusting", Trusting)


class TestVersion1Engine(EngineContract):
    required = ((cf.EC("P-256"), cf.ECDSA("sha256")), (cf.AES(128), cf.GCM(), "decrypt"))

    @pytest.fixture
    def engine_spec(self):
        yield "trusting"
        assert Trusting.stored == []

    def use(self, key, *data):
        self.used = True
        return super().use(key, *data)

    def test_of_its_own(self, engine, reference, any_key):
        assert (any_key.engine, reference.name) == (engine, "software")
        self.check(any_key, self.use(any_key))
        self.check(any_key, self.use(any_key, b"other"), b"other")
        assert self.used

    def test_key_wrap(self, engine, reference):
        super().test_key_wrap(engine, reference)
        assert "wrap" in [row["operation"] for row in engine.stats()]
