"""Usage, wrapping, certificates, names and URIs, as other tools see them; and administration."""

import datetime
import re
import shutil
from dataclasses import replace
from functools import partial

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
import pkcs11
from cryptoframe_engines._common.softhsm import development_token
from cryptoframe_engines.pkcs11 import admin, tokens_of
from cryptoframe_engines.pkcs11.objects.identity import KeyIdentity
from cryptoframe_engines.pkcs11.sessions.client import MANAGEMENT
from pkcs11 import Attribute
from support.programs import run
from support.samples import rsa_key
from support.tokens import add_token, pkcs11_tool, stored_objects

P256, AES, WRAPS = cf.EC("P-256"), cf.AES(256), {"wrap", "unwrap"}


def p11tool(token, *arguments):
    login = "--provider", token.module, "--login", "--set-pin", token.pin
    return run("p11tool", *login, *arguments).stdout


def issue(name, public, issuer_name, issuer_key):
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, issuer_name))
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), now, now + datetime.timedelta(1)
    )
    is_ca = x509.BasicConstraints(name in ("root", "middle"), None)
    return builder.add_extension(is_ca, critical=True).sign(issuer_key, hashes.SHA256())


@pytest.fixture
def chain_for():
    root, middle = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuers = [
        issue("middle", middle.public_key(), "root", root),
        issue("root", root.public_key(), "root", root),
    ]
    return lambda key: [
        issue(key.label, key.public_key().as_cryptography(), "middle", middle),
        *issuers,
    ]


def test_usage_and_protection_are_attributes_that_another_tool_shows(softhsm, token):
    token.generate_key(cf.RSA(1024), label="ca", persistent=True, usage={"sign"}, wrappable=True)
    token.generate_key(AES, label="kek", persistent=True, usage={"wrap", "unwrap"}, wrappable=True)
    for kind, usage in (("privkey", "sign"), ("pubkey", "verify"), ("secrkey", "wrap, unwrap")):
        listing = pkcs11_tool(softhsm, "--list-objects", "--type", kind).stdout
        shown = re.search(r"Usage: +(.*)", listing)[1]
        assert shown == usage
        assert kind == "pubkey" or "sensitive, always sensitive, extractable" in listing
    reading = "--read-object", "--type", "secrkey", "--label", "kek"
    assert pkcs11_tool(softhsm, *reading, check=False, text=False).returncode


def test_an_unwrapped_secret_key_is_found_again_with_its_size(softhsm, token):
    kek = token.generate_key(AES, usage=WRAPS)
    key = token.generate_key(cf.AES(192), wrappable=True)
    kek.unwrap(kek.wrap(key), key.spec, label="restored", persistent=True)
    with cf.open(softhsm.spec) as engine:
        restored = engine.find_key(label="restored")
        assert (restored.spec, restored.sign(b"message")) == (key.spec, key.sign(b"message"))
        assert admin.other_objects(engine._backend.provider) == []
        restored.destroy()
    assert "object" not in pkcs11_tool(softhsm, "--list-objects").stdout.lower()


@pytest.mark.parametrize("spec", [P256, cf.RSA(1024), cf.DH("ffdhe2048")], ids=str)
def test_an_unwrapped_private_key_gets_its_public_half_unasked(softhsm, token, spec):
    kek, key = token.generate_key(AES, usage=WRAPS), token.generate_key(spec, wrappable=True)
    kek.unwrap(kek.wrap(key), spec, label="restored", persistent=True)
    assert token.find_key(label="restored").public_key().der() == key.public_key().der()
    assert len(stored_objects(softhsm)) == 2


@pytest.mark.parametrize(
    ("size", "spec"), [(9, cf.AES(128)), (25, AES), (25, cf.HMACKey(256)), (32, cf.HMACKey(200))]
)
def test_a_value_of_another_size_is_not_unwrapped(token, size, spec):
    key, oaep = token.import_key(rsa_key(), usage={"unwrap", "decrypt"}), cf.OAEP("sha1")
    with pytest.raises(cf.DecryptionFailed):
        key.unwrap(key.public_key().encrypt(b"\1" * size, oaep), spec, mechanism=oaep)


def test_a_failed_restore_keeps_the_certificate_that_was_there(softhsm, token, chain_for):
    lost = token.generate_key(P256, label="ca", id=b"\1", persistent=True)
    lost.store_certificates(chain_for(lost)[:1])
    public, kek = lost.public_key().as_cryptography(), token.generate_key(AES, usage=WRAPS)
    for kind in ("privkey", "pubkey"):
        pkcs11_tool(softhsm, "--delete-object", "--type", kind, "--id", "01")
    wrong = kek.wrap(token.generate_key(P256, wrappable=True))
    with pytest.raises(cf.InvalidInput):
        kek.unwrap(wrong, P256, public_key=public, id=b"\1", persistent=True)
    assert [line.split()[0] for line in stored_objects(softhsm)] == ["Certificate"]


def test_p11tool_and_java_find_a_chain_under_its_keys_new_name(softhsm, token, chain_for, tmp_path):
    key = token.generate_key(P256, label="old", persistent=True)
    key.store_certificates(chain := chain_for(key))
    key.rename("web")
    exported = p11tool(softhsm, "--export", "pkcs11:token=test;object=web;type=cert")
    assert x509.load_pem_x509_certificates(exported.encode()) == chain[:1]
    (tmp_path / "java.cfg").write_text(f"name = test\nlibrary = {softhsm.module}\n")
    provider = "-addprovider", "SunPKCS11", "-providerarg", tmp_path / "java.cfg"
    store = "-keystore", "NONE", "-storetype", "PKCS11", "-storepass", softhsm.pin
    listing = run("keytool", "-list", "-rfc", *provider, *store).stdout
    assert re.findall(r"Alias name: (.*)", listing) == ["web"]
    assert x509.load_pem_x509_certificates(listing.encode()) == chain


@pytest.mark.parametrize("module", ["softhsm", "nss"])
def test_keys_that_share_issuers_keep_their_own_chains(request, module, chain_for):
    fixture = request.getfixturevalue(module)
    with cf.open(getattr(fixture, "spec", fixture)) as engine:
        first, second = (engine.generate_key(P256, label=each, persistent=True) for each in "ab")
        for key in (first, second, first):
            key.store_certificates(chain := chain_for(key))
            assert key.certificates() == chain
        first.destroy()
        assert second.certificates()[1:] == chain[1:]
        second.store_certificates([])
        assert engine.certificates() == []


def test_a_chain_that_another_tool_stored_is_read(softhsm, token, chain_for, tmp_path):
    key = token.generate_key(P256, label="web", id=b"\7", persistent=True)
    for certificate, id in zip(chain := chain_for(key), ("07", "08", "09"), strict=True):
        (tmp_path / "der").write_bytes(certificate.public_bytes(Encoding.DER))
        pkcs11_tool(softhsm, "--write-object", tmp_path / "der", "--type", "cert", "--id", id)
    assert key.certificates() == chain


def test_a_keys_uri_ours_or_p11tools_names_it(softhsm, token, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_MODULE_PATH", str(softhsm.module.parent))
    key = token.generate_key(P256, label="Pé/1; a=b?&%", id=b"\0\xffA", persistent=True)
    token.generate_key(P256, label="other", persistent=True)
    [theirs] = p11tool(softhsm, "--only-urls", "--list-all", key.uri).split()
    public = key.uri.replace("type=private", "TYPE=Public")
    for uri, kind in ((key.uri, cf.PrivateKey), (theirs, cf.PrivateKey), (public, cf.PublicKey)):
        with cf.open(uri, pin=softhsm.pin) as engine:
            found = engine.find_key()
            assert (type(found), found.id, found.label) == (kind, key.id, key.label)
    other_type = key.uri.replace("private", "secret-key")
    with cf.open(other_type, pin=softhsm.pin) as engine, pytest.raises(cf.KeyNotFound):
        engine.find_key()


@pytest.mark.parametrize(
    "attribute",
    [
        "type=key",
        "slot-id=-1",
        "slot-id=1_0",
        "library-version=2.x",
        "id=%G1",
        "model=apin-value%3D1",
    ],
)
def test_a_malformed_value_is_refused_before_a_pin_is_sent(spy, attribute):
    with pytest.raises(cf.InvalidInput) as failure:
        cf.open(spy.token.spec.replace("?", f";{attribute}?"))
    assert attribute not in str(failure.value)
    assert not (spy.token.directory / "spy.log").exists()


def test_a_listing_uses_no_key_that_public_data_identifies(spy, software):
    pkcs11_tool(spy.token, "-k", "--key-type", "EC:prime256v1", "--label", "theirs", "--id", "01")
    with cf.open(spy.token.spec) as engine:
        for spec in (P256, cf.Ed25519(), cf.RSA(2048), AES):
            engine.generate_key(spec, persistent=True)
        engine.import_key(software.generate_key(P256, extractable=True).export(), persistent=True)
        spy.new_calls()
        assert len(engine.keys()) == 6
        assert not [name for name in spy.new_calls() if re.search("Sign|crypt|Derive", name)]
        assert engine.stats() == []


def test_a_use_that_pairs_a_key_is_counted_and_can_be_denied(softhsm, token):
    pkcs11_tool(softhsm, "--keypairgen", "--key-type", "EC:edwards25519")
    assert len(token.keys()) == 1
    assert [(row["operation"], row["count"]) for row in token.stats()] == [("sign", 1)]
    with cf.open(softhsm.spec, deny_mechanisms=["sign"]) as engine:
        assert len(engine.keys()) == 2
        assert engine.stats() == []


def test_halves_with_no_names_at_all_are_not_tried_each_against_each(softhsm, monkeypatch):
    tried, pairs_with = [], KeyIdentity.pairs_with
    monkeypatch.setattr(KeyIdentity, "pairs_with", lambda *it: tried.append(it) or pairs_with(*it))
    with cf.open(softhsm.spec, quirks="short-templates") as engine:
        for _ in range(10):
            parts = engine.generate_key(P256, persistent=True)._key.provider_key.parts
            client = engine._backend.provider.store.client
            clear_id = partial(client.cryptoki.write, attributes={Attribute.ID: b""})
            for half in parts.objects:
                client.run(clear_id, half.reference, MANAGEMENT)
        assert [type(key) for key in engine.keys()] == [cf.PrivateKey] * 10
    assert len(tried) == 10


def test_objects_of_unknown_kinds_are_listed_and_deleted(softhsm, token, tmp_path):
    token.generate_key(P256, persistent=True)
    library = pkcs11.lib(shutil.copy(softhsm.module, softhsm.directory))
    with library.get_token(token_label="test").open(rw=True, user_pin=softhsm.pin) as session:
        session.generate_key(pkcs11.KeyType.DES3, label="legacy", store=True)
    (tmp_path / "note").write_text("note")
    pkcs11_tool(softhsm, "--write-object", tmp_path / "note", "--type", "data", "--label", "note")
    others = admin.other_objects(token._backend.provider)
    assert sorted((each.type, each.description, each.label) for each in others) == [
        ("data", "data", "note"),
        ("secret-key", "DES3 key", "legacy"),
    ]
    for each in others:
        admin.delete_object(token._backend.provider, each)
    assert len(stored_objects(softhsm)) == 2


def test_a_token_is_initialised_in_a_free_slot_and_erased_only_on_request(softhsm):
    module, pins = {"module": softhsm.module}, {"so_pin": b"officer", "pin": b"user pin"}
    assert admin.token_to_erase(module) is None
    spec = admin.init_token(module, label="new", **pins)
    with cf.open(spec, pin="user pin") as engine:
        engine.generate_key(AES, persistent=True)
    named = module | {"token": "new"}
    assert admin.token_to_erase(named) == engine.name
    for options, changes, kind in [
        (module, {}, cf.InvalidInput),
        (named, {}, cf.InvalidInput),
        (named, {"erase": True, "pin": b"1"}, cf.InvalidInput),
        (named, {"erase": True, "label": "x" * 33}, cf.InvalidInput),
        (named, {"erase": True, "so_pin": b"not the officer's"}, cf.AuthenticationFailed),
    ]:
        with pytest.raises(kind):
            admin.init_token(options, **{"label": "new", **pins, **changes})
    with cf.open(spec, pin="user pin") as engine:
        assert len(engine.keys()) == 1
    with cf.open(admin.init_token(named, label="again", erase=True, **pins), pin="user pin") as new:
        assert new.keys() == []
    assert {each["label"] for each in tokens_of(str(softhsm.module))} == {"test", "again"}


def test_pins_are_changed_and_reset_and_the_keys_stay(softhsm):
    other = add_token(softhsm, "other")
    options, first = {"module": other.module, "token": "other"}, other.pin.encode()
    with cf.open(other.spec) as engine:
        engine.generate_key(AES, persistent=True)
    with pytest.raises(cf.AuthenticationFailed):
        admin.change_pin(options, b"second", b"third")
    admin.change_pin(options, first, b"second")
    assert len(stored_objects(replace(other, pin="second"))) == 1
    cf.open(replace(other, pin="second").spec).close()
    admin.change_pin(options, first, b"officer", security_officer=True)
    with pytest.raises(cf.AuthenticationFailed):
        admin.unlock(options, first, b"third")
    admin.unlock(options, b"officer", b"third")
    assert len(stored_objects(replace(other, pin="third"))) == 1


def test_a_development_token_lasts_and_takes_no_folder_that_is_in_use(tmp_path, monkeypatch):
    variables = development_token(tmp_path / "my token & more")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with cf.open() as engine:
        engine.generate_key(AES, label="key", persistent=True)
    assert development_token(tmp_path / "my token & more") == variables
    with cf.open() as engine:
        assert engine.find_key(label="key").spec == AES
    with pytest.raises(cf.InvalidInput, match="not empty"):
        development_token(tmp_path)
