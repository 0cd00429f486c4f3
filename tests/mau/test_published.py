"""The built-in profiles against the published figures, and the docs against the command."""

import re
import sys
from dataclasses import replace
from itertools import islice

import pytest

from cryptoframe_engines._common.published import figures
from cryptoframe_engines.mau._command import published
from cryptoframe_engines.mau._model.profile_file import BUILT_IN, load
from cryptoframe_engines.mau._model.simulation import rate
from cryptoframe_engines.mau._model.work import Work
from support.programs import ROOT, run


def test_every_figure_is_met_and_the_docs_hold_the_tables():
    *tables, legend = run(sys.executable, "-m", "engines.mau", "published").stdout.split("\n\n")
    assert len(tables) == 3
    assert "Of 22 figures, 19 hold, and 3 are outside the model." in legend
    for table in tables:
        assert table in (ROOT / "docs/engines/mau-model.md").read_text()
    allowed = re.findall(r"^\| (\w+) .* ([+-][\d.]+)% \| +(\d+)% \|", tables[0], re.MULTILINE)
    assert [
        (device, limit) for device, error, limit in allowed if abs(float(error)) < int(limit)
    ] == [
        *[("t1", "10")] * 11,
        ("t2", "15"),
        *[("bcm5820", "20")] * 6,
        ("sca4000", "10"),
    ]


def test_a_profile_that_drifts_fails_the_command(command, monkeypatch):
    monkeypatch.setattr(published, "load", lambda name: replace(load(name), crt=name != "t1"))
    monkeypatch.setattr(published, "refit", lambda profile, seen: profile)
    status, output, _ = command("published")
    assert status == 1
    assert re.search(r"t1 +\| rsa2048 sign .* MISSED", output)
    assert re.search(r"under its host's .* NO", output)


def test_a_figure_that_a_profile_wrongly_declines_fails_the_command(command, monkeypatch):
    comparisons = [replace(each, error=None) for each in islice(published.comparisons(), 1)]
    monkeypatch.setattr(published, "comparisons", lambda: comparisons)
    status, output, _ = command("published")
    assert status == 1
    assert re.search(r"declined .* MISSED", output)
    assert "Of 1 figures, 0 hold, and 0 are outside" in output


@pytest.fixture(scope="module")
def comparisons():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(published, "refit", lambda profile, rows: profile)
        return list(published.comparisons())


@pytest.mark.parametrize("device", BUILT_IN)
def test_the_fitted_constants_are_what_fitting_gives(device, comparisons):
    profile = load(device)
    seen = [each for each in comparisons if each.figure.device == device and each.holds]
    fitted, again = profile.names_from("fitted"), published.refit(profile, seen)
    assert 1 <= len(fitted) <= 6
    for name in fitted:
        assert getattr(profile, name) == pytest.approx(getattr(again, name), rel=0.002), name


@pytest.mark.parametrize("device", BUILT_IN)
def test_a_profile_claims_only_the_measurements_that_it_meets(device, comparisons):
    met = [each for each in comparisons if each.figure.device == device and each.holds]
    assert set(load(device).measured) == {each.work for each in met if each.figure.kind != "rated"}


@pytest.mark.parametrize(("device", "lender"), [("t2", "t1"), ("sca4000", "bcm5820")])
def test_borrowed_constants_are_the_lenders_and_only_assumed(device, lender):
    profile, source = load(device), load(lender)
    borrowed = set(source.names_from("fitted")) - set(profile.names_from("fitted"))
    assert {profile.origins[name] for name in borrowed} == {"assumed"}
    for name in borrowed - {"word_cycles", "setup_cycles"}:
        assert getattr(profile, name) == getattr(source, name)


@pytest.mark.parametrize("algorithm", ["rsa1024", "rsa2048"])
def test_the_t2_signs_faster_than_the_t1_in_the_ratio_of_their_ratings(algorithm):
    t1, t2 = (rate(load(device), Work.named(algorithm), 64) for device in ("t1", "t2"))
    assert t2 / t1 == pytest.approx(37_000 / 20_000, rel=0.001)


def test_the_docs_give_the_peaks_beside_the_ratings():
    signing, aes = Work.named("rsa1024"), published._INIT_ONCE
    page = (ROOT / "docs/engines/mau-model.md").read_text()
    for device, work, scale, rated in [
        ("t1", signing, 1, 20_000),
        ("t2", signing, 1, 37_000),
        ("t2", aes, aes.size * 8 / 1e9, 44),
    ]:
        peak = rate(load(device), work, 64) * scale
        assert f"| {rated:,} | {peak:,.0f} | {peak / rated:.0%} |" in page


def test_a_figure_left_out_has_no_say_in_its_own_prediction_at_either_clock(monkeypatch):
    signing = [each for each in figures() if (each.device, each.operation) == ("t1", "sign")]
    twins = [each for each in signing if (each.algorithm, each.threads) == ("rsa1024", 32)]
    monkeypatch.setattr(published, "BUILT_IN", ["t1"])

    def predicted(factor):
        altered = [
            replace(each, value=each.value * factor) if each in twins else each for each in signing
        ]
        monkeypatch.setattr(published, "figures", lambda: altered)
        found = zip(signing, published.comparisons(), strict=True)
        return [one.figure.value * (1 + one.left_out_error) for each, one in found if each in twins]

    assert len(twins) == 2
    assert predicted(1.2) == pytest.approx(predicted(1))
