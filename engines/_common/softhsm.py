"""A throwaway SoftHSM token."""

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

from .modules import SOFTHSM, find_module, how_to_install_softhsm


@dataclass(frozen=True)
class ThrowawayToken:
    module: Path
    directory: Path
    label: str
    pin: str

    @property
    def environment(self) -> dict[str, str]:
        """Must be in force when the module is initialised, which is when SoftHSM reads it."""
        return {"SOFTHSM2_CONF": str(self.directory / "softhsm2.conf")}

    @property
    def spec(self) -> str:
        query = f"module-path={quote(str(self.module))}&pin-value={self.pin}"
        return f"pkcs11:token={quote(self.label, safe='')}?{query}"


@contextmanager
def throwaway_token(label: str = "throwaway") -> Iterator[ThrowawayToken]:
    """A new token in a private temporary folder, which is removed afterwards."""
    module, tool = find_module(SOFTHSM), shutil.which("softhsm2-util")
    if module is None or tool is None:
        raise cf.EngineUnavailable(f"SoftHSM was not found; {how_to_install_softhsm()}")
    with tempfile.TemporaryDirectory(prefix="cryptoframe-") as name:
        if set(name) & set("#=\r\n"):
            raise cf.InvalidInput(f"SoftHSM's configuration cannot name {name!r}; set TMPDIR")
        token = ThrowawayToken(module, Path(name), label, secrets.token_hex(8))
        (token.directory / "tokens").mkdir()
        Path(token.environment["SOFTHSM2_CONF"]).write_bytes(
            os.fsencode(f"directories.tokendir = {name}/tokens\nlog.level = ERROR\n")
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
        yield token


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
