"""`generate`, `import`, `export`, `public-key` and `delete`."""

import sys
from argparse import Namespace
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe._algorithms import key_type
from cryptoframe._util.files import atomic_write, output_path, require_writable
from cryptoframe_engines._common.tables import printable
from cryptoframe_engines._common.terminal import open_engine, secret

from . import _options
from ._catalogue import SPECS
from ._options import STANDARD_STREAM, Commands, command, key_spec
from ._output import described, report

_PASSWORD_VARIABLE = "CRYPTOFRAME_PASSWORD"


def add_commands(commands: Commands) -> None:
    generate = command(commands, "generate", "make a key and store it", _generate)
    types = ", ".join(map(key_type, SPECS))
    generate.add_argument("type", type=key_spec, metavar="TYPE", help=f"such as {types}")
    load = command(commands, "import", "store the key in a file", _import)
    load.add_argument("file", metavar="FILE", help="PEM, DER, PKCS#12, OpenSSH or a store's file")
    load.add_argument("--raw", type=key_spec, metavar="TYPE", help="FILE is a secret key's value")
    export = command(commands, "export", "write out a key that was made extractable", _export)
    export.add_argument("file", metavar="FILE", help="gets PKCS#8 PEM, or a secret key's value")
    export.add_argument("--force", action="store_true", help="overwrite FILE if it exists")
    export.add_argument("--plain", action="store_true", help="do not encrypt it")
    for parser in (load, export):
        parser.add_argument(
            "--password-file",
            metavar="FILE",
            help=f"holds the key file's password (default: {_PASSWORD_VARIABLE}, or ask)",
        )
    public = command(commands, "public-key", "print a key's public half as PEM", _public_key)
    _options.add_output(public, "standard output")
    delete = command(commands, "delete", "destroy a key for good", _delete)
    delete.add_argument("--yes", action="store_true", help="do not ask first")
    for parser in (generate, load, export, public, delete):
        _options.add_key_name(parser)
    for parser in (generate, load):
        parser.add_argument("--extractable", action="store_true", help="let it be exported later")


def _generate(options: Namespace) -> None:
    _options.require_key_name(options)
    with open_engine(options) as engine:
        _report(options, "Generated", engine.generate_key(options.type, **_key_options(options)))


def _import(options: Namespace) -> None:
    _options.require_key_name(options)
    content = _options.key_file(options.file)
    try:
        spec, key = (options.raw, content) if options.raw else _parse(content, None)
    except cf.AuthenticationFailed:
        spec, key = _parse(content, _password(options, f"the password of {options.file}"))
    with open_engine(options) as engine:
        store = engine.import_key if spec is None else partial(engine.import_secret, spec)
        _report(options, "Imported", store(key, **_key_options(options)))


def _export(options: Namespace) -> None:
    require_writable(path := output_path(options.file), options.force)
    with _options.opened_key(options) as key:
        content = key.export()
        if isinstance(key, cf.SecretKey) and not options.plain:
            raise cf.InvalidInput("a secret key can only be written unencrypted; add --plain")
        if isinstance(key, cf.PrivateKey) and not options.plain:
            password = _password(options, f"a password for {options.file}")
            if options.password_file is None and password != _password(options, "it again"):
                raise cf.AuthenticationFailed("the two passwords differ")
            content = key.export(password=password)
    with atomic_write(path, overwrite=options.force, private=True) as file:
        file.write(content)
    _report(options, "Exported", key)


def _public_key(options: Namespace) -> None:
    with _options.opened_key(options) as key:
        if isinstance(key, cf.SecretKey):
            raise cf.InvalidInput(f"{key!r} is a secret key, and has no public half")
        pem = (key.public_key() if isinstance(key, cf.PrivateKey) else key).pem()
    lines = pem.decode().splitlines()
    if options.output not in (None, STANDARD_STREAM):
        with atomic_write(output_path(options.output), overwrite=options.force) as file:
            file.write(pem)
        lines = [f"Wrote {options.output}"]
    report(options, {"key": described(key), "pem": pem.decode()}, *lines)


def _delete(options: Namespace) -> None:
    _options.require_key_name(options)
    if not options.yes and not (sys.stdin and sys.stdin.isatty()):
        raise cf.InvalidInput("deleting cannot be undone; add --yes, or run this in a terminal")
    with _options.opened_key(options) as key:
        if not options.yes:
            print(
                printable(f"Delete {_in_words(key)}? [y/N] "), end="", file=sys.stderr, flush=True
            )
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise cf.Error("nothing was deleted")
        key.destroy()
        _report(options, "Deleted", key)


def _parse(content: bytes, password: bytes | None) -> tuple[Any, Any]:
    """Return a secret key's spec and value, or None and pyca's key."""
    from cryptoframe._formats import keys  # these are slow to import
    from cryptoframe_engines.software._store import stored_secret

    return stored_secret(content, password) or (None, keys.load(content, password))


def _password(options: Namespace, what: str) -> bytes:
    return secret(what, options.password_file, _PASSWORD_VARIABLE).encode(errors="surrogateescape")


def _key_options(options: Namespace) -> dict[str, Any]:
    names = "label", "id", "extractable"
    return {"persistent": True, **{name: getattr(options, name) for name in names}}


def _report(options: Namespace, verb: str, key: cf.Key) -> None:
    report(options, {"engine": key.engine.name, "key": described(key)}, f"{verb} {_in_words(key)}")


def _in_words(key: cf.Key) -> str:
    facts = described(key)
    label = f" {key.label!r}" if key.label else ""
    return f"the {facts['type']} {facts['kind']} key{label} (id {facts['id']}) on {key.engine.name}"
