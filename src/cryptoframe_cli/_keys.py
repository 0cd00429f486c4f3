"""`generate`, `import`, `export`, `public-key`, `rename` and `delete`."""

import json
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe.provider import Certificate, atomic_write
from cryptoframe_engines.software._store import stored_secret

from . import _files, _objects, _options, _prompts
from ._options import Commands, command, key_spec, open_engine
from ._output import deliver, described, in_words, report_change, report_key, warn
from ._uses import SPECS


def add_commands(commands: Commands) -> None:
    generate = command(commands, "generate p256 --label web --usage sign", _generate)
    types = ", ".join(map(tools.key_type, SPECS))
    generate.add_argument("type", type=key_spec, metavar="TYPE", help=f"such as {types}")
    load = command(commands, "import web.p12 --label web", _import)
    load.add_argument("file", metavar="FILE", help="PEM, DER, PKCS#12, OpenSSH or a store's file")
    load.add_argument(
        "--raw", type=key_spec, metavar="TYPE", help="FILE is a secret key's value, or a seed"
    )
    load.add_argument("--no-certificates", action="store_true", help="store only the key")
    export = command(commands, "export web.key --label web", _export)
    export.add_argument(
        "file", metavar="FILE", help="the file to write: PKCS#8 PEM, or a secret key's value"
    )
    export.add_argument("--force", action="store_true", help="overwrite FILE if it exists")
    export.add_argument("--plain", action="store_true", help="write the key unencrypted")
    for parser in (load, export):
        _prompts.add_secret_file(parser, "password", "the key file's password")
    public = command(commands, "public-key --label web --format ssh", _public_key)
    public.add_argument(
        "--format", choices=("pem", "der", "ssh", "jwk"), default="pem", help="default: pem"
    )
    _options.add_output(public, "standard output")
    rename = command(commands, "rename --label web web-old", _rename)
    rename.add_argument("new_label", metavar="NEW_LABEL")
    delete = command(commands, "delete --label web-old", _delete)
    _prompts.add_yes(delete)
    for parser in (generate, load, export, public, rename, delete):
        _options.add_key_name(parser)
    for parser in (generate, load):
        _options.add_key_options(parser)


def _generate(options: Namespace) -> None:
    """Make a key and store it."""
    _options.require_name(options)
    with open_engine(options) as engine:
        key = engine.generate_key(options.type, **_options.key_options(options))
        report_key(options, "Generated", key)


def _import(options: Namespace) -> None:
    """Store the key in a file, with its certificates."""
    _options.require_name(options)
    parse = partial(_parse, options, _files.read_key(options.file))
    spec, material, chain = _prompts.with_password(options, options.file, parse)
    with open_engine(options) as engine:
        store: Any = partial(engine.import_key, spec=spec)
        if isinstance(spec, cf.AES | cf.HMACKey):
            store = partial(engine.import_secret, spec)
        make = partial(store, material, **_options.key_options(options))
        report_key(options, "Imported", store_with_chain(engine, make, chain, options))


def store_with_chain(
    engine: cf.Engine, make: Callable[[], cf.Key], chain: list[Certificate], options: Namespace
) -> cf.Key:
    """Make a key and store its chain. If an earlier run was killed between the two, finish it."""
    with ExitStack() as undo:
        try:
            key = make()
            undo.callback(key.destroy)
        except cf.KeyExists:
            if not (found := chain and _key_awaiting(chain, engine, options)):
                raise
            key = found
        try:
            if chain:
                key.store_certificates([each.der for each in chain])
        except cf.Unsupported as error:
            warn(f"the certificates were left out: {error.problem}")
        undo.pop_all()
    return key


def _key_awaiting(chain: list[Certificate], engine: cf.Engine, options: Namespace) -> cf.Key | None:
    """Return the stored key that these options would make, if it lacks only part of the chain."""
    with suppress(cf.KeyNotFound, cf.AmbiguousKey):
        key = engine.find_key(label=options.label, id=options.id)
        if (
            isinstance(key, cf.PrivateKey)
            and key.public_key().as_cryptography() == chain[0].public
            and set(key.certificates_der()) < {each.der for each in chain}
            and key.usage == set(options.usage or key.usage)
            and key.extractable == options.extractable
            and key.wrappable == (options.wrappable or options.extractable)
        ):
            return key
    return None


def _export(options: Namespace) -> None:
    """Write out a key that was made extractable."""
    tools.require_writable(path := tools.output_path(options.file), options.force)
    with _options.opened_key(options) as key:
        content = key.export()
        if isinstance(key, cf.SecretKey) and not options.plain:
            raise cf.InvalidInput("a secret key can only be written unencrypted; add --plain")
        if isinstance(key, cf.PrivateKey) and not options.plain:
            password = _prompts.new_secret(options, "password", f"a password for {options.file}")
            content = key.export(password=password)
    with atomic_write(path, overwrite=options.force, private=True) as file:
        file.write(content)
    result = {"engine": key.engine.name, "key": described(key)}
    report_change(options, result, f"Exported {in_words(key)}")


def _public_key(options: Namespace) -> None:
    """Print a key's public half."""
    if options.format == "der":
        _files.refuse_terminal(options, "DER")
    with _options.opened_key(options) as key:
        if isinstance(key, cf.SecretKey):
            raise cf.InvalidInput(f"{in_words(key)} has no public half")
        public = key.public_key() if isinstance(key, cf.PrivateKey) else key
        content, as_json = _encoded(public, options.format)
    deliver(options, content, {"key": described(key), options.format: as_json})


def _encoded(key: cf.PublicKey, form: str) -> tuple[bytes, object]:
    """Return the key as the content of a file, and as a value for JSON."""
    if form == "der":
        return key.der(), key.der().hex()
    if form == "jwk":
        return f"{json.dumps(key.jwk())}\n".encode(), key.jwk()
    if form == "pem":
        return key.pem(), key.pem().decode()
    try:
        line = key.as_cryptography().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    except (ValueError, TypeError):
        raise cf.Unsupported(f"OpenSSH has no format for {tools.key_type(key.spec)} keys") from None
    return line + b"\n", line.decode()


def _rename(options: Namespace) -> None:
    """Change a key's label."""
    with _options.opened_key(options) as key:
        before = key.label
        key.rename(options.new_label)
        report_key(options, f"Renamed {before!r}; it is now" if before else "Named", key)


def _delete(options: Namespace) -> None:
    """Destroy a key, or another object, for good."""
    _options.require_name(options, or_uri=True)
    _prompts.require_confirmable(options)
    with open_engine(options) as engine:
        try:
            # In other commands a certificate's URI names its key, but that must not be deleted.
            if _objects.type_in_uri(options) == "cert":
                raise cf.KeyNotFound(f"{engine.name} has no such certificate")
            key = engine.find_key(label=options.label, id=options.id)
        except (cf.KeyNotFound, cf.Unsupported):
            if _objects.delete_named(engine, options):
                return
            raise
        _prompts.confirm(options, f"Delete {in_words(key)} for good?")
        key.destroy()
    result = {"engine": engine.name, "key": described(key)}
    report_change(options, result, f"Deleted {in_words(key)}")


def _parse(
    options: Namespace, content: bytes, password: bytes | None
) -> tuple[Any, Any, list[Certificate]]:
    """Return the key's spec if the file holds a raw value, then the key, then its certificates."""
    if bare := (options.raw, content) if options.raw else stored_secret(content, password):
        return *bare, []
    if options.no_certificates:
        return None, tools.load_key(content, password), []
    return None, *tools.load_with_certificates(content, password)
