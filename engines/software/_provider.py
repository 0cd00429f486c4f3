"""The engine: its options, making and finding keys, and the operations that need none."""

from __future__ import annotations

import logging
import os
import weakref
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from cryptography.hazmat.primitives.hashes import Hash

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request, read_secret, spec_of

from .._common import host_keys
from .._common.host_mechanisms import HASHES
from ._asymmetric import AsymmetricKey, openssl
from ._key import HostKey
from ._secret import secret_key

if TYPE_CHECKING:
    from ._store import Ask, Store

log = logging.getLogger("cryptoframe.software")

Location = str | os.PathLike[str]

# One object for each stored key in the process, so that destroying it reaches all who use it.
_loaded: weakref.WeakValueDictionary[tuple[Path, str], HostKey] = weakref.WeakValueDictionary()


class SoftwareProvider(Provider):
    path_options = ("dir", "password_source")

    def __init__(
        self,
        *,
        dir: Location | None = None,
        password: str | bytes | None = None,
        password_source: Location | None = None,
        ask_secret: Ask | None = None,
    ) -> None:
        self._store: Store | None = None
        if dir is not None:
            from ._store import Store  # it loads asn1crypto

            folder = _path(dir, "dir").resolve()
            self._store = Store(folder, _password(password, password_source), ask_secret)
            self.name, self.stores_keys = f"software:dir={quote(os.fsencode(folder))}", True
        elif password is not None or password_source is not None:
            raise cf.InvalidInput("a password is for a key store; give dir too")

    def check(self, request: Request) -> None:
        """Whatever the framework lets through, pyca can do."""

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        if isinstance(spec, cf.AES | cf.HMACKey):
            return self._make(spec, os.urandom(spec.bits // 8), options)
        with openssl:
            key = host_keys.generate(spec)
        return self._make(spec, key, options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        return self._make(spec_of(key), key, options)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return self._make(spec, raw, options)

    def find_keys(self, label: str | None, id: bytes | None) -> Iterable[ProviderKey]:
        if not (store := self._store):
            return
        for name, record in store.find(label, id).items():
            try:
                yield _loaded.get((store.folder, name)) or self._stored(
                    name, self._key(*store.material(record), record.options)
                )
            except cf.Unsupported as error:
                if label is not None or id is not None:
                    raise
                log.warning("%s is left out: %s", store.folder / name, error)

    def digest(self, data: bytes, hash: str) -> bytes:
        digest = Hash(HASHES[hash])
        digest.update(data)
        return digest.finalize()

    def random(self, size: int) -> bytes:
        return os.urandom(size)

    def _make(self, spec: cf.KeySpec, material: Any, options: KeyOptions) -> HostKey:
        key = self._key(spec, material, options)
        if options.persistent and self._store:
            return self._stored(self._store.add(spec, material, options), key)
        return key

    def _key(self, spec: cf.KeySpec, material: Any, options: KeyOptions) -> HostKey:
        if isinstance(material, bytes):
            return secret_key(spec, material, options, self._make)
        return AsymmetricKey(material, options)

    def _stored(self, name: str, key: HostKey) -> HostKey:
        assert self._store
        key.remove_file = partial(_remove, self._store, name)
        return _loaded.setdefault((self._store.folder, name), key)


def _remove(store: Store, name: str) -> None:
    store.remove(name)
    _loaded.pop((store.folder, name), None)  # the file may come back from a backup


def _path(path: Location, option: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{option} must be a path, not {type(path).__name__}")
    # An empty one is usually a failed substitution, and would mean the working directory.
    if not os.fspath(path).strip() or "\0" in os.fspath(path):
        raise cf.InvalidInput(f"{option} is empty, or is no path")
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
        raise cf.InvalidInput("the password is empty; leave it out for a store without one")
    try:
        return password.encode(errors="surrogateescape") if isinstance(password, str) else password
    except UnicodeEncodeError:
        raise cf.InvalidInput("the password is not valid Unicode text") from None
