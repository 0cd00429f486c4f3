import re
from dataclasses import replace
from urllib.parse import quote

import pytest

import cryptoframe as cf
from cryptoframe_engines._common import modules
from support.programs import run
from support.tokens import add_token


def test_no_token_is_ever_invented():
    for spec in ("pkcs11", "pkcs11:token=prod"):
        with pytest.raises(
            cf.InvalidInput, match=r"no token is configured.*module-path.*pin-source"
        ):
            cf.open(spec)


def test_uris_as_p11tool_prints_them(softhsm):
    label = "Pé/1; a=b?&%"
    add_token(softhsm, label)
    uris = run("p11tool", "--provider", softhsm.module, "--list-token-urls").stdout.split()
    names = set()
    for uri in uris:
        assert re.search("model=.*manufacturer=.*serial=.*token=", uri)
        with cf.open(f"{uri}?module-name=softhsm2&pin-value={softhsm.pin}") as engine:
            names.add(engine.name.partition(";")[0])
    assert names == {"pkcs11:token=test", f"pkcs11:token={quote(label, safe='')}"}


def test_every_way_to_name_the_module_and_the_token(softhsm):
    with cf.open(softhsm.spec) as engine:
        name, slot = (
            engine.name,
            engine._backend.provider._client.token.info.slot,
        )
    assert softhsm.pin not in name
    for spec, options in [
        (name, {"module": "softhsm2"}),
        ("pkcs11", {"module": softhsm.module, "token": "test"}),
        (f"pkcs11:slot-id={slot}", {"module": str(softhsm.module)}),
        (f"pkcs11:slot-id={slot:#x}?module-name=SoftHSM2", {}),
        (f"pkcs11:?module-path={softhsm.module.parent}&module-name=softhsm2", {}),
        ("pkcs11:library-manufacturer=SoftHSM;model=SoftHSM%20v2?module-name=softhsm2", {}),
    ]:
        with cf.open(spec, pin=softhsm.pin, **options) as engine:
            assert engine.name == name


def test_a_miss_lists_the_tokens_that_are_there(softhsm):
    add_token(softhsm, "other")
    with pytest.raises(cf.EngineUnavailable, match="no token matches token=tset") as failure:
        cf.open(replace(softhsm, label="tset").spec)
    assert {"test", "other"} == set(re.findall(r"pkcs11:token=(\w+);serial=", str(failure.value)))
    assert softhsm.pin not in str(failure.value)
    with pytest.raises(cf.InvalidInput, match="2 tokens match; name one of"):
        cf.open("pkcs11", module=softhsm.module, pin=softhsm.pin)


def test_two_tokens_of_one_label_have_different_names(softhsm):
    add_token(softhsm, "test")
    with pytest.raises(cf.InvalidInput) as failure:
        cf.open(softhsm.spec)
    uris = re.findall(r"pkcs11:token=test;serial=\w+", str(failure.value))
    options = {"module": softhsm.module, "pin": softhsm.pin}
    with cf.open(uris[0], **options) as first, cf.open(uris[1], **options) as second:
        assert first.name != second.name
        first.generate_key(cf.AES(128), label="mine", persistent=True)
        assert second.keys() == []


def test_a_label_padded_with_spaces_and_nuls(faulty):
    with cf.open(faulty("nul-padding")[0].spec) as engine:
        assert engine.name.startswith("pkcs11:token=test;")


def test_what_is_no_module_says_so(tmp_path):
    (tmp_path / "text.so").write_text("hello")
    for module, message in [
        (tmp_path / "missing.so", "there is no module at"),
        (tmp_path / "text.so", "is no PKCS#11 module"),
        (modules.find_module("nss3"), "is no PKCS#11 module"),
        ("nonesuch", "no module named nonesuch"),
    ]:
        with pytest.raises(cf.EngineUnavailable, match=message):
            cf.open("pkcs11", module=module)


@pytest.mark.parametrize(
    ("release", "command"),
    [
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "sudo apt-get install softhsm2"),
        ({"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "sudo dnf install softhsm"),
        ({"ID": "unheard-of"}, "your system's SoftHSM 2 package"),
    ],
)
def test_a_missing_softhsm_gives_the_install_command(monkeypatch, tmp_path, release, command):
    monkeypatch.setenv("CRYPTOFRAME_MODULE_PATH", str(tmp_path))
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: release)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(cf.EngineUnavailable, match=command):
        cf.open("pkcs11:token=any?module-name=softhsm2")


def test_a_module_that_needs_its_init_string(nss, faulty):
    with pytest.raises(cf.EngineUnavailable, match=r"C_Initialize returned CKR_.*init_args"):
        cf.open(faulty("needs-init-string")[0].spec)
    with cf.open(nss), pytest.raises(cf.InvalidInput, match="in use with other init_args"):
        cf.open(nss.replace("flags%3D", "flags%3DreadOnly"))
