"""What cryptoframe costs: its rate as a share of calling each dependency directly in a loop.

    python scripts/overhead.py [WORD ...] [--rounds N]

It needs SoftHSM, a C compiler, two cores and the development packages. The word `small` selects
the calls of 100 bytes.
"""

import ctypes
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import tink
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.cmac import CMAC
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from tink import mac as tink_mac

import cryptoframe as cf
import pkcs11
from cryptoframe_engines._common.softhsm import ThrowawayToken, environment, throwaway_token
from targets import SLICE_SECONDS, Call, Comparison, loop, main, tight_loop

MESSAGE, BLOCK, IV, SECRET = bytes(32), bytes(8192), bytes(16), bytes(range(16))
FIELD, ROW_ID = bytes(100), b"customer 12345"
OTHER_SPECS = (
    *(*map(cf.MLDSA, (44, 65, 87)), *map(cf.MLKEM, (768, 1024))),
    *(cf.X25519(), cf.Ed448(), cf.EC("secp256k1"), cf.AES(256)),
)


def two_threads(call: Call, pool: ThreadPoolExecutor) -> float:
    return sum(pool.map(loop, [call, call]))


def through_cryptoframe(engine: cf.Engine, private: rsa.RSAPrivateKey) -> list[Call]:
    key, aes = engine.import_key(private), engine.import_secret(cf.AES(128), SECRET)
    public, v15, cbc = key.public_key(), cf.PKCS1v15("sha256"), cf.CBC(IV, padding=False)
    signature, stream = key.sign(MESSAGE, v15), aes.encryptor(cbc)
    return [
        lambda: key.sign(MESSAGE, v15),
        lambda: public.verify(signature, MESSAGE, v15),
        lambda: aes.encrypt(BLOCK, cbc),
        lambda: stream.update(BLOCK),
    ]


def through_pyca(key: rsa.RSAPrivateKey) -> list[Call]:
    public, v15, sha256 = key.public_key(), padding.PKCS1v15(), hashes.SHA256()
    aes, cbc = algorithms.AES(SECRET), modes.CBC(IV)
    signature, stream = key.sign(MESSAGE, v15, sha256), Cipher(aes, cbc).encryptor()

    def encrypt() -> bytes:
        context = Cipher(aes, cbc).encryptor()
        return context.update(BLOCK) + context.finalize()

    return [
        lambda: key.sign(MESSAGE, v15, sha256),
        lambda: public.verify(signature, MESSAGE, v15, sha256),
        encrypt,
        lambda: stream.update(BLOCK),
    ]


def through_python_pkcs11(token: ThrowawayToken, resources: ExitStack) -> list[Call]:
    # A copy of the module is an instance of its own, set up the binding's way: with no locking.
    copy = shutil.copy(token.module, token.directory)
    device: Any = pkcs11.lib(str(copy)).get_token(token_label=token.label)
    session = resources.enter_context(device.open(user_pin=token.pin))
    public, key = session.generate_keypair(pkcs11.KeyType.RSA, 2048)
    aes = session.generate_key(pkcs11.KeyType.AES, 128)
    streaming = device.open().generate_key(pkcs11.KeyType.AES, 128)
    v15, cbc = pkcs11.Mechanism.SHA256_RSA_PKCS, pkcs11.Mechanism.AES_CBC
    signature = key.sign(MESSAGE, mechanism=v15)
    stream = streaming.encrypt(itertools.repeat(BLOCK), mechanism=cbc, mechanism_param=IV)
    resources.callback(stream.close)
    return [
        lambda: key.sign(MESSAGE, mechanism=v15),
        lambda: public.verify(MESSAGE, signature, mechanism=v15),
        lambda: aes.encrypt(BLOCK, mechanism=cbc, mechanism_param=IV),
        lambda: next(stream),
    ]


def through_c(token: ThrowawayToken, label: str) -> Callable[[int], float]:
    """The rate of caller 0 or 1. In this process, so that it shares a core with the other side."""
    source, built = Path(__file__).with_name("sign_loop.c"), token.directory / "sign_loop.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-ldl", "-o", built], check=True)
    library = ctypes.CDLL(str(built))
    module = shutil.copy(token.module, token.directory / "module_for_c.so")
    library.start(os.fsencode(module), token.pin.encode(), label.encode())
    library.signatures_per_second.restype = ctypes.c_double
    return lambda caller: library.signatures_per_second(caller, ctypes.c_double(SLICE_SECONDS))


def against_pyca(engine: cf.Engine, spec: cf.KeySpec) -> Iterator[tuple[str, Call, Call]]:
    """Yield each operation of the spec, through cryptoframe and on pyca's own key."""
    key: Any = engine.generate_key(spec, extractable=True)
    if isinstance(spec, cf.AES):
        aes, mechanism = algorithms.AES(key.export()), cf.CMAC()

        def cmac() -> bytes:
            mac = CMAC(aes)
            mac.update(BLOCK)
            return mac.finalize()

        yield "CMAC 8 KB", partial(key.sign, BLOCK, mechanism), cmac
        return
    private: Any = load_pem_private_key(key.export(), None)
    public, peer, is_ec = key.public_key(), private.public_key(), isinstance(spec, cf.EC)
    if "sign" in key.usage:
        signature, ecdsa = key.sign(MESSAGE), [ec.ECDSA(hashes.SHA256())] * is_ec
        yield "sign", partial(key.sign, MESSAGE), partial(private.sign, MESSAGE, *ecdsa)
        signed = signature, MESSAGE
        yield "verify", partial(public.verify, *signed), partial(peer.verify, *signed, *ecdsa)
    if "exchange" in key.usage:
        ecdh = [ec.ECDH()] * is_ec
        yield "exchange", partial(key.exchange, peer), partial(private.exchange, *ecdh, peer)
    if "decapsulate" in key.usage:
        yield "encapsulate", public.encapsulate, peer.encapsulate
        _, ciphertext = peer.encapsulate()
        decapsulations = (partial(each.decapsulate, ciphertext) for each in (key, private))
        yield "decapsulate", next(decapsulations), next(decapsulations)


def small_calls(engine: cf.Engine) -> Iterator[tuple[str, float, Call, Call]]:
    """Yield the calls that protect a database field, with their targets and baselines."""
    secret = os.urandom(32)
    aes, direct = engine.import_secret(cf.AES(256), secret), AESGCM(secret)
    sealed = aes.encrypt(FIELD, cf.GCM(aad=ROW_ID))

    def encrypt_directly() -> bytes:
        nonce = os.urandom(12)
        return nonce + direct.encrypt(nonce, FIELD, ROW_ID)

    yield (
        "AES-GCM encrypt, new GCM(aad=...) / pyca",
        0.5,
        lambda: aes.encrypt(FIELD, cf.GCM(aad=ROW_ID)),
        encrypt_directly,
    )
    yield (
        "AES-GCM decrypt, new GCM(aad=...) / pyca",
        0.35,
        lambda: aes.decrypt(sealed, cf.GCM(aad=ROW_ID)),
        lambda: direct.decrypt(sealed[:12], sealed[12:], ROW_ID),
    )
    tink_mac.register()
    keyset = tink.new_keyset_handle(tink_mac.mac_key_templates.HMAC_SHA256_256BITTAG)
    ours, theirs = engine.generate_key(cf.HMACKey(256)), keyset.primitive(tink_mac.Mac)
    yield "HMAC-SHA256 / Tink", 0.7, lambda: ours.sign(FIELD), lambda: theirs.compute_mac(FIELD)


def comparisons(resources: ExitStack) -> Iterator[Comparison]:
    software = resources.enter_context(cf.open("software"))
    for case, target, call, baseline in small_calls(software):
        rates = partial(tight_loop, call), partial(tight_loop, baseline)
        yield Comparison(f"software small {case}", target, *rates)

    token = resources.enter_context(throwaway_token())
    resources.enter_context(environment(token.environment))
    pool = resources.enter_context(ThreadPoolExecutor(2))
    private = rsa.generate_private_key(65537, 2048)
    names = "RSA-2048 sign", "RSA-2048 verify", "AES-CBC 8 KB init-per-op", "AES-CBC 8 KB init-once"
    for name, spec, direct, signing_target in (
        ("software", "software", through_pyca(private), 0.97),
        ("pkcs11", token.spec, through_python_pkcs11(token, resources), 0.95),
    ):
        engine = resources.enter_context(cf.open(spec))
        ours = through_cryptoframe(engine, private)
        targets = signing_target, 0.85, 0.85, 0.85
        for case, target, call, baseline in zip(names, targets, ours, direct, strict=True):
            yield Comparison(
                f"{name} {case} / direct", target, partial(loop, call), partial(loop, baseline)
            )
        rates = partial(two_threads, ours[0], pool), partial(loop, ours[0])
        yield Comparison(f"{name} RSA-2048 sign, 2 threads / 1", 1.7, *rates)

    stored = engine.import_key(private, label="stored", persistent=True)
    sign, in_c = partial(stored.sign, MESSAGE, cf.PKCS1v15()), through_c(token, "stored")
    name = "pkcs11 RSA-2048 sign, stored key"
    yield Comparison(f"{name}, 1 thread / C", 0.95, partial(loop, sign), partial(in_c, 0))
    yield Comparison(
        f"{name}, 2 threads / C",
        0.95,
        partial(two_threads, sign, pool),
        lambda: sum(pool.map(in_c, (0, 1))),
    )

    for other in OTHER_SPECS:
        for case, call, baseline in against_pyca(software, other):
            target = 0.8 if isinstance(other, cf.AES) else 0.9
            rates = partial(loop, call), partial(loop, baseline)
            yield Comparison(f"software {other} {case} / pyca", target, *rates, 0.2)

    # The difference of the two rates' reciprocals is what the option adds to a call.
    options: dict[str, Any] = {"call_timeout": 10, "on_event": lambda _: None}
    for option, value in options.items():
        engines = resources.enter_context(cf.open("software", **{option: value})), software
        macs = (partial(each.generate_key(cf.HMACKey(256)).sign, MESSAGE) for each in engines)
        rates = partial(loop, next(macs)), partial(loop, next(macs))
        yield Comparison(f"software HMAC with {option} / without", 0, *rates, 0.2)


if __name__ == "__main__":
    sys.exit(main(__doc__, 201, comparisons))
