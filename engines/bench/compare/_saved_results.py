"""Reading the benchmark's own JSON and CSV, from any release that writes format 1."""

import csv
import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cryptoframe as cf

from ..._common.tables import printable
from .._results import (
    ERROR,
    FORMAT,
    IMPORTED,
    MODEL,
    OK,
    PERCENTILES,
    UNSUPPORTED,
    WALL,
    Finding,
    Result,
    Source,
)

_REQUIRED = ("engine", "algorithm", "operation")
_ROUNDING_ERROR, _MAX_NUMBER = 1e-15, 1e18


def read_json(name: str, text: str, start: int) -> Source:
    try:
        report, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        raise cf.InvalidInput(f"it is not valid JSON: {error}") from None
    if text[end:].lstrip().startswith("{"):
        raise cf.InvalidInput("it holds more than one JSON report; give each in a file of its own")
    _require_format(report.get("format"))
    rows, host = report.get("results"), report.get("host")
    facts = [host.get(key) for key in ("time", "cpu", "platform")] if isinstance(host, dict) else []
    numbered = enumerate(rows if isinstance(rows, list) else [], 1)
    results, findings = _read_rows(name, {f"result {n}": row for n, row in numbered}, _result)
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
        if result.clock == IMPORTED:
            result = replace(
                result, source=f"{result.source}, in {name}" if result.source else name
            )
        else:
            result = replace(result, clock=IMPORTED, source=name, source_clock=result.clock)
        results.append(result)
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
    return _result(row, where)


def _from_cell(field: str, cell: str) -> object:
    """Numbers, truth values, lists and objects are written in CSV as they are in JSON."""
    if _FIELDS.get(field) is _text:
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


def _result(row: object, where: str) -> Result:
    """Check each field that this release knows, and ignore those that a later one added."""
    if not isinstance(row, dict):
        raise ValueError(f"{where} is not an object")
    fields: dict[str, Any] = dict.fromkeys(("ops", "seconds", "cpu_seconds"))
    for field, convert in _FIELDS.items():
        if (value := row.get(field)) is not None:
            try:
                fields[field] = convert(value)
            except ValueError as error:
                raise ValueError(f"{where}: {field} is {value!r:.40}, not {error}") from None
        elif field in _REQUIRED:
            raise ValueError(f"{where} has no {field}")
    if fields.get("status", OK) == OK and not fields.get("ops_per_second"):
        raise ValueError(f"{where} has no ops_per_second")
    return Result(**fields)


def _expect(condition: bool, expected: str) -> None:
    if not condition:
        raise ValueError(expected)


def _text(value: Any) -> str:
    _expect(isinstance(value, str), "text")
    return printable(value)


def _number(value: Any) -> float:
    valid = type(value) in (int, float) and -_ROUNDING_ERROR < value < _MAX_NUMBER
    _expect(valid, "a number such as 1234.5")
    return float(value) if value > _ROUNDING_ERROR else 0.0


def _whole(least: int, value: Any) -> int:
    valid = type(value) in (int, float) and least <= value < _MAX_NUMBER and not value % 1
    _expect(valid, f"a whole number from {least} up")
    return int(value)


def _one_of(choices: tuple[object, ...], value: object) -> object:
    _expect(value in choices, " or ".join(map(json.dumps, choices)))
    return value


def _list_of(convert: Callable[[Any], object], value: Any) -> list[object]:
    _expect(isinstance(value, list), "a list")
    return list(map(convert, value))


def _shares(value: Any) -> dict[str, float]:
    _expect(isinstance(value, dict), "an object")
    return {_text(key): _number(each) for key, each in value.items()}


def _latency(value: Any) -> dict[str, float]:
    complete = isinstance(value, dict) and value.keys() >= set(PERCENTILES)
    _expect(complete, "an object with p50, p95 and p99")
    return {rank: _number(value[rank]) for rank in PERCENTILES}


_FIELDS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys((*_REQUIRED, "variant", "reason", "checked_by"), _text),
    **dict.fromkeys(("fallback_reason", "device", "source", "padding"), _text),
    **dict.fromkeys(("threads", "processes", "batch"), partial(_whole, 1)),
    **dict.fromkeys(("bytes", "errors", "ops"), partial(_whole, 0)),
    **dict.fromkeys(("seconds", "ops_per_second", "cpu_seconds", "spread", "queue_wait"), _number),
    **dict.fromkeys(("unit_utilisation", "cpu_utilisation", "printed_ops_per_second"), _number),
    **dict.fromkeys(("clock", "source_clock"), partial(_one_of, (WALL, MODEL, IMPORTED))),
    "status": partial(_one_of, (OK, UNSUPPORTED, ERROR)),
    **dict.fromkeys(("kept_up", "extrapolated"), partial(_one_of, (True, False))),
    "offered_rate": _number,
    "latency": _latency,
    "served_by": _shares,
    "repeats": partial(_list_of, _number),
    "notes": partial(_list_of, _text),
}
