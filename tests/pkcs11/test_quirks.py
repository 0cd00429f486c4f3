"""What other tokens are documented to do, one habit at a time, in front of SoftHSM."""

import io

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import cryptoframe as cf
from support.programs import python, run
from support.tokens import pkcs11_tool, stored_objects

P256, RSA, AES = cf.EC("P-256"), cf.RSA(2048), cf.AES(128)


@pytest.fixture
def engine_with(faulty, request):
    def engine_with(faults, **options):
        engine = cf.open(faulty(faults)[0].spec, allow_weak=True, **options)
        request.addfinalizer(engine.close)
        return engine

    return engine_with


def assert_signs(key, message=b"message", mechanism=None):
    public = cf.open("software", allow_weak=True).import_key(key.public_key().der())
    public.verify(key.sign(message, mechanism), message, mechanism)


def quirks(engine):
    return engine._backend.provider.describe()["quirks"]


@pytest.mark.parametrize(
    "fault",
    [
        "no-login-flag",
        "bad-neighbour",
        "no-read-write",
        "no-read-only",
        "no-modulus",
        "stops-at-unknown",
        "small-buffer",
        "no-raw-rsa",
    ],
)
def test_existing_keys_are_found_and_sign(softhsm, engine_with, fault):
    for kind in ("rsa:1024", "EC:prime256v1"):
        pkcs11_tool(softhsm, "--keypairgen", "--key-type", kind, "--label", kind)
    engine = engine_with(fault)
    assert [type(key) for key in engine.keys()] == [cf.PrivateKey] * 2
    assert_signs(engine.find_key(label="rsa:1024"), bytes(5000), cf.PKCS1v15())
    assert_signs(engine.find_key(label="EC:prime256v1"), bytes(5000))


def test_a_new_key_needs_the_login_though_the_token_does_not_ask_for_one(faulty, softhsm):
    token = faulty("no-login-flag")[0]
    with cf.open("pkcs11", module=token.module) as without_pin:
        with pytest.raises(cf.AuthenticationFailed):
            without_pin.generate_key(P256, persistent=True)
        with cf.open(token.spec) as engine:
            engine.generate_key(P256, persistent=True)
    listing = run("pkcs11-tool", "--module", softhsm.module, "--list-objects").stdout
    assert ("Public Key" in listing, "Private Key" in listing) == (True, False)


@pytest.mark.parametrize(
    ("fault", "learned"),
    [
        ("all-private", ["private-objects-only"]),
        ("public-not-private", []),
        ("ec-no-crypt-flags", ["short-templates"]),
        ("no-key-info", ["short-templates"]),
        ("all-private ec-no-crypt-flags", ["private-objects-only", "short-templates"]),
        ("private-first", []),
    ],
)
def test_pairs_are_made_with_the_template_that_the_token_takes(
    engine_with, software, fault, learned
):
    engine, peer = engine_with(fault), software.generate_key(P256, extractable=True)
    for key in (
        engine.import_key(peer.export(), persistent=True),
        engine.generate_key(P256, persistent=True),
    ):
        assert (key.usage, key.extractable, key.wrappable) == ({"sign", "exchange"}, False, False)
        assert_signs(key)
        assert key.exchange(peer.public_key()) == peer.exchange(key.public_key())
    assert set(quirks(engine)) == {"general-error-for-bad-data", *learned}


@pytest.mark.parametrize(
    ("fault", "options", "attribute"),
    [
        ("ignores-sensitive", {"wrappable": True}, "CKA_SENSITIVE"),
        ("ignores-extractable", {}, "CKA_EXTRACTABLE"),
        ("ignores-private", {}, "CKA_PRIVATE"),
        ("stores-nothing", {}, "CKA_TOKEN"),
        ("ignores-usage", {"usage": {"sign"}}, "usage"),
        ("none-private", {}, "does not take"),
        ("sensitive-only", {"extractable": True}, "CKA_"),
        ("vendor-template", {}, "does not take"),
    ],
)
def test_a_key_is_never_less_than_was_asked_for(softhsm, engine_with, fault, options, attribute):
    engine = engine_with(fault)
    for spec in (cf.RSA(1024), AES):
        with pytest.raises(cf.Unsupported, match=attribute):
            engine.generate_key(spec, persistent=True, **options)
    assert stored_objects(softhsm) == []


@pytest.mark.parametrize("fault", ["stored-only", "stores-everything"])
def test_a_token_without_session_keys_says_the_way_out(softhsm, engine_with, fault):
    engine = engine_with(fault)
    for spec in (P256, AES):
        assert engine.supports(spec, operation="generate")
        with pytest.raises(cf.Unsupported, match="persistent=True") as refusal:
            engine.generate_key(spec)
        assert refusal.value.needs == "persistent"
    assert stored_objects(softhsm) == []
    assert_signs(engine.generate_key(P256, persistent=True))


@pytest.mark.parametrize(
    ("fault", "spec", "operation", "other"),
    [
        ("no-import", P256, "import", "generate"),
        ("unwrap-only", P256, "import", "generate"),
        ("lacks-listed-generation", AES, "generate", "import"),
    ],
)
def test_supports_tries_what_the_list_cannot_say(engine_with, fault, spec, operation, other):
    engine = engine_with(fault)
    assert not engine.supports(spec, operation=operation)
    assert engine.supports(spec, operation=other)


def test_a_default_usage_narrows_to_what_the_token_allows_and_a_stated_one_does_not(engine_with):
    engine = engine_with("aes-no-sign")
    assert engine.generate_key(AES).usage == {"encrypt", "decrypt"}
    with pytest.raises(cf.Unsupported):
        engine.generate_key(AES, usage={"encrypt", "sign"})
    assert engine.generate_key(P256).usage == {"sign", "exchange"}


def test_a_stored_key_that_does_not_show_its_size_is_found_again(engine_with):
    engine_with("no-key-size").import_secret(cf.AES(192), bytes(24), persistent=True)
    assert [key.spec for key in engine_with("no-key-size").keys()] == [cf.AES(192)]


def test_hmac_keys_of_a_type_for_one_hash(engine_with, software):
    key, reference = (
        each.import_secret(cf.HMACKey(512), bytes(64))
        for each in (engine_with("typed-hmac"), software)
    )
    assert key.sign(b"message") == reference.sign(b"message")


def test_a_shared_secret_that_must_stay_sensitive_is_refused(engine_with):
    key = engine_with("sensitive-only").generate_key(P256)
    with pytest.raises(cf.Unsupported):
        key.exchange(key.public_key())


@pytest.mark.parametrize("fault", ["draws-iv", "draws-iv wants-zero-iv", "appends-iv-12"])
def test_the_tokens_own_nonce_is_taken_only_if_the_caller_gave_none(engine_with, fault):
    engine = engine_with(fault)
    key = engine.import_secret(AES, bytes(16))
    sealed = key.encrypt(b"secret", cf.GCM(aad=b"header"))
    assert AESGCM(bytes(16)).decrypt(sealed[:12], sealed[12:], b"header") == b"secret"
    chosen = cf.GCM(nonce=b"twelve bytes")
    with pytest.raises(cf.Unsupported):
        key.encrypt(b"secret", chosen)
    with pytest.raises(cf.Unsupported):
        key.encryptor(chosen).finalize()
    assert (engine.supports(AES, cf.GCM()), engine.supports(AES, chosen)) == (True, False)


@pytest.mark.parametrize("fault", ["appends-iv", "wants-zero-iv"])
def test_no_ciphertext_comes_with_a_lost_or_a_zero_nonce(engine_with, fault):
    key = engine_with(fault).generate_key(AES, label="key")
    with pytest.raises(cf.Unsupported):
        key.encrypt(b"secret")
    with pytest.raises(cf.Unsupported):
        cf.encrypt_file(key, io.BytesIO(b"secret"), io.BytesIO())


def test_output_of_the_wrong_length_is_an_error(engine_with):
    engine = engine_with("short-output")
    aes, ed25519 = engine.generate_key(AES), engine.generate_key(cf.Ed25519())
    for use in (
        lambda: aes.encrypt(b"secret"),
        lambda: aes.encrypt(b"secret", cf.CTR(bytes(16))),
        lambda: aes.sign(b"message"),
        lambda: ed25519.sign(b"message"),
        lambda: engine.generate_key(P256).sign(b"message"),
    ):
        with pytest.raises(cf.Error, match="bytes"):
            use()


def test_a_key_that_signs_only_its_curves_own_hash_keeps_its_public_half(softhsm, engine_with):
    pkcs11_tool(softhsm, "-k", "--key-type", "EC:secp384r1", "--label", "key", "--usage-sign")
    assert_signs(engine_with("sha384-only").find_key(label="key"))


def test_a_signature_gets_a_buffer_of_exactly_its_size(engine_with):
    assert_signs(engine_with("exact-buffer").generate_key(cf.Ed25519()))


def test_a_refused_hash_is_unsupported_and_the_others_work(engine_with):
    key = engine_with("no-pss-sha224").generate_key(cf.RSA(1024))
    with pytest.raises(cf.Unsupported):
        key.sign(b"message", cf.PSS("sha224"))
    assert_signs(key, mechanism=cf.PSS("sha256"))


def test_random_bytes_come_in_pieces_that_every_token_takes(engine_with):
    engine = engine_with("random-limits")
    assert [len(engine.random(size)) for size in (0, 1, 1025, 5000)] == [0, 1, 1025, 5000]


def test_a_full_disk_is_neither_unsupported_nor_a_bad_blob(engine_with):
    engine = engine_with("full-disk")
    kek = engine.generate_key(AES, usage={"wrap", "unwrap"})
    blob = kek.wrap(engine.generate_key(AES, wrappable=True))
    for store in (
        lambda: engine.generate_key(P256, persistent=True),
        lambda: engine.import_secret(AES, bytes(16), persistent=True),
        lambda: kek.unwrap(blob, AES, persistent=True),
    ):
        with pytest.raises(cf.Error, match="has room") as failure:
            store()
        assert type(failure.value) is cf.Error


def test_an_import_that_is_killed_midway_leaves_a_whole_key(faulty, token):
    source = """
        import sys, cryptoframe as cf
        key = cf.open("software").generate_key(cf.EC("P-256"), extractable=True)
        cf.open(sys.argv[1]).import_key(key.export(), label="key", persistent=True)
    """
    assert python(source, faulty("killed-at-second-object")[0].spec, check=False).returncode == 9
    key = token.find_key(label="key")
    key.public_key().verify(key.sign(b"message"), b"message")


def test_quirks_can_be_added_and_taken_away(softhsm, nss):
    with cf.open(f"{softhsm.spec}&quirks=no-session-keys,no-import") as engine:
        assert not engine.supports(P256, operation="import")
        with pytest.raises(cf.Unsupported, match="persistent=True"):
            engine.generate_key(P256)
    with cf.open(nss) as usual, cf.open(nss, quirks="-merges-certificates") as changed:
        assert set(quirks(usual)) - set(quirks(changed)) == {"merges-certificates"}
    with pytest.raises(cf.InvalidInput, match="no-session-keys"):
        cf.open(softhsm.spec, quirks="nonesuch")


def test_a_forked_child_leaves_a_tpm_alone_and_says_why(tpm):
    source = """
        import os, sys, cryptoframe as cf
        key = cf.open(sys.argv[1]).generate_key(cf.EC("P-256"), usage={"sign"}, persistent=True)
        if not os.fork():
            for use in (lambda: key.sign(b""), lambda: cf.open(sys.argv[1])):
                try:
                    use()
                except cf.EngineUnavailable as error:
                    print("fork" in str(error))
            key.engine.close()
            sys.exit()
        print(os.wait()[1], key.public_key().verify(key.sign(b"message"), b"message"))
    """
    assert python(source, tpm.spec).stdout.split() == ["True", "True", "0", "None"]
