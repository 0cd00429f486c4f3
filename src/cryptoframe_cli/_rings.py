"""`ring create`, `rotate`, `list`, `retire` and `jwks`."""

import json
from argparse import Namespace

import cryptoframe as cf
from cryptoframe_engines._common.terminal import whole_number

from . import _options, _prompts
from ._options import Commands, command, key_spec, open_engine
from ._output import deliver, described, report_change, table


def add_commands(commands: Commands) -> None:
    ring = _options.group(commands, "ring rotate jwt", "Manage a numbered series of keys.")
    create = command(ring, "create jwt p256 --usage sign", _create)
    rotate = command(ring, "rotate jwt", _rotate)
    show = command(ring, "list jwt", _list)
    retire = command(ring, "retire jwt 1", _retire)
    jwks = command(ring, "jwks jwt -o jwks.json", _jwks)
    for parser in (create, rotate, show, retire, jwks):
        parser.add_argument("name", metavar="NAME", help="the ring's name")
    create.add_argument("type", type=key_spec, metavar="TYPE", help="such as aes256 or p256")
    _options.add_key_options(create, extractable=False)
    rotate.add_argument("--type", type=key_spec, help="the new version's type, if it is to change")
    retire.add_argument("version", type=whole_number(1, 10**9), metavar="VERSION")
    _prompts.add_yes(retire)
    _options.add_output(jwks, "standard output")


def _create(options: Namespace) -> None:
    """Make a key ring, with versions 1 and 2."""
    with open_engine(options) as engine:
        settings = {"usage": options.usage, "wrappable": options.wrappable}
        _report(options, cf.KeyRing.create(engine, options.name, options.type, **settings))


def _rotate(options: Namespace) -> None:
    """Add a version. The one that was newest becomes current."""
    with open_engine(options) as engine:
        (ring := cf.KeyRing(engine, options.name)).rotate(spec=options.type)
        _report(options, ring)


def _list(options: Namespace) -> None:
    """List a ring's versions."""
    with open_engine(options) as engine:
        _report(options, cf.KeyRing(engine, options.name))


def _retire(options: Namespace) -> None:
    """Destroy a version, and lose whatever is still encrypted under it."""
    loss = "whatever is still encrypted under it is lost, and its signatures no longer verify"
    _prompts.require_confirmable(options, f"once a version is retired, {loss}. That")
    with open_engine(options) as engine:
        ring = cf.KeyRing(engine, options.name)
        _prompts.confirm(options, f"Retire {ring.name}-v{options.version}? Then {loss}.")
        ring.retire(options.version)
        _report(options, ring)


def _jwks(options: Namespace) -> None:
    """Print the public keys as a JSON Web Key Set."""
    with open_engine(options) as engine:
        jwks = cf.KeyRing(engine, options.name).jwks()
    deliver(options, json.dumps(jwks, indent=2).encode() + b"\n", jwks)


def _report(options: Namespace, ring: cf.KeyRing) -> None:
    versions = ring.versions
    roles = dict(zip(list(versions)[-2:], ("current", "next"), strict=False))
    rows = [
        {"version": number, "role": roles.get(number, "old"), **described(key)}
        for number, key in versions.items()
    ]
    result = {"engine": ring.engine.name, "ring": ring.name, "versions": rows}
    heading = f"The key ring {ring.name!r} on {ring.engine.name} has these versions:"
    report_change(options, result, heading, *table(rows, "version", "role", "type", "label", "id"))
