"""Check the cuda engine on this machine's first GPU: its tests, pyca's bytes, then its targets.

Exits with 0 if every check passes, 1 if one fails, 2 if none could be made, and 3 if all that
was checked passed but the device was the tests' stand-in, for which no figure is printed.
"""

import argparse
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

import cryptoframe as cf

HERE = Path(__file__).parent
V15 = cf.PKCS1v15("sha256")
LEAST_RATE, LEAST_TIMES_OPENSSL = 300_000, 10
MOST_DEVICE_BYTES, MOST_GROWTH_BYTES = 1 << 30, 1 << 27


class Check:
    def __init__(self, options: argparse.Namespace, engine: cf.Engine) -> None:
        self.options, self.engine = options, engine
        self.pipeline: Any = engine._backend.provider._pipeline  # type: ignore[union-attr]
        self.real = self.pipeline.device.name != "stand-in"
        self.failures = 0
        self.messages = [number.to_bytes(32) for number in range(options.signatures)]
        self.pyca = rsa.generate_private_key(65537, 2048)
        self.key: cf.PrivateKey = engine.import_key(self.pyca)

    def show(self, what: str, figure: str = "", passed: bool | None = None) -> None:
        self.failures += passed is False
        verdict = {None: "", True: "ok", False: "FAILED"}[passed]
        print(f"{verdict:7}{what}{': ' + figure if figure and self.real else ''}", flush=True)

    def everything(self) -> None:
        """Run every step, even after one has failed."""
        checks = self.memory, self.same_bytes, self.targets
        for step in (*checks, self.other_rates, self.latencies, self.share_of_ceiling):
            try:
                step()
            except (cf.Error, subprocess.CalledProcessError) as error:
                self.show(f"{step.__name__.replace('_', ' ')} ({error})", passed=False)

    def seconds(self, work: Callable[[], object]) -> float:
        """Return the median of the elapsed times, after a run that warms up."""
        times = []
        for _ in range(self.options.runs + self.real):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return statistics.median(times[self.real :])

    def memory(self) -> None:
        from cryptoframe_engines.cuda._driver import call

        def used() -> tuple[int, int]:
            with self.pipeline.device.current():
                free = call("cuMemGetInfo")
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, -free

        _, idle = used()
        self.key.sign_many(self.messages, V15)
        first, _ = used()
        for _ in range(self.options.runs):
            self.key.sign_many(iter(self.messages), V15)
        last, busy = used()
        growth, device = last - first, busy - idle
        self.show("device memory", f"{device / 1e6:,.0f} MB", device <= MOST_DEVICE_BYTES)
        self.show(
            "growth of the host's peak memory after the first job",
            f"{growth / 1e6:,.0f} MB",
            growth <= MOST_GROWTH_BYTES,
        )

    def same_bytes(self) -> None:
        signatures = self.key.sign_many(self.messages, V15)
        sign = partial(self.pyca.sign, padding=padding.PKCS1v15(), algorithm=hashes.SHA256())

        def same(start: int) -> bool:
            part = slice(start, start + 1000)
            return list(map(sign, self.messages[part])) == signatures[part]

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            passed = all(threads.map(same, range(0, len(self.messages), 1000)))
        self.show(f"{len(signatures):,} PKCS#1 v1.5 signatures equal pyca's", passed=passed)

    def rate(self, key: cf.PrivateKey, mechanism: cf.Mechanism, fewer: int = 1) -> float:
        messages = self.messages[::fewer]
        return len(messages) / self.seconds(partial(key.sign_many, messages, mechanism))

    def targets(self) -> None:
        multi = self.options.multi
        openssl = openssl_rate(multi, self.options.runs)
        rate = self.rate(self.key, V15)
        self.show(
            f"RSA-2048 PKCS#1 v1.5 by sign_many, at least {LEAST_RATE:,} a second",
            f"{rate:,.0f}",
            rate >= LEAST_RATE if self.real else None,
        )
        self.show(
            f"at least {LEAST_TIMES_OPENSSL} times openssl speed -elapsed -multi {multi}",
            f"{rate / openssl:.1f} times {openssl:,.0f}",
            rate >= LEAST_TIMES_OPENSSL * openssl if self.real else None,
        )

    def other_rates(self) -> None:
        self.show("RSA-2048 PSS", f"{self.rate(self.key, cf.PSS()):,.0f} a second")
        pairs = list(zip(self.key.sign_many(self.messages, V15), self.messages, strict=True))
        seconds = self.seconds(partial(self.key.public_key().verify_many, pairs, V15))
        self.show("RSA-2048 PKCS#1 v1.5 by verify_many", f"{len(pairs) / seconds:,.0f} a second")
        for bits in (3072, 4096):
            key = self.engine.generate_key(cf.RSA(bits))
            self.show(f"RSA-{bits} PKCS#1 v1.5", f"{self.rate(key, V15, fewer=3):,.0f} a second")

    def latencies(self) -> None:
        with cf.open("software") as software:
            keys = self.key, software.import_key(self.pyca)
            for size in (4**power for power in range(9) if 4**power <= len(self.messages)):
                batch = self.messages[:size]
                gpu, host = (1e3 * self.seconds(partial(k.sign_many, batch, V15)) for k in keys)
                self.show(f"latency of {size:,}", f"{gpu:,.1f} ms, and {host:,.1f} in software")

    def share_of_ceiling(self) -> None:
        """Measure the time that more runs of the exponentiation kernel add to one large batch."""
        from cryptoframe_engines.cuda._layout import PackedKey
        from cryptoframe_engines.cuda._pipeline import SIGN

        packed = PackedKey(self.pyca.private_numbers())
        batch = self.messages[: 6 * self.pipeline.batcher.size]
        more = 4 if self.real else 1

        def batch_seconds(extra: int) -> float:
            at = SIGN.index("halves")
            steps = (*SIGN[:at], *["halves"] * extra, *SIGN[at:])
            run = partial(self.pipeline.run, steps, packed, batch, V15)
            return self.seconds(run)

        # With a perfect square. The 17 products bring the base in, and make its table of powers.
        limbs, windows = packed.shape.limbs, 1024 // 4
        square, product = limbs * (limbs + 1) // 2 + limbs**2, 2 * limbs**2
        needed = 2 * ((windows - 1) * (4 * square + product) + 17 * product)
        kernel = more * len(batch) * needed / (batch_seconds(more) - batch_seconds(0))
        ceiling = self.ceiling(packed.shape.definitions)
        self.show(
            "the kernel's share of the multiply-add ceiling",
            f"{kernel / ceiling:.0%} of {ceiling:.3g} a second",
        )

    def ceiling(self, definitions: list[str]) -> float:
        from cryptoframe_engines.cuda import _compiler
        from cryptoframe_engines.cuda._layout import THREADS

        device, source = self.pipeline.device, (HERE / "ceiling.cu").read_bytes()
        cubin = _compiler.build(source, definitions, self.pipeline.architecture).cubin
        [kernel] = device.load(cubin, ["ceiling"])
        blocks, turns = 120 * device.multiprocessors, 1 << 14 if self.real else 1

        def run() -> None:
            with self.pipeline.stream() as stream:
                stream.reserve(4, 256 + 8 * THREADS)
                stream.host[:4] = turns.to_bytes(4, "little")
                stream.send(4)
                stream.launch(kernel, blocks, 1, [0, 256, 0, 0, 0, 0])
                stream.wait()

        seconds = self.seconds(run)
        return float(blocks * THREADS * turns * 32 / seconds)


def openssl_rate(processes: int, seconds: int) -> float:
    command = f"openssl speed -elapsed -mr -multi {processes} -seconds {seconds} rsa2048"
    output = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    [rate] = re.findall(r"^\+F2:\d+:2048:([\d.]+):", output, re.MULTILINE)
    return float(rate)


def suite_passes() -> bool:
    # Warnings are errors in the suite, so the machine's other pytest plugins stay out of it.
    settings = {"CRYPTOFRAME_TEST_GPU": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = sys.executable, "-m", "pytest", "--quiet", "-p", "pytest_timeout", "tests/cuda"
    return subprocess.call(command, cwd=HERE.parent, env=os.environ | settings) == 0


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signatures", type=positive, default=1_000_000, help="in a job")
    parser.add_argument("--runs", type=positive, default=5, help="of each measurement")
    parser.add_argument("--multi", type=positive, default=16, help="OpenSSL's processes")
    options = parser.parse_args(arguments)
    no_openssl = None if shutil.which("openssl") else "the openssl command is missing"
    if reason := cf.available()["cuda"].reason or no_openssl:
        print(f"nothing was checked: {reason}", file=sys.stderr)
        return 2
    passed = suite_passes()  # before this process takes the GPU, which may admit only one
    with cf.open("cuda") as engine:
        check = Check(options, engine)
        device = check.pipeline.device
        print(
            f"{device.name}, {device.multiprocessors} multiprocessors, {device.driver};"
            f" {os.cpu_count()} host CPUs",
            flush=True,
        )
        check.show("the contract, known answers, injected faults and zeroing", passed=passed)
        check.everything()
    if not check.real:
        print("That was no GPU, so there are no figures, and the speed targets were not checked.")
    return 1 if check.failures else 0 if check.real else 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
