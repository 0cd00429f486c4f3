"""Whether CUDA can be used in this process.

CUDA does not work in the forked child of a process that has started it, and a server may call
`cf.available()` before it forks. So the driver is probed by running this file as a subprocess.
"""

import ctypes
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_DRIVER = "libcuda.so.1"
_OLDEST_DRIVER = 12_000
_PROBE_TIMEOUT_SECONDS = 30

FORKED = (
    "CUDA does not survive fork; open the engine only after forking, or start the process with"
    " multiprocessing's spawn method"
)
started_in: int | None = None
"""The id of the process in which an engine started CUDA."""


def is_forked_child() -> bool:
    return started_in not in (None, os.getpid())


def missing_software() -> str | None:
    if sys.platform != "linux":
        return "the cuda engine runs on Linux only"
    missing = []
    if reason := _missing_driver():
        missing.append(reason)
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        missing.append("NVIDIA's Python packages are missing: install cryptoframe's extra [cuda]")
    return ", and ".join(missing) or None


def missing_gpu() -> str | None:
    """Return why no GPU is usable, or None if there is one or the probe cannot run."""
    if not Path(sys.executable or "").name.startswith("python"):
        return None  # Python is embedded or frozen, so the probe would start the application.
    try:
        answer = subprocess.run(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"the NVIDIA driver did not answer in {_PROBE_TIMEOUT_SECONDS} s"
    except OSError:
        return None
    return None if answer.returncode else (answer.stdout.strip() or None)


def _missing_driver() -> str | None:
    try:
        driver, version = ctypes.CDLL(_DRIVER), ctypes.c_int()
    except OSError:
        return f"there is no NVIDIA driver ({_DRIVER})"
    if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 and version.value < _OLDEST_DRIVER:
        return "the NVIDIA driver is older than CUDA 12 (release 525)"
    return None


def _start_driver() -> str:
    driver, text = ctypes.CDLL(_DRIVER), ctypes.c_char_p()
    if status := driver.cuInit(0):
        driver.cuGetErrorString(status, ctypes.byref(text))
        return f"the NVIDIA driver says: {(text.value or b'unknown error').decode()}"
    return ""


if __name__ == "__main__":
    print(_missing_driver() or _start_driver())
