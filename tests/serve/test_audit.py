"""The audit log, and what happens when it cannot be written."""

import errno
import json
import os
import pwd
import stat
import subprocess
from datetime import UTC, datetime

import pytest

from cryptoframe_cli.serve import _limits
from cryptoframe_cli.serve._audit_log import AuditLog
from cryptoframe_cli.serve._token import Pin
from pkcs11 import MGF, Mechanism
from support.programs import openssl
from support.served import PIN, Caller, array, refused, serve, serve_here, token_of, u32, ulong
from support.tokens import module

OAEP = ulong(Mechanism.SHA_1, MGF.SHA1, 1) + u32(0)


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "audit.jsonl"


@pytest.fixture
def caller(software, files, log):
    log.parent.mkdir()
    token = token_of(software, Pin(PIN.encode()), key_files=[files / "rsa.key"])
    with serve_here(token, audit=AuditLog(log)) as path, Caller(path) as caller:
        yield caller.start()


def sign(caller):
    return caller.sign("rsa", Mechanism.SHA256_RSA_PKCS, b"the message")


def test_a_line_names_the_process_that_signed(files, tmp_path):
    log, before = tmp_path / "audit.jsonl", datetime.now(UTC)
    with serve("--key", files / "rsa.key", "--audit-log", log) as server:
        command = [
            "pkcs11-tool",
            "--module",
            module("p11-kit-client"),
            "--sign",
            "-m",
            "SHA256-RSA-PKCS",
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env=os.environ | server.environment, **pipes) as tool:
            assert len(tool.communicate(b"the message", timeout=60)[0]) == 256
    [line] = lines(log)
    assert before <= datetime.fromisoformat(line.pop("time")) <= datetime.now(UTC)
    assert line.pop("seconds") > 0
    assert len(bytes.fromhex(line.pop("id"))) == 20
    assert line == {
        "format": 1,
        "pid": tool.pid,
        "uid": os.geteuid(),
        "user": pwd.getpwuid(os.geteuid()).pw_name,
        "program": "pkcs11-tool",
        "operation": "sign",
        "label": "rsa",
        "mechanism": "CKM_SHA256_RSA_PKCS",
        "error": None,
    }
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_failures_are_recorded_and_no_data_or_secret_is(caller, log, files, monkeypatch):
    monkeypatch.setattr(_limits, "WRONG_PIN_SECONDS", 0)
    key = "-pubin", "-inkey", files / "rsa.pub", "-pkeyopt", "rsa_padding_mode:oaep"
    ciphertext = openssl("pkeyutl", "-encrypt", *key, input=b"the plaintext")
    with refused(0xA0):
        caller.login("a wrong PIN")
    caller.login(PIN)
    signature = sign(caller)
    with refused(0x63):
        caller.sign("rsa", Mechanism.ECDSA, b"the message")
    caller.begin("DecryptInit", "rsa", Mechanism.RSA_PKCS_OAEP, OAEP)
    assert b"the plaintext" in caller.call("Decrypt", caller.session, array(ciphertext), u32(20))
    caller.begin("DecryptInit", "rsa", Mechanism.RSA_PKCS_OAEP, OAEP)
    with refused(0x40):
        caller.call("Decrypt", caller.session, array(bytes(256)), u32(256))
    assert [(each["operation"], each["label"], each["error"]) for each in lines(log)] == [
        ("login", None, "CKR_PIN_INCORRECT"),
        ("login", None, None),
        ("sign", "rsa", None),
        ("sign", "rsa", "CKR_KEY_TYPE_INCONSISTENT"),
        ("decrypt", "rsa", None),
        ("decrypt", "rsa", "CKR_ENCRYPTED_DATA_INVALID"),
    ]
    for secret in PIN, "a wrong PIN", "the message", "the plaintext", signature.hex()[:16]:
        assert secret not in log.read_text()


def test_a_log_that_is_moved_away_is_made_again(caller, log):
    caller.login(PIN)
    rotated = log.rename(log.with_suffix(".1"))
    sign(caller)
    assert [[each["operation"] for each in lines(file)] for file in (rotated, log)] == [
        ["login"],
        ["sign"],
    ]


def test_nothing_succeeds_unrecorded_and_service_resumes(caller, log):
    away = log.parent.rename(log.parent.with_name("away"))
    with refused(0x30):
        caller.login(PIN)
    assert caller.find(3, "rsa") == []
    away.rename(log.parent)
    caller.login(PIN)
    log.parent.rename(away)
    with refused(0x30):
        sign(caller)
    away.rename(log.parent)
    assert len(sign(caller)) == 256
    assert [each["operation"] for each in lines(log)] == ["login", "sign"]


def test_a_line_that_a_full_disk_cut_short_does_not_spoil_the_next(caller, log, monkeypatch):
    caller.login(PIN)
    write, room = os.write, [10]

    def until_full(descriptor, data):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[: room.pop()])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", until_full)
        with refused(0x30):
            sign(caller)
    sign(caller)
    _, cut, whole = log.read_text().splitlines()
    assert (len(cut), json.loads(whole)["operation"]) == (10, "sign")
