"""Starting and stopping the server, the files that it reads, and its statistics."""

import argparse
import codecs
import fcntl
import grp
import os
import signal
import socket
import stat
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

import cryptoframe as cf
from cryptoframe_cli.serve import _limits, _listener, _run, _stats
from cryptoframe_cli.serve._listener import listening
from cryptoframe_cli.serve.command import add_commands
from pkcs11 import Attribute, Mechanism, ObjectClass
from support.programs import openssl, python, run
from support.served import (
    CRYPTOFRAME,
    PIN,
    Caller,
    array,
    attributes_of,
    frame,
    refused,
    request,
    serve,
    serve_here,
    socket_path,
    token_of,
    u32,
    values_of,
)


@pytest.fixture(autouse=True)
def pytest_keeps_its_signals_and_stays_dumpable(monkeypatch):
    monkeypatch.setattr(_run, "_protect_memory", lambda: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def command(*arguments):
    parser = argparse.ArgumentParser()
    add_commands(parser.add_subparsers())
    options = parser.parse_args([str(each) for each in arguments])
    return options.run(options)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_an_operation_finish_and_removes_the_socket(files, stop):
    with serve("--key", files / "p256.key") as server:
        assert stat.S_IMODE(server.socket.stat().st_mode) == 0o600
        with Caller(server.socket) as idle, Caller(server.socket) as busy:
            busy.start().begin("SignInit", "p256", Mechanism.ECDSA)
            server.process.send_signal(stop)
            assert idle.link.recv(1) == b""
            assert not server.socket.exists()
            server.process.send_signal(stop)
            assert len(busy.call("Sign", busy.session, array(bytes(32)), u32(64))[5:]) == 64
            assert server.process.wait(30) == 0
        assert "Traceback" not in server.log.read_text()


def test_a_device_that_has_hung_does_not_keep_the_server_alive(remote):
    with cf.open(remote.addressed_spec) as engine:
        engine.generate_key(cf.EC("P-256"), label="key", persistent=True)
    hasty = (
        "import cryptoframe_cli as cli; from cryptoframe_cli.serve import _limits;"
        " _limits.DRAIN_SECONDS = 0.1;"
        " _limits.CLOSE_SECONDS = 0.1; raise SystemExit(cli.main())"
    )
    variables = {"CRYPTOFRAME_ENGINE": remote.addressed_spec}
    with (
        serve(env=variables, program=(sys.executable, "-c", hasty)) as server,
        Caller(server.socket) as caller,
    ):
        caller.start().begin("SignInit", "key", Mechanism.ECDSA)
        os.killpg(remote._server.pid, signal.SIGSTOP)
        caller.link.sendall(frame(request("Sign", caller.session, array(bytes(32)), u32(64))))
        server.process.terminate()
        assert server.process.wait(30) == 1
        assert "is not answering" in server.log.read_text()
        assert not server.socket.exists()


def test_under_a_deadline_a_hung_device_fails_calls_and_blocks_nobody(remote):
    with cf.open(remote.addressed_spec) as engine:
        engine.generate_key(cf.EC("P-256"), label="key", persistent=True)
    variables = {"CRYPTOFRAME_ENGINE": remote.addressed_spec}
    with serve("--call-timeout", 4, env=variables) as server, Caller(server.socket) as stuck:
        stuck.start().begin("SignInit", "key", Mechanism.ECDSA)
        os.killpg(remote._server.pid, signal.SIGSTOP)
        stuck.link.sendall(frame(request("Sign", stuck.session, array(bytes(32)), u32(64))))
        with Caller(server.socket) as other:
            assert other.start().find(ObjectClass.PRIVATE_KEY, "key")
        with refused(0x30):
            values_of(stuck.next_reply()[1])
        os.killpg(remote._server.pid, signal.SIGCONT)
        assert len(stuck.sign("key", Mechanism.ECDSA, bytes(32))) == 64
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_the_servers_memory_is_closed_before_it_reads_a_secret(tmp_path):
    source = """
        import ctypes, resource
        import cryptoframe_cli as cli
        dumpable = lambda: ctypes.CDLL(None).prctl(3)
        print(dumpable())
        cli.main(["serve", "--socket", "socket", "--token-pin-file", "missing"])
        print(dumpable(), *resource.getrlimit(resource.RLIMIT_CORE))
    """
    assert python(source, cwd=tmp_path).stdout.split() == ["1", "0", "0", "0"]


def test_a_group_can_be_let_in_and_a_pipe_can_hold_the_password_of_two_keys(files, tmp_path):
    group = grp.getgrall()[-1].gr_gid if os.geteuid() == 0 else os.getegid()
    keys = []
    for name in ("p256", "p384"):
        encrypting = "-aes128", "-passout", "pass:password", "-out", tmp_path / name
        openssl("pkey", "-in", files / f"{name}.key", *encrypting)
        keys += "--key", tmp_path / name
    piped = "bash", "-c", 'exec "$@" --password-file <(echo password)', "-", *CRYPTOFRAME
    with serve(*keys, "--socket-group", group, "--only", "*", program=piped) as server:
        status = server.socket.stat()
        assert (stat.S_IMODE(status.st_mode), status.st_gid) == (0o660, group)
        assert server.log.read_text().count("type=private") == 2


def test_of_two_servers_that_start_together_one_gets_the_socket(monkeypatch):
    bound, chown = threading.Event(), os.chown

    def dawdle(*arguments, **options):  # between bind and listen, when a socket looks stale
        bound.set()
        time.sleep(0.2)
        chown(*arguments, **options)

    monkeypatch.setattr(os, "chown", dawdle)
    monkeypatch.setattr(_listener, "_LOCK_SECONDS", 30)
    with socket_path() as path, ExitStack() as first, ThreadPoolExecutor(1) as thread:
        starting = thread.submit(first.enter_context, listening(path, os.getegid()))
        assert bound.wait(30)
        with pytest.raises(cf.InvalidInput, match="another server"), listening(path):
            pass
        starting.result()


def test_a_lock_on_the_folder_cannot_keep_a_server_from_starting(monkeypatch):
    monkeypatch.setattr(_listener, "_LOCK_SECONDS", 0.02)
    with socket_path() as path, ExitStack() as stack:
        stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
        fcntl.flock(folder, fcntl.LOCK_EX)
        with listening(path):
            assert path.is_socket()


def test_only_a_dead_socket_is_replaced():
    with socket_path() as path:
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(path))
        with listening(path):
            with pytest.raises(cf.InvalidInput, match="another server"), listening(path):
                pass
            path.unlink()
            path.write_text("precious")
        with pytest.raises(cf.InvalidInput, match="not a socket"), listening(path):
            pass
        assert path.read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "no RSA, EC or Ed25519 key to serve; give one with --key"),
        ("--key missing.key", "cannot read missing.key"),
        ("--key pin", "pin: .*not a private key"),
        ("--key /dev/zero", "over 1,048,576 bytes"),
        ("--key rsa.key --key rsa.pub", "another key is labelled 'rsa'"),
        ("--key p256.key --engine mau", "p256.key: .*mau"),
        ("--key p256.key --cert rsa.key", "rsa.key: the file has no certificate"),
        ("--key p256.key --only other", "no key with label 'other'"),
        (f"--token-label {'é' * 17}", "1 to 32 bytes"),
        ("--socket-group no-such-group", "no group 'no-such-group'"),
        ("--socket-group 0 --key p256.key", "needs --only"),
        ("--audit-log no/folder", "cannot write no/folder"),
        ("--key p256.key --socket /no-such-folder/socket", "cannot listen on .*No such file"),
        (f"--key p256.key --socket {'x' * 108}", "too long for a socket"),
    ],
)
def test_a_mistake_is_named(files, monkeypatch, arguments, complaint):
    monkeypatch.chdir(files)
    with pytest.raises(cf.Error, match=complaint):
        command("serve", "--socket", "socket", *arguments.split())
    assert not (files / "socket").exists()


SAVED = {
    "as written": lambda text: text.encode(),
    "on Windows": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "by PowerShell": lambda text: text.encode("utf-16"),
    "in a mail": lambda text: f"Here - it is:\n{text}-- \nbye".replace("\n", "\n  ").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_an_encrypted_key_and_its_chain_in_one_file(software, files, tmp_path, save):
    key = openssl(
        "pkey", "-in", files / "p256.key", "-aes128", "-passout", "pass:password"
    ).decode()
    chain = (files / "p256.crt").read_text() + (files / "rsa.crt").read_text()
    (tmp_path / "www.example.pem").write_bytes(save(key + chain))
    der = openssl("x509", "-in", files / "p256.crt", "-outform", "DER")
    (tmp_path / "again.der").write_bytes(der + b"\r\n")
    private, public, own, other = attributes_of(
        software,
        key_files=[tmp_path / "www.example.pem"],
        certificate_files=[tmp_path / "again.der"],
    )
    names = {(each[Attribute.LABEL], each[Attribute.ID]) for each in (private, public, own)}
    assert names == {(b"www.example", private[Attribute.ID])}
    assert own[Attribute.VALUE] == der
    assert other[Attribute.CLASS] == ObjectClass.CERTIFICATE
    assert other[Attribute.LABEL] == b"Common Name: localhost"


def test_a_chain_that_is_cut_short_is_refused(software, files, tmp_path):
    (tmp_path / "chain").write_text(((files / "rsa.crt").read_text() * 2)[:-100])
    with pytest.raises(cf.InvalidInput, match="cut short"):
        attributes_of(
            software, key_files=[files / "p256.key"], certificate_files=[tmp_path / "chain"]
        )


def test_the_engines_own_keys_are_served_unless_others_are_named(software, files):
    def labels(**options):
        return {each[Attribute.LABEL] for each in attributes_of(software, **options)}

    software.generate_key(cf.EC("P-256"), label="ca")
    software.generate_key(cf.AES(128), label="secret")
    assert labels() == {b"ca"}
    assert labels(key_files=[files / "p384.key"], only=["p384"]) == {b"p384"}
    with pytest.raises(cf.Unsupported, match="not an RSA, EC or Ed25519 key"):
        labels(only=["secret"])


def test_statistics_in_every_form(files, capsys):
    label = 'a "b" \\ é'
    options = "--key", files / "p256.key", "--token-label", label, "--token-pin-file", files / "pin"
    with serve(*options) as server, Caller(server.socket) as caller:
        caller.start(PIN)
        for _ in range(3):
            caller.sign("p256", Mechanism.ECDSA, bytes(32))
        stats = server.stats()
        assert (stats["format"], stats["token"], stats["engine"]) == (1, label, "software")
        assert [(row["algorithm"], row["count"]) for row in stats["stats"]] == [("ecdsap256", 3)]

        text = run(*CRYPTOFRAME, "stats", "--prometheus", "--socket", server.socket).stdout
        families = {each.name: each for each in text_string_to_metric_families(text)}
        [sample] = families["cryptoframe_operations"].samples
        assert (sample.value, sample.labels["token"], sample.labels["engine"]) == (
            3,
            label,
            "software",
        )
        assert families["cryptoframe_operations"].type == "counter"
        assert families["cryptoframe_fallbacks"].samples[0].value == 0
        assert families["cryptoframe_serve_sessions"].samples[0].value == 1

        command("stats", "--socket", server.socket)
        assert capsys.readouterr().out.splitlines()[-1].split()[:5] == [
            "software",
            "sign",
            "ecdsap256",
            "3",
            "0",
        ]
        assert PIN not in f"{stats}{text}{server.log.read_text()}"


def test_the_fallback_counter_exists_before_the_first_fallback(files):
    def fallbacks():
        families = text_string_to_metric_families(_stats.as_prometheus(server.stats()))
        return [each.samples[0].value for each in families if each.name == "cryptoframe_fallbacks"]

    spec = "metaslot:engines=mau,software"
    with (
        serve("--engine", spec, "--key", files / "p256.key") as server,
        Caller(server.socket) as caller,
    ):
        assert fallbacks() == [0]
        caller.start().sign("p256", Mechanism.ECDSA, bytes(32))  # which a T1 cannot do
        assert fallbacks() == [1]


def test_statistics_need_a_server_of_ours_and_of_our_age(remote, served, monkeypatch):
    with pytest.raises(cf.EngineUnavailable, match="no server at"):
        command("stats", "--socket", remote.socket.with_name("none"))
    with pytest.raises(cf.Error, match="not `cryptoframe serve`"):
        command("stats", "--socket", remote.socket)
    monkeypatch.setattr(_stats, "FORMAT", 0)
    with pytest.raises(cf.Unsupported, match="format 1"):
        command("stats", "--socket", served.socket)


def test_clients_cannot_take_the_descriptors_that_the_engine_needs(softhsm, token):
    token.generate_key(cf.EC("P-256"), label="web", persistent=True)
    limited = "bash", "-c", 'ulimit -n 64; exec "$@"', "-", *CRYPTOFRAME
    environment = {"CRYPTOFRAME_ENGINE": softhsm.spec}
    with serve(env=environment, program=limited) as server, ExitStack() as clients:
        first = clients.enter_context(Caller(server.socket)).start()
        with pytest.raises(ConnectionError):
            [clients.enter_context(Caller(server.socket)) for _ in range(64)]
        assert len(first.sign("web", Mechanism.ECDSA, bytes(32))) == 64
        assert "accepting at most 16 clients" in server.log.read_text()
        assert "Too many open files" not in server.log.read_text()


def test_the_gauge_says_whether_the_engine_answers(tmp_path, monkeypatch):
    def gauge():
        families = text_string_to_metric_families(_stats.as_prometheus(_stats.fetch(path)))
        [family] = [each for each in families if each.name == "cryptoframe_serve_engine_up"]
        return family.samples[0].value

    monkeypatch.setattr(_limits, "REFRESH_WAIT_SECONDS", 60)
    with cf.open("software", dir=tmp_path / "keys", plain=True) as engine:
        engine.generate_key(cf.EC("P-256"), label="web", persistent=True)
        with serve_here(token_of(engine)) as path:
            assert gauge() == 1
            (tmp_path / "keys").rename(tmp_path / "away")
            assert gauge() == 0
            (tmp_path / "away").rename(tmp_path / "keys")
            assert gauge() == 1
            monkeypatch.setattr(_limits, "REFRESH_WAIT_SECONDS", 0.05)
            engine.ping = (released := threading.Event()).wait
            assert gauge() == 0
            released.set()
