import pytest

from support.programs import openssl
from support.served import PIN, serve

KEYS = {
    "rsa": ["rsa:2048"],
    **{f"p{bits}": ["ec", "-pkeyopt", f"ec_paramgen_curve:P-{bits}"] for bits in (256, 384, 521)},
}


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """NAME.key, NAME.pub and NAME.crt for each of KEYS, by OpenSSL, and a file with the PIN."""
    folder = tmp_path_factory.mktemp("keys")
    for name, kind in KEYS.items():
        outputs = "-keyout", f"{name}.key", "-out", f"{name}.crt"
        subject = "-subj", "/CN=localhost"
        openssl("req", "-x509", "-nodes", "-newkey", *kind, *outputs, *subject, cwd=folder)
        openssl("pkey", "-in", f"{name}.key", "-pubout", "-out", f"{name}.pub", cwd=folder)
    (folder / "pin").write_text(f"{PIN}\n")
    return folder


@pytest.fixture(scope="session")
def served(files):
    """Every key and certificate on software, behind the PIN."""
    keys = [f"--key={files / name}.key" for name in KEYS]
    certificates = [f"--cert={files / name}.crt" for name in KEYS]
    options = "--engine", "software", "--allow-weak", "--token-pin-file", files / "pin"
    with serve(*options, *keys, *certificates) as server:
        yield server
