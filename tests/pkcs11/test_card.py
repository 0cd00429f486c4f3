"""OpenSC's real module, on an emulated card."""

import pytest

import cryptoframe as cf
from cryptoframe_engines._common.host_mechanisms import encryption_padding
from support.programs import python, run
from support.tokens import pkcs11_tool, stored_objects

P256, RSA = cf.EC("P-256"), cf.RSA(2048)


def test_the_emulated_card_serves_opensc_s_own_tool(card, tmp_path):
    message, signature, public, certificate = (tmp_path / name for name in "mspc")
    message.write_bytes(b"message")
    for id, kind, mechanism in (
        ("01", "rsa:2048", "SHA256-RSA-PKCS"),
        ("02", "EC:prime256v1", "ECDSA-SHA256"),
    ):
        pkcs11_tool(card, "--keypairgen", "--key-type", kind, "--id", id)
        files = "-i", message, "-o", signature, "--signature-format", "openssl"
        pkcs11_tool(card, "--sign", "--id", id, "-m", mechanism, *files)
        pkcs11_tool(card, "--read-object", "--type", "pubkey", "--id", id, "-o", public)
        run("openssl", "dgst", "-verify", public, "-signature", signature, message)
    keys = stored_objects(card)
    new_key = "-newkey", "rsa:1024", "-nodes", "-keyout", tmp_path / "key"
    run(
        "openssl",
        "req",
        "-x509",
        *new_key,
        "-subj",
        "/CN=a",
        "-outform",
        "DER",
        "-out",
        certificate,
    )
    pkcs11_tool(card, "--write-object", certificate, "--type", "cert", "--id", "03")
    assert any("Certificate" in line for line in stored_objects(card))
    pkcs11_tool(card, "--delete-object", "--type", "cert", "--id", "03")
    assert stored_objects(card) == keys


def test_the_card_says_beforehand_what_it_cannot_do(card):
    with cf.open(card.spec) as engine:
        assert not engine.supports(cf.EC("P-256"), operation="import")
        assert not engine.supports(cf.RSA(2048), cf.PSS("sha256", 20))
        assert not engine.supports(cf.X25519())
        assert engine.supports(cf.EC("secp256k1"), cf.ECDSA())
    assert card.chip.keys == {}


@pytest.mark.parametrize("protection", ["wrappable", "extractable"])
def test_the_card_keeps_no_key_that_is_meant_to_leave(card, protection):
    with cf.open(card.spec) as engine, pytest.raises(cf.Unsupported):
        engine.generate_key(cf.EC("P-256"), persistent=True, **{protection: True})
    assert card.chip.keys == {}


def test_a_failing_card_is_not_blamed_on_the_ciphertext(card):
    with cf.open(card.spec) as engine:
        key = engine.generate_key(cf.RSA(2048), persistent=True)
        ciphertext = (
            key.public_key().as_cryptography().encrypt(b"secret", encryption_padding(cf.OAEP()))
        )
        card.chip.failing = {"decipher", "sign"}
        for use in (key.decrypt, key.sign):
            with pytest.raises(cf.EngineUnavailable):
                use(ciphertext)
        card.chip.failing = set()
        assert key.decrypt(ciphertext) == b"secret"


def test_a_public_key_that_the_card_would_lose_is_refused(card, software):
    public = software.generate_key(cf.EC("P-256")).public_key().pem()
    with cf.open(card.spec) as engine, pytest.raises(cf.Unsupported, match="does not import"):
        engine.import_key(public, persistent=True)


@pytest.mark.parametrize(
    ("spec", "usage"),
    [(P256, {"sign"}), (P256, {"exchange"}), (RSA, {"sign", "decrypt"}), (RSA, {"decrypt"})],
    ids=["EC sign", "EC exchange", "RSA", "RSA decrypt"],
)
def test_a_key_that_another_process_replaces_is_not_taken_for_the_old_one(
    card, software, spec, usage
):
    """OpenSC keeps its list of keys, and the card gives the old key's place to the new one."""
    source = """
        import sys, cryptoframe as cf
        engine = cf.open(sys.argv[1])
        old = engine.find_key(label="old")
        old.destroy()
        engine.generate_key(old.spec, label="new", persistent=True)
    """
    with cf.open(card.spec) as engine:
        key = engine.generate_key(spec, label="old", usage=usage, persistent=True)
        public = software.import_key(key.public_key().der())
        uses = {
            "sign": lambda: key.sign(b"message"),
            "exchange": lambda: key.exchange(public),
            "decrypt": lambda: key.decrypt(public.encrypt(b"secret")),
        }
        assert all(uses[each]() for each in usage)
        python(source, card.spec)
        for use in (*map(uses.get, usage), lambda: key.rename("mine"), key.destroy):
            with pytest.raises(cf.KeyNotFound, match="another program"):
                use()
    with cf.open(card.spec) as engine:
        assert [key.label for key in engine.keys()] == ["new"]


def test_a_signature_that_opensc_loses_for_being_short_is_made_again(card):
    real, lengths = card.chip.sign, []

    def sign(command):
        """Give short signatures first. OpenSC itself tries twice in each call."""
        while (len(signature := real(command)) <= 137) != (len(lengths) < 4):
            pass
        lengths.append(len(signature))
        return signature

    with cf.open(card.spec) as engine:
        key = engine.generate_key(cf.EC("P-521"), persistent=True)
        card.chip.sign = sign
        key.public_key().verify(key.sign(b"message"), b"message")
    assert lengths[0] <= 137
