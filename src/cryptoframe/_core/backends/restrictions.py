"""What an engine was opened to refuse: weak requests, and its allow and deny lists."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..._algorithms import FAMILIES, family_of, spec_named
from ..._algorithms.base import HASHES, KeySpec, Mechanism, hash_of
from ..._errors import InvalidInput, Unsupported
from ...provider import Request
from ..operations import CREATION

Words = frozenset[str]
"""Words that must all be true of a request."""


@dataclass(frozen=True)
class Restrictions:
    allow_weak: bool = False
    allowed: tuple[Words, ...] | None = None
    denied: tuple[Words, ...] = ()

    def check(self, request: Request) -> None:
        if request.key is None:  # A small key that is already on a token may be used.
            self.check_key_strength(request.spec)
        if request.mechanism:
            self._refuse_weakness(request.mechanism._weakness(request.operation))
        self.check_lists(request)

    def check_key_strength(self, spec: KeySpec) -> None:
        self._refuse_weakness(family_of(spec).weakness(spec))

    def check_lists(self, request: Request) -> None:
        if self.allowed is None and not self.denied:
            return
        spec, operation = request.spec, request.operation
        if operation not in CREATION:
            self.check_words(*_words(spec, operation, request.mechanism))
            return
        # A key may be made if there is anything that it is allowed to do. An EC or AES key serves
        # several algorithms, so denying one of those does not deny making the key.
        names = _algorithm_names(spec)
        certain = {operation, family_of(spec).name, *(names if len(names) == 1 else ())}
        possible = {word for use in _uses(spec) for word in _words(spec, *use)}
        self._check(certain, {*CREATION, *possible})

    def check_words(self, *words: str) -> None:
        self._check({*words}, {*words})

    def _refuse_weakness(self, weakness: str | None) -> None:
        if weakness and not self.allow_weak:
            hint = "it needs an engine opened with allow_weak=True"
            raise Unsupported(weakness, hint=hint, needs="allow_weak")

    def _check(self, certain: set[str], possible: set[str]) -> None:
        for entry in self.denied:
            if entry <= certain:
                raise Unsupported(f"deny_mechanisms lists {' '.join(sorted(entry))}")
        if self.allowed is not None and not any(entry <= possible for entry in self.allowed):
            raise Unsupported("allow_mechanisms does not list it")


def parse_list(option: str, value: object) -> tuple[Words, ...]:
    """Parse text with commas, or a list of text, mechanisms and their classes."""
    items = value.strip().rstrip(",").split(",") if isinstance(value, str) else value
    if not isinstance(items, Iterable):
        raise TypeError(f"{option} must be text or a list, not {type(value).__name__}")
    return tuple(_parse_entry(option, item) for item in items)


def _parse_entry(option: str, item: object) -> Words:
    if isinstance(item, Mechanism):
        item = " ".join(_mechanism_words(item))
    elif isinstance(item, type):
        item = FAMILIES[item].name if item in FAMILIES else item.__name__
    elif not isinstance(item, str):
        raise TypeError(f"{option} takes names and mechanisms, not {type(item).__name__}")
    entry = frozenset(item.lower().replace("+", " ").split())
    if not entry:
        raise InvalidInput(f"{option} has an empty entry")
    categories = _categories()
    known = set[str]().union(*categories)
    for word in sorted(entry - known):
        if not _is_algorithm(word):
            raise InvalidInput(
                f"{option}: {word!r} is unknown",
                hint="use an algorithm such as rsa2048 or aes-256-gcm, or "
                + ", ".join(sorted(known)),
            )
    if any(len(entry & category) > 1 for category in (*categories, entry - known)):
        raise InvalidInput(
            f"{option}: the words of {item!r} cannot be in one entry",
            hint="list them apart, with commas",
        )
    return entry


def _categories() -> tuple[set[str], ...]:
    """Return the groups of words. At most one word of each group is true of any request."""
    uses = [(name, f.mechanism_types(name)) for f in FAMILIES.values() for name in f.operations]
    return (
        {family.name for family in FAMILIES.values()},
        {*CREATION, *(operation for operation, _ in uses), "digest", "random"},
        {mechanism.__name__.lower() for _, choices in uses for mechanism in choices},
        {*HASHES},
    )


def _is_algorithm(word: str) -> bool:
    with suppress(InvalidInput):
        return word in _algorithm_names(spec_named(word))
    return False


def _uses(spec: KeySpec) -> Iterator[tuple[str, Mechanism | None]]:
    family = family_of(spec)
    for operation in family.operations:
        optional = (kind() for kind in family.optional_mechanisms.get(operation, ()))
        for mechanism in (*family.mechanisms(spec, operation), *optional):
            yield operation, mechanism


def _algorithm_names(spec: KeySpec) -> set[str]:
    return {family_of(spec).algorithm(spec, *use) for use in _uses(spec)}


def _words(spec: KeySpec, operation: str, mechanism: Mechanism | None) -> set[str]:
    family = family_of(spec)
    algorithm = family.algorithm(spec, operation, mechanism)
    return {operation, family.name, algorithm, *_mechanism_words(mechanism)}


def _mechanism_words(mechanism: Mechanism | None) -> list[str]:
    words = (type(mechanism).__name__.lower(), hash_of(mechanism)) if mechanism else ()
    return [word for word in words if word]
