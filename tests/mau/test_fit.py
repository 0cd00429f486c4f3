import errno
import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cryptoframe as cf
from cryptoframe_engines.mau._command import fit as fitting
from cryptoframe_engines.mau._model.profile import Profile
from cryptoframe_engines.mau._model.profile_file import load
from cryptoframe_engines.mau._model.simulation import rate as simulated_rate
from cryptoframe_engines.mau._model.work import Work
from support.programs import ROOT, run

# A run of the benchmark on SoftHSM, on two cores, less the fields that a fit does not read.
SOFTHSM = json.loads((Path(__file__).with_name("samples") / "softhsm.json").read_text())
RSA = cf.RSA(2048)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fit(command):
    """Saves the profile as out.toml, and gives what was printed."""

    def fit(*arguments):
        status, output, errors = command("fit", *arguments, "--output", "out.toml")
        assert (status, errors) == (0, "")
        return output

    return fit


def rates(algorithm="rsa2048", /, **by_callers):
    flags = (f"--rate={callers[1:]}={rate}" for callers, rate in by_callers.items())
    return "--algorithm", algorithm, *flags


def predicted(threads, spec=RSA, mechanism=None, operation="sign", device="out.toml", size=0):
    engine = cf.open("mau", device=device, pace=False)
    prediction = engine.predict(spec, mechanism, operation=operation, size=size, threads=threads)
    return prediction.ops / prediction.seconds


def report(rows=None, cores=2, **changes):
    rows = [row | changes for row in rows or SOFTHSM["results"]]
    Path("run.json").write_text(json.dumps(SOFTHSM | {"host": {"cores": cores}, "results": rows}))
    return "run.json"


@pytest.mark.parametrize("operation", ["sign", "verify"])
@pytest.mark.parametrize("source", ["file", "rates"])
def test_softhsm_at_1_and_2_threads_predicts_4_and_8(fit, source, operation):
    rows = [row for row in SOFTHSM["results"] if row["operation"] == operation]
    one, two, four, eight = (row["ops_per_second"] for row in rows)
    source = [report(rows[:2])] if source == "file" else rates(_1=one, _2=two)
    fit(*source, "--operation", operation)
    assert predicted(4, operation=operation) == pytest.approx(four, rel=0.2)
    assert predicted(8, operation=operation) == pytest.approx(eight, rel=0.2)


def test_a_token_that_runs_on_the_host_scales_with_its_cores(fit):
    assert "16 host cores" in fit(report(SOFTHSM["results"][:2], cores=16))
    assert predicted(32) == pytest.approx(16 * predicted(1), rel=0.02)


def test_a_token_that_a_second_thread_slows_down(fit):
    one, two = SOFTHSM["results"][:2]
    fit(report([one, two | {"ops_per_second": 480}]))
    assert [predicted(1), predicted(8)] == pytest.approx([one["ops_per_second"], 480], rel=0.01)


def test_short_calls_and_simulators_are_warned_of(fit):
    assert not re.search("GIL|simulator", fit(report()))
    assert "GIL" in fit(report(), "--operation", "verify")
    assert "a simulator (Widget)" in fit(report(device="Widget", kept_up=True))


def test_rows_of_other_runs_are_not_pooled(fit, command):
    ours = SOFTHSM["results"][:2]
    imported = {"clock": "imported", "source_clock": "wall", "ops_per_second": 100}
    old, older = ([row | imported | {"source": name} for row in ours] for name in "ab")
    fit(report(old + ours))
    assert predicted(1) == pytest.approx(ours[0]["ops_per_second"], rel=0.03)
    fit(report(old))
    assert predicted(1) == pytest.approx(100, rel=0.03)
    assert "several files" in command("fit", report(old + older))[2]


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {
            "units": st.integers(1, 12),
            "product_cycles": st.floats(0.1, 1),
            "unit_sharing": st.floats(0, 0.3),
        }
    ),
    st.just({"polls": True})
    | st.fixed_dictionaries(
        {
            "host_cores": st.integers(1, 4),
            "call_cycles": st.floats(0, 2e5),
            "round_trip_cycles": st.floats(0, 3e6),
        }
    ),
    st.integers(1, 32),
)
def test_the_fits_short_cut_agrees_with_the_simulation(device, host, callers):
    profile, work = Profile(name="", max_rsa_bits=2048, **device, **host), Work(RSA, "sign")
    simulated = simulated_rate(profile, work, callers)
    assert fitting._rate(profile, work, callers) == pytest.approx(simulated, rel=0.03)


def test_an_offloading_device_is_recovered_from_its_rows(fit):
    card = cf.open("mau", device="sca4000", pace=False)

    def row(threads):
        model = card.predict(RSA, operation="sign", threads=threads)
        counts = {"ops": model.ops, "cpu_seconds": model.cpu_seconds, "threads": threads}
        return SOFTHSM["results"][0] | counts | {"ops_per_second": model.ops / model.seconds}

    assert "levelling off" not in fit(report([row(1), row(24), row(48)]))
    for threads in 4, 12, 64:
        assert predicted(threads) == pytest.approx(predicted(threads, device="sca4000"), rel=0.03)
    profile = load("out.toml")
    assert profile.units in (15, 16)
    assert profile.call_cycles == pytest.approx(58890 / 0.93, rel=0.001)
    assert profile.origins["units"] == profile.origins["call_cycles"] == "fitted"


def test_rates_that_still_rise_give_a_floor_unless_the_units_are_known(fit):
    assert "levelling off" in fit(*rates(_1=100, _2=200))
    assert predicted(16) == pytest.approx(200, rel=0.01)
    assert load("out.toml").origins["units"] == "assumed"
    fit(*rates(_1=100, _2=200), "--units", 8)
    assert predicted(16) == pytest.approx(800, rel=0.01)


def test_a_gradual_knee_is_followed_and_a_collapse_is_owned_up_to(fit):
    assert "do not rely" not in fit(*rates(_1=100, _4=330, _8=500, _16=600))
    assert [predicted(n) for n in (1, 4, 8, 16)] == pytest.approx([100, 330, 500, 600], rel=0.03)
    assert "do not rely" in fit(*rates(_1=100, _2=80, _4=40))
    assert "do not rely" in fit(*rates(_1=339, _2=0.07, _3=4e6, _8=0.02, _100=9e5))


@pytest.mark.parametrize(
    ("algorithm", "work"),
    [
        ("ecdsap384", (cf.EC("P-384"), None, "sign")),
        ("ffdh3072", (cf.DH("ffdhe3072"), None, "exchange")),
        ("aes-256-gcm", (cf.AES(256), cf.GCM(), "encrypt")),
    ],
)
def test_other_algorithms(fit, algorithm, work):
    fit(*rates(algorithm, _1=1000, _8=2500))
    assert [predicted(n, *work, size=8192) for n in (1, 8)] == pytest.approx([1000, 2500], rel=0.01)


@pytest.mark.parametrize(
    ("algorithm", "spec", "fitted", "other"),
    [("rsa2048", RSA, "sign", "verify"), ("ecdhp256", cf.EC("P-256"), "exchange", "sign")],
)
def test_only_the_fitted_operation_is_not_extrapolated(fit, algorithm, spec, fitted, other):
    fit(*rates(algorithm, _1=2310, _72=65901))
    engine = cf.open("mau", device="out.toml")
    assert not engine.predict(spec, operation=fitted).extrapolated
    assert engine.predict(spec, operation=other).extrapolated


def test_a_failed_write_leaves_the_earlier_profile(fit, command, monkeypatch):
    def disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    fit(*rates(_1=100))
    monkeypatch.setattr(os, "fsync", disk_full)
    status, _, errors = command("fit", *rates(_1=200), "--output", "out.toml")
    assert (status, "No space left" in errors) == (2, True)
    assert predicted(1) == pytest.approx(100, rel=0.01)


def test_a_name_stays_text_and_standard_output_holds_the_profile_alone(command):
    name = 'a "b"\\\n[fitted]\x1b é'
    _, output, errors = command("fit", *rates(_1=50), "--name", name, "--output", "-")
    Path("out.toml").write_text(output)
    assert load("out.toml").name == 'a "b"\\ [fitted] é'
    assert "modelled/s" in errors


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clock": "model"}, "none of its rows"),
        ({"clock": "imported", "source_clock": None}, "none of its rows"),
        ({"status": "OK"}, "status is 'OK', not \"ok\" or"),
        ({"offered_rate": 100}, "none of its rows"),
        ({"variant": "batch"}, "none of its rows"),
        ({"device": "UltraSPARC T1", "kept_up": False}, "none of its rows"),
        ({"algorithm": "ed25519"}, "no algorithm 'ed25519'"),
        ({"ops_per_second": 0}, "result 1 has no ops_per_second"),
        ({"ops_per_second": 1e9}, "a rate is 0.01 to"),
        ({"ops_per_second": "fast"}, "ops_per_second is 'fast', not a number"),
        ({"threads": 5000}, "1 to 1024 callers"),
    ],
)
def test_rows_that_cannot_be_fitted(command, changes, message):
    status, _, errors = command("fit", report(**changes))
    assert status == 2
    assert message in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "FILE --rate is required"),
        ("--rate 1=5", "--algorithm rsa2048"),
        ("--rate 1=1,033 --algorithm rsa2048", "with no commas"),
        ("--rate 1=5 --algorithm dsa1024 --operation decrypt", "is sign or verify"),
        ("--rate 1=5 --algorithm aes-128-cbc --bytes 0", "an AES operation is of 1 to"),
        ("--rate 1=5 --algorithm rsa2048 --units 0", "units must be"),
        ("--rate 1=5 --algorithm rsa2048 --threads 0", "number from 1"),
        ("run.json", "choose one with --engine: it has 'a', 'b'"),
        ("run.json --engine c", "no measured row has the engine 'c'"),
        ("run.json --engine a --output ./run.json", "holds the measurements"),
        ("run.json --engine a --output no/such.toml", "cannot write no/such.toml"),
        ("newer.json", "format 2, and this release reads up to 1"),
        ("run.csv", "it is not valid JSON"),
        ("absent.json", "cannot read absent.json"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(command, arguments, message):
    before = Path(report([SOFTHSM["results"][0] | {"engine": name} for name in "ab"])).read_text()
    Path("newer.json").write_text('{"format": 2}')
    Path("run.csv").write_text("format,engine\n1,a\n")
    status, _, errors = command("fit", *arguments.split())
    assert status == 2
    assert message in errors
    assert Path("run.json").read_text() == before


def test_the_docs_commands_run_and_print_what_the_page_shows():
    page = (ROOT / "docs/engines/mau-profiles.md").read_text()
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    output = ""
    for line in "".join(blocks).splitlines():
        arguments = shlex.split(line)[1:]
        briefly = ["--seconds", "0.05"] if "engines.bench" in arguments else []
        output += run(sys.executable, *arguments, *briefly).stdout
    [shown] = re.findall(r"^```text\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert shown in output
    assert re.search(r"^rsa2048 +sign +.* 8 .* model", output, re.MULTILINE)
