"""Real PKCS#11 modules: SoftHSM, NSS, and SoftHSM behind a p11-kit server."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from cryptoframe_engines._common.modules import find_module
from support.programs import run

NSS_PIN = "nss-pin-1234"


def module(name):
    path = find_module(name)
    assert path, f"the tests need the PKCS#11 module {name}; scripts/test installs it"
    return path


def pkcs11_tool(token, *arguments, **options):
    login = "--token-label", token.label, "--login", "--pin", token.pin
    command = "pkcs11-tool", "--module", token.module, *login, *arguments
    return run(*command, env=token.environment, **options)


def stored_objects(token):
    """The first line of each object that another program sees on the token."""
    listing = pkcs11_tool(token, "--list-objects").stdout
    return sorted(line for line in listing.splitlines() if "Object" in line)


def nss_database(directory, pin=NSS_PIN, module=None):
    """Make a database, and return the spec that opens it: by default, with the system's NSS."""
    (directory / "pin").write_text(f"{pin}\n")
    password = ("-f", directory / "pin") if pin else ("--empty-password",)
    run("certutil", "-N", "-d", f"sql:{directory}", *password)
    init_args = quote(f"configdir='sql:{directory}' certPrefix='' keyPrefix='' flags=")
    where = f"module-path={quote(str(module))}" if module else "module-name=softokn3"
    query = f"{where}&init-args={init_args}" + (f"&pin-value={pin}" if pin else "")
    return f"pkcs11:token=NSS%20Certificate%20DB?{query}"


class RemoteToken:
    """A token served on a Unix socket, which can be killed and started again."""

    def __init__(self, token):
        self.token = token
        self.socket = token.directory / "socket"
        self.environment = {"P11_KIT_SERVER_ADDRESS": f"unix:path={self.socket}"}
        self.spec = f"pkcs11:token={token.label}?module-name=p11-kit-client&pin-value={token.pin}"
        self.addressed_spec = f"{self.spec}&server-address=unix:path={self.socket}"
        self._server = None

    def start(self):
        command = ["p11-kit", "server", "--foreground", "--provider", self.token.module]
        self._server = subprocess.Popen(
            [*command, "--name", self.socket, f"pkcs11:token={self.token.label}"],
            env=os.environ | self.token.environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        wait_until(self._listening)

    def kill(self):
        """The whole group, since each connection has a process of its own."""
        if self._server:
            os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
            self._server = None
            self.socket.unlink(missing_ok=True)

    def _listening(self):
        with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
            probe.connect(str(self.socket))
            return True
        return False


def wait_until(condition, patience=30):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def add_token(token, label):
    """Another token of the same SoftHSM, with the same PIN."""
    pins = "--pin", token.pin, "--so-pin", token.pin
    run("softhsm2-util", "--init-token", "--free", "--label", label, *pins, env=token.environment)
    return replace(token, label=label)
