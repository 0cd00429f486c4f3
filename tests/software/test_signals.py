"""An exception from a signal handler reaches the caller, even if it looks like one of bad data."""

import gc
import inspect
import signal
import sys

import pytest

import cryptoframe as cf
from cryptoframe.provider import PasswordKey, load_key
from support.programs import openssl


class Alarm(TimeoutError, ValueError):
    pass


def interrupted(call, step):
    """Send a signal at that step of the call. Return False if the call had fewer steps."""

    def count(frame, event, _):
        nonlocal step
        # The standard library has handlers of its own, and a generator may run as a finaliser.
        ours = frame.f_globals["__name__"].startswith(
            ("cryptoframe_engines.software", "cryptoframe._formats")
        )
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if ours and event in ("call", "c_return") and not is_generator and (step := step - 1) == 0:
            signal.raise_signal(signal.SIGUSR1)

    sys.setprofile(count)
    try:
        call()
    except Alarm:
        return True
    finally:
        sys.setprofile(None)
    assert step > 0, "the exception was swallowed"
    return False


@pytest.fixture(autouse=True)
def handler():
    def ring(*_):
        raise Alarm

    previous = signal.signal(signal.SIGUSR1, ring)
    gc.disable()
    yield
    gc.enable()
    signal.signal(signal.SIGUSR1, previous)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.setattr(PasswordKey.__init__, "__defaults__", (None, 1))
    options = {"dir": tmp_path / "keys", "password": "pw"}
    engine = cf.open("software", **options)
    other = cf.open("software", dir=tmp_path / "other", plain=True)
    ec = engine.generate_key(cf.EC("P-256"), label="k", persistent=True, extractable=True)
    pem = ec.export()
    (file := tmp_path / "key.pem").write_bytes(pem)
    ec.store_certificates(openssl("req", "-x509", "-key", file, "-subj", "/CN=k"))
    rsa, x25519 = map(engine.generate_key, (cf.RSA(2048), cf.X25519()))
    aes = engine.generate_key(cf.AES(256), usage={"wrap", "unwrap"})
    ciphertext, blob = rsa.public_key().encrypt(b"m"), aes.wrap(ec)
    encrypted = openssl("pkcs8", "-topk8", "-passout", "pass:pw", "-iter", "1", input=pem)

    return {
        "open": lambda: cf.open("software", **options),
        "find": lambda: engine.find_key(label="k"),
        "certificates": ec.certificates,
        "destroy": lambda: other.generate_key(cf.AES(128), persistent=True).destroy(),
        "decrypt": lambda: rsa.decrypt(ciphertext),
        "exchange": lambda: [key.exchange(key.public_key()) for key in (ec, x25519)],
        "unwrap": lambda: aes.unwrap(blob, ec.spec),
        "load": lambda: load_key(pem),
        "import": lambda: engine.import_key(encrypted, password="pw"),
    }


# A signal between opening a file and entering its `with` leaves the file for Python to close.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_at_every_step_of_a_call(calls):
    failures = {}
    for name, call in calls.items():
        call()  # so that no import is interrupted
        step = 1
        try:
            while interrupted(call, step):
                step += 1 + step // 100
        except (cf.Error, AssertionError) as error:
            failures[name] = str(error)
        assert step > 1 or name in failures
    gc.collect()
    assert not failures
