"""Copies of a key that metaslots have put on other engines. They go when the key does."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._errors import Error

if TYPE_CHECKING:
    from ._engine import Engine
    from ._keys import Key
    from .provider import ProviderKey


@dataclass(repr=False)
class Loans:
    material: Any = None
    """If a metaslot imported the key, and so need not ask its engine for it."""
    copies: dict[tuple[Engine, str], Key] = field(default_factory=dict)


def loans_of(key: ProviderKey) -> Loans:
    loans: Loans = vars(key).setdefault("_cryptoframe_loans", Loans())
    return loans


def bury(key: ProviderKey, obituary: str) -> None:
    """Through `vars`, since an engine's keys may be frozen."""
    vars(key)["_cryptoframe_obituary"] = obituary
    for copy in list(vars(key).pop("_cryptoframe_loans", Loans()).copies.values()):
        with suppress(Error):
            copy.destroy()
        bury(copy._key, obituary)
