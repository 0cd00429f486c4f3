import ctypes
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import replace
from subprocess import PIPE, Popen
from textwrap import dedent

import pytest

import cryptoframe as cf
import pkcs11
from support.load import under_load
from support.programs import openssl, python
from support.tokens import add_token, module, pkcs11_tool, stored_objects, wait_until

IV = bytes(16)


def connection_of(engine):
    return engine._backend.provider._client.token.connection


def disturb(engine, how):
    """Do to the module what other code in the process, or the token itself, might."""
    connection = connection_of(engine)
    module = ctypes.CDLL(str(engine._backend.provider._client.module.path))
    if how == "logout":
        module.C_Logout(ctypes.c_ulong(connection.management_session.number))
    elif how == "sessions closed":
        module.C_CloseAllSessions(ctypes.c_ulong(connection.info.slot))
    else:
        module.C_Finalize(None)
        if how == "reinitialised":
            module.C_Initialize(None)


DISTURBANCES = ["logout", "sessions closed", "finalised", "reinitialised"]


@pytest.mark.parametrize("how", DISTURBANCES)
def test_stored_keys_come_back_and_the_rest_says_that_it_is_lost(token, software, how):
    specs = cf.RSA(1024), cf.DSA(1024), cf.EC("P-256"), cf.Ed25519()
    signers = [token.generate_key(spec, persistent=True) for spec in specs]
    publics = [software.import_key(key.public_key().der()) for key in signers]
    aes, mac = (token.generate_key(s, persistent=True) for s in (cf.AES(128), cf.HMACKey(256)))
    dh = token.generate_key(cf.DH("ffdhe2048"), persistent=True)
    before = aes.encrypt(IV, cf.CTR(IV)), mac.sign(IV), dh.exchange(dh.public_key())
    temporary, stream = token.generate_key(cf.AES(128)), aes.encryptor()
    disturb(token, how)
    for key, public in zip(signers, publics, strict=True):
        public.verify(key.sign(b"message"), b"message")
        key.public_key().verify(key.sign(b"message"), b"message")
    assert before == (aes.encrypt(IV, cf.CTR(IV)), mac.sign(IV), dh.exchange(dh.public_key()))
    for _ in range(40):  # one of these gets the number that `temporary` had
        token.generate_key(cf.AES(128), label="newcomer")
    with pytest.raises(cf.KeyNotFound, match="not persistent"):
        temporary.encrypt(b"data")
    with pytest.raises(cf.EngineUnavailable, match="stream was lost"):
        stream.update(b"data")


@pytest.mark.parametrize("how", DISTURBANCES)
def test_the_first_call_after_a_loss_may_be_a_generation(softhsm, token, how):
    disturb(token, how)
    token.generate_key(cf.AES(128), persistent=True)
    assert len(stored_objects(softhsm)) == 1


@pytest.mark.parametrize("how", DISTURBANCES)
def test_the_first_call_after_a_loss_may_be_a_search(token, how):
    made = {token.generate_key(spec, persistent=True) for spec in (cf.AES(128), cf.EC("P-256"))}
    disturb(token, how)
    assert set(token.keys()) == made


@pytest.mark.parametrize("sessions", [1, 8])
def test_a_search_left_open_on_the_management_session_is_ended(softhsm, sessions):
    with cf.open(softhsm.spec, max_sessions=sessions) as engine:
        key = engine.generate_key(cf.AES(128))
        session = ctypes.c_ulong(connection_of(engine).management_session.number)
        begin = ctypes.CDLL(str(softhsm.module)).C_FindObjectsInit
        assert begin(session, None, ctypes.c_ulong(0)) == 0
        assert engine.keys() == [key]
        assert key.decrypt(key.encrypt(b"secret")) == b"secret"


def test_a_destruction_that_was_cut_short_can_be_finished(remote, monkeypatch):
    with cf.open(remote.spec) as engine:
        key = engine.generate_key(cf.EC("P-256"), persistent=True)
        store = engine._backend.provider.store
        with monkeypatch.context() as patch:
            patch.setattr(
                store, "destroy", lambda it, real=store.destroy: (real(it), remote.kill())
            )
            with pytest.raises(cf.EngineUnavailable):
                key.destroy()
        remote.start()

        def destroyed():
            with suppress(cf.EngineUnavailable):
                return key.destroy() is None

        wait_until(destroyed)
    assert stored_objects(remote.token) == []


def test_a_module_that_other_code_shares_recovers_too(remote):
    source = """
        import sys, pkcs11, cryptoframe as cf
        pkcs11.lib(sys.argv[2])
        cf.open(sys.argv[1]).close()
        print(flush=True)
        input()
        print(cf.open(sys.argv[1]).keys())
    """
    command = sys.executable, "-c", dedent(source), remote.spec, module("p11-kit-client")
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:
        process.stdout.readline()
        remote.kill()
        remote.start()
        assert process.communicate("\n")[0] == "[]\n"


OUT_OF_DESCRIPTORS = """
    import os, resource, sys, time, cryptoframe as cf
    from contextlib import suppress
    spec, other_spec, call = sys.argv[1:]
    engine, other = cf.open(spec), cf.open(other_spec)
    bystander = other.generate_key(cf.AES(128), persistent=True)
    ec = engine.generate_key(cf.EC("P-256"), label="signer", persistent=True)
    aes = engine.generate_key(cf.AES(128), persistent=True)
    ciphertext, signature = aes.encrypt(b"secret"), ec.sign(b"")
    checks = {
        "sign": lambda: ec.public_key().verify(ec.sign(b""), b"") is None,
        "decrypt": lambda: aes.decrypt(ciphertext) == b"secret",
        "find": lambda: engine.find_key(id=ec.id) == ec,
        "open": lambda: len(cf.open(spec).keys()) == 2,
        "other": lambda: bystander.decrypt(bystander.encrypt(b"")) == b"",
    }
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    for spare in range(3):
        files = []
        with suppress(OSError):
            while True:
                files.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(spare):
            os.close(files.pop())
        for _ in range(2):
            try:
                assert checks[call]()
            except cf.EngineUnavailable as error:
                print(error)
        for file in files:
            os.close(file)
        time.sleep(0.11)
        assert all(check() for check in checks.values())
"""


@pytest.mark.parametrize("call", ["decrypt", "find", "open"])
def test_running_out_of_file_descriptors_is_an_outage_that_ends(softhsm, call):
    other = add_token(softhsm, "other")
    assert "file descriptors" in python(OUT_OF_DESCRIPTORS, softhsm.spec, other.spec, call).stdout


def test_a_token_that_other_code_broke_does_not_look_empty(softhsm):
    source = """
        import ctypes, resource, sys, cryptoframe as cf
        engine, module = cf.open(sys.argv[1]), ctypes.CDLL(sys.argv[2])
        engine.generate_key(cf.AES(128), persistent=True)
        slot = ctypes.c_ulong(engine._backend.provider._client.token.info.slot)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        module.C_GetTokenInfo(slot, ctypes.create_string_buffer(512))
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        print(len(engine.keys()))
    """
    assert python(source, softhsm.spec, softhsm.module).stdout == "1\n"


def test_one_dead_session_costs_no_session_key(softhsm, token):
    key = token.generate_key(cf.AES(128))
    ciphertext = key.encrypt(b"secret")
    session = ctypes.c_ulong(connection_of(token).sessions[1].number)
    assert ctypes.CDLL(str(softhsm.module)).C_CloseSession(session) == 0
    assert key.decrypt(ciphertext) == b"secret"


@pytest.mark.parametrize(
    "spec", [cf.RSA(1024), cf.EC("P-256"), cf.AES(128), cf.HMACKey(256)], ids=str
)
def test_another_key_under_the_same_name_is_refused(softhsm, token, spec):
    old = token.generate_key(spec, label="key", id=b"\1", persistent=True)
    for kind in ("secrkey",) if isinstance(old, cf.SecretKey) else ("privkey", "pubkey"):
        pkcs11_tool(softhsm, "--delete-object", "--type", kind, "--label", "key")
    disturb(token, "finalised")
    token.generate_key(spec, label="key", id=b"\1", persistent=True)
    with pytest.raises(cf.KeyNotFound, match="another key has taken"):
        old.encrypt(b"") if isinstance(spec, cf.AES) else old.sign(b"")


def test_a_key_without_a_public_half_is_recognised_too(softhsm, token, software, tmp_path):
    def store_new_key():
        der = openssl("genpkey", "-algorithm", "EC", "-pkeyopt", "group:P-256", "-outform", "DER")
        (tmp_path / "key").write_bytes(der)
        pkcs11_tool(softhsm, "--write-object", tmp_path / "key", "-y", "privkey", "--label", "key")
        return software.import_key(der).public_key()

    public, key = store_new_key(), token.find_key(label="key")
    disturb(token, "finalised")
    public.verify(key.sign(b"message"), b"message")
    pkcs11_tool(softhsm, "--delete-object", "--type", "privkey", "--label", "key")
    store_new_key()
    disturb(token, "finalised")
    with pytest.raises(cf.KeyNotFound, match="another key has taken"):
        key.sign(b"message")


def test_a_number_reused_behind_our_back_is_never_used(softhsm):
    softhsm = replace(softhsm, module=shutil.copy(softhsm.module, softhsm.directory))
    library = pkcs11.lib(softhsm.module)
    with cf.open(softhsm.spec) as engine:
        key = engine.generate_key(cf.AES(128))
        key.encrypt(b"")
        library.reinitialize()
        session = library.get_token(token_label="test").open(user_pin=softhsm.pin)
        theirs = session.generate_key(pkcs11.KeyType.AES, 128), session.token.open()
        assert theirs[0].handle == key._key.provider_key.parts.main.reference.handle.number
        with pytest.raises(cf.KeyNotFound):
            key.encrypt(b"")


def test_losing_one_token_spares_the_modules_others(softhsm):
    other = add_token(softhsm, "other")
    with cf.open(softhsm.spec) as first, cf.open(other.spec) as second:
        stored = first.generate_key(cf.AES(128), persistent=True)
        temporary = second.generate_key(cf.AES(128))
        disturb(first, "sessions closed")
        for key in (stored, temporary):
            assert key.decrypt(key.encrypt(b"secret")) == b"secret"


def test_a_changed_pin_is_tried_once_and_a_new_one_is_read_from_its_file(spy, softhsm, tmp_path):
    (tmp_path / "pin").write_text(softhsm.pin)
    with cf.open("pkcs11", module=spy.token.module, pin_source=tmp_path / "pin") as engine:
        key = engine.generate_key(cf.AES(128), persistent=True)
        connection = connection_of(engine)
        session = connection.management_session
        connection.cryptoki.call("C_SetPIN", session, softhsm.pin.encode(), b"a new pin")
        connection.cryptoki.close_session(session)
        spy.new_calls()
        for _ in range(5):
            with pytest.raises(cf.AuthenticationFailed):
                key.encrypt(b"")
        assert spy.new_calls()["C_Login"] == 1
        (tmp_path / "pin").write_text("a new pin")
        assert key.decrypt(key.encrypt(b"secret")) == b"secret"


def test_a_generation_whose_answer_was_lost_is_not_repeated(faulty):
    token, count = faulty("answer-lost")
    with cf.open(token.spec) as engine:
        with pytest.raises(cf.EngineUnavailable, match="look for it before trying again"):
            engine.generate_key(cf.EC("P-256"), label="maybe", persistent=True)
        assert engine.find_key(label="maybe").spec == cf.EC("P-256")
    assert count("pairs") == 1


def test_a_remote_token_killed_and_restarted_under_load(remote, software, scale):
    with cf.open(remote.spec) as engine:
        key = engine.generate_key(cf.EC("P-256"), label="key", id=b"\1", persistent=True)
        public, waits = software.import_key(key.public_key().der()), []

        def signs():
            with suppress(cf.EngineUnavailable):
                public.verify(key.sign(b"message"), b"message")
                return True
            return False

        with under_load(*[signs] * 4):
            for _ in range(scale(5, 20)):
                remote.kill()
                assert not signs()
                with pytest.raises(cf.EngineUnavailable):
                    engine.find_key(label="key")
                time.sleep(0.2)
                remote.start()
                start = time.monotonic()
                wait_until(signs)
                waits.append(time.monotonic() - start)
                time.sleep(0.1)
        print(f"the longest wait after a restart was {max(waits):.2f} s")

        remote.kill()
        for kind in ("privkey", "pubkey"):
            pkcs11_tool(remote.token, "--delete-object", "--type", kind, "--label", "key")
        pkcs11_tool(
            remote.token, "-k", "--key-type", "EC:prime256v1", "--label", "key", "--id", "01"
        )
        remote.start()
        with pytest.raises(cf.KeyNotFound, match="another key has taken"):
            wait_until(signs)


def test_an_engine_can_be_opened_and_closed_around_an_outage(remote):
    with cf.open(remote.spec) as first:
        remote.kill()
        with pytest.raises(cf.EngineUnavailable):
            cf.open(remote.spec)
        remote.start()
        with cf.open(remote.spec) as second:
            assert second.keys() == first.keys() == []
            remote.kill()
