"""Check the multibuffer engine on Intel's library: its tests at full size, then its speed.

Exits with 0 if every check passes, 1 if one fails, and 2 if none could be made.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cryptoframe as cf
from targets import HEADINGS, Comparison, compare

ROOT = Path(__file__).parents[1]
V15 = cf.PKCS1v15("sha256")
LEAST_VERIFYING, LEAST_TIMES_OPENSSL = 2.5, 1.6


class Case(NamedTuple):
    name: str
    """As `openssl speed` spells it."""
    spec: cf.KeySpec
    mechanism: cf.Mechanism | None = None
    least_signing: float = 0
    """The target, as a multiple of `software`'s rate. Without one, the rates are only printed."""


CASES = (
    Case("rsa2048", cf.RSA(2048), V15, 1.8),
    Case("ecdsap256", cf.EC("P-256"), None, 3.2),
    Case("ecdsap384", cf.EC("P-384"), None, 9),
    Case("ed25519", cf.Ed25519(), None, 8),
    Case("rsa2048 PSS", cf.RSA(2048), cf.PSS()),
    Case("rsa3072", cf.RSA(3072), V15),
    Case("rsa4096", cf.RSA(4096), V15),
    Case("ecdsap521", cf.EC("P-521")),
)


def rate(job: Callable[[int], object], seconds: float) -> float:
    """Return the operations a second of the first job that is large enough to last that long."""
    count = 64
    while True:
        start = time.perf_counter()
        job(count)
        if (elapsed := time.perf_counter() - start) >= seconds:
            return count / elapsed
        count = int(count * min(8, 1.2 * seconds / elapsed))


def openssl_rate(openssl: str, name: str, seconds: float) -> float:
    """Return the signatures a second of `openssl speed` on all cores."""
    cores, whole_seconds = len(os.sched_getaffinity(0)), max(1, round(seconds))
    options = f"speed -elapsed -mr -multi {cores} -seconds {whole_seconds} {name}".split()
    output = subprocess.run([openssl, *options], capture_output=True, text=True, check=True).stdout
    [found] = re.findall(r"^\+F[246]:\d+:\d+:(?:Ed25519:)?([\d.]+):", output, re.MULTILINE)
    return float(found)


def comparisons(case: Case, options: argparse.Namespace) -> Iterator[Comparison]:
    with cf.open("multibuffer") as engine, cf.open("software") as software:
        theirs = software.generate_key(case.spec, extractable=True)
        keys = engine.import_key(theirs.export()), theirs
        message = bytes(32)
        pair = theirs.sign(message, case.mechanism), message

        def sign(key: Any, count: int) -> None:
            key.sign_many([message] * count, case.mechanism)

        def verify(key: Any, count: int) -> None:
            key.public_key().verify_many([pair] * count, case.mechanism)

        signing, verifying = (
            [partial(rate, partial(job, key), options.seconds) for key in keys]
            for job in (sign, verify)
        )
        name, has_targets = case.name, bool(case.least_signing)
        yield Comparison(f"{name} sign_many / software", case.least_signing, signing[0], signing[1])
        least = LEAST_VERIFYING if has_targets else 0
        yield Comparison(f"{name} verify_many / software", least, verifying[0], verifying[1])
        if has_targets:
            openssl = partial(openssl_rate, options.openssl, name, options.seconds)
            yield Comparison(
                f"{name} sign_many / OpenSSL", LEAST_TIMES_OPENSSL, signing[0], openssl
            )


def suite_passes() -> bool:
    command = sys.executable, "-m", "pytest", "-q", "--soak", "-k", "intel", "tests/multibuffer"
    return subprocess.call(command, cwd=ROOT) == 0


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=11, help="of each side, and at least 6")
    parser.add_argument("--seconds", type=float, default=0.25, help="that each job lasts at least")
    parser.add_argument("--openssl", default="openssl", help="the program to compare with")
    options = parser.parse_args(arguments)
    missing = None if shutil.which(options.openssl) else f"there is no program {options.openssl}"
    if reason := cf.available()["multibuffer"].reason or missing:
        print(f"nothing was checked: {reason}", file=sys.stderr)
        return 2
    version = subprocess.check_output([options.openssl, "version"], text=True).strip()
    print(f"{len(os.sched_getaffinity(0))} cores; {version}; Python {sys.version}", flush=True)
    checks = {
        "the contract, known answers, and 100,000 signatures equal to pyca's": suite_passes(),
        "the comparison is with OpenSSL 4 (see --openssl)": version.startswith("OpenSSL 4."),
    }
    for text, passed in checks.items():
        print(f"{'ok' if passed else 'FAILED':7}{text}")
    print(HEADINGS)
    fast_enough = [
        compare(each, options.runs) for case in CASES for each in comparisons(case, options)
    ]
    return 0 if all([*checks.values(), *fast_enough]) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
