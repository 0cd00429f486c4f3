"""The engine's options and Vault's environment variables."""

import os
import re
from contextlib import suppress
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import read_secret

Location = str | os.PathLike[str]

_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.-]+)*", re.A | re.I)
_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_TOKEN = re.compile(r"[!-~]*")
_ISSUED_TOKEN = re.compile(r"(hv)?[sb]\.[\w-]{24,}")
_MAX_TIMEOUT_SECONDS = 3600


class Settings:
    """The engine's checked options. An option that is not given comes from the environment."""

    def __init__(
        self,
        address: str | None,
        mount: str,
        namespace: str | None,
        ca_cert: Location | None,
        timeout: float,
    ) -> None:
        if not all(isinstance(each, str) for each in (address or "", mount, namespace or "")):
            raise TypeError("address, mount and namespace must be str; commas separate addresses")
        if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            raise cf.InvalidInput(f"timeout must be over 0 and at most {_MAX_TIMEOUT_SECONDS} s")
        address = os.environ.get("VAULT_ADDR", "") if address is None else address
        self.addresses = [each.strip().rstrip("/") for each in address.split(",") if each.strip()]
        if not self.addresses:
            raise cf.InvalidInput("there is no address", hint="give address=URL, or set VAULT_ADDR")
        if not all(map(_ADDRESS.fullmatch, self.addresses)):
            raise cf.InvalidInput("an address is written https://HOST:PORT, with no user or query")
        namespace = os.environ.get("VAULT_NAMESPACE", "") if namespace is None else namespace
        self.namespace = _path(namespace, "namespace") if namespace.strip("/ ") else ""
        self.mount, self.timeout = _path(mount, "mount"), timeout
        ca_cert = os.environ.get("VAULT_CACERT") if ca_cert is None else ca_cert
        if ca_cert and not (ca_cert := Path(ca_cert).expanduser().absolute()).exists():
            raise cf.InvalidInput(f"the CA certificate {ca_cert} does not exist")
        kind = "ca_cert_dir" if ca_cert and Path(ca_cert).is_dir() else "ca_certs"
        self.tls = {kind: str(ca_cert)} if ca_cert else {}

    @property
    def engine_name(self) -> str:
        namespace = f";namespace={self.namespace}" if self.namespace else ""
        return f"vault:address={','.join(self.addresses)};mount={self.mount}{namespace}"


class TokenSource:
    """Reads the token from `token-source`, else `VAULT_TOKEN`, else the file of `vault login`."""

    def __init__(self, source: Location | None) -> None:
        self._value = os.environ.get("VAULT_TOKEN", "").strip()
        self._file = None if source is None else Path(source).expanduser().absolute()
        if self._file and _ISSUED_TOKEN.fullmatch(self._file.name) and not self._file.exists():
            hint = "put the token in a file, or in VAULT_TOKEN"
            raise cf.InvalidInput("token-source is a file's name, not the token", hint=hint)
        if not self._file and not self._value and (login := Path.home() / ".vault-token").is_file():
            self._file = login
        self._read()

    def current(self) -> str:
        """Return the token. While an agent is rewriting the file, return the previous token."""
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
