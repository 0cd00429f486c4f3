"""The sites: nginx with its key in a file, behind `cryptoframe serve`, or behind p11-kit."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import cryptoframe as cf

from ..._common.results import Failure
from ..._common.softhsm import throwaway_token
from .._measurement import Sample, Served, count_served
from ._load import load
from ._nginx import Nginx, nginx
from ._programs import eventually, find, last_line, running

_CRYPTOFRAME = (sys.executable, "-m", "cryptoframe_cli")
_LABEL = "https-benchmark"
_KEY_FILE = f"{_LABEL}.key"
_SERVE_LOG = "cryptoframe serve.log"
_WORKER_SECONDS = 10
_KEY_URI = f"pkcs11:object={_LABEL};type=private"


def new_identity(spec: cf.KeySpec) -> dict[str, bytes]:
    """Make a throwaway key and its certificate, and return the files that every site gets."""
    with cf.open("software") as software:
        key = software.generate_key(spec, extractable=True)
        assert isinstance(key, cf.PrivateKey)
        signer, now = key.as_cryptography(), datetime.now(UTC)
        name = x509.Name.from_rfc4514_string("CN=localhost")
        days = now - timedelta(days=1), now + timedelta(days=1)
        draft = x509.CertificateBuilder(name, name, signer.public_key(), 1, *days)
        certificate = draft.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        return {"site.crt": certificate, _KEY_FILE: key.export()}


@dataclass(frozen=True)
class Site:
    nginx: Nginx
    socket: Path | None = None
    """The socket of `cryptoframe serve`. No other holder of the key counts its signatures."""

    def load(self, tls: str, clients: int, requests: int) -> Sample:
        try:
            return load(self.nginx, tls, clients, requests)
        except Failure as failure:
            log = self.nginx.folder / _SERVE_LOG
            # libp11 retries a failed signature as raw RSA, and nginx reports only how that ended.
            if self.socket and "CKR_" in (said := last_line(log)):
                raise Failure(f"{failure}; {said}") from None
            raise

    def signatures(self) -> Served:
        if not self.socket:
            return Served()
        command = [*_CRYPTOFRAME, "stats", "--json", "--socket", str(self.socket)]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        if answer.returncode:
            raise Failure(answer.stderr.strip())
        stats = json.loads(answer.stdout)["stats"]
        return count_served(row for row in stats if row["operation"] == "sign")


@contextmanager
def with_key_file(folder: Path, workers: int) -> Iterator[Site]:
    with nginx(folder, workers, _KEY_FILE) as server:
        yield Site(server)


@contextmanager
def behind_serve(
    spec: str | None, variables: Mapping[str, str], folder: Path, workers: int
) -> Iterator[Site]:
    socket, log, key = folder / "socket", folder / _SERVE_LOG, folder / _KEY_FILE
    command = *_CRYPTOFRAME, "serve", "--socket", socket, "--key", key, "--only", _LABEL
    if spec is not None:  # A spec may hold a PIN, which must not show in ps.
        variables = {**variables, "CRYPTOFRAME_ENGINE": spec}
    with running(command, variables, log, lambda: b"P11_KIT_SERVER_ADDRESS" in log.read_bytes()):
        key.unlink()
        with nginx(folder, workers, _KEY_URI, _address(socket)) as server:
            yield Site(server, socket)


@contextmanager
def behind_p11_kit(folder: Path, workers: int) -> Iterator[Site]:
    socket = folder / "socket"
    with throwaway_token() as token:
        importing = [
            *("softhsm2-util", "--module", str(token.module), "--import", str(folder / _KEY_FILE)),
            *("--token", token.label, "--pin", token.pin, "--label", _LABEL, "--id", "01"),
        ]
        if subprocess.run(
            importing, env=os.environ | token.environment, capture_output=True, check=False
        ).returncode:
            raise Failure("softhsm2-util did not import the key")
        command = [
            *(find("p11-kit"), "server", "--foreground", "--provider", token.module),
            *("--name", socket, f"pkcs11:token={token.label}"),
        ]
        with (
            running(command, token.environment, folder / "p11-kit.log", socket.exists),
            nginx(folder, workers, f"{_KEY_URI};pin-value={token.pin}", _address(socket)) as server,
        ):
            _log_in_one_by_one(server, workers)
            yield Site(server)


def _log_in_one_by_one(server: Nginx, count: int) -> None:
    """Have each worker make its first handshake, and so log in, while the others are stopped.

    SoftHSM's processes fail if they log in together, and libp11 can then wait for ever.
    """
    eventually(lambda: len(server.workers()) == count, _WORKER_SECONDS)
    workers = server.workers()
    try:
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        for pid in workers:
            os.kill(pid, signal.SIGCONT)
            load(server, "1.2", 1, 2)
            os.kill(pid, signal.SIGSTOP)
    finally:
        for pid in server.workers():
            os.kill(pid, signal.SIGCONT)


def _address(socket: Path) -> str:
    return f"unix:path={quote(os.fsencode(socket))}"
