"""Requests to one Transit mount, with retries and failover."""

import json
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import urllib3

import cryptoframe as cf
from cryptoframe.provider import call_abandoned, raised_by_signal_handler, reset_after_fork

from .._common.key_service import Json
from ._connection import open_pool
from ._errors import http_error
from ._settings import UNIX, Settings, TokenSource

_CONNECT_SECONDS = 3.0
_PAUSES = (0.1, 0.5)  # the seconds between rounds of the addresses


class TransitClient:
    """Sends each request to the server that last answered, and to the others if that fails."""

    def __init__(self, settings: Settings, tokens: TokenSource) -> None:
        self._settings, self._tokens = settings, tokens
        self.mount = settings.mount
        self._preferred = 0
        self._consistency: dict[str, str] = {}
        self._all_pools: list[object] = []  # freeing a parent's pools after fork could deadlock
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        settings = self._settings
        self._pools = {address: open_pool(address, settings) for address in settings.addresses}
        self._all_pools.append(self._pools)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def request(self, method: str, path: str, **body: object) -> Json:
        """Return a response's `data`, which is empty if nothing is at the path.

        Each request must be safe to repeat, since a server may fail after carrying it out.
        """
        addresses, failures = self._settings.addresses, dict[str, str]()
        deadline = time.monotonic() + self._settings.timeout
        for pause in (*_PAUSES, None):
            first, waits = self._preferred, [0.0]
            for address in addresses[first:] + addresses[:first]:
                if failures and call_abandoned():
                    raise cf.Timeout("the caller has stopped waiting")
                try:
                    return self._send(address, method, path, body, waits)
                except cf.EngineUnavailable as error:
                    failures[address] = str(error)
                    self._preferred = (addresses.index(address) + 1) % len(addresses)
            if pause is None or time.monotonic() + max(waits) > deadline:
                break
            time.sleep(max(pause, *waits))
        raise cf.EngineUnavailable("; ".join(f"{at}: {why}" for at, why in failures.items()))

    def _send(self, address: str, method: str, path: str, body: Json, waits: list[float]) -> Json:
        """Make one request. If it fails, add any wait that the server asks for to `waits`."""
        token, path = self._tokens.current(), f"{self.mount}/{path}"
        response = self._exchange(address, method, path, body, token)
        status, answer = response.status, _json(response)
        data: Json = answer.get("data") or {}
        index = response.headers.get("X-Vault-Index")
        if index and method != "GET" and "/keys/" in path:
            # A standby that has not yet seen this change will now refuse to answer by itself.
            self._consistency["X-Vault-Index"] = index
            if "soft_deleted" in data:  # only OpenBao has that field, and always lets us forward
                self._consistency["X-Vault-Inconsistent"] = "forward-active-node"
        # A batch has the status of its worst item, and the caller handles each item's error.
        if status == 204 or (data and status == 200) or "batch_results" in data:
            return data
        if status == 404 and answer.get("errors") == []:
            return {}
        if status == 403 and self._tokens.current() != token:
            raise cf.EngineUnavailable("the token was replaced during the request")
        reason = " ".join(" ".join(map(str, answer.get("errors") or [])).split())
        reason = (reason.replace(token, "(the token)") if token else reason)[:300]
        with suppress(urllib3.exceptions.InvalidHeader):
            if status > 404 and (seconds := urllib3.Retry().get_retry_after(response)):
                waits.append(seconds)
                reason = f"it asks for a wait of {seconds:.0f} s: {reason}"
        raise http_error(status, reason, f"{method} {path}", has_token=bool(token))

    def _exchange(
        self, address: str, method: str, path: str, body: Json, token: str
    ) -> urllib3.BaseHTTPResponse:
        headers = {
            "Content-Type": "application/json",
            "X-Vault-Request": "true",
            "X-Vault-Token": token,
            "X-Vault-Namespace": self._settings.namespace,
            **self._consistency,
        }
        prefix = "" if address.startswith(UNIX) else urlsplit(address).path
        seconds, already_handled = self._settings.timeout, sys.exception()
        try:
            return self._pools[address].urlopen(
                method,
                f"{prefix}/v1/{path}",
                json.dumps(body).encode() if body else None,
                {name: value for name, value in headers.items() if value},
                timeout=urllib3.Timeout(connect=min(_CONNECT_SECONDS, seconds), read=seconds),
                retries=False,
                redirect=False,  # the token goes only to addresses that the user named
            )
        except urllib3.exceptions.HTTPError as error:
            causes = list(_causes(error, already_handled))
            if own := next(filter(raised_by_signal_handler, reversed(causes)), None):
                raise own from None
            raise cf.EngineUnavailable(_connection_problem(causes)) from None


def _json(response: urllib3.BaseHTTPResponse) -> Json:
    with suppress(json.JSONDecodeError):
        if isinstance(answer := json.loads(response.data.decode(errors="replace")), dict):
            return answer
    return {}


def _causes(error: BaseException | None, until: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and then each exception that urllib3 has wrapped in it."""
    while error and error is not until:
        yield error
        error = error.__cause__ or error.__context__


def _connection_problem(causes: list[BaseException]) -> str:
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({cause.verify_message}); see VAULT_CACERT"
        if isinstance(cause, OSError):
            return cause.strerror or str(cause)
    return str(causes[-1])
