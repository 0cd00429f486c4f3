"""Filling the lanes and the cores, and sharing the work with the software engine."""

import asyncio
import os
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import cryptoframe as cf
from cryptoframe._concurrency import host_cpus
from cryptoframe_engines.multibuffer._library import LANES, Library
from support import crypto_mb
from support.crypto_mb import CURVES, FAMILIES, RSA, key
from support.programs import ROOT
from support.rsa_keys import rsa_key
from support.served import serve

MESSAGES = [number.to_bytes(2) for number in range(4 * LANES)]


@pytest.mark.parametrize("spec", FAMILIES, ids=str)
def test_bulk_calls_fill_every_lane_on_every_core(library, monkeypatch, spec):
    cores, counts, call = 3, [], Library.call
    together, seen = threading.Barrier(cores), set()

    def meet(self, name, count, *arguments):
        counts.append(count)
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            together.wait(60)
        return call(self, name, count, *arguments)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    monkeypatch.setattr(Library, "call", meet)
    messages = [b"m"] * (96 if spec in RSA else 1536)
    with cf.open("multibuffer") as engine:
        private = engine.import_key(key(spec))
        signatures = private.sign_many(messages)
        assert len(seen) == cores
        seen.clear()
        private.public_key().verify_many([(signatures[0], b"m")] * 768)
        assert len(seen) == cores
    assert {count % LANES for count in counts} == {0}


@pytest.mark.parametrize(
    ("options", "count", "parts"),
    [
        ({}, 300, [256, 44]),
        ({}, 3001, [1504, 1497]),
        ({}, 8200, [4096, 4096, 8]),
        ({"call_timeout": 60}, 2048, [512] * 4),
    ],
)
def test_each_core_gets_one_share_of_a_batch_which_is_short_under_a_deadline(
    library, calls, monkeypatch, options, count, parts
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(2))
    theirs, messages = key(cf.Ed25519()), [number.to_bytes(2) for number in range(count)]
    with cf.open("multibuffer", **options) as engine:
        assert engine.import_key(theirs).sign_many(messages) == list(map(theirs.sign, messages))
    assert sorted((count for _, count in calls), reverse=True) == parts


def test_a_metaslots_deadline_keeps_batches_short_too(library, calls):
    with cf.Metaslot(["multibuffer", "software"], call_timeout=60) as both:
        both.import_key(key(CURVES[0])).sign_many([b"m"] * 2048)
    assert sum(count for _, count in calls) == 2048
    assert max(count for _, count in calls) <= 1024 // min(2, host_cpus())


def test_concurrent_calls_share_lanes(library, calls):
    with cf.open("multibuffer:gather_ms=1000") as engine, ThreadPoolExecutor(LANES) as threads:
        private = engine.import_key(key(CURVES[0]))
        signatures = list(threads.map(private.sign, MESSAGES))
        list(threads.map(private.public_key().verify, signatures, MESSAGES))
    assert sum(count for _, count in calls) == 2 * len(MESSAGES)
    assert len(calls) <= len(MESSAGES) / 2


def test_async_calls_share_lanes(library, calls):
    async def sign_and_verify(private):
        signatures = await asyncio.gather(*map(private.sign_async, MESSAGES))
        await asyncio.gather(*map(private.public_key().verify_async, signatures, MESSAGES))

    with cf.open("multibuffer:gather_ms=100") as engine:
        asyncio.run(sign_and_verify(engine.import_key(key(CURVES[0]))))
    assert sum(count for _, count in calls) == 2 * len(MESSAGES)
    assert len(calls) <= len(MESSAGES) / 2


def test_a_metaslot_with_software_is_complete(library):
    with cf.Metaslot(["multibuffer", "software"]) as both:
        private, uneven = both.generate_key(cf.EC("P-256")), both.import_key(rsa_key(1025, 1023))
        private.sign_many(MESSAGES)
        private.exchange(both.generate_key(cf.EC("P-256")).public_key())
        uneven.public_key().verify(uneven.sign(b"m"), b"m")
        both.generate_key(cf.AES(128)).encrypt(b"m")
        served = {(row["operation"], row["algorithm"]): row["engine"] for row in both.stats()}
    assert served["sign", "ecdsap256"] == "multibuffer"
    for work in (("exchange", "ecdhp256"), ("sign", "rsa2048"), ("encrypt", "aes-128-gcm")):
        assert served[work] == "software"


def test_a_stored_key_is_lent_to_it(library, tmp_path):
    with cf.open(f"software:dir={tmp_path}", plain=True) as store:
        store.generate_key(cf.Ed25519(), label="signer", persistent=True)
    with cf.Metaslot(["multibuffer", f"software:dir={tmp_path}"]) as both:
        both.find_key(label="signer").sign_many(MESSAGES)
        assert [row["engine"] for row in both.stats() if row["operation"] == "sign"] == [
            "multibuffer"
        ]


def test_fastest_leaves_lone_calls_to_software(library):
    served = Counter()
    with cf.Metaslot(["multibuffer:gather_ms=20", "software"], policy="fastest") as both:
        private = both.import_key(key(cf.Ed25519()))
        for message in MESSAGES * 2:
            private.sign(message)
        for row in both.stats():
            served[row["engine"]] += row["count"]
    assert 0 < served["multibuffer"] < served["software"] / 3


def test_serve_stands_on_it(library, software, tmp_path):
    load = "crypto_mb.stand_in" if library is crypto_mb.stand_in() else "_library.load"
    program = (
        "import sys; from cryptoframe_cli import main; from support import crypto_mb;"
        "from cryptoframe_engines.multibuffer import _library;"
        f"_library.load = {load}; sys.exit(main())"
    )
    with cf.open(f"software:dir={tmp_path}", plain=True) as store:
        for spec in FAMILIES[:2]:
            store.import_key(key(spec), label=str(spec), persistent=True)
    engine = f"--engine=metaslot:engines=multibuffer,software:dir={tmp_path}"
    settings = {"PYTHONPATH": str(ROOT / "tests")}
    with serve(engine, env=settings, program=(sys.executable, "-c", program)) as served:
        with cf.open(f"pkcs11:token=cryptoframe?server-address={quote(served.address)}") as token:
            for spec in FAMILIES[:2]:
                signatures = token.find_key(label=str(spec)).sign_many(MESSAGES)
                public = software.import_key(key(spec)).public_key()
                public.verify_many(zip(signatures, MESSAGES, strict=True))
        assert {row["engine"] for row in served.stats()["stats"]} == {"multibuffer"}
