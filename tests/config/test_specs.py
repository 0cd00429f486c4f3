"""Specs and URIs as people mistype them."""

import pytest

import cryptoframe as cf
from cryptoframe._config import specs


@pytest.mark.parametrize("separator", [",", ", ", " ", ":", "&", "|", "\n", "+", "/", ".", "\\"])
@pytest.mark.parametrize("name", ["password", "PASSWORD", "passwd", "password-source", "pin-value"])
def test_a_secret_after_a_wrong_separator_is_refused_and_not_shown(tmp_path, separator, name):
    with pytest.raises(cf.InvalidInput, match="joined by") as failure:
        cf.open(f"software:dir={tmp_path}/keys{separator}{name}=hunter2")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    "spec",
    [
        "software:dir=keys,allow-weak=true",
        "pkcs11:?module-name=softhsm2&pin-value=hunter2,token=prod",
        "pkcs11:?pin-value=hunter2 module-name=softhsm2",
        "pkcs11:token=prod?pin-value=hunter2%",
        "pkcs11:?module-path=/lib/module.sopin-value=hunter2",
        "pkcs11:?module-path=/lib/module.so%26pin-value%3Dhunter2",
        "pkcs11:token=pr%zzod?pin-value=hunter2",
        "pkcs11:token=prod;x-vendor=1?pin-value=hunter2",
        "pkcs11:token=prod?modul-name=softhsm2&pin-value=hunter2",
        "metaslot:engines=software:dir=keys,password=hunter2",
        pytest.param("software:dir=" + "hunter2" * 10_000, id="long"),
    ],
)
def test_a_malformed_spec_is_refused_before_anything_is_opened(spec):
    with pytest.raises(cf.InvalidInput) as failure:
        cf.open(spec)
    assert "hunter2" not in str(failure.value)


def test_values_may_hold_what_rfc_7512_allows():
    parsed = specs.parse("PKCS11:Token=CN=a,O=b;ID=%01%ff?init-args=flags=a,b passwordRequired=1")
    assert parsed.name == "pkcs11"
    assert parsed.options == {
        "token": "CN=a,O=b",
        "id": "\x01\udcff",
        "init_args": "flags=a,b passwordRequired=1",
    }
    assert specs.parse("software:dir=a,password%3Db").options == {"dir": "a,password=b"}


def test_another_programs_query_attributes_are_ignored(softhsm):
    spec = softhsm.spec.replace("?", "?vendor-hint=1&") + "&x-other=2"
    with cf.open(spec.replace("pkcs11:token", "PKCS11:TOKEN")) as engine:
        assert engine.name.startswith("pkcs11:token=test")
