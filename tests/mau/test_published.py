"""The built-in profiles against the published figures, and the docs against the command."""

import re
import sys
from dataclasses import replace

import pytest

from engines.mau import _published
from engines.mau._profile_file import BUILT_IN, load
from engines.mau._work import takes
from support.programs import ROOT, run


def test_every_figure_is_met_and_the_docs_hold_the_tables():
    *tables, _legend = run(sys.executable, "-m", "engines.mau", "published").stdout.split("\n\n")
    assert len(tables) == 3
    for table in tables:
        assert table in (ROOT / "docs/mau-model.md").read_text()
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
    assert borrowed
    for name in borrowed:
        assert (getattr(profile, name), profile.origins[name]) == (getattr(source, name), "assumed")
