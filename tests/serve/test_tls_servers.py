"""nginx and Java with their keys behind the server, and the docs' way of getting there."""

import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_engines.bench.https._nginx import nginx
from support.programs import ROOT, run
from support.served import PIN, Caller, serve
from support.tokens import module, wait_until


def handshake(port, certificate, version, timeout=30):
    """Python's own OpenSSL checks the server's signature, against the certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certificate)
    context.minimum_version = context.maximum_version = version
    with (
        socket.create_connection(("127.0.0.1", port), timeout) as plain,
        context.wrap_socket(plain, server_hostname="localhost") as link,
    ):
        link.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert link.recv(1024).startswith(b"HTTP/1.1 200")
        return link.getpeercert(binary_form=True)


@pytest.mark.parametrize(
    ("engine", "name"), [("software", "rsa"), ("software", "p256"), ("mau", "rsa")]
)
def test_handshakes_are_signed_by_the_engine_before_and_after_a_reload(
    files, tmp_path, engine, name
):
    certificate = shutil.copy(files / f"{name}.crt", tmp_path / "site.crt")
    options = "--engine", engine, "--key", files / f"{name}.key", "--token-pin-file", files / "pin"
    uri = f"pkcs11:token=cryptoframe;object={name};type=private;pin-value={PIN}"
    with serve(*options) as server, nginx(tmp_path, 2, uri, server.address) as web:
        for _ in range(2):
            handshake(web.port, certificate, ssl.TLSVersion.TLSv1_2)
            handshake(web.port, certificate, ssl.TLSVersion.TLSv1_3)
            old = wait_until(lambda: len(found := set(web.workers())) == 2 and found)
            os.kill(web.pid, signal.SIGHUP)
            wait_until(lambda old=old: old.isdisjoint(web.workers()))
        assert web.full_handshakes() == {"1.2": 2, "1.3": 2}
        [row] = server.stats()["stats"]
        assert (row["engine"], row["operation"], row["count"], row["errors"]) == (
            engine,
            "sign",
            4,
            0,
        )


def test_a_key_is_rotated_under_load_and_no_request_fails(files, tmp_path):
    def install(name):
        data = (files / f"{name}.key").read_bytes()
        shutil.copy(files / f"{name}.crt", tmp_path / "site.crt")
        return store.import_key(data, label=f"web-{name}", persistent=True, usage={"sign"})

    def load():
        for _ in range(20_000):
            if finished.is_set():
                return
            served.append(handshake(web.port, trusted, ssl.TLSVersion.TLSv1_3))

    def let_requests_pass():
        target = len(served) + 10
        wait_until(lambda: len(served) >= target or loading.done())

    spec, finished, served = f"software:dir={tmp_path / 'keys'};plain=true", threading.Event(), []
    trusted, configuration = tmp_path / "both.crt", tmp_path / "nginx.conf"
    trusted.write_text((files / "p256.crt").read_text() + (files / "rsa.crt").read_text())
    store = cf.open(spec)
    old_key = install("p256")
    with (
        store,
        serve("--engine", spec, "--only", "web-*") as server,
        nginx(tmp_path, 2, "pkcs11:object=web-p256;type=private", server.address) as web,
        ThreadPoolExecutor(1) as thread,
    ):
        loading = thread.submit(load)
        try:
            let_requests_pass()
            old_workers = wait_until(lambda: len(found := set(web.workers())) == 2 and found)
            install("rsa")
            configuration.write_text(configuration.read_text().replace("web-p256", "web-rsa"))
            os.kill(web.pid, signal.SIGHUP)
            wait_until(lambda: old_workers.isdisjoint(web.workers()))
            old_key.destroy()
            with Caller(server.socket) as caller:
                caller.start()
                wait_until(lambda: not caller.find(3, "web-p256"))
            let_requests_pass()
        finally:
            finished.set()
        loading.result()
        rows = {row["algorithm"]: (row["count"], row["errors"]) for row in server.stats()["stats"]}
    old, new = served.count(served[0]), served.count(served[-1])
    assert rows == {"ecdsap256": (old, 0), "rsa2048": (new, 0)}


def test_java_completes_tls_with_an_rsa_key(files, tmp_path):
    configuration = tmp_path / "pkcs11.cfg"
    configuration.write_text(f"name = cryptoframe\nlibrary = {module('p11-kit-client')}\n")
    options = "--key", files / "rsa.key", "--cert", files / "rsa.crt"
    source = Path(__file__).with_name("TlsServer.java")
    program = "java", "-XX:TieredStopAtLevel=1", source, configuration, PIN, "2"
    with (
        serve(*options, "--token-pin-file", files / "pin") as server,
        subprocess.Popen(
            program, env=os.environ | server.environment, stdout=subprocess.PIPE
        ) as java,
    ):
        try:
            port = int(java.stdout.readline())
            for version in ssl.TLSVersion.TLSv1_3, ssl.TLSVersion.TLSv1_2:
                handshake(port, files / "rsa.crt", version)
        finally:
            java.kill()
        [row] = server.stats()["stats"]
    assert (row["operation"], row["algorithm"], row["count"]) == ("sign", "rsa2048", 2)


def test_new_workers_reach_a_server_that_was_restarted(files, tmp_path):
    certificate = shutil.copy(files / "p256.crt", tmp_path / "site.crt")
    key = "--key", files / "p256.key"
    with serve(*key) as first, nginx(tmp_path, 1, "pkcs11:object=p256", first.address) as web:
        handshake(web.port, certificate, ssl.TLSVersion.TLSv1_3)
        first.process.kill()  # which leaves its socket behind
        first.process.wait()
        with serve(*key, "--socket", first.socket):
            with pytest.raises((ssl.SSLError, TimeoutError)):  # libp11 0.4.13 hangs
                handshake(web.port, certificate, ssl.TLSVersion.TLSv1_3, timeout=2)
            [old] = web.workers()
            os.kill(old, signal.SIGKILL)
            wait_until(lambda: old not in web.workers())
            handshake(web.port, certificate, ssl.TLSVersion.TLSv1_3)


@pytest.mark.parametrize(
    ("page", "expected"), [("nginx.md", "hello\n"), ("serve.md", "Label: signer")]
)
def test_the_docs_commands_work(page, expected, tmp_path):
    text = (ROOT / "docs/tools" / page).read_text()
    commands = "\n".join(re.findall(r"^```bash\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        commands = commands.replace("8443", str(probe.getsockname()[1]))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"}
    script = f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{commands}\nwait $!"
    try:
        output = run("bash", "-ec", script, env=path, cwd=tmp_path).stdout
    except BaseException:
        with suppress(OSError):
            os.kill(int((tmp_path / "nginx.pid").read_text()), signal.SIGTERM)
        raise
    assert expected in output
    assert re.search(r"^software +sign +rsa2048 +1 +0 ", output, re.MULTILINE)
    wait_until(lambda: not {"token.sock", "nginx.pid"} & {each.name for each in tmp_path.iterdir()})
