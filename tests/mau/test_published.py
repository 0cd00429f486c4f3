"""The built-in profiles against the published figures, and the docs against the command."""

import re
import sys
from dataclasses import replace

import pytest

from cryptoframe_engines._common.published import figures
from cryptoframe_engines.mau import _published
from cryptoframe_engines.mau._profile_file import BUILT_IN, load
from cryptoframe_engines.mau._virtual_time import rate
from cryptoframe_engines.mau._work import takes
from support.programs import ROOT, run


def test_every_figure_is_met_and_the_docs_hold_the_tables():
    *tables, _legend = run(sys.executable, "-m", "engines.mau", "published").stdout.split("\n\n")
    assert len(tables) == 3
    for table in tables:
        assert table in (ROOT / "docs/engines/mau-model.md").read_text()
    allowed = re.findall(r"^\| (\w+) .* ([+-][\d.]+)% \| +(\d+)% \|", tables[0], re.MULTILINE)
    assert [
        (device, limit) for device, error, limit in allowed if abs(float(error)) < int(limit)
    ] == [
        *[("t1", "10")] * 8,
        ("t1", "20"),
        *[("t1", "10")] * 2,
        ("t2", "15"),
        *[("bcm5820", "20")] * 6,
        ("sca4000", "10"),
    ]


def test_a_profile_that_drifts_fails_the_command(command, monkeypatch):
    monkeypatch.setattr(_published, "load", lambda name: replace(load(name), crt=name != "t1"))
    monkeypatch.setattr(_published, "refit", lambda profile, seen: profile)
    status, output, _ = command("published")
    assert status == 1
    assert re.search(r"t1 +\| rsa2048 sign .* MISSED", output)
    assert re.search(r"under its host's .* NO", output)


@pytest.mark.parametrize("device", BUILT_IN)
def test_the_fitted_constants_are_what_fitting_gives(device):
    profile = load(device)
    seen = [each for each in _published.observations(device).values() if takes(profile, each.work)]
    fitted, again = profile.stated_as("fitted"), _published.refit(profile, seen)
    assert 1 <= len(fitted) <= 6
    for name in fitted:
        assert getattr(profile, name) == pytest.approx(getattr(again, name), rel=0.002), name


@pytest.mark.parametrize(("device", "lender"), [("t2", "t1"), ("sca4000", "bcm5820")])
def test_borrowed_constants_are_the_lenders_and_only_assumed(device, lender):
    profile, source = load(device), load(lender)
    borrowed = set(source.stated_as("fitted")) - set(profile.stated_as("fitted"))
    assert {profile.origins[name] for name in borrowed} == {"assumed"}
    for name in borrowed - {"word_cycles", "setup_cycles"}:
        assert getattr(profile, name) == getattr(source, name)


@pytest.mark.parametrize("algorithm", ["rsa1024", "rsa2048"])
def test_the_t2_signs_faster_than_the_t1_in_the_ratio_of_their_ratings(algorithm):
    t1, t2 = (rate(load(device), _published._signing(algorithm), 64) for device in ("t1", "t2"))
    assert t2 / t1 == pytest.approx(37_000 / 20_000, rel=0.001)


def test_the_docs_give_the_peaks_beside_the_ratings():
    signing, aes = _published._signing("rsa1024"), _published._INIT_ONCE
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
    monkeypatch.setattr(_published, "BUILT_IN", ["t1"])

    def predicted(factor):
        altered = [
            replace(each, value=each.value * factor) if each in twins else each for each in signing
        ]
        monkeypatch.setattr(_published, "figures", lambda: altered)
        found = zip(signing, _published.comparisons(), strict=True)
        return [one.figure.value * (1 + one.left_out_error) for each, one in found if each in twins]

    assert len(twins) == 2
    assert predicted(1.2) == pytest.approx(predicted(1))
