"""Signing and encrypting files."""

import filecmp
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import mldsa

from support.programs import openssl, python, run
from support.tokens import wait_until

PSS = "-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:digest"
COMMAND = sys.executable, "-m", "cryptoframe_cli"


@pytest.fixture(autouse=True)
def file(cryptoframe):
    Path("file").write_bytes(os.urandom(600_000))
    return Path("file")


def import_new(cryptoframe, *algorithm):
    openssl("genpkey", "-algorithm", *algorithm, "-out", "key.pem")
    cryptoframe("import", "key.pem", "--label", "k")
    cryptoframe("public-key", "--label", "k", "-o", "public.pem")


@pytest.mark.parametrize(
    ("algorithm", "ours", "theirs"),
    [
        (["rsa"], [], ["-sha256", *PSS]),
        (["rsa"], ["--padding", "pkcs1v15", "--hash", "sha512"], ["-sha512"]),
        (["ec", "-pkeyopt", "group:P-384"], [], ["-sha384"]),
    ],
)
def test_signatures_go_both_ways_with_openssl_dgst(anywhere, file, algorithm, ours, theirs):
    import_new(anywhere, *algorithm)
    anywhere("sign", file, "--label", "k", *ours)
    checked = openssl("dgst", *theirs, "-verify", "public.pem", "-signature", "file.sig", file)
    assert checked == b"Verified OK\n"
    openssl("dgst", *theirs, "-sign", "key.pem", "-out", "file.sig", file)
    anywhere("verify", file, "--label", "k", *ours)
    longest_salt = [each.replace(":digest", ":max") for each in theirs]
    openssl("dgst", *longest_salt, "-sign", "key.pem", "-out", "file.sig", file)
    assert anywhere("verify", file, "--public-key", "public.pem", *ours, "--json")["valid"]
    file.write_bytes(file.read_bytes()[:-1])
    assert "NOT a signature" in anywhere("verify", file, "--label", "k", *ours, status=1).err


def test_ed25519_takes_whole_files_up_to_a_limit(cryptoframe, file):
    import_new(cryptoframe, "ed25519")
    piped = run(
        *COMMAND, "sign", "-", "--label", "k", "-o", "-", input=file.read_bytes(), text=False
    )
    assert piped.stdout == openssl("pkeyutl", "-sign", "-rawin", "-inkey", "key.pem", "-in", file)
    os.truncate(file, 1 << 32)
    assert "33,554,432 bytes" in cryptoframe("sign", file, "--label", "k", status=1).err


def test_ml_dsa_signs_any_size_under_a_context(cryptoframe, file):
    Path("seed").write_bytes(seed := os.urandom(32))
    cryptoframe("import", "seed", "--raw", "ML-DSA-44", "--label", "k")
    os.truncate(file, (1 << 25) + 1)
    cryptoframe("sign", file, "--label", "k", "--context", "release")
    theirs = mldsa.MLDSA44PrivateKey.from_seed_bytes(seed)
    theirs.public_key().verify(Path("file.sig").read_bytes(), file.read_bytes(), b"release")
    Path("file.sig").write_bytes(theirs.sign(file.read_bytes(), b"other"))
    cryptoframe("verify", file, "--label", "k", "--context", "other")
    assert "--context" in cryptoframe("verify", file, "--label", "k", status=1).err
    refused = cryptoframe("verify", file, "--label", "k", "--hash", "sha256", status=1)
    assert "leave out --hash" in refused.err


def test_an_aes_key_makes_openssls_cmac(anywhere, file):
    Path("value").write_bytes(value := os.urandom(16))
    anywhere("import", "value", "--raw", "AES128", "--label", "k", "--usage", "sign")
    mac = "mac", "-cipher", "aes-128-cbc", "-macopt", f"hexkey:{value.hex()}", "-binary"
    signed = anywhere("sign", file, "--label", "k", "--json")["signature"]
    assert signed == openssl(*mac, "-in", file, "CMAC").hex()
    assert "may not encrypt" in anywhere("encrypt", file, "--label", "k", status=1).err


@pytest.mark.parametrize("kind", ["X25519", "ML-KEM-1024", "SECP256K1"])
def test_encrypt_to_the_public_half_of_a_newer_kind(cryptoframe, file, kind):
    assert cryptoframe("generate", kind, "--label", "k", "--json")["key"]["type"] == kind.lower()
    cryptoframe("public-key", "--label", "k", "-o", "public.pem")
    cryptoframe("encrypt", file, "--public-key", "public.pem")
    cryptoframe("decrypt", "file.enc", "-o", "out")
    assert Path("out").read_bytes() == file.read_bytes()


def test_encrypt_to_a_public_key_and_decrypt_on_a_token(cryptoframe, softhsm, file, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", softhsm.spec)
    import_new(cryptoframe, "rsa")
    assert "--hash" in cryptoframe("encrypt", file, "--label", "k", status=1).err
    cryptoframe("encrypt", file, "--public-key", "public.pem", "--hash", "sha1")
    original = file.rename("original")
    cryptoframe("decrypt", "file.enc")
    assert file.read_bytes() == original.read_bytes()


def test_pipes_are_read_from_where_they_stand(cryptoframe, file):
    cryptoframe("generate", "aes128", "--label", "k")
    with file.open("rb", buffering=0) as opened:
        opened.seek(9)
        sealed = run(*COMMAND, "encrypt", "-", "--label", "k", "-o", "-", stdin=opened, text=False)
    run(*COMMAND, "decrypt", "-", "-o", "out", input=sealed.stdout, text=False)
    assert Path("out").read_bytes() == file.read_bytes()[9:]


def test_nothing_is_overwritten_unasked_and_the_input_never(cryptoframe, file):
    cryptoframe("generate", "p256", "--label", "k")
    content = file.read_bytes()
    for command, source in (("sign", file), ("encrypt", file), ("decrypt", "file.enc")):
        arguments = command, source, "--label", "k"
        if command != "decrypt":
            cryptoframe(*arguments)
        assert "add --force" in cryptoframe(*arguments, status=1).err
        assert "is the input" in cryptoframe(*arguments, "--force", "-o", source, status=1).err
        cryptoframe(*arguments, "--force")
    assert file.read_bytes() == content
    cryptoframe("decrypt", "file.enc", "-o", "-", status=2)


@pytest.mark.parametrize("death", [signal.SIGTERM, signal.SIGKILL])
def test_a_decryption_that_is_stopped_leaves_nothing(cryptoframe, file, death):
    file.write_bytes(bytes(3 << 20))  # so that some pieces are written before the input stalls
    cryptoframe("generate", "aes256", "--label", "k")
    cryptoframe("encrypt", file, "--label", "k")
    before, command = set(Path().iterdir()), [*COMMAND, "decrypt", "-", "-o", "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdin.write(Path("file.enc").read_bytes()[:-100])
        process.stdin.flush()
        open_files = Path(f"/proc/{process.pid}/fd")
        wait_until(lambda: any(fd.is_file() and fd.stat().st_size for fd in open_files.iterdir()))
        process.send_signal(death)
        process.stdin.close()
        assert process.wait() == (130 if death == signal.SIGTERM else -death)
    assert set(Path().iterdir()) == before


def test_a_large_file_takes_little_memory(cryptoframe, file, scale):
    def peak_megabytes(*arguments):
        # Through a small process, as a child's peak starts from its parent's size.
        source = """
            import resource, subprocess, sys
            subprocess.run(sys.argv[1:], check=True)
            print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
        """
        kilobytes = python(source, *COMMAND, *arguments).stdout.split()[-1]
        print(arguments[0], megabytes := int(kilobytes) * 1024 / 1e6, "MB")
        return megabytes

    cryptoframe("generate", "p256", "--label", "k")
    os.truncate(file, scale(200_000_000, 1 << 32))
    try:
        for command in ("sign", "verify", "encrypt"):
            assert peak_megabytes(command, file, "--label", "k") < 150
        assert peak_megabytes("decrypt", "file.enc", "-o", "out") < 150
        assert filecmp.cmp(file, "out", shallow=False)
    finally:
        for name in ("file.enc", "out"):
            Path(name).unlink(missing_ok=True)
