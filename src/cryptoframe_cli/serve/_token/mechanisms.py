"""Which mechanisms the engine can do with the keys that are served."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import product

import cryptoframe as cf
from cryptoframe.tools import hash_of
from pkcs11 import Attribute, Mechanism, MechanismFlag

from .._algorithms import MECHANISMS
from .._algorithms.base import HASHES, Operation
from .._protocol.codes import CKR, CallError
from .._protocol.wire import WireMechanism, ulongs
from .objects import TokenObject

_USES = ("sign", "verify", "decrypt")
_NAMES: dict[int, str] = {each: f"CKM_{each.name}" for each in Mechanism}


def describe(objects: Iterable[TokenObject]) -> dict[int, bytes]:
    """Return the CK_MECHANISM_INFO of each mechanism that works with one of these objects."""
    kinds = {
        (each.key.spec, *map(partial(_permits, each), _USES)): each for each in objects if each.key
    }
    described = dict.fromkeys(HASHES, ulongs(0, 0, MechanismFlag.DIGEST))
    for number, family in MECHANISMS.items():
        operation, hash = family.mechanisms[number]
        sizes, flags = [], family.mechanism_flags
        for found, use in product(kinds.values(), operation.uses):
            if (key := found.key) and isinstance(key.spec, family.spec) and _permits(found, use):
                ask = partial(_may_work, key, operation.method(use, hash))
                if any(map(ask, operation.examples(hash))):
                    sizes.append(family.bits(key.spec))
                    flags |= MechanismFlag[use.upper()]
        if sizes:
            described[number] = ulongs(min(sizes), max(sizes), flags)
    return described


@lru_cache(maxsize=1024)
def prepare(use: str, found: TokenObject, wanted: WireMechanism) -> Callable[[], Operation]:
    """Check an Init call, and return a function that begins its operation."""
    key, family = found.key, MECHANISMS.get(wanted.type)
    if family is None or use not in family.mechanisms[wanted.type][0].uses:
        raise CallError(CKR.MECHANISM_INVALID)
    if key is None or not isinstance(key.spec, family.spec):
        raise CallError(CKR.KEY_TYPE_INCONSISTENT)
    if not _permits(found, use):
        raise CallError(CKR.KEY_FUNCTION_NOT_PERMITTED)
    operation, hash = family.mechanisms[wanted.type]
    mechanism = operation.parse(hash, wanted.parameters)
    method = operation.method(use, hash)
    if mechanism and not key.engine.supports(key, mechanism, operation=method):
        where = key.engine.explain(key, mechanism, operation=method)
        reason = f"cannot {use} {key.spec} on {key.engine.name}: {where.fallback_reason}"
        if use == "sign" and hash_of(mechanism) == "sha1":
            reason += "; SHA-1 signatures need --allow-weak"
        code = CKR.MECHANISM_PARAM_INVALID if wanted.parameters else CKR.MECHANISM_INVALID
        raise CallError(code, reason)
    return partial(operation, key, hash, mechanism, audit_names(found, wanted))


def audit_names(found: TokenObject, wanted: WireMechanism) -> dict[str, str]:
    mechanism = _NAMES.get(wanted.type, hex(wanted.type))
    return {"label": found.label, "id": found.id.hex(), "mechanism": mechanism}


def _permits(found: TokenObject, use: str) -> bool:
    return bool(found.attributes.get(Attribute[use.upper()]))


def _may_work(key: cf.Key, method: str, mechanism: cf.Mechanism) -> bool:
    try:
        return bool(key.engine.supports(key, mechanism, operation=method))
    except cf.EngineUnavailable:  # clients read the list once, so an outage must not shorten it
        return True
    except cf.Error:  # one key that cannot be asked about must not hide the others
        return False
