"""Many clients at once, and clients that are greedy, slow, wrong or gone."""

import gc
import json
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_cli.serve import _limits, _stats
from cryptoframe_cli.serve._client import ClientState, Session
from cryptoframe_cli.serve._objects import ServedKey, key_objects
from cryptoframe_cli.serve._token import Pin, ServedToken
from pkcs11 import Mechanism
from support.served import PIN, Caller, Refused, array, frame, request, serve_here, u32
from support.tokens import wait_until

DIGEST = bytes(32)


@pytest.fixture
def key(software):
    return software.generate_key(cf.EC("P-256"))


@pytest.fixture
def token(software, key):
    objects = key_objects(ServedKey(key, "key", b"id"), needs_login=True)
    return ServedToken(software, lambda: objects, "test", Pin(PIN.encode()))


@pytest.fixture
def path(token):
    with serve_here(token) as path:
        yield path


def figures(path):
    return _stats.fetch(path)["server"]


def assert_serving(path):
    with Caller(path) as caller:
        assert len(caller.start(PIN).sign("key", Mechanism.ECDSA, DIGEST)) == 64


def before_each_signature(key, action):
    sign_digest = key.sign_digest
    key.sign_digest = lambda *arguments: (action(), sign_digest(*arguments))[1]


def send_sign(caller, session=None, tag=16):
    caller.link.sendall(
        frame(request("Sign", session or caller.session, array(DIGEST), u32(64)), tag)
    )


def test_every_client_is_in_the_engine_at_once(path, key):
    before_each_signature(key, threading.Barrier(32, timeout=30).wait)
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(assert_serving, [path] * 32))


def test_so_is_every_session_of_one_client(path, key):
    before_each_signature(key, threading.Barrier(32, timeout=30).wait)
    with Caller(path) as caller:
        sessions = [caller.start(PIN).session, *(caller.open_session() for _ in range(31))]
        for session in sessions:
            caller.begin("SignInit", "key", Mechanism.ECDSA, session=session)
        for tag, session in enumerate(sessions):
            send_sign(caller, session, tag)
        replies = dict(caller.next_reply() for _ in sessions)
    assert sorted(replies) == list(range(32))
    assert all(reply.startswith(u32(43)) for reply in replies.values())


def test_a_request_may_arrive_a_byte_at_a_time(path):
    with Caller(path) as caller:
        for byte in frame(request("Finalize")):
            caller.link.sendall(bytes([byte]))
            time.sleep(0.001)
        assert caller.next_reply() == (16, u32(0, 1) + b"u" + u32(0, 0x190))


def test_slow_clients_are_dropped_and_an_idle_one_is_not(token, monkeypatch):
    with serve_here(token) as path, ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setattr(_limits, "MESSAGE_SECONDS", 1.0)
            idle, halfway, deaf = (stack.enter_context(Caller(path)).start(PIN) for _ in range(3))
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(path))  # and is mute
            halfway.link.sendall(frame(request("Finalize"))[:15])
            deaf.link.sendall(frame(request("GenerateRandom", deaf.session, u32(2**20))) * 4)
            assert_serving(path)
            wait_until(lambda: figures(path)["dropped"] == 3)
        assert len(idle.sign("key", Mechanism.ECDSA, DIGEST)) == 64
        wait_until(lambda: figures(path)["clients"] == 1)


@pytest.mark.parametrize(
    "header", [u32(1, 0, 2**20 + 1), u32(1, 2**32 - 1, 0), b"GET / HTTP/1.0\r\n"]
)
def test_a_request_over_the_limit_is_refused_unread(path, header):
    with Caller(path) as caller:
        caller.link.sendall(header)
        with pytest.raises(ConnectionError):
            caller.next_reply()
    assert figures(path)["dropped"] == 1
    assert_serving(path)


def test_sessions_are_limited_for_each_client(path):
    with Caller(path) as caller:
        sessions = [caller.start().session, *(caller.open_session() for _ in range(255))]
        with pytest.raises(Refused, match="0xb1"):
            caller.open_session()
        assert_serving(path)
        caller.call("CloseSession", sessions[0])
        assert caller.open_session() not in sessions


def test_clients_are_limited(token):
    with serve_here(token, max_clients=2) as path, Caller(path), Caller(path) as second:
        with pytest.raises(ConnectionError):
            Caller(path)
        stats = second.exchange(b"stat" + u32(0))
        assert json.loads(stats[stats.index(b"{") :])["server"]["refused"] == 1
        second.link.close()

        def admitted():
            with suppress(ConnectionError), Caller(path):
                return True

        wait_until(admitted)


def test_guessing_is_slowed_over_all_connections(path, monkeypatch):
    def guess(pin):
        with Caller(path) as caller, pytest.raises(Refused, match="0xa0"):
            caller.start(pin)

    monkeypatch.setattr(_limits, "WRONG_PIN_SECONDS", 0.1)
    start = time.monotonic()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(guess, [PIN[:-1], PIN + "\0", PIN.upper(), "0" * 1000]))
    assert time.monotonic() - start >= 0.4
    assert figures(path)["wrong_pins"] == 4


def test_even_the_right_pin_waits_behind_a_wrong_one(token, path, monkeypatch):
    monkeypatch.setattr(_limits, "LOGIN_QUEUE_SECONDS", 0.05)
    with Caller(path) as member, Caller(path) as newcomer:
        member.start(PIN)
        with token.pin._lock:
            with pytest.raises(Refused, match="0x6"):
                newcomer.start(PIN)
            assert len(member.sign("key", Mechanism.ECDSA, DIGEST)) == 64


def die_mid_call(path, number):
    with Caller(path) as caller:
        caller.start(PIN).begin("SignInit", "key", Mechanism.ECDSA)
        if number % 2:
            caller.open_session()  # so that its work goes to another thread
        whole = frame(request("Sign", caller.session, array(DIGEST), u32(64)))
        caller.link.sendall(
            whole if number % 3 else whole[: random.Random(number).randrange(len(whole))]
        )


def holdings():
    gc.collect()
    state = sum(type(each) in (ClientState, Session) for each in gc.get_objects())
    return (
        len(list(Path("/proc/self/fd").iterdir())),
        len(list(Path("/proc/self/task").iterdir())),
        state,
    )


def test_clients_that_die_mid_call_leak_nothing(token, key, scale):
    gone = threading.Event()
    before_each_signature(key, lambda: gone.wait(60))
    with serve_here(token) as path:
        die_mid_call(path, 0)
        wait_until(lambda: figures(path)["clients"] == 0)
        before = holdings()
        for _ in range(scale(1, 20)):
            gone.clear()
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(die_mid_call, [path] * 200, range(200)))
            assert figures(path)["clients"] >= 133  # dead, with their calls still in the engine
            gone.set()
            wait_until(lambda: figures(path)["clients"] == 0)
        wait_until(lambda: all(now <= then for now, then in zip(holdings(), before, strict=True)))
        assert figures(path)["sessions"] == 0
        assert_serving(path)
