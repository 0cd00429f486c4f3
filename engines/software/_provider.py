"""The engine: its options, making and finding keys, and the operations that need no key."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from cryptography.hazmat.primitives.hashes import Hash

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request, read_secret, spec_of

from .._common.host_mechanisms import HASHES
from ._algorithms import key_class
from ._keys import Material, SoftwareKey, loaded_keys

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

    from ._store import AskSecret, KeyStore

log = logging.getLogger("cryptoframe.software")

Location = str | os.PathLike[str]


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
        family = key_class(request.spec)
        if request.operation not in ("generate", "import", *family.operations):
            raise cf.Unsupported(f"this engine's {request.spec} keys do not {request.operation}")
        if request.mechanism and type(request.mechanism) not in family.mechanisms:
            raise cf.Unsupported(f"this engine has no {type(request.mechanism).__name__}")

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        with openssl_lock.shared():
            material = key_class(spec).generate(spec)
        return self._create(spec, material, options)

    def import_key(self, key: PrivateKeyTypes | PublicKeyTypes, options: KeyOptions) -> ProviderKey:
        return self._create(spec_of(key), key, options)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return self._create(spec, raw, options)

    def find_keys(self, label: str | None, id: bytes | None) -> Iterator[ProviderKey]:
        for stored, file in self._store.find(label, id).items() if self._store else ():
            try:
                key = loaded_keys.get(stored) or self._key(*file.key(), file.options).bind(stored)
            except cf.Unsupported as error:
                if label is not None or id is not None:
                    raise
                log.warning("%s is left out: %s", stored.path, error)
                continue
            if key.options.label != file.options.label:  # another process has renamed it
                key.options = replace(key.options, label=file.options.label)
            yield key

    def stored_certificates(self) -> Iterator[bytes]:
        for stored in self._store.find(None, None) if self._store else ():
            with suppress(cf.KeyNotFound):
                yield from stored.chain()

    def ping(self) -> None:
        if self._store and not self._store.open():
            raise cf.EngineUnavailable(f"there is no key store in {self._store.folder}")

    def digest(self, data: bytes, hash: str) -> bytes:
        digest = Hash(HASHES[hash])
        digest.update(data)
        return digest.finalize()

    def random(self, size: int) -> bytes:
        return os.urandom(size)

    def _create(self, spec: cf.KeySpec, material: Material, options: KeyOptions) -> SoftwareKey:
        key = self._key(spec, material, options)
        if options.persistent and self._store:
            return key.bind(self._store.add(spec, material, options))
        return key

    def _key(self, spec: cf.KeySpec, material: Material, options: KeyOptions) -> SoftwareKey:
        return key_class(spec)(spec, material, options, self._create)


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
    if password is None:
        return None
    if not isinstance(password, str | bytes):
        raise TypeError(f"password must be str or bytes, not {type(password).__name__}")
    if not password:
        raise cf.InvalidInput("the password is empty; for a store without one, give plain=true")
    try:
        return password.encode(errors="surrogateescape") if isinstance(password, str) else password
    except UnicodeEncodeError:
        raise cf.InvalidInput("the password is not valid Unicode text") from None
