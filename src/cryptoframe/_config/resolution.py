"""From a spec, or a name in the configuration file, to the kind of engine and all its options."""

import os
from dataclasses import replace
from typing import Any

from .._errors import InvalidInput
from .._util.arguments import of_type
from . import file, registry, specs
from .specs import CALLBACKS, METASLOT, EngineSpec, as_flag

_WAYS_TO_GIVE_A_SECRET = {"pin", "pin_value", "pin_source"}, {"password", "password_source"}


def resolve(text: str | None, keywords: dict[str, Any]) -> EngineSpec:
    """Combine a spec with the configuration file. The spec and the keywords override the file."""
    spec = specs.parse(_default_spec() if text is None else of_type(text, str, "spec"))
    name, written = spec.name, spec.options
    for key in sorted(written.keys() & keywords.keys()):
        if key != "allow_weak":
            raise InvalidInput(f"{name}: {key} is given both in the spec and as a keyword")
        if as_flag(key, written[key]) != as_flag(key, keywords[key]):
            raise InvalidInput(f"{name}: the spec and the keyword disagree about allow_weak")
    for key in written.keys() & CALLBACKS:
        raise InvalidInput(f"{name}: {key} is a function, so it cannot be in a spec")
    given = written | keywords
    if name == METASLOT or registry.is_installed(name):
        return replace(spec, options=given)

    config = file.load()
    if not (entry := config.entries.get(name)):
        known = ", ".join([*registry.names(), *config.entries])
        raise InvalidInput(f"there is no engine named {name}; there are {known}")
    # A secret that the caller gives replaces the file's, in whichever way either is given.
    replaced = {key for ways in _WAYS_TO_GIVE_A_SECRET if given.keys() & ways for key in ways}
    kept = {key: value for key, value in config.options_of(entry).items() if key not in replaced}
    return replace(
        entry,
        name=name,
        options=kept | given,
        redacted=spec.redacted | entry.redacted,
        names_in_values=spec.names_in_values | entry.names_in_values,
    )


def _default_spec() -> str:
    spec = os.environ.get("CRYPTOFRAME_ENGINE")
    if spec is None:
        return file.load().default or "software"
    # An empty value is usually a failed substitution, and must not turn an HSM into software.
    if not spec.strip():
        raise InvalidInput(
            "CRYPTOFRAME_ENGINE is set but empty", hint="name an engine, or unset it"
        )
    return spec
