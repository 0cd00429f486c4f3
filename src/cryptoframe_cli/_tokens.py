"""`token`: init, change-pin, unlock and dev."""

import os
import shlex
import sys
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe.tools import resolve, within_timeout
from cryptoframe_engines._common import softhsm
from cryptoframe_engines.pkcs11 import admin

from . import _options, _prompts
from ._options import KEY_OPTIONS, PIN_OPTIONS, Commands, command
from ._output import report, report_change, warn, write
from ._prompts import add_secret_file, existing_secret, new_secret

_TOKEN_OPTIONS = {"token", "serial", "slot_id", *KEY_OPTIONS, *PIN_OPTIONS}


def add_commands(commands: Commands) -> None:
    group = _options.group(commands, "token dev", "Create a PKCS#11 token, and manage its PINs.")
    dev = command(group, "dev hsm", _dev, engine=False)
    dev.add_argument(
        "folder", metavar="FOLDER", nargs="?", help="default: ~/.local/share/cryptoframe/dev-token"
    )
    init = command(group, "init --label spare", _init, engine=False)
    init.add_argument("--label", help="the token's label (default: the one in the spec)")
    _prompts.add_yes(init)
    change = command(group, "change-pin --new-pin-file new.pin", _change_pin, engine=False)
    change.add_argument("--so", action="store_true", help="change the security officer's PIN")
    unlock = command(group, "unlock --new-pin-file new.pin", _unlock, engine=False)
    for parser in (init, change, unlock):
        text = "a pkcs11 spec, or a configured name (default: CRYPTOFRAME_ENGINE)"
        parser.add_argument("--engine", metavar="SPEC", help=text)
        _options.add_call_timeout(parser)
        add_secret_file(parser, "so_pin", "the security officer's PIN")
    for parser in (init, change):
        add_secret_file(parser, "pin", "the user's PIN, in place of the spec's")
    for parser in (change, unlock):
        add_secret_file(parser, "new_pin", "the new PIN")


def _dev(options: Namespace) -> None:
    """Make a SoftHSM token for development, and print the shell lines that select it."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    folder = Path(options.folder or data / "cryptoframe/dev-token").absolute()
    variables = softhsm.development_token(folder)
    if options.json:
        report(options, {"folder": str(folder), "environment": variables})
        return
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    write(os.fsencode("".join(lines)))
    if sys.stdout.isatty():
        again = shlex.join(["cryptoframe", "token", "dev", *filter(None, [options.folder])])
        warn(f'the token is ready. To use it in this shell, run: eval "$({again})"')


def _init(options: Namespace) -> None:
    """Initialise a free slot, or erase a token."""
    token = _token_options(options)
    if not (label := str(options.label or token.get("token", ""))):
        options.parser.error("give the new token a --label")
    # A default engine supplies only its module: a new label must not erase the token in daily use.
    if options.engine is None and token.get("token") != label:
        token = {name: value for name, value in token.items() if name not in _TOKEN_OPTIONS}
    if token.keys().isdisjoint(("token", "serial", "slot_id")):
        token["token"] = label
    if erased := within_timeout(options.call_timeout, admin.token_to_erase, token, label):
        _prompts.require_confirmable(options, f"erasing {erased}")
        _prompts.confirm(options, f"Erase every key on {erased} for good?")
    ask, which = (existing_secret, "current") if erased else (new_secret, "new")
    so_pin = ask(options, "so_pin", f"the security officer's {which} PIN")
    pin = _pin_in_spec(options, token) or new_secret(options, "pin", "the user's new PIN")
    init = partial(admin.init_token, label=label, so_pin=so_pin, pin=pin, erase=bool(erased))
    spec = within_timeout(options.call_timeout, init, token)
    result = {"label": label, "spec": spec, "erased": erased}
    report_change(options, result, f"Initialised the token {label!r}. Its spec is:", spec)


def _change_pin(options: Namespace) -> None:
    """Change a token's PIN."""
    if options.so_pin_file is not None and not options.so:
        options.parser.error("--so-pin-file needs --so, which changes that PIN")
    token = _token_options(options)
    name, whose = ("so_pin", "security officer's") if options.so else ("pin", "user's")
    old = None if options.so else _pin_in_spec(options, token)
    old = old or existing_secret(options, name, f"the {whose} current PIN")
    new = new_secret(options, "new_pin", f"the {whose} new PIN")
    change = partial(admin.change_pin, security_officer=options.so)
    within_timeout(options.call_timeout, change, token, old, new)
    report_change(options, {"changed": name.replace("_", "-")}, f"Changed the {whose} PIN.")
    if not options.so:
        _warn_if_stale(token, new)


def _unlock(options: Namespace) -> None:
    """Replace a locked or forgotten PIN, as the security officer."""
    token = _token_options(options)
    so_pin = existing_secret(options, "so_pin", "the security officer's PIN")
    new = new_secret(options, "new_pin", "the user's new PIN")
    within_timeout(options.call_timeout, admin.unlock, token, so_pin, new)
    report_change(options, {"changed": "pin"}, "Set the user's PIN and unlocked it.")
    _warn_if_stale(token, new)


def _pin_in_spec(options: Namespace, token: dict[str, Any]) -> bytes | None:
    return admin.pin_of(token) if options.pin_file is None else None


def _warn_if_stale(token: dict[str, Any], pin: bytes) -> None:
    with suppress(cf.Error):
        if admin.pin_of(token) not in (None, pin):
            place = token.get("pin_source", "the spec")
            warn(f"put the new PIN in {place} now, since a token locks after a few wrong ones")


def _token_options(options: Namespace) -> dict[str, Any]:
    engine = resolve(options.engine, {})
    if engine.kind != "pkcs11":
        hint = "give --engine 'pkcs11:?module-path=MODULE', or run `cryptoframe token dev`"
        raise cf.InvalidInput(f"{engine.name} is not a PKCS#11 token", hint=hint)
    options.call_timeout = options.call_timeout or engine.options.get("call_timeout")
    return dict(engine.options)
