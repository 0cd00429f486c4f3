"""The engines whose AES is the standard one refuse `Opaque`."""

import pytest

import cryptoframe as cf


@pytest.mark.parametrize("engine", ["software", "softhsm", "mau"], indirect=True)
def test_other_engines_refuse_it(engine):
    assert not engine.supports(cf.AES(256), cf.Opaque())
    assert not engine.supports(cf.AES(256), cf.Opaque(), operation="decrypt")
    assert not engine.billed


def test_the_refusal_names_what_would_work(software):
    with pytest.raises(cf.Unsupported, match=r"Opaque.*would work: GCM"):
        software.generate_key(cf.AES(256)).encrypt(b"m", cf.Opaque(aad=b"a"))


def test_it_is_a_value_with_bytes_for_aad():
    assert cf.Opaque(bytearray(b"a")) == cf.Opaque(aad=b"a") != cf.Opaque()
    with pytest.raises(TypeError):
        cf.Opaque("text")
