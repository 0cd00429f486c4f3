import csv
import io
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

from cryptoframe_engines._common.results import Result
from cryptoframe_engines.bench._cases import INIT_ONCE, INIT_PER_OP
from cryptoframe_engines.bench._measurement import percentiles
from cryptoframe_engines.bench.report import Report
from support.programs import run


def measured(engine, case, ops):
    figures = {"seconds": 1, "cpu_seconds": 0.5, "spread": 0, "latency": percentiles([0.00125])}
    return Result(engine=engine, **case, ops=ops, ops_per_second=ops, **figures)


def shown(**console_options):
    rsa = {"algorithm": "rsa2048", "operation": "sign"}
    aes = {"algorithm": "aes-128-cbc", "operation": "encrypt", "bytes": 8000}
    per_op, once = aes | {"variant": INIT_PER_OP}, aes | {"variant": INIT_ONCE}
    refusal = "cannot generate AES(128) on mau: it has no [bold]cipher"
    rows = [
        measured("software", rsa, 1000),
        measured("pkcs11:token=a", rsa, 250),
        measured("software", per_op, 10_000),
        measured("software", once, 35_000),
        Result(engine="mau", **once, status="unsupported", reason=refusal),
    ]
    console = Console(file=io.StringIO(), color_system=None, **console_options)
    return Report(rows).text(console)


def test_the_table_compares_engines_and_gives_what_is_unsupported_one_line():
    lines = [" ".join(line.split()) for line in shown(width=200).splitlines()]
    assert "rsa2048 sign pkcs11 250 0.25 0% 50% 1.25ms 1.25ms 1.25ms wall" in lines
    assert "pkcs11 is pkcs11:token=a" in lines
    [refusal] = [line for line in lines if "mau" in line]
    assert refusal.endswith("(unsupported). Why: it has no [bold]cipher.")


def test_a_narrow_terminal_loses_columns_not_digits():
    text = shown(width=82, force_terminal=True)
    assert re.search(r"aes-128-cbc +init-once +software +35,000 +0% +50% +1.25ms .*wall", text)
    assert "p95" not in text.partition("clock wall")[0]


def test_a_pipe_gets_plain_text(bench):
    result = bench("sha256", env={"FORCE_COLOR": "1"})
    assert result.stdout.isascii()
    assert "\x1b" not in result.stdout
    assert result.stderr == ""
    assert re.search(r"^sha256 +digest +software +[\d,]+ .* wall", result.stdout, re.MULTILINE)


def test_text_in_csv_stays_text(bench, odd_engine):
    output = bench("sha256", "rsa512", "--engine", 'odd:name==1+1,"x"', "--csv", "-").stdout
    digest, sign, _ = csv.DictReader(io.StringIO(output))
    assert (digest["format"], digest["engine"]) == ("1", '\'=1+1,"x"')
    assert float(digest["p50"]) > 0
    assert sign["reason"].endswith("it only hashes")


def test_two_engines_of_one_name_stay_apart(rows):
    found = rows("dsa512", "--engine", "mau", "--engine", "mau:device=t1")
    assert [(row["engine"], row["checked_by"]) for row in found[:2]] == [
        ("mau", "software"),
        ("mau#2", "software"),
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["rsa2084"], 2, "did you mean rsa2048"),
        (["--threads", "1,0"], 2, "'0' is not a whole number from 1 to 1024"),
        (["--bytes", "8k"], 2, "'8k' is not a whole number"),
        (["--seconds", "nan"], 2, "not a positive number"),
        (["--json", "missing/out.json"], 2, "there is no folder missing"),
        (["--json", "-", "--csv", "-"], 2, "the same place"),
        (["--engines", "pkcs11:?pin-value=1234"], 2, "pin-value=..."),
        (["--engine", "sofware"], 1, "no engine named sofware"),
        (["--engine", "pkcs11:token=prod"], 1, "no token is configured"),
    ],
)
def test_a_mistake_is_explained_and_costs_no_earlier_result(
    complaint, tmp_path, arguments, status, message
):
    (tmp_path / "earlier.json").write_text("kept")
    assert message in complaint(["--json", "earlier.json", *arguments], status)
    assert (tmp_path / "earlier.json").read_text() == "kept"


def test_a_failed_write_leaves_the_earlier_file_whole(bench, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (tmp_path / "out.json").write_text("kept")
    model = "rsa512", "--engine", "mau", "--clock", "model"
    result = bench(*model, "--json", "out.json", "--csv", "/dev/null", preexec_fn=limit, status=1)
    assert result.stderr == "error: cannot write out.json: File too large\n"
    assert "rsa512" in result.stdout
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_full_disk_under_the_table_is_one_line():
    command = sys.executable, "-m", "engines.bench", "--compare", "-"
    text = b"rsa 512 bits 0.1s 0.1s 10.0 10.0"
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(command, input=text, stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert result.stderr == b"error: cannot write the output: No space left on device\n"


def test_the_workers_start_beside_a_foreign_engines_module(tmp_path):
    (tmp_path / "engines.py").write_text("raise SystemExit('not ours')")
    options = "rsa512", "--engine", "mau", "--multi", "2", "--seconds", "0.01", "--csv", "-"
    output = run(sys.executable, "-m", "cryptoframe_engines.bench", *options, cwd=tmp_path).stdout
    assert {row["status"] for row in csv.DictReader(io.StringIO(output))} == {"ok"}


def test_without_softhsm(bench, tmp_path):
    hidden = {"CRYPTOFRAME_MODULE_PATH": str(tmp_path)}
    assert (
        "SoftHSM was not found; install" in bench("--engine", "pkcs11", env=hidden, status=1).stderr
    )
    assert "no second engine could check: sha256" in bench("sha256", env=hidden).stdout
