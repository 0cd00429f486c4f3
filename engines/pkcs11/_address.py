"""Which module and which token an RFC 7512 URI means."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cryptoframe as cf
import pkcs11
from pkcs11 import TokenFlag

from .._common import modules

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class TokenIdentity:
    """What stays the same when a token comes back, perhaps in another slot."""

    label: str
    serial: str
    model: str
    manufacturer: str
    slot: int | None = None
    """Set only to tell apart tokens that are alike in all else."""

    @property
    def uri(self) -> str:
        parts = {"token": self.label, "serial": self.serial, "slot-id": self.slot}
        return "pkcs11:" + ";".join(
            f"{key}={quote(str(value), safe='')}"
            for key, value in parts.items()
            if value not in ("", None)
        )


def module_path(module: Location | None, path: Location | None, name: str | None) -> Path:
    """`module` is a path or a name. `path` may be a folder in which to look for `name`."""
    if module is not None:
        if path is not None or name is not None:
            raise cf.InvalidInput("give module, or module-path and module-name, not both")
        is_path = not isinstance(module, str) or "/" in module or Path(module).is_file()
        path, name = (module, None) if is_path else (None, str(module))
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


def server(address: str | None) -> str | None:
    """p11-kit would also take a command to run."""
    if address is None:
        return None
    if not (isinstance(address, str) and re.fullmatch(r"unix:path=/[^\0]+", address)):
        raise cf.InvalidInput("server-address is written unix:path=/ABSOLUTE/PATH")
    return address


def absolute(path: Location, option: str) -> Path:
    """Settled now, since a server may change its directory before the file is read again."""
    if "\0" in os.fspath(path):
        raise cf.InvalidInput(f"{option} is no path: it has a NUL in it")
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def tokens_present(library: Any) -> dict[TokenIdentity, Any]:
    """The initialised tokens, with the binding's object for each. Call inside the module's gate."""
    found = []
    for slot in library.get_slots(token_present=True):
        try:
            device = slot.get_token()
        except (pkcs11.TokenNotPresent, pkcs11.TokenNotRecognised):
            continue
        if device.flags & TokenFlag.TOKEN_INITIALIZED:
            serial = device.serial.decode(errors="replace")
            fields = device.label, serial, device.model, device.manufacturer_id
            label, serial, model, manufacturer = map(_unpadded, fields)
            found.append((TokenIdentity(label, serial, model, manufacturer), device))
    identities = [identity for identity, _ in found]
    return {
        replace(each, slot=device.slot.slot_id) if identities.count(each) > 1 else each: device
        for each, device in found
    }


def choose(library: Any, wanted: dict[str, str]) -> TokenIdentity:
    """The one token that has every wanted attribute. Call inside the module's gate."""
    present = tokens_present(library)
    matching = [
        identity
        for identity, device in present.items()
        if wanted.items() <= _attributes(library, identity, device.slot).items()
    ]
    if len(matching) == 1:
        return matching[0]
    if matching:
        uris = ", ".join(each.uri for each in matching)
        raise cf.InvalidInput(f"{len(matching)} tokens match; name one of {uris}")
    asked = ";".join(f"{key}={value}" for key, value in wanted.items()) or "anything"
    there = ", ".join(each.uri for each in present) or "no initialised token"
    raise cf.EngineUnavailable(f"no token matches {asked}; the module has {there}")


def canonical(wanted: dict[str, str | int | None]) -> dict[str, str]:
    """The given attributes as `choose` compares them."""
    given = {key: str(value) for key, value in wanted.items() if value is not None}
    if "slot-id" in given:
        try:
            text = given["slot-id"]
            given["slot-id"] = str(int(text, 16 if text.lower().startswith("0x") else 10))
        except ValueError:
            raise cf.InvalidInput(f"slot-id must be a number, not {text!r}") from None
    if "." not in given.get("library-version", "."):
        given["library-version"] += ".0"
    return given


def _attributes(library: Any, identity: TokenIdentity, slot: Any) -> dict[str, str]:
    return {
        "token": identity.label,
        "serial": identity.serial,
        "model": identity.model,
        "manufacturer": identity.manufacturer,
        "slot-id": str(slot.slot_id),
        "slot-description": _unpadded(slot.slot_description),
        "slot-manufacturer": _unpadded(slot.manufacturer_id),
        "library-description": _unpadded(library.library_description),
        "library-manufacturer": _unpadded(library.manufacturer_id),
        "library-version": "{}.{}".format(*library.library_version),
    }


def _unpadded(text: str) -> str:
    """The standard pads with spaces; some tokens use NULs, or both."""
    return text.rstrip(" \0")


def _hint(name: str) -> str:
    return f", or {modules.how_to_install_softhsm()}" if "softhsm" in name.lower() else ""
