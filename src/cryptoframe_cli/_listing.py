"""`list`: engines, tokens, mechanisms, keys and certificates."""

import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe_engines._common import modules
from cryptoframe_engines.pkcs11 import admin

from . import _objects
from ._certificates.facts import facts_of
from ._options import Commands, add_call_timeout, command, group, open_engine
from ._output import described, details, report, table, warn
from ._uses import DIGESTS, SPECS, uses_of

_NO_TOKEN = "No token was found. `cryptoframe token dev` makes one to develop against."


def add_commands(commands: Commands) -> None:
    kinds = group(commands, "list keys", "Show engines, tokens, mechanisms, keys or certificates.")
    command(kinds, "engines", _engines, engine=False)
    tokens = command(kinds, "tokens --module softhsm2", _tokens, engine=False)
    tokens.add_argument(
        "--module", action="append", help="a module's name or path (default: those installed)"
    )
    add_call_timeout(tokens)
    command(kinds, "mechanisms --engine software", _mechanisms)
    command(kinds, "keys --json", _keys)
    command(kinds, "certificates", _certificates)


def _engines(options: Namespace) -> None:
    """List the installed and the configured engines."""
    config, installed = tools.load_configuration(), cf.available()
    # Only the spec's name is used, as the rest may hold a PIN.
    default = os.environ.get("CRYPTOFRAME_ENGINE", config.default or "software").partition(":")[0]
    rows: list[dict[str, Any]] = [
        {"name": name, "kind": "installed", "usable": each.usable, "note": each.reason}
        for name, each in installed.items()
    ]
    for name, entry in config.entries.items():
        members = entry.options.get("engines") if entry.kind == "metaslot" else None
        note = members and f"{entry.options.get('policy', 'order')}: {', '.join(members)}"
        rows.append({"name": name, "kind": entry.kind, "usable": None, "note": note})
    for row in rows:
        row["default"] = row["name"] == default.strip()
    path = config.path and str(config.path)
    lines = table(rows, "name", "kind", "default", "usable", "note")
    lines += ["", f"Configuration file: {path or 'none'}"]
    report(options, {"configuration": path, "engines": rows}, *lines)


def _tokens(options: Namespace) -> None:
    """List PKCS#11 tokens; no PIN is needed."""
    tokens, problems = [], []
    for module in options.module or map(str, modules.token_modules()):
        try:
            with nullcontext() if options.module else _standard_error_discarded():
                tokens += tools.within_timeout(options.call_timeout, admin.tokens_of, module)
        except cf.Error as error:
            if options.module:
                raise
            problems.append(f"{Path(module).name} was skipped: {error}")
    lines = table(tokens, "label", "model", "spec") if tokens else [_NO_TOKEN]
    report(options, {"tokens": tokens, "problems": problems}, *lines, *problems)


@contextmanager
def _standard_error_discarded() -> Iterator[None]:
    """Hide the pages of errors that an installed module may print when it has no device."""
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _mechanisms(options: Namespace) -> None:
    """List what an engine does, and where a metaslot does it."""
    rows = []
    with open_engine(options) as engine:
        for use in [*chain(*map(uses_of, SPECS)), *DIGESTS]:
            where = use.explain(engine)
            found = {"supported": bool(where), "engine": where.engine}
            rows.append({**use.described(), **found, "note": where.fallback_reason})
    served_by = ["engine"] if isinstance(engine, cf.Metaslot) else []
    lines = table(rows, "key", "operation", "mechanism", "supported", *served_by, "note")
    report(options, {"engine": engine.name, "mechanisms": rows}, *lines)


def _keys(options: Namespace) -> None:
    """List an engine's stored keys, and a token's other objects."""
    with open_engine(options) as engine:
        chains = _chains(engine, others := _objects.other_objects(engine))
        keys = [(each.key, len(each.ders)) for each in chains if each.key]
        rows = [{**described(key), **details(key, count)} for key, count in keys]
        left_out = tools.left_out(engine)
    chained = {der for each in chains if each.key for der in each.ders}
    rows += [_objects.described(each) for each in others if each.certificate not in chained]
    result = {"engine": engine.name, "keys": [described(key) for key, _ in keys], "objects": rows}
    lines = _key_table(rows) if rows else []
    lines += [f"The key {name!r} cannot be read: {reason}" for name, reason in left_out.items()]
    report(options, result | {"left_out": left_out}, *lines or [f"{engine.name} has no keys."])


def _key_table(rows: list[dict[str, Any]]) -> list[str]:
    rows = [{**row, "usage": ",".join(row["usage"])} for row in rows]
    columns = "label", "kind", "type", "id", "usage", "protection", "certificates"
    if not any(row["uri"] for row in rows):
        return table(rows, *columns)
    lines = table(rows, *columns, "uri")
    if not sys.stdout.isatty() or max(map(len, lines)) <= shutil.get_terminal_size().columns:
        return lines
    heading, *lines = table(rows, *columns)  # a URI gets its own line, to keep the table legible
    pairs = ((line, f"  {row['uri'] or ''}") for line, row in zip(lines, rows, strict=True))
    return [heading, *filter(str.strip, chain(*pairs))]


def _certificates(options: Namespace) -> None:
    """List an engine's stored certificates."""
    with open_engine(options) as engine:
        chains = _chains(engine, _objects.other_objects(engine))
    rows = [
        {"label": each.label, "id": each.id.hex(), "has_key": bool(each.key), **facts_of(der)}
        for each in chains
        for der in each.ders
    ]
    shown = [{**row, "expires": row.get("not_after", "").partition("T")[0]} for row in rows]
    lines = table(shown, "label", "subject", "issuer", "ca", "expires")
    result = {"engine": engine.name, "certificates": rows}
    report(options, result, *(lines if rows else [f"{engine.name} has no certificates."]))


def _chains(engine: cf.Engine, others: list[admin.StoredObject]) -> list[_objects.StoredChain]:
    chains = _objects.stored_chains(engine, others)
    for error in filter(None, (each.error for each in chains)):
        warn(str(error))
    return chains
