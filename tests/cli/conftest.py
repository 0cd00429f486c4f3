import json
import signal
from types import SimpleNamespace

import pytest

import cryptoframe_cli as cli


@pytest.fixture
def cryptoframe(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a folder with a key store as the default engine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", "software:dir=keys;plain=true")
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def cryptoframe(*arguments, status=0):
        try:
            ended = cli.main(list(map(str, arguments)))
        except SystemExit as usage:
            ended = usage.code
        out, err = capsys.readouterr()
        assert ended in (status if isinstance(status, tuple) else [status]), out + err
        return json.loads(out) if "--json" in arguments else SimpleNamespace(out=out, err=err)

    return cryptoframe


@pytest.fixture(params=["store", "token"])
def anywhere(request, cryptoframe, monkeypatch):
    if request.param == "token":
        token = request.getfixturevalue("softhsm")
        monkeypatch.setenv("CRYPTOFRAME_ENGINE", token.spec)
    return cryptoframe
