"""An nginx on loopback, with all its files in one folder, that resumes no TLS session."""

import os
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ._programs import CLIENT, find, last_line, running

_CONFIGURATION = """\
daemon off;
{user}
worker_processes {workers};
pid nginx.pid;
events {{}}
http {{
    client_body_temp_path scratch;
    proxy_temp_path scratch;
    fastcgi_temp_path scratch;
    uwsgi_temp_path scratch;
    scgi_temp_path scratch;
    log_format handshakes "$ssl_protocol $ssl_session_reused $status";
    access_log handshakes.log handshakes;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_ciphers ECDHE+AESGCM;
        ssl_session_cache off;
        ssl_session_tickets off;
        ssl_certificate site.crt;
        ssl_certificate_key "{key}";
        return 200 "ok";
    }}
}}
"""
_LOAD_LIBP11 = """\
openssl_conf = openssl
[openssl]
engines = engines
[engines]
pkcs11 = pkcs11
[pkcs11]
init = 1
"""


@dataclass(frozen=True)
class Nginx:
    folder: Path
    port: int
    pid: int

    @property
    def log(self) -> Path:
        return self.folder / "handshakes.log"

    def full_handshakes(self) -> Counter[str]:
        """Count, by TLS version, the full handshakes whose request succeeded."""
        lines = self.log.read_text().splitlines()
        suffix = " . 200"
        return Counter(line[4:].removesuffix(suffix) for line in lines if line.endswith(suffix))

    def workers(self) -> list[int]:
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children")
        return [int(each) for each in children.read_text().split()] if children.exists() else []

    def last_error(self) -> str:
        return last_line(self.folder / "nginx.log")


@contextmanager
def nginx(
    folder: Path, workers: int, key: str, token_address: str | None = None
) -> Iterator[Nginx]:
    """Run nginx in `folder`, which holds site.crt. `key` is a file there, or a key's URI."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # nginx gets an OpenSSL configuration of ours, so that the system's cannot skew a result.
    (folder / "openssl.cnf").write_text(_LOAD_LIBP11 if token_address else "")
    variables = {"OPENSSL_CONF": str(folder / "openssl.cnf")}
    if token_address:
        variables["PKCS11_MODULE_PATH"] = str(find(CLIENT))
        variables["P11_KIT_SERVER_ADDRESS"] = token_address
    configuration = _CONFIGURATION.format(
        # Root's workers would otherwise become nobody, who cannot reach the token's socket.
        user="user root;" if os.geteuid() == 0 else "",
        workers=workers,
        port=port,
        key=f"engine:pkcs11:{key}" if token_address else key,
    )
    (folder / "nginx.conf").write_text(configuration)
    command = find("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"
    listening = (folder / "nginx.pid").exists  # nginx writes this file once it has its port.
    with running(command, variables, folder / "nginx.log", listening) as process:
        yield Nginx(folder, port, process.pid)
