"""What an engine stores besides its keys: certificates, and a token's other objects."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe_engines.pkcs11 import TokenProvider, admin

from . import _prompts
from ._output import report_change, tracked

T = TypeVar("T")

_KINDS = {"cert": "certificate", "secret-key": "secret"}


class StoredChain(NamedTuple):
    """A key's certificates, or one certificate that is in no key's chain."""

    key: cf.Key | None
    label: str | None
    id: bytes
    ders: list[bytes]
    error: cf.Error | None = None
    """Why the certificates could not be read."""


def ask_token(engine: cf.Engine, question: Callable[[TokenProvider], T]) -> T | None:
    """Call a function with the engine's provider, or return None if the engine is not a token."""
    return tools.call_provider(engine, TokenProvider, "use the token's objects", question)


def other_objects(engine: cf.Engine) -> list[admin.StoredObject]:
    """Return what `Engine.keys` leaves out: certificates, data and keys of unknown kinds."""
    return ask_token(engine, admin.other_objects) or []


def stored_chains(engine: cf.Engine, others: list[admin.StoredObject]) -> list[StoredChain]:
    """Return every key's chain in order of label, and then the remaining certificates."""
    keys = sorted(engine.keys(), key=lambda key: (key.label or "", key.id))
    chains = list(map(_chain_of, tracked("reading keys", keys)))
    chained = {der for each in chains for der in each.ders}
    names = {each.certificate: (each.label or None, each.id) for each in others}
    # A key store cannot list its certificates while any of them is damaged.
    stored = names if any(each.error for each in chains) else engine.certificates()
    loose = [der for der in stored if der and der not in chained]
    return chains + [StoredChain(None, *names.get(der, (None, b"")), [der]) for der in loose]


def _chain_of(key: cf.Key) -> StoredChain:
    try:
        ders = [] if isinstance(key, cf.SecretKey) else key.certificates_der()
    except cf.EngineUnavailable:
        raise
    except cf.Error as error:  # one damaged chain must not hide every key
        return StoredChain(key, key.label, key.id, [], error)
    return StoredChain(key, key.label, key.id, ders)


def ambiguous_labels(keys: list[cf.Key]) -> dict[str, int]:
    """Return each label that does not find one key, with the number of keys that have it."""
    counts = Counter(key.label for key in keys)
    shared = {key.label: key for key in keys if key.label and counts[key.label] > 1}
    for label, key in list(shared.items()):
        if not key.uri:  # off a token, such keys may be versions, of which a label finds the newest
            with suppress(cf.AmbiguousKey):
                key.engine.find_key(label=label)
                del shared[label]
    return {label: counts[label] for label in shared}


def described(stored: admin.StoredObject) -> dict[str, Any]:
    return {
        "label": stored.label or None,
        "id": stored.id.hex(),
        "kind": _KINDS.get(stored.type, stored.type),
        "type": stored.description,
        "usage": [],
        "protection": None,
        "certificates": None,
        "uri": stored.uri,
    }


def type_in_uri(options: Namespace) -> str:
    return str(tools.resolve(options.engine, {}).options.get("type", "")).lower()


def delete_named(engine: cf.Engine, options: Namespace) -> bool:
    """Delete the object that the flags or the URI name, and return whether there was one.

    Objects that share both label and id, such as the halves of a pair, are deleted together.
    """
    label, id, kind = options.label, options.id, type_in_uri(options)
    if label is None and id is None:
        uri = tools.resolve(options.engine, {}).options
        label, id = uri.get("object"), uri.get("id")
        id = id.encode(errors="surrogateescape") if isinstance(id, str) else id
    found = [
        each
        for each in other_objects(engine)
        if label in (None, each.label) and id in (None, each.id) and kind in ("", each.type)
    ]
    if not found:
        return False
    if len({(each.label, each.id) for each in found}) > 1:
        problem = f"{len(found)} objects on {engine.name} match"
        raise cf.AmbiguousKey(problem, hint="give both --label and --id")
    what = " and ".join(f"the {each.description} {each.label!r}" for each in found)
    _prompts.confirm(options, f"Delete {what} on {engine.name} for good?")
    for each in found:
        ask_token(engine, partial(admin.delete_object, stored=each))
    result = {"engine": engine.name, "objects": list(map(described, found))}
    report_change(options, result, f"Deleted {what} on {engine.name}")
    return True
