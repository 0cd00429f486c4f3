import logging
import shutil
import traceback
from dataclasses import replace

import pytest

import cryptoframe as cf
from support.tokens import nss_database, pkcs11_tool


def unlock(token, **options):
    return cf.open("pkcs11", module=token.module, token=token.label, **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("{}", "ascii"), ("{}\n", "ascii"), ("{}\r\n\r\n", "utf-8-sig"), ("{}\r\n", "utf-16")],
)
@pytest.mark.parametrize("source", ["my pin.txt", "file:{}/my%20pin.txt", "file://{}/my%20pin.txt"])
def test_pin_files_as_people_save_them(softhsm, tmp_path, monkeypatch, text, encoding, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my pin.txt").write_bytes(text.format(softhsm.pin).encode(encoding))
    query = f"module-name=softhsm2&pin-source={source.format(tmp_path)}"
    with cf.open(f"pkcs11:token=test?{query}") as engine:
        assert engine.generate_key(cf.AES(128)).spec == cf.AES(128)


def test_no_pin_is_sent_unless_there_is_exactly_one(spy, tmp_path):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "space").write_text("1234 \r\n")
    (tmp_path / "two").write_text("1234\n5678\n")
    for options, message in [
        ({}, "needs a PIN, and none was given"),
        ({"pin": ""}, "it is empty"),
        ({"pin": lambda: 1 / 0}, "callback raised ZeroDivisionError"),
        ({"pin_source": tmp_path / "missing"}, "cannot read .*missing"),
        ({"pin_source": "123456"}, "cannot read the file:"),
        ({"pin_source": tmp_path / "empty"}, "must have one line, not 0"),
        ({"pin_source": tmp_path / "two"}, "must have one line, not 2"),
        ({"pin_source": tmp_path / "space"}, "begins or ends with a space"),
        ({"pin_source": "/dev/zero"}, "is over the limit"),
        ({"pin_source": "|ask-pin"}, "does not run commands"),
        ({"pin": "1234", "pin_value": "1234"}, "only one of"),
    ]:
        with pytest.raises((cf.AuthenticationFailed, cf.InvalidInput), match=message):
            unlock(spy.token, **options)
    for callback in ("pin", "ask_secret"):
        with pytest.raises(TypeError, match="PIN must be bytes-like, not int"):
            unlock(spy.token, **{callback: lambda *_: 1234})
    assert not spy.new_calls()["C_Login"]


def test_a_rejected_pin_is_never_sent_again_or_shown(spy, caplog):
    caplog.set_level(logging.DEBUG)
    wrong = replace(spy.token, pin="8" * 7)
    for _ in range(3):
        with pytest.raises(cf.AuthenticationFailed, match="the PIN is wrong") as failure:
            cf.open(wrong.spec)
        assert wrong.pin not in "".join(traceback.format_exception(failure.value)) + caplog.text
    calls = spy.new_calls()
    assert calls["C_Login"] == 1
    assert calls["C_OpenSession"] == calls["C_CloseSession"]
    cf.open(spy.token.spec).close()


def test_a_second_engine_needs_the_pin_though_the_token_is_logged_in(softhsm, token):
    for options in ({"pin": "wrong pin"}, {}):
        with pytest.raises(cf.AuthenticationFailed):
            unlock(softhsm, **options)
    unlock(softhsm, pin=lambda: softhsm.pin).close()
    assert token.generate_key(cf.AES(128)).spec == cf.AES(128)


def test_the_last_try_is_not_spent_unless_asked(faulty):
    token, count = faulty("final-try")
    with pytest.raises(cf.AuthenticationFailed, match="allow_final_try"):
        cf.open(token.spec)
    assert count("logins") == 0
    cf.open(f"{token.spec}&allow-final-try=true").close()
    assert count("logins") == 1
    faulty("locked")
    with pytest.raises(cf.AuthenticationFailed, match="locked"):
        cf.open(token.spec, allow_final_try=True)
    assert count("logins") == 1


def test_a_token_without_login(tmp_path):
    with cf.open(nss_database(tmp_path, pin=None)) as engine:
        engine.generate_key(cf.EC("P-256"), label="open", persistent=True)
        key = engine.find_key(label="open")
        key.public_key().verify(key.sign(b"message"), b"message")


@pytest.fixture
def guarded_keys(softhsm):
    for label, kind, id in (("rsa", "rsa:2048", "01"), ("ec", "EC:prime256v1", "02")):
        naming = "--label", label, "--id", id
        pkcs11_tool(softhsm, "--keypairgen", "--key-type", kind, *naming, "--always-auth")


def test_keys_that_want_the_pin_for_every_use(softhsm, guarded_keys, software):
    asked = []
    with unlock(softhsm, pin=lambda: asked.append(1) or softhsm.pin) as engine:
        rsa, ec = engine.find_key(label="rsa"), engine.find_key(label="ec")
        asked.clear()
        for key in (rsa, ec, rsa):
            software.import_key(key.public_key().der()).verify(key.sign(b"message"), b"message")
        oaep = cf.OAEP("sha1")
        assert rsa.decrypt(rsa.public_key().encrypt(b"secret", oaep), oaep) == b"secret"
        assert len(asked) == 4


def test_a_wrong_pin_for_one_use_is_sent_once_and_harms_nothing(spy, guarded_keys):
    pins = iter([spy.token.pin, "wrong pin", "wrong pin", spy.token.pin])
    with unlock(spy.token, pin=lambda: next(pins)) as engine:
        key = engine.find_key(label="rsa")
        for _ in range(2):
            with pytest.raises(cf.AuthenticationFailed):
                key.sign(b"message")
        key.public_key().verify(key.sign(b"message"), b"message")
    assert spy.new_calls()["C_Login"] == 3


def test_a_pin_pad(faulty, guarded_keys, monkeypatch):
    token, count = faulty("pin-pad")
    monkeypatch.setenv("TYPED_PIN", "mistyped")
    with pytest.raises(cf.AuthenticationFailed):
        unlock(token)
    monkeypatch.setenv("TYPED_PIN", token.pin)
    with unlock(token) as engine:
        key = engine.find_key(label="rsa")
        key.public_key().verify(key.sign(b"message"), b"message")
    assert count("logins") == 3


def test_a_wrong_pin_while_a_key_is_identified_harms_nothing(softhsm, guarded_keys):
    pins = iter([softhsm.pin, "wrong pin", softhsm.pin, softhsm.pin])
    with unlock(softhsm, pin=lambda: next(pins)) as engine:
        temporary = engine.generate_key(cf.AES(128))
        with pytest.raises(cf.AuthenticationFailed):
            engine.find_key(label="ec")
        key = engine.find_key(label="ec")
        key.public_key().verify(key.sign(b"message"), b"message")
        assert temporary.decrypt(temporary.encrypt(b"secret")) == b"secret"


def test_upgrading_the_module_file_lets_no_wrong_pin_in(softhsm, tmp_path):
    installed = replace(softhsm, module=shutil.copy(softhsm.module, tmp_path / "module.so"))
    with unlock(installed, pin=softhsm.pin):
        shutil.copy(softhsm.module, tmp_path / "new.so").replace(installed.module)
        with pytest.raises(cf.AuthenticationFailed):
            unlock(installed, pin="wrong pin")
