"""PKCS#11's rules and p11-kit's encodings, byte by byte, for what no tool sends."""

import hashlib

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, utils
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from pkcs11 import MGF, Attribute, Mechanism
from support.programs import openssl
from support.served import (
    NO_PARAMETERS,
    PIN,
    Caller,
    Refused,
    array,
    request,
    serve,
    u32,
    ulong,
    values_of,
)

PRIVATE, PUBLIC = 3, 2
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


def refused(code):
    return pytest.raises(Refused, match=f"^{code:#x}$")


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
