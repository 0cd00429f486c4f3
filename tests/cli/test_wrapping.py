"""`wrap`, `unwrap` and `copy`."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import pytest
from asn1crypto import parser
from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from support.programs import run
from support.tokens import add_token, module, pkcs11_tool


@cache
def recoverable(log):
    """Return every value in pkcs11-spy's log, and whatever one of them unwraps from another."""
    dumps = re.findall(r"(?:^ +[0-9A-F]{8}  .*\n)+", log, re.MULTILINE)
    values = {bytes.fromhex("".join(re.findall(r"[0-9A-F]{8}  (.{48})", d))) for d in dumps}
    found = list(values)
    for key, blob in product((each for each in values if len(each) in (16, 24, 32)), values):
        for unwrap in (keywrap.aes_key_unwrap, keywrap.aes_key_unwrap_with_padding):
            with suppress(keywrap.InvalidUnwrap, ValueError):
                found.append(unwrap(key, blob))
    return b"|".join(found)


def pkcs8(key):
    return key.private_bytes(forms.Encoding.DER, forms.PrivateFormat.PKCS8, forms.NoEncryption())


def spki(key):
    return key.public_key().public_bytes(
        forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo
    )


def test_no_value_crosses_in_clear_while_a_key_is_copied_between_tokens(cryptoframe, softhsm):
    curve, modular = ec.generate_private_key(ec.SECP256R1()), rsa.generate_private_key(65537, 2048)
    numbers = modular.private_numbers()
    secrets = {
        "aes": [value := os.urandom(32)],
        "ec": [curve.private_numbers().private_value.to_bytes(32)],
        "rsa": [each.to_bytes(256).lstrip(b"\0") for each in (numbers.d, numbers.p, numbers.q)],
    }
    for name, content in (("aes", value), ("ec", pkcs8(curve)), ("rsa", pkcs8(modular))):
        Path(name).write_bytes(content)
    second = add_token(softhsm, "second")
    source, target = (replace(each, module=module("pkcs11-spy")).spec for each in (softhsm, second))

    def spied(*arguments):
        Path("log").unlink(missing_ok=True)
        spy = {"PKCS11SPY": str(softhsm.module), "PKCS11SPY_OUTPUT": "log"}
        run(sys.executable, "-m", "cryptoframe_cli", *arguments, "--engine", source, env=spy)
        return Path("log").read_text(errors="replace")

    imports = {}
    for name, parts in secrets.items():
        raw = ["--raw", "aes256", "--usage", "encrypt,wrap"] if name == "aes" else []
        imports[name] = spied("import", name, *raw, "--label", name, "--wrappable")
        assert all(part in recoverable(imports[name]) for part in parts), "importing does show it"
        log = spied("copy", "--label", name, "--to", target)
        assert "C_UnwrapKey" in log
        assert not any(part in recoverable(log) for part in parts)
    log = imports["aes"] + spied("wrap", "--label", "ec", "--with", "aes", "-o", "blob")
    assert secrets["ec"][0] in recoverable(log), "a wrapping key that crossed would be noticed"

    for token in (softhsm, second):
        read = "--read-object", "--type", "secrkey", "--label", "aes", "-o", "read"
        assert "SENSITIVE" in pkcs11_tool(token, *read, check=False).stderr
        for name in secrets:
            export = "export", "read", "--plain", "--label", name, "--engine", token.spec
            assert "--extractable" in cryptoframe(*export, status=1).err
    assert not Path("read").exists()
    cryptoframe("sign", "ec", "--label", "ec", "--engine", second.spec)
    curve.public_key().verify(Path("ec.sig").read_bytes(), pkcs8(curve), ec.ECDSA(hashes.SHA256()))


def test_blobs_go_both_ways_with_pyca(anywhere):
    Path("kek").write_bytes(kek := os.urandom(32))
    anywhere("import", "kek", "--raw", "aes256", "--label", "kek", "--usage", "wrap,unwrap")
    key, other = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    Path("blob").write_bytes(keywrap.aes_key_wrap_with_padding(kek, pkcs8(key)))
    Path("key.pub").write_bytes(spki(key))
    Path("other.pub").write_bytes(spki(other))
    unwrap = "unwrap", "blob", "--with", "kek", "--label", "k", "--usage", "sign", "--wrappable"
    assert "half of the wrapped key" in anywhere(*unwrap, "--public-key", "other.pub", status=1).err
    made = anywhere(*unwrap, "--public-key", "key.pub", "--json")
    assert (made["usage"], made["protection"]) == (["sign"], "wrappable")
    blob = bytes.fromhex(anywhere("wrap", "--label", "k", "--with", "kek", "--json")["wrapped"])
    assert spki(key) == spki(load(keywrap.aes_key_unwrap_with_padding(kek, blob)))

    recipient = rsa.generate_private_key(65537, 2048)
    Path("rsa.pub").write_bytes(spki(recipient))
    Path("value").write_bytes(value := os.urandom(16))
    anywhere("import", "value", "--raw", "aes128", "--label", "aes", "--wrappable")
    wrap = "wrap", "--with-public-key", "rsa.pub", "--hash", "sha1", "-o", "sent", "--label"
    assert "--wrappable" in anywhere(*wrap, "kek", status=1).err
    assert "--type aes128" in anywhere(*wrap, "aes").out
    oaep = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)
    assert recipient.decrypt(Path("sent").read_bytes(), oaep) == value


def load(der):
    """SoftHSM pads a key with zeros before it wraps it."""
    return forms.load_der_private_key(der[: parser.peek(der)], None)


def test_a_copy_does_not_send_one_engines_pin_to_the_other(cryptoframe, softhsm, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_PIN", "the store's")
    cryptoframe("generate", "p256", "--label", "k", "--usage", "sign", "--wrappable")
    cryptoframe("certificate", "self-sign", "--label", "k")
    copy = "copy", "--label", "k", "--to", "pkcs11:token=test?module-name=softhsm2"
    assert "--to-pin-file" in cryptoframe(*copy, status=1).err
    monkeypatch.setenv("CRYPTOFRAME_TO_PIN", softhsm.pin)
    made = cryptoframe(*copy, "--json")
    assert (made["usage"], made["protection"], made["certificates"]) == (["sign"], "wrappable", 1)


@pytest.mark.parametrize("protection", ["--wrappable", "--extractable"])
def test_the_flags_that_wrap_prints_restore_the_key_as_it_was(anywhere, protection):
    anywhere("generate", "aes256", "--label", "kek", "--usage", "wrap,unwrap")
    made = anywhere(
        "generate", "aes128", "--label", "k", "--usage", "encrypt", protection, "--json"
    )
    printed = anywhere("wrap", "--label", "k", "--with", "kek", "-o", "blob").out
    anywhere("delete", "--label", "k", "--yes")
    flags = printed.partition("unwrap it with")[2].split()
    assert anywhere("unwrap", "blob", "--with", "kek", "--label", "k", *flags, "--json") == made
