"""docs/guide/key-lifecycle.md, run as written, and its result as other tools see it."""

import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

from support.programs import ROOT, openssl, run
from support.tokens import module, pkcs11_tool


def objects_on(folder, label, pin):
    """Return the text that pkcs11-tool shows for each object, by its kind and label.

    Only its later versions show CKA_SIGN_RECOVER, which is a form of signing.
    """
    environment = {"SOFTHSM2_CONF": str(folder / "hsm/softhsm2.conf")}
    token = SimpleNamespace(
        module=module("softhsm2"), label=label, pin=pin, environment=environment
    )
    found = re.split(r"^(?=\S)", pkcs11_tool(token, "--list-objects").stdout, flags=re.MULTILINE)
    return {
        (text.split()[0], name[1]): " ".join(text.split()).replace(", signRecover", "")
        for text in found
        if (name := re.search(r"label: +(.*)", text))
    }


def test_the_page_goes_from_no_token_to_a_rotated_key(tmp_path):
    (folder := tmp_path / "a & b%41").mkdir()
    page = (ROOT / "docs/guide/key-lifecycle.md").read_text()
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    script += "cryptoframe certificate export --label api-v2 -o stored.pem"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shown = run(
        "bash", "-eo", "pipefail", "-c", script, cwd=folder, env={"PATH": path}, timeout=280
    )
    assert "web.pem: OK" in shown.stdout
    assert shown.stdout.count("\n0 findings among") == 2
    openssl("verify", "-x509_strict", "-CAfile", "ca.pem", "stored.pem", cwd=folder)
    files = {name: (folder / f"{name}.pem").read_text() for name in ("stored", "api-v2", "ca")}
    assert files["stored"] == files["api-v2"] + files["ca"]

    dev = objects_on(folder, "dev", (folder / "hsm/pin").read_text().strip())
    assert {label for kind, label in dev if kind == "Private"} == {
        "ca",
        "web",
        "api-v1",
        "api-v2",
        "api-v3",
    }
    assert {("Certificate", label) for label in ("ca", "web", "api-v2")} <= dev.keys()
    assert "Usage: sign Access: sensitive, always sensitive, extractable" in dev["Private", "ca"]
    assert "Usage: sign Access: sensitive, always sensitive, never extr" in dev["Private", "web"]

    spare = objects_on(folder, "spare", "spare-pin-2")
    assert "Usage: wrap, unwrap Access: sensitive, extractable" in spare["Secret", "backup"]
    assert "Usage: sign Access: sensitive, extractable" in spare["Private", "ca"]
    point = re.search(r"EC_POINT: \w+", dev["Public", "ca"])[0]
    assert point in spare["Public", "ca"]
    assert "CN=Example CA" in spare["Certificate", "ca"]
