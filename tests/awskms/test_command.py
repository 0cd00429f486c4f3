"""What the command says of an account, with a key that can only be used opaquely."""

import json
import signal

import pytest

import cryptoframe as cf
import cryptoframe_cli as cli


@pytest.fixture
def cryptoframe(kms, capsys, monkeypatch):
    """Runs a command in this process, and returns its JSON."""

    def run(*arguments, status=0, engine=kms.name):
        exited = cli.main([*arguments, "--json", "--engine", engine])
        report = json.loads(capsys.readouterr().out)
        assert exited == status, report
        return report

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    kms.generate_key(cf.AES(256), label="data", persistent=True)
    return run


def test_ping_doctor_and_audit_accept_a_healthy_account(cryptoframe, kms):
    kms.generate_key(cf.AES(256), label="destroyed", persistent=True).destroy()
    assert cryptoframe("ping")["up"]
    assert cryptoframe("ping", "--label", "data")["up"]
    assert cryptoframe("doctor", "--label", "data")["tried"] == 1
    assert [key["label"] for key in cryptoframe("audit")["no_backup_route"]] == ["data"]
    assert len(kms.keys()) == 1


def test_doctor_knows_that_there_are_aes256_keys_and_tries_one(cryptoframe, kms):
    spec = f"{kms.name};allow_mechanisms=opaque"
    report = cryptoframe("doctor", "--scratch-keys", engine=spec)
    passed = [each["check"] for each in report["findings"] if each["status"] == "ok"]
    assert "aes256 encrypt Opaque" in passed
    assert {"aes128", "aes256"} & set(report["unsupported_key_types"]) == {"aes128"}
    assert len(kms.keys()) == 1


def test_an_account_whose_keys_may_not_be_described_does_not_look_empty(
    cryptoframe, proxy, account, kms, capsys, tmp_path
):
    [key_id] = (each["KeyId"] for each in account.list_keys()["Keys"])
    proxy.fail("DescribeKey", "AccessDeniedException")
    [finding] = cryptoframe("audit", status=3)["findings"]
    assert (finding["check"], finding["label"]) == ("unknown-key", key_id)
    assert "kms:DescribeKey" in finding["problem"]
    assert list(cryptoframe("list", "keys")["left_out"]) == [key_id]
    cryptoframe("copy", "--all", "--to", f"software:dir={tmp_path};plain=true", status=3)
    cli.main(["list", "keys", "--engine", kms.name])
    assert capsys.readouterr().out.startswith(f"The key '{key_id}' cannot be read")
