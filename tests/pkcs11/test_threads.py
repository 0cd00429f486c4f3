import gc
import random
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

import cryptoframe as cf
import pkcs11
from support.load import under_load
from support.programs import ROOT, python
from support.tokens import wait_until

IV = bytes(16)
CBC, OAEP = cf.CBC(IV), cf.OAEP("sha1")


def mixture(engine, software):
    """Tasks that each check their own result against the software engine."""
    rsa_here = software.generate_key(cf.RSA(2048), extractable=True)
    rsa = engine.import_key(rsa_here.export())
    ec = engine.generate_key(cf.EC("P-256"), label="stored", persistent=True)
    ec_here = software.import_key(ec.public_key().der())
    aes, aes_here = (each.import_secret(cf.AES(128), IV) for each in (engine, software))

    def sign(data):
        assert rsa.sign(data, cf.PKCS1v15()) == rsa_here.sign(data, cf.PKCS1v15())

    def find_and_sign(data):
        ec_here.verify(engine.find_key(label="stored").sign(data), data)

    def decrypt(data):
        assert rsa.decrypt(rsa_here.public_key().encrypt(data, OAEP), OAEP) == data

    def stream(data):
        with aes.encryptor(CBC) as stream:
            ciphertext = stream.update(data) + stream.update(data) + stream.finalize()
        assert aes_here.decrypt(ciphertext, CBC) == data + data

    def abandon(data):
        aes.encryptor(CBC).update(data)

    def generate(data):
        key = engine.generate_key(cf.EC("P-256"), persistent=data[0] < 32)
        software.import_key(key.public_key().der()).verify(key.sign(data), data)
        if data[0] < 128:
            key.destroy()

    def agree(data):
        peer = software.generate_key(cf.EC("P-256"))
        assert ec.exchange(peer.public_key()) == peer.exchange(ec_here)

    def bad_input(data):
        with pytest.raises(cf.DecryptionFailed):
            aes.decrypt(data)
        with pytest.raises(cf.InvalidSignature):
            rsa.public_key().verify(data.rjust(256, b"\0"), data)

    return [sign, find_and_sign, decrypt, stream, abandon, generate, agree, bad_input]


@pytest.mark.parametrize("module", ["softhsm", "nss"])
def test_32_threads_doing_everything_at_once(request, module, software, scale):
    fixture, done = request.getfixturevalue(module), []
    with cf.open(getattr(fixture, "spec", fixture), max_sessions=12, timeout=60) as engine:
        tasks = mixture(engine, software)

        def step(choices):
            task = choices.choice(tasks)
            task(choices.randbytes(50))
            done.append(task.__name__)

        with under_load(*(partial(step, random.Random(seed)) for seed in range(32))):
            time.sleep(scale(0, 60))
            wait_until(lambda: min(done.count(task.__name__) for task in tasks) >= 20, 120)
    print(Counter(done))


def test_closing_under_load_gives_closed_and_disturbs_no_other_engine(softhsm, token):
    bystander = token.generate_key(cf.AES(128))
    stream = bystander.encryptor(CBC)

    def until_closed(task):
        with suppress(cf.Closed):
            while True:
                task()

    for _ in range(20):
        engine = cf.open(softhsm.spec)
        key, aes = engine.generate_key(cf.EC("P-256")), engine.generate_key(cf.AES(128))
        tasks = [
            partial(key.sign, b"message"),
            partial(aes.encryptor(cf.CTR(IV)).update, IV),
            partial(engine.generate_key, cf.AES(128), label="left behind"),
            engine.keys,
        ]
        with ThreadPoolExecutor(8) as threads:
            running = threads.map(until_closed, tasks * 2)
            wait_until(engine.stats)
            engine.close()
            list(running)
    assert bystander.decrypt(stream.finalize(), CBC) == b""
    assert len(visible_objects(token)) == 1


def test_closing_from_a_signal_handler(softhsm):
    source = """
        import signal, sys, cryptoframe as cf
        for _ in range(20):
            engine = cf.open(sys.argv[1])
            stream = engine.generate_key(cf.AES(128)).encryptor(cf.CTR(bytes(16)))
            signal.signal(signal.SIGALRM, lambda *_: engine.close())
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            try:
                while True:
                    stream.update(bytes(65536))
            except cf.Closed:
                print("closed")
    """
    assert python(source, softhsm.spec).stdout.split() == ["closed"] * 20


def test_opening_and_closing_an_engine_hold_up_no_other(softhsm, token):
    with (
        token._backend.provider._client.module.lock.shared(),
        ThreadPoolExecutor(1) as elsewhere,
    ):  # as in a long call
        elsewhere.submit(lambda: cf.open(softhsm.spec).close()).result(timeout=20)
    assert len(token.random(8)) == 8


def test_destroying_under_load_gives_key_not_found(token):
    def sign_until_gone(key):
        with suppress(cf.KeyNotFound):
            while True:
                key.sign(b"message")

    for persistent in (False, True) * 10:
        made = token.generate_key(cf.EC("P-256"), persistent=persistent)
        with ThreadPoolExecutor(4) as threads:
            running = threads.map(sign_until_gone, [token.find_key(id=made.id) for _ in range(4)])
            made.sign(b"message")
            made.destroy()
            list(running)
    assert visible_objects(token) == []


def test_a_full_pool_times_out_and_a_collected_stream_frees_its_session(softhsm):
    with cf.open(softhsm.spec, max_sessions=3, timeout=0.1) as engine:
        key = engine.generate_key(cf.AES(128))
        cycle = [key.encryptor(CBC), key.encryptor(CBC)]
        cycle.append(cycle)
        with pytest.raises(cf.EngineUnavailable, match="none of the token's sessions"):
            key.encrypt(b"")
        with pytest.raises(cf.InvalidInput, match="share one pool"):
            cf.open(softhsm.spec, max_sessions=9)
        del cycle
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(gc.collect).result()
        assert key.decrypt(key.encrypt(b"again")) == b"again"


@pytest.mark.parametrize(
    ("fault", "sessions", "at_once"),
    [("one-session", 1, 1), ("three-sessions", 3, 2), ("sessions-taken", 2, 1)],
)
def test_the_tokens_own_session_limit_is_kept_and_nobody_starves(faulty, fault, sessions, at_once):
    token, count = faulty(fault)
    with cf.open(token.spec) as engine:
        key, aes = engine.generate_key(cf.EC("P-256")), engine.generate_key(cf.AES(128))
        aes.encryptor(CBC).update(IV)
        with under_load(*[partial(key.sign, b"message")] * 8):
            for _ in range(20):
                assert aes.decrypt(aes.encrypt(b"my turn")) == b"my turn"
    assert (count("most_sessions"), count("most_signing")) == (sessions, at_once)


def test_a_session_that_cannot_be_opened_again_leaves_the_pool(faulty):
    with cf.open(faulty("none")[0].spec) as engine:
        key = engine.generate_key(cf.AES(128))
        streams = [key.encryptor(CBC) for _ in range(8)]
        faulty("sessions-taken")
        for stream in streams:
            stream.close()
        assert key.decrypt(key.encrypt(b"secret")) == b"secret"


@pytest.mark.parametrize("fault", ["cannot-lock", "none"])
def test_only_a_module_that_cannot_lock_is_called_one_at_a_time(faulty, caplog, fault):
    token, count = faulty(fault)
    with cf.open(token.spec) as engine, ThreadPoolExecutor(8) as threads:
        list(threads.map(engine.generate_key(cf.EC("P-256")).sign, [b"message"] * 100))
    assert (count("most_signing") == 1) == ("one at a time" in caplog.text) == (fault != "none")


def visible_objects(engine):
    """Session objects too, which only this process can see."""
    client = engine._backend.provider._client
    return client.run(lambda session, _: client.cryptoki.find(session, {}))


def test_python_pkcs11_can_leave_initialising_to_the_engine(softhsm, caplog):
    path = shutil.copy(softhsm.module, softhsm.directory)
    library = pkcs11.lib(path)
    library.finalize()
    with cf.open("pkcs11", module=path, pin=softhsm.pin) as engine:
        key = engine.generate_key(cf.AES(128))
        session = library.get_token(token_label="test").open()
        assert session.generate_key(pkcs11.KeyType.AES, 128).key_length == 128
        pkcs11.unload(path)
        assert key.decrypt(key.encrypt(b"ours")) == b"ours"
    assert "one at a time" not in caplog.text


def test_python_pkcs11_that_comes_too_late_does_the_engine_no_harm(softhsm):
    path = shutil.copy(softhsm.module, softhsm.directory)
    with cf.open("pkcs11", module=path, pin=softhsm.pin) as engine:
        key = engine.generate_key(cf.AES(128))
        with pytest.raises(pkcs11.PKCS11Error, match="already initialized"):
            pkcs11.lib(path)
        gc.collect()
        assert key.decrypt(key.encrypt(b"ours")) == b"ours"


def test_python_pkcs11_before_us_keeps_its_login_and_threads_stay_safe(softhsm, caplog):
    path = shutil.copy(softhsm.module, softhsm.directory)
    session = pkcs11.lib(path).get_token(token_label="test").open(user_pin=softhsm.pin)
    theirs = session.generate_key(pkcs11.KeyType.AES, 128)
    with cf.open("pkcs11", module=path, pin=softhsm.pin) as engine:
        key = engine.generate_key(cf.AES(128))
        with ThreadPoolExecutor(8) as threads:
            ciphertexts = threads.map(key.encrypt, [IV] * 3000)
            assert set(threads.map(key.decrypt, ciphertexts)) == {IV}
    assert "other code initialised it first" in caplog.text
    assert len(theirs.encrypt(IV, mechanism_param=IV)) == 32


@pytest.mark.parametrize("first", ["PyKCS11", "cryptoframe"])
def test_pykcs11_in_the_same_process(softhsm, first):
    source = """
        import sys, PyKCS11, cryptoframe as cf
        spec, module, first = sys.argv[1:]
        engine = cf.open(spec) if first == "cryptoframe" else None
        theirs = PyKCS11.PyKCS11Lib()
        theirs.load(module)
        session = theirs.openSession(theirs.getSlotList(tokenPresent=True)[0])
        engine = engine or cf.open(spec)
        key = engine.generate_key(cf.AES(128), persistent=True)
        ciphertext = key.encrypt(b"secret")
        print(len(session.findObjects()))
        theirs.unload()
        print(key.decrypt(ciphertext).decode())
    """
    assert python(source, softhsm.spec, softhsm.module, first).stdout.split() == ["1", "secret"]


def test_the_process_exits_cleanly_with_daemon_threads_in_the_module(softhsm):
    source = """
        import sys, threading, time, cryptoframe as cf
        key = cf.open(sys.argv[1]).generate_key(cf.EC("P-256"))
        for _ in range(8):
            threading.Thread(target=lambda: any(not key.sign(b"") for _ in iter(int, 1)),
                             daemon=True).start()
        time.sleep(0.1)
    """
    assert [python(source, softhsm.spec).stderr for _ in range(5)] == [""] * 5


@pytest.mark.timeout(1200)
def test_nothing_grows(softhsm, scale):
    source = """
        import gc, sys, sysconfig, cryptoframe as cf
        from support.memory import malloc_bytes_in_use
        engine, iv = cf.open(sys.argv[1]), bytes(16)
        ec = engine.generate_key(cf.EC("P-256"), persistent=True)
        aes, mac = engine.generate_key(cf.AES(128)), engine.generate_key(cf.HMACKey(256))
        connection = engine._backend.provider._client.token.connection

        def ten_operations():
            ec.public_key().verify(ec.sign(iv), iv)
            mac.verify(mac.sign(iv), iv)
            aes.decrypt(aes.encrypt(iv))
            engine.digest(iv, "sha256")
            with aes.encryptor(cf.CBC(iv)) as stream:
                stream.finalize()
            aes.encryptor().update(iv)
            try:
                aes.decrypt(iv + iv)
            except cf.DecryptionFailed:
                pass

        def kilobytes():
            # Free-threaded Python's allocator gives and takes back resident pages at random, so
            # there the memory in use is counted. No object of Python's is under 16 bytes.
            if sysconfig.get_config_var("Py_GIL_DISABLED"):
                return (malloc_bytes_in_use() + 16 * sys.getallocatedblocks()) // 1024
            return 4 * int(open("/proc/self/statm").read().split()[1])

        # In equal rounds, since resident memory shows the most garbage that there ever was.
        def one_round():
            for _ in range(500):
                ten_operations()
            engine.generate_key(cf.AES(128))
            engine.keys()
            gc.collect()
            objects = len(connection.cryptoki.find(connection.management_session, {}))
            return len(connection.sessions), objects, kilobytes()

        print(*one_round())
        print(*[one_round() for _ in range(int(sys.argv[2]) // 5000)][-1])
    """
    count = scale(30_000, 1_000_000)
    output = python(source, softhsm.spec, count, cwd=ROOT / "tests", timeout=1100).stdout
    print(output)
    before, after = ([*map(int, line.split())] for line in output.splitlines())
    assert before[:2] == after[:2] == [2, 4]
    assert after[2] - before[2] < 512, "kilobytes of memory"
