"""How the time of `backup`, `restore` and `copy --all` grows from 100 keys to 1,000.

    python scripts/many_keys.py store|softhsm [SIZE ...]

Half of the keys are AES-256, and half are P-256. Every tenth key has a certificate. The commands
run in this process, so Python's start is left out. On SoftHSM, the calls to the token are counted,
with their CPU time.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

import cryptoframe as cf
import cryptoframe_cli
from cryptoframe_engines._common.softhsm import environment, throwaway_token
from cryptoframe_engines.pkcs11.cryptoki import Cryptoki

calls = Counter[str]()
seconds = defaultdict[str, float](float)


def count_token_calls() -> None:
    call = Cryptoki.call

    def counted(self: Cryptoki, name: str, *arguments: object) -> None:
        start = time.thread_time()
        try:
            call(self, name, *arguments)
        finally:
            calls[name] += 1
            seconds[name] += time.thread_time() - start

    Cryptoki.call = counted  # type: ignore[method-assign]


@contextlib.contextmanager
def three_engines(kind: str) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if kind == "store":
            yield [f"software:dir={name};plain=true" for name in "abc"]
            return
        with throwaway_token("a") as token, environment(token.environment):
            pins = "--pin", token.pin, "--so-pin", token.pin
            for label in "bc":
                command = "softhsm2-util", "--init-token", "--free", "--label", label, *pins
                subprocess.run(command, check=True, capture_output=True)
            yield [replace(token, label=label).spec for label in "abc"]


def certify(key: cf.PrivateKey) -> None:
    name = x509.Name.from_rfc4514_string(f"CN={key.label}")
    public, dates = key.public_key().as_cryptography(), (datetime(2020, 1, 1), datetime(2099, 1, 1))
    builder = x509.CertificateBuilder(name, name, public, 1, *dates)
    key.store_certificates(builder.sign(key.as_cryptography(), SHA256()))


def fill(source: str, spare: str, size: int) -> None:
    kek = cf.AES(256), os.urandom(32)
    for spec in spare, source:
        with cf.open(spec) as engine:
            engine.import_secret(*kek, label="kek", usage={"wrap", "unwrap"}, persistent=True)
    source_engine: Any = cf.open(source)
    with source_engine as engine, engine._backend.provider.storing_many():
        for number in range(size):
            kind = cf.AES(256) if number % 2 else cf.EC("P-256")
            key = engine.generate_key(kind, label=f"key-{number}", persistent=True, wrappable=True)
            if number % 10 == 0:
                certify(key)


def measure(name: str, size: int, *arguments: str) -> None:
    calls.clear()
    seconds.clear()
    start, cpu_start = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert cryptoframe_cli.main([name, *arguments]) == 0
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{name:8}{size:5} keys {wall:7.2f} s wall {cpu:7.2f} s CPU", flush=True)
    for call in sorted(seconds, key=lambda each: -seconds[each])[:4]:
        print(f"    {calls[call]:6} of {calls.total()} calls {seconds[call]:7.2f} s  {call}")


if __name__ == "__main__":
    count_token_calls()
    # The first, small size loads what the commands import.
    for size in map(int, sys.argv[2:] or (2, 100, 1000)):
        with three_engines(sys.argv[1]) as (source, spare, target):
            fill(source, spare, size)
            measure("backup", size, "--with", "kek", "-o", "file", "--engine", source)
            measure("copy", size, "--all", "--exclude", "kek", "--engine", source, "--to", target)
            measure("restore", size, "file", "--with", "kek", "--engine", spare)
