"""An engine whose calls hang until a test lets them go, which no real one does on demand."""

import hmac
import threading
from contextlib import contextmanager

import cryptoframe as cf
from cryptoframe.provider import Provider, ProviderKey


class Device:
    """The state of one such engine. A call whose name is in `hanging` waits for `resume()`."""

    def __init__(self, name):
        self.name, self.hanging, self.finished = name, set(), []
        self._resumed = threading.Event()
        device = self

        class Cipher:
            def update(self, data):
                return device.call("update", data)

            def finalize(self):
                return device.call("finalize", b"")

            def close(self):
                device.call("close stream")

        class Key(ProviderKey):
            def sign(self, message, mechanism):
                return device.call("sign", hmac.digest(self.value, message, "sha256"))

            def encrypt(self, plaintext, mechanism):
                return device.call("encrypt", plaintext)

            def encryptor(self, mechanism):
                return device.call("encryptor", Cipher())

            def unwrap(self, blob, spec, options):
                return device.call("unwrap", Key(spec, options))

            def destroy(self):
                device.call("destroy")

        class Stalling(Provider):
            holds_keys, concurrency = True, 2

            def __init__(self, *, ask_secret=None):
                device.call("open", ask_secret and ask_secret("the PIN"))

            def check(self, request):
                pass

            def import_secret(self, spec, raw, options):
                key = Key(spec, options)
                key.value = raw
                return device.call("import", key)

            def generate_key(self, spec, options):
                return self.import_secret(spec, b"", options)

            def import_wrapped(self, spec, blob, oaep, options):
                return device.call("import wrapped", Key(spec, options))

            @contextmanager
            def storing_many(self):
                yield
                device.call("end batch")

            def find_keys(self, label, id):
                return device.call("find", [])

            def random(self, size):
                return device.call("random", bytes(size))

            def close(self):
                device.call("close")

        cf.register(name, Stalling)

    def call(self, name, result=None):
        if name in self.hanging:
            assert self._resumed.wait(60)
        self.finished.append(name)
        return result

    def resume(self):
        self.hanging.clear()
        resumed, self._resumed = self._resumed, threading.Event()
        resumed.set()
