"""A device's constants, with their allowed values and where each came from."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import cryptoframe as cf

from .work import Work

ORIGINS = ("documented", "fitted", "assumed")
MAX_CALLERS = 4096

_MAX_CYCLES = 1e12
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _number(default: float, least: float = 0, most: float = _MAX_CYCLES) -> Any:
    return field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The fields after `origins` are the constants of docs/engines/mau-profiles.md."""

    name: str
    measured: tuple[Work, ...] = ()
    """The work that was measured on this very device. The rest is extrapolated."""
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For each constant that was stated, one of `ORIGINS`, or "overridden"."""

    clock_mhz: float = _number(1000.0, 0.001, 1e6)
    units: int = _number(1, 1, 1024)
    queue_length: int = _number(MAX_CALLERS, 0, 1 << 20)
    unit_sharing: float = _number(0.0, 0, 100)
    round_trip_cycles: float = _number(0.0)

    host_clock_mhz: float = _number(0.0, 0, 1e6)
    host_cores: int = _number(0, 0, 1024)
    threads_per_core: int = _number(1, 1, 1024)
    core_sharing: float = _number(0.0, 0, 100)
    placement: str = field(default="floating", metadata={"choices": ("floating", "bound")})
    polls: bool = False

    max_rsa_bits: int = _number(0, 0, 16384)
    max_dsa_bits: int = _number(0, 0, 16384)
    max_dh_bits: int = _number(0, 0, 16384)
    max_ec_bits: int = _number(0, 0, 16384)
    aes_modes: tuple[str, ...] = field(default=(), metadata={"choices": ("cbc", "ctr", "gcm")})

    crt: bool = True
    word_bits: int = _number(64, 1, 16384)
    multiplier_bits: int = _number(16384, 1, 16384)
    product_cycles: float = _number(0.0)
    word_cycles: float = _number(0.0)
    setup_cycles: float = _number(0.0)
    call_cycles: float = _number(0.0)
    operand_cycles: float = _number(0.0)

    round_cycles: float = _number(0.0)
    key_cycles: float = _number(0.0)
    cipher_call_cycles: float = _number(0.0)
    init_cycles: float = _number(0.0)
    ghash_cycles: float = _number(0.0)

    @property
    def on_chip(self) -> bool:
        """Whether each core has its own unit, rather than all sharing those of a card."""
        return not self.host_cores

    @property
    def cores(self) -> int:
        return self.host_cores or self.units

    @property
    def hardware_threads(self) -> int:
        return self.cores * self.threads_per_core

    def names_from(self, origin: str) -> list[str]:
        return [name for name, each in self.origins.items() if each == origin]

    def with_constants(self, origin: str, constants: Mapping[str, object]) -> Self:
        """Return a copy with these constants, checked. Text is parsed as in an engine's spec."""
        checked = {name: _checked(name, value) for name, value in constants.items()}
        return replace(self, origins={**self.origins, **dict.fromkeys(checked, origin)}, **checked)


CONSTANTS = {each.name: each for each in fields(Profile)[3:]}


def as_text(value: object) -> str:
    """Format a constant as it is written in an engine's spec."""
    if isinstance(value, tuple):
        return ",".join(value)
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()


def _checked(name: str, value: Any) -> Any:
    if name not in CONSTANTS:
        raise cf.InvalidInput(f"there is no constant {name!r}; there are {', '.join(CONSTANTS)}")
    kind: Any = type(CONSTANTS[name].default)
    rules = CONSTANTS[name].metadata
    if kind is bool:
        flag = _FLAGS.get(value.strip().lower()) if isinstance(value, str) else value
        if isinstance(flag, bool):
            return flag
        wanted = "true or false"
    elif kind is str:
        if value in rules["choices"]:
            return value
        wanted = " or ".join(rules["choices"])
    elif kind is tuple:
        items = value.replace(",", " ").split() if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(each in rules["choices"] for each in items):
            return tuple(dict.fromkeys(items))
        wanted = f"a list from {', '.join(rules['choices'])}"
    else:
        least, most = rules["range"]
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value)
            if least <= number <= most and kind(number) == number and not isinstance(value, bool):
                return kind(number)
        wanted = f"a {'whole ' * (kind is int)}number from {least:g} to {most:,.0f}"
    raise cf.InvalidInput(f"{name} must be {wanted}, not {value!r:.40}")
