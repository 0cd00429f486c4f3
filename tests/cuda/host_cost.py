"""What `sign_many` costs the host for each signature, with a device that does nothing.

Run it as `PYTHONPATH=tests .venv/bin/python tests/cuda/host_cost.py`. It says nothing about a GPU.
"""

import ctypes
import os
import statistics
import time

import cryptoframe as cf
from support import gpu
from support.rsa_keys import rsa_key

MOST_MESSAGES, MOST_BYTES, RUNS = 500_000, 1 << 29, 7
CASES = [(32, cf.PKCS1v15()), (32, cf.PSS()), (512, cf.PKCS1v15()), (8192, cf.PKCS1v15())]

if __name__ == "__main__":
    os.environ.update(gpu.environment(), STAND_IN_PRETENDS="1")
    ctypes.CDLL(gpu.stand_in())
    gpu.kernels(gpu.SHAPES[0], 90)
    with cf.open("cuda:batch_size=8448") as engine:  # the default on 132 multiprocessors
        key = engine.import_key(rsa_key(1024))
        for size, mechanism in CASES:
            count = min(MOST_MESSAGES, MOST_BYTES // size)
            messages, times = [number.to_bytes(size) for number in range(count)], []
            for _ in range(RUNS):
                start = time.process_time()
                signatures = key.sign_many(messages, mechanism)
                times.append(time.process_time() - start)
                del signatures
            cost = 1e6 * statistics.median(times) / count
            print(f"{type(mechanism).__name__:8} {size:4} bytes: {cost:.2f} µs of CPU time")
