"""The model in virtual time, against sums done by hand and the laws of queues."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cryptoframe as cf
from cryptoframe_engines.mau._model import simulation
from cryptoframe_engines.mau._model.cost import job
from cryptoframe_engines.mau._model.profile import Profile
from cryptoframe_engines.mau._model.profile_file import load
from cryptoframe_engines.mau._model.work import Work

CBC = cf.CBC(bytes(16), padding=False)
AES = {"spec": cf.AES(128), "mechanism": CBC}


def predict(options, spec=None, mechanism=None, operation="sign", **load):
    engine = cf.open(f"mau:{options}", allow_weak=True, pace=False)
    return engine.predict(spec or cf.RSA(1024), mechanism, operation=operation, **load)


def rate(*arguments, **load):
    prediction = predict(*arguments, **load)
    return prediction.ops / prediction.seconds


@pytest.mark.parametrize(
    ("spec", "operation", "crt", "products"),
    [
        # On n words a square has n(n+1)/2 + n*n + n products, and a multiply 2*n*n + n.
        (cf.RSA(1024), "verify", True, 16 * 408 + 528),
        (cf.RSA(1024), "sign", False, 1024 * 408 + 512 * 528),
        (cf.RSA(1024), "decrypt", True, 2 * (512 * 108 + 256 * 136)),
        (cf.DSA(1024), "sign", True, 160 * 408 + 80 * 528),
        (cf.DSA(1024), "verify", True, 2 * (160 * 408 + 80 * 528)),
        (cf.DH("ffdhe2048"), "exchange", True, 225 * 1584 + 112.5 * 2080),
        (cf.EC("P-256"), "sign", True, 256 * (6.5 * 30 + 8.5 * 36)),
    ],
)
def test_a_units_time_is_that_of_its_word_products(spec, operation, crt, products):
    profile = Profile(name="one product a microsecond", clock_mhz=1, product_cycles=1, crt=crt)
    assert job(profile, Work(spec, operation)).unit == pytest.approx(products / 1e6)


def test_aes_takes_time_by_the_round_and_the_block():
    def unit_cycles(bits, size, operation):
        one = predict("device=t2;round_cycles=1", cf.AES(bits), CBC, operation, size=size)
        return one.latency["p50"] * one.unit_utilisation * 8 * 1400e6

    assert unit_cycles(128, 8192, "encryptor") == pytest.approx(512 * 10)
    assert unit_cycles(256, 17, "encryptor") == pytest.approx(2 * 14, rel=1e-3)
    assert unit_cycles(128, 8192, "encrypt") == pytest.approx(512 * 10 + 1000)


def test_gcm_is_ctr_on_the_unit_and_a_hash_of_each_block_on_the_host():
    gcm, ctr = (job(load("t2"), Work(cf.AES(128), "encrypt", mode, 33)) for mode in ("gcm", "ctr"))
    assert gcm.unit == ctr.unit
    assert (gcm.host - ctr.host) * 1400e6 == pytest.approx(3 * load("t2").ghash_cycles)


def test_a_saturated_unit_queues_its_callers():
    alone, crowd = (predict("device=bcm5820;units=1", threads=threads) for threads in (1, 5))
    service = alone.latency["p50"] * alone.unit_utilisation
    assert alone.queue_wait == 0
    assert crowd.ops / crowd.seconds == pytest.approx(1 / service)
    assert crowd.latency["p99"] == pytest.approx(5 * service)
    assert crowd.queue_wait == pytest.approx(5 * service - alone.latency["p50"])
    assert crowd.cpu_seconds / crowd.ops == pytest.approx(58890 / 930e6)
    assert crowd.cpu_utilisation == pytest.approx(crowd.cpu_seconds / crowd.seconds)


def test_the_overrides_do_what_they_say():
    full = rate("", threads=32)
    assert rate("clock_mhz=600", threads=32) == pytest.approx(full / 2)
    assert rate("units=4", threads=32) == pytest.approx(full / 2)
    assert rate("placement=bound", threads=4) == pytest.approx(full / 8)
    assert rate("placement=bound", threads=8) == pytest.approx(full / 4)
    assert rate("", threads=8) == pytest.approx(8 * rate(""))
    assert 2 < full / rate("crt=false", threads=32) < 4
    assert rate("failed_units=3", threads=32) == pytest.approx(full * 5 / 8, rel=0.01)
    assert rate("failed_units=3;fault_seconds=5-6", threads=32) == full


def test_the_slowest_of_hosts_still_has_a_rate():
    assert rate("host_clock_mhz=1e-320") > 0


def test_threads_that_share_a_core_slow_each_other():
    alone, shared = (predict("", operation="verify", threads=threads) for threads in (8, 32))
    slowdown = (shared.cpu_seconds / shared.ops) / (alone.cpu_seconds / alone.ops)
    assert slowdown == pytest.approx(1 + 3 * load("t1").core_sharing)


def test_one_core_stands_for_all_without_changing_the_answer(monkeypatch):
    short_cut = predict("", threads=24)
    monkeypatch.setattr(simulation, "gcd", lambda *_: 1)
    whole = predict("", threads=24)
    assert whole.ops / whole.seconds == pytest.approx(short_cut.ops / short_cut.seconds)
    assert whole.latency == pytest.approx(short_cut.latency)
    assert whole.cpu_utilisation == pytest.approx(short_cut.cpu_utilisation)


@pytest.mark.parametrize(
    ("options", "load", "extrapolated"),
    [
        ("", {"threads": 32}, False),
        ("units=8", {"operation": "verify_digest", "size": 32}, False),
        ("", {"operation": "decrypt"}, True),
        ("", {"spec": cf.RSA(1536)}, True),
        ("", {"spec": cf.DSA(1024)}, True),
        ("units=4", {}, True),
        ("failed_units=1", {}, True),
        ("device=t2", {}, True),
        ("device=sca4000", {}, True),
        ("device=t2", AES | {"operation": "encryptor", "size": 8192}, False),
        ("device=t2", AES | {"operation": "encryptor", "size": 16}, True),
        ("device=t2", AES | {"operation": "encrypt", "size": 8192}, True),
    ],
)
def test_what_was_not_measured_on_that_very_device_is_extrapolated(options, load, extrapolated):
    assert predict(options, **load).extrapolated == extrapolated


def test_a_prediction_is_the_same_every_time():
    assert predict("", threads=13) == predict("", threads=13)


@settings(max_examples=30)
@given(
    st.fixed_dictionaries(
        {
            "units": st.integers(1, 6),
            "host_cores": st.integers(0, 3),
            "threads_per_core": st.integers(1, 4),
            "polls": st.booleans(),
            "placement": st.sampled_from(["floating", "bound"]),
            "call_cycles": st.floats(0, 3e6),
            "round_trip_cycles": st.floats(0, 3e6),
        }
    ),
    st.integers(1, 24),
)
def test_no_machine_beats_its_bottleneck(constants, threads):
    profile, work = replace(load("t1"), **constants), Work(cf.RSA(1024), "sign")
    each = job(profile, work)
    on_thread = each.seconds if profile.polls else each.host
    bound = min(
        threads / each.seconds, profile.units / each.unit, profile.hardware_threads / on_thread
    )
    assert 0 < simulation.rate(profile, work, threads) <= bound * 1.02


@pytest.mark.parametrize(
    ("options", "load", "error", "message"),
    [
        ("", {"spec": cf.RSA(4096)}, cf.Unsupported, "only RSA up to 2048"),
        ("", {"threads": 4097}, cf.Unsupported, "at most 4096 callers"),
        ("", {"operation": "generate"}, cf.Unsupported, "not modelled"),
        ("outage=true", {}, cf.EngineUnavailable, "does not answer"),
        ("queue_length=1", {"threads": 24}, cf.EngineUnavailable, "queue is full"),
    ],
)
def test_what_would_fail_is_not_given_a_rate(options, load, error, message):
    with pytest.raises(error, match=message):
        predict(options, **load)
