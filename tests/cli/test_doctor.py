"""`doctor`, on real tokens and on one that miscalculates."""

import json

import pytest

import cryptoframe as cf
from cryptoframe._config import registry
from cryptoframe_engines.software import SoftwareProvider
from support.tokens import stored_objects


def checks(report, status):
    return [finding["check"] for finding in report["findings"] if finding["status"] == status]


def test_it_tries_a_token_and_leaves_nothing_on_it(cryptoframe, softhsm):
    report = cryptoframe("doctor", "--engine", softhsm.spec, "--json")
    others = [(f["status"], f["check"]) for f in report["findings"] if f["status"] != "ok"]
    assert others == [("unsupported", "rsa2048 decrypt OAEP sha256")]
    assert {"x25519 exchange", "ed448 sign EdDSA", "aes256 sign CMAC"} < set(checks(report, "ok"))
    assert "ml-dsa-65" in report["unsupported_key_types"]
    assert report["pkcs11"]["library"]["manufacturer"] == "SoftHSM"
    assert report["versions"].keys() > {"cryptoframe", "python", "python-pkcs11"}
    assert softhsm.pin not in json.dumps(report)
    assert stored_objects(softhsm) == []


def test_a_token_without_temporary_keys_needs_a_key_or_permission(cryptoframe, tpm, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", tpm.spec + "&allow-mechanisms=ec")
    report = cryptoframe("doctor", "--json")
    assert (report["tried"], checks(report, "warning")) == (0, ["overall"])
    assert "p256" in checks(report, "untried")

    report = cryptoframe("doctor", "--scratch-keys", "--json")
    assert "p256 sign ECDSA sha256" in checks(report, "ok")
    assert stored_objects(tpm) == []

    cryptoframe("generate", "p256", "--label", "mine", "--usage", "sign")
    report = cryptoframe("doctor", "--label", "mine", "--json")
    assert "existing p256 sign ECDSA sha256" in checks(report, "ok")
    assert len(stored_objects(tpm)) == 2
    cryptoframe("doctor", "--label", "missing", status=1)


def test_it_passes_on_an_opensc_card_and_leaves_nothing_there(cryptoframe, card, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", card.spec + "&allow-mechanisms=ec")
    cryptoframe("generate", "p256", "--label", "mine")
    assert checks(cryptoframe("doctor", "--json"), "warning") == ["overall"]
    report = cryptoframe("doctor", "--label", "mine", "--scratch-keys", "--json")
    assert {"existing p256 sign ECDSA sha256", "p256 sign ECDSA sha256"} < set(checks(report, "ok"))
    assert len(card.chip.keys) == 1


@pytest.mark.conda
def test_post_quantum_keys_on_current_nss(cryptoframe, current_nss):
    spec = current_nss + "&deny-mechanisms=rsa,dsa,dh"
    report = cryptoframe("doctor", "--engine", spec, "--json")
    expected = {"ml-dsa-87 sign PureMLDSA", "ml-kem-768 decapsulate", "ed25519 sign EdDSA"}
    assert expected < set(checks(report, "ok"))
    assert checks(report, "untried") == []


def test_it_says_what_to_fix(cryptoframe, softhsm):
    for spec, advice in (
        ("pkcs11:token=tset?module-name=softhsm2", "the module has pkcs11:token=test"),
        ("pkcs11:?module-path=/no/module.so", "there is no module at"),
        ("pkcs11", "cryptoframe token dev"),
        (softhsm.spec + "0", "locks after a few"),
    ):
        shown = cryptoframe("doctor", "--engine", spec, status=1).out
        assert advice in shown
        assert softhsm.pin not in shown


@pytest.mark.parametrize(
    ("spec", "method", "check"),
    [
        (cf.Ed25519(), "sign", "ed25519 sign"),
        (cf.X25519(), "exchange", "x25519 exchange"),
        (cf.MLKEM(768), "decapsulate", "ml-kem-768 decapsulate"),
    ],
)
def test_a_wrong_result_fails(cryptoframe, monkeypatch, spec, method, check):
    class Miscalculating(SoftwareProvider):
        def check(self, request):
            if request.spec != spec:
                raise cf.Unsupported("no")

        def generate_key(self, spec, options):
            key = super().generate_key(spec, options)
            setattr(key, method, lambda *_: b"\1" * 32)
            return key

    monkeypatch.setattr(registry, "_registered", {"faulty": Miscalculating})
    assert f"failed      {check}" in cryptoframe("doctor", "--engine", "faulty", status=1).out
