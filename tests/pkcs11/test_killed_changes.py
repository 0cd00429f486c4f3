"""A change that is killed before any of its calls to the token is finished by running it again."""

import shutil
from contextlib import suppress
from itertools import count

import pytest
from cryptography.hazmat.primitives import keywrap, serialization

import cryptoframe as cf
from cryptoframe._core.keys import transfer
from support.certificates import IS_CA, certificate, new_key
from support.killing import dies, kill_before
from support.tokens import pkcs11_tool

KEK, SECRET, P256, AES = bytes(range(32)), bytes(range(1, 33)), cf.EC("P-256"), cf.AES(256)
ROOT, MIDDLE, KEY, NEW = (new_key() for _ in range(4))
ISSUERS = [
    certificate(MIDDLE, "middle", by=(ROOT, "root"), extensions=[IS_CA]),
    certificate(ROOT, "root", extensions=[IS_CA]),
]
OLD_CHAIN, RENEWED_CHAIN, NEW_CHAIN = (
    [certificate(key, name, by=(MIDDLE, "middle")), *ISSUERS]
    for key, name in ((KEY, "old"), (KEY, "renewed"), (NEW, "new"))
)
PKCS8 = NEW.private_bytes(
    serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
STORED = {"label": "new", "id": b"\2", "persistent": True}

# Killing a process before a call that only reads leaves what killing it before the next one does.
CHANGING_CALLS = "create", "write", "destroy", "unwrap", "generate", "generate_pair"
OTHER_CALLS = "find", "read", "size_of", "wrap", "begin", "process", "verify", "is_logged_in"


def rename(engine, source):
    with suppress(cf.KeyNotFound):
        engine.find_key(label="web").rename("renamed")
    assert isinstance(engine.find_key(label="renamed"), cf.PrivateKey)


def destroy(engine, source):
    with suppress(cf.KeyNotFound):
        engine.find_key(label="web").destroy()
    assert [key.label for key in engine.keys()] == ["kek"]


def store_certificates(engine, source):
    key = engine.find_key(label="web")
    assert key.certificates_der()[0] in (OLD_CHAIN[0], RENEWED_CHAIN[0])
    key.store_certificates(RENEWED_CHAIN)
    assert key.certificates_der() == RENEWED_CHAIN


def unwrap_private_key(engine, source):
    blob = keywrap.aes_key_wrap_with_padding(KEK, PKCS8)
    key = engine.find_key(label="kek").unwrap(blob, P256, NEW.public_key(), **STORED)
    assert key.public_key().as_cryptography() == NEW.public_key()


def unwrap_wrapping_key(engine, source):
    blob = keywrap.aes_key_wrap(KEK, SECRET)
    key = engine.find_key(label="kek").unwrap(blob, AES, usage={"unwrap"}, **STORED)
    assert key.unwrap(keywrap.aes_key_wrap(SECRET, KEK), AES, extractable=True).export() == KEK


def unwrap_in_a_batch(engine, source):
    with engine._backend.provider.storing_many():
        unwrap_wrapping_key(engine, source)


def copy_to(engine, source):
    assert source.find_key(label="new").copy_to(engine).certificates_der() == NEW_CHAIN


def import_key(engine, source):
    with suppress(cf.KeyExists):  # it had finished
        engine.import_key(NEW, **STORED)
    assert engine.find_key(label="new").public_key().as_cryptography() == NEW.public_key()


QUICK_STRIDES = {copy_to: 7, unwrap_wrapping_key: 2, unwrap_in_a_batch: 3}


def is_killed(step, spec, source, calls, position):
    """Run a step in a child process that is killed before the call at this position, if any."""

    def work():
        engine = cf.open(spec, allow_weak=True)
        kill_before(calls, position)
        step(engine, source)

    return dies(work)


def objects_on(token):
    """Return each object's attributes, as another program shows them."""
    objects = []
    for line in pkcs11_tool(token, "--list-objects").stdout.splitlines():
        if line.startswith(" "):
            objects[-1] += line
        else:
            objects.append(line.partition(" object ")[0])  # a data object's handle follows
    return sorted(objects)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "step",
    [
        rename,
        destroy,
        store_certificates,
        unwrap_private_key,
        unwrap_wrapping_key,
        unwrap_in_a_batch,
        copy_to,
        import_key,
    ],
)
def test_a_retry_leaves_what_an_undisturbed_run_does(softhsm, tmp_path, monkeypatch, scale, step):
    monkeypatch.setattr(transfer, "_TRANSPORT_PAIR", cf.RSA(1024))
    source = cf.open("software", dir=tmp_path / "source", plain=True, allow_weak=True)
    source.import_key(NEW, wrappable=True, **STORED).store_certificates(NEW_CHAIN)
    with cf.open(softhsm.spec) as engine:
        engine.import_secret(AES, KEK, label="kek", usage={"unwrap"}, persistent=True)
        key = engine.import_key(KEY, label="web", id=b"\1", persistent=True)
        key.store_certificates(OLD_CHAIN)
    tokens = softhsm.directory / "tokens"
    start = shutil.copytree(tokens, tmp_path / "start")
    calls = scale(CHANGING_CALLS, CHANGING_CALLS + OTHER_CALLS)
    assert not is_killed(step, softhsm.spec, source, calls, None)
    expected = objects_on(softhsm)
    for position in count(step=scale(QUICK_STRIDES.get(step, 1), 1)):
        shutil.rmtree(tokens)
        shutil.copytree(start, tokens)
        if not is_killed(step, softhsm.spec, source, calls, position):
            break
        with cf.open(softhsm.spec, allow_weak=True) as engine:
            step(engine, source)
        assert objects_on(softhsm) == expected, f"killed before call {position}"
    assert position > 3


@pytest.mark.parametrize("has_public_half", [False, True])
def test_another_key_under_the_name_is_never_taken_over(softhsm, token, has_public_half):
    kek = token.import_secret(AES, KEK, usage={"unwrap"})
    token.import_key(KEY, **STORED)
    if not has_public_half:
        pkcs11_tool(softhsm, "--delete-object", "--type", "pubkey", "--id", "02")
    before, blob = objects_on(softhsm), keywrap.aes_key_wrap_with_padding(KEK, PKCS8)
    with pytest.raises(cf.KeyExists):
        token.import_key(NEW, **STORED)
    with pytest.raises(cf.KeyExists):
        token.import_key(KEY, wrappable=True, **STORED)
    with pytest.raises(cf.KeyExists):
        kek.unwrap(blob, P256, NEW.public_key(), **STORED)
    with pytest.raises(cf.InvalidInput, match="not the public half"):
        kek.unwrap(blob, P256, KEY.public_key(), **STORED)
    assert objects_on(softhsm) == before


@pytest.mark.parametrize("usage", [{"encrypt"}, {"wrap"}, {"unwrap"}], ids=min)
def test_unwrapping_again_gives_the_stored_secret_key_only_if_it_is_the_same(token, usage):
    kek, options = token.import_secret(AES, KEK, usage={"unwrap"}), STORED | {"usage": usage}
    for _ in range(2):
        kek.unwrap(keywrap.aes_key_wrap(KEK, SECRET), AES, **options)
    with pytest.raises(cf.KeyExists):
        kek.unwrap(keywrap.aes_key_wrap(KEK, SECRET[::-1]), AES, **options)
    assert [key.label for key in token.keys() if key.persistent] == ["new"]


def test_a_key_that_nss_unwrapped_with_every_usage_is_narrowed_by_the_retry(nss):
    def unwrap(engine, source=None):
        kek = engine.import_secret(AES, KEK, usage={"unwrap"})
        blob = keywrap.aes_key_wrap_with_padding(KEK, PKCS8)
        return kek.unwrap(blob, P256, NEW.public_key(), usage={"exchange"}, **STORED)

    assert is_killed(unwrap, nss, None, ["write"], 1)  # the first write is to the session copy
    with cf.open(nss) as engine:
        assert "sign" in engine.find_key(label="new").usage
        assert unwrap(engine).usage == engine.find_key(label="new").usage == {"exchange"}
