"""The results for programs: JSON and CSV."""

import csv
import io
import json
import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cryptography.hazmat.backends.openssl import backend

from .._results import Result

FORMAT = 1
STANDARD_OUTPUT = "-"

_CSV_COLUMNS = (
    *("format", "engine", "algorithm", "operation", "variant", "bytes", "threads", "processes"),
    *("clock", "status", "reason", "errors", "ops", "seconds", "ops_per_second", "cpu_seconds"),
    *("p50", "p95", "p99", "spread", "checked_by"),
)


def as_json(rows: Sequence[Result], interrupted: bool) -> str:
    results = [asdict(row) for row in rows]
    report = {"format": FORMAT, "host": _host(), "interrupted": interrupted, "results": results}
    return json.dumps(report, indent=2) + "\n"


def as_csv(rows: Sequence[Result]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for row in rows:
        fields = {"format": FORMAT} | asdict(row) | dict(row.latency or {})
        writer.writerow({name: _inert(value) for name, value in fields.items()})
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
    if destination == STANDARD_OUTPUT:
        sys.stdout.write(text)
    else:
        Path(destination).write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, and a token chooses some of ours."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value


def _host() -> dict[str, Any]:
    packages = ("cryptoframe", "cryptography", "python-pkcs11", "gmpy2")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "cpu": _cpu_model(),
        "cores": usable,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "openssl": backend.openssl_version_text(),
        "packages": {name: version(name) for name in packages},
    }


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
