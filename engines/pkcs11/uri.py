"""Which module, token and key an RFC 7512 URI means."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import cryptoframe as cf
from pkcs11 import ObjectClass, TokenFlag

from .._common import modules
from .cryptoki import Cryptoki, TokenInfo

Location = str | os.PathLike[str]

OBJECT_TYPES = {
    "private": ObjectClass.PRIVATE_KEY,
    "public": ObjectClass.PUBLIC_KEY,
    "secret-key": ObjectClass.SECRET_KEY,
    "cert": ObjectClass.CERTIFICATE,
    "data": ObjectClass.DATA,
}
_MODULE_OPTIONS = "module", "module-path", "module-name", "init-args", "server-address"
_TOKEN_ATTRIBUTES = (
    *("token", "serial", "model", "manufacturer"),
    *("slot-id", "slot-description", "slot-manufacturer"),
    *("library-description", "library-manufacturer", "library-version"),
)


@dataclass(frozen=True)
class TokenIdentity:
    """The attributes by which a token is recognised when it comes back, perhaps in another slot."""

    label: str
    serial: str
    model: str
    manufacturer: str
    slot: int | None = None
    """Set only to tell apart tokens that are alike in all else."""

    @property
    def uri(self) -> str:
        parts = {"token": self.label, "serial": self.serial, "slot-id": self.slot}
        given = {name: str(value) for name, value in parts.items() if value not in ("", None)}
        return "pkcs11:" + ";".join(f"{name}={_quoted(given[name])}" for name in given)

    def object_uri(self, object_class: int, label: str, id: bytes) -> str:
        parts = [f"id={''.join(f'%{byte:02X}' for byte in id)}"] if id else []
        parts += [f"object={_quoted(label)}"] if label else []
        parts += [f"type={name}" for name, each in OBJECT_TYPES.items() if each == object_class]
        return ";".join([self.uri, *parts]).replace(":;", ":", 1)


@dataclass(frozen=True)
class Address:
    """A module, and the attributes that choose one of its tokens."""

    path: Path
    server: str | None
    init_args: bytes | None
    wanted: dict[str, str]

    @staticmethod
    def of(options: Mapping[str, object]) -> "Address":
        """Parse the engine's options. Errors quote no value, since one might contain a PIN."""
        given = {name.replace("_", "-"): each for name, each in options.items()}
        names = *_TOKEN_ATTRIBUTES, *_MODULE_OPTIONS
        text = {name: str(given[name]) for name in names if given.get(name) is not None}
        for option, value in text.items():
            if re.search("pin[-_]value", value, re.IGNORECASE):
                raise cf.InvalidInput(f"{option} has pin-value inside it", hint="put & before that")
        server = text.get("server-address")
        if server is not None and not re.fullmatch(r"unix:path=/[^\0]+", server):
            # p11-kit would also take a command to run.
            raise cf.InvalidInput("server-address is written unix:path=/ABSOLUTE/PATH")
        wanted = {name: text[name] for name in _TOKEN_ATTRIBUTES if name in text}
        if (slot := wanted.get("slot-id")) is not None:
            if not re.fullmatch(r"[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}", slot):
                raise cf.InvalidInput("slot-id must be a number")
            wanted["slot-id"] = str(int(slot, 16 if "x" in slot.lower() else 10))
        if (version := wanted.get("library-version")) is not None:
            if not (parts := re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,3}))?", version)):
                raise cf.InvalidInput("library-version is written MAJOR or MAJOR.MINOR")
            wanted["library-version"] = f"{int(parts[1])}.{int(parts[2] or 0)}"
        path, name = text.get("module-path"), text.get("module-name")
        if (module := text.get("module")) is not None:
            if path is not None or name is not None:
                raise cf.InvalidInput("give module, or module-path and module-name, not both")
            is_path = not isinstance(options["module"], str) or "/" in module
            path, name = (module, None) if is_path or os.path.isfile(module) else (None, module)  # noqa: PTH113
        elif server and path is None and name is None:
            name = "p11-kit-client"
        init_args = os.fsencode(text["init-args"]) if "init-args" in text else None
        return Address(_module_path(path, name), server, init_args, wanted)

    def matching(self, cryptoki: Cryptoki, *, initialised: bool) -> dict[TokenIdentity, TokenInfo]:
        return {
            identity: info
            for identity, info in tokens_present(cryptoki, initialised=initialised).items()
            if self.wanted.items() <= token_attributes(cryptoki, info).items()
        }

    def choose(self, cryptoki: Cryptoki) -> tuple[TokenIdentity, TokenInfo]:
        """Return the one initialised token that has every wanted attribute."""
        matching = self.matching(cryptoki, initialised=True)
        if len(matching) == 1:
            return matching.popitem()
        if matching:
            uris = ", ".join(each.uri for each in matching)
            raise cf.InvalidInput(f"{len(matching)} tokens match; name one of {uris}")
        asked = ";".join(f"{key}={value}" for key, value in self.wanted.items()) or "anything"
        there = ", ".join(each.uri for each in tokens_present(cryptoki)) or "no initialised token"
        raise cf.EngineUnavailable(f"no token matches {asked}; the module has {there}")

    def spec(self, token: TokenIdentity) -> str:
        """Return a spec for one of the module's tokens, which lacks only its PIN."""
        query = {"module-path": os.fsencode(self.path), "init-args": self.init_args}
        query["server-address"] = os.fsencode(self.server or "")
        return f"{token.uri}?" + "&".join(f"{k}={quote(v)}" for k, v in query.items() if v)


def object_class_named(type: str | None) -> ObjectClass | None:
    """Return the class of object that a URI's `type` means."""
    if type is not None and str(type).lower() not in OBJECT_TYPES:
        raise cf.InvalidInput(f"type must be one of {', '.join(OBJECT_TYPES)}")
    return OBJECT_TYPES.get(str(type).lower())


def tokens_present(cryptoki: Cryptoki, initialised: bool = True) -> dict[TokenIdentity, TokenInfo]:
    found = [
        (TokenIdentity(info.label, info.serial, info.model, info.manufacturer), info)
        for info in cryptoki.tokens()
        if bool(info.flags & TokenFlag.TOKEN_INITIALIZED) == initialised
    ]
    identities = [identity for identity, _ in found]
    return {
        replace(identity, slot=info.slot) if identities.count(identity) > 1 else identity: info
        for identity, info in found
    }


def token_attributes(cryptoki: Cryptoki, info: TokenInfo) -> dict[str, str]:
    library = cryptoki.library
    values = (
        *(info.label, info.serial, info.model, info.manufacturer),
        *(str(info.slot), info.slot_description, info.slot_manufacturer),
        *(library.description, library.manufacturer, library.version),
    )
    return dict(zip(_TOKEN_ATTRIBUTES, values, strict=True))


def absolute(path: Location, option: str) -> Path:
    """Make a path absolute, since a server may change directory before it reads the file again."""
    if "\0" in os.fspath(path):
        raise cf.InvalidInput(f"{option} is not a valid path: it has a NUL in it")
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _module_path(path: str | None, name: str | None) -> Path:
    """Find the module's file. `path` is that file, or a folder in which to look for `name`."""
    if path is not None:
        location = absolute(path, "module-path")
        if location.is_file():
            return location
        if name is None or not location.is_dir():
            raise cf.EngineUnavailable(f"there is no module at {location}{_hint(location.name)}")
        directories = [location]
    elif name is not None:
        directories = modules.module_directories()
    else:
        raise cf.InvalidInput(
            "no token is configured. Name its module, its label and its PIN, as in"
            ' "pkcs11:token=LABEL?module-path=/path/to/module.so&pin-source=PIN_FILE"'
            " (or module-name=softhsm2), or with the keywords module=, token= and pin="
        )
    if found := modules.find_module(name, directories):
        return found
    raise cf.EngineUnavailable(f"no module named {name} was found; give module-path{_hint(name)}")


def _hint(name: str) -> str:
    return f", or {modules.how_to_install_softhsm()}" if "softhsm" in name.lower() else ""


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")
