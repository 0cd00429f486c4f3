"""Signing and verifying files. A file is read whole only if the engine cannot sign its digest."""

from contextlib import suppress
from typing import Any

from .._algorithms.base import Mechanism
from .._core import operations as ops
from .._core.keys import Key, PrivateKey, SecretKey
from .._errors import InvalidInput, Unsupported
from .user_files import Read, pieces

MAX_WHOLE_MESSAGE_BYTES = 1 << 25


def sign_file(key: PrivateKey | SecretKey, read: Read, mechanism: Mechanism | None) -> bytes:
    return bytes(_run(key, ops.SIGN_DIGEST, read, mechanism))


def verify_file(key: Key, signature: bytes, read: Read, mechanism: Mechanism | None) -> None:
    _run(key, ops.VERIFY_DIGEST, read, mechanism, signature)


def _run(
    key: Key, on_digest: ops.AnyOperation, read: Read, mechanism: Any, *signature: bytes
) -> Any:
    family, route = key._key.family, None
    if family.signs_digests or (family.signs_external_mu and key._key.public):
        with suppress(Unsupported):
            route = key._route(on_digest, mechanism)
    if route:
        mechanism = route.mechanism_for(mechanism)
        digest = family.digest(key._key.public, mechanism, pieces(read))
        with key._begin(on_digest.name).running():
            return route.run((*signature, digest) if signature else digest, mechanism)
    key._route(ops.BY_METHOD[on_digest.name], mechanism)  # this refuses before the file is read
    if len(message := read(MAX_WHOLE_MESSAGE_BYTES + 1)) > MAX_WHOLE_MESSAGE_BYTES:
        raise InvalidInput(
            f"{key.spec} keys on {key.engine.name} sign whole messages, and the file is over the"
            f" limit of {MAX_WHOLE_MESSAGE_BYTES:,} bytes",
            hint="sign its digest, or use an EC or RSA key",
        )
    return getattr(key, on_digest.name)(*signature, message, mechanism)
