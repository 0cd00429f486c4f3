"""The calls that really reach the module, as pkcs11-spy sees them."""

import pytest

import cryptoframe as cf

IV, BLOCK = bytes(16), bytes(8192)


@pytest.fixture
def engine(spy):
    with cf.open(spy.token.spec, allow_weak=True) as engine:
        yield engine


@pytest.mark.parametrize(
    "mechanism", [cf.CBC(IV, padding=False), cf.CTR(IV), cf.GCM()], ids=["cbc", "ctr", "gcm"]
)
def test_an_init_for_each_call_and_one_for_a_whole_stream(spy, engine, mechanism):
    key = engine.generate_key(cf.AES(128))
    engine.random(1)  # opens the pool's first session
    spy.new_calls()
    for _ in range(25):
        key.encrypt(BLOCK, mechanism)
    assert spy.new_calls() == {"C_EncryptInit": 25, "C_Encrypt": 25}
    with key.encryptor(mechanism) as stream:
        for _ in range(25):
            stream.update(BLOCK)
        stream.finalize()
    assert spy.new_calls() == {"C_EncryptInit": 1, "C_EncryptUpdate": 25, "C_EncryptFinal": 1}


def test_one_initialisation_with_locking_and_one_login_however_it_is_spelled(spy, engine, tmp_path):
    (tmp_path / "alias.so").symlink_to(spy.token.module)
    with cf.open("pkcs11", module=tmp_path / "alias.so", pin=spy.token.pin.encode()) as second:
        assert second.name == engine.name
    text = spy.new_text()
    assert (text.count(": C_Initialize"), text.count(": C_Login")) == (1, 1)
    assert "CKF_OS_LOCKING_OK" in text


def test_signing_with_a_stored_key_neither_searches_nor_opens_sessions(spy, engine):
    engine.generate_key(cf.EC("P-256"), label="signer", persistent=True)
    engine.find_key(label="signer").sign(b"")
    spy.new_calls()
    for _ in range(10):
        engine.find_key(label="signer").sign(b"")
    calls = spy.new_calls()
    assert calls["C_SignInit"] == calls["C_Sign"] == 10
    assert calls.keys() == {"C_SignInit", "C_Sign", "C_GetAttributeValue"}


def test_bad_data_starts_no_recovery(spy, engine):
    aes, rsa = engine.generate_key(cf.AES(128)), engine.generate_key(cf.RSA(1024))
    unwrapping = engine.generate_key(cf.AES(128), usage={"unwrap"})
    rsa.decrypt(rsa.public_key().encrypt(b"", cf.OAEP("sha1")), cf.OAEP("sha1"))
    spy.new_calls()
    for attempt in (
        lambda: aes.decrypt(bytes(40)),
        lambda: unwrapping.unwrap(bytes(24), cf.AES(128)),
        lambda: rsa.decrypt(b"\1" * 128, cf.OAEP("sha1")),
    ):
        with pytest.raises(cf.DecryptionFailed):
            attempt()
    calls = spy.new_calls()
    assert calls.keys() >= {"C_Decrypt", "C_UnwrapKey"}
    assert not calls.keys() & {"C_Initialize", "C_Login", "C_OpenSession", "C_CloseSession"}


def test_closing_leaves_no_session_and_never_logs_others_out(spy, engine):
    stream = engine.generate_key(cf.AES(128)).encryptor()
    engine.random(1)
    engine.close()
    calls = spy.new_calls()
    assert calls["C_OpenSession"] == calls["C_CloseSession"] == 3
    assert not calls.keys() & {"C_Logout", "C_Finalize", "C_CloseAllSessions"}
    with pytest.raises(cf.Closed):
        stream.finalize()
