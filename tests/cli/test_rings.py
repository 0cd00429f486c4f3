"""The `ring` commands."""

import json
from pathlib import Path

import cryptoframe as cf
from support.terminal import at_a_terminal


def roles(result):
    return [(each["version"], each["role"], each["type"]) for each in result["versions"]]


def test_a_rings_life(anywhere):
    made = anywhere("ring", "create", "jwt", "p256", "--usage", "sign", "--json")
    assert roles(made) == [(1, "current", "p256"), (2, "next", "p256")]
    assert "already has" in anywhere("ring", "create", "jwt", "p256", status=1).err
    anywhere("ring", "rotate", "jwt")
    anywhere("ring", "rotate", "jwt", "--type", "p384")
    assert "three newest" in anywhere("ring", "retire", "jwt", 2, "--yes", status=1).err
    anywhere("ring", "retire", "jwt", 1, "--yes")
    listed = anywhere("ring", "list", "jwt", "--json")
    assert roles(listed) == [(2, "old", "p256"), (3, "current", "p256"), (4, "next", "p384")]
    anywhere("ring", "jwks", "jwt", "-o", "jwks.json")
    with cf.open() as engine:
        assert json.loads(Path("jwks.json").read_text()) == cf.KeyRing(engine, "jwt").jwks()


def test_retire_says_what_is_lost_and_asks_first(cryptoframe):
    cryptoframe("ring", "create", "fields", "aes256")
    cryptoframe("ring", "rotate", "fields"), cryptoframe("ring", "rotate", "fields")
    retire = "ring", "retire", "fields", "1"
    refusal = cryptoframe(*retire, status=1).err
    assert "is lost" in refusal
    assert "--yes" in refusal
    assert b"is lost" in at_a_terminal(retire, (b"[y/N] ", b"n"), status=1)
    assert "fields-v1" in cryptoframe("ring", "list", "fields").out
    at_a_terminal(retire, (b"[y/N] ", b"y"))
    assert "fields-v1" not in cryptoframe("ring", "list", "fields").out
