"""Reading the benchmark's own JSON and CSV, from any release that writes format 1."""

import csv
import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import cryptoframe as cf

from .results import CLOCKS, FORMAT, IMPORTED, OK, PERCENTILES, STATUSES, Finding, Result, Source
from .tables import printable

_REQUIRED = ("engine", "algorithm", "operation")
_ROUNDING_ERROR, _MAX_NUMBER = 1e-15, 1e18
_CHOICES = {"clock": CLOCKS, "source_clock": CLOCKS, "status": STATUSES}
_TYPES = {
    field: get_args(kind)[0] if isinstance(kind, UnionType) else kind
    for field, kind in get_type_hints(Result).items()
}


def parse_report(text: str, start: int = 0) -> dict[str, Any]:
    """Parse the JSON report that begins at `start`. It always gets `results` and `host`."""
    try:
        report, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        raise cf.InvalidInput(f"it is not valid JSON: {error}") from None
    if text[end:].lstrip().startswith("{"):
        raise cf.InvalidInput("it holds more than one JSON report; give each in a file of its own")
    _require_format(report.get("format") if isinstance(report, dict) else None)
    parts = {"results": list, "host": dict}
    empty = {key: kind() for key, kind in parts.items() if not isinstance(report.get(key), kind)}
    return {**report, **empty}


def read_json(name: str, text: str, start: int) -> Source:
    report = parse_report(text, start)
    facts = [report["host"].get(key) for key in ("time", "cpu", "platform")]
    numbered = enumerate(report["results"], 1)
    results, findings = _read_rows(name, {f"result {n}": row for n, row in numbered}, result_of)
    if report.get("interrupted"):
        text = f"The run in {name} was interrupted, so rows are missing."
        findings.append(Finding(text, IMPORTED, warning=True))
    description = "; ".join(["an earlier run", *(printable(str(each)) for each in facts if each)])
    return Source(name, description, results, findings)


def read_csv(name: str, text: str, start: int, delimiter: str) -> Source:
    lines = io.StringIO(text[start:].partition("\n```")[0])
    reader = csv.DictReader(lines, delimiter=delimiter, skipinitialspace=True)
    above = text.count("\n", 0, start)
    try:
        rows = {f"line {above + reader.line_num}": row for row in reader if any(row.values())}
    except csv.Error as error:
        raise cf.InvalidInput(f"line {above + reader.line_num}: {error}") from None
    return Source(name, "an earlier run", *_read_rows(name, rows, _result_from_cells))


def _read_rows(
    name: str, rows: Mapping[str, Any], convert: Callable[[Any, str], Result]
) -> tuple[list[Result], list[Finding]]:
    """Convert rows, which are given by their places in the file, and warn of damaged ones."""
    results, problems = [], []
    for where, row in rows.items():
        try:
            result = convert(row, where)
        except ValueError as error:
            problems.append(printable(str(error)))
            continue
        source = f"{result.source}, in {name}" if result.source else name
        clock = result.source_clock if result.clock == IMPORTED else result.clock
        results.append(replace(result, clock=IMPORTED, source=source, source_clock=clock))
    if not results:
        raise cf.InvalidInput(problems[0] if problems else "it has no results")
    return results, left_out(name, problems)


def left_out(name: str, problems: list[str]) -> list[Finding]:
    """Warn of the rows of a file that could not be read."""
    more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
    text = f"{name} has a row that could not be read and is left out"
    return [Finding(f"{text}: {each}{more}.", IMPORTED, warning=True) for each in problems[:1]]


def _result_from_cells(cells: Mapping[str | None, Any], where: str) -> Result:
    if None in cells.values() or any(cells.get(None, ())):
        raise ValueError(f"{where} does not have one cell for each column")
    texts = {key.strip().lower().replace(" ", "_"): cells[key].strip() for key in cells if key}
    row = {field: _from_cell(field, text) for field, text in texts.items() if text}
    if "p50" in row:
        row["latency"] = {rank: row.get(rank) for rank in PERCENTILES}
    _require_format(row.get("format"), where)
    return result_of(row, where)


def _from_cell(field: str, cell: str) -> object:
    """Numbers, truth values, lists and objects are written in CSV as they are in JSON."""
    if _TYPES.get(field) is str:
        return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell.lower() if cell.isalpha() else cell)  # spreadsheets write TRUE
    return cell


def _require_format(version: object, where: str = "it") -> None:
    if not isinstance(version, int | float) or version < 1:
        raise cf.InvalidInput(f'{where} has no "format" number, so the benchmark did not write it')
    if version != FORMAT:
        problem = f"{where} is in format {version}, and this release reads up to {FORMAT}"
        raise cf.InvalidInput(problem, hint="upgrade cryptoframe")


def result_of(row: object, where: str) -> Result:
    """Check each field that this release knows, and ignore those that a later one added."""
    if not isinstance(row, dict):
        raise ValueError(f"{where} is not an object")
    fields: dict[str, Any] = dict.fromkeys(("ops", "seconds", "cpu_seconds"))
    for field, kind in _TYPES.items():
        if (value := row.get(field)) is not None:
            try:
                fields[field] = _checked(value, kind, field)
            except ValueError as error:
                raise ValueError(f"{where}: {field} is {value!r:.40}, not {error}") from None
        elif field in _REQUIRED:
            raise ValueError(f"{where} has no {field}")
    if fields.get("status", OK) == OK and not fields.get("ops_per_second"):
        raise ValueError(f"{where} has no ops_per_second")
    return Result(**fields)


def _checked(value: Any, kind: Any, field: str = "") -> object:
    """Convert a value to the type that `Result` declares, or raise `ValueError` to name that."""
    is_number = type(value) in (int, float) and -_ROUNDING_ERROR < value < _MAX_NUMBER
    if choices := _CHOICES.get(field, (True, False) if kind is bool else ()):
        _expect(value in choices, " or ".join(map(json.dumps, choices)))
        return value
    if kind is str:
        _expect(isinstance(value, str), "text")
        return printable(value)
    if kind is float:
        _expect(is_number, "a number such as 1234.5")
        return float(value) if value > _ROUNDING_ERROR else 0.0
    if kind is int:
        least = 1 if field in ("threads", "processes", "batch") else 0
        _expect(is_number and value >= least and not value % 1, f"a whole number from {least} up")
        return int(value)
    if get_origin(kind) is Mapping:
        _expect(isinstance(value, dict), "an object")
        complete = field != "latency" or value.keys() >= set(PERCENTILES)
        _expect(complete, "an object with p50, p95 and p99")
        return {printable(key): _checked(each, get_args(kind)[1]) for key, each in value.items()}
    _expect(isinstance(value, list), "a list")
    return [_checked(each, get_args(kind)[0]) for each in value]


def _expect(condition: bool, expected: str) -> None:
    if not condition:
        raise ValueError(expected)
