"""The engine: its options, finding keys, and the operations that need no key."""

import math
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request, spec_of
from pkcs11 import Attribute, Mechanism, ObjectClass

from .._common import modules
from .._common.host_mechanisms import HASHES
from .algorithms.signing import DIGESTS
from .capabilities import Capabilities
from .cryptoki import Attributes, CkMechanism
from .keys import TokenKey
from .objects import certificates
from .objects.attributes import named
from .objects.lookup import find_keys, find_public_keys
from .objects.store import Store
from .quirks import parse_overrides
from .sessions.client import Client
from .sessions.login import Ask, Credentials, Pin
from .sessions.module import locate
from .uri import Location, object_class_named

# Every token takes a request for random bytes within these limits.
_FEWEST_RANDOM_BYTES, _MOST_RANDOM_BYTES = 8, 1024
# A token does not say how many calls it can run at once. This many keep a network HSM busy.
_CALLS_IN_FLIGHT = 32
# For this long, a search may miss a second key that another program stored under the same name.
_CACHE_SECONDS = 5.0
_TOKEN_FACTS = "label", "manufacturer", "model", "hardware_version", "firmware_version"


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
        object: str | None = None,
        id: str | bytes | None = None,
        type: str | None = None,
        pin: Pin | None = None,
        pin_value: str | None = None,
        pin_source: Location | None = None,
        allow_final_try: bool = False,
        max_sessions: int = 0,
        timeout: float = 10.0,
        quirks: str = "",
        ask_secret: Ask | None = None,
    ) -> None:
        options = dict(locals())
        if sum(each is not None for each in (pin, pin_value, pin_source)) > 1:
            raise cf.InvalidInput("give only one of pin, pin-value and pin-source")
        if max_sessions < 0 or not (0 <= timeout < math.inf):
            raise cf.InvalidInput("max_sessions and timeout must be finite, and not negative")
        if not (isinstance(id, str | bytes | None) and isinstance(object, str | None)):
            raise TypeError("object must be str, and id must be bytes or str")
        id = id.encode(errors="surrogateescape") if isinstance(id, str) else id
        self._names_in_uri, self._class_in_uri = named(object, id), object_class_named(type)
        overrides = parse_overrides(quirks)
        given = pin_value if pin is None else pin
        credentials = Credentials(given, pin_source, allow_final_try, ask_secret)
        self._client = client = Client(
            locate(options), credentials, overrides, max_sessions or None, timeout
        )
        self.name = client.token.identity.uri
        serial_calls = client.module.lock.serial
        self.concurrency = 1 if serial_calls else min(_CALLS_IN_FLIGHT, client.token.max_sessions)
        # The framework replaces `metered` only once this constructor has run.
        self.store = Store(client, lambda request: self.metered(request))
        self._capabilities = Capabilities(self.store)
        self._services = self._capabilities.services
        if self._class_in_uri == ObjectClass.CERTIFICATE:
            self._services.chains.named_in_uri = self._names_in_uri
        self._cache: dict[tuple[str | None, bytes | None], tuple[TokenKey, int, float]] = {}

    @classmethod
    def why_unavailable(cls) -> str | None:
        if modules.installed_modules():
            return None
        return (
            f"no PKCS#11 module was found; give module-path, or {modules.how_to_install_softhsm()}"
        )

    def describe(self) -> dict[str, Any]:
        """Return what a bug report needs to know of the module and the token. It has no secret."""
        client, info = self._client, self._client.token.info
        library = client.cryptoki.library
        names = {each.value: f"CKM_{each.name.lstrip('_')}" for each in Mechanism}
        return {
            "library": {
                "path": str(client.module.path),
                "manufacturer": library.manufacturer,
                "description": library.description,
                "version": library.version,
                "cryptoki_version": library.cryptoki_version,
            },
            "token": {name: getattr(info, name) for name in _TOKEN_FACTS},
            "flags": [flag.name for flag in info.flags],
            "mechanisms": [names.get(each, hex(each)) for each in sorted(client.offered)],
            "quirks": sorted(
                map(str, client.quirks.union(*self._services.factory.learned.values()))
            ),
        }

    def device_info(self) -> dict[str, str]:
        library, info = self._client.cryptoki.library, self._client.token.info
        return {
            "maker": info.manufacturer,
            "model": info.model,
            "firmware": info.firmware_version,
            "module": f"{library.description} {library.version}",
        }

    def check(self, request: Request) -> None:
        self._capabilities.check(request)

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        return self._capabilities.make_key(spec, options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        return self._capabilities.make_key(spec_of(key), options, key)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return self._capabilities.make_key(spec, options, raw)

    def find_keys(self, label: str | None, id: bytes | None) -> list[TokenKey]:
        """Search, and briefly remember a name that gave one key, as a search can take seconds."""
        revision = self._client.token.revision
        key, seen, expiry = self._cache.get((label, id), (None, 0, 0.0))
        if key and seen == revision and time.monotonic() < expiry and key.is_unchanged():
            return [key]
        keys = self._search(named(label, id))
        self._cache.pop((label, id), None)
        if len(keys) == 1 and (label or id):
            self._cache[label, id] = keys[0], revision, time.monotonic() + _CACHE_SECONDS
        return keys

    def keys_named_in_spec(self) -> Iterable[ProviderKey] | None:
        """Return the keys that the URI names. A certificate's URI names the certificate's key."""
        wanted, object_class = self._names_in_uri, self._class_in_uri
        if not wanted and object_class is None:
            return None
        if object_class == ObjectClass.CERTIFICATE:
            found = certificates.search(self.store, wanted)
            certified = [each.public for each in found if each.public]
            keys = [key for key in self._search({}) if key.public in certified]
            return [key for key in keys if key.options.id in {each.id for each in found}] or keys
        if object_class == ObjectClass.PUBLIC_KEY:
            return [TokenKey(self._services, it) for it in find_public_keys(self.store, wanted)]
        keys = self.find_keys(wanted.get(Attribute.LABEL), wanted.get(Attribute.ID))
        return [key for key in keys if object_class in (None, key.parts.main.object_class)]

    def storing_many(self) -> AbstractContextManager[None]:
        return self.store.batch()

    def stored_certificates(self) -> Iterable[bytes]:
        return [each.der for each in certificates.search(self.store, {})]

    def digest(self, data: bytes, hash: str) -> bytes:
        if DIGESTS[hash] not in self._client.offered:
            raise cf.Unsupported(f"the token does not compute {hash}")
        cryptoki, size = self._client.cryptoki, HASHES[hash].digest_size
        work = partial(
            cryptoki.single_part, "C_Digest", CkMechanism(DIGESTS[hash]), data, size, None
        )
        if len(digest := self._client.run(work)) != size:
            raise cf.Error(f"the token's digest has {len(digest)} bytes, not {size}")
        return digest

    def random(self, size: int) -> bytes:
        starts = range(0, size, _MOST_RANDOM_BYTES)
        return b"".join(self._random(min(size - start, _MOST_RANDOM_BYTES)) for start in starts)

    def ping(self) -> None:
        """Draw a few random bytes, since a search can take seconds on a full token."""
        try:
            self._random(_FEWEST_RANDOM_BYTES)
        except cf.Unsupported:  # the token has no random generator
            super().ping()

    def close(self) -> None:
        self._client.close()

    def _random(self, size: int) -> bytes:
        random, asked = self._client.cryptoki.random, max(size, _FEWEST_RANDOM_BYTES)
        return self._client.run(lambda session, _: random(session, asked))[:size]

    def _search(self, wanted: Attributes) -> list[TokenKey]:
        found = find_keys(self.store, wanted)
        listed_at = None if wanted else time.monotonic()
        return [TokenKey(self._services, parts, listed_at) for parts in found]
