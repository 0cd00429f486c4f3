"""The configuration file: named engines, metaslots and a default, in TOML."""

from __future__ import annotations

import codecs
import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from . import _options, _registry
from ._errors import InvalidInput
from ._options import ASK, COMMON, METASLOT, NAME, POLICIES, SECRET
from ._restrictions import entries

FORMAT = 1
VARIABLE = "CRYPTOFRAME_CONFIG"
SYSTEM_FILE = Path("/etc/cryptoframe/config.toml")
_MOST_BYTES = 1 << 20
_LISTS = ("allow_mechanisms", "deny_mechanisms")
_METASLOT_KEYS = ("engines", "policy", "fallback", *COMMON)


@dataclass(frozen=True, repr=False)
class Entry:
    kind: str
    written: dict[str, Any]
    origin: str
    folder: Path
    unquotable: tuple[str, ...] = ()

    def options(self) -> dict[str, Any]:
        """With paths made absolute, so that the working directory cannot choose another store."""
        if self.kind == METASLOT:
            return dict(self.written)
        try:
            paths = getattr(_registry.factory_of(self.kind), "path_options", ())
        except InvalidInput as error:
            raise InvalidInput(f"{self.origin}.spec: {error}") from None
        return {
            key: str(self.folder / value) if _is_relative_path(key, value, paths) else value
            for key, value in self.written.items()
        }


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    default: str | None = None
    entries: dict[str, Entry] = field(default_factory=dict)


def load() -> Config:
    """The file that is in force, read anew. With none, an empty configuration."""
    path = _locate()
    return Config() if path is None else _Reader(path.absolute()).read()


def _locate() -> Path | None:
    """Never in the working directory: the file names native code to load."""
    if (named := os.environ.get(VARIABLE)) is not None:
        if not named.strip():
            raise InvalidInput(f"{VARIABLE} is set but empty; name a file, or unset it")
        return Path(os.path.expanduser(named))  # noqa: PTH111
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    places = Path(home, "cryptoframe", "config.toml"), SYSTEM_FILE
    return next((each for each in places if each.is_absolute() and _may_exist(each)), None)


def _may_exist(path: Path) -> bool:
    """A file that we are not allowed to see must not turn an HSM into software."""
    try:
        path.lstat()
    except PermissionError:
        return os.path.lexists(path.parent)
    except OSError:
        return False
    return True


class _Reader:
    """No value is quoted in an error unless it is known not to be a PIN."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> Config:
        document = self._document()
        version = document.get("format", FORMAT)
        if type(version) is not int or version != FORMAT:
            self._fail("format", f"this release reads format {FORMAT} only")
        self._only(document, "", ("format", "default", "engines", "metaslots"))
        found: dict[str, Entry] = {}
        installed = [*_registry.names(), METASLOT]
        for section, read in (("engines", self._engine), ("metaslots", self._metaslot)):
            for name, value in self._typed(section, document.get(section, {}), dict).items():
                key = f"{section}.{name if NAME.fullmatch(name) else json.dumps(name)}"
                if name == "default" or (isinstance(value, dict) and "default" in value):
                    self._fail(key, "default must come above the first [table]")
                if not NAME.fullmatch(name):
                    self._fail(key, "a name is a letter, then letters, digits, '_', '.' and '-'")
                if name in installed or name in found:
                    self._fail(key, f"there is already an engine named {name}; choose another name")
                found[name] = read(key, value)
        for name in found:
            self._check_members(found, [*installed, *found], [name])
        default = document.get("default")
        if default is not None:
            self._check_name("default", default, [*installed, *found])
        return Config(self._path, default, found)

    def _document(self) -> dict[str, Any]:
        try:
            with self._path.open("rb") as file:
                content = file.read(_MOST_BYTES + 1)
        except OSError as error:
            raise InvalidInput(f"cannot read {self._path}: {error.strerror}") from None
        if len(content) > _MOST_BYTES:
            raise InvalidInput(f"{self._path} is over the limit of {_MOST_BYTES:,} bytes")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = content.decode("utf-16" if wide else "utf-8-sig")
            return tomllib.loads(re.sub(r"\r\n?", "\n", text))
        except UnicodeDecodeError:
            raise InvalidInput(f"{self._path} is not UTF-8; save it as that") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{self._path} is not valid TOML: {error}") from None

    def _engine(self, key: str, value: object) -> Entry:
        table = {"spec": value} if isinstance(value, str) else self._table(key, value)
        if "spec" not in table:
            self._fail(key, 'it needs a spec, such as spec = "pkcs11" or spec = "software"')
        kind, options = self._parse(f"{key}.spec", table.pop("spec"))
        unquotable = tuple(_options.maybe_secret(options))
        if kind == METASLOT:
            self._fail(f"{key}.spec", "a metaslot belongs under [metaslots]")
        for name, given in table.items():
            if name in options:
                self._fail(f"{key}.{name}", "the spec gives it too")
            options[name] = self._option(f"{key}.{name}", name, given)
        if ASK in options:
            self._fail(f"{key}.{ASK}", "only a program can give it")
        return Entry(kind, options, f"{self._path}: {key}", self._path.parent, unquotable)

    def _metaslot(self, key: str, value: object) -> Entry:
        table = self._table(key, value)
        self._only(table, f"{key}.", _METASLOT_KEYS)
        if not self._typed(f"{key}.engines", table.get("engines", []), list):
            self._fail(f"{key}.engines", 'it must list the members, as in ["hsm", "software"]')
        if table.get("policy", "order") not in POLICIES:
            self._fail(f"{key}.policy", f"it must be one of {', '.join(POLICIES)}")
        self._typed(f"{key}.fallback", table.get("fallback", True), bool)
        for name in table.keys() & COMMON:
            table[name] = self._option(f"{key}.{name}", name, table[name])
        return Entry(METASLOT, table, f"{self._path}: {key}", self._path.parent)

    def _option(self, key: str, name: str, value: object) -> object:
        """As text, like the options in a spec."""
        if name in _LISTS:
            try:
                entries(name, value if isinstance(value, str) else self._typed(key, value, list))
            except (InvalidInput, TypeError) as error:
                self._fail(key, str(error).removeprefix(f"{self._path}: {key}: "))
            return value
        if name == "allow_weak":
            return self._typed(key, value, bool)
        if re.fullmatch(SECRET, name) or not isinstance(value, int | float):
            return self._typed(key, value, str)
        return str(value).lower()

    def _check_members(self, found: dict[str, Entry], known: list[str], trail: list[str]) -> None:
        entry = found.get(trail[-1])
        for spec in entry.written["engines"] if entry and entry.kind == METASLOT else ():
            key = f"metaslots.{trail[-1]}.engines"
            member = self._check_name(key, spec, known)
            if member in trail:
                self._fail(key, f"it contains itself: {' > '.join([*trail, member])}")
            self._check_members(found, known, [*trail, member])

    def _check_name(self, key: str, spec: object, known: list[str]) -> str:
        name, options = self._parse(key, spec)
        if name not in known:
            self._fail(key, f"there is no engine named {name}{_suggestion(name, known)}")
        if options or name == METASLOT:
            self._fail(key, f"it takes names only; give {name} with its options a table of its own")
        return name

    def _parse(self, key: str, spec: object) -> tuple[str, dict[str, Any]]:
        text = self._typed(key, spec, str)
        try:
            return _options.parse(text)
        except InvalidInput as error:
            self._fail(key, str(error))

    def _table(self, key: str, value: object) -> dict[str, Any]:
        written = self._typed(key, value, dict)
        table = {name.replace("-", "_"): given for name, given in written.items()}
        if len(table) < len(written):
            self._fail(key, "an option is given twice, with - and with _")
        return table

    def _only(self, table: dict[str, Any], prefix: str, known: Iterable[str]) -> None:
        for name in table:
            if name not in known:
                self._fail(f"{prefix}{name}", f"unknown key{_suggestion(name, list(known))}")

    def _typed(self, key: str, value: Any, kind: type) -> Any:
        if not isinstance(value, kind):
            names = {str: "text in quotes", bool: "true or false", list: "a list", dict: "a table"}
            self._fail(key, f"it must be {names[kind]}")
        return value

    def _fail(self, key: str, problem: str) -> NoReturn:
        raise InvalidInput(f"{self._path}: {key}: {problem}") from None


def _is_relative_path(key: str, value: object, paths: Iterable[str]) -> bool:
    if not isinstance(value, str) or re.fullmatch(SECRET, key):
        return False
    is_plain = bool(value) and not value.startswith(("~", "|", "file:"))
    return (key in paths and is_plain) or value.startswith(("./", "../"))


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f"; did you mean {close[0]}?" if close else f"; there are {', '.join(known)}"
