"""The findings and the page, from rows whose figures are chosen."""

import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cryptoframe_engines._common.results import Finding, Result, Source
from cryptoframe_engines.bench.report import Goals, Report
from cryptoframe_engines.bench.report._analysis import Analysis
from cryptoframe_engines.bench.report._findings import draw_findings

MODEL = {"clock": "model", "device": "Widget", "cpu_utilisation": 0.1, "queue_wait": 0.001}
AES = {"algorithm": "aes-128-cbc", "operation": "encrypt"}


def row(engine, rate, **fields):
    usual = {"algorithm": "rsa2048", "operation": "sign", "ops": 10, "seconds": 1.0}
    return Result(engine=engine, ops_per_second=rate, **usual | fields)


def sweep(engine, rates, over="threads", **fields):
    return [row(engine, rate, **{over: load}, **fields) for load, rate in rates.items()]


def batches(engine, rates):
    return sweep(engine, rates, "batch", variant="batch")


def findings(*rows):
    topics = draw_findings(Analysis(rows, 4, "software"), [])
    return "\n".join(f"{each.text} {each.evidence}" for some in topics.values() for each in some)


@pytest.mark.parametrize(
    ("rates", "fields", "expected"),
    [
        ({1: 100, 8: 700, 16: 950, 32: 1000}, {}, "hsm needs 16 callers to saturate for RSA-2048"),
        ({1: 100, 8: 700}, {}, "needs 8 callers or more to saturate"),
        ({1: 100, 8: 700}, {"cpu_seconds": 3.9}, "8 callers to saturate .* this host's 4 cores"),
        ({1: 100, 8: 700}, MODEL | {"unit_utilisation": 1}, "8 callers to saturate .* 100% busy"),
        ({1: 100, 8: 105}, {}, "gains little from more callers"),
        ({1: 100, 8: 130}, {"spread": 0.9}, "shows no clear gain from more callers"),
        ({1: 100, 8: 40}, {}, "slows down .* 100/s with 1 caller falls to 40/s with 8"),
        ({1: 100}, MODEL | {"unit_utilisation": 0.1}, "may do more .* Only 10% of its units"),
        ({1: 100}, {"cpu_seconds": 0.05}, "may do more .* Only 5% of one core"),
    ],
)
def test_how_many_callers(rates, fields, expected):
    assert re.search(expected, findings(*sweep("hsm", rates, **fields)))


@pytest.mark.parametrize(
    ("rate", "spread", "expected"),
    [
        (500, 0, "hsm is slower than software for RSA-2048 signing. 500/s against 1,000/s"),
        (950, 0, "hsm is about as fast as software"),
        (3000, 0, "hsm is faster than software .* 3.00 times the rate"),
        (800, 1.5, "hsm is within the noise of software (?s:.*) noisy in 1 of 1 measured row"),
    ],
)
def test_against_software_wherever_it_was_named(rate, spread, expected):
    assert re.search(expected, findings(row("hsm", rate, spread=spread), row("software", 1000)))


def test_threads_that_fill_a_core_are_not_called_idle():
    assert "may do more" not in findings(row("software", 1000, threads=8, cpu_seconds=1.0))


def test_a_device_that_wins_only_under_load():
    text = findings(
        *sweep("software", {1: 1000, 8: 2000, 32: 2000}, cpu_seconds=1.0),
        *sweep("hsm", {1: 200, 8: 1600, 32: 6000}, cpu_seconds=0.1),
    )
    assert "3.00 times the rate. It is ahead only from 32 callers." in text
    assert "hsm takes less of the callers' CPU than software" in text


def test_one_caller_elsewhere_is_not_set_against_many_here():
    earlier = row("software", 1000, clock="imported", source="old.json", source_clock="wall")
    text = findings(*sweep("software", {1: 1000, 8: 4000}), earlier)
    assert "software in old.json is about as fast as software" in text


def test_a_rate_that_may_be_over_cpu_time_is_not_quoted_bare():
    text = findings(row("software", 1000), row("card", 22_960, clock="imported", source="f"))
    assert "22,960/s (perhaps over CPU time) against 1,000/s" in text


def test_what_a_metaslot_did_in_software_is_not_credited_to_its_simulator():
    fallen = {"served_by": {"software": 1}, "fallback_reason": "too long"}
    rows = [
        *(row("both", 200, device="Widget"), row("both", 300, algorithm="rsa4096", **fallen)),
        *(row("software", 1000), row("software", 300, algorithm="rsa4096")),
    ]
    assert "both (simulated Widget) is slower than software for RSA-2048" in findings(*rows)
    assert "both is about as fast as software for RSA-4096" in findings(*rows)
    sections = Page(rows).sections
    assert "both measured 1 caller 300/s" in sections["engines"]
    assert "rsa4096 sign software 1 1 300" in sections["rows"]


def test_the_hosts_limit_is_not_taken_for_a_simulated_devices_knee():
    text = findings(
        row("sim", 200, device="Widget", kept_up=True),
        *sweep("sim", {2: 390, 32: 200}, device="Widget", kept_up=False),
    )
    assert "reaches 390/s (the host's limit, not the device's)" in text
    assert not re.search("saturate|slows down", text)


def test_long_names_are_shortened_only_as_far_as_stays_clear():
    one, other = (f"pkcs11:token=production;serial={digit * 16}" for digit in "12")
    assert "pkcs11#2 is slower than pkcs11#1" in findings(row(one, 9), row(other, 1))
    earlier = row(other, 1, clock="imported", source="old.json", spread=0.5)
    text = findings(row(one, 9), earlier)
    assert "pkcs11 in old.json is slower than pkcs11 for" in text
    assert "noisy in 1 of 1 measured row in old.json" in text


def test_a_simulated_device_is_judged_by_its_model_and_named_as_one():
    text = findings(
        row("software", 1000, threads=32),
        row("sim", 400, threads=32, device="Widget", kept_up=False),
        row("sim", 2400, threads=32, **MODEL),
    )
    assert "sim (modelled Widget) is faster than software" in text
    assert "slower" not in text
    assert "This host could not keep up with sim (simulated Widget) in 1 row" in text


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        (
            (50, 1500, 900, 90_000),
            "gpu overtakes software for RSA-2048 signing from batches of 4,096",
        ),
        ((50, 500, 9000, 90_000), "from batches of 256. .* 90,000/s against 1,000/s, 90 times"),
        ((50, 500, 900, 1000), "does not overtake software .* up to 4,096"),
        ((2000,) * 4, "overtakes software .* from batches of 1. "),
    ],
)
def test_where_batches_overtake_software(rates, expected):
    sizes = 1, 16, 256, 4096
    gpu = batches("gpu", dict(zip(sizes, rates, strict=True)))
    assert re.search(expected, findings(*batches("software", dict.fromkeys(sizes, 1000)), *gpu))


def test_even_a_few_calls_that_fell_back_are_reported():
    text = findings(
        row("both", 9, served_by={"hsm": 0.998, "spare": 0.002}, fallback_reason="down")
    )
    assert "both fell back in part (served by hsm 99.80% and spare 0.20%) for RSA-2048" in text
    assert "Why: down." in text


def test_the_two_aes_variants_are_compared_where_setting_up_weighs_most():
    text = findings(
        *sweep("hsm", {16: 1000, 8192: 800}, "bytes", variant="init-per-op", **AES),
        *sweep("hsm", {16: 5000, 8192: 1000}, "bytes", variant="init-once", **AES),
    )
    assert re.search(r"init-once is faster than init-per-op for AES-128-CBC \(16 B.*5.00 ti", text)


class Page(HTMLParser):
    def __init__(self, rows, extra=(), sources=(), goals=None):
        super().__init__()
        self.tags, self.sections, self._section = [], {}, None
        self.source = Report(rows, extra, sources, "software", goals).html()
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
        self.handle_data(" ")

    def handle_data(self, data):
        text = self.sections.get(self._section, "")
        space = "" if text.endswith(" ") else " "
        self.sections[self._section] = text + re.sub(r"\s+", " ", data).replace(
            " ", space, data[:1].isspace()
        )


def everything(name="hsm"):
    timed = {"latency": {"p50": 0.001, "p95": 0.002, "p99": 0.004}, "cpu_seconds": 0.5}
    return [
        *sweep("software", {1: 1000, 8: 2000, 32: 2000}, **timed),
        *sweep(name, {1: 200, 8: 1600, 32: 1700}, **timed, notes=[name], fallback_reason=name),
        *sweep("sim", {1: 236, 8: 1890, 32: 2360}, **timed | MODEL, unit_utilisation=1.0),
        *sweep("sim", {1: 235, 8: 700}, device="Widget", kept_up=False),
        row("software", 7000, algorithm="rsa1024"),
        row("old", 143, clock="imported", source=name),
        *batches("software", {1: 900, 256: 2000}),
        *batches(name, {1: 50, 256: 9000}),
        *sweep(name, {16: 1e5, 8192: 1e4}, "bytes", variant="init-per-op", **AES),
        *sweep(name, {16: 5e5, 8192: 2e4}, "bytes", variant="init-once", **AES),
    ]


def test_the_page_has_each_chart_with_its_figures_and_ends_with_the_findings():
    sections = Page(everything()).sections
    assert list(sections)[-1] == "findings"
    expected = {
        "glance": ["hsm is slower than", "sim modelled Widget · 32 callers 2,360/s", "256 9,000/s"],
        "engines": ["hsm measured 32 callers 1,700/s 0.85", "old imported", "143/s‡"],
        "callers": ["knee", "sim simulated Widget", "700†", "host's limit"],
        "batches": ["overtakes", "256 2,000 overtakes 9,000"],
        "latency": ["1 ms 2 ms 4 ms"],
        "keys": ["1024 7,000"],
        "messages": ["hsm init-once", "8 KiB 81.9 164"],
        "cpu": ["50 ms 0.50 cores", "units 100% busy", "queue wait 1 ms"],
        "published": ["UltraSPARC T1 published", "Opteron", "Xeon", "Athlon 64", "Pentium III"],
        "findings": ["hsm needs 8 callers to saturate", "hsm fell back to"],
    }
    for section, texts in expected.items():
        for text in texts:
            assert text in sections[section]


def test_latency_is_drawn_against_the_offered_load_with_its_goal():
    def offered(rate, served, p99):
        latency = {"p50": p99 / 2, "p95": p99, "p99": p99}
        return row("hsm", served, offered_rate=rate, latency=latency)

    page = Page([offered(200, 150, 0.4), offered(100, 100, 0.002)], goals=Goals(max_p99=0.02))
    assert list(page.sections)[-4:-2] == ["glance", "offered"]  # none of it passes for a capacity
    for text in ("goal: 20 ms", "behind", "100 2 ms", "200 behind 400 ms"):
        assert text in page.sections["offered"]


def test_an_extrapolated_figure_is_marked_wherever_it_is_quoted():
    guess = row("sim", 3e6, operation="verify", extrapolated=True, **MODEL)
    rows = [row("software", 900), row("software", 9000, operation="verify"), guess]
    rows.append(row("sim", 9000, extrapolated=False, **MODEL))
    text = findings(*rows)
    assert "sim (modelled Widget) is faster than software for RSA-2048 signing. 9,000/s ag" in text
    assert "(modelled Widget, extrapolated) is faster than software for RSA-2048 verifying" in text
    assert "3,000,000/s (extrapolated) against" in text
    assert "3,000,000/s*" in Page(rows).sections["engines"]


def test_the_knee_is_ringed_where_its_point_is():
    tags = Page(sweep("hsm", {1: 100, 4: 950, 16: 1000})).tags
    [ring] = [attributes for _, attributes in tags if attributes.get("class") == "ring"]
    assert (ring["cx"], ring["cy"]) == ("50.0%", "5.0%")


def test_the_page_needs_nothing_else_and_text_stays_text():
    name = '"><script src=x>:</style><b id=&lt;{{7*7}}'
    page = Page(everything(name), [Finding(name, evidence=name)], [Source(name, name, [])])
    plain = Page(everything("a:b=c=;d"), [Finding("a", evidence="a")], [Source("a", "a", [])])
    assert {tag for tag, _ in page.tags} == {tag for tag, _ in plain.tags}
    assert name in page.sections["findings"]
    ids = {attributes.get("id") for _, attributes in page.tags}
    for _, attributes in page.tags:
        assert "src" not in attributes
        assert attributes.get("href", "#rows").removeprefix("#") in ids
    assert not re.search(r"url\(|@import|https?:", page.source)


FIGURE = st.floats(1e-9, 1e12)
MAYBE = st.none() | st.just(0.0) | FIGURE


@settings(max_examples=40)
@given(
    st.lists(
        st.builds(
            Result,
            engine=st.sampled_from(["software", "a:1", "a:2"]),
            algorithm=st.sampled_from(["rsa2048", "rsa1024", "aes-128-cbc"]),
            operation=st.sampled_from(["sign", "encrypt"]),
            variant=st.sampled_from([None, None, "batch", "init-once", "init-per-op"]),
            bytes=st.sampled_from([None, 0, 16, 8192]),
            batch=st.sampled_from([None, 1, 64]),
            threads=st.sampled_from([1, 2, 1024]),
            clock=st.sampled_from(["wall", "model", "imported"]),
            status=st.sampled_from(["ok", "ok", "ok", "error", "unsupported"]),
            offered_rate=st.none() | FIGURE,
            extrapolated=st.booleans(),
            ops=st.just(1),
            ops_per_second=FIGURE,
            seconds=MAYBE,
            cpu_seconds=MAYBE,
            unit_utilisation=MAYBE,
            latency=st.none() | st.fixed_dictionaries(dict.fromkeys(["p50", "p95", "p99"], FIGURE)),
        ),
        min_size=1,
        max_size=25,
    )
)
def test_any_rows_make_a_page_with_everything_inside_its_chart(rows):
    page = Page(rows)
    assert "." in page.sections["findings"] or all(row.offered_rate for row in rows)
    for place in re.findall(r'(?: c?[xy][12]?="|style="width:)([^%"]*)%', page.source):
        assert 0 <= float(place) <= 100
