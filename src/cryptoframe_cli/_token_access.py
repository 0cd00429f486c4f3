"""What only a PKCS#11 token has, and the library's interface therefore lacks."""

import os
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import cryptoframe as cf
from cryptoframe._config.resolution import resolve
from cryptoframe._core.calls.deadline import deadline_of
from cryptoframe_engines._common.terminal import ENGINE_FLAGS

if TYPE_CHECKING:
    from cryptoframe_engines.pkcs11 import TokenProvider
    from cryptoframe_engines.pkcs11.admin import StoredObject

R = TypeVar("R")

KEY_OPTIONS = {"object", "id", "type"}
PIN_OPTIONS = {"pin", "pin_value", "pin_source"}
_MODULE_OPTIONS = {"module", "module_path", "module_name", "server_address"}


def completed_uri(options: Namespace) -> str:
    """A key's URI has no module. If it names the default engine's token, add that one's options."""
    spec: str = options.engine
    try:
        uri, default = resolve(spec, {}), resolve(None, {})
    except cf.Error:
        return spec
    if not (
        uri.name == default.kind == "pkcs11"
        and uri.options.keys().isdisjoint(_MODULE_OPTIONS)
        and uri.options.get("token", "") == default.options.get("token")
    ):
        return spec
    skipped = {*uri.options, *KEY_OPTIONS}
    if not PIN_OPTIONS.isdisjoint(uri.options) or getattr(options, "pin_file", None):
        skipped |= PIN_OPTIONS
    skipped |= {flag for flag in ENGINE_FLAGS if getattr(options, flag, None)}
    added = (
        f"{name}={quote(os.fsencode(','.join(value) if isinstance(value, list) else str(value)))}"
        for name, value in default.options.items()
        if name not in skipped
    )
    return spec.strip() + ("&" if "?" in spec else "?") + "&".join(added)


def within_timeout(seconds: object, function: Callable[[], R]) -> R:
    """Apply a `call_timeout` to a call that is made without an open engine."""
    deadline = deadline_of(seconds)
    return deadline.call(function) if deadline else function()


def describe(engine: cf.Engine) -> dict[str, Any] | None:
    token = _token(engine)
    return engine._backend.call("describe the token", token.describe) if token else None


def other_objects(engine: cf.Engine) -> list["StoredObject"]:
    """Return what `Engine.keys` leaves out: certificates, data and keys of unknown kinds."""
    if not (token := _token(engine)):
        return []
    from cryptoframe_engines.pkcs11 import admin

    return engine._backend.call("list objects", admin.other_objects, token)


def delete_object(engine: cf.Engine, stored: "StoredObject") -> None:
    from cryptoframe_engines.pkcs11 import admin

    engine._backend.call("delete an object", admin.delete_object, _token(engine), stored)


def _token(engine: cf.Engine) -> "TokenProvider | None":
    if not engine.holds_keys:
        return None
    from cryptoframe_engines.pkcs11 import TokenProvider  # slow to import, and needs POSIX

    provider = getattr(engine._backend, "provider", None)
    return provider if isinstance(provider, TokenProvider) else None
