"""A failing token is never blamed on the caller's data."""

import ctypes
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

import cryptoframe as cf
from support.tokens import pkcs11_tool

HEADER = Path("/usr/include/p11-kit-1/p11-kit/pkcs11.h").read_text()
CODES = {
    name: int(number, 0) for name, number in re.findall(r"define CKR_(\w+)\s+\((\w+?)UL\)", HEADER)
} | {"AEAD_DECRYPT_FAILED": 0x42, "VENDOR_DEFINED": 0x80000001}
del CODES["OK"]

BLAME = cf.InvalidSignature, cf.DecryptionFailed, cf.KeyNotFound, cf.InvalidInput
BAD_DATA = {"DATA_INVALID", "DATA_LEN_RANGE", "PIN_TOO_WEAK"}
BAD_CIPHERTEXT = BAD_DATA | {
    "ENCRYPTED_DATA_INVALID",
    "ENCRYPTED_DATA_LEN_RANGE",
    "AEAD_DECRYPT_FAILED",
    "SIGNATURE_INVALID",
    "WRAPPED_KEY_INVALID",
    "WRAPPED_KEY_LEN_RANGE",
}
NO_SUCH_OBJECT = {name for name in CODES if re.search("(KEY|OBJECT)_HANDLE_INVALID", name)}
DEVICE_FAILURES = "GENERAL_ERROR", "FUNCTION_FAILED", "DEVICE_ERROR", "VENDOR_DEFINED"
P256, OAEP = cf.EC("P-256"), cf.OAEP("sha1")


@contextmanager
def failing(token, function, code, times=10**6):
    shim = ctypes.CDLL(token.module)
    (ctypes.c_char * 32).in_dll(shim, "failing_function").value = function.encode()
    ctypes.c_ulong.in_dll(shim, "failing_code").value = CODES[code]
    failures = ctypes.c_int.in_dll(shim, "failures")
    failures.value = times
    try:
        yield
        assert failures.value < times, f"{function} was not called"
    finally:
        failures.value = 0


def error_of(call):
    try:
        call()
    except cf.Error as error:
        return error
    return None


def calls_on_good_data(engine):
    """Return each call, with the functions that it needs and the codes that may blame its data."""
    ec = engine.generate_key(P256, label="ec", persistent=True)
    rsa, aes = engine.generate_key(cf.RSA(1024)), engine.generate_key(cf.AES(128))
    signature, mac = ec.sign(b"m"), aes.sign(b"m")
    block, sealed = rsa.public_key().encrypt(b"m", OAEP), aes.encrypt(b"m")
    signing, decrypting = ("C_SignInit", "C_Sign"), ("C_DecryptInit", "C_Decrypt")

    def find():
        if [key.label for key in engine.keys() if key.persistent] != ["ec"]:
            raise cf.KeyNotFound

    return [
        (lambda: ec.sign(b"m"), signing, BAD_DATA),
        (lambda: aes.verify(mac, b"m"), signing, BAD_DATA),
        (
            lambda: ec.public_key().verify(signature, b"m"),
            ("C_VerifyInit", "C_Verify"),
            BAD_DATA | {"SIGNATURE_INVALID", "SIGNATURE_LEN_RANGE"},
        ),
        (lambda: rsa.decrypt(block, OAEP), decrypting, BAD_CIPHERTEXT),
        (lambda: aes.decrypt(sealed), decrypting, BAD_CIPHERTEXT),
        (find, ("C_FindObjectsInit", "C_FindObjects"), BAD_DATA),
        (find, ("C_GetAttributeValue",), BAD_DATA | NO_SUCH_OBJECT),
    ]


@pytest.mark.parametrize("vendor", ["softhsm", "unknown-vendor"])
@pytest.mark.parametrize("times", [1, 10**6], ids=["once", "always"])
def test_no_code_blames_good_data_unless_it_means_that(faulty, vendor, times):
    assert len(CODES) > 80
    token, wrong = faulty(vendor)[0], []
    with cf.open(token.spec, allow_weak=True) as engine:
        for call, functions, may_blame in calls_on_good_data(engine):
            if vendor == "softhsm" and "C_Decrypt" not in functions:
                continue  # SoftHSM's quirk changes the meaning of a code only in decryption
            for function in functions:
                for code in CODES:
                    with failing(token, function, code, times):
                        error = error_of(call)
                    if isinstance(error, BLAME) and code not in may_blame:
                        wrong.append((function, code, error))
                    if code in DEVICE_FAILURES and (error or times > 1):
                        assert isinstance(error, cf.EngineUnavailable), (function, code, error)
                    call()
    assert wrong == []


@pytest.mark.parametrize(
    ("vendor", "options", "error"),
    [
        ("softhsm", {}, cf.DecryptionFailed),
        ("proxy", {}, cf.DecryptionFailed),
        ("unknown-vendor", {}, cf.EngineUnavailable),
        ("unknown-vendor", {"quirks": "general-error-for-bad-data"}, cf.DecryptionFailed),
    ],
)
def test_a_general_error_means_bad_data_only_on_a_token_with_that_quirk(
    faulty, vendor, options, error
):
    with cf.open(faulty(vendor)[0].spec, **options) as engine:
        key = engine.generate_key(cf.AES(128), usage={"decrypt", "unwrap"})
        with pytest.raises(error):
            key.decrypt(bytes(40))
        with pytest.raises(error):
            key.unwrap(bytes(24), cf.AES(128))


def test_a_device_error_does_not_call_a_backup_damaged(faulty):
    token = faulty("")[0]
    with cf.open(token.spec) as engine:
        kek = engine.generate_key(cf.AES(128), usage={"wrap", "unwrap"})
        blob = kek.wrap(engine.generate_key(cf.AES(128), wrappable=True))
        with failing(token, "C_UnwrapKey", "DEVICE_ERROR"), pytest.raises(cf.EngineUnavailable):
            kek.unwrap(blob, cf.AES(128))


def test_a_bad_signature_is_invalid_whatever_the_token_answers(faulty):
    token = faulty("unknown-vendor")[0]
    with cf.open(token.spec) as engine:
        key = engine.generate_key(P256)
        signature = key.sign(b"m")
        with failing(token, "C_Verify", "GENERAL_ERROR"), pytest.raises(cf.InvalidSignature):
            key.public_key().verify(signature, b"another message")


def test_a_key_that_cannot_sign_for_now_does_not_lose_its_public_half(
    faulty, softhsm, software, tmp_path
):
    """A key that another tool imported is paired with its public half by a signature."""
    key, token = software.generate_key(P256, extractable=True), faulty("")[0]
    for kind, data in (("privkey", key.export()), ("pubkey", key.public_key().der())):
        (tmp_path / kind).write_bytes(data)
        pkcs11_tool(
            softhsm, "-w", tmp_path / kind, "--type", kind, "--label", "key", "--usage-sign"
        )
    with cf.open(token.spec) as engine:
        with failing(token, "C_Sign", "DEVICE_ERROR"), pytest.raises(cf.EngineUnavailable):
            engine.find_key(label="key")
        assert engine.find_key(label="key").public_key().der() == key.public_key().der()


def test_a_metaslot_fails_over_from_a_token_that_cannot_decrypt(
    faulty, softhsm, monkeypatch, tmp_path
):
    token, store = faulty("")[0], f"software:dir={tmp_path / 'keys'};plain=true"
    for spec in (token.spec, store):
        with cf.open(spec) as engine:
            engine.import_secret(cf.AES(128), bytes(16), label="key", id=b"1", persistent=True)
    (tmp_path / "config.toml").write_text(
        f'engines.hsm = "{token.spec}"\nengines.disk = "{store}"\n'
        'metaslots.both = {engines = ["hsm", "disk"]}'
    )
    monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(tmp_path / "config.toml"))
    with cf.open("both") as both:
        key = both.find_key(label="key")
        sealed = key.encrypt(b"secret")
        with failing(token, "C_Decrypt", "GENERAL_ERROR"):
            assert key.decrypt(sealed) == b"secret"
