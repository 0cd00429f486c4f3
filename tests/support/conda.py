"""Programs from conda-forge, for the tests that are marked `conda`."""

import ctypes
import fcntl
import os
import re
import shutil
from pathlib import Path

from support.programs import run


def prefix(package, *, dependencies=True):
    """Return the folder in which a package, such as "vault=2.0.1", is installed.

    It is downloaded once, into the user's cache folder, which all checkouts and processes share.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cryptoframe-tests")
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / package.replace("=", "-")
    complete = folder / "complete"  # a prefix cannot be moved into place once it is whole
    with (cache / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            assert shutil.which("micromamba"), "this test needs micromamba; see scripts/test --all"
            shutil.rmtree(folder, ignore_errors=True)
            create = "micromamba", "create", "--yes", "--quiet", "--root-prefix", cache / "mamba"
            options = "--override-channels", "--channel", "conda-forge", "--prefix", folder
            run(*create, *options, *([] if dependencies else ["--no-deps"]), package, timeout=280)
            complete.touch()
    return folder


def load_nss(folder):
    """Copy NSS 3.129's module and libraries to a folder, load them, and return the module's path.

    Only Firefox's package has an NSS with ML-DSA. A process has one library of each name, so the
    copies get new names, of the same length, and can then be loaded beside the system's NSS.
    """
    firefox = prefix("firefox=157.0", dependencies=False) / "bin" / "FirefoxApp"
    names = "nspr4", "plc4", "plds4", "nssutil3", "mozsqlite3", "freeblpriv3", "softokn3"
    mention = re.compile(rf"lib({'|'.join(names)})\.so".encode())
    for name in names:
        copy = folder / f"new{name}.so"
        copy.write_bytes(mention.sub(rb"new\1.so", (firefox / f"lib{name}.so").read_bytes()))
        ctypes.CDLL(str(copy))
    return copy
