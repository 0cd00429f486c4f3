"""Keys with known values for the tests of backups, and a reader of backups that uses only pyca."""

import hashlib
import hmac
import json
from base64 import b64decode, b64encode

from asn1crypto.parser import peek
from cryptography.hazmat.primitives import hashes, keywrap, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding

import cryptoframe as cf
from support.certificates import IS_CA, certificate
from support.rsa_keys import rsa_key


def _value(name, size):
    return hashlib.shake_128(name.encode()).digest(size)


KEK, RECOVERY = _value("kek", 32), rsa_key(1024, 1024, 65539)
CA, WEB, PARTNER = (
    ec.derive_private_key(int.from_bytes(_value(name, 32)) >> 1, ec.SECP256R1())
    for name in ("ca", "web", "partner")
)
CA_CERTIFICATE = certificate(CA, "ca", extensions=[IS_CA])
CHAINS = {"ca": [CA_CERTIFICATE], "web": [certificate(WEB, by=(CA, "ca")), CA_CERTIFICATE]}
KEYS = {  # each key's value, usage and protection
    "ca": (CA, {"sign"}, "wrappable"),
    "web": (WEB, {"sign", "exchange"}, "extractable"),
    "mail": (rsa_key(1024), {"decrypt"}, "wrappable"),
    "données": ((cf.AES(256), _value("a", 32)), {"encrypt", "decrypt"}, "wrappable"),
    "inbox": ((cf.AES(128), _value("b", 16)), {"unwrap"}, "wrappable"),
    "webhook": ((cf.HMACKey(384), _value("c", 48)), {"sign"}, "extractable"),
    "partner": (PARTNER.public_key(), {"sign"}, "wrappable"),
}


def fill(engine, labels=KEYS):
    for number, label in enumerate(KEYS, 1):
        value, usage, protection = KEYS[label]
        options = {"label": label, "id": bytes([number]), "usage": usage, protection: True}
        if label not in labels:
            continue
        if isinstance(value, tuple):
            engine.import_secret(*value, persistent=True, **options)
        else:
            key = engine.import_key(value, persistent=True, **options)
            key.store_certificates(CHAINS.get(label, []))


def add_wrapping_key(engine, kind="aes"):
    options = {"label": "recovery", "id": b"\xff", "persistent": True}
    if kind == "aes":
        return engine.import_secret(cf.AES(256), KEK, usage={"wrap", "unwrap"}, **options)
    return engine.import_key(RECOVERY, usage={"unwrap"}, **options)


def contents(spec):
    """Return all that can be seen of each key but the wrapping key, with its value."""
    with cf.open(spec) as engine:
        keys = [key for key in engine.keys() if key.label != "recovery"]
        known = engine.import_secret(cf.AES(256), KEK, usage={"wrap"})
        found = {
            key.label: (
                (key.id, key.spec, key.usage, key.extractable, key.wrappable),
                known.wrap(key) if isinstance(key, cf.SecretKey) else _public_of(key),
                key.certificates_der(),
            )
            for key in keys
        }
    assert len(found) == len(keys)
    return found


def _public_of(key):
    is_private = isinstance(key, cf.PrivateKey)
    return is_private, (key.public_key() if is_private else key).der()


def oaep(method):
    hash = {"rsa-oaep-sha256": hashes.SHA256(), "rsa-oaep-sha1": hashes.SHA1()}[method]
    return padding.OAEP(padding.MGF1(hash), hash, None)


def mac_of(backup, mac_key):
    signed = {name: value for name, value in backup.items() if name != "mac"}
    text = json.dumps(signed, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = hashlib.sha256(text.encode()).digest()
    return b64encode(hmac.digest(mac_key, digest, "sha256")).decode()


def open_independently(content):
    """Follow docs/guide/backup.md, and return each key's fields and value by its label."""
    backup = json.loads(content)
    assert (backup["kind"], backup["format"]) == ("cryptoframe backup", 1)
    [root] = {
        keywrap.aes_key_unwrap(KEK, b64decode(blob))
        if method == "aes-kw"
        else RECOVERY.decrypt(b64decode(blob), oaep(method))
        for method, blob in backup["root_key"].items()
    }
    transport, mac_key = (
        keywrap.aes_key_unwrap(root, b64decode(backup[name]))
        for name in ("transport_key", "mac_key")
    )
    assert backup["mac"] == mac_of(backup, mac_key)

    def value_of(key):
        blob = b64decode(key["wrapped_key"])
        if not blob:
            return serialization.load_der_public_key(b64decode(key["public_key"]))
        if key["public_key"]:
            padded = keywrap.aes_key_unwrap_with_padding(transport, blob)
            return serialization.load_der_private_key(
                padded[: peek(padded)], None, unsafe_skip_rsa_key_validation=True
            )
        bits = int(key["type"].removeprefix("aes").removeprefix("hmac"))
        if bits < 128 or bits % 64:
            return keywrap.aes_key_unwrap_with_padding(transport, blob)
        return keywrap.aes_key_unwrap(transport, blob)

    return {key["label"]: (key, value_of(key)) for key in backup["keys"]}
