"""Keys as openssl and ssh-keygen write them, and as people then save them."""

import shutil
import textwrap
from pathlib import Path

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

import cryptoframe as cf
from support.programs import openssl, run

PASSWORD = "pässword"


def ssh_keygen(*arguments):
    return run("ssh-keygen", *arguments, text=False).stdout


def as_openssh(key, password):
    copy = Path(shutil.copy(key, key.with_name("id_rsa")))
    ssh_keygen("-p", "-a", "1", "-N", password, "-f", copy)
    assert b"BEGIN OPENSSH" in copy.read_bytes()
    return copy.read_bytes()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    key = tmp_path_factory.mktemp("keys") / "key.pem"
    key.write_bytes(openssl("genrsa", "2048"))
    given, secret = ("-in", key), ("-passout", f"pass:{PASSWORD}")
    certificate = "req", "-x509", "-key", key, "-subj", "/CN=test"
    key.chmod(0o600)
    (chain := key.with_name("chain.pem")).write_bytes(openssl(*certificate))
    bundle = "pkcs12", "-export", "-in", chain
    with_key = *bundle, "-inkey", key
    return {
        "private-encrypted.p12": (p12 := openssl(*with_key, *secret)),
        "private-encrypted-legacy.p12": openssl(*with_key, *secret, "-legacy"),
        "private-empty-password.p12": openssl(*with_key, "-passout", "pass:"),
        "private-bags.pem": openssl("pkcs12", "-nodes", "-passin", secret[1], input=p12),
        "certificate.p12": openssl(*bundle, "-nokeys", *secret),
        "private-ssh.pem": as_openssh(key, ""),
        "private-encrypted-ssh.pem": as_openssh(key, PASSWORD),
        "public-ssh.pub": (line := ssh_keygen("-y", "-f", key)),
        "public-authorized.pub": b'# ssh-rsa AAAAold\nfrom="a b",no-pty ' + line,
        "public-rfc4716.pub": ssh_keygen("-e", "-f", key),
        "private.pem": key.read_bytes(),
        "private-pkcs1.pem": openssl("rsa", *given, "-traditional"),
        "private-text.pem": openssl("rsa", *given, "-text"),
        "private.der": openssl("pkey", *given, "-outform", "DER"),
        "private-encrypted.pem": openssl("pkcs8", *given, "-topk8", *secret),
        "private-encrypted.der": openssl("pkcs8", *given, "-topk8", *secret, "-outform", "DER"),
        "private-encrypted-pkcs1.pem": openssl("rsa", *given, "-traditional", "-aes128", *secret),
        "private-after-certificate.pem": openssl(*certificate) + key.read_bytes(),
        "public.pem": openssl("pkey", *given, "-pubout"),
        "public-pkcs1.pem": openssl("rsa", *given, "-RSAPublicKey_out"),
        "public.der": openssl("pkey", *given, "-pubout", "-outform", "DER"),
        "certificate.pem": openssl(*certificate, "-text"),
        "certificate-trusted.pem": openssl("x509", "-in", chain, "-addtrust", "serverAuth"),
        "certificate.der": openssl(*certificate, "-outform", "DER"),
    }


def public_der(key):
    return (key.public_key() if isinstance(key, cf.PrivateKey) else key).der()


def test_every_form_gives_the_same_key(software, files):
    for name, content in files.items():
        key = software.import_key(content, password=PASSWORD)
        assert isinstance(key, cf.PrivateKey) == name.startswith("private"), name
        assert public_der(key) == files["public.der"], name
    certificate = x509.load_der_x509_certificate(files["certificate.der"])
    assert software.import_key(certificate).der() == files["public.der"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", r"\n" if text[:6] == "-----B" else "\n").encode(),
        lambda text: text.strip().encode(),
        lambda text: text.replace("\n", " \t\n\n").encode(),
        lambda text: textwrap.indent(text, "\xa0   ").encode(),
        lambda text: f"Voilà:\n{text}\n-- \nsent from a phone\n".encode("latin-1"),
    ],
)
def test_saving_changes_nothing(software, files, save):
    texts = "private.pem private-encrypted-pkcs1.pem private-ssh.pem public.pem certificate.pem"
    for name in [*texts.split(), "public-ssh.pub", "public-rfc4716.pub"]:
        key = software.import_key(save(files[name].decode()), password=PASSWORD)
        assert public_der(key) == files["public.der"], name


def test_pem_that_a_shell_has_put_on_one_line(software, files):
    for name in ("private.pem", "private-encrypted.pem", "private-encrypted-pkcs1.pem"):
        key = software.import_key(b" ".join(files[name].split()), password=PASSWORD)
        assert public_der(key) == files["public.der"], name


def test_a_rare_openssh_cipher_gets_the_way_out(software, tmp_path):
    ssh_keygen(
        "-t", "ed25519", "-a", "1", "-Z", "aes128-ctr", "-N", PASSWORD, "-f", tmp_path / "id"
    )
    with pytest.raises(cf.Unsupported, match="ssh-keygen -p"):
        software.import_key((tmp_path / "id").read_bytes(), password=PASSWORD)


def test_a_line_end_after_a_binary_file(software, files):
    for name in ("public.der", "private-encrypted.p12"):
        key = software.import_key(files[name] + b"\r\n", password=PASSWORD)
        assert public_der(key) == files["public.der"]


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_other_openssh_keys_and_certificates(software, tmp_path, kind):
    ssh_keygen("-t", kind, "-N", "", "-f", key := tmp_path / "id")
    ssh_keygen("-s", key, "-I", "me", f"{key}.pub")
    forms = [software.import_key(path.read_bytes()) for path in tmp_path.iterdir()]
    assert (len(forms), len(set(map(public_der, forms)))) == (3, 1)


def test_ec_parameters_before_the_key(software):
    pem = openssl("ecparam", "-genkey", "-name", "secp384r1")
    assert pem.startswith(b"-----BEGIN EC PARAMETERS")
    assert software.import_key(pem).spec == cf.EC("P-384")


@pytest.mark.parametrize("form", [".pem", ".der", "-pkcs1.pem", ".p12", "-ssh.pem"])
def test_a_missing_or_wrong_password_says_so(software, files, form):
    with pytest.raises(cf.AuthenticationFailed, match="encrypted; pass its password"):
        software.import_key(files[f"private-encrypted{form}"])
    with pytest.raises(cf.AuthenticationFailed, match="wrong password"):
        software.import_key(files[f"private-encrypted{form}"], password=b"other")


def test_export_with_a_password(software, files):
    pem = software.import_key(files["private.pem"], extractable=True).export(password=PASSWORD)
    assert b"ENCRYPTED" in pem
    assert openssl("pkey", "-passin", f"pass:{PASSWORD}", input=pem) == files["private.pem"]


def test_what_cannot_be_read_says_why(software, files):
    pem = files["private.pem"]
    for content, message in (
        (b"", "empty"),
        (b"/path/to/key.pem", "not a private key, public key or certificate"),
        (pem[:500], "cut short"),
        (files["private-encrypted.p12"][:-9], "PKCS#12 file is damaged or cut short"),
        (files["public-ssh.pub"][:100], "OpenSSH public key is damaged"),
        (files["private-ssh.pem"][:200] + files["private-ssh.pem"][400:], "KEY is damaged"),
        (pem[:100] + pem[165:], "PRIVATE KEY is damaged"),
        (pem + openssl("genpkey", "-algorithm", "ed25519"), "has 2 private keys"),
        (openssl("ecparam", "-name", "prime256v1"), "only EC PARAMETERS"),
        (pem + bytes(1 << 20), "the limit is 1,048,576"),
    ):
        with pytest.raises(cf.InvalidInput, match=message):
            software.import_key(content)
    with pytest.raises(TypeError, match="encode it first"):
        software.import_key(pem.decode())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("genpkey", "-algorithm", "x448"), "X448"),
        (("ecparam", "-genkey", "-name", "brainpoolP256r1"), "brainpoolP256r1"),
        (("genpkey", "-algorithm", "DH", "-pkeyopt", "group:modp_2048"), "ffdhe2048"),
    ],
)
def test_a_kind_of_key_that_has_no_spec(software, command, message):
    with pytest.raises(cf.Unsupported, match=message):
        software.import_key(openssl(*command))


@given(st.data())
def test_a_damaged_file_raises_only_the_librarys_errors(files, data):
    content = bytearray(
        files[data.draw(st.sampled_from(["public.der", "certificate.der", "public-ssh.pub"]))]
    )
    content[data.draw(st.integers(0, 200))] ^= data.draw(st.integers(1, 255))
    try:
        key = cf.open().import_key(content)
    except (cf.InvalidInput, cf.Unsupported):
        return
    assert isinstance(key, cf.PublicKey)


def test_an_unreadable_cipher_is_not_blamed_on_the_password(software, files):
    options = "-traditional", "-aria128", "-passout", "pass:right"
    with pytest.raises(cf.Unsupported, match="openssl pkcs8"):
        software.import_key(openssl("rsa", *options, input=files["private.pem"]), password="right")
