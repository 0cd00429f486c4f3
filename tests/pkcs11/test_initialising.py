"""Making a token can be run again after it was cut short."""

import pytest

import cryptoframe as cf
from cryptoframe_engines._common import softhsm as softhsm_tokens
from cryptoframe_engines.pkcs11 import admin


def cut_short(*_, **__):
    raise InterruptedError


@pytest.mark.parametrize("named", [{}, {"token": "new"}])
def test_a_token_without_its_users_pin_is_finished_and_not_erased(softhsm, monkeypatch, named):
    options, pins = {"module": softhsm.module, **named}, {"so_pin": b"officer", "pin": b"user-pin"}
    with monkeypatch.context() as patch:
        patch.setattr(admin, "_set_pin", cut_short)
        with pytest.raises(InterruptedError):
            admin.init_token(options, label="new", **pins)
    assert admin.token_to_erase(options, "new") is None
    assert admin.token_to_erase({**options, "token": "new"}, "another label")
    with cf.open(admin.init_token(options, label="new", **pins), pin="user-pin") as engine:
        assert engine.keys() == []
    with pytest.raises(cf.InvalidInput, match=r"would erase|already"):
        admin.init_token(options, label="new", **pins)


def test_a_half_made_development_token_is_made_again(tmp_path, monkeypatch):
    make = softhsm_tokens._make_token
    with monkeypatch.context() as patch:
        patch.setattr(softhsm_tokens, "_make_token", lambda *a, **k: cut_short(make(*a, **k)))
        with pytest.raises(cf.Error):
            softhsm_tokens.development_token(tmp_path)
    variables = softhsm_tokens.development_token(tmp_path)
    monkeypatch.setenv("SOFTHSM2_CONF", variables["SOFTHSM2_CONF"])
    with cf.open(variables["CRYPTOFRAME_ENGINE"]) as engine:
        assert engine.keys() == []


def test_a_development_token_whose_pin_file_was_moved_is_kept(tmp_path):
    softhsm_tokens.development_token(tmp_path)
    (tmp_path / "pin").unlink()
    with pytest.raises(cf.InvalidInput, match="is not empty"):
        softhsm_tokens.development_token(tmp_path)
    assert any((tmp_path / "tokens").iterdir())
