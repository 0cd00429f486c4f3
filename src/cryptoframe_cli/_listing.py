"""`list`: engines, tokens, mechanisms and keys."""

import os
from argparse import Namespace
from itertools import chain
from typing import Any

import cryptoframe as cf
from cryptoframe import _config
from cryptoframe_engines._common import modules
from cryptoframe_engines._common.terminal import open_engine

from ._catalogue import DIGESTS, SPECS, uses_of
from ._options import Commands, command
from ._output import described, report, table


def add_commands(commands: Commands) -> None:
    summary = "show engines, tokens, mechanisms or keys"
    things = commands.add_parser("list", help=summary, description=summary)
    kinds = things.add_subparsers(metavar="WHAT", required=True)
    command(kinds, "engines", "the installed and the configured engines", _engines, engine=False)
    tokens = command(kinds, "tokens", "PKCS#11 tokens; no PIN is needed", _tokens, engine=False)
    tokens.add_argument(
        "--module", action="append", help="a module's name or path (default: those installed)"
    )
    command(kinds, "mechanisms", "what an engine does, and where a metaslot does it", _mechanisms)
    command(kinds, "keys", "an engine's stored keys", _keys)


def _engines(options: Namespace) -> None:
    config, installed = _config.load(), cf.available()
    # Only the spec's name is used, as the rest may hold a PIN.
    default = os.environ.get("CRYPTOFRAME_ENGINE", config.default or "software").partition(":")[0]
    rows: list[dict[str, Any]] = [
        {"name": name, "kind": "installed", "usable": each.usable, "note": each.reason}
        for name, each in installed.items()
    ]
    for name, entry in config.entries.items():
        members = entry.written.get("engines") if entry.kind == "metaslot" else None
        note = members and f"{entry.written.get('policy', 'order')}: {', '.join(members)}"
        rows.append({"name": name, "kind": entry.kind, "usable": None, "note": note})
    for row in rows:
        row["default"] = row["name"] == default.strip()
    path = config.path and str(config.path)
    lines = table(rows, "name", "kind", "default", "usable", "note")
    lines += ["", f"Configuration file: {path or 'none'}"]
    report(options, {"configuration": path, "engines": rows}, *lines)


def _tokens(options: Namespace) -> None:
    from cryptoframe_engines.pkcs11 import tokens_of

    tokens, problems = [], []
    for module in options.module or map(str, modules.token_modules()):
        try:
            tokens += tokens_of(module)
        except cf.Error as error:
            if options.module:
                raise
            problems.append(str(error))
    lines = table(tokens, "label", "model", "spec") if tokens else ["No token was found."]
    report(options, {"tokens": tokens, "problems": problems}, *lines, *problems)


def _mechanisms(options: Namespace) -> None:
    rows = []
    with open_engine(options) as engine:
        for use in [*chain(*map(uses_of, SPECS)), *DIGESTS]:
            where = engine.explain(use.spec, use.mechanism, operation=use.operation)
            found = {"supported": bool(where), "engine": where.engine}
            rows.append({**use.described(), **found, "note": where.fallback_reason})
    served_by = ["engine"] if isinstance(engine, cf.Metaslot) else []
    lines = table(rows, "key", "operation", "mechanism", "supported", *served_by, "note")
    report(options, {"engine": engine.name, "mechanisms": rows}, *lines)


def _keys(options: Namespace) -> None:
    with open_engine(options) as engine:
        rows = sorted(
            map(described, engine.keys()), key=lambda row: (row["label"] or "", row["id"])
        )
    lines = table(rows, "label", "kind", "type", "id") if rows else [f"{engine.name} has no keys."]
    report(options, {"engine": engine.name, "keys": rows}, *lines)
