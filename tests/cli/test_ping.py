"""`ping`, on a key store, a token and a metaslot."""

import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("kind", "usage", "operation"),
    [("p256", "sign", "sign"), ("aes128", "encrypt", "encrypt"), ("aes128", "wrap,unwrap", "wrap")],
)
def test_a_named_key_is_really_used(anywhere, kind, usage, operation):
    anywhere("generate", kind, "--label", "k", "--usage", usage)
    assert anywhere("ping", "--label", "k").out.endswith(f" to {operation}.\n")
    assert anywhere("ping", "--label", "other", "--json", status=1)["error"] == "KeyNotFound"


def test_a_key_that_cannot_sign_fails_while_its_card_answers(cryptoframe, card):
    cryptoframe("generate", "p256", "--label", "k", "--engine", card.spec)
    cryptoframe("ping", "--label", "k", "--engine", card.spec)
    card.chip.failing = {"sign"}
    cryptoframe("ping", "--engine", card.spec)
    cryptoframe("ping", "--label", "k", "--engine", card.spec, status=1)


def test_a_metaslot_says_which_members_answer(cryptoframe, monkeypatch):
    stores = [f"software:dir={name};plain=true" for name in "ab"]
    for spec in stores:
        cryptoframe("generate", "p256", "--label", "k", "--engine", spec)
    members = f'engines.a = "{stores[0]}"\nengines.b = "{stores[1]}"\n'
    Path("c.toml").write_text(members + 'metaslots.both.engines = ["a", "b"]')
    monkeypatch.setenv("CRYPTOFRAME_CONFIG", "c.toml")
    for lost, up, status in ("a", [False, True], 0), ("b", [False, False], 1):
        shutil.rmtree(lost)
        report = cryptoframe("ping", "--engine", "both", "--json", status=status)
        assert [member["up"] for member in report["members"]] == up
