"""The key store."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import cryptoframe as cf
from cryptoframe_engines.software._store.encryption import Encryption
from cryptoframe_engines.software._store.key_file import KeyFile
from support.programs import openssl, python
from support.samples import rsa_key

PASSWORD = "pässword"
SPECS = [cf.DSA(512), cf.EC("P-521"), cf.Ed25519(), cf.DH("ffdhe2048"), cf.AES(192), cf.HMACKey(40)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "deep" / "keys"


def store(folder, **options):
    return cf.open("software", dir=folder, allow_weak=True, **options)


def labels(folder):
    return sorted(key.label for key in store(folder).keys())


def add(engine, label):
    return engine.generate_key(cf.Ed25519(), label=label, persistent=True)


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_every_kind_of_key_is_there_for_another_process(folder, password):
    with store(folder, password=password) as engine:
        assert not folder.exists()
        keys = [engine.generate_key(spec, persistent=True, extractable=True) for spec in SPECS]
        keys += [engine.import_key(rsa_key().public_key(), persistent=True)]
        aes = keys[4]
        keys += [aes.unwrap(aes.wrap(aes), aes.spec, persistent=True, extractable=True)]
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


def test_a_key_from_a_later_release_is_not_used_and_hides_no_other(folder):
    add(store(folder), "later")
    [file] = folder.glob("*.pem")
    parsed = KeyFile.parse(file.read_bytes(), Encryption())
    parsed.fields["expires"] = 0
    file.write_bytes(parsed.dump())
    add(store(folder), "k")
    assert labels(folder) == ["k"]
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


def test_of_processes_that_race_for_a_label_one_wins(folder):
    source = """
        import contextlib, sys, cryptoframe as cf
        engine = cf.open("software", dir=sys.argv[1])
        for number in range(40):
            with contextlib.suppress(cf.KeyExists):
                print(engine.generate_key(cf.AES(128), label=str(number), persistent=True).label)
    """
    with ThreadPoolExecutor(4) as threads:
        won = "".join(run.stdout for run in threads.map(python, [source] * 4, [folder] * 4))
    assert sorted(won.split()) == labels(folder) == sorted(map(str, range(40)))


KILLED_AT_EACH_STEP = """
    import itertools, os, signal, sys, cryptoframe as cf
    root, system = sys.argv[1:]
    if system == "without O_TMPFILE":
        del os.O_TMPFILE
    cf.open("software", dir=f"{root}/warm").generate_key(cf.AES(128), persistent=True)

    CHANGES = "mkdir open flock write flush fsync link replace unlink close".split()

    def work(folder, dying_step):
        steps = itertools.count()
        def die(frame, event, function):
            if event == "c_return" and function.__name__ in CHANGES and next(steps) == dying_step:
                os.kill(os.getpid(), signal.SIGKILL)
        engine = cf.open("software", dir=folder)
        sys.setprofile(die)
        for label in ("first", "second"):
            key = engine.import_secret(cf.AES(128), bytes(16), label=label, persistent=True)
            os.mkdir(f"{folder}.{label}")
        os.mkdir(f"{folder}.destroying")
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
    steps = int(python(KILLED_AT_EACH_STEP, tmp_path, system).stdout)
    assert steps > 40
    for step in range(steps):
        done = {path.suffix[1:] for path in tmp_path.glob(f"{step}.*")}
        promised = done - {"second", "destroying"} if "destroying" in done else done
        add(engine := store(tmp_path / str(step)), "afterwards")
        assert promised | {"afterwards"} <= {key.label for key in engine.keys()}
        assert not list((tmp_path / str(step)).glob(".*"))
