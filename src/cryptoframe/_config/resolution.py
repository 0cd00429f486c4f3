"""From a spec, or a name in the configuration file, to the kind of engine and all its options."""

import os
from dataclasses import dataclass, replace
from typing import Any

from .._errors import InvalidInput
from .._util.arguments import of_type
from . import file, registry, specs
from .specs import CALLBACKS, METASLOT, Spec, as_flag

_WAYS_TO_GIVE_A_SECRET = {"pin", "pin_value", "pin_source"}, {"password", "password_source"}


@dataclass(frozen=True, repr=False)
class ResolvedSpec:
    name: str
    """What the user called the engine."""
    spec: Spec
    options: dict[str, Any]
    origin: str | None = None
    """The place in the configuration file, for errors."""

    @property
    def kind(self) -> str:
        """The engine's registered name, or "metaslot"."""
        return self.spec.name


def resolve(text: str | None, keywords: dict[str, Any]) -> ResolvedSpec:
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
        return ResolvedSpec(name, spec, given)

    config = file.load()
    if not (entry := config.entries.get(name)):
        known = ", ".join([*registry.names(), *config.entries])
        raise InvalidInput(f"there is no engine named {name}; there are {known}")
    configured = entry.options()
    for alternatives in _WAYS_TO_GIVE_A_SECRET:
        if given.keys() & alternatives:
            configured = {
                key: value for key, value in configured.items() if key not in alternatives
            }
    merged = replace(
        entry.spec,
        redacted=spec.redacted | entry.spec.redacted,
        names_in_values=spec.names_in_values | entry.spec.names_in_values,
    )
    return ResolvedSpec(name, merged, configured | given, entry.origin)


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
