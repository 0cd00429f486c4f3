"""From rows to everything that a benchmark writes: tables, findings, JSON, CSV and HTML."""

import csv
import io
import json
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from cryptography.hazmat.backends.openssl import backend
from rich.console import Console

from cryptoframe._concurrency import host_cpus

from ..._common.results import ERROR, FORMAT, PERCENTILES, Finding, Result, Source
from . import _terminal, html
from ._analysis import Analysis, Goals, ratio
from ._findings import draw_findings
from ._goals import latency_verdicts, ratio_verdicts
from ._listings import ratio_bases

__all__ = ["Goals", "Report"]

_PACKAGES = ("cryptoframe", "cryptography", "python-pkcs11", "gmpy2")


class Report:
    """`findings` are added to those drawn from the rows, which compare engines with `baseline`."""

    def __init__(
        self,
        rows: Sequence[Result],
        findings: Sequence[Finding] = (),
        sources: Sequence[Source] = (),
        baseline: str | None = None,
        goals: Goals | None = None,
        interrupted: bool = False,
    ) -> None:
        self._sources, self._interrupted, self._host = sources, interrupted, _describe_host()
        imported = [row for source in sources for row in source.results]
        self._analysis = Analysis([*rows, *imported], host_cpus(), baseline, goals)
        bases = ratio_bases(self._analysis)
        self._rows = [*(_with_ratio(row, bases.get(id(row))) for row in rows), *imported]
        given = [*findings, *(each for source in sources for each in source.findings)]
        if interrupted:
            given.append(Finding("The run was interrupted, so rows are missing.", warning=True))
        self.has_errors = any(row.status == ERROR for row in rows)
        latency, ratios = [*latency_verdicts(self._analysis)], [*ratio_verdicts(self._analysis)]
        binding = ratios + latency if self._analysis.goals.max_p99 else ratios
        self.missed_goal = any(each.warning for each in binding)
        topics = {"Will it hold?": latency + ratios} | draw_findings(self._analysis, given)
        self.topics = {question: findings for question, findings in topics.items() if findings}

    def json(self) -> str:
        report = {
            "format": FORMAT,
            "host": self._host,
            "interrupted": self._interrupted,
            "results": [asdict(row) for row in self._rows],
            "findings": [asdict(each) for topic in self.topics.values() for each in topic],
        }
        return json.dumps(report, indent=2) + "\n"

    def csv(self) -> str:
        replaced = {"latency": PERCENTILES, "repeats": (), "slices": ()}
        columns = [each for f in fields(Result) for each in replaced.get(f.name, [f.name])]
        text = io.StringIO()
        writer = csv.DictWriter(text, ["format", *columns], extrasaction="ignore")
        writer.writeheader()
        for row in self._rows:
            values = {"format": FORMAT} | asdict(row) | dict(row.latency or {})
            writer.writerow({name: _csv_cell(value) for name, value in values.items()})
        return text.getvalue()

    def html(self) -> str:
        return html.render(self._analysis, self.topics, self._host, self._sources)

    def text(self, console: Console, *, brief: bool = False) -> str:
        """Return the tables and findings, or else a summary, in the console's width and colours."""
        with console.capture() as capture:
            if brief:
                _terminal.show_summary(self._analysis, self.topics, self._host, console)
            else:
                _terminal.show(self._analysis, self.topics, console)
        return capture.get()


def _with_ratio(row: Result, base: Result | None) -> Result:
    if not base:
        return row
    value, low, high = ratio(row, base)
    return replace(row, ratio=value, ratio_low=low, ratio_high=high, ratio_to=base.engine)


def _describe_host() -> dict[str, object]:
    model = None
    with suppress(OSError):
        model = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "cpu": model[1].strip() if model else platform.processor() or platform.machine(),
        "cores": host_cpus(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "openssl": backend.openssl_version_text(),
        "packages": {name: version(name) for name in _PACKAGES},
    }


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False) if value else None
    # A spreadsheet would run text that begins like a formula, and a token chooses some of ours.
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value
