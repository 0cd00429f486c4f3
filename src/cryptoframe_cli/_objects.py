"""What only a PKCS#11 token has: its description, and objects that are not usable keys."""

from argparse import Namespace
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe_engines.pkcs11 import TokenProvider, admin

from . import _prompts
from ._output import report_change

_KINDS = {"cert": "certificate", "secret-key": "secret"}


def describe_token(engine: cf.Engine) -> dict[str, Any] | None:
    return tools.call_provider(engine, TokenProvider, "describe the token", TokenProvider.describe)


def other_objects(engine: cf.Engine) -> list[admin.StoredObject]:
    """Return what `Engine.keys` leaves out: certificates, data and keys of unknown kinds."""
    return tools.call_provider(engine, TokenProvider, "list objects", admin.other_objects) or []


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
        delete = partial(admin.delete_object, stored=each)
        tools.call_provider(engine, TokenProvider, "delete an object", delete)
    result = {"engine": engine.name, "objects": list(map(described, found))}
    report_change(options, result, f"Deleted {what} on {engine.name}")
    return True
