"""What one engine or the openssl command makes, all the others accept."""

import itertools

import pytest

import cryptoframe as cf
from support.programs import openssl

MESSAGE = b"a message of no round length"
IV = bytes(range(16))
PSS = ["-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:digest"]


@pytest.fixture
def share(engines, tmp_path, monkeypatch):
    """One new key on each engine that must have it, and in the files key.pem and public.pem."""
    monkeypatch.chdir(tmp_path)

    def share(spec, names):
        made = engines[names[-1]].generate_key(spec, extractable=True)
        (tmp_path / "message").write_bytes(MESSAGE)
        (tmp_path / "key.pem").write_bytes(made.export())
        (tmp_path / "public.pem").write_bytes(made.public_key().pem())
        return [*(engines[name].import_key(made.export()) for name in names[:-1]), made]

    return share


ALL, NOT_MAU = ("software", "mau", "pkcs11"), ("software", "pkcs11")


@pytest.mark.parametrize(
    ("spec", "mechanism", "options", "names"),
    [
        (cf.RSA(2048), cf.PKCS1v15("sha256"), [], ALL),
        (cf.RSA(512), cf.PKCS1v15("sha1"), [], ALL[::-1]),
        (cf.RSA(2048), cf.PSS("sha384"), PSS, ALL),
        (cf.DSA(1024), cf.DSS("sha256"), [], ALL),
        (cf.DSA(512), cf.DSS("sha1"), [], ALL[::-1]),
        (cf.DSA(2048), cf.DSS("sha256"), [], NOT_MAU),
        (cf.EC("P-256"), cf.ECDSA("sha256"), [], NOT_MAU),
        (cf.EC("P-521"), cf.ECDSA("sha512"), [], NOT_MAU),
    ],
    ids=str,
)
def test_signatures(share, tmp_path, spec, mechanism, options, names):
    keys, dgst = share(spec, names), ["dgst", f"-{mechanism.hash}", *options]
    signatures = [key.sign(MESSAGE, mechanism) for key in keys]
    signatures.append(openssl(*dgst, "-sign", "key.pem", "message"))
    for signature in signatures:
        for key in keys:
            key.public_key().verify(signature, MESSAGE, mechanism)
        (tmp_path / "signature").write_bytes(signature)
        assert b"OK" in openssl(
            *dgst, "-verify", "public.pem", "-signature", "signature", "message"
        )
    if isinstance(mechanism, cf.PKCS1v15):
        assert len(set(signatures)) == 1


def test_ed25519(share):
    keys = share(cf.Ed25519(), NOT_MAU)
    expected = openssl("pkeyutl", "-sign", "-rawin", "-inkey", "key.pem", "-in", "message")
    for key in keys:
        assert key.sign(MESSAGE) == expected
        key.public_key().verify(expected, MESSAGE)


@pytest.mark.parametrize(
    ("mechanism", "options", "names"),
    [
        (cf.PKCS1v15(), ["rsa_padding_mode:pkcs1"], ALL),
        (cf.OAEP("sha1"), ["rsa_padding_mode:oaep"], ALL),
        (
            cf.OAEP("sha256", b"\1\2"),
            ["rsa_padding_mode:oaep", "rsa_oaep_md:sha256", "rsa_oaep_label:0102"],
            ("software", "mau"),
        ),
    ],
    ids=str,
)
def test_rsa_encryption(share, mechanism, options, names):
    keys = share(cf.RSA(2048), names)
    command = ["-inkey", "key.pem", *itertools.chain(*(("-pkeyopt", each) for each in options))]
    ciphertexts = [key.public_key().encrypt(MESSAGE, mechanism) for key in keys]
    ciphertexts.append(openssl("pkeyutl", "-encrypt", *command, input=MESSAGE))
    for ciphertext in ciphertexts:
        assert {key.decrypt(ciphertext, mechanism) for key in keys} == {MESSAGE}
        assert openssl("pkeyutl", "-decrypt", *command, input=ciphertext) == MESSAGE


@pytest.mark.parametrize("spec", [cf.EC("P-384"), cf.DH("ffdhe2048")], ids=str)
def test_key_agreement(share, software, tmp_path, spec):
    keys, peer = share(spec, NOT_MAU), software.generate_key(spec).public_key()
    (tmp_path / "peer.pem").write_bytes(peer.pem())
    padding = ["-pkeyopt", "pad:1"] if isinstance(spec, cf.DH) else []
    expected = openssl("pkeyutl", "-derive", "-inkey", "key.pem", "-peerkey", "peer.pem", *padding)
    assert {key.exchange(peer) for key in keys} == {expected}


@pytest.mark.parametrize("name", NOT_MAU)
@pytest.mark.parametrize(
    ("mode", "iv"), [("cbc", IV), ("ctr", IV), ("ctr", b"\xff" * 16)], ids=["cbc", "ctr", "wraps"]
)
def test_aes(engines, name, mode, iv):
    key = engines[name].generate_key(cf.AES(256), extractable=True)
    mechanism = cf.CBC(iv) if mode == "cbc" else cf.CTR(iv)
    command = "enc", f"-aes-256-{mode}", "-K", key.export().hex(), "-iv", iv.hex()
    assert openssl(*command, "-d", input=key.encrypt(MESSAGE, mechanism)) == MESSAGE
    assert key.decrypt(openssl(*command, input=MESSAGE), mechanism) == MESSAGE


@pytest.mark.parametrize("name", NOT_MAU)
def test_hmac_and_key_wrap(engines, name, tmp_path):
    mac = engines[name].generate_key(cf.HMACKey(256), extractable=True)
    option = f"hexkey:{mac.export().hex()}"
    command = "dgst", "-sha256", "-binary", "-mac", "HMAC", "-macopt", option
    assert mac.sign(MESSAGE) == openssl(*command, input=MESSAGE)
    wrapping = engines[name].generate_key(cf.AES(128), usage={"wrap"}, extractable=True)
    command = "enc", "-id-aes128-wrap", "-K", wrapping.export().hex(), "-iv", "a6" * 8
    (file := tmp_path / "key").write_bytes(mac.export())  # OpenSSL 3.5 does not wrap a pipe
    assert wrapping.wrap(mac) == openssl(*command, "-in", file)
