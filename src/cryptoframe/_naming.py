"""How a new key is to be named and kept."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._errors import InvalidInput
from ._util.arguments import MAX_NAME_BYTES, as_bytes, as_label, of_type
from .provider import KeyOptions

if TYPE_CHECKING:
    from typing_extensions import Buffer

_ID_BYTES = 16


@dataclass(frozen=True)
class Naming:
    options: KeyOptions
    chosen: bool = False
    """Whether the caller gave a label or an id, and so may look for the key again."""
    listed: bool = True

    @staticmethod
    def of(label: str | None, id: Buffer | None, persistent: bool, extractable: bool) -> Naming:
        options = KeyOptions(
            label=as_label(label),
            id=os.urandom(_ID_BYTES) if id is None else as_bytes(id, "id", MAX_NAME_BYTES),
            persistent=of_type(persistent, bool, "persistent"),
            extractable=of_type(extractable, bool, "extractable"),
        )
        if not options.id:
            raise InvalidInput("id is empty; leave it out to get a random one")
        return Naming(options, chosen=label is not None or id is not None)

    @staticmethod
    def hidden(*, extractable: bool = False) -> Naming:
        """For a metaslot's own keys on its members, which no search finds."""
        return Naming(KeyOptions(id=os.urandom(_ID_BYTES), extractable=extractable), listed=False)
