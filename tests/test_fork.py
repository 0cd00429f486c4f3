"""Engines and keys that were opened before `fork`. Each test forks in a process of its own."""

import http.client
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import cryptoframe as cf
from support.programs import python
from support.tokens import wait_until

FORK_UNDER_LOAD = """
    import os, signal, sys, threading, cryptoframe as cf
    engine = cf.open(sys.argv[1])
    key = engine.generate_key(cf.RSA(2048), label="key", persistent=engine.holds_keys)
    expected, stop, wrong = key.sign(b"message", cf.PKCS1v15()), threading.Event(), []

    def signs():
        return key.sign(b"message", cf.PKCS1v15()) == expected

    def load():
        try:
            while not stop.is_set():
                assert signs()
        except Exception as error:
            wrong.append(error)

    threads = [threading.Thread(target=load) for _ in range(4)]
    for thread in threads:
        thread.start()
    statuses = []
    for _ in range(int(sys.argv[2])):
        if not (child := os.fork()):
            signal.alarm(20)
            status = 1
            try:
                status = not signs()
                engine.close()
            except Exception as error:
                print(error, file=sys.stderr, flush=True)
            os._exit(status)
        statuses.append(os.waitpid(child, 0)[1])
    stop.set()
    for thread in threads:
        thread.join()
    print(statuses.count(0), wrong)
"""


@pytest.fixture
def softhsm_that_resets(softhsm):
    """By default SoftHSM lets a child use its parent's sessions, which hides mistakes."""
    with Path(softhsm.environment["SOFTHSM2_CONF"]).open("a") as configuration:
        configuration.write("library.reset_on_fork = true\n")
    return softhsm


@pytest.mark.parametrize(
    "name", ["software", "mau", "softhsm", "softhsm_that_resets", "nss", "remote"]
)
def test_forking_while_other_threads_sign(request, name, scale):
    fixture = name if name in ("software", "mau") else request.getfixturevalue(name)
    forks = scale(20, 300)
    result = python(FORK_UNDER_LOAD, getattr(fixture, "spec", fixture), forks, timeout=280)
    assert result.stdout.split() == [str(forks), "[]"], result.stderr


def test_what_does_not_survive_says_so_and_lives_on_in_the_parent(softhsm):
    source = """
        import multiprocessing, sys, cryptoframe as cf
        engine = cf.open(sys.argv[1])
        key, stored = (engine.generate_key(cf.AES(128), persistent=each) for each in (False, True))
        stream = stored.encryptor()

        def attempt(number):
            try:
                return len([key.encrypt, stream.update, stored.encrypt][number](b""))
            except cf.Error as error:
                return type(error).__name__, "fork" in str(error)

        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(attempt, range(3)))
        print([attempt(number) for number in range(3)])
    """
    assert python(source, softhsm.spec).stdout.splitlines() == [
        "[('KeyNotFound', True), ('EngineUnavailable', True), 28]",
        "[28, 12, 28]",
    ]


def test_forking_just_after_a_key_was_made(softhsm, scale):
    """The helper thread that made it is still running OpenSSL's destructors."""
    source = """
        import os, signal, sys, cryptoframe as cf
        engine, statuses = cf.open(sys.argv[1]), set()
        key = engine.generate_key(cf.EC("P-256"), persistent=True)
        for _ in range(int(sys.argv[2])):
            engine.generate_key(cf.AES(128))
            if not os.fork():
                signal.alarm(20)
                os._exit(not key.sign(b""))
            statuses.add(os.wait()[1])
        print(statuses)
    """
    assert python(source, softhsm.spec, scale(40, 1000), timeout=280).stdout == "{0}\n"


def test_many_processes_connect_at_once(softhsm):
    source = """
        import os, sys, cryptoframe as cf
        engine = cf.open(sys.argv[1])
        key = engine.generate_key(cf.EC("P-256"), label="key", persistent=True)
        for _ in range(10):
            for number in range(6):
                if not os.fork():
                    if number % 2:
                        engine.close()
                        key = cf.open(sys.argv[1]).find_key(label="key")
                    key.sign(b"message")
                    os._exit(0)
            print(*(os.wait()[1] for _ in range(6)), flush=True)
    """
    result = python(source, softhsm.spec)
    assert result.stdout.split() == ["0"] * 60, result.stderr


APPLICATION = """
import os, cryptoframe as cf
key = cf.open().find_key(label="web")

def application(environ, start_response):
    body = f"{os.getpid()} {key.sign(b'message').hex()}".encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
"""


@pytest.mark.parametrize(
    ("options", "call_timeout"),
    [
        ("--preload", ""),
        ("--preload --worker-class gevent", ""),
        ("--preload --worker-class gevent", "&call-timeout=20"),
        ("--worker-class gevent", "&call-timeout=20"),
    ],
)
def test_gunicorn_signs_in_every_worker(
    softhsm_that_resets, token, tmp_path, monkeypatch, options, call_timeout
):
    public = token.generate_key(cf.EC("P-256"), label="web", persistent=True).public_key()
    (tmp_path / "app.py").write_text(APPLICATION)
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", softhsm_that_resets.spec + call_timeout)
    monkeypatch.setenv("HOME", str(tmp_path))
    workers = set()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options += f" --workers 2 --bind fd://{listener.fileno()} app"
        command = [sys.executable, "-m", "gunicorn", *options.split()]

        def request(_):
            with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=30)) as client:
                client.request("GET", "/")
                worker, signature = client.getresponse().read().decode().split()
            public.verify(bytes.fromhex(signature), b"message")
            workers.add(worker)

        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            try:
                with ThreadPoolExecutor(6) as threads:
                    wait_until(lambda: list(threads.map(request, range(6))) and len(workers) == 2)
            finally:
                server.terminate()
    assert str(server.pid) not in workers
