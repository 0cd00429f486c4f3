"""Labels and ids, and the names that KMS has for keys: ids, aliases and the ARNs of both."""

import re
from uuid import UUID

import cryptoframe as cf

from .._common.key_service import Naming

_ALIAS, _MULTI_REGION = "alias/", "mrk-"
_MAX_ALIAS_LENGTH, _ID_BYTES = 256, 16
_NAMING = Naming(re.compile(r"(?!aws/)[\w/-]+", re.ASCII))  # AWS keeps alias/aws/ for itself
_KEY_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|mrk-[0-9a-f]{32}")
_ARN = re.compile(r"arn:[\w-]+:kms:[\w-]+:\d+:(key|alias)/[\w/-]+", re.ASCII)


def alias_of(label: str) -> str:
    """Return the alias that a label names. The label may begin with "alias/", as AWS shows it."""
    return _ALIAS + _NAMING.name_of(label.removeprefix(_ALIAS))


def label_and_id(alias: str | None, key_id: str) -> tuple[str | None, bytes]:
    label = _NAMING.label_of(alias.removeprefix(_ALIAS)) if alias else None
    return label, UUID(key_id.removeprefix(_MULTI_REGION)).bytes


def new_alias(label: str) -> str:
    if _ARN.fullmatch(label.strip()):
        raise cf.InvalidInput("an ARN names an existing key, and cannot be a new key's label")
    if len(alias := alias_of(label)) > _MAX_ALIAS_LENGTH:
        raise cf.InvalidInput("the label is too long for KMS; up to 120 bytes always fit")
    return alias


def names_for(wanted: str | bytes) -> list[str]:
    """Return the names that a label or an id may stand for, in the order in which to try them."""
    if isinstance(wanted, bytes) and len(wanted) == _ID_BYTES:
        return [str(UUID(bytes=wanted)), _MULTI_REGION + wanted.hex()]
    text = (wanted.decode("latin-1") if isinstance(wanted, bytes) else wanted).strip()
    if _ARN.fullmatch(text):
        return [text]
    # An id comes first, so that nobody can take a key's place by making an alias of its id.
    names = [text] if _KEY_ID.fullmatch(text) else []
    if isinstance(wanted, str) and len(alias := alias_of(wanted)) <= _MAX_ALIAS_LENGTH:
        names.append(alias)
    return names
