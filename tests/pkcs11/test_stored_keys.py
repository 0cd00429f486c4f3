"""Keys on the token, ours and those that other tools made."""

import hmac
import shutil
from urllib.parse import unquote

import pytest
from asn1crypto.core import OctetBitString, OctetString, PrintableString
from pkcs11.util.ec import encode_named_curve_parameters

import cryptoframe as cf
import pkcs11
from cryptoframe_engines.pkcs11 import admin
from cryptoframe_engines.pkcs11.algorithms import family_of, spec_from
from pkcs11 import Attribute, KeyType, MechanismFlag, ObjectClass
from support.programs import openssl, run
from support.tokens import pkcs11_tool, stored_objects

P256, RSA = "EC:prime256v1", "rsa:2048"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate(token, kind, label, *options):
    pkcs11_tool(token, "--keypairgen", "--key-type", kind, "--label", label, *options)


def write(token, kind, der, label, *options):
    path = token.directory / "object.der"
    path.write_bytes(der)
    pkcs11_tool(token, "--write-object", path, "--type", kind, "--label", label, *options)


def new_key(*algorithm):
    """As DER: the private key, the public key and a certificate."""
    pem = openssl("genpkey", "-out", "key.pem", "-algorithm", *algorithm) or "key.pem"
    return (
        openssl("pkey", "-in", pem, "-outform", "DER"),
        openssl("pkey", "-in", pem, "-outform", "DER", "-pubout"),
        openssl("req", "-x509", "-key", pem, "-subj", "/CN=test", "-outform", "DER"),
    )


def new_ec_key():
    return new_key("EC", "-pkeyopt", "group:P-256")


def assert_signs_for(key, public_der):
    cf.open("software").import_key(public_der).verify(key.sign(b"message"), b"message")


def assert_whole(key):
    assert_signs_for(key, key.public_key().der())
    key.public_key().verify(key.sign(b"message"), b"message")


def test_our_keys_are_sensitive_and_other_tools_can_use_them(softhsm, token, tmp_path):
    key = token.generate_key(cf.RSA(2048), label="ours", id=b"\x42", persistent=True)
    token.generate_key(cf.AES(128), label="not stored")
    listing = pkcs11_tool(softhsm, "--list-objects", "--type", "privkey").stdout
    assert "sensitive, always sensitive, never extractable" in listing
    assert len(stored_objects(softhsm)) == 2
    (tmp_path / "message").write_bytes(b"message")
    files = "--input-file", "message", "--output-file", "signature"
    pkcs11_tool(softhsm, "--sign", "--id", "42", "--mechanism", "SHA256-RSA-PKCS", *files)
    assert (tmp_path / "signature").read_bytes() == key.sign(b"message", cf.PKCS1v15())


@pytest.mark.parametrize("kind", [RSA, P256, "EC:edwards25519"])
def test_pairs_with_empty_ids_and_one_label_are_told_apart(softhsm, kind):
    for _ in range(3):
        generate(softhsm, kind, "same")
    with cf.open(softhsm.spec) as engine:
        keys = engine.keys()
        assert [(type(key), key.id) for key in keys] == [(cf.PrivateKey, b"")] * 3
        with pytest.raises(cf.AmbiguousKey, match="has 3 keys"):
            engine.find_key(label="same")
        keys.pop().destroy()
        for key in keys:
            assert_whole(key)
    assert len(stored_objects(softhsm)) == 4


def test_halves_under_different_labels_and_an_impostor(softhsm):
    (private, public, _), (_, impostor, _) = new_ec_key(), new_ec_key()
    write(softhsm, "privkey", private, "signer", "--id", "01")
    write(softhsm, "pubkey", impostor, "signer", "--id", "01")
    write(softhsm, "pubkey", public, "its public half")
    with cf.open(softhsm.spec) as engine:
        key = engine.find_key(label="signer")
        assert key.public_key().der() == public
        assert len(engine.keys()) == 2
        key.destroy()
        assert [each.der() for each in engine.keys()] == [impostor]


@pytest.mark.parametrize("ids", [("01", "02"), (None, None)])
def test_destroying_a_key_spares_a_copy_under_another_name(softhsm, ids):
    private, public, _ = new_ec_key()
    ca, backup = (("--id", id) if id else () for id in ids)
    write(softhsm, "privkey", private, "ca", *ca)
    write(softhsm, "privkey", private, "backup", *backup)
    write(softhsm, "pubkey", public, "backup", *backup)
    with cf.open(softhsm.spec) as engine:
        key = engine.find_key(label="ca")
        assert key.public_key().der() == public
        key.destroy()
        assert_whole(engine.find_key(label="backup"))


def test_an_old_key_object_cannot_destroy_the_same_key_stored_anew(token):
    private = new_ec_key()[0]
    old = token.import_key(private, label="old", id=b"1", persistent=True)
    token.find_key(label="old").destroy()
    archive = token.import_key(private, label="archive", id=b"1", persistent=True)
    with pytest.raises(cf.KeyNotFound):
        old.destroy()
    assert_whole(archive)


def test_the_public_half_comes_from_the_key_itself_or_a_certificate(softhsm):
    rsa, ec = new_key("RSA"), new_ec_key()
    write(softhsm, "privkey", rsa[0], "rsa")
    write(softhsm, "privkey", ec[0], "ec")
    write(softhsm, "cert", rsa[2], "ec")
    write(softhsm, "cert", ec[2], "some certificate")
    with cf.open(softhsm.spec) as engine:
        for label, (_, public, _) in (("rsa", rsa), ("ec", ec)):
            key = engine.find_key(label=label)
            assert key.public_key().der() == public
            assert key.uri in admin.keys_without_public_object(engine._backend.provider)
            assert_whole(key)
            key.destroy()
    assert [line.split()[0] for line in stored_objects(softhsm)] == ["Certificate"] * 2


def test_a_key_without_a_public_half_still_signs(softhsm):
    private, public, _ = new_ec_key()
    write(softhsm, "privkey", private, "alone")
    with cf.open(softhsm.spec) as engine:
        key = engine.find_key(label="alone")
        assert_signs_for(key, public)
        with pytest.raises(cf.KeyNotFound, match="no public half"):
            key.public_key()


def test_keys_from_p11tool_and_softhsm2_util(softhsm):
    _, public, _ = new_key("RSA")
    naming = "--label", "imported", "--id", "0a", "--token", "test", "--pin", softhsm.pin
    run("softhsm2-util", "--import", "key.pem", *naming)
    for kind in ("rsa", "ecdsa"):
        command = "p11tool", "--provider", softhsm.module, "--login", "--set-pin", softhsm.pin
        run(*command, "--generate-privkey", kind, "--label", kind, "pkcs11:token=test")
    with cf.open(softhsm.spec) as engine:
        assert engine.find_key(id=b"\n").public_key().der() == public
        assert {key.label for key in engine.keys()} == {"imported", "rsa", "ecdsa"}
        for key in engine.keys():
            assert_whole(key)


@pytest.mark.parametrize("kind", [("-k", "rsa"), ("-k", "ec", "-q", "nistp256")], ids=["rsa", "ec"])
def test_keys_from_certutil(nss, tmp_path, kind):
    database = unquote(nss).split("'")[1]
    (tmp_path / "noise").write_bytes(bytes(range(256)))
    files = "-d", database, "-f", f"{database.removeprefix('sql:')}/pin", "-z", "noise"
    run("certutil", "-S", "-x", "-n", "ca", "-s", "CN=ca", "-t", "CT,,", *kind, *files)
    certificate = run("certutil", "-L", "-d", database, "-n", "ca", "-r", text=False).stdout
    with cf.open(nss) as engine:
        key = engine.find_key(label="ca")
        assert [each.label for each in engine.keys()] == ["ca"]
        assert_signs_for(key, certificate)
        assert_whole(key)


def test_usage_flags_give_permission_denied(softhsm):
    library = pkcs11.lib(shutil.copy(softhsm.module, softhsm.directory))
    with library.get_token(token_label="test").open(rw=True, user_pin=softhsm.pin) as session:
        signing, deriving = MechanismFlag.SIGN | MechanismFlag.VERIFY, MechanismFlag.DERIVE
        session.generate_keypair(KeyType.RSA, 2048, label="signs", store=True, capabilities=signing)
        curve = {Attribute.EC_PARAMS: encode_named_curve_parameters("secp256r1")}
        domain = session.create_domain_parameters(KeyType.EC, curve, local=True)
        domain.generate_keypair(label="agrees", store=True, capabilities=deriving)
    with cf.open(softhsm.spec) as engine:
        signs, agrees = engine.find_key(label="signs"), engine.find_key(label="agrees")
        with pytest.raises(cf.PermissionDenied, match="may not decrypt"):
            signs.decrypt(bytes(256), cf.OAEP("sha1"))
        with pytest.raises(cf.PermissionDenied, match="may not sign"):
            agrees.sign(b"message")
        peer = cf.open("software").generate_key(cf.EC("P-256"))
        assert agrees.exchange(peer.public_key()) == peer.exchange(agrees.public_key())


def test_a_mac_key_that_may_only_verify(softhsm):
    library = pkcs11.lib(shutil.copy(softhsm.module, softhsm.directory))
    with library.get_token(token_label="test").open(rw=True, user_pin=softhsm.pin) as session:
        kind = {Attribute.CLASS: ObjectClass.SECRET_KEY, Attribute.KEY_TYPE: KeyType.GENERIC_SECRET}
        flags = {Attribute.TOKEN: True, Attribute.SIGN: False, Attribute.VERIFY: True}
        session.create_object(kind | flags | {Attribute.VALUE: bytes(32)})
    with cf.open(softhsm.spec) as engine:
        [key], mac = engine.keys(), hmac.digest(bytes(32), b"message", "sha256")
        key.verify(mac, b"message")
        for wrong in (mac[:16], mac[::-1]):
            with pytest.raises(cf.InvalidSignature):
                key.verify(wrong, b"message")
        with pytest.raises(cf.PermissionDenied):
            key.sign(b"message")


def test_kinds_without_a_spec_do_not_hide_the_others(softhsm):
    generate(softhsm, "EC:brainpoolP256r1", "coin")
    pkcs11_tool(softhsm, "--keygen", "--key-type", "AES:32", "--label", "caf\udce9", text=False)
    with cf.open(softhsm.spec) as engine:
        [key] = engine.keys()
        assert key.decrypt(key.encrypt(b"secret")) == b"secret"
        with pytest.raises(cf.Unsupported, match="no spec"):
            engine.find_key(label="coin")


@pytest.mark.parametrize("wrap", [bytes, OctetString, OctetBitString])
def test_an_edwards_point_in_each_encoding(software, wrap):
    point = software.generate_key(cf.Ed25519()).public_key().der()[-32:]
    attributes = {
        Attribute.KEY_TYPE: KeyType.EC_EDWARDS,
        Attribute.EC_PARAMS: PrintableString("edwards25519").dump(),
        Attribute.EC_POINT: point if wrap is bytes else wrap(point).dump(),
    }
    spec = spec_from(attributes)
    assert family_of(spec).public_key(spec, attributes).public_bytes_raw() == point


def test_a_failed_import_leaves_no_half_behind(faulty, softhsm):
    with cf.open(faulty("room-for-one")[0].spec) as engine:
        with pytest.raises(cf.EngineUnavailable, match="C_CreateObject returned CKR_DEVICE_MEMORY"):
            engine.import_key(new_ec_key()[0], label="half", persistent=True)
        assert stored_objects(softhsm) == []


def test_a_key_that_another_program_replaced_is_never_mistaken_for_the_new_one(softhsm, token):
    token.generate_key(cf.EC("P-256"), label="signer", id=b"\1", persistent=True)
    old = token.find_key(label="signer")
    for kind in ("privkey", "pubkey"):
        pkcs11_tool(softhsm, "--delete-object", "--type", kind, "--label", "signer")
    generate(softhsm, P256, "signer", "--id", "01")
    new = token.find_key(label="signer")
    assert new.public_key().der() != old.public_key().der()
    for use in (lambda: old.sign(b"message"), old.destroy):
        with pytest.raises(cf.KeyNotFound, match="another key has taken"):
            use()
    assert_whole(new)


def test_keys_that_need_no_login_are_told_from_the_others(softhsm):
    pkcs11_tool(softhsm, "--keygen", "--key-type", "AES:32", "--label", "open", "--id", "01")
    with cf.open(softhsm.spec) as engine:
        for spec in (cf.AES(256), cf.EC("P-256")):
            engine.generate_key(spec, persistent=True)
        found = admin.keys_without_login(engine._backend.provider)
        assert found == {engine.find_key(label="open").uri}
        assert admin.keys_without_public_object(engine._backend.provider) == set()
