"""What an engine was opened to refuse: weak requests, and its lists of mechanisms."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from . import _rules
from ._algorithms.dh import DH
from ._algorithms.dsa import DSA
from ._algorithms.rsa import RSA
from ._algorithms.values import HASHES, KeySpec, Mechanism
from ._errors import InvalidInput, Unsupported
from .provider import Request

Entry = frozenset[str]
"""Words that must all be true of a request."""

_KINDS = {kind: kind.__name__.lower().removesuffix("key") for kind in _rules.USES}
_USES = [use for uses in _rules.USES.values() for use in uses.items()]
_CATEGORIES = (
    {*_KINDS.values()},
    {*_rules.CREATION, *(operation for operation, _ in _USES), "digest", "random"},
    {mechanism.__name__.lower() for _, choices in _USES for mechanism in choices},
    {*HASHES},
)
_WORDS = set[str]().union(*_CATEGORIES)
_ALGORITHM = re.compile(
    r"[rd]sa[1-9]\d{2,4}|ecd(sa|h)p(256|384|521)|ffdh(2048|3072|4096)"
    r"|aes-(128|192|256)-(gcm|cbc|ctr|wrap)"
)


@dataclass(frozen=True)
class Restrictions:
    allow_weak: bool = False
    allowed: tuple[Entry, ...] | None = None
    denied: tuple[Entry, ...] = ()

    def check(self, request: Request) -> None:
        if not self.allow_weak:
            _rules.check_strength(request)
        if self.allowed is None and not self.denied:
            return
        if request.operation in _rules.CREATION:
            # A key may be made if there is anything that it is allowed to do.
            self._check(_words(request), {*_rules.CREATION, *_possible_words(request.spec)})
        else:
            self.check_words(*_words(request))

    def check_words(self, *words: str) -> None:
        self._check({*words}, {*words})

    def _check(self, certain: set[str], possible: set[str]) -> None:
        for entry in self.denied:
            if entry <= certain:
                raise Unsupported(f"deny_mechanisms lists {' '.join(sorted(entry))}")
        if self.allowed is not None and not any(entry <= possible for entry in self.allowed):
            raise Unsupported("allow_mechanisms does not list it")


def entries(option: str, value: object) -> tuple[Entry, ...]:
    """From text with commas, or a list of text, mechanisms and their classes."""
    items = value.strip().rstrip(",").split(",") if isinstance(value, str) else value
    if not isinstance(items, Iterable):
        raise TypeError(f"{option} must be text or a list, not {type(value).__name__}")
    return tuple(_entry(option, item) for item in items)


def _entry(option: str, item: object) -> Entry:
    if isinstance(item, Mechanism):
        item = " ".join(_mechanism_words(item))
    elif isinstance(item, type):
        item = _KINDS.get(item, item.__name__)
    elif not isinstance(item, str):
        raise TypeError(f"{option} takes names and mechanisms, not {type(item).__name__}")
    words = item.lower().replace("+", " ").split()
    if not words:
        raise InvalidInput(f"{option} has an empty entry")
    for word in words:
        if word not in _WORDS and not _ALGORITHM.fullmatch(word):
            raise InvalidInput(
                f"{option}: {word!r} is unknown; use an algorithm such as rsa2048 or aes-256-gcm,"
                f" or {', '.join(sorted(_WORDS))}"
            )
    entry = frozenset(words)
    if any(len(entry & each) > 1 for each in (*_CATEGORIES, entry - _WORDS)):
        raise InvalidInput(f"{option}: nothing is both in {item!r}; list them apart, with commas")
    return entry


def _words(request: Request) -> set[str]:
    words = {request.operation, _KINDS[type(request.spec)], *_mechanism_words(request.mechanism)}
    # An EC or AES key serves several algorithms, so making one is none of them.
    if request.operation not in _rules.CREATION or isinstance(request.spec, RSA | DSA | DH):
        words.add(_rules.algorithm(request))
    return words


def _mechanism_words(mechanism: Mechanism | None) -> Iterator[str]:
    if mechanism is not None:
        yield type(mechanism).__name__.lower()
        if hash := getattr(mechanism, "hash", None):
            yield hash


def _possible_words(spec: KeySpec) -> Iterator[str]:
    for operation in _rules.USES[type(spec)]:
        request = _rules.request(operation, spec, None)
        for each in (request, *_rules.alternatives(request)):
            yield from _words(each)
