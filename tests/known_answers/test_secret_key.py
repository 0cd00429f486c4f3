"""NIST's and the RFCs' answers for AES, the MACs and the hashes."""

from collections import Counter

import pytest

import cryptoframe as cf
from support.vectors import CURRENT_NSS, nist, octets, on

HASHES = ["sha1", "sha224", "sha256", "sha384", "sha512"]

on_engines = on("software", "softhsm", "nss")
every_size = pytest.mark.parametrize("bits", [128, 192, 256])


def aes(engine, record, field, **options):
    [raw] = octets(record, field)
    return engine.import_secret(cf.AES(8 * len(raw)), raw, **options)


def streamed(stream, data):
    with stream:
        pieces = [stream.update(data[at : at + 7]) for at in range(0, len(data), 7)]
        return b"".join(pieces) + stream.finalize()


@on_engines
@every_size
@pytest.mark.parametrize(
    "file",
    ["CBC/CBCGFSbox{}.rsp", "CBC/CBCKeySbox{}.rsp", "CBC/CBCMMT{}.rsp", "CTR/aes-{}-ctr.txt"],
)
def test_cbc_and_ctr(engine, file, bits):
    records = nist(f"ciphers/AES/{file.format(bits)}", {"CIPHERTEXT"})
    records = [each for each in records if each["heading"] == "ENCRYPT"]
    for record in records:
        key = aes(engine, record, "KEY")
        iv, plaintext, ciphertext = octets(record, "IV", "PLAINTEXT", "CIPHERTEXT")
        mechanism = cf.CBC(iv, padding=False) if "CBC" in file else cf.CTR(iv)
        assert key.encrypt(plaintext, mechanism) == ciphertext
        assert key.decrypt(ciphertext, mechanism) == plaintext
        assert streamed(key.encryptor(mechanism), plaintext) == ciphertext
        assert streamed(key.decryptor(mechanism), ciphertext) == plaintext
    assert len(records) >= 3


@on_engines
@every_size
def test_gcm(engine, bits):
    met = Counter()
    for record in nist(f"ciphers/AES/GCM/gcmDecrypt{bits}.rsp", {"PT", "FAIL"}):
        if record["Taglen"] != "128" or record["IVlen"] == "8":
            continue
        key = aes(engine, record, "Key")
        nonce, aad, ciphertext, tag = octets(record, "IV", "AAD", "CT", "Tag")
        mechanism = cf.GCM(nonce=nonce, aad=aad)
        if "FAIL" in record:
            with pytest.raises(cf.DecryptionFailed):
                key.decrypt(ciphertext + tag, mechanism)
        else:
            [plaintext] = octets(record, "PT")
            assert key.decrypt(ciphertext + tag, mechanism) == plaintext
            assert key.encrypt(plaintext, mechanism) == ciphertext + tag
        met["FAIL" in record, len(nonce)] += 1
    assert len(met) == 4
    assert met.total() == 750


@on_engines
@every_size
def test_key_wrap(engine, bits):
    met = Counter()
    for record in nist(f"keywrap/kwtestvectors/KW_AD_{bits}.txt", {"P", "FAIL"}):
        size, [blob] = int(record["PLAINTEXT LENGTH"]), octets(record, "C")
        if size > 320:
            continue
        key = aes(engine, record, "K", usage={"wrap", "unwrap"})
        spec = cf.AES(size) if size <= 256 else cf.HMACKey(size)
        if "FAIL" in record:
            with pytest.raises(cf.DecryptionFailed):
                key.unwrap(blob, spec)
        else:
            inner = key.unwrap(blob, spec, extractable=True)
            assert [inner.export()] == octets(record, "P")
            assert key.wrap(inner) == blob
        met["FAIL" in record] += 1
    assert met == {False: 320, True: 80}


@on_engines
@pytest.mark.parametrize("hash", HASHES)
def test_hmac(engine, hash):
    records = list(nist(f"HMAC/rfc-{2202 if hash == 'sha1' else 4231}-{hash}.txt", {"MD"}))
    for record in records:
        raw, message, mac = octets(record, "Key", "Msg", "MD")
        key = engine.import_secret(cf.HMACKey(8 * len(raw)), raw, extractable=True)
        assert key.sign(message, cf.HMAC(hash)) == mac
        assert key.export() == raw
        with pytest.raises(cf.InvalidSignature):
            key.verify(mac, message + b"!", cf.HMAC(hash))
    assert len(records) >= 6


@on("software", "softhsm", "nss", CURRENT_NSS)
@every_size
def test_cmac(engine, bits):
    records = list(nist(f"CMAC/nist-800-38b-aes{bits}.txt", {"OUTPUT"}))
    for record in records:
        key, (message, mac) = aes(engine, record, "KEY"), octets(record, "MESSAGE", "OUTPUT")
        assert key.sign(message, cf.CMAC()) == mac
        key.verify(mac, message, cf.CMAC())
        with pytest.raises(cf.InvalidSignature):
            key.verify(mac, message + b"!", cf.CMAC())
    assert len(records) == 4


@on("software", "softhsm")
@pytest.mark.parametrize("hash", HASHES)
@pytest.mark.parametrize("length", ["Short", "Long"])
def test_digests(engine, hash, length):
    family = "SHA1" if hash == "sha1" else "SHA2"
    records = list(nist(f"hashes/{family}/{hash.upper()}{length}Msg.rsp", {"MD"}))
    for record in records:
        message, digest = octets(record, "Msg", "MD")
        assert engine.digest(message[: int(record["Len"]) // 8], hash) == digest
    assert len(records) >= 64
