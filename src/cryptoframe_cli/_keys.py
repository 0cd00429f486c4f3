"""`generate`, `import`, `export`, `public-key` and `delete`."""

import argparse
import re
import sys
from argparse import Namespace
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe._util.files import atomic_write, output_path, require_writable
from cryptoframe_engines._common.terminal import open_engine, secret

from . import _options
from ._options import STANDARD_STREAM, Commands, command
from ._output import described, printable, report

_PASSWORD_VARIABLE = "CRYPTOFRAME_PASSWORD"
_TYPES = "rsa2048, rsa3072, rsa4096, p256, p384, p521, ed25519, aes128, aes256, hmac256, ffdh2048"


def add_commands(commands: Commands) -> None:
    generate = command(commands, "generate", "make a key and store it", _generate)
    generate.add_argument("type", type=_spec, metavar="TYPE", help=f"such as {_TYPES}")
    load = command(commands, "import", "store the key in a file", _import)
    load.add_argument("file", metavar="FILE", help="PEM, DER, PKCS#12, OpenSSH or a store's file")
    load.add_argument("--raw", type=_spec, metavar="TYPE", help="FILE is a secret key's bare value")
    export = command(commands, "export", "write out a key that was made extractable", _export)
    export.add_argument(
        "file", metavar="FILE", help="gets PKCS#8 PEM, or a secret key's bare value"
    )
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


def _generate(options: Namespace) -> int:
    _options.require_key_name(options)
    with open_engine(options) as engine:
        return _tell(options, "Generated", engine.generate_key(options.type, **_naming(options)))


def _import(options: Namespace) -> int:
    _options.require_key_name(options)
    content = _options.key_file(options.file)
    try:
        spec, key = (options.raw, content) if options.raw else _read(content, None)
    except cf.AuthenticationFailed:
        spec, key = _read(content, _password(options, f"the password of {options.file}"))
    with open_engine(options) as engine:
        store = engine.import_key if spec is None else partial(engine.import_secret, spec)
        return _tell(options, "Imported", store(key, **_naming(options)))


def _export(options: Namespace) -> int:
    _options.require_key_name(options)
    require_writable(path := output_path(options.file), options.force)
    with open_engine(options) as engine:
        key = _options.named_key(engine, options)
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
    return _tell(options, "Exported", key)


def _public_key(options: Namespace) -> int:
    _options.require_key_name(options)
    with open_engine(options) as engine:
        key = _options.named_key(engine, options)
        if isinstance(key, cf.SecretKey):
            raise cf.InvalidInput(f"{key!r} is a secret key, and has no public half")
        pem = (key.public_key() if isinstance(key, cf.PrivateKey) else key).pem()
    result = {"key": described(key), "pem": pem.decode()}
    if options.output in (None, STANDARD_STREAM):
        return report(options, result, *pem.decode().splitlines())
    with atomic_write(output_path(options.output), overwrite=options.force) as file:
        file.write(pem)
    return report(options, result, f"Wrote {options.output}")


def _delete(options: Namespace) -> int:
    _options.require_key_name(options)
    if not options.yes and not (sys.stdin and sys.stdin.isatty()):
        raise cf.InvalidInput(
            "a deleted key is gone for good; add --yes, or run this in a terminal"
        )
    with open_engine(options) as engine:
        key = _options.named_key(engine, options)
        if not options.yes:
            question = f"Delete {_in_words(key)} for good? [y/N] "
            print(printable(question), end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise cf.Error("nothing was deleted")
        key.destroy()
        return _tell(options, "Deleted", key)


def _read(content: bytes, password: bytes | None) -> tuple[Any, Any]:
    """A secret key's spec and value, or None and pyca's key."""
    from cryptoframe._formats import keys  # these are slow to import
    from cryptoframe_engines.software._store import stored_secret

    return stored_secret(content, password) or (None, keys.load(content, password))


def _password(options: Namespace, what: str) -> bytes:
    typed = secret(printable(what), options.password_file, _PASSWORD_VARIABLE)
    return typed.encode(errors="surrogateescape")


def _naming(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("label", "id", "extractable")} | {
        "persistent": True
    }


def _tell(options: Namespace, verb: str, key: cf.Key) -> int:
    result = {"engine": key.engine.name, "key": described(key)}
    return report(options, result, f"{verb} {_in_words(key)}")


def _in_words(key: cf.Key) -> str:
    facts = described(key)
    label = f" {key.label!r}" if key.label else ""
    return f"the {facts['type']} {facts['kind']} key{label} (id {facts['id']}) on {key.engine.name}"


def _spec(text: str) -> cf.KeySpec:
    """Also RSA-2048, rsa:2048, P-256 and the benchmark's ecdsap256."""
    name = re.sub(r"[-_: ]", "", text.lower())
    if name == "ed25519":
        return cf.Ed25519()
    if sized := re.fullmatch(r"(rsa|dsa|aes|hmac|ffdhe?|(?:ec|ecdsa|ecdh)?p)([0-9]{1,5})", name):
        kind, bits = sized[1], int(sized[2])
        try:
            if kind.endswith("p"):
                return cf.EC(f"P-{bits}")
            if kind.startswith("ffdh"):
                return cf.DH(f"ffdhe{bits}")
            return {"rsa": cf.RSA, "dsa": cf.DSA, "aes": cf.AES, "hmac": cf.HMACKey}[kind](bits)
        except cf.InvalidInput as error:
            raise argparse.ArgumentTypeError(str(error)) from None
    raise argparse.ArgumentTypeError(f"{text!r} is no type of key; use one such as {_TYPES}")
