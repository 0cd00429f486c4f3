import csv
import json
from dataclasses import asdict, fields, replace
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_engines._common.results import Result
from cryptoframe_engines.bench.compare import read_file
from cryptoframe_engines.bench.report import Report

SAMPLES = Path(__file__).with_name("samples")
FROZEN = json.loads((SAMPLES / "format-1.json").read_text())
EVERYTHING = Result(
    engine='=odd, "one"',
    algorithm="rsa2048",
    operation="sign",
    variant="batch",
    bytes=32,
    threads=2,
    processes=3,
    clock="model",
    reason="12",
    errors=1,
    ops=5,
    seconds=2.0,
    ops_per_second=2.5,
    cpu_seconds=1.0,
    spread=0.5,
    latency={"p50": 1.0, "p95": 2.0, "p99": 3.0},
    repeats=[],
    checked_by="mau",
    batch=4,
    served_by={"é": 0.25, "b": 0.75},
    fallback_reason="why",
    device="T1",
    kept_up=False,
    queue_wait=0.1,
    unit_utilisation=0.2,
    cpu_utilisation=0.3,
    printed_ops_per_second=9.0,
    notes=["one; two", "three"],
    offered_rate=2.75,
    extrapolated=True,
    padding="pss",
    device_info={"maker": "=Acme, Inc.", "firmware": "7"},
    ratio=0.5,
    ratio_low=0.4,
    ratio_high=0.6,
    ratio_to="software",
)


def read(tmp_path, text):
    (tmp_path / "f").write_text(text)
    return read_file(str(tmp_path / "f"), "f").results


@pytest.mark.parametrize("sample", ["format-1.json", "format-1.csv"])
def test_the_first_releases_files_are_read_whole(rows, sample):
    found = rows("--compare", SAMPLES / sample)
    assert len(found) == len(FROZEN["results"])  # and nothing was measured
    for row, then in zip(found, FROZEN["results"], strict=True):
        lost = {"repeats": []} if sample.endswith("csv") else {}
        assert {name: row[name] for name in then} == then | {"clock": "imported"} | lost
        assert (row["source"], row["source_clock"]) == (sample, "wall")


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize("name", ["format-1-every-kind", "format-1-ratios"])
def test_frozen_rows_of_every_kind_are_read_whole(name, suffix):
    frozen = json.loads((SAMPLES / f"{name}.json").read_text())["results"]
    found = read_file(str(SAMPLES / f"{name}.{suffix}"), "f").results
    changed = {"clock", "source", "source_clock", *["repeats", "slices"] * (suffix == "csv")}
    for row, then in zip(json.loads(json.dumps(list(map(asdict, found)))), frozen, strict=True):
        assert {field for field in then if row[field] != then[field]} <= changed
        assert row["source_clock"] == (then["source_clock"] or then["clock"])


def test_fields_and_columns_are_only_ever_added_at_the_end():
    then = list(FROZEN["results"][0])
    assert [field.name for field in fields(Result)][: len(then)] == then
    [then, *_] = csv.reader((SAMPLES / "format-1.csv").read_text().splitlines())
    assert Report([]).csv().strip().split(",")[: len(then)] == then


@pytest.mark.parametrize("write", [Report.csv, Report.json])
def test_every_field_comes_back_and_a_model_stays_a_model(tmp_path, write):
    [row] = read(tmp_path, write(Report([EVERYTHING])))
    expected = replace(EVERYTHING, clock="imported", source="f", source_clock="model")
    assert replace(row, repeats=[], slices=()) == expected
    assert read(tmp_path, write(Report([row]))) == [replace(row, source="f, in f")]


def test_a_spreadsheets_copy_of_the_csv(tmp_path):
    text = (SAMPLES / "format-1.csv").read_text()
    lines = [";".join(reversed(cells)) for cells in csv.reader(text.splitlines())]
    assert read(tmp_path, "\n".join(["\ufeffOur figures", *lines, ";;;"])) == read(tmp_path, text)


def report(**changes):
    return json.dumps({"format": 1, "results": [asdict(EVERYTHING) | changes]})


@pytest.mark.parametrize("wait", [3e-19, -3e-19])
def test_a_models_rounding_error_is_read_as_nothing(tmp_path, wait):
    assert read(tmp_path, report(queue_wait=wait))[0].queue_wait == 0


def test_an_interrupted_run_still_says_so(tmp_path):
    for interrupted in (False, True):
        (tmp_path / "f").write_text(json.dumps(FROZEN | {"interrupted": interrupted}))
        findings = read_file(str(tmp_path / "f"), "f").findings
        assert ["was interrupted" in each.text for each in findings] == [True] * interrupted


@pytest.mark.parametrize("stray", [",#N/A,", ",0,0,", "\n"])
def test_a_stray_cell_costs_only_its_row(tmp_path, stray):
    header, first, *others = (SAMPLES / "format-1.csv").read_text().splitlines()
    (tmp_path / "f").write_text("\n".join([header, first.replace(",0,", stray, 1), *others]))
    source = read_file(str(tmp_path / "f"), "f")
    assert source.results == read_file(str(SAMPLES / "format-1.csv"), "f").results[1:]
    assert "is left out: line 2" in source.findings[0].text


def test_fields_of_a_later_release_are_passed_over(tmp_path):
    assert read(tmp_path, report(joules=3)) == read(tmp_path, report())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "it is empty"),
        ("Dear all,\nit is slow.", "not the benchmark's JSON or CSV, or output of openssl"),
        ('{"format": 2, "results": []}', "in format 2, and this release reads up to 1; upgrade"),
        ('{"name": "package"}', 'no "format" number'),
        (report()[:-9], "not valid JSON"),
        (report() + "\n" + report(), "more than one JSON report"),
        (report(threads=0), "result 1: threads is 0, not a whole number from 1 up"),
        (report(ops_per_second=float("nan")), "ops_per_second is nan, not a number"),
        (report(ops_per_second=None), "result 1 has no ops_per_second"),
        (report(engine=None), "result 1 has no engine"),
        (report(latency={"p50": 1}), "not an object with p50, p95 and p99"),
        (Report([EVERYTHING]).csv()[:-40], "line 2 does not have one cell for each column"),
        ("rsa 512 bits 0.1s 0.1s 10.0 10.0\n" * 501, "over 500 runs"),
        (" " * (17 << 20), "over the limit of 16,777,216 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, message):
    with pytest.raises(cf.InvalidInput, match=message):
        read(tmp_path, text)


def test_imported_rows_are_set_against_those_measured_now(bench):
    pasted = "Machine \x1b]0;title\x07é:\nsha256 1.00k 2.00k 3.00k 4.00k 8.19k\n" * 2
    pasted += "rsa 2048 bits 0.1s 0.1s 10.0 10.0"
    result = bench(
        *("sha256", "--engine", "software", "--compare", "-", "--json", "-"),
        input=pasted,
        env={"PYTHONIOENCODING": "ascii"},
    )
    now, *then = json.loads(result.stdout)["results"]
    assert now["clock"] == "wall"
    assert {(row["clock"], row["algorithm"]) for row in then} == {("imported", "sha256")}
    assert 'openssl "Machine \\xe9" in standard input is slower than software' in result.stderr
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--compare", "missing.txt"], 2, "cannot compare with missing.txt: No such file"),
        (["--compare", "old.json", "--json", "./old.json"], 2, "would overwrite old.json"),
        (["--compare", "old.json", "ed25519"], 1, "have none of these algorithms"),
    ],
)
def test_a_mistake_costs_no_run_and_no_file(complaint, tmp_path, arguments, status, message):
    (tmp_path / "old.json").write_text(report())
    assert message in complaint(arguments, status)
    assert (tmp_path / "old.json").read_text() == report()
