"""A batch's way through the device.

No key stays there. Each batch takes its key along, which costs a few kilobytes, and the last step
of each zeroes all the memory that it used.
"""

import logging
import os
import secrets
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import cryptoframe as cf

from . import _compiler, _fork, _layout
from ._driver import Device, Lane
from ._gather import Gatherer
from ._layout import THREADS, Shape

# Three batches fill the device. The others are being prepared or collected meanwhile.
LANES = 6
SIGN = ("encode", "blind", "halves", "combine", "encode", "release")
RECOVER = ("recover",)

_KERNELS = (*dict.fromkeys(SIGN), *RECOVER, "scrub")
_SEED_BYTES = 32
_ALIGNMENT = 256
_SCRUB_BLOCKS = 128  # for each multiprocessor, which holds at most 16 at a time
_log = logging.getLogger("cryptoframe.cuda")


class Pipeline:
    def __init__(self, device: int, batch_size: int, linger_seconds: float) -> None:
        self.device = Device(device)
        lanes = [Lane() for _ in range(LANES)]
        self._kernels: dict[Shape, dict[str, Any]] = {}
        self._release = weakref.finalize(self, _release, self.device, lanes, self._kernels)
        self._release.atexit = False  # a daemon thread may still be signing then
        self.architecture = _compiler.architecture(*self.device.capability)
        # By default, a block of `halves` for each multiprocessor.
        self.batch_size = batch_size or self.device.multiprocessors * THREADS // 2
        self._gatherer = Gatherer(lanes, self.batch_size, linger_seconds)
        self._loading = threading.RLock()  # a signal's handler may close the engine meanwhile

    def load(self, shape: Shape) -> None:
        """Have the kernels for keys of this shape ready, which takes seconds the first time."""
        _fork.refuse_child()
        with self._loading:
            if shape not in self._kernels:
                names = [f"{name}_{shape.words}_{shape.limbs}" for name in _KERNELS]
                cubin = _compiler.kernels(shape, self.architecture)
                if not self._release.alive:
                    raise cf.Closed("the engine is closed")
                loaded = self.device.load(cubin, names)
                self._kernels[shape] = dict(zip(_KERNELS, loaded, strict=True))

    def submit(
        self, kind: Hashable, items: list[bytes], run: Callable[[Lane, list[bytes]], list[bytes]]
    ) -> list[bytes]:
        _fork.refuse_child()  # before any lock, which the fork may have copied while held
        return self._gatherer.submit(kind, items, run)

    def run(
        self,
        steps: Sequence[str],
        key: _layout.PackedKey,
        encoding: _layout.Encoding,
        lane: Lane,
        items: list[bytes],
    ) -> list[bytes]:
        """A block for each item, or an error if the device did not vouch for every one."""
        count, size, blocks = len(items), 4 * key.shape.words, -(-len(items) // THREADS)
        tag = 1 + secrets.randbelow(2**32 - 1)
        primes = key.primes if "halves" in steps else b""
        sent = os.urandom(_SEED_BYTES), primes, key.public, _layout.request(items, tag, encoding)
        sizes = *map(len, sent), count * (size + 4), blocks * key.shape.work_bytes
        starts = list(accumulate((each + -each % _ALIGNMENT for each in sizes), initial=0))
        at_seed, at_primes, at_key, at_request, at_output, at_work, end = starts
        with self.device.current():
            lane.reserve(at_work, end)
            try:
                for start, part in zip(starts, sent, strict=False):
                    lane.host[start : start + len(part)] = part
                lane.send(at_output)
                arguments = at_key, at_request, at_primes, at_seed, at_work, at_output
                for step in steps:
                    rows = 2 if step == "halves" else 1
                    lane.launch(self._kernels[key.shape][step], blocks, rows, arguments)
                lane.fetch(at_output, at_work - at_output)
            finally:
                try:
                    lane.wipe(end)
                    lane.wait()
                finally:
                    lane.host[:at_key] = bytes(at_key)
        verdicts = struct.unpack_from(f"{4 * count}s", lane.host, at_output + count * size)[0]
        if verdicts != tag.to_bytes(4, "little") * count:
            raise cf.EngineUnavailable(
                "the device computed a wrong result, so the whole batch was withheld"
            )
        return list(struct.Struct(f"{size}s" * count).unpack_from(lane.host, at_output))

    def scrub(self, shape: Shape) -> None:
        """Overwrite what the kernels may have left in local memory."""
        try:
            self.submit(object(), [], partial(self._scrub, shape))
        except cf.EngineUnavailable as error:
            # A lost device stays lost. An error would keep a metaslot's copies of the key alive.
            _log.warning("the GPU's local memory could not be overwritten: %s", error)

    def close(self) -> None:
        if not _fork.in_child():
            self._gatherer.close()
            with self._loading:
                self._release()

    def _scrub(self, shape: Shape, lane: Lane, _: list[bytes]) -> list[bytes]:
        with self.device.current():
            _scrub(self.device, lane, self._kernels[shape])
        return []


def _scrub(device: Device, lane: Lane, kernels: dict[str, Any]) -> None:
    lane.reserve(0, 0)
    lane.launch(kernels["scrub"], _SCRUB_BLOCKS * device.multiprocessors, 1, [0] * 6)
    lane.wait()


def _release(device: Device, lanes: list[Lane], loaded: dict[Shape, dict[str, Any]]) -> None:
    if _fork.in_child():
        return
    try:
        with device.current():
            if loaded:
                _scrub(device, lanes[0], next(iter(loaded.values())))
            for lane in lanes:
                lane.close()
    finally:
        device.close()
