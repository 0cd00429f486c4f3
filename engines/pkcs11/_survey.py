"""The tokens that a module shows, without logging in to any."""

from dataclasses import asdict
from typing import Any
from urllib.parse import quote

import cryptoframe as cf
from pkcs11 import PKCS11Error

from . import _address, _turns
from ._binding import return_code
from ._errors import report
from ._module import Module


def tokens_of(name_or_path: str) -> list[dict[str, Any]]:
    """Each token's label, serial, model and manufacturer, and a spec that lacks only its PIN."""
    path = _address.module_path(name_or_path, None, None)
    module = Module.at(path, None)
    with _turns.to_connect(path), module.membership:
        module.prepare(None)
        try:
            present = module.retrying(lambda: _address.tokens_present(module.library))
        except PKCS11Error as error:
            raise cf.EngineUnavailable(report("C_GetSlotList", return_code(error))) from None
    return [
        {
            **{key: value for key, value in asdict(identity).items() if key != "slot"},
            "spec": f"{identity.uri}?module-path={quote(str(path))}",
        }
        for identity in present
    ]
