"""The engine: its options, making and finding keys, and the operations that need no key."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import cryptography
from cryptography.hazmat.primitives.hashes import Hash

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import (
    KeyOptions,
    Provider,
    ProviderKey,
    Request,
    as_password,
    read_secret,
    spec_of,
)

from .._common import host_keys
from .._common.host_mechanisms import HASHES
from ._key import SoftwareKey, loaded_keys
from ._key_pairs import SoftwareEcKey, SoftwareKeyPair
from ._secret_keys import SoftwareAesKey, SoftwareHmacKey

if TYPE_CHECKING:
    from ._store import AskSecret, KeyStore


Location = str | os.PathLike[str]

_SIGNING, _ENCRYPTING = ("sign", "verify"), ("encrypt", "decrypt", "wrap", "unwrap")
# Each kind of key has its class, its operations and its mechanisms.
_KINDS: dict[type, tuple[type[SoftwareKey], tuple[str, ...], tuple[type, ...]]] = {
    cf.RSA: (SoftwareKeyPair, (*_SIGNING, *_ENCRYPTING), (cf.PSS, cf.PKCS1v15, cf.OAEP)),
    cf.DSA: (SoftwareKeyPair, _SIGNING, (cf.DSS,)),
    cf.EC: (SoftwareEcKey, (*_SIGNING, "exchange"), (cf.ECDSA,)),
    cf.Ed25519: (SoftwareKeyPair, _SIGNING, (cf.EdDSA,)),
    cf.Ed448: (SoftwareKeyPair, _SIGNING, (cf.EdDSA,)),
    cf.X25519: (SoftwareKeyPair, ("exchange",), ()),
    cf.DH: (SoftwareKeyPair, ("exchange",), ()),
    cf.MLDSA: (SoftwareKeyPair, _SIGNING, (cf.PureMLDSA,)),
    cf.MLKEM: (SoftwareKeyPair, ("encapsulate", "decapsulate"), ()),
    cf.AES: (SoftwareAesKey, (*_SIGNING, *_ENCRYPTING), (cf.GCM, cf.CBC, cf.CTR, cf.CMAC, cf.KWP)),
    cf.HMACKey: (SoftwareHmacKey, _SIGNING, (cf.HMAC,)),
}


class SoftwareProvider(Provider):
    holds_keys = False  # A metaslot warns about an engine that does not say this.
    uses_pyca = True
    path_options = ("dir", "password_source")

    def __init__(
        self,
        *,
        dir: Location | None = None,
        password: str | bytes | None = None,
        password_source: Location | None = None,
        plain: bool = False,
        ask_secret: AskSecret | None = None,
    ) -> None:
        self._store: KeyStore | None = None
        if dir is not None:
            from ._store import KeyStore  # it is slow to import

            folder = _path(dir, "dir").resolve()
            secret = _password(password, password_source)
            if plain and secret:
                raise cf.InvalidInput("give either a password or plain=true, not both")
            self._store = KeyStore(folder, secret, ask_secret, plain=plain)
            self.name, self.stores_keys = f"software:dir={quote(os.fsencode(folder))}", True
        elif password is not None or password_source is not None or plain:
            raise cf.InvalidInput("a password or plain=true is for a key store; give dir too")

    def check(self, request: Request) -> None:
        if type(request.spec) not in _KINDS:
            raise cf.Unsupported(f"this engine has no {request.spec} keys")
        _, operations, mechanisms = _KINDS[type(request.spec)]
        if request.operation not in ("generate", "import", *operations):
            raise cf.Unsupported(f"this engine's {request.spec} keys do not {request.operation}")
        if request.mechanism and type(request.mechanism) not in mechanisms:
            raise cf.Unsupported(f"this engine has no {type(request.mechanism).__name__}")

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        with openssl_lock.shared():
            material = host_keys.generate(spec)
        return self._create(spec, material, options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        return self._create(spec_of(key), key, options)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return self._create(spec, raw, options)

    def find_keys(self, label: str | None, id: bytes | None) -> Iterator[ProviderKey]:
        is_listing, left_out = label is None and id is None, {}
        for stored, file in self._store.find(label, id).items() if self._store else ():
            try:
                key = loaded_keys.get(stored) or self._key(*file.key(), file.options).bind(stored)
            except cf.Unsupported as error:
                if not is_listing:
                    raise
                left_out[file.options.label or stored.path.name] = str(error)
                continue
            if key.options.label != file.options.label:  # another process has renamed it
                key.options = replace(key.options, label=file.options.label)
            yield key
        if is_listing:
            self.left_out = left_out

    def stored_certificates(self) -> Iterator[bytes]:
        for stored in self._store.find(None, None) if self._store else ():
            with suppress(cf.KeyNotFound):
                yield from stored.chain()

    def storing_many(self) -> AbstractContextManager[None]:
        return self._store.batch() if self._store else nullcontext()

    def ping(self) -> None:
        if self._store and not self._store.open():
            raise cf.EngineUnavailable(f"there is no key store in {self._store.folder}")

    def store_is_plain(self) -> bool:
        """Return whether there is a key store, and it has no password."""
        encryption = self._store.open() if self._store else None
        return encryption is not None and encryption.key is None

    def device_info(self) -> dict[str, str]:
        from cryptography.hazmat.backends.openssl import backend  # It is slow to import.

        module = f"cryptography {cryptography.__version__} with {backend.openssl_version_text()}"
        return {"maker": "pyca", "model": "cryptography", "module": module}

    def digest(self, data: bytes, hash: str) -> bytes:
        digest = Hash(HASHES[hash])
        digest.update(data)
        return digest.finalize()

    def random(self, size: int) -> bytes:
        return os.urandom(size)

    def _create(self, spec: cf.KeySpec, material: Any, options: KeyOptions) -> SoftwareKey:
        key = self._key(spec, material, options)
        if options.persistent and self._store:
            return key.bind(self._store.add(spec, material, options))
        return key

    def _key(self, spec: cf.KeySpec, material: Any, options: KeyOptions) -> SoftwareKey:
        key_class, _, _ = _KINDS[type(spec)]
        return key_class(spec, material, options, self._create)


def _path(path: Location, option: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{option} must be a path, not {type(path).__name__}")
    # An empty path is usually a failed substitution, and would mean the working directory.
    if not os.fspath(path).strip() or "\0" in os.fspath(path):
        raise cf.InvalidInput(f"{option} is empty, or is not a valid path")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _password(password: str | bytes | None, source: Location | None) -> bytes | None:
    if source is not None:
        if password is not None:
            raise cf.InvalidInput("give only one of password and password-source")
        return read_secret(_path(source, "password-source"), "password-source")
    if (secret := as_password(password)) == b"":
        raise cf.InvalidInput("the password is empty; for a store without one, give plain=true")
    return secret
