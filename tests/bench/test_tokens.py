"""Existing keys, and tokens other than SoftHSM."""

import json

import pytest

import cryptoframe as cf
from cryptoframe_engines.bench._cases import INIT_PER_OP, Case
from cryptoframe_engines.bench._workloads import Workload, stored_key
from support.tokens import stored_objects


def summary(rows):
    return [(row["algorithm"], row["operation"], row["status"], row["checked_by"]) for row in rows]


def test_a_label_times_that_key_for_what_it_may_do(bench, softhsm, token):
    token.generate_key(cf.EC("P-384"), label="ca", persistent=True, usage={"sign"})
    before = stored_objects(softhsm)
    result = bench("--label", "ca", "--engine", softhsm.spec, "--engine", "software", "--json", "-")
    assert summary(json.loads(result.stdout)["results"]) == [
        ("ecdsap384", operation, "ok", checker)
        for operation in ("sign", "verify")
        for checker in ("software", "pkcs11")
    ]
    assert "software has no key with the label 'ca'" in result.stderr
    assert stored_objects(softhsm) == before


def test_a_stored_secret_is_timed_and_never_read(rows, tmp_path):
    spec = f"software:dir={tmp_path}/keys;plain=true"
    with cf.open(spec) as store:
        store.generate_key(cf.HMACKey(512), label="mac", persistent=True, extractable=True)
    assert summary(rows("--label", "mac", "--engine", spec)) == [("hmac", "sign", "ok", None)]


def test_a_stored_aes_key_gets_fresh_nonces(software):
    case = Case("aes-128-gcm", "encrypt", INIT_PER_OP, 16)
    key = stored_key(software.generate_key(cf.AES(128)))
    with Workload(software, key, case).caller() as call:
        assert call() != call()


def test_a_label_that_does_not_fit_is_explained(bench, softhsm, token):
    token.generate_key(cf.Ed25519(), label="ca", persistent=True)
    on_token = "--engine", softhsm.spec
    assert "can do only ed25519" in bench("rsa", "--label", "ca", *on_token, status=1).stderr
    assert "no key with label 'cb'" in bench("--label", "cb", *on_token, status=1).stderr
    assert "no key on software has the label" in bench("--label", "ca", status=1).stderr


def test_a_tpm_is_timed_on_a_stored_key(rows, tpm):
    refused, _ = rows("rsa2048", "--engine", tpm.spec)
    assert refused["status"] == "unsupported"
    assert "--label" in refused["reason"]
    with cf.open(tpm.spec) as engine:
        assert engine.keys() == []
        engine.generate_key(cf.RSA(2048), label="device", persistent=True)
    found = rows("rsa", "--engine", tpm.spec, "--label", "device", "--threads", "2")
    assert summary(found) == [("rsa2048", each, "ok", "software") for each in ("sign", "verify")]


@pytest.mark.conda
def test_current_nss_is_timed_and_checked(rows, current_nss):
    found = rows("ed25519", "ml-dsa-65", "ml-kem-768", "--engine", current_nss)
    assert [row[2:] for row in summary(found)] == [("ok", "software")] * 8
