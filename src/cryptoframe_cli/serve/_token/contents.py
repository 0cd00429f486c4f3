"""What a token holds: the engine's keys and certificates as they are now, and those in files."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import Certificate
from cryptoframe.tools import load_certificates, load_with_certificates
from cryptoframe_engines._common.host_keys import to_spki

from ... import _files
from .. import _limits
from .._algorithms import FAMILIES, FAMILY_NAMES
from .._log import warn
from .objects import ServedKey, TokenObject, certificate_object, key_objects


class Contents:
    """Reads the objects to serve. A failure to read one object never holds back the others."""

    def __init__(
        self,
        engine: cf.Engine,
        *,
        only: Sequence[str] = (),
        allow_decrypt: Sequence[str] = (),
        key_files: Sequence[Path] = (),
        certificate_files: Sequence[Path] = (),
        password: Callable[[Path], str],
        needs_login: bool,
    ) -> None:
        self._engine, self._needs_login = engine, needs_login
        self._allow_decrypt = allow_decrypt
        self._serves_all = not only or "*" in only
        stems = [path.stem for path in key_files]
        self._labels = [each for each in only if each not in stems and not each.endswith("*")]
        self._prefixes = tuple(each[:-1] for each in only or ["*"] if each.endswith("*"))

        # At the start, a mistyped label or an engine that cannot be read is an error.
        for label in self._labels:
            ServedKey(engine.find_key(label=label), label)
        labels = [key.label for key in engine.keys() if self._wanted(key)] if self._prefixes else []
        self._file_keys: list[ServedKey] = []
        self._file_certificates: list[Certificate] = []
        for path in dict.fromkeys(key_files):
            if path.stem in labels:
                problem = f"{path}: another key is labelled {path.stem!r}"
                raise cf.InvalidInput(problem, hint="rename the file")
            labels.append(path.stem)
            self._load_key_file(path, password)
        for path in certificate_files:
            self._file_certificates += _files.read_certificates(str(path))
        self._chains: dict[cf.Key, list[Certificate]] = {}
        self._unchained: list[bytes] = []
        self._listed: object = None
        self._objects: list[TokenObject] = []
        if not any(each.key for each in self.read()):
            problem = f"{engine.name} has no {FAMILY_NAMES} key to serve"
            raise cf.KeyNotFound(problem, hint="give one with --key")

    def read(self) -> list[TokenObject]:
        """Return the objects. While nothing changes, each call returns the same list."""
        self._had_failure = False
        keys, stored = self._engine_keys(), self._unchained
        with self._tolerating("the engine's certificates"):
            stored = self._engine.certificates()
        period = time.monotonic() // _limits.CHAIN_SECONDS
        listed = [(key, key.label, key.usage) for key in keys], stored, period
        if self._had_failure or listed != self._listed:
            self._objects = self._build(self._served_keys(keys), stored)
            self._listed = None if self._had_failure else listed
        return self._objects

    def _load_key_file(self, path: Path, password: Callable[[Path], str]) -> None:
        content = _files.read_key(str(path))
        with _files.named_in_errors(path):
            try:
                key, chain = load_with_certificates(content, None)
            except cf.AuthenticationFailed:
                secret = password(path).encode(errors="surrogateescape")
                key, chain = load_with_certificates(content, secret)
            self._file_keys.append(ServedKey(self._engine.import_key(key), path.stem))
        with suppress(cf.Error):  # certificates for other keys are served too, if there are any
            self._file_certificates += chain or load_certificates(content)

    @contextmanager
    def _tolerating(self, what: str, except_for: type[cf.Error] = cf.Closed) -> Iterator[None]:
        """Log a failure to read something. A key that has been deleted is not a failure."""
        try:
            yield
        except cf.KeyNotFound:
            pass
        except (cf.Closed, except_for):
            raise
        except cf.Error as error:
            self._had_failure = True
            warn(f"cannot read {what}: {error}")

    def _engine_keys(self) -> list[cf.Key]:
        """Return the keys that a search finds, and those served before that have not gone."""
        found: list[cf.Key] = []
        if self._prefixes:
            with self._tolerating("the list of keys", except_for=cf.EngineUnavailable):
                found += self._engine.keys()
        else:  # a search by label is quicker on a large token
            for label in self._labels:
                with self._tolerating(f"the key {label!r}"):
                    found.append(self._engine.find_key(label=label))
        # A search misses older versions of a rotated key, and keys on a device that is failing.
        missed = self._chains.keys() - found
        found += [each for key in self._chains if key in missed for each in self._found_again(key)]
        from_files = {each.key for each in self._file_keys}
        return [key for key in dict.fromkeys(found) if key not in from_files and self._wanted(key)]

    def _found_again(self, key: cf.Key) -> list[cf.Key]:
        try:
            return [self._engine.find_key(id=key.id)]
        except (cf.KeyNotFound, cf.AmbiguousKey):
            return []
        except cf.Error:
            self._had_failure = True  # so its chain is read again, which fails if it has gone
            return [key]

    def _wanted(self, key: cf.Key) -> bool:
        return key.label in self._labels or (key.label or "").startswith(self._prefixes)

    def _served_keys(self, listed: list[cf.Key]) -> list[ServedKey]:
        keys, labels = [], Counter(key.label for key in listed)
        for key in listed:
            if type(key.spec) not in FAMILIES:
                warn(f"leaving out {key.label!r}: it is {key.spec}, not {FAMILY_NAMES}")
                continue
            with suppress(cf.KeyNotFound):  # it has been deleted
                served = ServedKey(key, key.label or "", key.id)
                served.certificates = self._chain(key)
                keys.append(served)
                if isinstance(key, cf.PrivateKey) and key.usage >= {"decrypt", "unwrap"}:
                    self._withhold_decryption(served)
                if key.label and labels[key.label] > 1 and self._is_superseded(key):
                    served.label += " (older)"  # a search by label must find one key
        self._chains = {each.key: each.certificates for each in keys}
        return keys + self._file_keys

    def _is_superseded(self, key: cf.Key) -> bool:
        """Return whether its label now finds another key, as it does after a rotation on Vault."""
        with self._tolerating(f"the key {key.label!r}"), suppress(cf.AmbiguousKey):
            return bool(self._engine.find_key(label=key.label) != key)
        return False

    def _chain(self, key: cf.Key) -> list[Certificate]:
        """Return the key's chain, or the last one seen if it cannot be read now."""
        try:
            return _parsed(key.certificates_der())
        except (cf.KeyNotFound, cf.Closed):
            raise
        except cf.Error as error:
            self._had_failure = True
            warn(f"cannot read the certificates of {key.label!r}: {error}")
            return self._chains.get(key, [])

    def _withhold_decryption(self, served: ServedKey) -> None:
        """Decrypting a key that was wrapped under this one would give a client its value."""
        if served.label not in self._allow_decrypt:
            served.usage -= {"decrypt"}
            warn(
                f"clients cannot decrypt with {served.label!r}, because it also unwraps keys;"
                " if no key is ever wrapped under it, name it with --allow-decrypt"
            )

    def _build(self, keys: list[ServedKey], stored: list[bytes]) -> list[TokenObject]:
        owners = {each.info.dump(): each for each in reversed(keys) if each.info}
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
            if not owner.certificates if (owner := owner_of(each)) else self._serves_all:
                certificates.append(each)
        objects = [each for key in keys for each in key_objects(key, self._needs_login)]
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
