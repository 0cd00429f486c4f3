"""`sign`, `verify`, `encrypt` and `decrypt`, for files of any size."""

import hashlib
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe._integrations.user_files import reading
from cryptoframe._util.files import atomic_write, output_path, require_writable
from cryptoframe_engines._common.terminal import open_engine

from . import _options
from ._options import STANDARD_STREAM, Commands, command, source
from ._output import described, progress, report

_SIGNED, _ENCRYPTED = ".sig", ".enc"
_HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
_CURVE_HASHES = {256: "sha256", 384: "sha384", 521: "sha512"}
_PIECE_BYTES = 1 << 18
_MOST_SIGNATURE_BYTES = 1 << 12
_MOST_UNHASHED_BYTES = 1 << 25


def add_commands(commands: Commands) -> None:
    sign = command(commands, "sign", "sign a file, as openssl dgst would", _sign)
    verify = command(commands, "verify", "check a file's signature", _verify)
    encrypt = command(commands, "encrypt", "encrypt a file to an AES, RSA or EC key", _encrypt)
    decrypt = command(commands, "decrypt", "decrypt a file, with the key that it names", _decrypt)
    for parser in (sign, verify, encrypt, decrypt):
        parser.add_argument("file", metavar="FILE", help="- is standard input")
        _options.add_key_name(parser, or_public_key=parser in (verify, encrypt))
    for parser in (sign, verify):
        parser.add_argument(
            "--hash", choices=_HASHES, help="default: sha256, or on P-384 and P-521 one to match"
        )
        parser.add_argument("--padding", choices=("pss", "pkcs1v15"), help="for RSA; default: pss")
    encrypt.add_argument("--hash", choices=_HASHES, help="for RSA's OAEP; default: sha256")
    verify.add_argument("--signature", metavar="FILE", help=f"default: FILE{_SIGNED}")
    _options.add_output(sign, f"FILE{_SIGNED}; - is standard output")
    _options.add_output(encrypt, f"FILE{_ENCRYPTED}; - is standard output")
    _options.add_output(decrypt, f"FILE without {_ENCRYPTED}")


def _sign(options: Namespace) -> int:
    _options.require_key_name(options)
    piped = options.output == STANDARD_STREAM
    output = None if piped else _output(options, options.file + _SIGNED)
    with open_engine(options) as engine:
        key = _options.named_key(engine, options)
        if isinstance(key, cf.PublicKey):
            raise cf.InvalidInput(f"{key!r} cannot sign; that takes its private key")
        mechanism = _mechanism(key, options)
        data, hashed = _message(key, mechanism, "sign", options.file)
        signature = (key.sign_digest if hashed else key.sign)(data, mechanism)
    result = {"key": described(key), "signature": signature.hex(), "output": output and str(output)}
    if output is None:
        if not options.json:
            sys.stdout.buffer.write(signature)
        return report(options, result)
    with atomic_write(output, overwrite=options.force) as file:
        file.write(signature)
    return report(options, result, f"Wrote {output}")


def _verify(options: Namespace) -> int:
    _options.require_key_name(options)
    if options.file == STANDARD_STREAM and options.signature in (None, STANDARD_STREAM):
        options.parser.error("with the file on standard input, --signature must name a file")
    name = options.signature or options.file + _SIGNED
    signature = _options.small_file(name, _MOST_SIGNATURE_BYTES, "a signature")
    with open_engine(options) as engine:
        key = _options.named_key(engine, options)
        key = key.public_key() if isinstance(key, cf.PrivateKey) else key
        mechanism = _mechanism(key, options)
        data, hashed = _message(key, mechanism, "verify", options.file)
        for each in _with_openssls_salt(key, mechanism):
            with suppress(cf.InvalidSignature):
                (key.verify_digest if hashed else key.verify)(signature, data, each)
                break
        else:
            raise cf.InvalidSignature(
                f"{name} is NOT a signature of {options.file} by this key{_hint(mechanism)}"
            )
    return report(options, {"key": described(key), "valid": True}, "The signature is valid.")


def _encrypt(options: Namespace) -> int:
    _options.require_key_name(options)
    piped = options.output == STANDARD_STREAM
    if piped and (options.json or sys.stdout.isatty()):
        options.parser.error("ciphertext cannot share standard output with JSON or a terminal")
    output = sys.stdout.buffer if piped else _output(options, options.file + _ENCRYPTED)
    with open_engine(options) as engine:
        key = _options.named_key(engine, options)
        mechanism = cf.OAEP(options.hash) if options.hash else None
        try:
            with progress("encrypting", path := source(options.file)) as tell:
                cf.encrypt_file(
                    key, path, output, mechanism=mechanism, overwrite=options.force, progress=tell
                )
        except cf.Unsupported as error:
            advice = "; choose one with --hash" if "would work: OAEP" in str(error) else ""
            raise cf.Unsupported(f"{error}{advice}") from None
    if piped:
        return 0
    return report(options, {"key": described(key), "output": str(output)}, f"Wrote {output}")


def _decrypt(options: Namespace) -> int:
    if options.output is None and Path(options.file).suffix != _ENCRYPTED:
        options.parser.error(f"the file's name does not end in {_ENCRYPTED}, so give --output")
    output = _output(options, options.file.removesuffix(_ENCRYPTED))
    with open_engine(options) as engine:
        unnamed = options.label is None and options.id is None
        key = engine if unnamed else _options.named_key(engine, options)
        with progress("decrypting", path := source(options.file)) as tell:
            cf.decrypt_file(key, path, output, overwrite=options.force, progress=tell)
    return report(options, {"output": str(output)}, f"Wrote {output}")


def _output(options: Namespace, default: str) -> Path:
    """Checked before the PIN is asked for and the input is read."""
    if options.output == STANDARD_STREAM:
        options.parser.error(
            "--output must be a file: a pipe would get plaintext not yet proved whole"
        )
    if options.output is None and options.file == STANDARD_STREAM:
        options.parser.error("with the file on standard input, give --output")
    output = output_path(default if options.output is None else options.output)
    with suppress(OSError):
        if output.samefile("/dev/stdin" if options.file == STANDARD_STREAM else options.file):
            raise cf.InvalidInput(f"{output} is the input; choose another name for the output")
    require_writable(output, options.force)
    return output


def _mechanism(key: cf.Key, options: Namespace) -> Any:
    spec, hash = key.spec, options.hash
    if options.padding and not isinstance(spec, cf.RSA):
        raise cf.InvalidInput(f"--padding is for RSA keys, not {spec}")
    match spec:
        case cf.RSA():
            return (cf.PKCS1v15 if options.padding == "pkcs1v15" else cf.PSS)(hash)
        case cf.EC():
            return cf.ECDSA(hash or _CURVE_HASHES[spec.bits])
        case cf.DSA():
            return cf.DSS(hash)
        case cf.HMACKey():
            return cf.HMAC(hash)
        case cf.Ed25519() if hash is None:
            return cf.EdDSA()
        case cf.Ed25519():
            raise cf.InvalidInput("Ed25519 has its own hash; leave out --hash")
    raise cf.Unsupported(f"{spec} keys do not sign")


def _message(key: cf.Key, mechanism: Any, operation: str, name: str) -> tuple[bytes, bool]:
    """The file's digest if the key takes one, and otherwise the file. Says which."""
    hashed = not isinstance(key.spec, cf.Ed25519 | cf.HMACKey)
    where = key.engine.explain(key, mechanism, operation=operation + "_digest" * hashed)
    if not where:
        raise cf.Unsupported(f"cannot {operation} on {key.engine.name}: {where.fallback_reason}")
    if not hashed:
        what = f"{key.spec} keys, which take a file in one piece; RSA and EC keys take any size"
        return _options.small_file(name, _MOST_UNHASHED_BYTES, what), False
    digest = hashlib.new(mechanism.hash)
    with progress("hashing", path := source(name)) as tell, reading(path, tell) as read:
        while piece := read(_PIECE_BYTES):
            digest.update(piece)
    return digest.digest(), True


def _with_openssls_salt(key: Any, mechanism: Any) -> list[Any]:
    """Unless told otherwise, OpenSSL 3.0 signs with the longest salt that fits."""
    if not isinstance(mechanism, cf.PSS):
        return [mechanism]
    longest = (key.spec.bits + 6) // 8 - mechanism.salt_length - 2
    return [mechanism, cf.PSS(mechanism.hash, longest)]


def _hint(mechanism: Any) -> str:
    if isinstance(mechanism, cf.PSS):
        return f" with PSS and {mechanism.hash} (plain `openssl dgst` needs --padding pkcs1v15)"
    return f" with {mechanism.hash}" if hasattr(mechanism, "hash") else ""
