"""`sign`, `verify`, `encrypt` and `decrypt`, for files of any size."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe.tools import DIGEST_BYTES, family_of, hash_of, key_type, reading

from . import _files, _options
from ._files import STANDARD_STREAM, source
from ._options import Commands, command, open_engine
from ._output import deliver, described, progress, report

_MAX_SIGNATURE_BYTES = 1 << 16
_PADDINGS = {"pss": cf.PSS, "pkcs1v15": cf.PKCS1v15}


def add_commands(commands: Commands) -> None:
    sign = command(commands, "sign app.tar --label release", _sign)
    verify = command(commands, "verify app.tar --public-key release.pem", _verify)
    encrypt = command(commands, "encrypt app.tar --label archive", _encrypt)
    decrypt = command(commands, "decrypt app.tar.enc", _decrypt)
    for parser in (sign, verify, encrypt, decrypt):
        parser.add_argument("file", metavar="FILE", help="- is standard input")
        _options.add_key_name(parser, or_public_key=parser in (verify, encrypt))
    for parser in (sign, verify):
        add_mechanism_options(parser, padding="pss")
        parser.add_argument("--context", metavar="TEXT", type=os.fsencode, help="for ML-DSA")
    verify.add_argument("--signature", metavar="FILE", help="default: FILE.sig")
    encrypt.add_argument("--hash", choices=DIGEST_BYTES, help="for RSA's OAEP; default: sha256")
    _options.add_output(sign, "FILE.sig; - is standard output")
    _options.add_output(encrypt, "FILE.enc; - is standard output")
    _options.add_output(decrypt, "FILE without .enc")


def add_mechanism_options(parser: ArgumentParser, *, padding: str) -> None:
    parser.add_argument("--hash", choices=DIGEST_BYTES, help="default: sha256, or the curve's own")
    parser.add_argument("--padding", choices=_PADDINGS, help=f"for RSA; default: {padding}")


def signature_mechanism(spec: cf.KeySpec, options: Namespace) -> cf.Mechanism:
    """Return the key's default mechanism, as changed by the user's flags."""
    if (default := family_of(spec).mechanisms(spec, "sign")[0]) is None:
        raise cf.Unsupported(f"{key_type(spec)} keys do not sign")
    if options.padding and not isinstance(spec, cf.RSA):
        raise cf.InvalidInput(f"--padding is for RSA keys, not {key_type(spec)}")
    given = {name: value for name in ("hash", "context") if (value := getattr(options, name, None))}
    for name in given.keys() - vars(default).keys():
        raise cf.InvalidInput(f"{key_type(spec)} keys take no {name}", hint=f"leave out --{name}")
    return family_of(spec).complete(spec, _PADDINGS.get(options.padding, type(default))(**given))


def _sign(options: Namespace) -> None:
    """Sign a file, as openssl dgst would."""
    if options.output != STANDARD_STREAM:
        options.output = str(_files.output_file(options, ".sig"))
    with _options.opened_key(options) as key:
        if isinstance(key, cf.PublicKey):
            raise cf.InvalidInput(f"{key!r} cannot sign, because it is only a public key")
        mechanism = signature_mechanism(key.spec, options)
        with progress("signing", path := source(options.file)) as tell, reading(path, tell) as read:
            signature = tools.sign_file(key, read, mechanism)
    deliver(options, signature, {"key": described(key), "signature": signature.hex()})


def _verify(options: Namespace) -> None:
    """Check a file's signature."""
    if options.file == STANDARD_STREAM and options.signature in (None, STANDARD_STREAM):
        options.parser.error("with the file on standard input, --signature must name a file")
    name = options.signature or options.file + ".sig"
    signature = _files.read_small(name, "a signature", _MAX_SIGNATURE_BYTES)
    with _options.opened_key(options) as key:
        key = key.public_key() if isinstance(key, cf.PrivateKey) else key
        mechanism, path = signature_mechanism(key.spec, options), source(options.file)
        with progress("verifying", path) as tell, reading(path, tell) as read:
            valid = _is_valid(key, signature, read, mechanism)
    if not valid:
        problem = f"{name} is NOT a signature of {options.file} by this key"
        if isinstance(mechanism, cf.PSS):
            hint = "plain `openssl dgst` needs --padding pkcs1v15"
            raise cf.InvalidSignature(f"{problem} with PSS and {mechanism.hash}", hint=hint)
        if isinstance(mechanism, cf.PureMLDSA):
            raise cf.InvalidSignature(problem, hint="--context must be as it was for signing")
        raise cf.InvalidSignature(" with ".join(filter(None, [problem, hash_of(mechanism)])))
    report(options, {"key": described(key), "valid": True}, "The signature is valid.")


def _is_valid(
    key: Any, signature: bytes, read: Callable[[int], bytes], mechanism: cf.Mechanism
) -> bool:
    checks = [partial(tools.verify_file, key, signature, read, mechanism)]
    if isinstance(mechanism, cf.PSS):  # OpenSSL 3.0 signs with the longest salt by default
        digest = family_of(key.spec).digest(key, mechanism, iter(partial(read, 1 << 18), b""))
        longest = cf.PSS(mechanism.hash, (key.spec.bits + 6) // 8 - len(digest) - 2)
        checks = [partial(key.verify_digest, signature, digest, m) for m in (mechanism, longest)]
    for check in checks:
        with suppress(cf.InvalidSignature):
            check()
            return True
    return False


def _encrypt(options: Namespace) -> None:
    """Encrypt a file to a key."""
    piped = options.output == STANDARD_STREAM
    if piped and (options.json or sys.stdout.isatty()):
        options.parser.error("ciphertext cannot share standard output with JSON or a terminal")
    output = sys.stdout.buffer if piped else _files.output_file(options, ".enc")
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
        if Path(options.file).suffix != ".enc":
            options.parser.error("the file's name does not end in .enc, so give --output")
        options.output = options.file.removesuffix(".enc")
    output, path = _files.output_file(options), source(options.file)
    opened = _options.opened_key if _options.names_key(options) else open_engine
    with opened(options) as key, progress("decrypting", path) as tell:
        cf.decrypt_file(key, path, output, overwrite=options.force, progress=tell)
    report(options, {"output": str(output)}, f"Wrote {output}")
