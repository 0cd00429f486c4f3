"""`doctor`, `ping`, `audit` and `serve` on a real Vault."""

import os
import socket

import pytest

import cryptoframe as cf
from cryptoframe_engines._common.encodings import signature_to_der
from pkcs11 import Mechanism, ObjectClass
from support.served import Caller, array, serve_here, token_of, u32
from support.vault import running_vault


@pytest.fixture(autouse=True)
def no_real_vault(cryptoframe, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("VAULT_", "BAO_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("VAULT_TOKEN", "unused")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_vault(tmp_path_factory.mktemp("vault")) as server:
        yield server


@pytest.fixture
def mount(server, no_real_vault, monkeypatch):
    monkeypatch.setenv("VAULT_ADDR", server.address)
    monkeypatch.setenv("VAULT_TOKEN", server.token)
    monkeypatch.setenv("VAULT_CACERT", server.ca_cert)
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", f"vault:mount={(mount := server.mount())}")
    return mount


def test_a_vault_that_is_down_is_reported(cryptoframe, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        spec = f"vault:address=http://127.0.0.1:{closed.getsockname()[1]}"
        assert (
            "failed      open and log in" in cryptoframe("doctor", "--engine", spec, status=1).out
        )
        cryptoframe("audit", "--engine", spec, status=1)
        report = cryptoframe("ping", "--engine", spec, "--json", status=1)
        assert (report["up"], report["error"]) == (False, "EngineUnavailable")


@pytest.mark.conda
def test_a_healthy_vault_passes_even_with_a_rotated_key(cryptoframe, server, mount):
    cryptoframe("generate", "p256", "--label", "web")
    server.call("POST", f"{mount}/keys/web/rotate")
    findings = cryptoframe("doctor", "--json")["findings"]
    assert [each["check"] for each in findings if each["status"] == "warning"] == ["overall"]
    assert cryptoframe("doctor", "--label", "web", "--json")["tried"]
    assert cryptoframe("ping", "--label", "web", "--json")["up"]
    assert cryptoframe("audit", "--json")["keys"] == 2
    cryptoframe("generate", "p256", "--label", "loose", "--extractable")
    [finding] = cryptoframe("audit", "--json", status=3)["findings"]
    assert (finding["check"], finding["label"]) == ("readable-key", "loose")


@pytest.mark.conda
@pytest.mark.parametrize("only", [[], ["web"]])
def test_a_clients_handle_outlives_a_rotation(server, mount, only, monkeypatch):
    monkeypatch.setattr("cryptoframe_cli.serve._limits.REFRESH_WAIT_SECONDS", 60)
    monkeypatch.setattr("cryptoframe_cli.serve._limits.REFRESH_BURST_SECONDS", 60)
    with cf.open() as engine:
        old = engine.generate_key(cf.EC("P-256"), label="web", persistent=True)
        with serve_here(token_of(engine, only=only)) as path, Caller(path) as caller:
            [old_handle] = caller.start().find(ObjectClass.PRIVATE_KEY, "web")
            server.call("POST", f"{mount}/keys/web/rotate")
            [new_handle] = caller.find(ObjectClass.PRIVATE_KEY, "web")
            for handle, key in (old_handle, old), (new_handle, engine.find_key(label="web")):
                caller.call("SignInit", caller.session, u32(Mechanism.ECDSA_SHA256), handle)
                signature = caller.call("Sign", caller.session, array(b"message"), u32(64))[5:]
                key.public_key().verify(signature_to_der(signature), b"message")
