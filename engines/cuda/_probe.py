"""Whether the engine could be opened, found out without starting CUDA in this process.

A process that has started CUDA cannot hand it on to a forked child, and a server may well ask
`cf.available()` before it forks its workers. So the driver is asked by running this file.
"""

import ctypes
import subprocess
import sys
from importlib.util import find_spec

_DRIVER = "libcuda.so.1"
_NO_DRIVER = f"there is no NVIDIA driver ({_DRIVER})"
_OLDEST_DRIVER = 12_000
_PATIENCE_SECONDS = 30


def missing_software() -> str | None:
    if sys.platform != "linux":
        return "the cuda engine runs on Linux only"
    lacks = []
    if not _driver():
        lacks.append(_NO_DRIVER)
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        lacks.append("NVIDIA's Python packages are missing: install cryptoframe's extra [cuda]")
    return ", and ".join(lacks) or None


def missing_gpu() -> str | None:
    """None also if the question could not be put, as where Python is embedded in a server."""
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
    except (OSError, TypeError):
        return None
    return answer.stdout.strip() or None if answer.returncode == 0 else None


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_DRIVER)
    except OSError:
        return None


def _ask_driver() -> str:
    driver, number, text = _driver(), ctypes.c_int(), ctypes.c_char_p()
    if not driver:
        return _NO_DRIVER
    if status := driver.cuInit(0):
        driver.cuGetErrorString(status, ctypes.byref(text))
        return f"the NVIDIA driver says: {(text.value or b'unknown error').decode()}"
    if driver.cuDriverGetVersion(ctypes.byref(number)) or number.value < _OLDEST_DRIVER:
        return "the NVIDIA driver is older than CUDA 12 (release 525)"
    return ""


if __name__ == "__main__":
    print(_ask_driver())
