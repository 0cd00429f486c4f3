"""Each reason for reaching past python-pkcs11. When one no longer holds, its workaround can go."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import cryptoframe as cf
import pkcs11
from cryptoframe_engines.pkcs11.cryptoki import CKR, Cryptoki, CryptokiError, loading
from pkcs11 import KeyType, Mechanism
from support.programs import python, run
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
    with pytest.raises(pkcs11.PKCS11Error, match="already initialized"):
        pkcs11.lib(str(tmp_path / "alias.so"))


def test_its_errors_carry_no_code(session):
    with pytest.raises(pkcs11.PKCS11Error) as failure:
        session.digest(b"", mechanism=Mechanism.AES_CBC)
    assert vars(failure.value) == {}


def test_it_cannot_log_in_or_ask_about_a_session(library):
    token = library.get_token(token_label="test")
    names = *dir(token.open()), *dir(token)
    assert not [name for name in names if re.search("login|info|count", name)]


def test_one_bad_slot_hides_all_the_others_from_it(faulty):
    with pytest.raises(pkcs11.TokenNotRecognised):
        pkcs11.lib(faulty("bad-neighbour")[0].module).get_slots()


def test_its_keys_are_tied_to_a_session(session):
    with pytest.raises(AttributeError):
        session.generate_key(KeyType.AES, 128).session = session.token.open()


def test_its_streams_cannot_be_finished_by_another_thread(session):
    key = session.generate_key(KeyType.AES, 128)
    stream = key.encrypt(iter([bytes(16)]), mechanism_param=bytes(16))
    next(stream)
    with ThreadPoolExecutor(1) as thread, pytest.raises(RuntimeError, match="lock"):
        thread.submit(next, stream).result()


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
    assert [Cryptoki(path, restart=None).is_remote for path in paths] == [True, False, False]


def test_the_codes_and_the_function_positions_are_those_of_the_standard_header():
    header = run("cc", "-E", "-dD", "-P", "/usr/include/p11-kit-1/p11-kit/pkcs11.h").stdout
    defined = dict(re.findall(r"#define CKR_(\w+)\s+\((\w+?)UL\)", header))
    assert all(int(defined.get(code.name, hex(code)), 0) == code for code in CKR)
    assert len(defined.keys() & CKR.__members__.keys()) >= len(CKR) - 1
    table = re.search(r"(?i)struct _?ck_function_list\s*\{(.*?)\}", header, re.DOTALL)[1]
    names = re.findall(r"CK_C_\w+ (C_\w+);", table)
    assert {name: names.index(name) for name in loading._FUNCTIONS} == loading._FUNCTIONS


def test_a_code_has_one_meaning_whatever_the_call():
    rejected = CryptokiError("C_Decrypt", 0x200).translated(cf.DecryptionFailed)
    assert isinstance(rejected, cf.PermissionDenied)
    assert "C_Decrypt returned CKR_FUNCTION_REJECTED" in str(rejected)
    assert str(CryptokiError("C_Sign", 0x80000001).translated()) == "C_Sign returned 0x80000001"


def test_an_unknown_layout_is_refused_at_load(softhsm, monkeypatch):
    monkeypatch.setattr(loading, "_POINTER_BYTES", 3)
    with pytest.raises(cf.EngineUnavailable, match="unknown layout"):
        cf.open(softhsm.spec)
