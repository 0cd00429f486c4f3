"""The engine: its options, and making and finding keys."""

from __future__ import annotations

import logging
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request

from . import _algorithms, _settings
from ._batching import BATCH_SIZE, REQUESTS_IN_FLIGHT
from ._key import VaultKey
from ._names import KeyId, name_of, new_name
from ._period import new_period

log = logging.getLogger("cryptoframe.vault")

_MAX_RANDOM_BYTES = 1 << 17


class VaultProvider(Provider):
    interface_version = 2
    holds_keys = stores_keys = True
    path_options = ("token_source", "ca_cert")
    batch_size, concurrency = BATCH_SIZE, REQUESTS_IN_FLIGHT

    def __init__(
        self,
        *,
        address: str | None = None,
        mount: str = "transit",
        namespace: str | None = None,
        token_source: _settings.Location | None = None,
        ca_cert: _settings.Location | None = None,
        timeout: float = 30.0,
    ) -> None:
        if reason := self.why_unavailable():
            raise cf.EngineUnavailable(reason)
        from ._client import TransitClient  # it imports the optional dependencies

        settings = _settings.Settings(address, mount, namespace, ca_cert, timeout)
        self._client = TransitClient(settings, _settings.TokenSource(token_source))
        self.name = settings.engine_name

    @classmethod
    def why_unavailable(cls) -> str | None:
        return None if find_spec("requests") else "requests is missing; install cryptoframe[vault]"

    def check(self, request: Request) -> None:
        _algorithms.check(request)

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        self._check_options(spec, options)
        name = new_name(options.label)
        if isinstance(spec, cf.AES | cf.HMACKey):
            # A secret key's id needs an HMAC. Fail now if the policy denies that, so that no
            # key is left behind.
            with suppress(cf.KeyNotFound):
                self._client.request("POST", f"hmac/{name}", input="")
        path = f"keys/{name}"
        # Vault answers alike whether it made the key or already had it. A rotation period that no
        # other caller would choose tells the two apart, and so makes the request safe to repeat.
        is_full = options.any_usage or options.usage == _algorithms.usage_of(spec)
        restriction = None if is_full else options.usage
        period = new_period(restriction)
        description = self._client.request(
            "POST",
            path,
            type=_algorithms.KEY_TYPES[spec],
            key_size=spec.bits // 8 if isinstance(spec, cf.HMACKey) else 0,
            exportable=options.extractable,
            auto_rotate_period=period,
        ) or self._client.request("GET", path)  # older servers answer with no content
        if description.get("auto_rotate_period") != period:
            raise cf.KeyExists(f"a stored key already has the label {options.label!r}")
        if not restriction:
            with suppress(cf.Error):  # the period does no harm if it stays
                self._client.request("POST", f"{path}/config", auto_rotate_period=0)
        return VaultKey(self._client, description)

    def find_keys(self, label: str | None, id: bytes | None) -> Iterator[ProviderKey]:
        if id is not None:
            if wanted := KeyId.decode(id):
                yield from self._find(wanted.name, wanted)
        elif label is not None:
            yield from self._find(name_of(label))
        else:
            for name in self._client.request("LIST", "keys").get("keys", ()):
                try:
                    yield from self._find(name)
                except (cf.Unsupported, cf.PermissionDenied) as error:
                    log.info("%s is left out: %s", name, error)

    def random(self, size: int) -> bytes:
        sizes = (min(_MAX_RANDOM_BYTES, size - done) for done in range(0, size, _MAX_RANDOM_BYTES))
        answers = (self._client.request("POST", "random", bytes=each) for each in sizes)
        return b"".join(b64decode(answer["random_bytes"]) for answer in answers)

    def close(self) -> None:
        self._client.close()

    def _find(self, name: str, wanted: KeyId | None = None) -> Iterator[VaultKey]:
        with suppress(cf.KeyNotFound):
            if description := self._client.request("GET", f"keys/{name}"):
                yield VaultKey(self._client, description, wanted)

    def _check_options(self, spec: cf.KeySpec, options: KeyOptions) -> None:
        if not options.persistent:
            hint = "pass persistent=True"
            raise cf.Unsupported("Vault stores every key", hint=hint, needs="persistent")
        if not options.any_id:
            if any(key.options.id == options.id for key in self.find_keys(None, options.id)):
                raise cf.KeyExists(f"a stored key already has the id {options.id.hex()}")
            raise cf.Unsupported("Vault cannot store an id", hint="give a label alone")
        if options.wrappable:
            raise cf.Unsupported("this engine does not wrap keys")
        extra = (options.usage or frozenset()) - _algorithms.usage_of(spec)
        if extra and not options.any_usage:
            raise cf.Unsupported(f"Transit's {spec} keys do not {' or '.join(sorted(extra))}")
