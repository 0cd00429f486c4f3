"""The CUDA driver: a device with its loaded code, and lanes on which to run it."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

import cryptoframe as cf

from . import _fork
from ._layout import THREADS

_ATTRIBUTE = driver.CUdevice_attribute


def call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status:
        text = driver.cuGetErrorString(status)[1] or b"unknown error"
        raise cf.EngineUnavailable(f"{name} gave {status.name}: {text.decode()}")
    return results[0] if results else None


class Device:
    """A GPU's primary context, which other CUDA libraries in the process share."""

    def __init__(self, number: int) -> None:
        _fork.refuse_child()
        if driver.cuInit(0)[0] == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
            # As when another library started it in the parent.
            raise cf.EngineUnavailable(f"CUDA does not start. In a forked child: {_fork.REASON}")
        call("cuInit", 0)
        _fork.note_start()
        if number not in range(count := call("cuDeviceGetCount")):
            raise cf.InvalidInput(f"there is no device {number}; the last is {count - 1}")
        self._device = call("cuDeviceGet", number)
        self.name: str = call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        self.multiprocessors = self._ask("MULTIPROCESSOR_COUNT")
        self.capability = (
            self._ask("COMPUTE_CAPABILITY_MAJOR"),
            self._ask("COMPUTE_CAPABILITY_MINOR"),
        )
        self._modules: list[Any] = []
        self._context = call("cuDevicePrimaryCtxRetain", self._device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Lanes are used only in here. The thread gets back whatever context it had."""
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def load(self, cubin: bytes, names: Sequence[str]) -> list[Any]:
        """The kernels of these names."""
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

    def _ask(self, attribute: str) -> int:
        which = getattr(_ATTRIBUTE, f"CU_DEVICE_ATTRIBUTE_{attribute}")
        return int(call("cuDeviceGetAttribute", which, self._device))


class Lane:
    """A stream with its own memory, for one thread at a time. Its work overlaps other lanes'.

    `host` is pinned, so copies do not block, and mirrors the start of the memory at `address`.
    Copies, launches and wipes are only queued; `wait` returns when they are done.
    """

    def __init__(self) -> None:
        self.host = memoryview(bytearray())
        self.address = self._size = self._host_address = 0
        self._stream = self._done = None
        self._busy = False

    def reserve(self, host_bytes: int, device_bytes: int) -> None:
        """Make room. Freeing stalls the whole device, so the sizes only grow, and in big steps."""
        if self._stream is None:
            self._stream = call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        if self._done is None:
            # Waiting for the stream itself would spin, and take a CPU for each lane.
            flags = driver.CUevent_flags
            sleeping = flags.CU_EVENT_BLOCKING_SYNC.value | flags.CU_EVENT_DISABLE_TIMING.value
            self._done = call("cuEventCreate", sleeping)
        if self._busy:  # an interrupt cut the last batch short, and its copies may yet land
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
        call("cuMemcpyHtoDAsync", self.address, self._host_address, size, self._stream)

    def fetch(self, start: int, size: int) -> None:
        source, target = self.address + start, self._host_address + start
        call("cuMemcpyDtoHAsync", target, source, size, self._stream)

    def launch(self, kernel: Any, blocks: int, rows: int, offsets: Sequence[int]) -> None:
        """The kernel's arguments are pointers, to these places in the lane's memory."""
        pointers = tuple(self.address + offset for offset in offsets)
        arguments = pointers, (ctypes.c_void_p,) * len(pointers)
        call(
            "cuLaunchKernel", kernel, blocks, rows, 1, THREADS, 1, 1, 0, self._stream, arguments, 0
        )

    def wipe(self, size: int) -> None:
        call("cuMemsetD8Async", self.address, 0, size, self._stream)

    def wait(self) -> None:
        call("cuEventRecord", self._done, self._stream)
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
        if self._stream is not None:
            call("cuStreamDestroy", self._stream)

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
