"""Each reason for reaching past python-pkcs11. When one of these fails, that piece can go."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import cryptoframe as cf
import pkcs11
from cryptoframe_engines.pkcs11._binding import Cursor, Functions, Library, return_code
from pkcs11 import KeyType, Mechanism
from support.programs import python
from support.tokens import module


@pytest.fixture
def library(softhsm):
    """Plain python-pkcs11, on a copy of the module that nothing else has touched."""
    path = shutil.copy(softhsm.module, softhsm.directory)
    yield pkcs11.lib(path)
    pkcs11.lib(path).finalize()


@pytest.fixture
def session(library, softhsm):
    return library.get_token(token_label="test").open(user_pin=softhsm.pin)


def test_it_initialises_without_locking(spy):
    python("import pkcs11, sys; pkcs11.lib(sys.argv[1])", spy.token.module)
    assert re.search(r"C_Initialize\n.*\n.*pInitArgs = \(nil\)", spy.new_text())


def test_it_refuses_a_module_that_is_already_initialised(library, tmp_path):
    (tmp_path / "alias.so").symlink_to(library.so)
    with pytest.raises(pkcs11.PKCS11Error) as failure:
        pkcs11.lib(str(tmp_path / "alias.so"))
    assert return_code(failure.value) == "CRYPTOKI_ALREADY_INITIALIZED"


def test_its_errors_carry_no_code_but_ours_are_told(session):
    with pytest.raises(pkcs11.PKCS11Error) as failure:
        session.digest(b"", mechanism=Mechanism.AES_CBC)
    assert vars(failure.value) == {}
    assert return_code(failure.value) == "MECHANISM_INVALID"
    assert return_code(pkcs11.SlotIDInvalid()) == "SLOT_ID_INVALID"
    key = session.generate_key(KeyType.AES, 128, capabilities=pkcs11.MechanismFlag(0))
    with pytest.raises(pkcs11.PKCS11Error) as failure:
        Cursor(session, key.handle).encrypt(bytes(16), mechanism=Mechanism.AES_ECB)
    assert return_code(failure.value) == "KEY_FUNCTION_NOT_PERMITTED"


def test_it_cannot_log_in_or_ask_about_a_session_and_its_own_table_can(library, softhsm):
    token, functions = library.get_token(token_label="test"), Functions(library)
    session = token.open()
    assert not [
        name for name in (*dir(session), *dir(token)) if re.search("login|info|count", name)
    ]
    assert not functions.is_logged_in(session.handle)
    functions.login(session.handle, softhsm.pin.encode())
    assert functions.is_logged_in(session.handle)
    assert functions.session_limit(token.slot.slot_id) is None


def test_its_keys_are_tied_to_a_session_and_a_cursor_is_not(session):
    key, other = session.generate_key(KeyType.AES, 128), session.token.open()
    with pytest.raises(AttributeError):
        key.session = other
    encrypted = Cursor(other, key.handle).encrypt(bytes(16), mechanism=Mechanism.AES_ECB)
    assert key.decrypt(encrypted, mechanism=Mechanism.AES_ECB) == bytes(16)


def test_its_streams_cannot_be_finished_by_another_thread(session):
    key = session.generate_key(KeyType.AES, 128)
    stream = key.encrypt(iter([bytes(16)]), mechanism_param=bytes(16))
    next(stream)
    with ThreadPoolExecutor(1) as thread, pytest.raises(RuntimeError, match="lock"):
        thread.submit(next, stream).result()


def test_its_failed_search_raises_from_a_finaliser(session, library, monkeypatch):
    unraisable = []
    monkeypatch.setattr("sys.unraisablehook", unraisable.append)
    session.close()
    with pytest.raises(pkcs11.SessionHandleInvalid):
        Functions(library).search(session, {})
    assert not unraisable
    with pytest.raises(pkcs11.SessionHandleInvalid):
        list(session.get_objects())
    assert unraisable


def test_it_makes_every_call_twice(spy):
    source = """
        import sys, pkcs11
        session = pkcs11.lib(sys.argv[1]).get_token(token_label="test").open(user_pin=sys.argv[2])
        session.generate_keypair(pkcs11.KeyType.RSA, 1024)[1].sign(b"message")
    """
    python(source, spy.token.module, spy.token.pin)
    assert spy.new_calls()["C_Sign"] == 2


def test_its_parameters_cannot_say_every_nonce_or_counter():
    with pytest.raises(pkcs11.ArgumentsBad):
        pkcs11.GCMParams(bytes(16))
    with pytest.raises(pkcs11.ArgumentsBad):
        pkcs11.CTRParams(bytes(16))


def test_its_gcm_fails_on_nss(nss):
    source = """
        import sys, pkcs11, cryptoframe as cf
        from cryptoframe_engines._common.modules import find_module
        engine = cf.open(sys.argv[1])
        token = pkcs11.lib(str(find_module("softokn3"))).get_token(token_label="NSS Certificate DB")
        key = token.open().generate_key(pkcs11.KeyType.AES, 128)
        key.encrypt(b"data", mechanism=pkcs11.Mechanism.AES_GCM,
                    mechanism_param=pkcs11.GCMParams(bytes(12)))
    """
    assert "pkcs11.exceptions" in python(source, nss, check=False).stderr
    with cf.open(nss) as engine:
        assert len(engine.generate_key(cf.AES(128)).encrypt(b"data")) == 12 + 4 + 16


def test_p11_kits_client_is_told_from_other_modules():
    paths = [str(module(name)) for name in ("p11-kit-client", "p11-kit-proxy", "softhsm2")]
    assert [Library(path, restart=None).is_remote for path in paths] == [True, False, False]
