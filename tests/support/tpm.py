"""tpm2-pkcs11 on a software TPM."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from support.programs import run
from support.tokens import module, wait_until


def tpm_settings(connection, store):
    """Return the variables that point the module at one TPM and one database, and quieten it."""
    return {
        "TPM2_PKCS11_TCTI": connection,
        "TPM2_PKCS11_STORE": str(store),
        "TPM2_PKCS11_BACKEND": "esysdb",
        "TPM2_PKCS11_LOG_LEVEL": "0",
        "TSS2_LOG": "all+none",
    }


@dataclass(frozen=True)
class TpmToken:
    module: Path
    bus: str
    directory: Path
    """The module's database, which holds every key, wrapped by the TPM."""
    label: str = "tpm"
    pin: str = "tpm-pin-1234"

    @property
    def environment(self):
        settings = tpm_settings("tabrmd:bus_type=session", self.directory)
        return settings | {"DBUS_SESSION_BUS_ADDRESS": self.bus}

    @property
    def spec(self):
        query = f"module-path={quote(str(self.module))}&pin-value={self.pin}"
        return f"pkcs11:token={self.label}?{query}"

    def copied_to(self, directory):
        """Return a token on the same TPM, with a copy of the database."""
        shutil.copytree(self.directory, directory, dirs_exist_ok=True)
        return replace(self, directory=directory)


@contextmanager
def software_tpm():
    """Start swtpm, and make a token on it.

    A TPM has room for three objects, so a resource manager stands in front, on a private D-Bus.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tpm-")))
        socket, bus = folder / "tpm", folder / "bus"
        token = TpmToken(module("tpm2_pkcs11"), f"unix:path={bus}", folder / "store")
        token.directory.mkdir()

        def start(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen(command, env=os.environ | token.environment, **quiet)
            stack.enter_context(process)
            stack.callback(process.kill)

        def tool(*arguments, **options):
            command = "pkcs11-tool", "--module", token.module, "--slot", 1, *arguments
            return run(*command, env=token.environment, **options)

        start(
            *("swtpm", "socket", "--tpm2", "--flags", "not-need-init,startup-clear"),
            *("--tpmstate", f"dir={folder}", "--server", f"type=unixio,path={socket}"),
            *("--ctrl", f"type=unixio,path={socket}.ctrl"),
        )
        start("dbus-daemon", "--session", "--nofork", f"--address={token.bus}")
        wait_until(lambda: socket.exists() and bus.exists())
        manager = "/usr/sbin/tpm2-abrmd", "--session", "--allow-root", "--max-transients=100"
        start(*manager, f"--tcti=swtpm:path={socket}")
        wait_until(lambda: tool("--list-mechanisms", check=False).returncode == 0)
        tool("--init-token", "--label", token.label, "--so-pin", token.pin)
        tool("--init-pin", "--login", "--so-pin", token.pin, "--pin", token.pin)
        yield token
