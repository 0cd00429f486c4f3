"""PKCS#11's rules and p11-kit's encodings, byte by byte, for what no tool sends."""

import hashlib

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, utils
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_pem_private_key,
)

import cryptoframe as cf
from pkcs11 import MGF, Attribute, KeyType, Mechanism
from support.programs import openssl
from support.served import (
    HANDSHAKE,
    NO_PARAMETERS,
    PIN,
    Caller,
    array,
    refused,
    request,
    serve,
    serve_here,
    template,
    token_of,
    u32,
    ulong,
    values_of,
)

PRIVATE, PUBLIC = 3, 2
WRITE_PROTECTED, LOGIN_REQUIRED = 2, 4
DIGEST = hashlib.sha256(b"message").digest()
PSS = ulong(Mechanism.SHA256, MGF.SHA256, 32)
OAEP = ulong(Mechanism.SHA256, MGF.SHA256, 1) + u32(5) + b"label"
PYCA_OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), b"label")


@pytest.fixture
def caller(served):
    with Caller(served.socket) as caller:
        yield caller.start(PIN)


@pytest.fixture(scope="module")
def keys(files):
    return {
        path.stem: load_pem_private_key(path.read_bytes(), None) for path in files.glob("*.key")
    }


@pytest.mark.parametrize(("offered", "agreed"), [(0, 0), (1, 1), (2, 2), (3, 2), (255, 2)])
def test_the_version_is_the_newest_that_both_know(served, offered, agreed):
    with Caller(served.socket, offered) as caller:
        assert caller.version == agreed
        assert caller.start().call("GetSlotList", b"\1", u32(4)) == b"\1" + u32(1) + ulong(1)


@pytest.mark.parametrize(("none", "some"), [(NO_PARAMETERS, b""), (b"", b"\1")], ids=["old", "new"])
def test_mechanisms_are_read_in_both_layouts(caller, keys, files, none, some):
    expected = openssl("dgst", "-sha256", "-sign", files / "rsa.key", input=b"message")
    assert caller.sign("rsa", Mechanism.SHA256_RSA_PKCS, b"message", none) == expected
    signature = caller.sign("rsa", Mechanism.SHA256_RSA_PKCS_PSS, b"message", some + PSS)
    pss = padding.PSS(padding.MGF1(hashes.SHA256()), 32)
    keys["rsa"].public_key().verify(signature, b"message", pss, hashes.SHA256())


@pytest.mark.parametrize("inner", [b"", u32(1, Attribute.LABEL, 8)], ids=["old", "new"])
def test_a_request_for_a_template_is_read_in_both_layouts(caller, inner):
    wanted = u32(2, Attribute.UNWRAP_TEMPLATE, 24) + inner + u32(Attribute.LABEL, 9)
    reply = caller.call("GetAttributeValue", caller.session, *caller.find(PRIVATE, "rsa"), wanted)
    label = u32(Attribute.LABEL) + b"\1" + u32(3, 3) + b"rsa"
    assert reply == u32(2, Attribute.UNWRAP_TEMPLATE) + b"\0" + label + ulong(0x12)


def test_no_attribute_gives_private_material(caller, keys):
    numbers = keys["rsa"].private_numbers()
    secrets = [numbers.d, numbers.p, numbers.q, keys["p256"].private_numbers().private_value]
    everything = b""
    for handle in range(1, 13):
        for first in range(0, 0x300, 128):
            wanted = b"".join(u32(each, 4096) for each in range(first, first + 128))
            everything += caller.call(
                "GetAttributeValue", caller.session, ulong(handle), u32(128), wanted
            )
    assert numbers.public_numbers.n.to_bytes(256) in everything
    assert not any((each % 2**128).to_bytes(16) in everything for each in secrets)
    for name, attribute in (("rsa", Attribute.PRIME_1), ("p256", Attribute.VALUE)):
        [key] = caller.find(PRIVATE, name)
        reply = caller.call("GetAttributeValue", caller.session, key, u32(1, attribute, 0))
        assert reply == u32(1, attribute) + b"\0" + ulong(0x11)


def test_an_attribute_that_does_not_fit_is_left_out(caller):
    [key] = caller.find(PUBLIC, "rsa")
    reply = caller.call("GetAttributeValue", caller.session, key, u32(1, Attribute.MODULUS, 255))
    assert reply == u32(1, Attribute.MODULUS) + b"\0" + ulong(0x150)


def test_a_search_by_an_unknown_attribute_finds_nothing(caller):
    caller.call("FindObjectsInit", caller.session, u32(1, 0x80001234), b"\1", u32(8), ulong(7))
    assert caller.call("FindObjects", caller.session, u32(9)) == b"\1" + u32(0)


def test_a_guessed_handle_is_no_use_without_this_clients_own_login(served, caller):
    [key] = caller.find(PRIVATE, "rsa")
    with Caller(served.socket) as stranger:
        assert stranger.start().find(PRIVATE, "rsa") == []
        with refused(0x101):
            stranger.call("SignInit", stranger.session, u32(Mechanism.RSA_PKCS), key)
        with refused(0x82):
            stranger.call("GetAttributeValue", stranger.session, key, u32(1, Attribute.LABEL, 0))


def test_logging_out_ends_an_operation(caller):
    caller.begin("SignInit", "p256", Mechanism.ECDSA)
    caller.call("Logout", caller.session)
    with refused(0x91):
        caller.call("Sign", caller.session, array(DIGEST), u32(64))


def test_the_login_ends_with_the_last_session(caller):
    first, caller.session = caller.session, caller.open_session()
    caller.call("CloseSession", first)
    assert caller.find(PRIVATE, "rsa")
    caller.call("CloseSession", caller.session)
    caller.session = caller.open_session()
    assert not caller.find(PRIVATE, "rsa")


def test_asking_for_the_size_neither_signs_nor_ends_the_operation(served, caller):
    caller.begin("SignInit", "p521", Mechanism.ECDSA)
    for room in (0, 131, 0xFFFFFFFF):
        assert caller.call("Sign", caller.session, array(DIGEST), u32(room)) == b"\0" + u32(132)
    with refused(0x90):
        caller.begin("SignInit", "p521", Mechanism.ECDSA)
    assert len(caller.call("Sign", caller.session, array(DIGEST), u32(132))[5:]) == 132
    with refused(0x91):
        caller.call("Sign", caller.session, array(DIGEST), u32(132))


@pytest.mark.parametrize(
    "cancel", [("SignInit", u32(0xFFFFFFFF) + ulong(0)), ("SessionCancel", ulong(0x800))]
)
def test_an_operation_can_be_cancelled(caller, cancel):
    caller.begin("SignInit", "p256", Mechanism.ECDSA)
    caller.call(cancel[0], caller.session, cancel[1])
    assert len(caller.sign("p256", Mechanism.ECDSA, DIGEST)) == 64


def test_a_plaintext_needs_only_its_own_room(caller, keys):
    ciphertext = array(keys["rsa"].public_key().encrypt(b"secret", PYCA_OAEP))
    caller.begin("DecryptInit", "rsa", Mechanism.RSA_PKCS_OAEP, OAEP)
    assert caller.call("Decrypt", caller.session, ciphertext, u32(5)) == b"\0" + u32(6)
    assert caller.call("Decrypt", caller.session, ciphertext, u32(6)) == array(b"secret")
    for bad, code in ((bytes(256), 0x40), (b"\xff" * 256, 0x40), (bytes(255), 0x41)):
        caller.begin("DecryptInit", "rsa", Mechanism.RSA_PKCS_OAEP, OAEP)
        with refused(code):
            caller.call("Decrypt", caller.session, array(bad), u32(256))


@pytest.mark.parametrize("data", [b"short", bytes(range(1, 41))])
def test_ecdsa_takes_input_of_any_length(caller, keys, data):
    raw = caller.sign("p256", Mechanism.ECDSA, data)
    signature = utils.encode_dss_signature(int.from_bytes(raw[:32]), int.from_bytes(raw[32:]))
    prehashed = ec.ECDSA(utils.Prehashed(hashes.SHA256()))
    keys["p256"].public_key().verify(signature, data[:32].rjust(32, b"\0"), prehashed)


@pytest.mark.parametrize(
    ("name", "mechanism", "parameters", "data", "code"),
    [
        ("rsa", Mechanism.RSA_X_509, b"", DIGEST, 0x70),
        ("rsa", Mechanism.RSA_PKCS_OAEP, OAEP, DIGEST, 0x70),
        ("rsa", Mechanism.ECDSA, b"", DIGEST, 0x63),
        ("rsa", Mechanism.RSA_PKCS, b"", DIGEST, 0x20),
        ("rsa", Mechanism.RSA_PKCS, PSS, DIGEST, 0x71),
        ("rsa", Mechanism.RSA_PKCS_PSS, b"\0", DIGEST, 0x71),
        ("rsa", Mechanism.RSA_PKCS_PSS, PSS, DIGEST[1:], 0x21),
        ("rsa", Mechanism.RSA_PKCS_PSS, ulong(Mechanism.SHA256, MGF.SHA1, 32), DIGEST, 0x71),
        ("rsa", Mechanism.RSA_PKCS_PSS, ulong(Mechanism.SHA256, MGF.SHA256, 223), DIGEST, 0x71),
        ("rsa", Mechanism.SHA384_RSA_PKCS_PSS, PSS, DIGEST, 0x71),
        ("p521", Mechanism.ECDSA, b"", b"\xff" * 66, 0x21),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_what_cannot_be_signed_gets_its_code(caller, name, mechanism, parameters, data, code):
    with refused(code):
        caller.sign(name, mechanism, data, parameters)
    assert len(caller.sign("p256", Mechanism.ECDSA, DIGEST)) == 64


@pytest.mark.parametrize("none", [NO_PARAMETERS, b""], ids=["old", "new"])
@pytest.mark.parametrize("name", ["SHA_1", "SHA224", "SHA256", "SHA384", "SHA512"])
def test_digests_whole_and_in_parts(caller, name, none):
    expected = openssl("dgst", f"-{name.replace('_', '')}", "-binary", input=b"message")
    caller.call("DigestInit", caller.session, u32(Mechanism[name]), none)
    size = caller.call("Digest", caller.session, array(b"message"), u32(0))
    assert size == b"\0" + u32(len(expected))
    assert caller.call("Digest", caller.session, array(b"message"), u32(64)) == array(expected)
    caller.call("DigestInit", caller.session, u32(Mechanism[name]), none)
    for part in b"mess", b"", b"age":
        caller.call("DigestUpdate", caller.session, array(part))
    assert caller.call("DigestFinal", caller.session, u32(64)) == array(expected)
    with refused(0x91):
        caller.call("DigestFinal", caller.session, u32(64))


def test_ed25519_gives_rfc_8032s_answer(software):
    seed = bytes.fromhex("4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb")
    expected = bytes.fromhex(
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
        "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00"
    )
    software.import_key(ed25519.Ed25519PrivateKey.from_private_bytes(seed), label="ed")
    with serve_here(token_of(software)) as path, Caller(path) as caller:
        for mechanism in Mechanism.EDDSA, 0x8001001C:
            assert caller.start().sign("ed", mechanism, b"\x72") == expected
            caller.begin("VerifyInit", "ed", mechanism)
            caller.call("Verify", caller.session, array(b"\x72"), array(expected))
            caller.begin("VerifyInit", "ed", mechanism)
            with refused(0xC0):
                caller.call("Verify", caller.session, array(b"\x73"), array(expected))
            with refused(0x71):  # Ed25519ph
                caller.sign("ed", mechanism, b"\x72", b"\1\1" + u32(0))
            caller.call("Finalize")


def test_an_objects_size_is_that_of_what_can_be_read(served, caller):
    [rsa], [p256] = caller.find(PRIVATE, "rsa"), caller.find(PRIVATE, "p256")
    large, small = (
        int.from_bytes(caller.call("GetObjectSize", caller.session, each)) for each in (rsa, p256)
    )
    assert 65 < small < 256 < large
    with Caller(served.socket) as stranger, refused(0x82):
        stranger.call("GetObjectSize", stranger.start().session, rsa)


def session_key(key):
    """The attributes that pkcs11-provider gives."""
    public = key.public_key()
    values = {Attribute.CLASS: PUBLIC, Attribute.TOKEN: False, Attribute.VERIFY: True}
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return values | {
            Attribute.KEY_TYPE: KeyType.EC,
            Attribute.DERIVE: True,
            Attribute.EC_PARAMS: bytes.fromhex("06082a8648ce3d030107"),
            Attribute.EC_POINT: b"\4\x41"
            + public.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint),
        }
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return values | {
            Attribute.KEY_TYPE: KeyType.EC_EDWARDS,
            Attribute.EC_PARAMS: bytes.fromhex("06032b6570"),
            Attribute.EC_POINT: b"\4\x20" + public.public_bytes_raw(),
        }
    return values | {
        Attribute.KEY_TYPE: KeyType.RSA,
        Attribute.MODULUS: public.public_numbers().n.to_bytes(256),
        Attribute.PUBLIC_EXPONENT: b"\1\0\1",
    }


@pytest.mark.parametrize(
    ("name", "mechanism"),
    [("rsa", Mechanism.SHA256_RSA_PKCS), ("p256", Mechanism.ECDSA_SHA256), ("ed", Mechanism.EDDSA)],
)
def test_a_session_key_verifies_for_its_client_until_its_session_ends(
    served, caller, keys, name, mechanism
):
    key = keys.get(name) or ed25519.Ed25519PrivateKey.generate()
    signature = key.sign(b"message") if name == "ed" else caller.sign(name, mechanism, b"message")
    maker = caller.open_session()
    handle = caller.call(
        "CreateObject", maker, template(session_key(key) | {Attribute.LABEL: b"own"})
    )

    def verify(caller, message):
        caller.call("VerifyInit", caller.session, u32(mechanism), handle)
        caller.call("Verify", caller.session, array(message), array(signature))

    verify(caller, b"message")
    with refused(0xC0):
        verify(caller, b"another")
    assert caller.find(PUBLIC, "own") == [handle]
    with Caller(served.socket) as stranger, refused(0x60):
        verify(stranger.start(PIN), b"message")
    caller.call("CloseSession", maker)
    with refused(0x60):
        verify(caller, b"message")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({Attribute.TOKEN: True}, 0xE2),
        ({Attribute.CLASS: PRIVATE}, 0xE2),
        ({Attribute.KEY_TYPE: KeyType.RSA}, 0xD0),
        ({Attribute.KEY_TYPE: KeyType.DSA}, 0x13),
        ({Attribute.EC_POINT: b"\4\x41\4" + bytes(64)}, 0x13),
        ({Attribute.EC_PARAMS: b""}, 0x13),
        ({Attribute.LABEL: bytes(8192)}, 0x13),
    ],
)
def test_no_other_object_can_be_created(caller, keys, change, code):
    with refused(code):
        caller.call("CreateObject", caller.session, template(session_key(keys["p256"]) | change))


@pytest.mark.parametrize(
    ("options", "flag"), [(b"\0", WRITE_PROTECTED), (b"session-keys\0", LOGIN_REQUIRED)]
)
def test_a_client_may_ask_for_the_flags_that_pkcs11_provider_needs(software, keys, options, flag):
    software.import_key(keys["p256"], label="key")
    with serve_here(token_of(software)) as path, Caller(path) as caller:
        caller.call("Initialize", array(HANDSHAKE), b"\1", array(options))
        flags = int.from_bytes(caller.call("GetTokenInfo", ulong(1))[112:120])  # after four strings
        assert flags & (WRITE_PROTECTED | LOGIN_REQUIRED) == flag
        stored = template(session_key(keys["p256"]) | {Attribute.TOKEN: True})
        with refused(0xE2):
            caller.call("CreateObject", caller.open_session(), stored)


def test_session_keys_are_limited_and_only_they_can_be_destroyed(caller, keys):
    creation = "CreateObject", caller.session, template(session_key(keys["p256"]))
    handles = [caller.call(*creation) for _ in range(256)]
    with refused(0x31):
        caller.call(*creation)
    caller.call("DestroyObject", caller.session, handles[0])
    assert caller.call(*creation) not in handles
    with refused(0xE2):
        caller.call("DestroyObject", caller.session, *caller.find(PUBLIC, "p256"))


def test_a_keys_usage_is_in_its_attributes_and_is_enforced(software, keys):
    for usage in "sign", "decrypt":
        software.import_key(keys["rsa"], label=usage, usage={usage})
    with serve_here(token_of(software)) as path, Caller(path) as caller:
        caller.start()
        for attribute, kind, label in [
            (Attribute.SIGN, PRIVATE, "sign"),
            (Attribute.VERIFY, PUBLIC, "sign"),
            (Attribute.DECRYPT, PRIVATE, "decrypt"),
        ]:
            caller.call("FindObjectsInit", caller.session, template({attribute: True}))
            found = caller.call("FindObjects", caller.session, u32(9))[5:]
            caller.call("FindObjectsFinal", caller.session)
            assert [found] == caller.find(kind, label)
        with refused(0x68):
            caller.sign("decrypt", Mechanism.SHA256_RSA_PKCS, b"message")
        with refused(0x68):
            caller.begin("DecryptInit", "sign", Mechanism.RSA_PKCS_OAEP, OAEP)


def test_other_mistakes_get_their_codes(served, caller):
    session, [public] = caller.session, caller.find(PUBLIC, "rsa")
    for code, message in [
        (0x3, request("GetTokenInfo", ulong(2))),
        (0x7, request("GetTokenInfo", ulong(1)[1:])),
        (0x7, request("GetTokenInfo", ulong(1, 1))),
        (0x7, request("GenerateRandom", session, u32(2**20 + 1))),
        (0x54, u32(29, 3) + b"uMu"),
        (0x54, u32(9999)),
        (0x60, request("SignInit", session, u32(1), ulong(99))),
        (0x68, request("SignInit", session, u32(1), public)),
        (0x70, request("DecryptInit", session, u32(Mechanism.RSA_PKCS), ulong(1))),
        (0x70, request("DigestInit", session, u32(0x210))),
        (0x91, request("FindObjects", session, u32(1))),
        (0xB3, request("Logout", ulong(99))),
        (0xB4, request("OpenSession", ulong(1, 0))),
        (0x100, request("Login", session, ulong(1), array(b"any"))),
        (0x103, request("Login", session, ulong(0), array(PIN.encode()))),
        (0x120, u32(63, 3) + b"uay"),
    ]:
        with refused(code):
            values_of(caller.exchange(message))
    caller.call("Finalize")
    with refused(0x190):
        caller.open_session()
    with refused(0x5):
        caller.call("Initialize", array(b"another protocol"), b"\0", array(b"\0"))


def test_the_engines_rules_and_faults_reach_the_client_and_the_log(files, tmp_path):
    outage = tmp_path / "outage"
    spec = f"mau:outage=true;fault_file={outage}"
    with (
        serve("--engine", spec, "--key", files / "rsa.key") as server,
        Caller(server.socket) as caller,
    ):
        with refused(0x70):
            caller.start().sign("rsa", Mechanism.SHA1_RSA_PKCS, b"message")
        outage.touch()
        for _ in range(3):
            with refused(0x30):
                caller.sign("rsa", Mechanism.SHA256_RSA_PKCS, b"message")
        outage.unlink()
        assert len(caller.sign("rsa", Mechanism.SHA256_RSA_PKCS, b"message")) == 256
        assert len(caller.call("GenerateRandom", caller.session, u32(16))[5:]) == 16
        log = server.log.read_text()
        assert "--allow-weak" in log
        assert log.count("CKR_DEVICE_ERROR") == 1


def test_a_key_that_also_unwraps_decrypts_only_if_it_is_named(software):
    key = software.generate_key(cf.RSA(2048), label="rsa", usage={"sign", "decrypt", "unwrap"})
    backup = key.public_key().wrap(software.import_secret(cf.AES(128), bytes(16), wrappable=True))
    oaep = ulong(Mechanism.SHA256, MGF.SHA256, 0) + u32(0)

    def decrypted(**options):
        with serve_here(token_of(software, **options)) as path, Caller(path) as caller:
            assert caller.start().sign("rsa", Mechanism.SHA256_RSA_PKCS, b"message")
            caller.begin("DecryptInit", "rsa", Mechanism.RSA_PKCS_OAEP, oaep)
            return caller.call("Decrypt", caller.session, array(backup), u32(256))[5:]

    with refused(0x68):
        decrypted()
    assert decrypted(allow_decrypt=["rsa"]) == bytes(16)


@pytest.mark.parametrize("failure", [cf.Error, cf.AuthenticationFailed, cf.Timeout, cf.Closed])
def test_a_failing_device_is_never_reported_as_bad_data(software, failure):
    def fail(*_):
        raise failure("the device failed")

    key = software.generate_key(cf.EC("P-256"), label="ec")
    key.sign_digest = fail
    with serve_here(token_of(software)) as path, Caller(path) as caller, refused(0x30):
        caller.start().sign("ec", Mechanism.ECDSA, bytes(32))
