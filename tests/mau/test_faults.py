import pytest

import cryptoframe as cf
from cryptoframe_engines.mau import _faults as faults

CURVE = cf.EC("P-256")


def key_on(options, spec=CURVE):
    return cf.open(f"mau:device=t2;pace=false;{options}", allow_weak=True).generate_key(spec)


def outcome(key):
    try:
        key.sign(b"")
    except cf.EngineUnavailable:
        return "x"
    return "."


def outcomes(key, calls):
    return "".join(outcome(key) for _ in range(calls))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("outage=true", "xxxxxx"),
        ("outage=true;fault_calls=2-4", ".xxx.."),
        ("busy=1;fault_calls=3", "..x..."),
        ("corrupt=1;fault_calls=5-", "....xx"),
        ("failed_units=8;fault_calls=1-2", "xx...."),
        ("failed_units=7", "......"),
    ],
)
def test_faults_strike_the_calls_named_and_are_counted(options, expected):
    key = key_on(options)
    assert outcomes(key, 6) == expected
    [row] = key.engine.stats()
    assert (row["count"], row["errors"]) == (6, expected.count("x"))


def test_a_share_of_calls_is_refused_and_the_seed_says_which():
    first, again, other = (outcomes(key_on(f"busy=0.25;seed={seed}"), 400) for seed in (1, 1, 2))
    assert first == again != other
    assert 75 < first.count("x") < 125


def test_an_outage_lasts_its_seconds(monkeypatch):
    moments = iter([100, 101.9, 102, 104.5, 104.6])
    monkeypatch.setattr(faults, "monotonic", moments.__next__)
    assert outcomes(key_on("outage=true;fault_seconds=2-4.5"), 4) == ".xx."


def test_an_outage_lasts_while_its_file_exists(tmp_path):
    switch = tmp_path / "down"
    key = cf.open("mau", device="t2", outage=True, fault_file=switch).generate_key(CURVE)
    assert outcome(key) == "."
    switch.touch()
    with pytest.raises(cf.EngineUnavailable, match="injected fault"):
        key.sign(b"")
    switch.unlink()
    assert outcome(key) == "."


@pytest.mark.parametrize("spec", [cf.RSA(1024), cf.DSA(1024), CURVE], ids=str)
def test_a_corrupted_signature_is_withheld(spec, software):
    key = key_on("corrupt=1;fault_calls=1-20", spec)
    for _ in range(20):
        with pytest.raises(cf.EngineUnavailable, match="wrong result, which was withheld"):
            key.sign(b"message")
    software.import_key(key.public_key()).verify(key.sign(b"message"), b"message")


def test_a_corrupted_decryption_is_not_taken_for_bad_padding():
    key = key_on("corrupt=1;fault_calls=1-2", cf.RSA(1024))
    ciphertext = key.public_key().encrypt(b"secret")
    with pytest.raises(cf.EngineUnavailable, match="withheld"):
        key.decrypt(ciphertext)
    assert key.decrypt(ciphertext) == b"secret"


def test_an_outage_ends_a_stream():
    stream = key_on("outage=true;fault_calls=3", cf.AES(128)).encryptor(cf.CTR(bytes(16)))
    assert stream.update(b"first")
    with pytest.raises(cf.EngineUnavailable):
        stream.update(b"second")
    with pytest.raises(cf.Closed):
        stream.update(b"second")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("busy=5", "busy is a share of the calls, from 0 to 1"),
        ("corrupt=nan", "corrupt is a share"),
        ("failed_units=9", "from 0 to 8"),
        ("fault_calls=1-2", "no fault is named"),
        ("outage=true;fault_calls=5-2", "FIRST-LAST"),
        ("outage=true;fault_calls=0", "whole calls, from 1"),
        ("outage=true;fault_calls=1.5", "whole calls, from 1"),
        ("outage=true;fault_seconds=soon", "FIRST-LAST"),
        ("outage=true;fault_seconds=2", "must be a span"),
    ],
)
def test_a_fault_that_could_not_strike_is_refused(options, message):
    with pytest.raises(cf.InvalidInput, match=message):
        key_on(options)


def test_a_metaslot_takes_the_load_through_an_outage():
    with cf.Metaslot(["mau:outage=true;fault_calls=2", "software"]) as router:
        key = router.generate_key(cf.RSA(2048))
        assert outcomes(key, 2) == ".."
        served = {row["engine"]: row["count"] - row["errors"] for row in router.stats()}
    assert served == {"mau:outage=true": 1, "software": 1}
