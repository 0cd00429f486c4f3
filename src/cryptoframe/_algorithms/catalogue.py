"""Questions about all the families at once."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from .._errors import InvalidInput, Unsupported
from .base import KeySpec, Mechanism
from .family import FAMILIES, family_of

# The names that X9.62, SEC 2 and SSH give to the NIST curves.
_OTHER_CURVE_NAMES = {"prime256v1": "p256"} | {
    name: f"p{bits}" for bits in (256, 384, 521) for name in (f"secp{bits}r1", f"nistp{bits}")
}


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """One algorithm in one key size, as `algorithms()` lists it."""

    name: str
    """The name in `Engine.stats`, such as rsa2048, ecdhp256 or aes-128-gcm."""
    group: str
    """The name for it and its relatives: rsa, ecdh, aes."""
    spec: KeySpec
    key_type: str
    """The command's name for the spec: rsa2048, p256, aes128."""
    secret: bool
    weak: bool
    """Whether making a key of the spec needs `allow_weak`."""
    operations: tuple[str, ...]

    def mechanisms(self, operation: str) -> tuple[Mechanism | None, ...]:
        """Return an example of each mechanism, the default first. Their IVs are all zeros."""
        family = family_of(self.spec)
        return tuple(
            mechanism
            for mechanism in family.mechanisms(self.spec, operation)
            if family.algorithm(self.spec, operation, mechanism) == self.name
        )


@cache  # every family has registered once `cryptoframe` is imported
def algorithms() -> tuple[Algorithm, ...]:
    """Return every algorithm that the library knows, in the usual key sizes."""
    operations: dict[tuple[KeySpec, str], dict[str, None]] = {}
    for family in FAMILIES.values():
        for spec in family.usual_specs:
            for operation in family.operations:
                for mechanism in family.mechanisms(spec, operation):
                    name = family.algorithm(spec, operation, mechanism)
                    operations.setdefault((spec, name), {})[operation] = None
    return tuple(_algorithm(*key, tuple(found)) for key, found in operations.items())


def key_type(spec: KeySpec) -> str:
    return family_of(spec).key_type(spec)


def spec_named(text: str) -> KeySpec:
    """Return the spec that a key type or an algorithm names, in any case and punctuation."""
    name = _letters_and_digits(text)
    name = _OTHER_CURVE_NAMES.get(name, name)
    for each in algorithms():
        aliases = each.key_type, each.name, repr(each.spec), repr(each.spec).partition("(")[2]
        if name and not name.isdigit() and name in map(_letters_and_digits, aliases):
            return each.spec
    for family in FAMILIES.values():
        is_sized = family.key_type_format == family.name + "{0.bits}"
        if is_sized and (sized := re.fullmatch(rf"{family.name}([0-9]{{1,5}})", name)):
            spec: KeySpec = family.spec_type(int(sized[1]))
            return spec
    usual = dict.fromkeys(each.key_type for each in algorithms() if not each.weak)
    raise InvalidInput(f"{text!r} is no type of key", hint=f"use one such as {', '.join(usual)}")


def spec_of(key: PrivateKeyTypes | PublicKeyTypes) -> KeySpec:
    """Return the spec of one of pyca's keys, private or public, or raise `Unsupported`."""
    public = key.public_key() if hasattr(key, "public_key") else key
    for family in FAMILIES.values():
        try:
            spec: KeySpec | None = family.spec_of(public)
        except InvalidInput as error:  # the right family, but a size that it does not have
            raise Unsupported(str(error)) from None
        if spec:
            return spec
    kind = type(public).__name__.removesuffix("PublicKey")
    known = (family.spec_type.__name__ for family in FAMILIES.values() if not family.secret)
    raise Unsupported(f"{kind} keys are not supported; these are: {', '.join(known)}")


def pyca_classes(spec: KeySpec) -> tuple[Any, Any]:
    """Return pyca's private and public key classes, or raise `Unsupported` if specs share them."""
    if classes := family_of(spec).pyca_types.get(spec):
        return classes
    raise Unsupported(f"{spec} keys are not made from a seed")


def _algorithm(spec: KeySpec, name: str, operations: tuple[str, ...]) -> Algorithm:
    family = family_of(spec)
    return Algorithm(
        name=name,
        group=family.group(spec, operations[0]),
        spec=spec,
        key_type=family.key_type(spec),
        secret=family.secret,
        weak=family.weakness(spec) is not None,
        operations=operations,
    )


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[-_: ()']", "", text.lower())
