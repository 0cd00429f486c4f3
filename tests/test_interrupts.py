"""An exception from a signal handler, at a random moment of each public method.

The caller must get that very exception, and the method must then work from any thread. A crash or
a hang would take the test run with it, so this file is also the program that is interrupted.
"""

import asyncio
import faulthandler
import hashlib
import inspect
import io
import itertools
import os
import random
import signal
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import cryptoframe as cf
from support.programs import ROOT, run
from support.samples import rsa_key
from support.tls import chain_of, handshake, new_context

PATIENCE_SECONDS = 120
P256, HMAC = cf.EC("P-256"), cf.HMACKey(256)
MESSAGE, SECRET = b"message", bytes(range(32))
OAEP = cf.OAEP("sha1")  # the only one that SoftHSM has
PYCA_OAEP = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)
RSA_USAGE = {"sign", "decrypt", "unwrap"}
AES_USAGE = {"encrypt", "decrypt", "sign", "wrap", "unwrap"}


class Uses:
    """A use of each public method, under its name, which checks the result."""

    def __init__(self, spec):
        self.spec, self.engine = spec, cf.open(spec)
        self.labels = (f"key-{number}" for number in itertools.count())
        self.pyca_ec = ec.generate_private_key(ec.SECP256R1())
        self.ec = self.engine.import_key(self.pyca_ec, label="ec", persistent=True)
        self.rsa = self.engine.import_key(rsa_key(), label="rsa", usage=RSA_USAGE)
        self.mac = self.engine.import_secret(HMAC, SECRET, label="mac", extractable=True)
        self.renamed = self.engine.generate_key(P256, label="renamed", persistent=True)
        self.chain = chain_of(self.ec)
        self.ec.store_certificates(self.chain)
        self.signature = self.pyca_ec.sign(MESSAGE, ec.ECDSA(hashes.SHA256()))
        self.ciphertext = rsa_key().public_key().encrypt(SECRET, PYCA_OAEP)
        self.elsewhere = cf.open("software")

    @cached_property
    def _aes(self):
        """Made on demand, as older versions of p11-kit forward no AES."""
        return self.engine.import_secret(cf.AES(256), SECRET, usage=AES_USAGE)

    @cached_property
    def _wrappable_ec(self):
        return self.engine.import_key(self.pyca_ec, wrappable=True)

    def _signed(self, *signatures):
        for signature in signatures:
            self.pyca_ec.public_key().verify(signature, MESSAGE, ec.ECDSA(hashes.SHA256()))

    def _sealed(self, data):
        assert AESGCM(SECRET).decrypt(data[:12], data[12:], None) == MESSAGE

    # Engines

    def open(self):
        with cf.open(self.spec) as engine:
            self._signed(engine.find_key(label="ec").sign(MESSAGE))

    def close(self):
        engine = cf.open(self.spec)
        engine.generate_key(cf.AES(128), label="closing")
        try:
            engine.close()
        finally:
            engine.close()

    def available(self):
        assert "software" in str(cf.available())

    def supports(self):
        assert self.engine.supports(P256, cf.ECDSA())

    def explain(self):
        assert self.engine.explain(self.rsa, cf.PKCS1v15()).engine == self.engine.name

    def predict(self):
        assert self.engine.predict(P256, operation="sign") is None

    def ping(self):
        assert self.engine.ping() is None

    def device_info(self):
        assert all(self.engine.device_info().values())

    def stats(self):
        assert all(row["count"] >= row["errors"] for row in self.engine.stats())

    def digest(self):
        assert self.engine.digest(MESSAGE, "sha256") == hashlib.sha256(MESSAGE).digest()

    def random(self):
        assert len({self.engine.random(32), self.engine.random(32), bytes(32)}) == 3

    def find_key(self):
        assert self.engine.find_key(label="ec") == self.ec

    def keys(self):
        """Also removes what interrupted calls left, each of which must be a whole key."""
        found = self.engine.keys()
        assert {"ec", "rsa", "mac"} <= {key.label for key in found}
        for key in found:
            if (key.label or "").startswith("key-"):
                key.public_key().verify(key.sign(MESSAGE), MESSAGE)
                key.destroy()

    # The life of a key

    def generate_key(self):
        key = self.engine.generate_key(P256)
        key.public_key().verify(key.sign(MESSAGE), MESSAGE)

    def import_key(self):
        self._signed(self.engine.import_key(self.pyca_ec).sign(MESSAGE))

    def import_secret(self):
        assert self.engine.import_secret(HMAC, SECRET, extractable=True).export() == SECRET

    def destroy(self):
        label = next(self.labels)
        self.engine.generate_key(P256, label=label, persistent=True).destroy()
        with pytest.raises(cf.KeyNotFound):
            self.engine.find_key(label=label)

    def rename(self):
        for label in "before", "after":
            self.renamed.rename(label)
            assert self.engine.find_key(label=label).public_key() == self.renamed.public_key()

    def export(self):
        assert self.mac.export() == SECRET

    def copy_to(self):
        with cf.open(f"software:dir=copies-{next(self.labels)}", plain=True) as target:
            assert self.mac.copy_to(target).export() == SECRET

    def wrap(self):
        assert rsa_key().decrypt(self.rsa.public_key().wrap(self.mac, OAEP), PYCA_OAEP) == SECRET

    def wrap_with_aes(self):
        self._signed(self._aes.unwrap(self._aes.wrap(self._wrappable_ec), P256).sign(MESSAGE))

    def unwrap(self):
        key = self.rsa.unwrap(self.ciphertext, HMAC, OAEP, extractable=True)
        assert key.export() == SECRET

    def store_certificates(self):
        chain = chain_of(self.renamed)
        self.renamed.store_certificates(chain)
        assert self.renamed.certificates() == chain

    def certificates(self):
        assert self.ec.certificates() == self.chain
        assert self.ec.certificates_der()
        assert self.engine.certificates()

    certificates_der = certificates

    def public_key(self):
        public = self.ec.public_key()
        assert public.as_cryptography() == self.pyca_ec.public_key()
        assert self.elsewhere.import_key(public.pem()).der() == public.der()

    pem = der = public_key

    def jwk(self):
        assert self.ec.public_key().jwk()["crv"] == "P-256"

    def as_cryptography(self):
        self._signed(self.ec.as_cryptography().sign(MESSAGE, ec.ECDSA(hashes.SHA256())))

    # Operations

    def sign(self):
        self._signed(self.ec.sign(MESSAGE))

    def sign_digest(self):
        self._signed(self.ec.sign_digest(hashlib.sha256(MESSAGE).digest()))

    def sign_many(self):
        signatures = self.ec.sign_many([MESSAGE] * 8)
        assert len(signatures) == 8
        self._signed(*signatures)

    def verify(self):
        self.ec.public_key().verify(self.signature, MESSAGE)
        with pytest.raises(cf.InvalidSignature):
            self.ec.public_key().verify(self.signature, b"another")

    def verify_digest(self):
        self.ec.public_key().verify_digest(self.signature, hashlib.sha256(MESSAGE).digest())

    def verify_many(self):
        with pytest.raises(cf.InvalidSignature) as caught:
            self.ec.public_key().verify_many([(self.signature, MESSAGE), (self.signature, b"")] * 3)
        assert list(caught.value.indexes) == [1, 3, 5]

    def encrypt(self):
        assert rsa_key().decrypt(self.rsa.public_key().encrypt(SECRET, OAEP), PYCA_OAEP) == SECRET

    def encrypt_with_aes(self):
        self._sealed(ciphertext := self._aes.encrypt(MESSAGE))
        assert self._aes.decrypt(ciphertext) == MESSAGE

    def decrypt(self):
        assert self.rsa.decrypt(self.ciphertext, OAEP) == SECRET

    def encryptor(self):
        with self._aes.encryptor() as stream:
            self._sealed(
                stream.update(MESSAGE[:3]) + stream.update(MESSAGE[3:]) + stream.finalize()
            )

    def decryptor(self):
        mechanism = cf.CBC(bytes(16))
        with self._aes.decryptor(mechanism) as stream:
            assert stream.update(self._aes.encrypt(SECRET, mechanism)) + stream.finalize() == SECRET

    update, finalize = encryptor, decryptor

    def exchange(self):
        public = self.pyca_ec.public_key()
        assert self.ec.exchange(public) == self.pyca_ec.exchange(ec.ECDH(), public)

    def encapsulate(self):
        key = self.engine.generate_key(cf.MLKEM(768))
        secret, ciphertext = key.public_key().encapsulate()
        assert key.decapsulate(ciphertext) == secret

    decapsulate = encapsulate

    async def sign_async(self):
        self._signed(await self.ec.sign_async(MESSAGE))

    async def verify_async(self):
        await self.ec.public_key().verify_async(self.signature, MESSAGE)

    async def encrypt_async(self):
        ciphertext = await self.rsa.public_key().encrypt_async(SECRET, OAEP)
        assert rsa_key().decrypt(ciphertext, PYCA_OAEP) == SECRET

    async def decrypt_async(self):
        assert await self.rsa.decrypt_async(self.ciphertext, OAEP) == SECRET

    # What stands on the keys

    def encrypt_file(self):
        cf.encrypt_file(self.rsa, io.BytesIO(MESSAGE), "sealed", mechanism=OAEP, overwrite=True)
        cf.decrypt_file(self.rsa, "sealed", "opened", overwrite=True)
        assert Path("opened").read_bytes() == MESSAGE

    decrypt_file = encrypt_file

    def load_cert_chain(self):
        contexts = new_context("client"), new_context("server")
        for context in contexts:
            cf.load_cert_chain(context, self.ec)
        handshake(*contexts)

    def Metaslot(self):
        with cf.Metaslot([self.engine, "software"], call_timeout=30, on_event=repr) as slot:
            self._signed(slot.find_key(label="ec").sign(MESSAGE))

    def ping_members(self):
        with cf.Metaslot([self.engine, "software"]) as slot:
            assert not any(slot.ping_members().values())


NAMES = [name for name in vars(Uses) if not name.startswith("_")]


class Alarm(Exception):
    """What a program's own handler might raise, as for a timeout."""


def is_in_a_library_call(frame):
    """A callback of asyncio's loop does not count: the loop itself drops what that raises."""
    modules = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame))
    modules = itertools.takewhile(lambda module: module != "asyncio.events", modules)
    return __name__ in itertools.dropwhile(lambda each: not each.startswith("cryptoframe"), modules)


class Interrupter:
    """Raises in the main thread after a delay, at a moment when the library is running."""

    def __init__(self, seed):
        self.random, self.exception, self.raised_at = random.Random(seed), None, None
        signal.signal(signal.SIGALRM, self.handle)
        sys.unraisablehook = self.note_unraisable

    def handle(self, number, frame):
        if not is_in_a_library_call(frame):
            self.arm()
            return
        self.raised_at = traceback.extract_stack(frame)
        raise self.exception

    def note_unraisable(self, unraisable):
        """Python drops whatever is raised in a finaliser, so that interrupt is sent again."""
        if unraisable.exc_value is self.exception:
            self.raised_at = None
            self.arm()
        else:
            sys.__unraisablehook__(unraisable)

    def arm(self):
        signal.setitimer(signal.ITIMER_REAL, self.random.uniform(1e-5, self.seconds))

    def interrupt(self, use, seconds):
        """Repeat `use`, which takes about this long, until it has been interrupted."""
        self.exception = self.random.choice([KeyboardInterrupt, Alarm])()
        self.raised_at, self.seconds = None, max(seconds, 2e-4)
        self.arm()
        try:
            while not self.raised_at:
                use()
                time.sleep(0)  # Python may not notice a signal that another thread took until then
        except BaseException as caught:
            # Python 3.11's codecs wrap an exception in another of the same class.
            wrapped = type(caught) is type(self.exception) and caught.__cause__ is self.exception
            if caught is not self.exception and not wrapped:
                raise
        else:
            raise AssertionError(f"{self.exception!r} was swallowed")


def blocking(use):
    return (lambda: asyncio.run(use())) if inspect.iscoroutinefunction(use) else use


def timed(use):
    start = time.perf_counter()
    use()
    return time.perf_counter() - start


def main(spec, count, seed):
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    uses, interrupter, other_thread = Uses(spec), Interrupter(seed), ThreadPoolExecutor(1)
    seconds = {}
    for name in NAMES:
        with suppress(cf.Unsupported):
            seconds[name] = timed(blocking(getattr(uses, name)))
    print("unsupported:", *(name for name in NAMES if name not in seconds))

    for name in itertools.islice(itertools.cycle(list(seconds)), count):
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
        use = blocking(getattr(uses, name))
        try:
            interrupter.interrupt(use, 1.2 * seconds[name])
            seconds[name] = min(seconds[name], other_thread.submit(timed, use).result())
        except BaseException:
            print(f"In {name}, {interrupter.exception!r} was last raised at:")
            print(*traceback.format_list(interrupter.raised_at or []), sep="")
            raise

    # These need every lock to be free.
    uses.keys()
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
    if not (child := os.fork()):
        uses.sign()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    other_thread.submit(uses.engine.close).result()


def test_every_public_method_has_a_use():
    owners = cf, cf.Engine, cf.Metaslot, cf.PrivateKey, cf.PublicKey, cf.SecretKey, cf.Stream
    methods = {name for each in owners for name, _ in inspect.getmembers(each, inspect.isfunction)}
    assert {name for name in methods if not name.startswith("_")} - set(NAMES) == {"register"}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ["software", "softhsm", "remote"])
def test_the_caller_gets_its_exception_and_the_engine_goes_on(request, name, scale, tmp_path):
    spec = (
        "software:dir=keys;plain=true" if name == "software" else request.getfixturevalue(name).spec
    )
    command = sys.executable, "-X", "faulthandler", __file__, spec, scale(2 * len(NAMES), 1700), 1
    result = run(*command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT / "tests")}, timeout=3600)
    assert result.stderr == ""
    if name == "software":
        assert result.stdout == "unsupported:\n"


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
