"""A command that is killed before any of its changes to a token is finished by running it again."""

import shutil
from itertools import count
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import cryptoframe_cli as cli
from cryptoframe.provider import Certificate
from support.certificates import IS_CA, certificate, new_key
from support.killing import dies, kill_before


def is_killed(arguments, position):
    """Run the command in a child process, which dies before its change at this position."""

    def work():
        kill_before(["create", "write", "destroy", "unwrap", "generate_pair"], position)
        return cli.main(arguments)

    return dies(work)


@pytest.mark.parametrize(
    "command",
    [
        "import new.pem --label new --id 02",
        "unwrap new.wrapped --with kek --label new --id 02 --public-key new.crt",
        "certificate import renewed.crt --label web",
        "certificate delete --label web --yes",
        "rename --label web renamed",
        "delete --label web --yes",
    ],
)
def test_a_second_run_finishes_the_first(cryptoframe, softhsm, monkeypatch, scale, command):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", softhsm.spec)
    root, web, new = new_key(), new_key(), new_key()
    for name, key in ("web", web), ("renewed", web), ("new", new):
        chain = (
            certificate(key, name, by=(root, name + " CA")),
            certificate(root, name + " CA", extensions=[IS_CA]),
        )
        Path(f"{name}.crt").write_bytes(pem := b"".join(Certificate(der).pem() for der in chain))
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        Path(f"{name}.pem").write_bytes(private + pem)
    for step in (
        "generate aes256 --label kek --usage wrap,unwrap",
        "import new.pem --label new --wrappable --no-certificates",
        "wrap --label new --with kek -o new.wrapped",
        "delete --label new --yes",
        "import web.pem --label web",
    ):
        cryptoframe(*step.split())

    def objects():
        rows = cryptoframe("list", "keys", "--json")["objects"]
        return rows, cryptoframe("list", "certificates", "--json")["certificates"]

    start = shutil.copytree(tokens := softhsm.directory / "tokens", "start")
    cryptoframe(*command.split())
    expected = objects()
    for position in count(step=scale(3, 1)):
        shutil.rmtree(tokens)
        shutil.copytree(start, tokens)
        if not is_killed(command.split(), position):
            break
        cryptoframe(*command.split(), status=(0, 1))  # 1 if the first run had nothing left to do
        assert objects() == expected, f"killed before change {position}"
    assert position > 0
