"""Loading Intel's library, its calling conventions, and the engine's options."""

import ctypes
import re
from importlib.metadata import PackageNotFoundError
from itertools import product

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

import cryptoframe as cf
from cryptoframe_engines.multibuffer import _ec, _library, _pss
from cryptoframe_engines.multibuffer._library import Column
from support import crypto_mb
from support.crypto_mb import CURVES, ED25519_ORDER, key

C_TYPES = {"int": ctypes.c_int, "int64u": ctypes.c_uint64, "mbx_status": ctypes.c_uint32}


@pytest.fixture
def uncached(monkeypatch):
    monkeypatch.setattr(_library, "load", _library.load.__wrapped__)


def test_the_prototypes_are_those_of_intels_headers():
    def as_ctypes(declaration):
        return ctypes.c_void_p if {"*", "["} & set(declaration) else C_TYPES[declaration.split()[0]]

    text = "".join(header.read_text("utf-8") for header in crypto_mb.headers().glob("*.h"))
    for name, prototype in _library.PROTOTYPES.items():
        [(result, arguments)] = re.findall(rf"MBXAPI\(([^,]+), {name},\s*\(([^)]*)\)\)", text)
        declared = [as_ctypes(each) for each in arguments.split(",") if each != "void"]
        assert (as_ctypes(result), declared) == prototype


def test_intels_library_loads_and_judges_the_cpu_as_the_kernel_does():
    found = cf.available()["multibuffer"]
    assert found.usable == crypto_mb.RUNS_HERE
    if not found:
        assert "this CPU lacks AVX-512 IFMA" in found.reason
        with pytest.raises(cf.EngineUnavailable, match="this CPU lacks AVX-512 IFMA"):
            cf.open("multibuffer")


def test_the_library_and_its_version_are_named(engine):
    assert re.fullmatch(
        r"Intel crypto_mb ipp-crypto [\d.]+", " ".join(engine.device_info().values())
    )


def test_a_cpu_with_only_the_narrow_form_of_ifma_does_not_suit(stand_in):
    features = crypto_mb.setting("features", ctypes.c_uint64)
    suitable = features.value
    try:
        assert stand_in.suits_cpu()
        features.value = 1 << 40 | 0xFFFFF
        assert not stand_in.suits_cpu()
    finally:
        features.value = suitable


def not_installed(package):
    raise PackageNotFoundError(package)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("files", not_installed, r"not installed.*extra \[multibuffer\]"),
        ("_LIBRARY", "libcrypto_mb.so.99", r"libcrypto_mb.so.99 is not installed"),
        ("_LIBRARY", "METADATA", "does not load: .*invalid ELF header"),
        ("PROTOTYPES", {"mbx_absent": (None, [])}, "does not load: .*mbx_absent"),
        ("platform.machine", lambda: "aarch64", "x86-64 Linux only"),
    ],
)
def test_what_is_missing_is_named(uncached, monkeypatch, name, value, reason):
    monkeypatch.setattr(f"{_library.__name__}.{name}", value)
    assert re.search(reason, cf.available()["multibuffer"].reason)
    with pytest.raises(cf.EngineUnavailable, match=reason):
        cf.open("multibuffer")


def test_a_hash_that_the_systems_openssl_lacks_is_unsupported():
    with pytest.raises(cf.Unsupported, match="OpenSSL does not offer sha0"):
        _pss._hash("sha0")


@pytest.mark.parametrize("value", ["-1", "1001", "nan", "soon"])
def test_a_bad_gathering_time_is_refused(stand_in, value):
    with pytest.raises(cf.InvalidInput, match=r"gather.ms"):
        cf.open(f"multibuffer:gather_ms={value}")


@pytest.mark.parametrize("size", [32, 48, 66])
def test_r_and_s_go_to_der_and_back_whatever_their_first_bytes(size):
    starts = b"\0\0", b"\0\x7f", b"\0\x80", b"\1%", b"\x7f%", b"\x80%", b"\xff%"
    numbers = [start.ljust(size, b"b") for start in starts] + [(1).to_bytes(size)]
    pairs = list(product(numbers, repeat=2))
    expected = [encode_dss_signature(*map(int.from_bytes, pair)) for pair in pairs]
    assert _ec._to_der(bytearray().join(r + s for r, s in pairs), size) == expected
    assert [_ec._to_raw(der, size) for der in expected] == [r + s for r, s in pairs]


def test_the_library_is_as_lax_as_the_engine_assumes(library):
    """This holds the stand-in to the real library, wherever both run."""

    def one(content):
        return Column.repeated(content, 1)

    n, result = crypto_mb.key(cf.RSA(2048)).public_key().public_numbers().n, bytearray(256)
    numbers = one((n + 1).to_bytes(256)), one(result), one(n.to_bytes(256, "little"))
    assert library.call("mbx_rsa_public_mb8", 1, *numbers, 2048, None, None) == set()
    assert result == (1).to_bytes(256)
    assert library.call("mbx_rsa_public_mb8", 1, *numbers, 2040, None, None) == {0}

    order = key(CURVES[0]).curve.group_order
    cases = {(1, order + 1): set(), (1, 0): {0}, (0, 1): {0}, (order, 1): {0}}
    for (digest, nonce), failed in cases.items():
        secrets = (one(each.to_bytes(32, "little")) for each in (nonce, 5))
        arguments = one(bytearray(32)), one(bytearray(32)), one(digest.to_bytes(32)), *secrets
        assert library.call("mbx_nistp256_ecdsa_sign_mb8", 1, *arguments, None) == failed

    private = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32))
    signature, public = private.sign(b"m"), private.public_key().public_bytes_raw()
    s = (int.from_bytes(signature[32:], "little") + ED25519_ORDER).to_bytes(32, "little")
    arguments = one(signature), one(s), *Column.messages([b"m"]), one(public)
    assert library.call("mbx_ed25519_verify_mb8", 1, *arguments) == set()
