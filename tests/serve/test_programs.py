"""OpenSC, GnuTLS and OpenSSL as clients, each checked by OpenSSL with the key's file."""

import hashlib
import re

import pytest

from support.conda import prefix
from support.programs import openssl, run
from support.served import PIN, serve
from support.tokens import module

MESSAGE = b"a message that pkcs11-tool sends in several parts\n" * 100
PSS = "-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:digest"


@pytest.fixture
def tool(served, tmp_path):
    def tool(*arguments, pin=PIN, **options):
        login = ("--login", "--pin", pin) if pin else ()
        command = "pkcs11-tool", "--module", module("p11-kit-client"), *login, *arguments
        return run(*command, env=served.environment, cwd=tmp_path, **options)

    (tmp_path / "message").write_bytes(MESSAGE)
    (tmp_path / "digest").write_bytes(hashlib.sha256(MESSAGE).digest())
    return tool


def p11tool(server, *arguments):
    return run(
        "p11tool", "--provider", module("p11-kit-client"), *arguments, env=server.environment
    )


def key_id(files, name):
    text = openssl("x509", "-in", files / f"{name}.crt", "-noout", "-ext", "subjectKeyIdentifier")
    return text.split()[-1].decode().replace(":", "")


def assert_signed(files, name, signature, *options):
    verify = "-verify", files / f"{name}.pub", "-signature", signature
    assert openssl("dgst", "-sha256", *options, *verify, input=MESSAGE) == b"Verified OK\n"


def test_pkcs11_tool_lists_the_token(tool, files):
    listing = tool("--list-slots", "--list-mechanisms", "--list-objects").stdout
    assert "login required, rng, token initialized, PIN initialized, readonly" in listing
    assert "RSA-PKCS-OAEP, keySize={2048,2048}, decrypt\n" in listing
    assert "ECDSA, keySize={256,521}, sign, verify" in listing
    for kind in ("Private Key", "Public Key", "Certificate"):
        assert listing.count(f"{kind} Object") == 4
    for name in ("rsa", "p256", "p384", "p521"):
        assert len(re.findall(f"ID: +{key_id(files, name)}", listing, re.IGNORECASE)) == 3


def test_private_keys_are_hidden_until_login(tool):
    listing = tool("--list-objects", pin=None).stdout
    assert "Public Key Object" in listing
    assert "Private Key Object" not in listing


@pytest.mark.parametrize(
    ("name", "input", "mechanism", "options"),
    [
        ("rsa", "message", ["SHA256-RSA-PKCS"], ()),
        ("rsa", "digest", ["RSA-PKCS-PSS", "--hash-algorithm=SHA256", "--mgf=MGF1-SHA256"], PSS),
        *(
            (f"p{n}", "digest", ["ECDSA", "--signature-format=openssl"], ())
            for n in (256, 384, 521)
        ),
    ],
)
def test_pkcs11_tool_signs_and_verifies(tool, files, tmp_path, name, input, mechanism, options):
    common = "--id", key_id(files, name), "--input-file", input, "--mechanism", *mechanism
    tool("--sign", *common, "--output-file", "signature")
    assert_signed(files, name, tmp_path / "signature", *options)

    verify = "--verify", *common, "--signature-file", "theirs"
    for message, verdict in (MESSAGE, "is valid"), (b"other", "Invalid sig|CKR_SIGNATURE_INVALID"):
        theirs = openssl("dgst", "-sha256", *options, "-sign", files / f"{name}.key", input=message)
        (tmp_path / "theirs").write_bytes(theirs)
        result = tool(*verify, check=False)
        assert re.search(verdict, result.stdout + result.stderr)


def test_pkcs11_tool_decrypts(tool, files, tmp_path):
    oaep = "-pkeyopt", "rsa_padding_mode:oaep", "-pkeyopt", "rsa_oaep_md:sha256"
    key = "-pubin", "-inkey", files / "rsa.pub"
    (tmp_path / "in").write_bytes(openssl("pkeyutl", "-encrypt", *key, *oaep, input=b"secret"))
    mechanism = "--mechanism=RSA-PKCS-OAEP", "--hash-algorithm=SHA256", "--mgf=MGF1-SHA256"
    tool("--decrypt", "--id", key_id(files, "rsa"), *mechanism, "-i", "in", "-o", "out")
    assert (tmp_path / "out").read_bytes() == b"secret"


def test_pkcs11_tool_gets_random_bytes(tool):
    first, second = (tool("--generate-random", 64, text=False).stdout for _ in range(2))
    assert len(first) == len(second) == 64
    assert first != second


@pytest.mark.parametrize(
    "arguments",
    [
        ["--delete-object", "--type=privkey", "--label=rsa"],
        ["--write-object=message", "--type=data"],
        ["--change-pin", "--new-pin=another"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_nothing_can_be_written(tool, arguments):
    assert "CKR_TOKEN_WRITE_PROTECTED" in tool(*arguments, check=False).stderr


@pytest.mark.conda
def test_a_current_client_signs_with_ed25519(tmp_path):
    key, message, signature = (tmp_path / name for name in ("ed.key", "message", "signature"))
    openssl("genpkey", "-algorithm", "ed25519", "-out", key)
    message.write_bytes(b"message")
    client = prefix("p11-kit=0.26.5") / "lib/pkcs11/p11-kit-client.so"
    signing = "--sign", "--mechanism", "0x8001001c", "-i", message, "-o", signature
    with serve("--key", key) as server:
        run("pkcs11-tool", "--module", client, *signing, env=server.environment)
    expected = openssl("pkeyutl", "-sign", "-rawin", "-inkey", key, "-in", message)
    assert signature.read_bytes() == expected


def test_pkcs11_tool_digests(tool):
    digest = tool("--hash", "--mechanism", "SHA256", "--input-file", "message", text=False).stdout
    assert digest == hashlib.sha256(MESSAGE).digest()


def test_p11tool_lists_and_exports(served, files, tmp_path):
    listing = p11tool(served, "--login", "--list-all").stdout
    assert len(re.findall(r"URL: pkcs11:.*token=cryptoframe;", listing)) == 12
    exported = p11tool(served, "--export", "pkcs11:object=p384;type=cert").stdout
    assert exported.strip() == (files / "p384.crt").read_text().strip()
    p11tool(
        served, "--export-pubkey", "pkcs11:object=rsa;type=public", "--outfile", tmp_path / "key"
    )
    assert (tmp_path / "key").read_text().strip() == (files / "rsa.pub").read_text().strip()


@pytest.mark.parametrize(
    "arguments", [["rsa"], ["rsa", "--sign-params=RSA-PSS"], ["p256"], ["p521"]]
)
def test_p11tool_signs_and_verifies(served, arguments):
    name, *options = arguments
    said = p11tool(served, "--login", "--test-sign", *options, f"pkcs11:object={name}").stderr
    assert "Verifying against public key in the token... ok" in said


def libp11_sign(server, uri, signature, *options):
    engine = "-engine", "pkcs11", "-keyform", "engine", "-sign", uri, "-out", signature
    openssl("dgst", "-sha256", *engine, *options, input=MESSAGE, env=server.environment)


@pytest.mark.parametrize(
    ("name", "options"), [("rsa", ()), ("rsa", PSS), ("p256", ()), ("p384", ())]
)
def test_openssl_signs_through_libp11(served, files, tmp_path, name, options):
    libp11_sign(served, f"pkcs11:object={name};pin-value={PIN}", tmp_path / "signature", *options)
    assert_signed(files, name, tmp_path / "signature", *options)


def test_the_keys_that_a_token_holds_are_served(softhsm, token, files, tmp_path):
    for name in ("rsa", "p256"):
        token.import_key((files / f"{name}.key").read_bytes(), label=name, persistent=True)
    with serve("--only", "rsa", env={"CRYPTOFRAME_ENGINE": softhsm.spec}) as server:
        assert set(re.findall("Label: (.*)", p11tool(server, "--list-all").stdout)) == {"rsa"}
        libp11_sign(server, "pkcs11:object=rsa", tmp_path / "signature", *PSS)
        assert_signed(files, "rsa", tmp_path / "signature", *PSS)
        stats = server.stats()
        assert [(row["engine"], row["count"]) for row in stats["stats"]] == [(token.name, 1)]
        assert softhsm.pin not in f"{stats}{server.log.read_text()}"
