"""Faults, blinding, nonces, zeroing and fork."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

import cryptoframe as cf
from cryptoframe._concurrency import batching
from cryptoframe_engines.multibuffer import _ec, _rsa
from cryptoframe_engines.multibuffer._library import Library, split
from support.crypto_mb import CURVES, FAMILIES, RSA, key, setting
from support.programs import ROOT, python

V15 = cf.PKCS1v15()
MESSAGES = [bytes([number]) for number in range(11)]


@pytest.fixture
def faulty_lane(stand_in):
    yield (lane := setting("faulty_lane"))
    lane.value = -1


@pytest.mark.parametrize("lane", [0, 2, 7])
def test_a_wrong_rsa_signature_is_withheld_and_a_metaslot_signs_again(faulty_lane, software, lane):
    faulty_lane.value, expected = lane, software.import_key(key(RSA[0])).sign_many(MESSAGES, V15)
    with cf.open("multibuffer") as engine, cf.Metaslot([engine, software]) as both:
        private = engine.import_key(key(RSA[0]))
        with pytest.raises(cf.EngineUnavailable, match="the whole batch was withheld"):
            private.sign_many(MESSAGES, V15)
        assert both.import_key(key(RSA[0])).sign_many(MESSAGES, V15) == expected
        faulty_lane.value = -1
        assert private.sign_many(MESSAGES, V15) == expected


@pytest.mark.parametrize("spec", FAMILIES, ids=str)
def test_a_failed_lane_fails_the_batch(engine, spec, monkeypatch):
    call = Library.call
    monkeypatch.setattr(Library, "call", lambda *arguments: [*call(*arguments), 9])
    with pytest.raises(cf.EngineUnavailable, match=r"crypto_mb|mbx_"):
        engine.import_key(key(spec)).sign_many(MESSAGES)


def test_the_primes_meet_another_value_for_each_signature(engine, monkeypatch):
    seen, operation = [], _rsa.RSAKey._private_operation

    def recorded(self, blocks):
        seen.extend(blocks)
        return operation(self, blocks)

    monkeypatch.setattr(_rsa.RSAKey, "_private_operation", recorded)
    private = engine.import_key(key(RSA[0]))
    assert len({*private.sign_many([b"same"] * 20, V15), private.sign(b"same", V15)}) == 1
    assert len(set(seen)) == 21
    assert not any(b"\xff" * 100 in block for block in seen)


@pytest.mark.parametrize(("module", "spec"), [(_rsa, RSA[0]), (_ec, CURVES[0])])
def test_scratch_memory_and_nonces_are_zeroed_after_each_batch(engine, monkeypatch, module, spec):
    seen, zero = [], module.zero
    monkeypatch.setattr(
        module, "zero", lambda memory: (seen.append((any(memory), memory)), zero(memory))
    )
    engine.import_key(key(spec)).sign(b"m")
    assert [(used, any(memory)) for used, memory in seen] == [(True, False)]


@pytest.mark.parametrize(("spec", "size"), list(zip(CURVES, (32, 48, 72), strict=True)), ids=str)
def test_nonces_use_every_bit_of_the_order_and_are_never_out_of_range(spec, size, monkeypatch):
    def draw(count):
        nonces = split(_ec.draw_nonces(order, count, size), size)
        return [int.from_bytes(nonce, "little") for nonce in nonces]

    order = key(spec).curve.group_order
    nonces = draw(2000)
    for bit in range(spec.bits):
        assert 800 < sum(nonce >> bit & 1 for nonce in nonces) < 1200  # 9 standard deviations
    offered = iter([(5, 0), (order, 5), (5, (1 << spec.bits) - 1), (1, order - 1)])
    monkeypatch.setattr(os, "urandom", lambda _: b"".join(n.to_bytes(size) for n in next(offered)))
    assert sorted(draw(2)) == [1, order - 1]


def test_no_nonce_repeats_in_a_job(engine):
    signatures = engine.import_key(key(CURVES[0])).sign_many([b"same"] * 1100)
    assert len({decode_dss_signature(signature)[0] for signature in signatures}) == 1100


def test_forked_children_sign_with_nonces_of_their_own(library, request):
    program = """
        import os, sys, cryptoframe as cf
        from cryptoframe_engines.multibuffer import _library
        from support import crypto_mb

        if sys.argv[1] == "stand_in":
            _library.load = crypto_mb.stand_in
        key = cf.open("multibuffer").generate_key(cf.EC("P-256"))

        def sign():
            for signature in (key.sign(b"m"), *key.sign_many([b"m"] * 9)):
                key.public_key().verify(signature, b"m")
                print(signature.hex(), flush=True)

        sign()
        for _ in range(2):
            if not (child := os.fork()):
                sign()
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        sign()
    """
    which = request.node.callspec.params["library"]
    assert len(set(python(program, which, cwd=ROOT / "tests").stdout.split())) == 40


@pytest.mark.parametrize("spec", FAMILIES, ids=str)
@pytest.mark.parametrize("ending", ["destroy", "close"])
@pytest.mark.parametrize("stuck", [False, True])
def test_the_key_is_zeroed_after_its_running_batch_or_else_that_is_withheld(
    engine, monkeypatch, spec, ending, stuck
):
    running, proceed, call = threading.Event(), threading.Event(), Library.call

    def held(*arguments):
        failed = call(*arguments)
        running.set()
        assert proceed.wait(60)
        return failed

    monkeypatch.setattr(Library, "call", held)
    monkeypatch.setattr(batching, "STUCK_AFTER_SECONDS", 0.01 if stuck else 60)
    private = engine.import_key(key(spec))
    secret = private._key.provider_key.secret
    with ThreadPoolExecutor(2) as threads:
        signing = threads.submit(private.sign, b"m")
        assert running.wait(60)
        ended = threads.submit(private.destroy if ending == "destroy" else engine.close)
        if stuck:
            assert "has not returned" in str(ended.exception(60))
        else:
            with pytest.raises(TimeoutError):
                ended.result(0.02)
        assert any(secret) != stuck
        proceed.set()
        assert isinstance(signing.exception(), cf.KeyNotFound | cf.Closed) == stuck
    assert secret == bytes(len(secret)) != b""
