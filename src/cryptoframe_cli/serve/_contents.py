"""What a token holds: the engine's keys and certificates as they are now, and those in files."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cryptoframe as cf
from cryptoframe.provider import Certificate
from cryptoframe.tools import load_certificates, load_with_certificates
from cryptoframe_engines._common.host_keys import to_spki

from .. import _files, _prompts
from . import _limits, _objects
from ._log import warn
from ._objects import ServedKey, TokenObject, certificate_object, key_objects

T = TypeVar("T")


class Contents:
    """Reads the objects to serve. A failure to read one object never holds back the others."""

    def __init__(self, engine: cf.Engine, options: Namespace) -> None:
        """Choose the objects by the flags of `serve`."""
        self._engine, self._options, only = engine, options, options.only
        stems = [path.stem for path in options.key]
        self._labels = [each for each in only if each not in stems and not each.endswith("*")]
        self._prefixes = tuple(each[:-1] for each in only or ["*"] if each.endswith("*"))

        # At the start, a mistyped label or an engine that cannot be read is an error.
        for label in self._labels:
            ServedKey(engine.find_key(label=label), label)
        labels = [key.label for key in engine.keys() if self._wanted(key)] if self._prefixes else []
        self._file_keys: list[ServedKey] = []
        self._file_certificates: list[Certificate] = []
        for path in dict.fromkeys(options.key):
            if path.stem in labels:
                problem = f"{path}: another key is labelled {path.stem!r}"
                raise cf.InvalidInput(problem, hint="rename the file")
            labels.append(path.stem)
            self._load_key_file(path)
        for path in options.cert:
            self._file_certificates += _files.read_certificates(str(path))
        self._chains: dict[cf.Key, list[bytes]] = {}
        self._unchained: list[bytes] = []
        self._listed: object = None
        self._objects: list[TokenObject] = []
        if not any(each.key for each in self.read()):
            problem = f"{engine.name} has no {_objects.FAMILY_NAMES} key to serve"
            raise cf.KeyNotFound(problem, hint="give one with --key")

    def read(self) -> list[TokenObject]:
        """Return the objects. While nothing changes, each call returns the same list."""
        self._had_failure = False
        keys = self._engine_keys()
        stored = self._read("certificates", self._engine.certificates, self._unchained) or []
        period = time.monotonic() // _limits.CHAIN_SECONDS
        listed = [(key, key.label, key.usage) for key in keys], stored, period
        if self._had_failure or listed != self._listed:
            self._objects = self._build(self._served_keys(keys), stored)
            self._listed = None if self._had_failure else listed
        return self._objects

    def _load_key_file(self, path: Path) -> None:
        content = _files.read_key(str(path))
        with _files.named_in_errors(path):
            load = partial(load_with_certificates, content)
            key, chain = _prompts.with_password(self._options, path, load)
            self._file_keys.append(ServedKey(self._engine.import_key(key), path.stem))
        with suppress(cf.Error):  # certificates for other keys are served too, if there are any
            self._file_certificates += chain or load_certificates(content)

    def _read(self, what: str, read: Callable[[], T], last_seen: T | None = None) -> T | None:
        """Return what `read` gives, None if its key is not there, or `last_seen` if it fails."""
        try:
            return read()
        except (cf.KeyNotFound, cf.AmbiguousKey):
            return None
        except cf.Closed:
            raise
        except cf.Error as error:
            self._had_failure = True
            warn(f"cannot read {what}: {error}")
            return last_seen

    def _find(self, last_seen: cf.Key | None = None, **name: Any) -> cf.Key | None:
        return self._read("a key", partial(self._engine.find_key, **name), last_seen)

    def _engine_keys(self) -> list[cf.Key]:
        """Return the keys that a search finds, and those served before that have not gone."""
        found: list[cf.Key | None] = []
        if self._prefixes:
            found += self._read("the list of keys", self._engine.keys) or []
            if self._had_failure:
                self._engine.ping()  # in an outage, asking for each key would only take time
        else:  # a search by label is quicker on a large token
            found += [self._find(label=label) for label in self._labels]
        # A search misses older versions of a rotated key, and keys on a device that is failing.
        missed = self._chains.keys() - found
        found += [self._find(key, id=key.id) for key in self._chains if key in missed]
        from_files = {each.key for each in self._file_keys}
        keys = dict.fromkeys(filter(None, found))
        return [key for key in keys if self._wanted(key) and key not in from_files]

    def _wanted(self, key: cf.Key) -> bool:
        return key.label in self._labels or (key.label or "").startswith(self._prefixes)

    def _served_keys(self, listed: list[cf.Key]) -> list[ServedKey]:
        keys, chains, labels = [], {}, Counter(key.label for key in listed)
        for key in listed:
            if type(key.spec) not in _objects.FAMILIES:
                warn(f"leaving out {key.label!r}: it is {key.spec}, not {_objects.FAMILY_NAMES}")
                continue
            chain = self._read("a chain", key.certificates_der, self._chains.get(key, []))
            if chain is None:  # the key has been deleted, even if a damaged store could not say so
                continue
            keys.append(served := ServedKey(key, key.label or "", key.id))
            served.certificates, chains[key] = _parsed(chain), chain
            if isinstance(key, cf.PrivateKey) and key.usage >= {"decrypt", "unwrap"}:
                self._withhold_decryption(served)
            # The versions of a Vault key share a label, but a search by label must find just one.
            is_shared = key.label and labels[key.label] > 1
            if is_shared and self._find(label=key.label) not in (None, key):
                served.label += " (older)"
        self._chains = chains
        return keys + self._file_keys

    def _withhold_decryption(self, served: ServedKey) -> None:
        """Decrypting a key that was wrapped under this one would give a client its value."""
        if served.label not in self._options.allow_decrypt:
            served.usage -= {"decrypt"}
            warn(
                f"clients cannot decrypt with {served.label!r}, because it also unwraps keys;"
                " if no key is ever wrapped under it, name it with --allow-decrypt"
            )

    def _build(self, keys: list[ServedKey], stored: list[bytes]) -> list[TokenObject]:
        owners = {each.info: each for each in reversed(keys) if each.info}
        leaves = {each.certificates[0]: each for each in reversed(keys) if each.certificates}

        def owner_of(certificate: Certificate) -> ServedKey | None:
            # The key is encoded anew, since a certificate may compress its point.
            public = certificate.public
            return leaves.get(certificate) or (owners.get(to_spki(public)) if public else None)

        certificates = [each for key in keys for each in key.certificates] + self._file_certificates
        chained = {each.der for each in certificates}
        self._unchained = [der for der in stored if der not in chained]
        for each in _parsed(self._unchained):
            # A certificate that the key's chain has replaced is left out, or clients might pick it.
            owner = owner_of(each)
            if (owner and not owner.certificates) or (not owner and "" in self._prefixes):
                certificates.append(each)
        needs_login = self._options.token_pin_file is not None
        objects = [each for key in keys for each in key_objects(key, needs_login)]
        unique = dict.fromkeys(certificates)
        return objects + [certificate_object(each, owner_of(each)) for each in unique]


def _parsed(ders: list[bytes]) -> list[Certificate]:
    certificates = []
    for der in ders:
        try:
            certificates.append(Certificate(der))
        except cf.InvalidInput as error:
            warn(f"leaving out a certificate of the engine's: {error}")
    return certificates
