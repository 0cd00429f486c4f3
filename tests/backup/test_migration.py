"""`copy --all`, whose dry run must foretell the real one."""

import pytest

import cryptoframe as cf
from cryptoframe_engines.software._store.key_file import KeyFile
from support.backups import KEYS, contents
from support.tokens import pkcs11_tool


def outcomes(result):
    return {key["label"]: key["outcome"] for key in result["keys"]}


@pytest.mark.parametrize(
    ("origin", "destination", "stay"),
    [
        ("softhsm", "nss", {"edwards"}),
        ("store", "store", set()),
        ("softhsm", "store", {"ca", "mail", "données", "inbox"}),
    ],
)
def test_what_can_move_does_and_the_rest_is_explained(
    cryptoframe, new_engine, origin, destination, stay
):
    source, target = new_engine(origin, KEYS), new_engine(destination)
    expected = contents(source)
    with cf.open(source) as engine:
        engine.generate_key(cf.EC("P-256"), label="fixed", persistent=True)
        for label, spec in ("edwards", cf.Ed25519()), ("lattice", cf.MLDSA(44)):
            if engine.supports(spec):
                engine.generate_key(spec, label=label, persistent=True, extractable=True)
    copy = "copy", "--all", "--engine", source, "--to", target, "--json"
    foretold = cryptoframe(*copy, "--dry-run", status=3)
    assert contents(target) == {}
    result = cryptoframe(*copy, status=3)
    assert result["keys"] == foretold["keys"]
    left = {key["label"] for key in result["keys"] if key["reason"]}
    assert left == stay | {"fixed"}
    arrived = contents(target)
    assert all(arrived[label] == expected[label] for label in expected.keys() - left)
    assert arrived.keys() == outcomes(result).keys() - left

    again = cryptoframe(*copy, *(word for label in left for word in ("--exclude", label)))
    assert set(outcomes(again).values()) == {"already there", "excluded"}
    assert contents(target) == arrived


def test_a_key_without_any_name_is_not_copied_again_at_each_run(cryptoframe, new_engine, softhsm):
    target = new_engine("softhsm")
    pkcs11_tool(softhsm, "--keygen", "--key-type", "AES:32", "--extractable")
    copy = "copy", "--all", "--engine", softhsm.spec, "--to", target
    assert "neither a label nor an id" in cryptoframe(*copy, status=3).out


@pytest.mark.parametrize("flags", [["--all", "--label", "a"], ["--label", "a", "--exclude", "b"]])
def test_flags_that_contradict_each_other_are_refused(cryptoframe, flags):
    cryptoframe("copy", "--to", "software", *flags, status=2)


def test_a_store_reads_each_key_file_a_fixed_number_of_times(cryptoframe, new_engine, monkeypatch):
    source, target, reads = new_engine("store"), new_engine("store"), []
    with cf.open(source) as engine:
        for number in range(20):
            engine.generate_key(cf.AES(128), label=str(number), persistent=True, extractable=True)
    parse = KeyFile.parse
    monkeypatch.setattr(KeyFile, "parse", lambda *given: reads.append(1) or parse(*given))
    cryptoframe("copy", "--all", "--engine", source, "--to", target)
    assert 20 <= len(reads) <= 4 * 20


def test_an_engine_without_keys_or_storage_is_refused(cryptoframe, new_engine):
    def error(source, target="software:dir=new;plain=true"):
        return cryptoframe("copy", "--all", "--engine", source, "--to", target, status=1).err

    assert "no key store" in error("software:dir=typo")
    assert "stores no keys" in error(new_engine("softhsm"))
    assert "cannot store keys" in error(new_engine("store", ["ca"]), "software")


def test_a_dry_run_foresees_that_a_destination_takes_no_keys(cryptoframe, new_engine, card):
    copy = "copy", "--all", "--engine", new_engine("store", ["ca", "web"]), "--to", card.spec
    wrappable, extractable = foretold = cryptoframe(*copy, "--json", "--dry-run", status=3)["keys"]
    assert "does not take wrapped keys" in wrappable["reason"]
    assert "does not import" in extractable["reason"]
    assert cryptoframe(*copy, "--json", status=3)["keys"] == foretold
