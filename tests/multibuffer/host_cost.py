"""Print the CPU time that `sign_many` takes for each signature when the library does nothing.

Run it as `PYTHONPATH=tests .venv/bin/python tests/multibuffer/host_cost.py`.
"""

import statistics
import time
from unittest import mock

import cryptoframe as cf
from cryptoframe_engines.multibuffer import _library
from support import crypto_mb

MESSAGES, RUNS = 200_000, 9

if __name__ == "__main__":
    crypto_mb.setting("idle").value = 1
    messages = [number.to_bytes(32) for number in range(MESSAGES)]
    with mock.patch.object(_library, "load", crypto_mb.stand_in), cf.open("multibuffer") as engine:
        for spec in (cf.Ed25519(), cf.EC("P-256"), cf.EC("P-384")):
            key, times = engine.generate_key(spec), []
            for _ in range(RUNS):
                start = time.process_time()
                signatures = key.sign_many(messages)
                times.append(time.process_time() - start)
                del signatures
            print(f"{spec}: {1e6 * statistics.median(times) / MESSAGES:.2f} µs of CPU time")
