"""An engine that misbehaves as told, in ways that no real one does on demand."""

import hashlib
import hmac
import os
import signal
import time

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey


class Sealed(ProviderKey):
    def sign(self, message, mechanism):
        return hmac.digest(self.options.id, message, mechanism.hash)


class Odd(Provider):
    def __init__(self, *, habit="", name="odd"):
        self.name, self._habit, self._calls = name, habit, 0
        self.billed = habit == "bills"

    def check(self, request):
        if not isinstance(request.spec, cf.HMACKey) or request.operation == "import":
            raise cf.Unsupported("it only hashes")

    def generate_key(self, spec, options):
        return Sealed(spec, options)

    def find_keys(self, label, id):
        stored = KeyOptions(label="paid", id=b"1", usage=frozenset({"sign"}), persistent=True)
        return [Sealed(cf.HMACKey(256), stored)] * self.billed

    def close(self):
        if self._habit == "hangs":
            time.sleep(100)

    def digest(self, data, hash):
        self._calls += 1
        late = self._calls > 20 and hash == "sha256"
        if self._habit == "waits":
            time.sleep(0.005)
        elif late and self._habit == "errs":
            data += b"!"
        elif late and self._habit == "fails":
            raise cf.EngineUnavailable("it has gone away")
        elif late and self._habit == "hangs":
            time.sleep(100)
        elif late and self._habit == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        return hashlib.new(hash, data).digest()
