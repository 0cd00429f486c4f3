"""The CUDA driver: a device with its loaded code, and streams on which to run it."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

import cryptoframe as cf

from . import _availability
from ._layout import THREADS

_ATTRIBUTE = driver.CUdevice_attribute


def call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status:
        text = driver.cuGetErrorString(status)[1] or b"unknown error"
        raise cf.EngineUnavailable(f"{name} failed with {status.name}: {text.decode()}")
    return results[0] if results else None


def refuse_forked_child() -> None:
    if _availability.is_forked_child():
        raise cf.EngineUnavailable(_availability.FORKED)


class Device:
    """A GPU's primary context, which other CUDA libraries in the process share."""

    def __init__(self, number: int) -> None:
        refuse_forked_child()
        if driver.cuInit(0)[0] == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
            # This happens when another library started CUDA before this process was forked.
            raise cf.EngineUnavailable("CUDA does not start", hint=_availability.FORKED)
        call("cuInit", 0)
        _availability.started_in = os.getpid()
        if number not in range(count := call("cuDeviceGetCount")):
            raise cf.InvalidInput(f"there is no device {number}; the last is {count - 1}")
        self._device = call("cuDeviceGet", number)
        self.name: str = call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        major, minor = divmod(call("cuDriverGetVersion") // 10, 100)
        self.driver = f"a driver for CUDA {major}.{minor}"
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.capability = (
            self._attribute("COMPUTE_CAPABILITY_MAJOR"),
            self._attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self._modules: list[Any] = []
        self._context = call("cuDevicePrimaryCtxRetain", self._device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current on this thread, as every use of a stream requires."""
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def load(self, cubin: bytes, names: Sequence[str]) -> list[Any]:
        """Load a module, and return its kernels of these names."""
        with self.current():
            module = call("cuModuleLoadData", cubin)
            self._modules.append(module)
            return [call("cuModuleGetFunction", module, name.encode()) for name in names]

    def close(self) -> None:
        try:
            with self.current():
                while self._modules:
                    call("cuModuleUnload", self._modules.pop())
        finally:
            call("cuDevicePrimaryCtxRelease", self._device)

    def _attribute(self, name: str) -> int:
        which = getattr(_ATTRIBUTE, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", which, self._device))


class Stream:
    """A CUDA stream with its own memory, for one thread at a time.

    `host` mirrors the start of the device's memory at `address`. It is pinned so that copies do
    not block. Copies, launches and wipes are only queued, and `wait` returns when they are done.
    """

    def __init__(self) -> None:
        self.host = memoryview(bytearray())
        self.address = self._size = self._host_address = 0
        self._handle = self._done = None
        self._busy = False

    def reserve(self, host_bytes: int, device_bytes: int) -> None:
        """Allocate enough memory. Freeing stalls the device, so sizes grow in powers of two."""
        if self._handle is None:
            self._handle = call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        if self._done is None:
            # Waiting for the stream itself would spin, and take a CPU for each stream.
            flags = driver.CUevent_flags
            sleeping = flags.CU_EVENT_BLOCKING_SYNC.value | flags.CU_EVENT_DISABLE_TIMING.value
            self._done = call("cuEventCreate", sleeping)
        if self._busy:  # The last batch failed, and its copies may still be queued.
            self.wipe(self._size)
            self.wait()
        if host_bytes > len(self.host):
            self._free_host()
            size = _rounded_up(host_bytes)
            self._host_address = int(call("cuMemHostAlloc", size, 0))
            pinned = (ctypes.c_char * size).from_address(self._host_address)
            self.host = memoryview(pinned).cast("B")
        if device_bytes > self._size:
            self._free_device()
            size = _rounded_up(device_bytes)
            self.address, self._size = int(call("cuMemAlloc", size)), size

    def send(self, size: int) -> None:
        self._busy = True
        call("cuMemcpyHtoDAsync", self.address, self._host_address, size, self._handle)

    def fetch(self, start: int, size: int) -> None:
        source, target = self.address + start, self._host_address + start
        call("cuMemcpyDtoHAsync", target, source, size, self._handle)

    def launch(self, kernel: Any, blocks: int, rows: int, offsets: Sequence[int]) -> None:
        """Queue a kernel, whose arguments are pointers to these offsets in the stream's memory."""
        pointers = tuple(self.address + offset for offset in offsets)
        arguments = pointers, (ctypes.c_void_p,) * len(pointers)
        call(
            "cuLaunchKernel", kernel, blocks, rows, 1, THREADS, 1, 1, 0, self._handle, arguments, 0
        )

    def wipe(self, size: int) -> None:
        call("cuMemsetD8Async", self.address, 0, size, self._handle)

    def wait(self) -> None:
        call("cuEventRecord", self._done, self._handle)
        call("cuEventSynchronize", self._done)
        self._busy = False

    def close(self) -> None:
        if self._size:
            self.wipe(self._size)
            self.wait()
        self._free_device()
        self._free_host()
        if self._done is not None:
            call("cuEventDestroy", self._done)
        if self._handle is not None:
            call("cuStreamDestroy", self._handle)

    def _free_host(self) -> None:
        address, self._host_address = self._host_address, 0
        self.host = memoryview(bytearray())
        if address:
            call("cuMemFreeHost", address)

    def _free_device(self) -> None:
        address, self.address, self._size = self.address, 0, 0
        if address:
            call("cuMemFree", address)


def _rounded_up(size: int) -> int:
    return 1 << (size - 1).bit_length()
