"""Finding the programs that the benchmark needs, and running its servers."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import cryptoframe as cf

from ..._common.modules import find_module, module_directories
from ..._common.results import Failure

LIBP11, CLIENT = "libp11's OpenSSL engine", "p11-kit-client.so"

_PACKAGES = {  # on Debian, and on Fedora
    "nginx": ("nginx", "nginx"),
    "ab": ("apache2-utils", "httpd-tools"),
    "p11-kit": ("p11-kit", "p11-kit-server"),
    LIBP11: ("libengine-pkcs11-openssl", "openssl-pkcs11"),
    CLIENT: ("p11-kit-modules", "p11-kit-server"),
}
_START_SECONDS, _STOP_SECONDS = 60, 10


def find(name: str) -> Path | None:
    if name == CLIENT:
        return find_module("p11-kit-client")
    if name == LIBP11:
        kinds = "engines-3", "engines-1.1"
        folders = [each / kind for each in module_directories() for kind in kinds]
        chosen = os.environ.get("OPENSSL_ENGINES")
        return find_module("pkcs11", [Path(chosen)] if chosen else folders)
    # An ordinary user's PATH lacks sbin, where nginx is.
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    return Path(found) if found else None


def require(*names: str) -> None:
    if missing := [name for name in names if not find(name)]:
        on_fedora = shutil.which("dnf") is not None
        packages = " ".join(dict.fromkeys(_PACKAGES[name][on_fedora] for name in missing))
        raise cf.EngineUnavailable(
            f"not installed: {', '.join(missing)}."
            f" Run `sudo {'dnf' if on_fedora else 'apt-get'} install {packages}`"
        )


@contextmanager
def running(
    command: Sequence[object],
    environment: Mapping[str, str],
    log: Path,
    ready: Callable[[], bool],
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a server and wait until it is ready. Afterwards, stop it and all its children."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [str(part) for part in command],
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for us, and we stop them in order
        )
    try:
        eventually(lambda: process.poll() is not None or ready(), _START_SECONDS)
        if process.poll() is not None or not ready():
            raise Failure(f"{log.stem} did not start: {last_line(log) or 'it said nothing'}")
        yield process
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def eventually(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


def last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]
