"""The layouts are those of apps/speed.c in each release. The figures are made up."""

import html
import quopri
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cryptoframe as cf
from cryptoframe_engines.bench.compare import read_file, read_speed
from support.programs import run

CPU_TIME = """\
engine "card" set.
Doing aes-128 cbc for 3s on 16 size blocks: 90000 aes-128 cbc's in 0.30s
Doing aes-128 cbc for 3s on 8192 size blocks: 6000 aes-128 cbc's in 0.00s
Doing 1024 bit private rsa's for 10s: 8000 1024 bit private RSA's in 0.40s
Doing 1024 bit public rsa's for 10s: 30000 1024 bit public RSA's in 1.50s
OpenSSL 0.9.8e 23 Feb 2007
built on: Mon Mar  3 10:00:00 UTC 2008
options:bn(64,64) md2(int) rc4(ptr,char) des(idx,cisc,16,int) aes(partial) blowfish(ptr2)
available timing options: TIMES TIMEB HZ=100 [sysconf value]
timing function used: times
The 'numbers' are in 1000s of bytes per second processed.
type             16 bytes   8192 bytes
aes-128 cbc       4800.00k         infk
                  sign    verify    sign/s verify/s
rsa 1024 bits 0.000050s 0.000050s  20000.0  20000.0
"""
ONE_ONE = """\
You have chosen to measure elapsed time instead of user CPU time.
Doing 256 bits sign ecdsa's for 10s: 300000 256 bits ECDSA signs in 10.00s
Doing 256 bits verify ecdsa's for 10s: 100100 256 bits ECDSA verify in 10.01s
Doing 256 bits sign ecdsa's for 10s: 20000 256 bits ECDSA signs in 10.00s
Doing 256 bits verify ecdsa's for 10s: 25000 256 bits ECDSA verify in 10.00s
Doing 253 bits  ecdh's for 10s: 240000 253-bits ECDH ops in 10.00s
OpenSSL 1.1.1f  31 Mar 2020
                              sign    verify    sign/s verify/s
 256 bits ecdsa (nistp256)   0.0000s   0.0001s  30000.0  10000.0
 256 bits ecdsa (brainpoolP256r1)   0.0005s   0.0004s   2000.0   2500.0
                              op      op/s
 253 bits ecdh (X25519)   0.0000s  24000.0
                              sign    verify    sign/s verify/s
 253 bits EdDSA (Ed25519)   0.0001s   0.0001s  19000.0   7000.0
"""
FOUR = """\
Doing hmac(sha256) ops for 3s on 64 size blocks: 600000 hmac(sha256) ops in 3.00s
Doing 3072 bits private rsa sign ops for 10s: 5000 3072 bits private RSA sign ops in 10.00s
Doing 384 bits  secp384r1 ops for 10s: 12000 secp384r1 ops in 6.00s
Doing rsa3072 signs ops for 10s: 4900 rsa3072 signature sign ops in 10.00s
version: 4.0.0
The 'numbers' are in 1000s of bytes per second processed.
type             64 bytes
hmac(sha256)     12800.00k
                   sign    verify    encrypt   decrypt   sign/s verify/s  encr./s  decr./s
rsa  3072 bits 0.002000s 0.000040s 0.000050s 0.002500s    500.0  25000.0  20000.0    400.0
                              sign    verify    sign/s verify/s
 521 bits EC (secp521r1)   0.0003s   0.0006s   3300.0   1700.0
                              op      op/s
 384 bits ecdh (secp384r1)   0.0005s   2000.0
                       op     op/s
2048 bits ffdh   0.0004s   2500.0
                               keygen    encaps    decaps keygens/s  encaps/s  decaps/s
                 ML-KEM-768 0.000050s 0.000025s 0.000040s   20000.0   40000.0   25000.0
                               keygen     signs    verify keygens/s    sign/s  verify/s
                    rsa3072 0.200000s 0.002041s 0.000042s       5.0     490.0   24000.0
"""
MULTI = """\
+DT:aes-256-ctr:3:1024
+DT:aes-256-ctr:3:1024
+R:3000:aes-256-ctr:3.000000
+DTP:2048:private:rsa:10
+R:3000:aes-256-ctr:3.000000
+DTP:2048:private:rsa:10
+R1:7000:2048:10.00
+DTP:2048:public:rsa:10
+R1:7000:2048:10.00
+DTP:2048:public:rsa:10
+R2:200000:2048:10.00
+R2:200000:2048:10.00
Forked child 0
Forked child 1
Got: +H:1024 from 0
Got: +F:22:aes-256-ctr:1024000.00 from 0
Got: +F2:2:2048:700.000000:20000.000000 from 0
Got: +H:1024 from 1
Got: +F:22:aes-256-ctr:1024000.00 from 1
Got: +F2:2:2048:700.000000:20000.000000 from 1
OpenSSL 1.1.1f  31 Mar 2020
evp               2048.00k
                  sign    verify    sign/s verify/s
rsa 2048 bits 0.000714s 0.000025s   1400.0  40000.0
"""
MACHINE_READABLE = """\
+DT:sha256:3:16
+R:3000000:sha256:1.500000
+DTP:2048:private:rsa sign:10
+R1:9000:2048:4.50
+H:16
+F:6:sha256:32000000.00
+F2:2:2048:2000.000000:50000.000000:45000.000000:1900.000000
+F4:4:384:1000.000000:1200.000000
+F5:3:256:16000.000000:0.000063
+F6:0:253:Ed25519:21000.000000:8000.000000
+F8:0:2048:2500.000000:0.000400
"""
TWO_TABLES = """\
Hello, is this to be expected?

With the card:

                  sign    verify    sign/s verify/s
rsa 2048 bits   0.2000s   0.0010s      5.0   1000.0

Without it:

                  sign    verify    sign/s verify/s
rsa 2048 bits   0.1000s   0.0025s     10.0    400.0
"""


def rates(text):
    results = read_speed("f", text).results
    return {
        " ".join(map(str, filter(None, [row.algorithm, row.operation, row.bytes]))): round(
            row.ops_per_second, 1
        )
        for row in results
    }


def test_rates_over_cpu_time_are_recomputed_from_the_counts():
    assert rates(CPU_TIME) == {
        "aes-128-cbc encrypt 16": 30_000,
        "aes-128-cbc encrypt 8192": 2000,
        "rsa1024 sign": 800,
        "rsa1024 verify": 3000,
    }
    source = read_speed("f", CPU_TIME)
    cipher, _, sign, _ = source.results
    assert (cipher.variant, cipher.engine) == ("init-once", "openssl 0.9.8e with card")
    assert (sign.ops, sign.seconds, sign.cpu_seconds) == (8000, 10, 0.4)
    assert (sign.clock, sign.source_clock, sign.printed_ops_per_second) == ("imported", "wall", 2e4)
    [finding] = source.findings
    assert finding.warning
    assert "divided by CPU time" in finding.text
    assert "300,000.0/s for aes-128-cbc encrypt was 30,000.0/s" in finding.evidence


def test_advice_in_the_prose_is_not_taken_for_the_command():
    advised = f"Next time I will try openssl speed -elapsed -multi 4 as you say.\n{CPU_TIME}"
    assert read_speed("f", advised) == read_speed("f", CPU_TIME)
    titled = "Why openssl speed is slow\n$ openssl speed -multi 4\nrsa 512 bits 0.1s 0.1s 10.0 10.0"
    assert read_speed("f", titled).results[0].processes == 4
    bare = "This is openssl speed without -elapsed\nrsa 512 bits 0.1s 0.1s 10.0 10.0"
    assert read_speed("f", bare).results[0].source_clock is None


def test_the_cpu_time_of_many_threads_is_not_taken_for_elapsed_time():
    line = "Doing 2048 bits private rsa's for 10s: 50000 2048 bits private RSA's in {}s"
    assert rates(line.format("40.00")) == {"rsa2048 sign": 5000}
    assert rates(line.replace("50000", "4").format("12.50")) == {"rsa2048 sign": 0.3}


def test_elapsed_time_needs_no_warning_and_curves_of_one_size_stay_apart():
    assert rates(ONE_ONE) == {
        "ecdsap256 sign": 30_000,
        "ecdsap256 verify": 10_000,
        "ecdsabrainpoolp256r1 sign": 2000,
        "ecdsabrainpoolp256r1 verify": 2500,
        "x25519 exchange": 24_000,
        "ed25519 sign": 19_000,
        "ed25519 verify": 7000,
    }
    source = read_speed("f", ONE_ONE)
    assert [row.ops for row in source.results[:4]] == [300_000, 100_100, 20_000, 25_000]
    assert not source.findings


def test_the_newest_tables():
    assert rates(FOUR) == {
        "hmac sign 64": 200_000,
        "rsa3072 sign": 500,
        "rsa3072 verify": 25_000,
        "rsa3072 encrypt": 20_000,
        "rsa3072 decrypt": 400,
        "rsa3072 keygen": 5,
        "ecdsap521 sign": 3300,
        "ecdsap521 verify": 1700,
        "ecdhp384 exchange": 1200,
        "ffdh2048 exchange": 2500,
        "ml-kem-768 keygen": 20_000,
        "ml-kem-768 encaps": 40_000,
        "ml-kem-768 decaps": 25_000,
    }


@pytest.mark.parametrize("start", ["+DT", "Forked", "Got"])
def test_multi_gives_the_total_of_its_processes(start):
    text = MULTI[MULTI.index(start) :]
    expected = {"aes-256-ctr encrypt 1024": 2000, "rsa2048 sign": 1400, "rsa2048 verify": 40_000}
    assert rates(text) == expected
    source = read_speed("f", text)
    assert {(row.processes, row.source_clock) for row in source.results} == {(2, "wall")}
    assert not source.findings


def test_mixed_up_progress_lines_alone_are_no_result():
    with pytest.raises(cf.InvalidInput):
        read_speed("f", MULTI[: MULTI.index("Forked")])


def test_machine_readable_output():
    assert rates(MACHINE_READABLE) == {
        "sha256 digest 16": 1_000_000,
        "rsa2048 sign": 900,
        "rsa2048 verify": 50_000,
        "rsa2048 encrypt": 45_000,
        "rsa2048 decrypt": 1900,
        "ecdsap384 sign": 1000,
        "ecdsap384 verify": 1200,
        "ecdhp256 exchange": 16_000,
        "ed25519 sign": 21_000,
        "ed25519 verify": 8000,
        "ffdh2048 exchange": 2500,
    }


def test_old_machine_readable_output_has_times_in_place_of_rates():
    text = "+F2:3:4096:2.500000:0.010000\n+F4:11:163:0.001000:0.002000\n+F5:3:256:0.000500:2000.0"
    assert rates(text) == {
        "rsa4096 sign": 0.4,
        "rsa4096 verify": 100,
        "ecdsa-163-bit-11 sign": 1000,
        "ecdsa-163-bit-11 verify": 500,
        "ecdhp256 exchange": 2000,
    }


def test_a_cipher_table_without_its_heading_and_with_small_figures():
    [*_, last] = results = read_speed(
        "f", "des ede3  4800.00  19.20k  64.00k  102.40k  819.20k"
    ).results
    assert [(row.bytes, row.ops_per_second) for row in results] == [
        *((16, 300), (64, 300), (256, 250), (1024, 100), (8192, 100))
    ]
    assert last.algorithm == "des-ede3"
    assert "usual sizes are assumed" in last.notes[0]


def test_tables_are_named_by_the_words_above_them():
    source = read_speed("f", TWO_TABLES)
    assert [(row.engine, row.ops_per_second) for row in source.results[::2]] == [
        ('openssl "With the card"', 5),
        ('openssl "Without it"', 10),
    ]
    assert {(row.ops, row.source_clock) for row in source.results} == {(None, None)}
    assert "may have divided by CPU time" in source.findings[0].text


def test_commands_in_the_text_say_how_each_table_was_made():
    row = "rsa 2048 bits 0.001000s 0.000025s   1000.0  40000.0\n"
    text = (
        f"Ours:\nme@box:~$ openssl speed -elapsed rsa2048\n{row}"
        f"me@box:~$ export PIN=1234\nme@box:~$ CODE=5678 openssl speed -multi 8 rsa2048\n{row}"
        f"# openssl speed -engine qat -async_jobs 72 rsa2048\n{row}{row}"
        "% openssl speed -decrypt -bytes 1000 -evp aes-128-cbc\nAES-128-CBC  5000.00k\n"
    )
    assert [
        (row.engine, row.operation, row.processes, row.threads, row.source_clock)
        for row in read_speed("f", text).results[::2]
    ] == [
        ("openssl", "sign", 1, 1, "wall"),
        ("openssl", "sign", 8, 1, "wall"),
        ("openssl with qat", "sign", 1, 72, None),
        ("openssl #2", "sign", 1, 1, None),
        ("openssl", "decrypt", 1, 1, None),
    ]


def test_several_commands_above_their_rows_are_credited_with_none_of_them():
    commands = "openssl speed rsa2048\nopenssl speed -engine card -async_jobs 8 rsa2048\n"
    rows = "rsa 2048 bits 0.1s 0.1s 10.0 10.0 # host:\nrsa 2048 bits 0.05s 0.05s 20.0 20.0 # card"
    source = read_speed("f", commands + rows)
    named = [(row.engine, row.threads, row.rate) for row in source.results[::2]]
    assert named == [("openssl", 1, 10), ("openssl #2", 1, 20)]
    assert "does not show which command" in source.findings[-1].text


def test_remarks_below_tables_do_not_name_the_next_ones():
    text = "".join(f"rsa 512 bits 0.1s 0.1s 10.0 10.0\nThat was box {n}\n" for n in "ABC")
    names = [row.engine for row in read_speed("f", text).results[::2]]
    assert names == ["openssl", "openssl #2", "openssl #3"]


@pytest.mark.parametrize("count", ["", "Doing rsa8192 keygen ops for 1s: 1 KEM ops in 25.00s\n"])
def test_an_operation_that_outlasts_the_alarm_keeps_its_own_time(count):
    table = "rsa8192 25.000000s 0.000400s 0.062500s 0.0 2500.0 16.0"
    keygen = read_speed("f", count + table).results[0]
    assert (keygen.operation, keygen.rate, keygen.source_clock) == ("keygen", 0.04, None)


def each_line(change):
    return lambda text: "\n".join(map(change, text.splitlines()))


PASTES = {
    "single spaces": each_line(lambda line: " ".join(line.split())),
    "one line": lambda text: " ".join(text.split()),
    "tabs": each_line(lambda line: "\t".join(line.split())),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").replace("'", "\u2019"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "a reply's reply": each_line(lambda line: f"> > {line}"),
    "wrapped and quoted": each_line(
        lambda line: textwrap.indent(textwrap.fill(line, 64, break_on_hyphens=False), "Al> ")
    ),
    "quoted-printable": lambda text: quopri.encodestring(
        text.replace("\n", " \n").encode()
    ).decode(),
    "page source": each_line(lambda line: html.escape(line).replace(" ", "&nbsp;") + "<br />"),
    "table cells": each_line(lambda line: f"<tr><td>{'</td><td>'.join(line.split())}</td></tr>"),
    "markdown table": each_line(lambda line: f"| {' | '.join(line.split())} |"),
    "fenced": lambda text: f"Results for 2.5 GHz:\n```console\n{text}```\nThanks, it took 1.5 h",
    "comment": each_line(lambda line: f"# {line}"),
    "coloured log": each_line(lambda line: f"2024-05-01T10:00:00.123Z \x1b[32m{line}\x1b[0m"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_pasted_text_reads_like_the_original(paste):
    for text in (CPU_TIME, ONE_ONE, FOUR, MULTI, MACHINE_READABLE):
        assert read_speed("f", PASTES[paste](text)) == read_speed("f", text)


SIX_SIZES = """\
Forked child 0
Forked child 1
Got: +F:3:md5:1600000.00:6400000.00:25600000.00:102400000.00:819200000.00:1638400000.00 from 0
type             16 bytes     64 bytes    256 bytes   1024 bytes   8192 bytes  16384 bytes
md5               3200.00k    12800.00k    51200.00k   204800.00k  1638400.00k  3276800.00k
sha1              1600.00k     6400.00k    25600.00k   102400.00k   819200.00k  1638400.00k
"""


@pytest.mark.parametrize("text", [CPU_TIME, ONE_ONE, FOUR, MULTI, MACHINE_READABLE, SIX_SIZES])
def test_lines_broken_at_a_terminals_last_column(text):
    for width in range(50, 95):
        fold = each_line(lambda line, width=width: re.sub(f"(.{{{width}}})(?=.)", "\\1\n", line))
        assert read_speed("f", fold(text)) == read_speed("f", text), width


def test_a_machine_readable_row_broken_anywhere_is_mended_or_reported():
    whole = read_speed("f", MACHINE_READABLE)
    for row in re.finditer(r"(?m)^\+F\d?:(.*)", MACHINE_READABLE):
        for at in range(*row.span(1)):
            source = read_speed("f", f"{MACHINE_READABLE[:at]}\n{MACHINE_READABLE[at:]}")
            assert source == whole or "could not be read" in source.findings[-1].text, at


def test_one_childs_rate_is_never_taken_for_the_total():
    assert rates(MULTI.replace("20000.000000 from 1", "20000.000000 fr\nom 1")) == rates(MULTI)
    assert len(read_speed("f", MULTI.replace("from 1", "")).results) == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_any_editors_file_reads_the_same(tmp_path, encoding, line_end):
    text = TWO_TABLES.replace("card", "carte accélérée")
    (tmp_path / "f").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert read_file(str(tmp_path / "f"), "f") == read_speed("f", text)


@pytest.mark.parametrize(
    "row",
    [
        "rsa 4096 bits 0.010000s 0.000100s    100.0",
        "rsa 4096 bits 0,010000s 0,000100s    100,0  10000,0",
        "rsa 4096 bits 0.000000s 0.000000s      inf      inf",
        "type 16 bytes 64 bytes\nmd5 1234.50k",
        "type 16 bytes 64 bytes\nmd5 1234.50k 4321.5",
        "type 16 bytes 64 bytes\nmd5 -80000.31 230000.80k",
        "rsa 4096 bits 0.000000s 0.000000s      0.0      0.0",
        "ML-KEM-768 0.000050s 0.000025s",
        "+F2:2:2048:2000.000000:500",
        "+F2:2:2048:2000.000000:50000.000000:450",
    ],
)
def test_a_damaged_row_is_reported_and_not_guessed_at(row):
    source = read_speed("f", f"{ONE_ONE}{row}")
    assert source.results == read_speed("f", ONE_ONE).results
    assert "could not be read" in source.findings[-1].text
    with pytest.raises(cf.InvalidInput, match="copy all of its output"):
        read_speed("f", row)


@given(st.sampled_from([CPU_TIME, FOUR, MULTI, MACHINE_READABLE]), st.data())
def test_any_cut_of_the_output_is_read_or_refused(text, data):
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    try:
        source = read_speed("f", text[:start] + data.draw(st.sampled_from("0 \n:")) + text[end:])
    except cf.InvalidInput:
        return
    assert all(0 < row.ops_per_second < 1e18 for row in source.results)


def test_the_installed_openssl_agrees_with_its_own_count():
    output = run("bash", "-c", "openssl speed -mr -elapsed -seconds 1 -bytes 64 sha256 2>&1").stdout
    [row] = read_speed("f", output).results
    assert (row.algorithm, row.bytes) == ("sha256", 64)
    assert f"+R:{row.ops}:sha256:" in output
    assert row.ops_per_second * 64 == pytest.approx(float(output.rpartition(":")[2]), rel=0.02)
