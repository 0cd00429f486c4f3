"""The command's checks of health, on a key that can only be used opaquely."""

import json
import signal

import cryptoframe as cf
import cryptoframe_cli as cli


def test_ping_doctor_and_audit_accept_a_healthy_account(kms, proxy, capsys, monkeypatch):
    def cryptoframe(*arguments):
        status = cli.main([*arguments, "--json", "--engine", f"awskms:endpoint={proxy.endpoint}"])
        report = json.loads(capsys.readouterr().out)
        assert status == 0, report
        return report

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    kms.generate_key(cf.AES(256), label="data", persistent=True)
    assert cryptoframe("ping", "--label", "data")["up"]
    assert cryptoframe("doctor", "--label", "data")["tried"] == 1
    assert [key["label"] for key in cryptoframe("audit")["no_backup_route"]] == ["data"]
    assert len(kms.keys()) == 1
