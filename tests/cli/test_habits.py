"""Help, completion, the benchmark, and the names and formats that other tools use."""

import json
import shlex
import sys
from argparse import _SubParsersAction
from pathlib import Path

import jwt
import pytest

from cryptoframe_cli import _main
from support.programs import openssl, run

COMMAND = sys.executable, "-m", "cryptoframe_cli"


def commands_of(parser):
    for action in parser._actions:
        for command in action.choices.values() if isinstance(action, _SubParsersAction) else ():
            yield from (command, *commands_of(command))


def test_every_help_has_an_example_that_parses():
    parser = _main._parser()
    commands = [each for each in commands_of(parser) if each.prog != "cryptoframe bench"]
    assert len(commands) > 30
    for command in commands:
        example = command.format_help().partition("example:")[2].partition(">")[0].strip()
        assert example.startswith(command.prog)
        assert parser.parse_args(shlex.split(example)[1:]).run


def test_bash_completes_commands_flags_and_files(cryptoframe):
    Path("completion").write_text(cryptoframe("completion", "bash").out)
    script = (
        'source completion; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
        ' _shtab_cryptoframe 2>/dev/null; echo "${COMPREPLY[@]}"'
    )
    for typed, completed in (
        ("cert", "certificate"),
        ("sign --pad", "--padding"),
        ("sign comp", "completion"),
    ):
        found = run("bash", "-c", script, "-", "cryptoframe", *typed.split())
        assert found.stdout.split() == [completed]


def test_bench_is_the_benchmark(cryptoframe):
    assert "cryptoframe bench rsa2048" in cryptoframe("bench", "--help").out
    options = "--engine", "software", "--seconds", ".01", "--json", "-"
    assert "ed25519" in str(json.loads(run(*COMMAND, "bench", "ed25519", *options).stdout))


@pytest.mark.parametrize(("name", "kind"), [("prime256v1", "p256"), ("secp384r1", "p384")])
def test_a_public_key_in_each_format(cryptoframe, name, kind):
    assert cryptoframe("generate", name, "--label", "k", "--json")["key"]["type"] == kind
    for form in "pem", "der", "ssh", "jwk":
        cryptoframe("public-key", "--label", "k", "--format", form, "-o", form)
    assert Path("der").read_bytes() == openssl("pkey", "-pubin", "-in", "pem", "-outform", "der")
    assert Path("ssh").read_text() == run("ssh-keygen", "-i", "-m", "PKCS8", "-f", "pem").stdout
    from_pem = jwt.algorithms.ECAlgorithm(None).prepare_key(Path("pem").read_bytes())
    assert jwt.PyJWK.from_json(Path("jwk").read_text()).key == from_pem


@pytest.mark.parametrize("kind", ["x25519", "secp256k1", "ed448", "ml-dsa-44"])
def test_a_key_that_openssh_lacks_is_refused(cryptoframe, kind):
    cryptoframe("generate", kind, "--label", "k")
    assert (
        "OpenSSH has no"
        in cryptoframe("public-key", "--label", "k", "--format", "ssh", status=1).err
    )


def test_no_warning_of_pycas_is_shown(cryptoframe):
    curve = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key"
    zero_serial = openssl("req", "-x509", *curve, "-subj", "/CN=a", "-set_serial", "0")
    Path("key").write_bytes(Path("key").read_bytes() + zero_serial)
    cryptoframe("import", "key", "--label", "k")
    listed = run(*COMMAND, "list", "certificates")
    assert ("CN=a" in listed.stdout, listed.stderr) == (True, "")
