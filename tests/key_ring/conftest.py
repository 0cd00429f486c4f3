import itertools
from collections import Counter

import pytest

import cryptoframe as cf
from cryptoframe._key_ring import envelope, view
from cryptoframe_engines.software import SoftwareProvider

numbers = itertools.count()


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    """The time as rings see it, which moves only when a test moves it."""
    clock = Clock()
    monkeypatch.setattr(view, "monotonic", clock)
    monkeypatch.setattr(envelope, "monotonic", clock)
    return clock


class Device:
    """A key store that counts its searches and its keys' calls, and can be made to go away."""

    def __init__(self, folder):
        self.calls, self.away, self.before_call = Counter(), False, lambda: None
        device = self

        class Watched(SoftwareProvider):
            holds_keys = True

            def find_keys(self, label, id):
                device.note("search" if label or id else "listing")
                return super().find_keys(label, id)

            def generate_key(self, spec, options):
                device.note("generate")
                return super().generate_key(spec, options)

            def _key(self, *arguments):
                key = super()._key(*arguments)
                for name in ("sign", "encrypt", "decrypt", "exchange"):
                    setattr(key, name, device.noting(name, getattr(key, name)))
                return key

        cf.register(name := f"watched{next(numbers)}", lambda: Watched(dir=folder, plain=True))
        self.engine = cf.open(name)

    def note(self, name):
        self.calls[name] += 1
        self.before_call()
        if self.away:
            raise cf.EngineUnavailable("it is away")

    def noting(self, name, method):
        def noted(*arguments):
            self.note(name)
            return method(*arguments)

        return noted


@pytest.fixture
def new_device(tmp_path):
    devices = []

    def new_device():
        devices.append(Device(tmp_path / f"keys{next(numbers)}"))
        return devices[-1]

    yield new_device
    for device in devices:
        device.engine.close()


@pytest.fixture
def device(new_device):
    return new_device()


@pytest.fixture
def store(device):
    return device.engine
