"""What routing costs and gains: metaslots against their members, and sign_many against openssl.

    python scripts/routing.py [WORD ...] [--rounds N]

It needs SoftHSM and the openssl command.
"""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache, partial
from time import perf_counter
from typing import Any

import cryptoframe as cf
import pkcs11
from cryptoframe_engines._common.softhsm import environment, throwaway_token
from targets import Call, Comparison, Rate, in_threads, loop, main

MESSAGE, V15, CBC = bytes(32), cf.PKCS1v15(), cf.CBC(bytes(16), padding=False)
CORES = len(os.sched_getaffinity(0))
ROWS: list[tuple[Any, ...]] = [
    *(
        (f"{name} {operation}", spec, operation, mechanism, MESSAGE)
        for name, spec, mechanism in (
            ("rsa1024", cf.RSA(1024), V15),
            ("rsa2048", cf.RSA(2048), V15),
            ("rsa4096", cf.RSA(4096), V15),
            ("dsa1024", cf.DSA(1024), None),
            ("ecdsap256", cf.EC("P-256"), None),
        )
        for operation in ("sign", "verify")
    ),
    ("aes-128-cbc 8 KB", cf.AES(128), "encrypt", CBC, bytes(8192)),
    ("aes-256-gcm 8 KB", cf.AES(256), "encrypt", None, bytes(8192)),
    ("hmac 8 KB", cf.HMACKey(256), "sign", None, bytes(8192)),
]


@cache
def material(spec: cf.KeySpec) -> bytes:
    with cf.open("software", allow_weak=True) as software:
        return software.generate_key(spec, extractable=True).export()


def call_on(engine: cf.Engine, spec: Any, operation: str, mechanism: Any, data: bytes) -> Call:
    key: Any
    if isinstance(spec, cf.AES | cf.HMACKey):
        key = engine.import_secret(spec, material(spec))
    else:
        key = engine.import_key(material(spec))
    if operation == "verify":
        return partial(key.public_key().verify, key.sign(data, mechanism), data, mechanism)
    return partial(getattr(key, operation), data, mechanism)


def best_of(rates: list[Rate]) -> Rate:
    """Settled once: taking the best in each round would take the luckiest."""
    best = cache(lambda: max(rates, key=lambda rate: rate() + rate()))
    return lambda: best()()


def fastest(members: list[cf.Engine], pool: ThreadPoolExecutor) -> Iterator[Comparison]:
    slot = cf.Metaslot(members, policy="fastest")
    for name, *row in ROWS:
        ours, theirs = call_on(slot, *row), []
        for member in members:
            with suppress(cf.Unsupported):
                (call := call_on(member, *row))()
                theirs.append(call)
        for threads in (1, 8):
            rate = loop if threads == 1 else partial(in_threads, threads, pool=pool)
            yield Comparison(
                f"fastest [{members[0].name}], {name}, threads={threads} / best",
                0.9,
                partial(rate, ours),
                best_of([partial(rate, call) for call in theirs]),
            )


def openssl_speed(algorithm: str, row: bytes) -> float:
    options = "-mr", "-elapsed", "-seconds", "1", "-multi", str(CORES), algorithm
    output = subprocess.run(["openssl", "speed", *options], capture_output=True, check=True).stdout
    return float(output.rpartition(row)[2].split(b":")[2])


def in_bulk(key: cf.PrivateKey, mechanism: cf.Mechanism, per_core: int) -> float:
    messages, start = [MESSAGE] * (per_core * CORES), perf_counter()
    return len(key.sign_many(messages, mechanism)) / (perf_counter() - start)


def comparisons(resources: ExitStack) -> Iterator[Comparison]:
    token = resources.enter_context(throwaway_token())
    resources.enter_context(environment(token.environment))
    pool = resources.enter_context(ThreadPoolExecutor(8))
    software, hsm, t1, t2 = (
        resources.enter_context(cf.open(spec, allow_weak=True))
        for spec in ("software", token.spec, "mau", "mau:device=t2")
    )

    def verifying(engine: cf.Engine) -> Rate:
        return partial(loop, call_on(engine, cf.RSA(2048), "verify", V15, MESSAGE))

    for name, members in (("software, mau", [software, t1]), ("token, software", [hsm, software])):
        rates = verifying(cf.Metaslot(members)), verifying(members[0])
        yield Comparison(f"order [{name}], rsa2048 verify / its first", 0.9, *rates)

    for name, row, spec, mechanism, per_core, target in (
        ("rsa2048", b"+F2:", cf.RSA(2048), V15, 1500, 0.9),
        ("ecdsap256", b"+F4:", cf.EC("P-256"), cf.ECDSA(), 20_000, 0.75),
    ):
        bulk = partial(in_bulk, software.import_key(material(spec)), mechanism, per_core)
        title = f"{name} sign_many / openssl speed -multi {CORES}"
        yield Comparison(title, target, bulk, partial(openssl_speed, name, row), 0.15)

    # A copy of the module is an instance of its own, set up the binding's way: with no locking.
    library: Any = pkcs11.lib(str(shutil.copy(token.module, token.directory)))
    session = resources.enter_context(
        library.get_token(token_label=token.label).open(rw=True, user_pin=token.pin)
    )
    v15, on_token = pkcs11.Mechanism.SHA256_RSA_PKCS, cf.Metaslot([hsm, software], policy="fastest")
    for kind, stored in (("stored", True), ("session", False)):
        public, private = session.generate_keypair(pkcs11.KeyType.RSA, 2048, store=stored)
        signature = private.sign(MESSAGE, mechanism=v15)
        direct = partial(public.verify, MESSAGE, signature, mechanism=v15)
        key = on_token.generate_key(cf.RSA(2048), persistent=stored)
        routed = partial(key.public_key().verify, key.sign(MESSAGE, V15), MESSAGE, V15)
        name = f"fastest [token], rsa2048 verify, {kind} key / python-pkcs11"
        yield Comparison(name, 2.0 if stored else 0, partial(loop, routed), partial(loop, direct))
    best = best_of([verifying(hsm), verifying(software)])
    yield Comparison("fastest [token], rsa2048 verify / best", 0.9, verifying(on_token), best)

    for device in (t1, t2):
        yield from fastest([device, software], pool)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # the fallbacks here are meant
    sys.exit(main(__doc__, 121, comparisons))
