"""Keys in a real Vault: names, versions, batches and policies."""

import base64
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import cryptoframe as cf
from cryptoframe_engines.vault._client import TransitClient
from support.programs import python
from support.vault import MAX_STRING_LENGTH

pytestmark = pytest.mark.conda

P256, AES, HMAC, RSA = cf.EC("P-256"), cf.AES(256), cf.HMACKey(256), cf.RSA(2048)
TYPES = {P256: "ecdsa-p256", cf.Ed25519(): "ed25519", RSA: "rsa-2048", AES: "aes256-gcm96"}


def make(engine, spec=P256, label="k", **options):
    return engine.generate_key(spec, label=label, persistent=True, **options)


def on_host(key):
    if isinstance(key, cf.SecretKey):
        return cf.open("software").import_secret(key.spec, key.export())
    return cf.open("software").import_key(key.public_key().der())


def use(key):
    """Use the key, and check on the host that it was this very key."""
    if key.spec == AES:
        assert on_host(key).decrypt(key.encrypt(b"m")) == b"m"
    else:
        on_host(key).verify(key.sign(b"m"), b"m")


@pytest.fixture
def requests_made(monkeypatch):
    """The path and body of each request that the engine makes."""
    made, request = [], TransitClient.request

    def recording(self, method, path, **body):
        made.append((path, body))
        return request(self, method, path, **body)

    monkeypatch.setattr(TransitClient, "request", recording)
    return made


def test_a_label_is_text_and_a_plain_one_is_the_name(vault, transit):
    labels = ["web.1", "WEB.1", "../../sys/seal", "a/rotate", "é ?#%2F\n", "cf-label-61", "a", "."]
    labels += ["a..b"]
    ids = {label: make(vault, label=label).id for label in labels}
    unlabelled = make(vault, label=None)
    assert {key.label: key.id for key in vault.keys()} == ids | {None: unlabelled.id}
    assert {label: vault.find_key(label=label).id for label in labels} == ids
    assert transit("GET", "keys/web.1")["auto_rotate_period"] == 0
    with pytest.raises(cf.KeyNotFound):
        vault.find_key(id=ids["a"][:-1] + b"../keys/a")
    with pytest.raises(cf.InvalidInput, match="too long"):
        make(vault, label="é" * 100)


def test_what_vault_cannot_keep_is_refused_before_anything_is_made(vault):
    with pytest.raises(cf.Unsupported, match="persistent=True") as refusal:
        vault.generate_key(P256)
    assert refusal.value.needs == "persistent"
    for options in ({"id": b"1"}, {"wrappable": True}, {"usage": {"sign", "exchange"}}):
        with pytest.raises(cf.Unsupported):
            make(vault, **options)
    assert vault.keys() == []
    assert make(vault, usage={"sign"}).usage == vault.find_key(label="k").usage == {"sign"}


@pytest.mark.parametrize(("spec", "use"), [(RSA, "sign"), (RSA, "decrypt"), (AES, "encrypt")])
def test_a_restriction_that_transit_cannot_keep_is_refused(vault, spec, use):
    with pytest.raises(cf.Unsupported, match="policy"):
        make(vault, spec, usage={use})
    assert vault.keys() == []


@pytest.mark.parametrize("spec", [P256, AES, HMAC, RSA], ids=str)
def test_a_new_key_can_have_the_usage_of_another(vault, spec):
    first = make(vault, spec)
    assert make(vault, spec, "next", usage=first.usage).usage == vault.find_key(label="k").usage


def test_a_public_key_alone_verifies_and_says_that_it_can_do_no_more(vault, transit):
    private = cf.open("software").generate_key(RSA)
    pem = private.public_key().pem().decode()
    transit("POST", "keys/k/import", type=TYPES[RSA], public_key=pem, exportable=True)
    key = vault.find_key(label="k")
    key.public_key().verify(private.sign(b"m"), b"m")
    ciphertext = key.public_key().encrypt(b"m")
    for private_use in (lambda: key.sign(b"m"), lambda: key.decrypt(ciphertext), key.export):
        with pytest.raises(cf.Unsupported, match="only the public half"):
            private_use()


def test_a_key_of_another_kind_hides_no_other(vault, transit, caplog):
    transit("POST", "keys/chacha", type="chacha20-poly1305")
    transit("POST", "keys/derived", type="ed25519", derived=True)
    transit("POST", "keys/plain", type="ed25519")
    assert [key.label for key in vault.keys()] == ["plain"]
    assert "cannot list 2 of its keys, such as chacha" in caplog.text
    for label in ("chacha", "derived"):
        with pytest.raises(cf.Unsupported, match=label):
            vault.find_key(label=label)


def test_ciphertexts_are_vaults_own_without_the_prefix(vault, transit):
    ciphertext = make(vault, AES).encrypt(b"m", cf.GCM(aad=b"a"))
    text = "vault:v1:" + base64.b64encode(ciphertext).decode()
    assert transit("POST", "decrypt/k", ciphertext=text, associated_data="YQ==") == {
        "plaintext": "bQ=="
    }


@pytest.mark.parametrize("spec", [P256, AES, HMAC], ids=str)
def test_a_key_stays_on_its_version(vault, transit, spec):
    old = make(vault, spec, extractable=True)
    exported = old.export()
    transit("POST", "keys/k/rotate")
    new = vault.find_key(label="k")
    assert vault.keys() == [new, old]
    assert new.id != old.id
    assert old.export() == vault.find_key(id=old.id).export() == exported != new.export()
    for key in (old, new, vault.find_key(id=old.id)):
        use(key)


@pytest.mark.parametrize(("spec", "size"), [(AES, 1), (AES, 100_000), (RSA, 1)], ids=str)
def test_a_label_decrypts_what_every_live_version_made(vault, transit, spec, size):
    def encrypt_and_rotate(plaintext):
        key = vault.find_key(label="k")
        ciphertext = (key if spec == AES else key.public_key()).encrypt(plaintext)
        transit("POST", "keys/k/rotate")
        return ciphertext

    make(vault, spec)
    plaintexts = [b"a" * size, b"b" * size]
    ciphertexts = list(map(encrypt_and_rotate, plaintexts))
    newest = vault.find_key(label="k")
    assert list(map(newest.decrypt, ciphertexts)) == plaintexts
    transit("POST", "keys/k/config", min_decryption_version=2)
    assert newest.decrypt(ciphertexts[1]) == plaintexts[1]
    with pytest.raises(cf.DecryptionFailed):
        newest.decrypt(ciphertexts[0])


@pytest.mark.parametrize("spec", [P256, HMAC], ids=str)
def test_a_failed_signature_says_that_older_versions_exist(vault, transit, spec):
    def refusal(signature):
        key = vault.find_key(label="k")
        with pytest.raises(cf.InvalidSignature) as failure:
            (key if spec == HMAC else key.public_key()).verify(signature, b"m")
        return str(failure.value)

    signature = make(vault, spec).sign(b"m")
    transit("POST", "keys/k/rotate")
    assert "older versions" in refusal(signature)
    transit("POST", "keys/k/config", min_decryption_version=2)
    assert "older versions" not in refusal(signature)


def test_an_older_ciphertext_decrypts_though_it_is_above_the_newest_modulus(vault, transit):
    def modulus(key):
        return key.public_key().as_cryptography().public_numbers().n

    old = new = make(vault, RSA)
    while modulus(new) > modulus(old) * 49 // 50:
        old = max(old, new, key=modulus)
        transit("POST", "keys/k/rotate")
        new = vault.find_key(label="k")
    ciphertexts = iter(lambda: old.public_key().encrypt(b"m"), None)
    ciphertext = next(each for each in ciphertexts if int.from_bytes(each) > modulus(new))
    assert new.decrypt(ciphertext) == b"m"
    for wrong in (b"\xff" * 256, ciphertext[1:], b"\0" + ciphertext):
        with pytest.raises(cf.DecryptionFailed):
            new.decrypt(wrong)


def test_a_key_is_destroyed_only_when_its_older_versions_are_retired(vault, transit, mount):
    old = make(vault, AES)
    ciphertext = old.encrypt(b"m")
    transit("POST", "keys/k/rotate")
    new = vault.find_key(label="k")
    with pytest.raises(cf.Unsupported, match="newer version"):
        old.destroy()
    with pytest.raises(cf.Unsupported, match=f"{mount}/keys/k/config min_decryption_version=2"):
        new.destroy()
    assert old.decrypt(ciphertext) == b"m"
    transit("POST", "keys/k/config", min_decryption_version=2)
    new.destroy()
    assert vault.keys() == []


def test_a_version_that_may_not_encrypt_is_listed_and_decrypts(vault, transit):
    old = make(vault, AES)
    ciphertext = old.encrypt(b"m")
    transit("POST", "keys/k/rotate")
    transit("POST", "keys/k/config", min_encryption_version=2)
    _, listed = vault.keys()
    for key in (old, listed, vault.find_key(id=old.id), vault.find_key(id=listed.id)):
        assert key.decrypt(ciphertext) == b"m"
    with pytest.raises(cf.PermissionDenied, match="minimum"):
        old.encrypt(b"m")


@pytest.mark.parametrize("min_encryption_version", [0, 2])
@pytest.mark.parametrize("spec", [P256, AES, HMAC], ids=str)
def test_a_retired_version_is_not_found(vault, transit, spec, min_encryption_version):
    old = make(vault, spec, extractable=True)
    if spec == AES:
        uses = [partial(old.encrypt, b"m"), partial(old.decrypt, old.encrypt(b"m"))]
    else:
        verify = (old if spec == HMAC else old.public_key()).verify
        uses = [partial(old.sign, b"m"), partial(verify, old.sign(b"m"), b"m")]
    transit("POST", "keys/k/rotate")
    limits = {"min_decryption_version": 2, "min_encryption_version": min_encryption_version}
    transit("POST", "keys/k/config", **limits)
    for use_of_old in [*uses, old.export, old.destroy]:
        with pytest.raises(cf.KeyNotFound, match="retired"):
            use_of_old()
    with pytest.raises(cf.KeyNotFound):
        vault.find_key(id=old.id)
    assert vault.keys() == [vault.find_key(label="k")]


def test_whatever_is_encrypted_can_be_decrypted(vault):
    key, limit = make(vault, AES), MAX_STRING_LENGTH // 4 * 3
    largest = limit - 100
    assert key.decrypt(key.encrypt(bytes(largest))) == bytes(largest)
    for size in (limit - 36, limit - 28, limit):
        with pytest.raises(cf.InvalidInput, match="size limit"):
            key.encrypt(bytes(size))


def test_a_fault_in_vault_is_not_blamed_on_the_data(vault, monkeypatch):
    def failing_inside(self, method, path, **body):
        if "batch_input" in body:
            return {"batch_results": [{"error": "storage entry not found", "valid": False}]}
        return request(self, method, path, **body)

    key, request = make(vault, RSA), TransitClient.request
    signature, ciphertext = key.sign(b"m"), key.public_key().encrypt(b"m")
    monkeypatch.setattr(TransitClient, "request", failing_inside)
    for call in (
        partial(key.public_key().verify, signature, b"m"),
        partial(key.decrypt, ciphertext),
    ):
        with pytest.raises(cf.Error, match="storage entry") as failure:
            call()
        assert type(failure.value) is cf.Error


def test_finding_a_label_and_signing_take_one_request_each(vault, requests_made):
    make(vault)
    requests_made.clear()
    vault.find_key(label="k").sign(b"m")
    assert [path for path, _ in requests_made] == ["keys/k", "sign/k"]


@pytest.mark.parametrize("spec", [*TYPES, HMAC], ids=str)
def test_a_key_never_becomes_the_one_that_took_its_name(vault, transit, spec):
    old = make(vault, spec, extractable=True)
    uses = [old.export, old.destroy]
    uses += [lambda: old.encrypt(b"m")] if spec == AES else [lambda: old.sign(b"m")]
    transit("POST", "keys/k/config", deletion_allowed=True)
    transit("DELETE", "keys/k")
    for use_of_old in uses:
        with pytest.raises(cf.KeyNotFound):
            use_of_old()
    assert vault.keys() == []  # Transit's encrypt would have made one
    new = make(vault, spec, extractable=True)
    if isinstance(old, cf.PrivateKey):
        uses += [lambda: old.sign_many([b"m"] * 3)]
        uses += [lambda: old.public_key().verify(new.sign(b"m"), b"m")]
    if spec in (AES, RSA):
        uses += [lambda: old.decrypt(on_host(new).encrypt(b"m"))]
    for use_of_old in [*uses, lambda: vault.find_key(id=old.id)]:
        with pytest.raises(cf.KeyNotFound):
            use_of_old()
    use(new)


def test_of_callers_that_race_for_a_label_one_wins(vault):
    def attempt(label):
        start.wait()
        try:
            return make(vault, label=label).label
        except cf.KeyExists:
            return None

    start, labels = threading.Barrier(6), [str(number) for number in range(8) for _ in range(6)]
    with ThreadPoolExecutor(6) as threads:
        assert sorted(filter(None, threads.map(attempt, labels))) == sorted(set(labels))


def test_lost_answers_neither_duplicate_nor_disown_a_key(vault, monkeypatch):
    send, seen = TransitClient._send, set()

    def losing_each_first_answer(self, server, method, path, *rest):
        answer = send(self, server, method, path, *rest)
        if (method, path) not in seen:
            seen.add((method, path))
            raise cf.EngineUnavailable("the connection was reset")
        return answer

    monkeypatch.setattr(TransitClient, "_send", losing_each_first_answer)
    key = make(vault)
    assert [each.id for each in vault.keys()] == [key.id]
    key.destroy()
    assert vault.keys() == []


def test_sign_many_sends_digests_in_batches(vault, requests_made):
    key, messages = make(vault), [bytes(size) for size in range(600)]
    requests_made.clear()
    signatures, public = key.sign_many(messages), on_host(key)
    assert sorted(len(body["batch_input"]) for _, body in requests_made) == [24, 192, 192, 192]
    assert {len(item["input"]) for _, body in requests_made for item in body["batch_input"]} == {44}
    for signature, message in zip(signatures, messages, strict=True):
        public.verify(signature, message)


def test_an_error_for_one_item_of_a_batch_is_raised(vault, transit, monkeypatch):
    key, request = make(vault), TransitClient.request

    def spoiling_one_item(self, method, path, **body):
        body["batch_input"][5]["input"] = "not base64"
        return request(self, method, path, **body)

    monkeypatch.setattr(TransitClient, "request", spoiling_one_item)
    with pytest.raises(cf.Error, match="base64"):
        key.sign_many([b"m"] * 9)


def test_concurrent_calls_share_requests_and_keep_their_own_errors(vault, requests_made):
    key = make(vault, AES, extractable=True)
    plaintexts, encrypt = [os.urandom(8) for _ in range(320)], on_host(key).encrypt

    def decrypt(plaintext):
        try:
            return key.decrypt(encrypt(plaintext) + bytes(plaintext[0] % 2))
        except cf.DecryptionFailed:
            return None

    with ThreadPoolExecutor(32) as threads:
        results = list(threads.map(decrypt, plaintexts))
    assert results == [None if each[0] % 2 else each for each in plaintexts]
    assert sum(path == "decrypt/k" for path, _ in requests_made) < len(plaintexts)


def test_large_messages_go_singly_and_have_a_limit(vault, requests_made):
    key, messages = make(vault, cf.Ed25519()), [bytes(100_000), b""]
    assert key.sign_many(messages) == list(map(key.sign, messages))
    assert [len(body["batch_input"]) for path, body in requests_made if path == "sign/k"] == [1] * 4
    for size in (1 << 22, 1 << 25):
        with pytest.raises(cf.InvalidInput, match="limit"):
            key.sign(bytes(size))


def test_random_comes_in_pieces(vault):
    assert len(set(vault.random(300_000)[-9000:])) == 256
    assert [len(vault.random(size)) for size in (0, 300_000)] == [0, 300_000]


def test_a_forked_child_has_connections_of_its_own(vault, mount):
    make(vault)
    source = """
        import os, sys, cryptoframe as cf
        key = cf.open("vault", mount=sys.argv[1]).find_key(label="k")
        public = cf.open("software").import_key(key.public_key().der())
        key.sign(b"warm")
        child = os.fork()
        for _ in range(50):
            public.verify(key.sign(message := os.urandom(8)), message)
        sys.exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(source, mount).stderr == ""


def test_the_least_policies_that_the_docs_give(server, mount, vault, transit, monkeypatch):
    def limited_to(policy):
        paths = {f"{mount}/{path}": allowed for path, allowed in policy.items()}
        monkeypatch.setenv("VAULT_TOKEN", server.new_token(paths))
        return cf.open("vault", mount=mount)

    with pytest.raises(cf.PermissionDenied, match="sign/k"):
        make(limited_to({"keys/k": "update"})).sign(b"m")
    with pytest.raises(cf.PermissionDenied, match="hmac/s"):
        make(limited_to({"keys/s": "update"}), AES, "s")  # it leaves the label free
    secret = make(limited_to({"keys/s": "update", "hmac/s": "update"}), AES, "s")
    key = limited_to({"keys/k": "read", "sign/k": "update"}).find_key(label="k")
    use(key)
    with pytest.raises(cf.PermissionDenied, match=f"policy does not allow POST {mount}/verify/k"):
        key.public_key().verify(key.sign(b"m"), b"m")
    policy = {"keys/s": "read", "hmac/s": "update", "encrypt/s": "update", "decrypt/s": "update"}
    found = limited_to(policy).find_key(id=secret.id)
    assert found.decrypt(found.encrypt(b"m")) == b"m"
    assert [key.label for key in limited_to({"keys": "list", "keys/k": "read"}).keys()] == ["k"]
    with pytest.raises(cf.PermissionDenied, match="DELETE"):
        limited_to({"keys/k": "read", "keys/k/config": "update"}).find_key(label="k").destroy()
    assert not transit("GET", "keys/k")["deletion_allowed"]
    limited_to({"keys/k": "read delete", "keys/k/config": "update"}).find_key(label="k").destroy()
    assert [key.label for key in vault.keys()] == ["s"]
    assert limited_to({"random": "update"}).ping() is None
    assert len(limited_to({"random": "update"}).random(8)) == 8
    for spec, kind in ((P256, "signing"), (AES, "encryption"), (HMAC, "hmac")):
        exported = make(vault, spec, kind, extractable=True).export()
        policy = {f"keys/{kind}": "read", f"export/{kind}-key/{kind}/*": "read"}
        policy |= {} if spec == P256 else {f"hmac/{kind}": "update"}
        assert limited_to(policy).find_key(label=kind).export() == exported
