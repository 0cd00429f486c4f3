"""What the `cryptoframe` command needs of the library, beyond what applications and engines get.

The command imports no private module of the library. These names may change in any release.
"""

# ruff: noqa: F401 (the imports are what this module offers)
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ._algorithms import family_of, key_type, spec_named
from ._algorithms.base import DIGEST_BYTES, Mechanism, hash_of
from ._backup.file import MAX_BACKUP_BYTES, BackupFile
from ._backup.migration import Migration, Restore
from ._backup.saving import Backup, without_backup_route
from ._concurrency import start_thread
from ._config.file import load as load_configuration
from ._config.resolution import resolve
from ._core.calls.deadline import deadline_of
from ._core.engine import Engine
from ._formats import der
from ._formats.certificates import load_certificates, load_request
from ._formats.keys import load as load_key
from ._formats.keys import load_with_certificates
from ._formats.limits import MAX_FILE_BYTES
from ._formats.signed import CertificateRequest
from ._integrations.file_signing import sign_file, verify_file
from ._integrations.user_files import reading
from ._util.files import output_path, require_writable
from .provider import Provider

P = TypeVar("P", bound=Provider)
R = TypeVar("R")


def call_provider(
    engine: Engine, kind: type[P], action: str, function: Callable[[P], R]
) -> R | None:
    """Call `function` with the engine's provider, or return None if that is not of this `kind`.

    The engine's `call_timeout` applies, and an error says that it cannot do `action`.
    """
    provider = engine._backend.provider
    return engine._backend.call(action, function, provider) if isinstance(provider, kind) else None


def left_out(engine: Engine) -> dict[str, str]:
    """Return the names of the keys that the last `keys()` could not read, each with the reason."""
    if provider := engine._backend.provider:
        return dict(provider.left_out)
    return dict(pair for each in getattr(engine, "engines", ()) for pair in left_out(each).items())


def keeps_keys(engine: Engine) -> bool:
    """Return whether the engine can have keys that outlast this process."""
    return engine.holds_keys or engine._backend.stores_keys


def within_timeout(seconds: object, function: Callable[..., R], *args: object, **kw: object) -> R:
    """Call a function under a `call_timeout`, which may be None, without an open engine."""
    call, deadline = partial(function, *args, **kw), deadline_of(seconds)
    return deadline.call(call) if deadline else call()


def is_weak(mechanism: Mechanism, operation: str) -> bool:
    """Return whether this use of the mechanism needs `allow_weak`."""
    return mechanism._weakness(operation) is not None
