import re
import tomllib
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_engines.mau._model.profile import CONSTANTS, ORIGINS, as_text
from cryptoframe_engines.mau._model.profile_file import BUILT_IN, as_toml, load
from support.programs import ROOT

SAMPLE = Path(__file__).with_name("samples") / "format-1.toml"
PAGE = ROOT / "docs/engines/mau-profiles.md"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "my card.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


def test_format_1_is_read_whole_and_keeps_its_meaning():
    profile, tables = load(str(SAMPLE)), tomllib.loads(SAMPLE.read_text())
    for origin in ORIGINS:
        for name, value in tables[origin].items():
            expected = tuple(value) if isinstance(value, list) else value
            assert (getattr(profile, name), profile.origins[name]) == (expected, origin)
    engine = cf.open("mau", device=SAMPLE)
    host = (20000 + 10 * 64**2) / 2000e6
    unit = 1000 + 0.25 * (16 * 6240 + 8256) + 3 * 17 * 64 * 2**2
    prediction = engine.predict(cf.RSA(2048), operation="verify")
    assert (prediction.device, prediction.extrapolated) == ("Frozen sample", True)
    assert prediction.latency["p50"] == pytest.approx(host + (5000 + unit) / 500e6)


@pytest.mark.parametrize("device", [*BUILT_IN, str(SAMPLE)])
def test_a_profile_survives_being_written(device, saved):
    profile = load(device)
    again = load(saved(as_toml(profile)))
    assert (again, again.origins) == (profile, profile.origins)


def test_show_prints_a_file_to_start_from(command, saved):
    assert load(saved(command("show", "bcm5820")[1])) == load("bcm5820")


def test_a_path_may_begin_at_home(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    saved("format = 1")
    assert load("~/my card.toml").name == "my card"


def test_what_a_base_lends_is_only_assumed(saved):
    profile = load(saved('format = 1\nbase = "t1"\n[documented]\nunits = 6'))
    assert (profile.name, profile.units, profile.clock_mhz) == ("my card", 6, 1200)
    assert (profile.names_from("documented"), profile.names_from("fitted")) == (["units"], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(saved, encoding, newline):
    text = "# 60 µs\n" + SAMPLE.read_text()
    assert load(saved(text.replace("\n", newline).encode(encoding))) == load(str(SAMPLE))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must begin with format = 2"),
        ("format = 3\n[new]", "format 3, and this release reads 2"),
        ("format = 2\nmeasured = 'rsa2048 sign'", "measured must be a list"),
        ("format = 2\nmeasured = ['rsa2048']", "not like 'rsa2048 sign'"),
        ("format = 2\nmeasured = ['rsa2048 exchange']", "the operation of rsa2048 is"),
        pytest.param("a." * 30_000 + "a = 1", "more than 200 dots", id="dotted"),
        ("format = 1\nunits = 2", "'units' is not one of .* where it came from"),
        ("format = 1\nunits 2", "line 2"),
        ("format = 1\nassumed = 2", "must be a table"),
        ("format = 1\nbase = 't9'", "base must be one of t1"),
        ("format = 1\nname = 5", "name must be text"),
        ("format = 1\n[fitted]\nunit = 2", "no constant 'unit'; there are clock_mhz, units"),
        ("format = 1\n[fitted]\nunits = 2\n[assumed]\nunits = 3", "units is stated twice"),
        ("format = 1\n[fitted]\nunits = 2.5", "units must be a whole number from 1 to 1,024"),
        ("format = 1\n[fitted]\nunits = true", "units must be a whole number"),
        ("format = 1\n[fitted]\nclock_mhz = nan", "clock_mhz must be a number"),
        ("format = 1\n[fitted]\ncall_cycles = -1", "call_cycles must be a number from 0"),
        ("format = 1\n[fitted]\ncrt = 'maybe'", "crt must be true or false"),
        ("format = 1\n[fitted]\naes_modes = ['ecb']", "a list from cbc, ctr, gcm"),
        pytest.param("#" * 70_000, "over the limit of 65,536 bytes", id="long"),
        pytest.param("format = " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_profile_is_refused_with_its_name_and_the_cause(saved, text, message):
    with pytest.raises(cf.InvalidInput, match=rf"my card\.toml.*{message}"):
        cf.open("mau", device=saved(text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("device=missing.toml", "cannot read missing.toml: No such file"),
        ("device=", "no device ''"),
        ("unit=4", "no option unit; its options are device, pace, .* clock_mhz, units"),
        ("units=0", "units must be a whole number from 1"),
        ("placement=loose", "placement must be floating or bound"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(cf.InvalidInput, match=message):
        cf.open(f"mau:{options}")


def test_the_docs_give_every_constant_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| `?([\w.]+)`? \|", PAGE.read_text(), re.MULTILINE))
    assert listed == {name: as_text(each.default) or "none" for name, each in CONSTANTS.items()}


def test_the_docs_profile_does_what_the_page_says(saved):
    [text] = re.findall(r"^```toml\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    engine = cf.open("mau", device=saved(text))
    one, many = (engine.predict(cf.RSA(2048), operation="sign", threads=n) for n in (1, 32))
    rates = f"{one.ops / one.seconds:,.0f} signs/s to one caller and {many.ops / many.seconds:,.0f}"
    assert rates in PAGE.read_text()
