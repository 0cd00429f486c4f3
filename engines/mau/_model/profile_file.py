"""Profiles as TOML, with constants under [documented], [fitted] and [assumed].

Format 2 added `measured`.
"""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import read_text

from .profile import ORIGINS, Profile
from .work import Work

FORMAT = 2
BUILT_IN = ("t1", "t2", "bcm5820", "sca4000")

_MAX_NAME_CHARACTERS = 200
_MAX_BYTES = 1 << 16
_MAX_DOTS_IN_A_LINE = 200  # tomllib takes quadratic time and memory over a long dotted key.
_KEYS = ("format", "name", "base", "measured", *ORIGINS)


def load(device: str) -> Profile:
    """Load a built-in device's profile, or else the file of that name."""
    if device in BUILT_IN:
        path = built_in_file(device)
    else:
        path = Path(os.path.expanduser(device))  # noqa: PTH111
        if not (path.suffix or path.parent.name or path.is_file()):
            raise cf.InvalidInput(
                f"there is no device {device!r}; use {', '.join(BUILT_IN)} or a profile's path"
            )
    # Only names and comments can be other than ASCII, so an unknown code page loses no figure.
    text = read_text(path, _MAX_BYTES, errors="replace")
    try:
        if any(line.count(".") > _MAX_DOTS_IN_A_LINE for line in text.split("\n")):
            raise ValueError(f"a line has more than {_MAX_DOTS_IN_A_LINE} dots")
        return _from_tables(tomllib.loads(text), path.stem)
    except RecursionError:
        raise cf.InvalidInput(f"the profile {path}: its values are nested too deeply") from None
    except ValueError as error:
        raise cf.InvalidInput(f"the profile {path}: {error}") from None


def built_in_file(device: str) -> Path:
    return Path(__file__).parents[1] / "profiles" / f"{device}.toml"


def as_name(text: str, default: str = "device") -> str:
    """Reduce text to one short line that is safe in a terminal and in messages."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return line[:_MAX_NAME_CHARACTERS] or default


def as_toml(profile: Profile) -> str:
    lines = [f"format = {FORMAT}", f"name = {json.dumps(profile.name, ensure_ascii=False)}"]
    lines += [f"measured = {json.dumps(list(map(str, profile.measured)))}"]
    for origin in ORIGINS:
        if names := profile.names_from(origin):
            lines += ["", f"[{origin}]"]
            lines += [f"{name} = {json.dumps(getattr(profile, name))}" for name in names]
    return "\n".join(lines) + "\n"


def _from_tables(tables: dict[str, Any], default_name: str) -> Profile:
    version = tables.get("format")
    if type(version) is not int or version < 1:
        raise ValueError(f"it must begin with format = {FORMAT}")
    if version > FORMAT:
        raise ValueError(f"it is of format {version}, and this release reads {FORMAT}; upgrade")
    if unknown := [key for key in tables if key not in _KEYS]:
        raise ValueError(
            f"{unknown[0]!r} is not one of {', '.join(_KEYS)}; a constant goes under one of the"
            " last three, to say where it came from"
        )
    name = tables.get("name") or default_name
    if not isinstance(name, str):
        raise ValueError("name must be text, in quotes")
    measured = tables.get("measured", [])
    if not (isinstance(measured, list) and all(isinstance(each, str) for each in measured)):
        raise ValueError('measured must be a list, such as ["rsa2048 sign"]')
    profile = Profile(name=as_name(name), measured=tuple(map(Work.parse, measured)))
    if "base" in tables:
        if tables["base"] not in BUILT_IN:
            raise ValueError(f"base must be one of {', '.join(BUILT_IN)}")
        # The base's constants describe another device, so here they are only assumed.
        base = load(tables["base"])
        profile = profile.with_constants(
            "assumed", {key: getattr(base, key) for key in base.origins}
        )
    stated: set[str] = set()
    for origin in ORIGINS:
        constants = tables.get(origin, {})
        if not isinstance(constants, dict):
            raise ValueError(f"{origin} must be a table, headed [{origin}]")
        if twice := sorted(stated & constants.keys()):
            raise ValueError(f"{twice[0]} is stated twice")
        stated |= constants.keys()
        profile = profile.with_constants(origin, constants)
    return profile
