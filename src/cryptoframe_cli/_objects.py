"""A token's objects that are not keys of a known kind: listing and deleting them."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

import cryptoframe as cf

from . import _options, _prompts, _token_access
from ._output import report_change

if TYPE_CHECKING:
    from cryptoframe_engines.pkcs11.admin import StoredObject

_KINDS = {"cert": "certificate", "secret-key": "secret"}


def described(stored: "StoredObject") -> dict[str, Any]:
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
    return str(_options.resolved_engine(options).options.get("type", "")).lower()


def delete_named(engine: cf.Engine, options: Namespace) -> bool:
    """Delete the object that the flags or the URI name, and say whether there was one.

    Objects that share both label and id, such as the halves of a pair, are deleted together.
    """
    label, id, kind = options.label, options.id, type_in_uri(options)
    if label is None and id is None:
        uri = _options.resolved_engine(options).options
        label, id = uri.get("object"), uri.get("id")
        id = id.encode(errors="surrogateescape") if isinstance(id, str) else id
    found = [
        each
        for each in _token_access.other_objects(engine)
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
        _token_access.delete_object(engine, each)
    result = {"engine": engine.name, "objects": list(map(described, found))}
    report_change(options, result, f"Deleted {what} on {engine.name}")
    return True
