"""The engine's options and Vault's environment variables."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cryptoframe as cf
from cryptoframe.provider import read_secret

Location = str | os.PathLike[str]

_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.-]+)*", re.A | re.I)
_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_TOKEN = re.compile(r"[!-~]*")
_ISSUED_TOKEN = re.compile(r"(hv)?[sb]\.[\w-]{24,}")
_MAX_TIMEOUT_SECONDS = 3600


class Settings(NamedTuple):
    addresses: list[str]
    mount: str
    namespace: str | None
    ca_cert: str | None
    timeout: float

    @staticmethod
    def of(
        address: str | None,
        mount: str,
        namespace: str | None,
        ca_cert: Location | None,
        timeout: float,
    ) -> "Settings":
        """Check the options. One that is not given comes from the environment."""
        if not all(isinstance(each, str) for each in (address or "", mount, namespace or "")):
            raise TypeError("address, mount and namespace must be str; commas separate addresses")
        address = os.environ.get("VAULT_ADDR", "") if address is None else address
        addresses = [each.strip().rstrip("/") for each in address.split(",") if each.strip()]
        if not addresses:
            raise cf.InvalidInput("there is no address", hint="give address=URL, or set VAULT_ADDR")
        if not all(map(_ADDRESS.fullmatch, addresses)):
            raise cf.InvalidInput("an address is written https://HOST:PORT, with no user or query")
        namespace = os.environ.get("VAULT_NAMESPACE", "") if namespace is None else namespace
        ca_cert = os.environ.get("VAULT_CACERT") if ca_cert is None else ca_cert
        if ca_cert and not (ca_cert := Path(ca_cert).expanduser().absolute()).exists():
            raise cf.InvalidInput(f"the CA certificate {ca_cert} does not exist")
        if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            raise cf.InvalidInput(f"timeout is over 0 seconds, and at most {_MAX_TIMEOUT_SECONDS}")
        return Settings(
            addresses,
            _path(mount, "mount"),
            _path(namespace, "namespace") if namespace.strip("/ ") else None,
            str(ca_cert) if ca_cert else None,
            timeout,
        )

    @property
    def engine_name(self) -> str:
        namespace = f";namespace={self.namespace}" if self.namespace else ""
        return f"vault:address={','.join(self.addresses)};mount={self.mount}{namespace}"


class Token:
    """The token from `token-source`, else `VAULT_TOKEN`, else the file of `vault login`."""

    def __init__(self, source: Location | None) -> None:
        self._value = os.environ.get("VAULT_TOKEN", "").strip()
        self._file = None if source is None else Path(source).expanduser().absolute()
        if self._file and _ISSUED_TOKEN.fullmatch(self._file.name) and not self._file.exists():
            hint = "put the token in a file, or in VAULT_TOKEN"
            raise cf.InvalidInput("token-source is a file's name, not the token", hint=hint)
        if not self._file and not self._value and (login := Path.home() / ".vault-token").is_file():
            self._file = login
        self._read()

    def __call__(self) -> str:
        """Return the current token. While an agent rewrites the file, the last one serves."""
        if self._file:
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


def _path(text: str, option: str) -> str:
    if not _PATH.fullmatch(text := text.strip().strip("/")):
        raise cf.InvalidInput(f"{option} must be names of letters, digits, _ . and -, joined by /")
    return text
