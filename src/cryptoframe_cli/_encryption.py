"""`encrypt` and `decrypt`, for files of any size."""

import sys
from argparse import Namespace
from pathlib import Path

import cryptoframe as cf
from cryptoframe.tools import DIGEST_BYTES
from cryptoframe_engines._common.terminal import open_engine

from . import _files, _options
from ._files import STANDARD_STREAM, source
from ._options import Commands, command
from ._output import described, progress, report

_SUFFIX = ".enc"


def add_commands(commands: Commands) -> None:
    encrypt = command(commands, "encrypt app.tar --label archive", _encrypt)
    decrypt = command(commands, "decrypt app.tar.enc", _decrypt)
    for parser in (encrypt, decrypt):
        parser.add_argument("file", metavar="FILE", help="- is standard input")
        _options.add_key_name(parser, or_public_key=parser is encrypt)
    encrypt.add_argument("--hash", choices=DIGEST_BYTES, help="for RSA's OAEP; default: sha256")
    _options.add_output(encrypt, f"FILE{_SUFFIX}; - is standard output")
    _options.add_output(decrypt, f"FILE without {_SUFFIX}")


def _encrypt(options: Namespace) -> None:
    """Encrypt a file to a key."""
    piped = options.output == STANDARD_STREAM
    if piped and (options.json or sys.stdout.isatty()):
        options.parser.error("ciphertext cannot share standard output with JSON or a terminal")
    output = sys.stdout.buffer if piped else _files.output_file(options, _SUFFIX)
    oaep, path = cf.OAEP(options.hash) if options.hash else None, source(options.file)
    with _options.opened_key(options) as key, progress("encrypting", path) as tell:
        cf.encrypt_file(key, path, output, mechanism=oaep, overwrite=options.force, progress=tell)
    if not piped:
        report(options, {"key": described(key), "output": str(output)}, f"Wrote {output}")


def _decrypt(options: Namespace) -> None:
    """Decrypt a file, with the key that it names."""
    if options.output == STANDARD_STREAM:
        options.parser.error("--output must be a file, as a pipe would get unverified plaintext")
    if options.output is None:
        if Path(options.file).suffix != _SUFFIX:
            options.parser.error(f"the file's name does not end in {_SUFFIX}, so give --output")
        options.output = options.file.removesuffix(_SUFFIX)
    output, path = _files.output_file(options), source(options.file)
    opened = _options.opened_key if _options.names_key(options) else open_engine
    with opened(options) as key, progress("decrypting", path) as tell:
        cf.decrypt_file(key, path, output, overwrite=options.force, progress=tell)
    report(options, {"output": str(output)}, f"Wrote {output}")
