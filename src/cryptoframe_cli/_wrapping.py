"""`wrap` and `unwrap`: moving one key without showing its value."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import Certificate, spec_of
from cryptoframe.tools import DIGEST_BYTES, key_type, load_with_certificates

from . import _files, _options
from ._files import STANDARD_STREAM
from ._keys import store_with_chain
from ._options import Commands, command, open_engine
from ._output import deliver, described, in_words, report_key, warn

_MAX_BLOB_BYTES = 1 << 16


def add_commands(commands: Commands) -> None:
    wrap = command(commands, "wrap --label ca --with backup -o ca.wrapped", _wrap)
    unwrap = command(
        commands, "unwrap ca.wrapped --with backup --label ca --id 01 --public-key ca.pem", _unwrap
    )
    for parser in (wrap, unwrap):
        _options.add_key_name(parser)
        add_wrapping_key(parser, or_public_key=parser is wrap)
        parser.add_argument("--hash", choices=DIGEST_BYTES, help="for RSA's OAEP; default: sha256")
    _options.add_output(wrap, "standard output")
    unwrap.add_argument("file", metavar="FILE", help="what `wrap` wrote; - is standard input")
    unwrap.add_argument(
        "--type", type=_options.key_spec, help="the wrapped key's type, such as aes256"
    )
    unwrap.add_argument(
        "--public-key",
        dest="public_half",
        metavar="FILE",
        help="a wrapped private key's public key, or its certificates, which are stored too",
    )
    _options.add_key_options(unwrap)


def add_wrapping_key(parser: ArgumentParser, *, or_public_key: bool = False) -> None:
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument(
        "--with", dest="with_label", metavar="LABEL", help="the AES or RSA wrapping key's label"
    )
    choice.add_argument("--with-id", type=_options.hexadecimal, metavar="HEX", help="or its id")
    if or_public_key:
        choice.add_argument(
            "--with-public-key", metavar="FILE", help="or an RSA public key or certificate"
        )


def wrapping_key(engine: cf.Engine, options: Namespace, *, to_unwrap: bool = False) -> Any:
    """Return the key that the flags of `add_wrapping_key` name."""
    if not to_unwrap and options.with_public_key is not None:
        return engine.import_key(_files.read_key(options.with_public_key), usage={"unwrap"})
    key = engine.find_key(label=options.with_label, id=options.with_id)
    if to_unwrap and isinstance(key, cf.PublicKey):
        raise cf.InvalidInput(f"{in_words(key)} cannot unwrap without its private key")
    return key


def _wrap(options: Namespace) -> None:
    """Write out a wrappable key, encrypted by another."""
    _files.refuse_terminal(options, "a wrapped key")
    _files.require_free_output(options)
    with _options.opened_key(options) as key:
        wrapper = wrapping_key(key.engine, options)
        wrapper = wrapper.public_key() if isinstance(wrapper, cf.PrivateKey) else wrapper
        blob = wrapper.wrap(key, **_mechanism(wrapper, options))
    flags = _unwrap_flags(key) + (f" --hash {options.hash}" if options.hash else "")
    result = {"key": described(key), "usage": sorted(key.usage), "wrapping_key": described(wrapper)}
    result |= {"wrapped": blob.hex(), "unwrap_flags": flags}
    deliver(options, blob, result, f"unwrap it with {flags}")
    if options.output in (None, STANDARD_STREAM) and not options.json:
        warn(f"unwrap it with {flags}")


def _unwrap_flags(key: cf.Key) -> str:
    """Return the flags that restore the key as it is, since a wrapped key has only its value."""
    flags = f"--type {key_type(key.spec)}" if isinstance(key, cf.SecretKey) else "--public-key FILE"
    flags += f" --id {key.id.hex()}" if key.id else ""
    protection = "--extractable" if key.extractable else "--wrappable"
    return f"{flags} --usage {','.join(sorted(key.usage))} {protection}"


def _unwrap(options: Namespace) -> None:
    """Store a key that was wrapped."""
    _options.require_name(options)
    if options.public_half is None and not isinstance(options.type, cf.AES | cf.HMACKey):
        options.parser.error("give --type for a secret key, or --public-key for a private one")
    blob = _files.read_small(options.file, "a wrapped key", _MAX_BLOB_BYTES)
    arguments = _options.key_options(options)
    chain: list[Certificate] = []
    if options.public_half is not None:
        content = _files.read_key(options.public_half)
        half, chain = load_with_certificates(content, None)
        if hasattr(half, "public_key"):
            raise cf.InvalidInput(f"{options.public_half} is a private key, not a public one")
        arguments["public_key"] = half
    spec = options.type or spec_of(arguments["public_key"])
    with open_engine(options) as engine:
        unwrapper = wrapping_key(engine, options, to_unwrap=True)
        if isinstance(unwrapper, cf.PrivateKey) and options.public_half:
            raise cf.Unsupported("RSA wraps secret keys only", hint="leave out --public-key")
        unwrap = partial(
            unwrapper.unwrap, blob, spec, **_mechanism(unwrapper, options), **arguments
        )
        key = store_with_chain(engine, unwrap, chain, options)
        report_key(options, "Unwrapped", key)


def _mechanism(wrapper: cf.Key, options: Namespace) -> dict[str, cf.OAEP]:
    if options.hash and not isinstance(wrapper.spec, cf.RSA):
        raise cf.InvalidInput(f"--hash is for RSA wrapping keys, not {key_type(wrapper.spec)}")
    return {"mechanism": cf.OAEP(options.hash)} if options.hash else {}
