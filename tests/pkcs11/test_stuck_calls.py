"""A call that does not return, and Ctrl-C."""

import ctypes
import fcntl
import os
import threading

import pytest

import cryptoframe as cf
from support.programs import python
from support.tokens import add_token, stored_objects, wait_until

P256 = cf.EC("P-256")


def test_a_stuck_call_holds_up_neither_closing_other_tokens_fork_nor_exit(faulty, softhsm):
    """The call never returns, so anything that waited for it would fail or run out of time."""
    source = """
        import ctypes, os, sys, threading, time, cryptoframe as cf
        module, pin = sys.argv[1:]
        hanging, stuck = (ctypes.c_int.in_dll(ctypes.CDLL(module), n) for n in ("hanging", "stuck"))
        first = cf.open("pkcs11", module=module, token="test", pin=pin)
        key, hanging.value = first.generate_key(cf.EC("P-256")), 1
        threading.Thread(target=key.sign, args=[b""], daemon=True).start()
        while not stuck.value:
            time.sleep(0.01)
        with cf.open("pkcs11", module=module, token="other", pin=pin) as other:
            print(len(other.generate_key(cf.AES(128), persistent=True).encrypt(b"")), flush=True)
        if not os.fork():
            try:
                first.keys()
            except cf.EngineUnavailable as error:
                print("stuck" in str(error))
            sys.exit()
        print(os.wait()[1])
        first.close()
        sys.exit(7)
    """
    add_token(softhsm, "other")
    result = python(source, faulty("none")[0].module, softhsm.pin, check=False, timeout=29)
    assert (result.stdout.split(), result.returncode) == (["28", "True", "0"], 7), result.stderr


def test_an_abandoned_calls_session_is_not_used_again(faulty):
    token, count = faulty("none")
    hanging = ctypes.c_int.in_dll(ctypes.CDLL(token.module), "hanging")
    with cf.open(token.spec) as patient, cf.open(token.spec, call_timeout=2) as engine:
        key = patient.generate_key(P256, label="key", persistent=True)
        impatient, hanging.value = engine.find_key(label="key"), 1
        try:
            with pytest.raises(cf.Timeout):
                impatient.sign(b"")
        finally:
            hanging.value = 0
        abandoned, pool = count("last_signing_session"), patient._backend.provider._client
        wait_until(lambda: pool.token.connection.pool._idle)
        key.public_key().verify(key.sign(b"message"), b"message")
        assert count("last_signing_session") != abandoned
        assert count("sessions") == 2


@pytest.mark.parametrize("sessions", [1, 2])
def test_interrupts_lose_no_session_and_leave_no_half_of_a_pair(softhsm, sessions, scale):
    source = """
        import random, signal, sys, cryptoframe as cf
        from concurrent.futures import ThreadPoolExecutor
        engine = cf.open(sys.argv[1], max_sessions=int(sys.argv[2]))
        ec, aes = engine.generate_key(cf.EC("P-256")), engine.generate_key(cf.AES(128))
        public, counter = ec.public_key(), cf.CTR(bytes(16))
        expected = ec.exchange(public), aes.encrypt(b"data", counter)

        def stream():
            with aes.encryptor(counter) as running:
                assert running.update(b"data") + running.finalize() == expected[1]

        tasks = [
            lambda: public.verify(ec.sign(b""), b""),
            lambda: ec.exchange(public),
            lambda: engine.digest(b"", "sha256"),
            lambda: engine.generate_key(cf.EC("P-256"), persistent=True).destroy(),
            lambda: cf.open(sys.argv[1]).close(),
            engine.keys,
            stream,
        ]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(1)
        sys.unraisablehook = lambda _: None
        for round in range(int(sys.argv[3])):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    tasks[round % len(tasks)]()
                for _ in range(10_000):
                    pass
            except KeyboardInterrupt:
                pass
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        with ThreadPoolExecutor(1) as elsewhere:
            now = elsewhere.submit(lambda: (ec.exchange(public), aes.encrypt(b"data", counter)))
            print(now.result() == expected, elsewhere.submit(engine.close).result())
    """
    assert python(source, softhsm.spec, sessions, scale(105, 3500)).stdout == "True None\n"
    classes = [line.split()[0] for line in stored_objects(softhsm)]
    assert classes.count("Private") == classes.count("Public")


def test_a_search_waits_for_a_pair_that_is_being_stored(token):
    searcher = threading.Thread(target=token.keys)
    with token._backend.provider._client.token.objects_lock(
        shared=False
    ):  # as another process would
        searcher.start()
        searcher.join(0.3)
        assert searcher.is_alive()
    searcher.join()


def test_only_softhsms_own_folders_are_locked(softhsm, monkeypatch):
    locked = set()
    monkeypatch.setattr(fcntl, "flock", lambda file, _: locked.add(os.fstat(file).st_ino))
    with cf.open(softhsm.spec) as engine:
        engine.generate_key(P256, persistent=True)
    tokens = softhsm.directory / "tokens"
    assert locked == {path.stat().st_ino for path in (tokens, *tokens.iterdir())}
