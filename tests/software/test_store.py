"""The key store."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import cryptoframe as cf
from cryptoframe_engines.software._store.encryption import Encryption
from cryptoframe_engines.software._store.key_file import KeyFile
from support.programs import openssl, python
from support.samples import rsa_key

PASSWORD = "pässword"
SPECS = [cf.DSA(512), cf.EC("P-521"), cf.Ed25519(), cf.DH("ffdhe2048"), cf.AES(192), cf.HMACKey(40)]
SPECS += [cf.X25519(), cf.Ed448(), cf.EC("secp256k1"), cf.MLDSA(87), cf.MLKEM(768)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "deep" / "keys"


def store(folder, **options):
    plain = not any(options.values())
    return cf.open("software", dir=folder, allow_weak=True, plain=plain, **options)


def labels(folder):
    return sorted(key.label for key in store(folder).keys())


def add(engine, label):
    return engine.generate_key(cf.Ed25519(), label=label, persistent=True)


def certificate(key, name="k"):
    subject, now = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.now(UTC)
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key().as_cryptography(), 1, now, now
    )
    return builder.sign(key.as_cryptography(), None)


def in_another_process(folder, statements):
    opening = "import sys, cryptoframe as cf; engine = cf.open('software', dir=sys.argv[1])"
    return python(f"{opening}\n{statements}", folder).stdout


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_every_kind_of_key_is_there_for_another_process(folder, password):
    with store(folder, password=password) as engine:
        assert not folder.exists()
        keys = [engine.generate_key(spec, persistent=True, extractable=True) for spec in SPECS]
        keys += [engine.import_key(rsa_key().public_key(), persistent=True)]
        aes, kek = keys[4], engine.generate_key(cf.AES(128), usage={"wrap", "unwrap"})
        keys += [kek.unwrap(kek.wrap(aes), aes.spec, persistent=True, extractable=True)]
        expected = sorted(f"{key.id.hex()} {key.spec} {key.export().hex()}" for key in keys)
    source = f"""
        import sys, cryptoframe as cf
        for key in cf.open("software", dir=sys.argv[1], password={password!r}).keys():
            print(key.id.hex(), key.spec, key.export().hex())
    """
    listed = python(source, folder)
    assert (sorted(listed.stdout.splitlines()), listed.stderr) == (expected, "")
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    assert folder.stat().st_mode & 0o777 == 0o700


def test_openssl_reads_a_key_with_the_password_alone(folder):
    label = "../../x\n-----BEGIN PUBLIC KEY-----\n/\\'\"é"
    store(folder, password=PASSWORD).import_key(rsa_key(), label=label, persistent=True)
    [file] = folder.glob("*.pem")
    public = rsa_key().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    assert openssl("pkey", "-in", file, "-passin", f"pass:{PASSWORD}", "-pubout") == public
    assert b":0927C0\n" in openssl("asn1parse", input=file.read_bytes().split(b"\n", 2)[2])
    assert cf.open().import_key(file.read_bytes(), password=PASSWORD).public_key().pem() == public
    assert store(folder, password=PASSWORD).find_key(label=label).label == label
    assert len(list(folder.parents[1].rglob("*"))) == 4


@pytest.mark.parametrize("ask_secret", [None, lambda _: None, lambda _: ""])
def test_a_new_store_needs_a_password_or_plain(folder, ask_secret):
    with pytest.raises(cf.AuthenticationFailed, match=r"needs a password.*plain=true"):
        add(cf.open("software", dir=folder, ask_secret=ask_secret), "k")
    assert not folder.exists()
    add(cf.open(f"software:dir={folder};plain=true"), "first")
    add(cf.open("software", dir=folder, ask_secret=ask_secret), "second")
    assert labels(folder) == ["first", "second"]
    for spec in ("software:plain=true", f"software:dir={folder};plain=true;password=x"):
        with pytest.raises(cf.InvalidInput, match="plain=true"):
            cf.open(spec)


def test_ping_fails_until_there_is_a_store(folder):
    with pytest.raises(cf.EngineUnavailable, match="no key store"):
        store(folder).ping()
    add(engine := store(folder), "k")
    assert engine.ping() is None


def test_passwords(folder, tmp_path):
    asked = []
    add(store(folder, ask_secret=lambda what: asked.append(what) or PASSWORD), "k")
    assert len(asked) == 2
    (tmp_path / "password").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    assert store(folder, password_source=tmp_path / "password").keys()
    add(store(tmp_path / "plain"), "k")
    answers = iter("ab")
    for attempt, message in (
        (lambda: store(folder), "needs its password"),
        (lambda: store(folder, password="other"), "wrong password"),
        (lambda: store(tmp_path / "plain", password=PASSWORD), "not encrypted"),
        (lambda: add(store(tmp_path / "new", ask_secret=lambda _: next(answers)), "k"), "differ"),
    ):
        with pytest.raises(cf.AuthenticationFailed, match=message):
            attempt()
    for spec in ("software:password=x", "software:dir=", f"software:dir={folder};password="):
        with pytest.raises(cf.InvalidInput):
            cf.open(spec)


@pytest.mark.parametrize("name", ["plain", "encrypted"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_store_of_format_1_still_opens(tmp_path, name, line_end):
    for file, text in json.loads(Path(__file__).with_name("format-1.json").read_text())[
        name
    ].items():
        (tmp_path / file).write_bytes(text.encode().replace(b"\n", line_end))
    engine = store(tmp_path, password="format 1" if name == "encrypted" else None)
    assert sorted((key.label, key.id, str(key.spec)) for key in engine.keys()) == [
        ("aes", b"\3", "AES(128)"),
        ("hmac", b"\4", "HMACKey(128)"),
        ("private", b"\1", "Ed25519()"),
        ("public--é", b"\2", "Ed25519()"),
    ]
    assert engine.find_key(label="aes").export() == bytes(range(16))
    engine.find_key(id=b"\2").verify(engine.find_key(id=b"\1").sign(b"m"), b"m")


@pytest.mark.parametrize(("name", "password"), [("plain", None), ("encrypted", "release 0.1.0")])
def test_a_stores_usage_protection_and_chains_still_open(tmp_path, name, password):
    frozen = json.loads(Path(__file__).with_name("format-1-usage-and-chains.json").read_text())
    for file, text in frozen[name].items():
        (tmp_path / file).write_text(text)
    keys = {key.label: key for key in cf.open("software", dir=tmp_path, password=password).keys()}
    assert {k.label: (k.id, k.usage, k.wrappable, k.extractable) for k in keys.values()} == {
        "default": (b"\1", {"encrypt", "decrypt", "sign", "wrap", "unwrap"}, False, False),
        "wrappable": (b"\2", {"encrypt"}, True, False),
        "certified": (b"\3", {"sign"}, True, True),
    }
    value = bytes(range(32))
    assert aes_key_unwrap(value, keys["default"].wrap(keys["wrappable"])) == value
    leaf, issuer = keys["certified"].certificates()
    leaf.verify_directly_issued_by(issuer)
    leaf.public_key().verify(keys["certified"].sign(b"m"), b"m")


def test_a_damaged_file_is_never_taken_for_a_missing_key(folder):
    add(store(folder), "damaged")
    [file] = folder.glob("*.pem")
    add(engine := store(folder), "sound")
    (folder / "notes.txt").write_text("not the store's")
    whole = file.read_text()
    for content in ("", whole[:-60], whole.replace("false", "true"), "[]\n" + whole):
        file.write_text(content)
        assert engine.find_key(label="sound")
        for call in (
            engine.keys,
            lambda: engine.find_key(label="damaged"),
            lambda: add(engine, "x"),
        ):
            with pytest.raises(cf.Error, match=file.name) as failure:
                call()
            assert type(failure.value) is cf.Error


def test_lost_or_newer_settings_and_a_lost_folder(folder):
    add(engine := store(folder), "k")
    settings = folder / "cryptoframe-store.json"
    for content, message in (('{"format": 2}', "format 2"), ("{", "is damaged")):
        settings.write_text(content)
        with pytest.raises(cf.Error, match=message):
            store(folder)
    settings.unlink()
    with pytest.raises(cf.Error, match="has keys but no"):
        store(folder)
    shutil.rmtree(folder)
    folder.mkdir()
    for call in (lambda: engine.find_key(label="k"), lambda: add(engine, "k")):
        with pytest.raises(cf.EngineUnavailable):
            call()


def test_a_key_from_a_later_release_is_not_used_and_hides_no_other(folder, caplog):
    add(store(folder), "later")
    [file] = folder.glob("*.pem")
    parsed = KeyFile.parse(file.read_bytes(), Encryption())
    parsed.fields["expires"] = 0
    file.write_bytes(parsed.dump())
    add(store(folder), "k")
    assert labels(folder) == ["k"]
    assert "cannot list 1 of its keys, such as later" in caplog.text
    with pytest.raises(cf.Unsupported, match="later release"):
        store(folder).find_key(label="later")


def test_an_old_object_neither_works_nor_destroys_its_successor(folder):
    old = add(store(folder), "k")
    store(folder).find_key(label="k").destroy()
    add(store(folder), "k")
    for use in (old.destroy, lambda: old.sign(b"m")):
        with pytest.raises(cf.KeyNotFound):
            use()
    assert labels(folder) == ["k"]


def test_a_key_that_another_process_destroyed_stops_working(folder):
    engine, mode = store(folder), cf.CTR(bytes(16))
    options = {"persistent": True, "extractable": True}
    ec, hmac = (engine.generate_key(spec, **options) for spec in (cf.EC("P-256"), cf.HMACKey(256)))
    aes = engine.generate_key(cf.AES(128), usage={"encrypt", "decrypt", "sign", "wrap"}, **options)
    sealed, other = aes.encrypt(b"m"), engine.generate_key(cf.AES(128), wrappable=True)
    uses = [partial(key.sign, b"m") for key in (ec, hmac, aes)]
    uses += [partial(ec.sign_many, [b"m"] * 3), partial(ec.exchange, ec.public_key()), ec.export]
    uses += [partial(aes.encrypt, b"m"), partial(aes.decrypt, sealed), partial(aes.wrap, other)]
    uses += [partial(aes.encryptor, mode), partial(aes.decryptor, mode), aes.export]
    uses += [partial(aes.wrap, other, cf.KWP())]
    away = folder.rename(folder.with_name("away"))
    assert all(use() for use in uses)  # a store that is out of reach has destroyed nothing
    away.rename(folder)
    in_another_process(folder, "for key in engine.keys(): key.destroy()")
    for use in uses:
        with pytest.raises(cf.KeyNotFound, match="destroyed"):
            use()


def test_restrictions_are_stored_as_fields(folder):
    engine = store(folder)
    for label, options in {
        "plain": {"extractable": True, "wrappable": True},
        "narrow": {"usage": {"sign"}},
        "wrappable": {"wrappable": True},
    }.items():
        key = engine.generate_key(cf.AES(128), label=label, persistent=True, **options)
        key.rename(f"{label}.")
    fields = [json.loads(file.read_text().partition("\n")[0]) for file in folder.glob("*.pem")]
    assert {
        each["label"]: each.keys() - {"label", "id", "kind", "extractable"} for each in fields
    } == {
        "plain.": {"usage"},
        "narrow.": {"usage"},
        "wrappable.": {"usage", "wrappable"},
    }
    listing = "for k in engine.keys(): print(k.label, len(k.usage), k.wrappable, k.extractable)"
    assert sorted(in_another_process(folder, listing).splitlines()) == [
        "narrow. 1 False False",
        "plain. 3 True True",
        "wrappable. 3 True False",
    ]


def test_a_rename_keeps_the_key_and_reaches_every_process(folder):
    key, _ = add(engine := store(folder), "old"), add(engine, "taken")
    key.store_certificates(chain := [certificate(key)])
    with pytest.raises(cf.KeyExists):
        key.rename("taken")
    key.rename("old")
    in_another_process(folder, "engine.find_key(label='old').rename('new')")
    found = engine.find_key(label="new")
    assert (found.id, found.certificates(), labels(folder)) == (key.id, chain, ["new", "taken"])
    in_another_process(folder, "engine.find_key(label='new').destroy()")
    for revive in (lambda: key.rename("back"), lambda: key.store_certificates(chain)):
        with pytest.raises(cf.KeyNotFound):
            revive()
    assert (labels(folder), engine.certificates()) == (["taken"], [])


def test_a_chain_follows_the_key_in_its_file(folder):
    key = add(engine := store(folder, password=PASSWORD), "k")
    [file] = folder.glob("*.pem")
    bare, chain = file.read_bytes(), [certificate(key), certificate(add(engine, "ca"), "ca")]
    key.store_certificates(chain)
    whole = file.read_bytes()
    assert whole.startswith(bare)
    assert openssl("x509", "-in", file) == chain[0].public_bytes(Encoding.PEM)
    assert engine.certificates() == [each.public_bytes(Encoding.DER) for each in chain]
    assert cf.open().import_key(whole, password=PASSWORD, certificates=True).certificates() == chain
    file.write_bytes(whole.replace(b"\n", b"\r\n"))
    assert key.certificates() == chain
    leaf, issuer = (each.public_bytes(Encoding.PEM) for each in chain)
    for altered in (whole.removesuffix(issuer), whole.replace(issuer, leaf), whole[:-40] + b"\xff"):
        file.write_bytes(altered)
        assert engine.find_key(label="k").sign(b"m")
        with pytest.raises(cf.Error, match="damaged or altered"):
            key.certificates()
    key.store_certificates([])
    assert (file.read_bytes(), key.certificates()) == (bare, [])


def test_a_full_disk_is_a_clear_error_and_loses_nothing(folder, monkeypatch):
    key = add(engine := store(folder), "k")
    before = {file: file.read_bytes() for file in folder.iterdir()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    for change in (
        lambda: add(engine, "other"),
        lambda: key.rename("other"),
        lambda: key.store_certificates([certificate(key)]),
    ):
        with pytest.raises(cf.Error, match=f"cannot write {folder}.*No space left") as failure:
            change()
        assert type(failure.value) is cf.Error
    assert (key.label, {file: file.read_bytes() for file in folder.iterdir()}) == ("k", before)


def test_processes_that_find_or_create_get_one_whole_key(folder):
    source = """
        import sys, cryptoframe as cf
        engine = cf.open("software", dir=sys.argv[1], plain=True)
        for label in map(str, range(40)):
            made = False
            try:
                key = engine.find_key(label=label)
            except cf.KeyNotFound:
                try:
                    key = engine.generate_key(cf.Ed25519(), label=label, persistent=True)
                    made = True
                except cf.KeyExists:
                    key = engine.find_key(label=label)
            print(label, key.sign(b"m").hex(), made)
    """
    with ThreadPoolExecutor(4) as threads:
        runs = list(threads.map(python, [source] * 4, [folder] * 4))
    rows = [line.split() for run in runs for line in run.stdout.splitlines()]
    made = sorted(label for label, _, made in rows if made == "True")
    assert made == labels(folder) == sorted(map(str, range(40)))
    assert len({(label, signature) for label, signature, _ in rows}) == 40


KILLED_AT_EACH_STEP = """
    import gc, itertools, os, signal, sys, cryptoframe as cf
    root, system = sys.argv[1:]
    if system == "without O_TMPFILE":
        del os.O_TMPFILE
    bundle = sys.stdin.buffer.read()
    warm = cf.open("software", dir=f"{root}/warm", plain=True)
    chain = warm.import_key(bundle, persistent=True, certificates=True).certificates()
    private = cf.provider.load_key(bundle)
    gc.freeze()  # or each child copies the whole heap

    CHANGES = "mkdir open flock write flush fsync link replace unlink close".split()

    def work(folder, dying_step):
        steps = itertools.count()
        def die(frame, event, function):
            if event == "c_return" and function.__name__ in CHANGES and next(steps) == dying_step:
                os.kill(os.getpid(), signal.SIGKILL)
        engine = cf.open("software", dir=folder, plain=True)
        sys.setprofile(die)
        key = engine.import_key(private, label="first", persistent=True)
        os.mkdir(f"{folder}.made")
        key.store_certificates(chain)
        os.mkdir(f"{folder}.certified")
        key.rename("second")
        os.mkdir(f"{folder}.renamed")
        key.destroy()

    for step in itertools.count():
        if not os.fork():
            work(f"{root}/{step}", step)
            os._exit(0)
        if os.wait()[1] == 0:
            break
    print(step)
"""


@pytest.mark.parametrize("system", ["as it is", "without O_TMPFILE"])
def test_a_kill_after_any_call_that_touches_the_disk_loses_no_key(tmp_path, system):
    key = cf.open().generate_key(cf.Ed25519(), extractable=True)
    bundle = key.export() + (leaf := certificate(key)).public_bytes(Encoding.PEM)
    steps = int(python(KILLED_AT_EACH_STEP, tmp_path, system, input=bundle.decode()).stdout)
    assert steps > 40
    for step in range(steps):
        add(engine := store(tmp_path / str(step)), "afterwards")
        states = [[], [("first", [])], [("first", [leaf])], [("second", [leaf])], []]
        done = len(list(tmp_path.glob(f"{step}.*")))
        kept = [each for each in engine.keys() if each.label in ("first", "second")]
        assert [(each.label, each.certificates()) for each in kept] in states[done : done + 2]
        assert all(each.sign(b"m") == key.sign(b"m") for each in kept)
        assert not list((tmp_path / str(step)).glob(".*"))
