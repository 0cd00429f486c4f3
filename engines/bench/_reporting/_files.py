"""The results for programs: JSON and CSV."""

import csv
import io
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._results import FORMAT, Finding, Result

STANDARD_OUTPUT = "-"

_CSV_COLUMNS = (
    *("format", "engine", "algorithm", "operation", "variant", "bytes", "threads", "processes"),
    *("clock", "status", "reason", "errors", "ops", "seconds", "ops_per_second", "cpu_seconds"),
    *("p50", "p95", "p99", "spread", "checked_by"),
    *("batch", "served_by", "fallback_reason", "device", "kept_up"),
    *("queue_wait", "unit_utilisation", "cpu_utilisation"),
    *("source", "source_clock", "printed_ops_per_second", "notes"),
)


def as_json(
    rows: Sequence[Result], findings: Sequence[Finding], host: dict[str, Any], interrupted: bool
) -> str:
    report = {
        "format": FORMAT,
        "host": host,
        "interrupted": interrupted,
        "results": [asdict(row) for row in rows],
        "findings": [asdict(finding) for finding in findings],
    }
    return json.dumps(report, indent=2) + "\n"


def as_csv(rows: Sequence[Result]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for row in rows:
        fields = {"format": FORMAT} | asdict(row) | dict(row.latency or {})
        writer.writerow({name: _cell(value) for name, value in fields.items()})
    return text.getvalue()


def why_unwritable(destination: str) -> str | None:
    """Found out before the run rather than after it, and without touching the file."""
    path = Path(destination)
    if destination == STANDARD_OUTPUT:
        return None
    if path.is_dir():
        return "it is a folder"
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    return None if os.access(path if path.exists() else path.parent, os.W_OK) else "no permission"


def write(destination: str, text: str) -> None:
    content = text.encode(errors="backslashreplace")  # as UTF-8, whatever the locale
    if destination == STANDARD_OUTPUT:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    else:
        Path(destination).write_bytes(content)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False) if value else None
    # A spreadsheet would run text that begins like a formula, and a token chooses some of ours.
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value
