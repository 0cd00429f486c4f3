"""The configuration file: named engines, metaslots and a default, in TOML."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from .._core.backends.restrictions import parse_list
from .._errors import InvalidInput
from .._metaslot.policies import POLICIES
from .._util.text import read_text
from . import registry, specs
from .specs import CALLBACKS, COMMON_OPTIONS, MAX_NESTING, METASLOT, NAME, SECRET, EngineSpec

FORMAT = 1
VARIABLE = "CRYPTOFRAME_CONFIG"
SYSTEM_FILE = Path("/etc/cryptoframe/config.toml")
_MAX_BYTES = 1 << 20
_MAX_MEMBERS = 1024
_LISTS = ("allow_mechanisms", "deny_mechanisms")
_METASLOT_KEYS = ("engines", "policy", "fallback", *COMMON_OPTIONS)


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    default: str | None = None
    entries: dict[str, EngineSpec] = field(default_factory=dict)

    def options_of(self, entry: EngineSpec) -> dict[str, Any]:
        """Return the options with absolute paths, so that the working directory cannot matter."""
        if entry.kind == METASLOT or self.path is None:
            return entry.options
        try:
            paths = getattr(registry.factory_of(entry.kind), "path_options", ())
        except InvalidInput as error:
            raise InvalidInput(f"{entry.origin}.spec: {error}") from None
        return {
            key: str(self.path.parent / value) if _is_relative_path(key, value, paths) else value
            for key, value in entry.options.items()
        }


def load() -> Config:
    """Read the file that is in force. If there is none, return an empty configuration."""
    path = _locate()
    return Config() if path is None else _ConfigReader(path.absolute()).read()


def _locate() -> Path | None:
    """Find the file. The working directory is never searched, as the file names code to load."""
    if (named := os.environ.get(VARIABLE)) is not None:
        if not named.strip():
            raise InvalidInput(f"{VARIABLE} is set but empty; name a file, or unset it")
        return Path(os.path.expanduser(named))  # noqa: PTH111
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    places = Path(home, "cryptoframe", "config.toml"), SYSTEM_FILE
    return next((each for each in places if each.is_absolute() and _may_exist(each)), None)


def _may_exist(path: Path) -> bool:
    """Assume that an unreadable file exists, since ignoring it would swap an HSM for software."""
    try:
        path.lstat()
    except PermissionError:
        return os.path.lexists(path.parent)
    except OSError:
        return False
    return True


class _ConfigReader:
    """Reads and checks one file. An error quotes no value that might be a PIN."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sizes: dict[tuple[str, int], int] = {}

    def read(self) -> Config:
        document = self._document()
        version = document.get("format", FORMAT)
        if type(version) is not int or version != FORMAT:
            self._fail("format", f"this release reads format {FORMAT} only")
        self._only(document, "", ("format", "default", "engines", "metaslots"))
        found: dict[str, EngineSpec] = {}
        installed = [*registry.names(), METASLOT]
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
        known = dict.fromkeys([*installed, *found])
        for name in found:
            self._count_members(found, known, [name])
        default = document.get("default")
        if default is not None:
            self._check_name("default", default, known)
        return Config(self._path, default, found)

    def _document(self) -> dict[str, Any]:
        text = read_text(self._path, _MAX_BYTES)
        try:
            return tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{self._path} is not valid TOML: {error}") from None

    def _engine(self, key: str, value: object) -> EngineSpec:
        table = {"spec": value} if isinstance(value, str) else self._table(key, value)
        if "spec" not in table:
            self._fail(key, 'it needs a spec, such as spec = "pkcs11" or spec = "software"')
        spec = self._parse(f"{key}.spec", table.pop("spec"))
        options = spec.options
        if spec.name == METASLOT:
            self._fail(f"{key}.spec", "a metaslot belongs under [metaslots]")
        for name, given in table.items():
            if name in options:
                self._fail(f"{key}.{name}", "the spec gives it too")
            options[name] = self._option(f"{key}.{name}", name, given)
        for name in options.keys() & CALLBACKS:
            self._fail(f"{key}.{name}", "only a program can give it")
        return replace(spec, origin=f"{self._path}: {key}")

    def _metaslot(self, key: str, value: object) -> EngineSpec:
        table = self._table(key, value)
        self._only(table, f"{key}.", _METASLOT_KEYS)
        if not self._typed(f"{key}.engines", table.get("engines", []), list):
            self._fail(f"{key}.engines", 'it must list the members, as in ["hsm", "software"]')
        if table.get("policy", "order") not in tuple(POLICIES):
            self._fail(f"{key}.policy", f"it must be one of {', '.join(POLICIES)}")
        self._typed(f"{key}.fallback", table.get("fallback", True), bool)
        for name in table.keys() & COMMON_OPTIONS:
            table[name] = self._option(f"{key}.{name}", name, table[name])
        return EngineSpec(METASLOT, METASLOT, table, origin=f"{self._path}: {key}")

    def _option(self, key: str, name: str, value: object) -> object:
        """Check an option, and return it as a spec would give it."""
        if name in _LISTS:
            entries = value if isinstance(value, str) else self._typed(key, value, list)
            try:
                parse_list(name, entries)
            except (InvalidInput, TypeError) as error:
                self._fail(key, str(error))
            return value
        if name == "allow_weak":
            return self._typed(key, value, bool)
        if re.fullmatch(SECRET, name) or not isinstance(value, int | float):
            return self._typed(key, value, str)
        return str(value).lower()

    def _count_members(
        self, found: dict[str, EngineSpec], known: Collection[str], trail: list[str]
    ) -> int:
        """Check the metaslot at the end of `trail`, and return how many engines it would open."""
        entry, key = found.get(trail[-1]), f"metaslots.{trail[-1]}.engines"
        if not (entry and entry.kind == METASLOT):
            return 1
        if len(trail) > MAX_NESTING:
            self._fail(key, f"metaslots are nested more than {MAX_NESTING} deep")
        if count := self._sizes.get((trail[-1], len(trail)), 0):
            return count
        for spec in entry.options["engines"]:
            member = self._check_name(key, spec, known)
            if member in trail:
                self._fail(key, f"it contains itself: {' > '.join([*trail, member])}")
            count += self._count_members(found, known, [*trail, member])
            if count > _MAX_MEMBERS:
                self._fail(key, f"it comes to more than {_MAX_MEMBERS:,} engines")
        self._sizes[trail[-1], len(trail)] = count
        return count

    def _check_name(self, key: str, spec: object, known: Collection[str]) -> str:
        parsed = self._parse(key, spec)
        name, options = parsed.name, parsed.options
        if name not in known:
            self._fail(key, f"there is no engine named {name}{_suggestion(name, known)}")
        if options or name == METASLOT:
            self._fail(key, f"it takes names only; give {name} with its options a table of its own")
        return name

    def _parse(self, key: str, spec: object) -> EngineSpec:
        text = self._typed(key, spec, str)
        try:
            return specs.parse(text)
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


def _suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f"; did you mean {close[0]}?" if close else f"; there are {', '.join(known)}"
