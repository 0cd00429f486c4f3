"""The flags of `serve` and `stats`. The server is imported only when it is needed."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from cryptoframe_engines._common.terminal import whole_number

from .. import _prompts
from .._options import Commands, command
from .._output import write
from ._limits import CLIENTS


def add_commands(commands: Commands) -> None:
    serve = command(commands, "serve --socket token.sock --only web", _serve, json=False)
    add = serve.add_argument
    add("--socket", metavar="PATH", type=Path, required=True, help="the Unix socket to make")
    add("--socket-group", metavar="GROUP", help="let this group connect too; needs --only")
    files: dict[str, Any] = {"metavar": "FILE", "type": Path, "action": "append", "default": []}
    labels: dict[str, Any] = {"metavar": "LABEL", "action": "append", "default": []}
    add("--only", **labels, help="serve only this stored key; the label may end in *")
    add("--allow-decrypt", **labels, help="let clients decrypt with this key, though it unwraps")
    add("--key", **files, help="load a key into the engine, labelled with the file's stem")
    add("--cert", **files, help="serve the certificates in this file")
    _prompts.add_secret_file(serve, "password", "the key files' password")
    add("--audit-log", metavar="FILE", type=Path, help="append each login and use of a private key")
    add("--token-label", metavar="LABEL", default="cryptoframe", help="default: %(default)s")
    add("--token-pin-file", metavar="FILE", help="holds the PIN that clients must give")
    clients = whole_number(1, 1_000_000)
    add("--max-clients", metavar="N", type=clients, default=CLIENTS, help="default: %(default)s")

    stats = command(commands, "stats --socket token.sock", _stats, engine=False, json=False)
    stats.add_argument("--socket", metavar="PATH", type=Path, required=True, help="its socket")
    form = stats.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--prometheus", action="store_true", help="print Prometheus's text format")


def _serve(options: Namespace) -> None:
    """Serve an engine's keys as a PKCS#11 token, for p11-kit-client.so."""
    from ._run import run

    run(options)


def _stats(options: Namespace) -> None:
    """Show what a running server's engine has served."""
    from ._stats import as_prometheus, as_text, fetch

    form = as_prometheus if options.prometheus else as_text
    stats = fetch(options.socket)
    write((json.dumps(stats, indent=2) if options.json else form(stats)) + "\n")
