"""The benchmark's own JSON and CSV, from any earlier release."""

import csv
import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._results import (
    ERROR,
    FORMAT,
    IMPORTED,
    MODEL,
    OK,
    UNSUPPORTED,
    WALL,
    Finding,
    Result,
    Source,
)
from ._text import Unreadable, printable

_PERCENTILES = ("p50", "p95", "p99")
_REQUIRED = ("engine", "algorithm", "operation")
_ROUNDING_ERROR, _LARGEST = 1e-15, 1e18


def from_json(name: str, text: str, start: int) -> Source:
    try:
        report, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    if text[end:].lstrip().startswith("{"):
        raise Unreadable("it holds more than one JSON report; give each in a file of its own")
    _require_known(report.get("format"))
    rows, host = report.get("results"), report.get("host")
    if not isinstance(rows, list) or not rows:
        raise Unreadable("it has no results")
    facts = [host.get(key) for key in ("time", "cpu", "platform")] if isinstance(host, dict) else []
    description = "; ".join(["an earlier run", *(printable(str(each)) for each in facts if each)])
    results = [_result(name, row, f"result {number}") for number, row in enumerate(rows, 1)]
    cut_short = Finding(f"The run in {name} was interrupted, so rows are missing.", IMPORTED, True)
    return Source(name, description, results, [cut_short] if report.get("interrupted") else [])


def from_csv(name: str, text: str, start: int, delimiter: str) -> Source:
    lines = io.StringIO(text[start:].partition("\n```")[0])
    reader = csv.DictReader(lines, delimiter=delimiter, skipinitialspace=True)
    lines_above = text.count("\n", 0, start)
    results = []
    try:
        for cells in reader:
            where = f"line {lines_above + reader.line_num}"
            row = {
                key.strip().lower().replace(" ", "_"): cell.strip()
                for key, cell in cells.items()
                if key and cell and cell.strip()
            }
            if not row:
                continue
            if None in cells.values() or any(cells.get(None, ())):
                raise Unreadable(f"{where} does not have one cell for each column")
            fields = {key: _from_cell(key, cell) for key, cell in row.items()}
            if "p50" in fields:
                fields["latency"] = {rank: fields.get(rank) for rank in _PERCENTILES}
            _require_known(fields.get("format"), where)
            results.append(_result(name, fields, where))
    except csv.Error as error:
        raise Unreadable(f"line {lines_above + reader.line_num}: {error}") from None
    if not results:
        raise Unreadable("it has no results")
    return Source(name, "an earlier run", results)


def _from_cell(field: str, cell: str) -> Any:
    """Numbers, truth values, lists and objects are written in CSV as they are in JSON."""
    if _FIELDS.get(field) is _text:
        return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell.lower() if field == "kept_up" else cell)
    return cell


def _require_known(version: Any, where: str = "it") -> None:
    if type(version) not in (int, float) or version < 1:
        raise Unreadable(f'{where} has no "format" number, so the benchmark did not write it')
    if version != FORMAT:
        raise Unreadable(
            f"it is in format {version}, and this release reads up to {FORMAT}; upgrade cryptoframe"
        )


def _result(name: str, row: Any, where: str) -> Result:
    """Fields that a later release added are passed over."""
    if not isinstance(row, dict):
        raise Unreadable(f"{where} is not an object")
    fields: dict[str, Any] = dict.fromkeys(("ops", "seconds", "cpu_seconds"))
    for field, convert in _FIELDS.items():
        if (value := row.get(field)) is not None:
            try:
                fields[field] = convert(value)
            except ValueError as error:
                raise Unreadable(f"{where}: {field} is {value!r:.40}, not {error}") from None
        elif field in _REQUIRED:
            raise Unreadable(f"{where} has no {field}")
    result = Result(**fields)
    if result.status == OK and not result.ops_per_second:
        raise Unreadable(f"{where} has no ops_per_second")
    if result.clock == IMPORTED:
        return replace(result, source=f"{result.source}, in {name}" if result.source else name)
    return replace(result, clock=IMPORTED, source=name, source_clock=result.clock)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return printable(value)


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not -_ROUNDING_ERROR < value < _LARGEST:
        raise ValueError("a number such as 1234.5")
    return float(value) if value > _ROUNDING_ERROR else 0.0


def _whole(least: int) -> Callable[[Any], int]:
    def whole(value: Any) -> int:
        if type(value) not in (int, float) or not least <= value < _LARGEST or value % 1:
            raise ValueError(f"a whole number from {least} up")
        return int(value)

    return whole


def _one_of(*choices: Any) -> Callable[[Any], Any]:
    def one_of(value: Any) -> Any:
        if value not in choices:
            raise ValueError(" or ".join(map(json.dumps, choices)))
        return value

    return one_of


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def list_of(value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise ValueError("a list")
        return [convert(each) for each in value]

    return list_of


def _shares(value: Any) -> Mapping[str, float]:
    if not isinstance(value, dict):
        raise ValueError("an object")
    return {_text(key): _number(each) for key, each in value.items()}


def _latency(value: Any) -> Mapping[str, float]:
    if not isinstance(value, dict) or not value.keys() >= set(_PERCENTILES):
        raise ValueError("an object with p50, p95 and p99")
    return {rank: _number(value[rank]) for rank in _PERCENTILES}


_FIELDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((*_REQUIRED, "variant", "reason", "checked_by"), _text),
    **dict.fromkeys(("fallback_reason", "device", "source"), _text),
    **dict.fromkeys(("threads", "processes", "batch"), _whole(1)),
    **dict.fromkeys(("bytes", "errors", "ops"), _whole(0)),
    **dict.fromkeys(("seconds", "ops_per_second", "cpu_seconds", "spread", "queue_wait"), _number),
    **dict.fromkeys(("unit_utilisation", "cpu_utilisation", "printed_ops_per_second"), _number),
    **dict.fromkeys(("clock", "source_clock"), _one_of(WALL, MODEL, IMPORTED)),
    "status": _one_of(OK, UNSUPPORTED, ERROR),
    "kept_up": _one_of(True, False),
    "latency": _latency,
    "served_by": _shares,
    "repeats": _list_of(_number),
    "notes": _list_of(_text),
}
