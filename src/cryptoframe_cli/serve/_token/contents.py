"""What a token holds: the engine's keys and certificates as they are now, and those in files."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from cryptography.x509 import Certificate

import cryptoframe as cf
from cryptoframe._formats.certificates import load_chain, public_key
from cryptoframe_engines._common.host_keys import to_spki

from .._algorithms import FAMILIES, FAMILY_NAMES
from .._log import log, warn
from . import files
from .objects import ServedKey, TokenObject, certificate_object, key_objects


class Contents:
    def __init__(
        self,
        engine: cf.Engine,
        *,
        only: Sequence[str] = (),
        key_files: Sequence[Path] = (),
        certificate_files: Sequence[Path] = (),
        password: Callable[[Path], str],
        needs_login: bool,
    ) -> None:
        self._engine, self._only, self._needs_login = engine, only, needs_login
        stems = [path.stem for path in key_files]
        self._labels = [each for each in only if each not in stems and not each.endswith("*")]
        self._prefixes = tuple(each[:-1] for each in only if each.endswith("*"))
        for label in self._labels:  # which may be deleted later, but must not be a mistake
            ServedKey(engine.find_key(label=label), label)

        self._file_keys: list[ServedKey] = []
        labels = [key.label for key in self._engine_keys()]
        for path in dict.fromkeys(key_files):
            if path.stem in labels:
                problem = f"{path}: another key is labelled {path.stem!r}"
                raise cf.InvalidInput(problem, hint="rename the file")
            labels.append(path.stem)
            self._file_keys.append(files.load_key(engine, path, password))
        self._file_certificates = [
            each for path in certificate_files for each in files.load_certificates(path)
        ]
        self._stored: list[bytes] = []
        self._listed: object = None
        self._objects: list[TokenObject] = []
        if not any(each.key for each in self.read()):
            problem = f"{engine.name} has no {FAMILY_NAMES} key to serve"
            raise cf.KeyNotFound(problem, hint="give one with --key")

    def read(self) -> list[TokenObject]:
        """Return the objects, which are the very same ones for as long as nothing changes."""
        keys = self._engine_keys()
        try:
            self._stored = self._engine.certificates()
        except cf.EngineUnavailable as error:  # which must not keep the keys from being served
            warn(f"cannot read the engine's certificates: {error}")
        listed = [(key, key.label, key.usage) for key in keys], self._stored
        if listed != self._listed:
            self._objects, self._listed = self._build(keys), listed
        return self._objects

    def _engine_keys(self) -> list[cf.Key]:
        if self._only and not self._prefixes:  # a search by label is quicker on a large token
            found = []
            for label in dict.fromkeys(self._labels):
                with suppress(cf.KeyNotFound):
                    found.append(self._engine.find_key(label=label))
            return found
        from_files = {each.key for each in self._file_keys}
        return [key for key in self._engine.keys() if key not in from_files and self._wanted(key)]

    def _wanted(self, key: cf.Key) -> bool:
        label = key.label or ""
        return not self._only or label in self._labels or label.startswith(self._prefixes)

    def _build(self, listed: list[cf.Key]) -> list[TokenObject]:
        keys = []
        for key in listed:
            if type(key.spec) not in FAMILIES:
                log.info("leaving out %r: it is %s, not %s", key.label, key.spec, FAMILY_NAMES)
                continue
            with suppress(cf.KeyNotFound):  # it has just been deleted
                served = ServedKey(key, key.label or "", key.id)
                served.certificates = _valid(key.certificates)
                keys.append(served)
        keys += self._file_keys
        owners = {each.info.dump(): each for each in reversed(keys) if each.info}
        leaves = {
            each.certificates[0]: each for each in keys if each.certificates and not each.info
        }
        stored = [each for der in self._stored for each in _valid(partial(load_chain, der))]
        certificates = [each for key in keys for each in key.certificates] + self._file_certificates
        certificates += [each for each in stored if not self._only or _key_of(each) in owners]

        objects = [each for key in keys for each in key_objects(key, self._needs_login)]
        for each in dict.fromkeys(certificates):
            try:
                owner = leaves.get(each) or owners.get(_key_of(each))
                objects.append(certificate_object(each, owner))
            except (ValueError, TypeError, KeyError):  # names and extensions are parsed only now
                warn("leaving out a certificate whose fields are damaged")
        return objects


def _valid(read: Callable[[], list[Certificate]]) -> list[Certificate]:
    try:
        return read()
    except cf.InvalidInput as error:
        warn(f"leaving out a certificate of the engine's: {error}")
        return []


def _key_of(certificate: Certificate) -> bytes | None:
    """Return its key encoded as a served key is, since a certificate may compress its point."""
    with suppress(cf.Error):
        return to_spki(public_key(certificate))
    return None
