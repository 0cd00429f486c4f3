"""Requests to one Transit mount: connections, retries and failover."""

import ssl
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import requests
from hvac.adapters import RawAdapter
from requests.adapters import HTTPAdapter

import cryptoframe as cf
from cryptoframe.provider import call_abandoned, raised_by_signal_handler, reset_after_fork

from ._batching import Json
from ._errors import http_error
from ._settings import Settings, Token

_CONNECT_SECONDS = 3.0
_PAUSES = (0.0, 0.1, 0.5)  # the seconds before each round of the addresses
_POOL_SIZE = 64


class Client:
    """Sends each request to the server that last answered, and to the others if that fails."""

    def __init__(self, settings: Settings, token: Token) -> None:
        self._settings, self._token = settings, token
        self._preferred = 0
        self._servers: list[RawAdapter] = []
        self._inherited: list[RawAdapter] = []
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        # A child keeps its parent's pools unused. Freeing one takes a lock that may be held.
        self._inherited += self._servers
        self._servers = [self._connect(address) for address in self._settings.addresses]

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def request(self, method: str, path: str, **body: object) -> Json:
        """Return a response's `data`, which is empty if nothing is at the path.

        Each request must be safe to repeat, since a server may fail after carrying it out.
        """
        failures: dict[str, str] = {}
        deadline = time.monotonic() + self._settings.timeout
        for pause in _PAUSES:
            if pause:
                time.sleep(pause)
            first = self._preferred
            for index in (*range(first, len(self._servers)), *range(first)):
                if failures and call_abandoned():
                    raise cf.Timeout("the caller has stopped waiting")
                try:
                    return self._send(self._servers[index], method, path, body)
                except cf.EngineUnavailable as error:
                    failures[self._settings.addresses[index]] = str(error)
                    self._preferred = (index + 1) % len(self._servers)
            if time.monotonic() > deadline:
                break
        raise cf.EngineUnavailable("; ".join(f"{at}: {why}" for at, why in failures.items()))

    def _connect(self, address: str) -> RawAdapter:
        session = _Session(address, self._settings.ca_cert)
        return RawAdapter(address, session=session, namespace=self._settings.namespace)

    def _send(self, server: RawAdapter, method: str, path: str, body: Json) -> Json:
        token, already_handled = self._token(), sys.exception()
        try:
            response = server.request(
                method,
                f"v1/{self._settings.mount}/{path}",
                headers={"X-Vault-Token": token} if token else {},
                json=body or None,
                timeout=(min(_CONNECT_SECONDS, self._settings.timeout), self._settings.timeout),
                raise_exception=False,
            )
            status, answer = response.status_code, _json(response)
        except OSError as error:
            causes = list(_causes(error, already_handled))
            if own := next(filter(raised_by_signal_handler, reversed(causes)), None):
                raise own from None
            raise cf.EngineUnavailable(_connection_problem(causes)) from None
        data: Json = answer.get("data") or {}
        # A batch has the status of its worst item, and the caller sees to each item's error.
        if status == 204 or (data and status == 200) or "batch_results" in data:
            return data
        if status == 404 and answer.get("errors") == []:
            return {}
        if status == 403 and self._token() != token:  # an agent has just replaced the token
            raise cf.EngineUnavailable("the token was replaced during the request")
        reason = " ".join(" ".join(map(str, answer.get("errors") or [])).split())
        reason = (reason.replace(token, "(the token)") if token else reason)[:300]
        raise http_error(
            status, reason, f"{method} {self._settings.mount}/{path}", has_token=bool(token)
        )


class _Session(requests.Session):
    """A pool of connections to one server, without what a session adds to each request.

    Cookies and settings from the environment take a tenth of a call's time, and could replace the
    trusted CAs. Following a redirect would send the token to an address that the user did not name.
    """

    def __init__(self, address: str, ca_cert: str | None) -> None:
        super().__init__()
        system = ssl.get_default_verify_paths()
        self.verify = ca_cert or system.cafile or system.capath or True
        self.proxies = requests.utils.get_environ_proxies(address)
        self.mount(address, pool := HTTPAdapter(pool_maxsize=_POOL_SIZE))
        self._send = partial(pool.send, verify=self.verify, proxies=self.proxies)

    def request(self, method: str, url: str, **options: Any) -> requests.Response:  # type: ignore[override]
        request = requests.Request(method, url, options["headers"], json=options["json"])
        return self._send(request.prepare(), timeout=options["timeout"])


def _json(response: requests.Response) -> Json:
    try:
        answer = response.json()
    except requests.JSONDecodeError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _causes(error: BaseException | None, until: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and then the layers of exceptions that requests has wrapped in it."""
    while error and error is not until:
        yield error
        error = error.__cause__ or error.__context__


def _connection_problem(causes: list[BaseException]) -> str:
    for cause in causes[1:]:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({cause.verify_message}); see VAULT_CACERT"
        if isinstance(cause, OSError):
            return cause.strerror or str(cause)
    return str(causes[-1])
