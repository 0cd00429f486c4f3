"""A token that hangs, an output that fails, and a secret in the wrong place."""

import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from cryptoframe._config import registry
from cryptoframe_engines.software import SoftwareProvider
from support.programs import run
from support.tokens import module

COMMAND = sys.executable, "-m", "cryptoframe_cli"
HUNG = "pkcs11:token=a?module-name=p11-kit-client&pin-value=1234"


@pytest.fixture
def silent_server(tmp_path_factory, monkeypatch):
    """A remote token that takes connections and never answers."""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(tmp_path_factory.mktemp("hung") / "socket"))
        server.listen()
        server.settimeout(60)
        monkeypatch.setenv("P11_KIT_SERVER_ADDRESS", f"unix:path={path}")
        yield server


@pytest.mark.parametrize(
    "arguments",
    [["list", "tokens", "--module", "p11-kit-client"], ["doctor", "--engine", HUNG]],
    ids=["list", "doctor"],
)
def test_a_hung_token_times_out(silent_server, arguments):
    result = run(*COMMAND, *arguments, "--call-timeout", "0.2", "--json", check=False)
    assert result.returncode == 1
    assert "no answer within" in json.dumps(json.loads(result.stdout))


def test_a_module_without_its_device_is_skipped_quietly(softhsm, tmp_path):
    (folder := tmp_path / "pkcs11").mkdir()
    for path in (softhsm.module, module("tpm2_pkcs11")):
        (folder / path.name).symlink_to(path)
    variables = {
        "CRYPTOFRAME_MODULE_PATH": str(folder),
        "TPM2_PKCS11_TCTI": f"device:{tmp_path}/no-tpm",
        "TPM2_PKCS11_STORE": str(tmp_path),
        "TPM2_PKCS11_BACKEND": "esysdb",
    }
    result = run(*COMMAND, "list", "tokens", env=variables)
    assert "token=test" in result.stdout
    assert "libtpm2_pkcs11.so was skipped" in result.stdout
    assert result.stderr == ""


def test_sigterm_ends_a_command_whose_token_hangs(silent_server):
    command = [*COMMAND, "list", "keys", "--engine", HUNG]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process, silent_server.accept()[0]:
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130


@pytest.mark.parametrize("command", [["list", "mechanisms"], ["doctor"]])
def test_a_token_that_hangs_once_open_is_not_asked_again(cryptoframe, monkeypatch, command):
    asked, released = [], threading.Event()

    class Hanging(SoftwareProvider):
        def check(self, request):
            asked.append(request)
            released.wait(60)

    monkeypatch.setattr(registry, "_registered", {"hanging": Hanging})
    shown = cryptoframe(*command, "--engine", "hanging", "--call-timeout", "0.5", status=1)
    released.set()
    assert "no answer within" in shown.out + shown.err
    assert len(asked) <= 1


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_an_output_that_fails_is_one_clear_error(cryptoframe, redirection):
    Path("file").write_text("text")
    for arguments, message in (
        (["generate", "p256", "--label", "k", "--json"], "succeeded: Generated the p256"),
        (["encrypt", "file", "--label", "k", "-o", "-"], "cannot write"),
    ):
        result = run("sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *arguments, check=False)
        assert result.returncode == 1
        assert message in result.stderr.splitlines()[-1]
        assert "Error" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["list", "keys", "--engine", "software:dir=keys,password=s3cret"],
        ["doctor", "--engine", "pkcs11:token=a?module-name=softhsm2,pin-value=s3cret", "--json"],
        ["list", "keys", "--engin=pkcs11:?pinvalue=a s3cret"],
        ["pkcs11:?pin-value=s3cret\\"],
        ["generate", "pkcs11:?pin-value=s3cret"],
        ["generate", "--pin", "s3cret", "p256"],
        ["token", "init", "--so-pin=s3cret"],
    ],
)
def test_a_secret_in_the_wrong_place_is_not_shown(cryptoframe, arguments):
    assert "s3cret" not in str(cryptoframe(*arguments, status=(1, 2)))
    assert list(Path().iterdir()) == []
