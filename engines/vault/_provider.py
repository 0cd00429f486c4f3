"""The engine: its options, and making and finding keys."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from cryptography.hazmat.primitives.keywrap import aes_key_wrap_with_padding

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, load_key, spec_of

from .._common.host_keys import to_pkcs8
from .._common.host_mechanisms import encryption_padding
from .._common.key_service import Json, ServiceProvider
from . import _algorithms, _settings
from ._key import BATCH_SIZE, REQUESTS_IN_FLIGHT, VaultKey, live_versions
from ._names import NAMING, KeyId, new_name


class VaultProvider(ServiceProvider):
    extra, dependency, max_random_bytes = "vault", "requests", 1 << 17
    path_options = ("token_source", "ca_cert", "client_cert", "client_key")
    batch_size, concurrency = BATCH_SIZE, REQUESTS_IN_FLIGHT
    check = staticmethod(_algorithms.check)

    def __init__(
        self,
        *,
        address: str | None = None,
        mount: str = "transit",
        namespace: str | None = None,
        token_source: _settings.Location | None = None,
        ca_cert: _settings.Location | None = None,
        client_cert: _settings.Location | None = None,
        client_key: _settings.Location | None = None,
        tls_server_name: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        super().__init__()
        from ._client import TransitClient  # it imports the optional dependencies

        tls = _settings.tls_options(ca_cert, client_cert, client_key, tls_server_name)
        settings = _settings.Settings(address, mount, namespace, timeout, tls)
        self._client = TransitClient(settings, _settings.TokenSource(token_source))
        self.name = settings.engine_name

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        size = spec.bits // 8 if isinstance(spec, cf.HMACKey) else 0
        return self._create(spec, options, "", key_size=size)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        if not hasattr(key, "private_bytes"):
            raise cf.Unsupported("this engine does not import public keys")
        return self.import_secret(spec_of(key), to_pkcs8(key), options)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        aes, oaep = os.urandom(32), cf.OAEP("sha256")
        blob = self.wrapping_key().encrypt(aes, encryption_padding(oaep))
        return self.import_wrapped(spec, blob + aes_key_wrap_with_padding(aes, raw), oaep, options)

    def wrapping_key(self) -> Any:
        return load_key(self._client.request("GET", "wrapping_key")["public_key"].encode())

    def import_wrapped(
        self, spec: cf.KeySpec, blob: bytes, oaep: cf.OAEP, options: KeyOptions
    ) -> ProviderKey:
        fields = {"ciphertext": b64encode(blob).decode(), "hash_function": oaep.hash.upper()}
        return self._create(spec, options, "/import", allow_rotation=True, **fields)

    def find_keys(self, label: str | None, id: bytes | None) -> Iterator[ProviderKey]:
        """An id finds its own version, a label the newest, and a listing every live version."""
        if id is not None:
            if wanted := KeyId.decode(id):
                yield from self._versions(wanted.name, wanted)
        elif label is not None:
            yield from islice(self._versions(NAMING.name_of(label)), 1)
        else:
            left_out = {}
            for name in self._client.request("GET", "keys?list=true").get("keys", ()):
                try:
                    yield from self._versions(name)
                except (cf.Unsupported, cf.PermissionDenied) as error:
                    left_out[NAMING.label_of(name) or name] = str(error)
            self.left_out = left_out

    def draw(self, size: int) -> bytes:
        return b64decode(self._client.request("POST", "random", bytes=size)["random_bytes"])

    def close(self) -> None:
        self._client.close()

    def _versions(self, name: str, only: KeyId | None = None) -> Iterator[VaultKey]:
        description = self._client.request("GET", f"keys/{name}")
        with suppress(cf.KeyNotFound):  # it has just been deleted
            for version in live_versions(description):
                if not only or version == only.version:
                    yield VaultKey(self._client, description, version, only)

    def _create(
        self, spec: cf.KeySpec, options: KeyOptions, endpoint: str, **fields: object
    ) -> VaultKey:
        name = new_name(options.label, options.id)
        if isinstance(spec, cf.AES | cf.HMACKey):
            # A secret key's id needs an HMAC. Fail now if the policy denies that, so that no
            # key is left behind.
            with suppress(cf.KeyNotFound):
                self._client.request("POST", f"hmac/{name}", input="")
        # Vault's answer does not say whether this caller made the key. A rotation period that no
        # other caller would choose does, and so makes the request safe to repeat.
        path, period = f"keys/{name}", _algorithms.new_period()
        fields["auto_rotate_period"] = period
        fields |= {"type": _algorithms.KEY_TYPES[spec], "exportable": options.extractable}
        answer: Json = {}
        with suppress(cf.KeyExists):
            answer = self._client.request("POST", path + endpoint, **fields)
        description = answer or self._client.request("GET", path)
        if description.get("auto_rotate_period") != period:
            raise cf.KeyExists(f"a stored key already has the label {options.label!r}")
        with suppress(cf.Error):  # the period does no harm if it stays
            self._client.request("POST", f"{path}/config", auto_rotate_period=0)
        return VaultKey(self._client, description, version=1)
