"""The host's checks on what a device signs, accepts and refuses."""

import asyncio
import hashlib
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)

import cryptoframe as cf
from cryptoframe._config import registry
from cryptoframe.provider import Provider, ProviderKey, signing_arguments, spec_of
from support.samples import rsa_key

MESSAGE = b"message"
DIGEST = hashlib.sha256(MESSAGE).digest()
P256, V15 = cf.EC("P-256"), cf.PKCS1v15()

SIGNERS = {
    "single": lambda key, mechanism: key.sign(MESSAGE, mechanism),
    "digest": lambda key, mechanism: key.sign_digest(DIGEST, mechanism),
    "bulk": lambda key, mechanism: key.sign_many([MESSAGE] * 3, mechanism)[0],
    "async": lambda key, mechanism: asyncio.run(key.sign_async(MESSAGE, mechanism)),
}
VERIFIERS = {
    "single": lambda key, signature, *how: key.verify(signature, MESSAGE, *how),
    "digest": lambda key, signature, *how: key.verify_digest(signature, DIGEST, *how),
    "bulk": lambda key, signature, *how: key.verify_many([(signature, MESSAGE)], *how),
    "async": lambda key, signature, *how: asyncio.run(key.verify_async(signature, MESSAGE, *how)),
}


@pytest.fixture(params=[1, 4], ids=["without batches", "with batches"])
def device(request, monkeypatch):
    """A token that alters its signatures and gives its verdicts as the test tells it to."""
    device = SimpleNamespace(alter=bytes, mechanism=None, accepts=True, verified=0)

    class Key(ProviderKey):
        def sign_digest(self, digest, mechanism):
            arguments = signing_arguments(device.mechanism or mechanism, prehashed=True)
            return device.alter(self.private.sign(digest, *arguments))

        def verify(self, signature, data, mechanism):
            device.verified += 1
            if not device.accepts:
                raise cf.InvalidSignature

        verify_digest = verify

    class Device(Provider):
        holds_keys, batch_size = True, request.param

        def check(self, request):
            pass

        def import_key(self, private, options):
            public = private.public_key() if hasattr(private, "private_bytes") else private
            key = Key(spec_of(private), options, public, public_only=public is private)
            key.private, key.verify_hint = private, "try an older version"
            return key

    monkeypatch.setattr(registry, "_registered", {"device": Device})
    with cf.open("device", allow_weak=True) as device.engine:
        yield device


def flip(signature):
    return signature[:-1] + bytes([signature[-1] ^ 1])


def counts(engine):
    return {row["operation"]: (row["count"], row["errors"]) for row in engine.stats()}


@pytest.mark.parametrize("sign", SIGNERS.values(), ids=SIGNERS)
def test_a_wrong_signature_is_withheld_then_and_later(device, software, sign):
    key, public = device.engine.import_key(rsa_key()), software.import_key(rsa_key().public_key())
    for _ in range(2):
        device.alter = flip
        with pytest.raises(cf.EngineUnavailable, match=r"wrong signature .* withheld"):
            sign(key, V15)
        device.alter = bytes
        public.verify(sign(key, V15), MESSAGE, V15)


@pytest.mark.parametrize("sign", SIGNERS.values(), ids=SIGNERS)
def test_each_mechanism_is_checked_and_a_fixed_salt_is_unsupported(device, sign):
    key, device.mechanism = device.engine.import_key(rsa_key()), cf.PSS()
    sign(key, cf.PSS())
    with pytest.raises(cf.Unsupported, match="salt of 0 bytes"):
        sign(key, cf.PSS(salt_length=0))


def test_a_metaslot_signs_on_a_replica_when_a_member_signs_wrongly(device, token):
    slot = cf.Metaslot([device.engine, token])
    for member in slot.engines:
        member.import_key(rsa_key(), label="replicated")
    key, device.alter = slot.find_key(label="replicated"), flip
    assert key.sign(MESSAGE, V15) == rsa_key().sign(MESSAGE, *signing_arguments(V15))
    assert counts(device.engine) == {"sign": (1, 1)}


@pytest.mark.parametrize("verify", VERIFIERS.values(), ids=VERIFIERS)
def test_the_host_has_the_last_word_on_a_refusal(device, software, verify, caplog):
    key = software.generate_key(P256)
    public, good = device.engine.import_key(key.public_key()), key.sign(MESSAGE)
    verify(public, good)
    assert (device.verified, counts(device.engine)) == (1, {"verify": (1, 0)})
    device.accepts = False
    verify(public, good)
    assert counts(device.engine) == {"verify": (2, 1)}
    assert "was refused by its engine" in caplog.text
    for bad in (flip(good), b""):
        with pytest.raises(cf.InvalidSignature, match="try an older version"):
            verify(public, bad)


@pytest.mark.parametrize("verify", VERIFIERS.values(), ids=VERIFIERS)
def test_a_token_that_accepts_any_salt_is_overruled(device, software, verify):
    key = software.import_key(rsa_key())
    public = device.engine.import_key(key.public_key())
    verify(public, key.sign(MESSAGE))
    with pytest.raises(cf.InvalidSignature):
        verify(public, key.sign(MESSAGE, cf.PSS(salt_length=20)))


def altered_der(good, public):
    r, s = decode_dss_signature(good)
    is_ec = hasattr(public, "curve")
    order = public.curve.group_order if is_ec else public.public_numbers().parameter_numbers.q
    yield bytes([0x30, good[1] + 2]) + good[2:] + b"\5\0"
    yield b"\x30\x81" + good[1:]
    yield bytes([0x30, good[1] + 1, 2, good[3] + 1, 0]) + good[4:]
    for pair in (r + order, s), (r, s + order), (0, s), (r, 0):
        yield encode_dss_signature(*pair)


def with_order_added(good, order):
    half = len(good) // 2
    return good[:half] + (int.from_bytes(good[half:], "little") + order).to_bytes(half, "little")


ALTERATIONS = {
    P256: altered_der,
    cf.DSA(1024): altered_der,
    cf.Ed25519(): lambda good, _: [
        with_order_added(good, 2**252 + 0x14DEF9DEA2F79CD65812631A5CF5D3ED)
    ],
    cf.Ed448(): lambda good, _: [
        with_order_added(good, 2**446 - 0x8335DC163BB124B65129C96FDE933D8D723A70AADC873D6D54A7BB0D)
    ],
    cf.MLDSA(44): lambda good, _: [],
}


@pytest.mark.parametrize("spec", ALTERATIONS, ids=str)
def test_a_malformed_signature_never_reaches_a_device(device, software, spec):
    key = software.generate_key(spec)
    public, good = device.engine.import_key(key.public_key()), key.sign(MESSAGE)
    bad = [b"", good[:-1], good + b"\0", *ALTERATIONS[spec](good, public.as_cryptography())]
    public.verify(good, MESSAGE)
    for signature in bad:
        with pytest.raises(cf.InvalidSignature):
            public.verify(signature, MESSAGE)
    with pytest.raises(cf.InvalidSignature) as failure:
        public.verify_many((signature, MESSAGE) for signature in [good, *bad])
    assert failure.value.indexes == list(range(1, len(bad) + 1))
    assert device.verified == 2


def test_a_key_s_hint_survives_verifying_on_another_member(device, software):
    device.engine.import_key(rsa_key(), label="rotated")
    public = cf.Metaslot([software, device.engine]).find_key(label="rotated").public_key()
    with pytest.raises(cf.InvalidSignature, match=r"^software: .*; try an older version$"):
        public.verify(bytes(256), MESSAGE)
