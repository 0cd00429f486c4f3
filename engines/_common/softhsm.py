"""Making SoftHSM tokens: a throwaway one, or a lasting one to develop against."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import cryptoframe as cf
from cryptoframe._concurrency import LOCK_TIMEOUT_SECONDS
from cryptoframe.provider import file_errors

from .file_lock import file_lock
from .modules import SOFTHSM, find_module, how_to_install_softhsm

_CONFIGURATION = "softhsm2.conf"


@dataclass(frozen=True)
class ThrowawayToken:
    module: Path
    directory: Path
    label: str
    pin: str

    @property
    def environment(self) -> dict[str, str]:
        """The variables that select this token. SoftHSM reads them when it is initialised."""
        return {"SOFTHSM2_CONF": str(self.directory / _CONFIGURATION)}

    @property
    def spec(self) -> str:
        query = f"module-path={quote(str(self.module))}&pin-value={self.pin}"
        return f"pkcs11:token={quote(self.label, safe='')}?{query}"


@contextmanager
def throwaway_token(label: str = "throwaway") -> Iterator[ThrowawayToken]:
    """Make a token in a private temporary folder, which is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="cryptoframe-") as name:
        yield _make_token(Path(name), label, hint="set TMPDIR")


def development_token(folder: Path) -> dict[str, str]:
    """Make a lasting token in a folder unless it has one. Return the variables that select it."""
    folder = folder.absolute()
    pin_file, unfinished = folder / "pin", folder / "pin.unfinished"
    with file_errors("write", folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with file_lock(folder, LOCK_TIMEOUT_SECONDS):
            if not pin_file.exists():
                # The PIN file has another name until the end, to mark a run that may be repeated.
                if any(folder.iterdir()) and not unfinished.exists():
                    raise cf.InvalidInput(f"{folder} is not empty, and has no development token")
                unfinished.touch(mode=0o600)
                shutil.rmtree(folder / "tokens", ignore_errors=True)
                token = _make_token(folder, "dev", hint="choose another folder")
                unfinished.write_text(f"{token.pin}\n")
                unfinished.rename(pin_file)
    query = f"module-name={SOFTHSM}&pin-source={quote(os.fsencode(pin_file))}"
    return {
        "SOFTHSM2_CONF": str(folder / _CONFIGURATION),
        "CRYPTOFRAME_ENGINE": f"pkcs11:token=dev?{query}",
    }


def _make_token(folder: Path, label: str, hint: str) -> ThrowawayToken:
    """Initialise a token whose user and security officer have the same random PIN."""
    module, tool = find_module(SOFTHSM), shutil.which("softhsm2-util")
    if module is None or tool is None:
        raise cf.EngineUnavailable("SoftHSM was not found", hint=how_to_install_softhsm())
    if set(str(folder)) & set("#=\r\n"):
        raise cf.InvalidInput(f"SoftHSM's configuration cannot name {str(folder)!r}", hint=hint)
    token = ThrowawayToken(module, folder, label, secrets.token_hex(8))
    (folder / "tokens").mkdir(mode=0o700)
    (folder / _CONFIGURATION).write_bytes(
        os.fsencode(f"directories.tokendir = {folder}/tokens\nlog.level = ERROR\n")
    )
    command = [tool, "--module", str(module), "--init-token", "--free", "--label", label]
    result = subprocess.run(
        [*command, "--pin", token.pin, "--so-pin", token.pin],
        env=os.environ | token.environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        raise cf.EngineUnavailable(f"softhsm2-util made no token: {result.stderr.strip()}")
    return token


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.update(before)
        for name in variables.keys() - before.keys():
            del os.environ[name]
