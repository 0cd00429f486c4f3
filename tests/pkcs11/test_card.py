"""OpenSC's real module, on an emulated card."""

from support.programs import run
from support.tokens import pkcs11_tool, stored_objects


def test_the_emulated_card_serves_opensc_s_own_tool(card, tmp_path):
    message, signature, public, certificate = (tmp_path / name for name in "mspc")
    message.write_bytes(b"message")
    for id, kind, mechanism in (
        ("01", "rsa:2048", "SHA256-RSA-PKCS"),
        ("02", "EC:prime256v1", "ECDSA-SHA256"),
    ):
        pkcs11_tool(card, "--keypairgen", "--key-type", kind, "--id", id)
        files = "-i", message, "-o", signature, "--signature-format", "openssl"
        pkcs11_tool(card, "--sign", "--id", id, "-m", mechanism, *files)
        pkcs11_tool(card, "--read-object", "--type", "pubkey", "--id", id, "-o", public)
        run("openssl", "dgst", "-verify", public, "-signature", signature, message)
    keys = stored_objects(card)
    new_key = "-newkey", "rsa:1024", "-nodes", "-keyout", tmp_path / "key"
    run(
        "openssl",
        "req",
        "-x509",
        *new_key,
        "-subj",
        "/CN=a",
        "-outform",
        "DER",
        "-out",
        certificate,
    )
    pkcs11_tool(card, "--write-object", certificate, "--type", "cert", "--id", "03")
    assert any("Certificate" in line for line in stored_objects(card))
    pkcs11_tool(card, "--delete-object", "--type", "cert", "--id", "03")
    assert stored_objects(card) == keys
