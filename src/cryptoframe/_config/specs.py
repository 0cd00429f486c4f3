"""The grammar of a spec, which is RFC 7512's, and fitting its options to an engine's factory."""

import difflib
import inspect
import logging
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any
from urllib.parse import unquote

from .._errors import InvalidInput
from .._util.arguments import of_type

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
SECRET = r"(pin|pin[-_]value|password)"
COMMON_OPTIONS = ("allow_weak", "allow_mechanisms", "deny_mechanisms", "call_timeout")
"""Every engine has these, and the framework enforces them."""
CALLBACKS = ("ask_secret", "on_event")
"""The options that only a program can give."""
METASLOT = "metaslot"
MAX_NESTING = 16
"""How deep metaslots may be inside one another, in a spec or the configuration file."""

_URI_SCHEME = "pkcs11"
_MAX_SPEC_CHARACTERS = 1 << 16
_MISPLACED_SECRET = re.compile(
    r"(^|[^\w-])(pin|pass|pwd|secret)[\w-]{0,20}\s*=|password=|pin[-_]value(=|%3D)", re.IGNORECASE
)
_MISPLACED_OPTION = re.compile(r"[,;?&\s]([\w-]+)=")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_GRAMMAR = (
    "Options are joined by ; before the ? and by & after it; inside a value, write ; ? & = and %"
    " as %3B %3F %26 %3D and %25"
)
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

log = logging.getLogger("cryptoframe")


@dataclass(frozen=True, repr=False)
class EngineSpec:
    """A parsed spec. No error quotes one of its values, since any may be a misplaced PIN."""

    kind: str
    """The engine's registered name, or "metaslot"."""
    name: str
    """What the user called the engine, which may be a name from the configuration file."""
    options: dict[str, Any]
    redacted: frozenset[str] = frozenset()
    """Option names that follow a PIN, and so may be the rest of one that has a separator in it."""
    ignorable: frozenset[str] = frozenset()
    """A PKCS#11 URI's query attributes. An unknown one is meant for another program."""
    names_in_values: frozenset[str] = frozenset()
    """What looks like the name of an option, inside the value of another."""
    origin: str | None = None
    """The place in the configuration file, for errors."""


def parse(text: str) -> EngineSpec:
    name, _, rest = text.removeprefix("\ufeff").strip().partition(":")
    if not NAME.fullmatch(name):
        raise InvalidInput("an engine's spec is written name or name:key=value;key=value")
    if len(text) > _MAX_SPEC_CHARACTERS:
        raise InvalidInput(f"the spec is over the limit of {_MAX_SPEC_CHARACTERS:,} characters")
    if text.count(METASLOT + ":") > MAX_NESTING:
        raise InvalidInput(f"the spec's metaslots are nested more than {MAX_NESTING} deep")
    if is_uri := name.lower() == _URI_SCHEME:  # RFC 7512's names are not case-sensitive
        name = _URI_SCHEME
    path, _, query = rest.partition("?")
    path_parts, query_parts = ([*filter(str.strip, x)] for x in (path.split(";"), query.split("&")))
    options: dict[str, Any] = {}
    inner_names: set[str] = set()
    for position, part in enumerate([*path_parts, *query_parts], 1):
        key, equals, value = part.partition("=")
        key = _option_name(key.lower() if is_uri else key)
        hides_secret = _MISPLACED_SECRET.search(value) and not _is_free_text(key, value)
        has_bad_escape = is_uri and _BAD_ESCAPE.search(value)
        if not (equals and NAME.fullmatch(key)) or hides_secret or has_bad_escape:
            raise InvalidInput(
                f"{name}: option {position} of the spec is not key=value. {_GRAMMAR}"
            )
        if key in options:
            shown = "an option" if key in _after_secret(options) else key
            raise InvalidInput(f"{name}: the spec gives {shown} twice")
        options[key] = unquote(value, errors="surrogateescape")
        inner_names.update(_option_name(each.lower()) for each in _MISPLACED_OPTION.findall(value))
    ignorable = list(options)[len(path_parts) :] if is_uri else []
    redacted = _after_secret(options)
    return EngineSpec(name, name, options, redacted, frozenset(ignorable), frozenset(inner_names))


def factory_arguments(
    spec: EngineSpec, factory: Callable[..., Any], options: dict[str, Any]
) -> dict[str, Any]:
    """Refuse unknown options, and give text the type of each parameter's default."""
    parameters = inspect.signature(factory).parameters
    known = [*(each for each in parameters if each not in CALLBACKS), *COMMON_OPTIONS]
    if spec.names_in_values.intersection(known):
        raise InvalidInput(f"{spec.kind}: one option is inside the value of another. {_GRAMMAR}")
    fitted = dict(options)
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in [key for key in options if key not in parameters]:
            _require_ignorable(spec, key, known)
            del fitted[key]
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in options:
                raise InvalidInput(f"{spec.kind} needs the option {key}")
    for key in fitted.keys() & parameters.keys():
        kind = type(parameters[key].default)
        if kind is bool:
            fitted[key] = as_flag(key, options[key])
        elif kind in (int, float) and isinstance(options[key], str):
            try:
                fitted[key] = kind(options[key])
            except ValueError:
                number = "a whole number" if kind is int else "a number"
                raise InvalidInput(f"{spec.kind}: {key} must be {number}") from None
    return fitted


def as_flag(key: str, value: object) -> bool:
    if not isinstance(value, str):
        return of_type(value, bool, key)
    if value.lower() not in _FLAGS:
        raise InvalidInput(f"{key} must be true or false")
    return _FLAGS[value.lower()]


def _require_ignorable(spec: EngineSpec, key: str, known: Collection[str]) -> None:
    is_vendors = key in spec.ignorable and not difflib.get_close_matches(key, known, cutoff=0.75)
    if key in spec.redacted and not (is_vendors and key.startswith("x_")):
        raise InvalidInput(f"{spec.kind}: an unknown option follows the PIN. {_GRAMMAR}")
    if not is_vendors:
        raise InvalidInput(f"{spec.kind} has no option {key}; its options are {', '.join(known)}")
    if key not in spec.redacted:
        log.info("the URI's query attribute %s is not ours, and is ignored", key)


def _is_free_text(key: str, value: str) -> bool:
    """Return whether this is NSS's parameter string, with settings like `passwordRequired=`."""
    return key == "init_args" and not re.search(rf"[,;?&\s]{SECRET}=", value, re.IGNORECASE)


def _option_name(written: str) -> str:
    return written.strip().replace("-", "_")


def _after_secret(options: dict[str, Any]) -> frozenset[str]:
    return frozenset(list(dropwhile(lambda key: not re.fullmatch(SECRET, key), options))[1:])
