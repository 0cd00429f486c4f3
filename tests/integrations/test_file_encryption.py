"""Encrypted files, against a reader written from docs/guide/files.md and the C2SP specification."""

import hashlib
import hmac
import io
import json
import os
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives.asymmetric import ec, mlkem, padding, x25519
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import cryptoframe as cf
from support.samples import rsa_key

MAGIC, CHUNK, TAG = b"cryptoframe-file", 16384, 16
SECRET = bytes(range(32))
EC_KEY = ec.derive_private_key(int.from_bytes(SECRET), ec.SECP256R1())
X25519_KEY = x25519.X25519PrivateKey.from_private_bytes(SECRET)
KEM_KEY = mlkem.MLKEM768PrivateKey.from_seed_bytes(2 * SECRET)
CONTENT = hashlib.shake_128().digest(3 * CHUNK + 5)


def independently_decrypted(sealed):
    stream = io.BytesIO(sealed)
    assert stream.read(17) == MAGIC + b"\x01"
    [method] = stream.read(1)
    *_, recipient, wrapped = (stream.read(int.from_bytes(stream.read(n))) for n in (1, 1, 1, 2))
    header = sealed[: stream.tell()]
    if method == 1:
        data_key = AESGCM(SECRET).decrypt(wrapped[:12], wrapped[12:], MAGIC)
    elif method == 2:
        peer = ec.EllipticCurvePublicKey.from_encoded_point(EC_KEY.curve, wrapped[:65])
        ours = EC_KEY.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        assert recipient == hashlib.sha256(ours).digest()
        kdf = HKDF(hashes.SHA256(), 32, None, MAGIC + wrapped[:65] + recipient)
        data_key = keywrap.aes_key_unwrap(
            kdf.derive(EC_KEY.exchange(ec.ECDH(), peer)), wrapped[65:]
        )
    elif method in (8, 9):
        share, blob = wrapped[:-40], wrapped[-40:]
        if method == 8:
            secret = X25519_KEY.exchange(x25519.X25519PublicKey.from_public_bytes(share))
        else:
            secret = KEM_KEY.decapsulate(share)
        kdf = HKDF(hashes.SHA256(), 32, None, MAGIC + share + recipient)
        data_key = keywrap.aes_key_unwrap(kdf.derive(secret), blob)
    else:
        hash = {3: hashes.SHA1, 5: hashes.SHA256}[method]()
        data_key = rsa_key().decrypt(wrapped, padding.OAEP(padding.MGF1(hash), hash, None))
    salt, commitment = stream.read(24), stream.read(32)
    info = b"c2sp.org/chunked-encryption@v1+AEAD_AES_256_GCM\0" + salt + header
    derived = HKDFExpand(hashes.SHA512(), 32 + 12 + 32, info).derive(data_key)
    assert hmac.compare_digest(derived[44:], commitment)
    gcm, base = AESGCM(derived[:32]), int.from_bytes(derived[32:44])
    chunks = enumerate(iter(lambda: stream.read(CHUNK + TAG), b""))
    return b"".join(gcm.decrypt((base ^ n).to_bytes(12), chunk, None) for n, chunk in chunks)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def keys_on(engine, **options):
    return {
        "aes": engine.import_secret(cf.AES(256), SECRET, label="aes", **options),
        "ec": engine.import_key(EC_KEY, label="ec", **options),
        "rsa": engine.import_key(rsa_key(), label="rsa", **options),
    }


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain").write_bytes(CONTENT)
    return tmp_path


@pytest.mark.parametrize("size", [0, CHUNK, len(CONTENT)])
def test_the_format_is_as_documented_and_moves_between_engines(software, token, folder, size):
    (folder / "plain").write_bytes(CONTENT[:size])
    keys = [*keys_on(software).values(), *keys_on(token).values()]
    for key in keys:
        mechanism = cf.OAEP("sha1") if key.label == "rsa" else None
        cf.encrypt_file(key, "plain", "sealed", mechanism=mechanism, overwrite=True)
        assert independently_decrypted((folder / "sealed").read_bytes()) == CONTENT[:size]
        cf.decrypt_file(token if key.engine is software else software, "sealed", "opened")
        assert (folder / "opened").read_bytes() == CONTENT[:size]
        assert (folder / "opened").stat().st_mode & 0o777 == 0o600
        (folder / "opened").unlink()


def test_a_public_key_encrypts_and_progress_is_told(software, folder):
    public, told = software.import_key(rsa_key().public_key()), []
    cf.encrypt_file(public, "plain", "sealed", progress=told.append)
    assert independently_decrypted((folder / "sealed").read_bytes()) == CONTENT
    assert told[-1] == len(CONTENT)
    with pytest.raises(cf.InvalidInput, match="private key"):
        cf.decrypt_file(public, "sealed", "opened")


@pytest.mark.parametrize("name", ["aes", "ec", "rsa", "x25519", "ml-kem"])
def test_files_of_format_1_still_open(software, folder, name):
    frozen = json.loads(Path(__file__).with_name("format-1.json").read_text())
    keys_on(software)
    software.import_key(X25519_KEY, label="x25519")
    software.import_key(KEM_KEY, label="ml-kem")
    software.import_key(frozen["rsa key"].encode(), label="found by its public key")
    cf.decrypt_file(software, io.BytesIO(bytes.fromhex(frozen[name])), "opened")
    assert (folder / "opened").read_bytes() == b"format 1"


def test_the_key_is_found_past_others_that_have_its_names(software, folder):
    key = software.import_secret(cf.AES(256), SECRET, label="backups", id=b"1")
    cf.encrypt_file(key, io.BytesIO(CONTENT), sealed := io.BytesIO())
    elsewhere = cf.open("software")
    elsewhere.generate_key(cf.AES(256), label="unrelated", id=b"1")
    elsewhere.import_secret(cf.AES(256), SECRET, label="backups")
    cf.decrypt_file(elsewhere, io.BytesIO(sealed.getvalue()), "opened")
    assert (folder / "opened").read_bytes() == CONTENT


def test_a_namesake_that_may_not_decrypt_neither_hides_the_key_nor_blames_the_file(
    software, folder
):
    key = software.import_secret(cf.AES(256), SECRET, label="backups", id=b"1")
    cf.encrypt_file(key, "plain", "sealed")
    elsewhere = cf.open("software")
    elsewhere.generate_key(cf.AES(256), id=b"1", usage={"sign"})
    elsewhere.generate_key(cf.AES(256), label="backups")
    with pytest.raises(cf.PermissionDenied):
        cf.decrypt_file(elsewhere, "sealed", "opened")
    elsewhere.import_secret(cf.AES(256), SECRET, label="backups")
    cf.decrypt_file(elsewhere, "sealed", "opened")
    assert (folder / "opened").read_bytes() == CONTENT


@pytest.mark.parametrize("failure", [cf.EngineUnavailable, cf.InvalidInput, cf.Error])
@pytest.mark.parametrize(
    ("private", "method"), [(EC_KEY, "exchange"), (KEM_KEY, "decapsulate"), (rsa_key(), "decrypt")]
)
def test_a_failing_engine_is_not_blamed_on_the_file(
    software, monkeypatch, private, method, failure
):
    cf.encrypt_file(key := software.import_key(private), "plain", "sealed")

    def fail(*arguments):
        raise failure("the device is away")

    monkeypatch.setattr(cf.PrivateKey, method, fail)
    for given in (key, software):
        with pytest.raises(failure, match="the device is away"):
            cf.decrypt_file(given, "sealed", "opened")


def test_nothing_is_encrypted_that_the_key_could_not_decrypt(token, software, folder):
    key = cf.Metaslot([software, token]).import_key(rsa_key())
    for each in (key, key.public_key()):
        with pytest.raises(cf.Unsupported, match=r"OAEP\('sha1'\)"):
            cf.encrypt_file(each, "plain", "sealed")
    with pytest.raises(cf.Unsupported, match="AES, RSA and EC"):
        cf.encrypt_file(software.generate_key(cf.Ed25519()), "plain", "sealed")
    assert names_in(folder) == ["plain"]


@pytest.fixture(params=["unnamed", "named"])
def partial_files(request, monkeypatch):
    if request.param == "named":  # as on systems other than Linux
        monkeypatch.delattr(os, "O_TMPFILE")


@pytest.mark.usefixtures("partial_files")
@pytest.mark.parametrize("name", ["aes", "ec", "rsa"])
def test_a_damaged_file_is_refused_and_leaves_no_plaintext(software, folder, name):
    key = keys_on(software)[name]
    cf.encrypt_file(key, "plain", "other")
    cf.encrypt_file(key, "plain", "sealed")
    sealed, other = ((folder / each).read_bytes() for each in ("sealed", "other"))
    step = CHUNK + TAG
    start = len(sealed) - 3 * step - 5 - TAG
    head, (a, b, c, d) = (
        sealed[:start],
        (sealed[at:][:step] for at in range(start, len(sealed), step)),
    )
    damaged = [head + b + a + c + d, head + a + c + d, head + a + a + b + c + d, sealed + b"\n"]
    damaged += [head + other[start:], head + a + b + c, head + a, sealed[:-1]]
    damaged += [sealed[:end] for end in range(16, start + 1, 7)]
    for at in [*range(18, start, 3), start, len(sealed) - 1]:
        damaged.append(sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :])
    (folder / "earlier").write_bytes(b"earlier")
    for content in damaged:
        (folder / "sealed").write_bytes(content)
        for output in ("opened", "earlier"):
            with pytest.raises(cf.DecryptionFailed, match=r"^decryption failed: wrong key or"):
                cf.decrypt_file(key, "sealed", output, overwrite=True)
    assert names_in(folder) == ["earlier", "other", "plain", "sealed"]
    assert (folder / "earlier").read_bytes() == b"earlier"


@pytest.mark.usefixtures("partial_files")
def test_nothing_is_overwritten_unasked_even_if_it_appears_meanwhile(software, folder):
    key, rival = software.generate_key(cf.AES(128)), folder / "sealed"
    with pytest.raises(cf.InvalidInput, match="sealed exists"):
        cf.encrypt_file(key, "plain", rival, progress=lambda _: rival.write_bytes(b"rival"))
    assert rival.read_bytes() == b"rival"
    (folder / "plain").chmod(0o600)
    cf.encrypt_file(key, "plain", "plain", overwrite=True)
    assert (folder / "plain").stat().st_mode & 0o777 == 0o600
    cf.decrypt_file(key, "plain", "plain", overwrite=True)
    assert (folder / "plain").read_bytes() == CONTENT
    assert names_in(folder) == ["plain", "sealed"]


def test_what_goes_wrong_is_named(software, folder):
    key = software.generate_key(cf.AES(128), label="k")
    cf.encrypt_file(key, "plain", "sealed")
    (folder / "newer").write_bytes(MAGIC + b"\x02\x01")
    os.mkfifo("pipe")
    for arguments, error, message in (
        ((key, "missing", "out"), cf.InvalidInput, "cannot read missing: No such file"),
        ((key, "sealed", "no/out"), cf.InvalidInput, "cannot write no/out"),
        ((key, "sealed", "new/"), cf.InvalidInput, "not a folder's"),
        ((key, io.BytesIO(MAGIC + b"\1\x63"), "out"), cf.Unsupported, "later release"),
        ((key, "sealed", "pipe"), cf.InvalidInput, "not a regular file"),
        ((key, "plain", "out"), cf.InvalidInput, "not a file that cryptoframe encrypted"),
        ((key, "newer", "out"), cf.Unsupported, "format 2"),
        ((cf.open(), "sealed", "out"), cf.KeyNotFound, "label 'k'"),
        ((software.generate_key(cf.AES(128)), "sealed", "out"), cf.DecryptionFailed, "wrong key"),
    ):
        with pytest.raises(error, match=message):
            cf.decrypt_file(*arguments, overwrite=True)


@pytest.mark.parametrize("private", [X25519_KEY, KEM_KEY], ids=["x25519", "ml-kem"])
def test_files_to_x25519_and_ml_kem_keys(software, tmp_path, private):
    key, sealed = software.import_key(private), io.BytesIO()
    cf.encrypt_file(
        cf.open("software").import_key(private.public_key()), io.BytesIO(CONTENT), sealed
    )
    assert independently_decrypted(sealed.getvalue()) == CONTENT
    cf.decrypt_file(software, io.BytesIO(sealed.getvalue()), tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == CONTENT
    share = sealed.getvalue()[71:103]
    for other in (bytes(32), share[::-1]):
        with pytest.raises(cf.DecryptionFailed):
            cf.decrypt_file(
                key, io.BytesIO(sealed.getvalue().replace(share, other)), tmp_path / "x"
            )
