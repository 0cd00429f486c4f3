"""Whether the engine could be opened, found out without starting CUDA in this process.

A process that has started CUDA cannot hand it on to a forked child, and a server may well ask
`cf.available()` before it forks its workers. So the driver is asked by running this file.
"""

import ctypes
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_DRIVER = "libcuda.so.1"
_OLDEST_DRIVER = 12_000
_PATIENCE_SECONDS = 30


def missing_software() -> str | None:
    if sys.platform != "linux":
        return "the cuda engine runs on Linux only"
    lacks = []
    if reason := _missing_driver():
        lacks.append(reason)
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        lacks.append("NVIDIA's Python packages are missing: install cryptoframe's extra [cuda]")
    return ", and ".join(lacks) or None


def missing_gpu() -> str | None:
    """None also if the question could not be put, as where Python is embedded in a server."""
    if not Path(sys.executable or "").name.startswith("python"):
        return None  # it is the server, or a frozen application, which would be started again
    try:
        answer = subprocess.run(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"the NVIDIA driver did not answer in {_PATIENCE_SECONDS} s"
    except OSError:
        return None
    return answer.stdout.strip() or None if answer.returncode == 0 else None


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
