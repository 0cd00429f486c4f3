"""Running one batch on the device.

No key stays on the device. Each batch carries its key, which costs a few kilobytes, and ends by
zeroing all the memory that it used. Everything that uses a stream runs on the batcher's workers.
"""

import logging
import os
import secrets
import struct
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import cryptoframe as cf
from cryptoframe._concurrency import Batcher, ThreadPool

from . import _compiler, _layout
from ._availability import is_forked_child
from ._driver import Device, Stream, refuse_forked_child
from ._layout import THREADS, Shape

# Three batches fill the device. The others are being prepared or collected meanwhile.
STREAMS = 6
SIGN = ("encode", "blind", "halves", "combine", "encode", "release")
RECOVER = ("recover",)

_KERNELS = (*dict.fromkeys(SIGN), *RECOVER, "scrub")
_SEED_BYTES = 32
_ALIGNMENT = 256
_SCRUB_BLOCKS = 128  # This is for each multiprocessor, which runs at most 16 blocks at a time.
_log = logging.getLogger("cryptoframe.cuda")


class Pipeline:
    def __init__(self, device: int, batch_size: int, gather_seconds: float) -> None:
        self.device = Device(device)
        # This is a stack, so that a light load allocates memory for only one stream.
        self._idle = [Stream() for _ in range(STREAMS)]
        self._kernels: dict[Shape, dict[str, Any]] = {}
        self.release = weakref.finalize(self, _release, self.device, self._idle, self._kernels)
        self.release.atexit = False  # A worker may still be signing at exit.
        self.architecture = _compiler.architecture(*self.device.capability)
        # The default gives each multiprocessor one block of the kernel `halves`.
        batch_size = batch_size or self.device.multiprocessors * THREADS // 2
        self.batcher = Batcher(ThreadPool(STREAMS, native=True), batch_size, gather_seconds)

    @contextmanager
    def stream(self) -> Iterator[Stream]:
        """Borrow a stream. There is one for each worker."""
        refuse_forked_child()
        stream = self._idle.pop()
        try:
            with self.device.current():
                yield stream
        finally:
            self._idle.append(stream)

    def load(self, shape: Shape) -> None:
        """Load the kernels for keys of this shape. Compiling them takes seconds the first time."""
        refuse_forked_child()
        if shape not in self._kernels:
            names = [f"{name}_{shape.words}_{shape.limbs}" for name in _KERNELS]
            cubin = _compiler.kernels(shape, self.architecture)
            loaded = self.batcher.run_alone(lambda: self.device.load(cubin, names))
            self._kernels[shape] = dict(zip(_KERNELS, loaded, strict=True))

    def run(
        self,
        steps: Sequence[str],
        key: _layout.PackedKey,
        items: list[bytes],
        mechanism: cf.PKCS1v15 | cf.PSS,
        prehashed: bool = False,
    ) -> list[bytes]:
        """Run the kernels on the items, and raise if any result fails the device's own check."""
        count, size, blocks = len(items), 4 * key.shape.words, -(-len(items) // THREADS)
        tag = 1 + secrets.randbelow(2**32 - 1)
        primes = key.primes if "halves" in steps else b""
        request = _layout.request(items, tag, mechanism, prehashed)
        sent = os.urandom(_SEED_BYTES), primes, key.public, request
        sizes = *map(len, sent), count * (size + 4), blocks * key.shape.work_bytes
        starts = list(accumulate((each + -each % _ALIGNMENT for each in sizes), initial=0))
        at_seed, at_primes, at_key, at_request, at_output, at_work, end = starts
        with self.stream() as stream:
            stream.reserve(at_work, end)
            try:
                for start, part in zip(starts, sent, strict=False):
                    stream.host[start : start + len(part)] = part
                stream.send(at_output)
                arguments = at_key, at_request, at_primes, at_seed, at_work, at_output
                for step in steps:
                    rows = 2 if step == "halves" else 1
                    stream.launch(self._kernels[key.shape][step], blocks, rows, arguments)
                stream.fetch(at_output, at_work - at_output)
            finally:
                try:
                    stream.wipe(end)
                    stream.wait()
                finally:
                    stream.host[:at_key] = bytes(at_key)
            layout = struct.Struct(f"{size}s" * count + f"{4 * count}s")
            *results, verdicts = layout.unpack_from(stream.host, at_output)
        if verdicts != tag.to_bytes(4, "little") * count:
            raise cf.EngineUnavailable(
                "the device computed a wrong result, so the whole batch was withheld"
            )
        return results

    def scrub(self, shape: Shape) -> None:
        """Overwrite what the kernels may have left in local memory."""

        def work() -> None:
            with self.stream() as stream:
                _scrub(self.device, stream, self._kernels[shape])

        try:
            if not is_forked_child():
                self.batcher.run_alone(work)
        except cf.EngineUnavailable as error:
            # Retrying cannot help, and an error would keep a metaslot's copies of the key alive.
            _log.warning("the GPU's local memory could not be overwritten: %s", error)


def _scrub(device: Device, stream: Stream, kernels: dict[str, Any]) -> None:
    stream.reserve(0, 0)
    stream.launch(kernels["scrub"], _SCRUB_BLOCKS * device.multiprocessors, 1, [0] * 6)
    stream.wait()


def _release(device: Device, streams: list[Stream], loaded: dict[Shape, dict[str, Any]]) -> None:
    if is_forked_child():
        return
    try:
        with device.current():
            if loaded:
                _scrub(device, streams[-1], next(iter(loaded.values())))
            for stream in streams:
                stream.close()
    finally:
        device.close()
