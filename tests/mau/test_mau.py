from concurrent.futures import ThreadPoolExecutor

import gmpy2
import pytest

import cryptoframe as cf
from engines._common import host_keys
from engines.mau import _rsa


@pytest.fixture
def mau():
    with cf.open("mau", device="t1", allow_weak=True) as engine:
        yield engine


@pytest.mark.parametrize(
    "spec", [cf.RSA(2112), cf.DSA(2048), cf.EC("P-256"), cf.DH("ffdhe2048"), cf.AES(128)], ids=str
)
def test_declines_what_the_t1_cannot_do(mau, spec):
    assert not mau.supports(spec)
    with pytest.raises(cf.Unsupported, match="RSA up to 2048 bits and DSA up to 1024"):
        mau.generate_key(spec)
    assert mau.stats() == []


def test_an_unknown_device_is_refused():
    with pytest.raises(cf.InvalidInput, match="no device 't9'; there is t1"):
        cf.open("mau:device=t9")


def test_a_faulty_crt_half_is_never_released(mau, monkeypatch):
    key, faults = mau.generate_key(cf.RSA(1024)), iter([1, 0])
    monkeypatch.setattr(_rsa, "powmod_sec", lambda *args: gmpy2.powmod_sec(*args) + next(faults, 0))
    with pytest.raises(cf.EngineUnavailable, match="withheld"):
        key.sign(b"message")
    key.public_key().verify(key.sign(b"message"), b"message")


def test_private_operations_are_blinded_halves_without_the_gil(mau, monkeypatch):
    key, calls = mau.generate_key(cf.RSA(1024)), []

    def watched(base, exponent, modulus):
        calls.append((base, modulus.bit_length(), gmpy2.get_context().allow_release_gil))
        return gmpy2.powmod_sec(base, exponent, modulus)

    monkeypatch.setattr(_rsa, "powmod_sec", watched)
    with ThreadPoolExecutor(1) as thread:
        first, second = thread.map(key.sign, [b"same"] * 2, [cf.PKCS1v15()] * 2)
    assert first == second
    assert len({base for base, *_ in calls}) == 4
    assert {call[1:] for call in calls} == {(512, True)}
    assert not gmpy2.get_context().allow_release_gil


def test_dsa_parameters_under_which_signing_would_never_end_are_refused(mau):
    p, q, _ = host_keys.dsa_parameters(1024)
    with pytest.raises(cf.InvalidInput, match="inconsistent"):
        mau.import_key(host_keys.dsa_public_key(p, q, 2, 4))
