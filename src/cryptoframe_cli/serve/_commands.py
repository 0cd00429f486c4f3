"""The flags of `cryptoframe serve` and `cryptoframe stats`. The work is imported on demand."""

import argparse
import os
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe_engines._common.terminal import add_engine_options

from . import _limits


def add_commands(commands: Any) -> None:
    """`commands` is what argparse's `add_subparsers` gave."""
    summary = "serve an engine's keys as a PKCS#11 token, for p11-kit-client.so"
    serve = commands.add_parser("serve", help=summary, description=summary, allow_abbrev=False)
    serve.set_defaults(run=_serve)
    add_engine_options(serve)
    add = serve.add_argument
    add("--socket", metavar="PATH", type=Path, required=True, help="the Unix socket to make")
    add("--socket-group", metavar="GROUP", help="let this group connect too; needs --only")
    files: dict[str, Any] = {"metavar": "FILE", "type": Path, "action": "append", "default": []}
    add("--key", **files, help="load a key into the engine, labelled with the file's stem")
    add("--cert", **files, help="serve the certificates in this file")
    add(
        "--password-file",
        metavar="FILE",
        help="holds the key files' password (default: CRYPTOFRAME_PASSWORD, or ask)",
    )
    add(
        "--only",
        metavar="LABEL",
        action="append",
        default=[],
        help="of the engine's own keys, serve only those so named; it may end in * (default: all)",
    )
    add(
        "--allow-decrypt",
        metavar="LABEL",
        action="append",
        default=[],
        help="let clients decrypt with this key although it also unwraps keys",
    )
    add("--audit-log", metavar="FILE", type=Path, help="append each login and use of a private key")
    add("--token-label", metavar="LABEL", default="cryptoframe", help="default: %(default)s")
    add("--token-pin-file", metavar="FILE", help="holds the PIN that clients must give")
    add(
        "--max-clients", metavar="N", type=int, default=_limits.CLIENTS, help="default: %(default)s"
    )

    summary = "show what a running server's engine has served"
    stats = commands.add_parser("stats", help=summary, description=summary, allow_abbrev=False)
    stats.set_defaults(run=_stats)
    stats.add_argument("--socket", metavar="PATH", type=Path, required=True, help="the server's")
    form = stats.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as JSON")
    form.add_argument("--prometheus", action="store_true", help="in Prometheus's text format")


def _require_posix() -> None:
    if os.name != "posix":
        raise cf.Unsupported("serving on a Unix socket needs a POSIX system, such as Linux")


def _serve(options: argparse.Namespace) -> int:
    _require_posix()
    from ._run import run

    run(options)
    return 0


def _stats(options: argparse.Namespace) -> int:
    _require_posix()
    from ._stats import as_json, as_prometheus, as_text, fetch

    show = as_json if options.json else as_prometheus if options.prometheus else as_text
    print(show(fetch(options.socket)))
    return 0
