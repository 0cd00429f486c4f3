"""Reaching Vault: options, tokens, TLS, outages and failover."""

import http.server
import logging
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_engines.vault._client import TransitClient
from cryptoframe_engines.vault._settings import Settings, TokenSource
from support.load import under_load
from support.programs import openssl
from support.vault import free_ports, running_vault, wait_for

TOKEN = "hvs.NotToBeShownInAnyMessage"


def signer(engine):
    return engine.generate_key(cf.EC("P-256"), label="k", persistent=True)


@contextmanager
def answering(status, body=b"", before=lambda: None, **headers):
    """A web server that gives one answer. Yields its address, and the headers that it got."""
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers)
            before()
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        do_CONNECT = do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as stub:
        threading.Thread(target=stub.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{stub.server_port}", received
        finally:
            stub.shutdown()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": None}, "no address"),
        ({"address": "127.0.0.1:1"}, "https://HOST:PORT"),
        ({"address": f"https://user:{TOKEN}@127.0.0.1:1"}, "no user or query"),
        ({"mount": "transit/../sys"}, "mount must be"),
        ({"namespace": "a\r\nb"}, "namespace must be"),
        ({"ca_cert": "missing.pem"}, "does not exist"),
        ({"client_cert": "missing.pem"}, "does not exist"),
        ({"client_key": __file__}, "no client certificate"),
        ({"timeout": 0.0}, "timeout"),
        ({"token_source": TOKEN}, "not the token"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cf.InvalidInput, match=message) as failure:
        cf.open("vault", **{"address": "https://127.0.0.1:1"} | options)
    assert TOKEN not in str(failure.value)


def test_a_list_of_addresses_is_a_type_error():
    with pytest.raises(TypeError, match="commas"):
        cf.open("vault", address=["https://127.0.0.1:1"])


def test_the_environment_is_used_and_the_token_is_never_shown(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with answering(500, b'{"errors": ["bad header %s"]}' % TOKEN.encode()) as (address, received):
        for name, value in (
            ("ADDR", f"{address}/"),
            ("NAMESPACE", "a/b/"),
            ("TOKEN", f"{TOKEN}\n"),
        ):
            monkeypatch.setenv(f"VAULT_{name}", value)
        with cf.open("vault") as engine, pytest.raises(cf.EngineUnavailable) as failure:
            engine.find_key(label="k")
    assert engine.name == f"vault:address={address};mount=transit;namespace=a/b"
    assert [(each["X-Vault-Token"], each["X-Vault-Namespace"]) for each in received] == [
        (TOKEN, "a/b")
    ] * 3
    monkeypatch.setenv("VAULT_TOKEN", f"{TOKEN}\nmore")
    with pytest.raises(cf.AuthenticationFailed, match="stray") as malformed:
        cf.open("vault")
    shown = traceback.format_exception(failure.value) + traceback.format_exception(malformed.value)
    assert TOKEN not in "".join(shown) + caplog.text


def test_a_redirect_is_not_followed_and_a_strangers_404_is_not_a_miss():
    with (
        answering(404, b"Not Found") as (stranger, received),
        answering(307, Location=stranger) as (standby, _),
    ):
        with pytest.raises(cf.EngineUnavailable, match="standby"):
            cf.open("vault", address=standby).find_key(label="k")
        assert not received
        with pytest.raises(cf.EngineUnavailable, match="not from Vault"):
            cf.open("vault", address=stranger).find_key(label="k")


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (403, b'{"errors": ["permission denied"]}', cf.AuthenticationFailed),  # as OpenBao has it
        (403, b'{"errors": ["1 error occurred: * permission denied"]}', cf.PermissionDenied),
        (403, b"<html>Blocked</html>", cf.EngineUnavailable),
        (400, b'{"errors": ["upstream not found"]}', cf.Error),
        (500, b'{"errors": ["key not found in the storage cache"]}', cf.EngineUnavailable),
    ],
)
def test_a_refusal_has_the_right_error(status, body, kind, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", TOKEN)
    with answering(status, body) as (address, _), pytest.raises(cf.Error) as failure:
        cf.open("vault", address=address).find_key(label="k")
    assert type(failure.value) is kind


def test_a_key_that_openbao_has_soft_deleted_is_not_found():
    key = b'{"data": {"latest_version": 1, "min_decryption_version": 1, "soft_deleted": true}}'
    with answering(200, key) as (address, _), pytest.raises(cf.KeyNotFound):
        cf.open("vault", address=address).find_key(label="k")


def test_the_index_of_a_change_to_a_key_goes_with_later_requests():
    with answering(200, b'{"data": {"soft_deleted": false}}', X_Vault_Index="seven") as (
        address,
        received,
    ):
        client = TransitClient(Settings(address, "transit", None, 5, {}), TokenSource(None))
        client.request("POST", "keys/k")
        client.request("POST", "sign/k")
    assert [each["X-Vault-Index"] for each in received] == [None, "seven"]
    assert received[1]["X-Vault-Inconsistent"] == "forward-active-node"


@pytest.mark.parametrize(
    ("retry_after", "pauses"), [("2", [2, 2]), ("3600", []), ("soon", [0.1, 0.5])]
)
def test_retry_after_is_honoured_within_the_timeout(retry_after, pauses, monkeypatch):
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    with answering(429, Retry_After=retry_after) as (address, received):
        engine = cf.open("vault", address=address)
        with pytest.raises(cf.EngineUnavailable, match="429"):
            engine.find_key(label="k")
    assert (slept, len(received)) == (pauses, len(pauses) + 1)


@pytest.fixture
def names_are_loopback(monkeypatch):
    """Every host name leads to 127.0.0.1, without a look-up."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))


@pytest.mark.usefixtures("names_are_loopback")
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy", "VAULT_PROXY_ADDR"])
@pytest.mark.parametrize("host", ["127.0.0.1", "vault.invalid"])
def test_a_plain_request_never_goes_to_a_proxy(variable, host, monkeypatch):
    with answering(502) as (proxy, proxied), answering(404, b'{"errors": []}') as (address, _):
        monkeypatch.setenv(variable, proxy)
        assert cf.open("vault", address=address.replace("127.0.0.1", host)).keys() == []
    assert not proxied


@pytest.mark.conda
@pytest.mark.usefixtures("names_are_loopback")
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "VAULT_PROXY_ADDR"])
def test_only_tls_to_another_machine_goes_through_a_proxy(server, mount, variable, monkeypatch):
    def keys_at(host):
        address = server.address.replace("127.0.0.1", host)
        return cf.open(
            "vault", address=address, mount=mount, tls_server_name="vault.invalid"
        ).keys()

    with answering(502) as (proxy, proxied):
        monkeypatch.setenv(variable, proxy)
        assert keys_at("127.0.0.1") == keys_at("LocalHost") == keys_at("[::1]") == proxied == []
        with pytest.raises(cf.EngineUnavailable, match="502"):
            keys_at("vault.invalid")
    assert [each["X-Vault-Token"] for each in proxied] == [None] * 3


@pytest.mark.conda
def test_the_variables_of_the_vault_command(server, mount, vault, monkeypatch, tmp_path):
    def signs(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            return cf.open("vault", mount=mount).find_key(label="k").sign(b"m")

    signer(vault)
    (folder := tmp_path / "trusted").mkdir()
    shutil.copy(server.ca_cert, folder / "any name.crt")
    (folder / "README").write_text("Not a certificate: \N{EM DASH}\n")
    assert signs(VAULT_CACERT="", VAULT_CAPATH=folder)
    assert signs(VAULT_CACERT="", VAULT_CACERT_BYTES=Path(server.ca_cert).read_text())
    assert signs(VAULT_ADDR=f"unix://{server.socket}")
    assert signs(VAULT_ADDR="unix:///nowhere", VAULT_AGENT_ADDR=server.address)
    assert signs(VAULT_ADDR="", VAULT_TOKEN=TOKEN, BAO_ADDR=server.address, BAO_TOKEN=server.token)
    assert signs(BAO_ADDR="unix:///nowhere", BAO_TOKEN=TOKEN)
    assert signs(VAULT_TLS_SERVER_NAME="vault.invalid")
    with pytest.raises(cf.EngineUnavailable, match="not trusted"):
        signs(VAULT_TLS_SERVER_NAME="other.invalid")
    mutual = f"https://127.0.0.1:{server.client_certificate_ports[0]}"
    key = server.folder / "tls.key"
    assert signs(VAULT_ADDR=mutual, VAULT_CLIENT_CERT=server.ca_cert, VAULT_CLIENT_KEY=key)
    with pytest.raises(cf.EngineUnavailable):
        signs(VAULT_ADDR=mutual)


@pytest.mark.parametrize("kind", [TimeoutError, ConnectionResetError, ValueError])
def test_a_signal_handlers_exception_ends_the_call(kind):
    def ring(*_):
        raise kind("the application's own")

    def interrupt_the_first():
        if len(received) == 1:
            wait_for(lambda: sys._current_frames()[main].f_code.co_name == "readinto")
            signal.pthread_kill(main, signal.SIGUSR1)
            ended.wait(2)

    main, ended = threading.get_ident(), threading.Event()
    previous = signal.signal(signal.SIGUSR1, ring)
    try:
        with answering(503, before=interrupt_the_first) as (address, received):
            engine = cf.open("vault", address=address)
            with pytest.raises(kind, match="application's own"):
                engine.find_key(label="k")
            ended.set()
            assert len(received) == 1
        try:
            signal.raise_signal(signal.SIGUSR1)
        except kind:  # a call made while that exception is handled has its own outcome
            with pytest.raises(cf.EngineUnavailable, match="refused"):
                engine.find_key(label="k")
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_an_abandoned_call_is_not_retried(monkeypatch):
    def noting_its_end(*arguments):
        try:
            return request(*arguments)
        finally:
            ended.set()

    request, abandoned, ended = TransitClient.request, threading.Event(), threading.Event()
    monkeypatch.setattr(TransitClient, "request", noting_its_end)
    with answering(503, before=lambda: abandoned.wait(30)) as (address, received):
        with pytest.raises(cf.Timeout):
            cf.open("vault", address=address, call_timeout=1).find_key(label="k")
        abandoned.set()
        assert ended.wait(30)
    assert len(received) == 1


@pytest.mark.conda
def test_tls_is_verified(server, mount, monkeypatch, tmp_path):
    other = tmp_path / "other.pem"
    new_key = "-newkey", "ed25519", "-nodes", "-keyout", tmp_path / "key"
    openssl("req", "-x509", *new_key, "-subj", "/CN=other", "-out", other)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_cert)
    for ca_cert in (other, ""):
        with pytest.raises(cf.EngineUnavailable, match="certificate is not trusted"):
            cf.open("vault", mount=mount, ca_cert=ca_cert).keys()


@pytest.mark.conda
def test_a_wrong_mount_is_not_a_miss(mount):
    with pytest.raises(cf.EngineUnavailable, match="check the mount"):
        cf.open("vault:mount=other").find_key(label="k")


@pytest.mark.conda
def test_where_the_token_comes_from(server, mount, monkeypatch, tmp_path):
    monkeypatch.delenv("VAULT_TOKEN")
    with pytest.raises(cf.AuthenticationFailed, match="no Vault token"):
        cf.open("vault", mount=mount).keys()
    (tmp_path / ".vault-token").write_text(server.token)
    assert cf.open("vault", mount=mount).keys() == []
    monkeypatch.setenv("VAULT_TOKEN", TOKEN)
    with pytest.raises(cf.AuthenticationFailed, match="wrong, expired or revoked"):
        cf.open("vault", mount=mount).keys()


@pytest.mark.conda
def test_a_token_file_is_read_again(server, mount, tmp_path):
    first, second = (server.new_token({f"{mount}/*": "read update"}) for _ in range(2))
    (file := tmp_path / "token").write_bytes(f"{first}\r\n".encode("utf-8-sig"))
    key = signer(cf.open("vault", mount=mount, token_source=file))
    file.write_text("")  # as for a moment while an agent writes it
    assert key.sign(b"m")
    server.call("POST", "auth/token/revoke", token=first)
    with pytest.raises(cf.AuthenticationFailed):
        key.sign(b"m")
    file.write_text(second)
    assert key.sign(b"m")


@pytest.mark.conda
def test_dead_and_silent_addresses_are_passed_over_once(server, mount):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = *free_ports(1), silent.getsockname()[1], server.nodes[0].port
        address = ",".join(f"https://127.0.0.1:{port}" for port in ports)
        key = signer(cf.open("vault", mount=mount, address=address, timeout=2.0))
        key.public_key().verify(key.sign(b"m"), b"m")
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


@pytest.mark.conda
def test_a_rate_limit_and_a_seal_are_outages(server, mount, vault):
    key = signer(vault)
    server.call("POST", "sys/quotas/rate-limit/test", path=f"{mount}/", rate=1, interval="1h")
    key.sign(b"m")
    with pytest.raises(cf.EngineUnavailable, match="429"):
        key.sign(b"m")
    server.call("DELETE", "sys/quotas/rate-limit/test")
    server.call("PUT", "sys/seal")
    try:
        for call in (lambda: key.sign(b"m"), lambda: vault.find_key(label="other"), vault.ping):
            with pytest.raises(cf.EngineUnavailable, match="sealed"):
                call()
    finally:
        server.nodes[0].unseal()
    key.public_key().verify(key.sign(b"m"), b"m")


@pytest.mark.conda
@pytest.mark.raft
def test_signing_survives_the_leaders_death(tmp_path, monkeypatch):
    with running_vault(tmp_path, size=3) as cluster:
        monkeypatch.setenv("VAULT_TOKEN", cluster.token)
        address = ",".join(node.address for node in cluster.nodes)
        key = signer(
            cf.open("vault", address=address, mount=cluster.mount(), ca_cert=cluster.ca_cert)
        )
        public = cf.open("software").import_key(key.public_key().der())
        started, refused, outages = [], [], []

        def sign():
            start = time.monotonic()
            try:
                signature = key.sign(message := str(start).encode())
            except cf.EngineUnavailable as error:
                refused.append(error)
            else:
                public.verify(signature, message)
                started.append(start)

        def all_vote():
            servers = cluster.call("GET", "sys/storage/raft/configuration")["data"]["config"]
            return [each["voter"] for each in servers["servers"]] == [True] * 3

        with under_load(*[sign] * 8):
            for _ in range(5):
                wait_for(all_vote)
                leader_address = wait_for(
                    lambda: cluster.call("GET", "sys/leader")["leader_address"]
                )
                [leader] = [node for node in cluster.nodes if node.address == leader_address]
                leader.kill()
                killed = time.monotonic()
                wait_for(lambda killed=killed: started and started[-1] > killed)
                outages.append(round(time.monotonic() - killed, 1))
                leader.start()
                leader.unseal()
    print(f"{len(started)} signatures, {len(refused)} refusals; seconds without service: {outages}")
    assert max(outages) < 10
