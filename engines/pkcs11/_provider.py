"""The engine: its options, and the operations that need no key."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request

from .._common import modules
from . import _address
from ._access import AT_DESK, Access
from ._address import Location
from ._capabilities import Capabilities, offered_by
from ._creation import Maker
from ._login import Ask, Credentials, Pin
from ._lookup import Finder
from ._mechanisms import DIGESTS
from ._module import Module
from ._objects import stored_certificates
from ._token import Token

_RANDOM_BYTES_PER_CALL = 1 << 16
# A token does not say how many callers fill it. This hides a network's round trips.
_CALLS_IN_FLIGHT = 32


class TokenProvider(Provider):
    holds_keys = True
    stores_keys = True
    path_options = ("module_path", "pin_source")

    def __init__(
        self,
        *,
        module: Location | None = None,
        module_path: Location | None = None,
        module_name: str | None = None,
        init_args: str | None = None,
        server_address: str | None = None,
        token: str | None = None,
        serial: str | None = None,
        model: str | None = None,
        manufacturer: str | None = None,
        slot_id: int | str | None = None,
        slot_description: str | None = None,
        slot_manufacturer: str | None = None,
        library_description: str | None = None,
        library_manufacturer: str | None = None,
        library_version: str | None = None,
        pin: Pin | None = None,
        pin_value: str | None = None,
        pin_source: Location | None = None,
        allow_final_try: bool = False,
        max_sessions: int = 0,
        timeout: float = 10.0,
        ask_secret: Ask | None = None,
    ) -> None:
        if sum(each is not None for each in (pin, pin_value, pin_source)) > 1:
            raise cf.InvalidInput("give only one of pin, pin-value and pin-source")
        if max_sessions < 0 or not (0 <= timeout < math.inf):
            raise cf.InvalidInput("max_sessions and timeout must be finite, and not negative")
        wanted = {
            "token": token,
            "serial": serial,
            "model": model,
            "manufacturer": manufacturer,
            "slot-id": slot_id,
            "slot-description": slot_description,
            "slot-manufacturer": slot_manufacturer,
            "library-description": library_description,
            "library-manufacturer": library_manufacturer,
            "library-version": library_version,
        }
        if server_address is not None and (module, module_path, module_name) == (None, None, None):
            module_name = "p11-kit-client"
        path = _address.module_path(module, module_path, module_name)
        join = partial(
            Token.join,
            module=Module.at(path, _address.server(server_address)),
            init_args=None if init_args is None else os.fsencode(init_args),
            wanted=_address.canonical(wanted),
            max_sessions=max_sessions or None,
        )
        given = pin_value if pin is None else pin
        credentials = Credentials(given, pin_source, allow_final_try, ask_secret)
        self._access = Access(join, credentials, timeout)
        try:
            offered = self._access.run("C_GetMechanismList", offered_by, how=AT_DESK)
        except BaseException:
            self._access.close()
            raise
        self.name = self._access.token.identity.uri
        token_in_use = self._access.token
        one_at_a_time = token_in_use.module.gate.single_file
        self.concurrency = 1 if one_at_a_time else min(_CALLS_IN_FLIGHT, token_in_use.max_sessions)
        self._maker = Maker(self._access, offered)
        self._capabilities = Capabilities(self._maker)
        self._finder = Finder(self._maker)

    @classmethod
    def why_unavailable(cls) -> str | None:
        if modules.any_module_installed():
            return None
        return (
            f"no PKCS#11 module was found; give module-path, or {modules.how_to_install_softhsm()}"
        )

    def check(self, request: Request) -> None:
        self._capabilities.check(request)

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        return self._maker.generate(spec, options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        return self._maker.import_key(key, options)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return self._maker.import_secret(spec, raw, options)

    def find_keys(self, label: str | None, id: bytes | None) -> Iterable[ProviderKey]:
        return self._finder.find(label, id)

    def stored_certificates(self) -> Iterable[bytes]:
        return self._maker.store.search(lambda desk, _: stored_certificates(desk))

    def digest(self, data: bytes, hash: str) -> bytes:
        if DIGESTS[hash] not in self._maker.offered:
            raise cf.Unsupported(f"the token does not compute {hash}")
        digest: bytes = self._access.run(
            "C_Digest", lambda session: session.raw.digest(data, mechanism=DIGESTS[hash])
        )
        return digest

    def random(self, size: int) -> bytes:
        starts = range(0, size, _RANDOM_BYTES_PER_CALL)
        return b"".join(self._random(min(size - at, _RANDOM_BYTES_PER_CALL)) for at in starts)

    def close(self) -> None:
        self._access.close()

    def _random(self, size: int) -> bytes:
        drawn: bytes = self._access.run(
            "C_GenerateRandom", lambda session: session.raw.generate_random(8 * size)
        )
        return drawn
