"""docs/guide/recipes.md: its Python makes the files, and its commands check them."""

import os
import sys
import tempfile
from pathlib import Path

from support.programs import ROOT, python, run
from support.tokens import add_token
from test_docs import blocks

PAGE = ROOT / "docs/guide/recipes.md"

SIGN_A_PDF = """
import io
from pyhanko.pdf_utils import generic, writer

blank, source = writer.PdfFileWriter(), io.BytesIO()
blank.insert_page(writer.PageObject(blank.add_object(generic.StreamObject({}, b"")), (0, 0, 9, 9)))
blank.write(source)
with open("signed.pdf", "w+b") as target:
    sign_pdf(source, target)
"""
STOP_SERVERS = "trap 'kill $server $SSH_AGENT_PID 2>/dev/null || true; gpgconf -K all' EXIT\n"


def code(language):
    return "\n".join(blocks(PAGE, language))


def test_other_tools_accept_what_the_recipes_make(softhsm, tmp_path):
    (tmp_path / "pin.txt").write_text(add_token(softhsm, "prod").pin)
    python(code("python") + SIGN_A_PDF, cwd=tmp_path)
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "LC_ALL": "C",
        "SSH_AGENT_PID": "",  # so that a failure does not stop the developer's own agent
        "SSH_ASKPASS_REQUIRE": "never",
    }
    script = STOP_SERVERS + code("bash")
    with tempfile.TemporaryDirectory() as short:  # pytest's folders are too long for gpg's sockets
        environment |= {"TMPDIR": short, "GNUPGHOME": short}
        result = run("bash", "-ec", script, cwd=tmp_path, env=environment, start_new_session=True)
    for verdict in (
        "CMS Verification successful",
        "Response verify OK",
        "signer.pem: good",
        "SignedInfo References (ok/all): 1/1",
        "Signature is Valid",
        "Zone is verified and complete",
        "Signing CA: RSA",
        'Good "git" signature for signer@example.com',
        'gpgv: Good signature from "Signer"',
        "Signature verification: ok",
        "signer, PrivateKeyEntry",
        "jar verified",
    ):
        assert verdict in result.stdout + result.stderr
