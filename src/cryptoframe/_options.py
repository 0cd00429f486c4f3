"""An engine's options: the grammar of a spec, and fitting them to a factory."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from itertools import dropwhile
from typing import Any
from urllib.parse import unquote

from ._errors import InvalidInput
from ._util.arguments import of_type

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
SECRET = r"(pin|pin[-_]value|password)"
_MISPLACED_SECRET = re.compile(rf"[;?&\s]{SECRET}=", re.IGNORECASE)
_GRAMMAR = (
    "Options are joined by ; before the ? and by & after it; inside a value, write ; ? & and %"
    " as %3B %3F %26 and %25"
)
COMMON = ("allow_weak", "allow_mechanisms", "deny_mechanisms")
"""Every engine has these, and the framework enforces them."""
ASK = "ask_secret"
METASLOT = "metaslot"
POLICIES = ("order", "balance", "fastest")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse(spec: str) -> tuple[str, dict[str, Any]]:
    """Split a spec by the grammar of RFC 7512. No value is quoted in an error: it may be a PIN."""
    name, _, rest = spec.removeprefix("\ufeff").strip().partition(":")
    if not NAME.fullmatch(name):
        raise InvalidInput("an engine's spec is written name or name:key=value;key=value")
    path, _, query = rest.partition("?")
    options: dict[str, Any] = {}
    for position, part in enumerate(filter(str.strip, [*path.split(";"), *query.split("&")]), 1):
        key, equals, value = part.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or not NAME.fullmatch(key) or _MISPLACED_SECRET.search(value):
            raise InvalidInput(
                f"{name}: option {position} of the spec is not key=value. {_GRAMMAR}"
            )
        if key in options:
            shown = "an option" if key in maybe_secret(options) else key
            raise InvalidInput(f"{name}: the spec gives {shown} twice")
        options[key] = unquote(value, errors="surrogateescape")
    return name, options


def maybe_secret(written: dict[str, Any]) -> list[str]:
    """The names that follow a PIN, and so may be the rest of one that has a separator in it."""
    return list(dropwhile(lambda key: not re.fullmatch(SECRET, key), written))[1:]


def fit(
    name: str, factory: Callable[..., Any], options: dict[str, Any], unquotable: list[str]
) -> dict[str, Any]:
    """Refuse unknown options, and give text the type of the parameter's default."""
    parameters = inspect.signature(factory).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        if unknown := [key for key in options if key not in parameters]:
            known = ", ".join([*(each for each in parameters if each != ASK), *COMMON])
            if unknown[0] in unquotable:
                raise InvalidInput(f"{name}: an unknown option follows the PIN. {_GRAMMAR}")
            raise InvalidInput(f"{name} has no option {unknown[0]}; its options are {known}")
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in options:
                raise InvalidInput(f"{name} needs the option {key}")
    fitted = dict(options)
    for key in options.keys() & parameters.keys():
        kind = type(parameters[key].default)
        if kind is bool:
            fitted[key] = flag(key, options[key])
        elif kind in (int, float) and isinstance(options[key], str):
            try:
                fitted[key] = kind(options[key])
            except ValueError:
                number = "a whole number" if kind is int else "a number"
                raise InvalidInput(f"{name}: {key} must be {number}") from None
    return fitted


def flag(key: str, value: object) -> bool:
    if not isinstance(value, str):
        return of_type(value, bool, key)
    if value.lower() not in _FLAGS:
        raise InvalidInput(f"{key} must be true or false")
    return _FLAGS[value.lower()]
