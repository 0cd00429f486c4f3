"""The engine's options and Vault's environment variables."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import read_bytes, read_secret

from .._common.key_service import URL

Location = str | os.PathLike[str]

UNIX = "unix://"

_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_TOKEN = re.compile(r"[!-~]*")
_ISSUED_TOKEN = re.compile(r"(hv)?[sb]\.[\w-]{24,}")
_MAX_TIMEOUT_SECONDS = 3600
_MAX_CA_BYTES = 1 << 22


class Settings:
    """The engine's checked options. An option that is not given comes from the environment."""

    def __init__(
        self,
        address: str | None,
        mount: str,
        namespace: str | None,
        timeout: float,
        tls: dict[str, Any],
    ) -> None:
        if not all(isinstance(each, str) for each in (address or "", mount, namespace or "")):
            raise TypeError("address, mount and namespace must be str; commas separate addresses")
        if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            raise cf.InvalidInput(f"timeout must be over 0 and at most {_MAX_TIMEOUT_SECONDS} s")
        if address is None:
            address = _variable("AGENT_ADDR") or _variable("ADDR")
        self.addresses = [each.strip().rstrip("/") for each in address.split(",") if each.strip()]
        if not self.addresses:
            raise cf.InvalidInput("there is no address", hint="give address=URL, or set VAULT_ADDR")
        if not all(each.startswith(UNIX) or URL.fullmatch(each) for each in self.addresses):
            raise cf.InvalidInput(
                "an address is written https://HOST:PORT, with no user or query, or unix://PATH"
            )
        namespace = _variable("NAMESPACE") if namespace is None else namespace
        self.namespace = _path(namespace, "namespace") if namespace.strip("/ ") else ""
        self.mount, self.timeout, self.tls = _path(mount, "mount"), timeout, tls
        self.proxy = _variable("PROXY_ADDR") or _variable("HTTP_PROXY")
        within = f";namespace={self.namespace}" if self.namespace else ""
        self.engine_name = f"vault:address={','.join(self.addresses)};mount={self.mount}{within}"


class TokenSource:
    """Reads the token from `token-source`, else `VAULT_TOKEN`, else the file of `vault login`."""

    def __init__(self, source: Location | None) -> None:
        self._value = _variable("TOKEN").strip()
        self._file = None if source is None else Path(source).expanduser().absolute()
        if self._file and _ISSUED_TOKEN.fullmatch(self._file.name) and not self._file.exists():
            hint = "put the token in a file, or in VAULT_TOKEN"
            raise cf.InvalidInput("token-source is a file's name, not the token", hint=hint)
        if not self._file and not self._value and (login := Path.home() / ".vault-token").is_file():
            self._file = login
        self._read()

    def current(self) -> str:
        """Return the token. While an agent is rewriting the file, return the previous token."""
        with suppress(cf.Error):
            self._read()
        return self._value

    def _read(self) -> None:
        value = self._value
        if self._file:
            value = read_secret(self._file, "token-source").decode("latin-1")
        if not _TOKEN.fullmatch(value):
            raise cf.AuthenticationFailed("the Vault token has a space or another stray character")
        self._value = value


def tls_options(
    ca_cert: Location | None,
    client_cert: Location | None,
    client_key: Location | None,
    server_name: str | None,
) -> dict[str, Any]:
    """Return urllib3's TLS arguments. It reads the files again for each new connection."""
    options = {
        "cert_file": _existing(client_cert, "CLIENT_CERT", "client certificate"),
        "key_file": _existing(client_key, "CLIENT_KEY", "client key"),
        "server_hostname": server_name or _variable("TLS_SERVER_NAME") or None,
    }
    if options["key_file"] and not options["cert_file"]:
        raise cf.InvalidInput("there is a client key but no client certificate")
    if ca_cert is None and not _variable("CACERT") and _variable("CACERT_BYTES"):
        return options | {"ca_cert_data": _variable("CACERT_BYTES")}
    trusted = _existing(ca_cert, "CACERT" if _variable("CACERT") else "CAPATH", "CA certificate")
    if not trusted or not Path(trusted).is_dir():
        return options | {"ca_certs": trusted}
    # OpenSSL would read only the files in a folder that are named after their hashes.
    files = (read_bytes(each, _MAX_CA_BYTES) for each in Path(trusted).rglob("*") if each.is_file())
    if not (pem := b"\n".join(files).decode("ascii", "ignore")):
        raise cf.InvalidInput(f"the folder {trusted} has no CA certificate")
    return options | {"ca_cert_data": pem}


def _variable(name: str) -> str:
    """Return VAULT_NAME. Where only BAO_ADDR names a server, OpenBao's BAO_NAME comes first."""
    is_bao = os.environ.get("BAO_ADDR") and not os.environ.get("VAULT_ADDR")
    return (is_bao and os.environ.get(f"BAO_{name}")) or os.environ.get(f"VAULT_{name}", "")


def _existing(given: Location | None, variable: str, what: str) -> str | None:
    """Return the absolute path in an option, or else in a variable, if either has one."""
    if not (location := _variable(variable) if given is None else given):
        return None
    if not (path := Path(location).expanduser().absolute()).exists():
        raise cf.InvalidInput(f"the {what} {path} does not exist")
    return str(path)


def _path(text: str, option: str) -> str:
    if not _PATH.fullmatch(text := text.strip().strip("/")):
        raise cf.InvalidInput(f"{option} must be names of letters, digits, _ . and -, joined by /")
    return text
