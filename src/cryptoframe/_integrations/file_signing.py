"""Signing and verifying files. A file is read whole only if the engine cannot sign its digest."""

from contextlib import suppress

from .._algorithms.base import Mechanism
from .._core import operations as ops
from .._core.backends.routes import AnyRoute
from .._core.keys import PrivateKey, PublicKey, SecretKey
from .._errors import InvalidInput, Unsupported
from .user_files import Read, pieces

MAX_WHOLE_MESSAGE_BYTES = 1 << 25


def sign_file(key: PrivateKey | SecretKey, read: Read, mechanism: Mechanism | None) -> bytes:
    if not (route := _prehashed_route(key, ops.SIGN_DIGEST, mechanism)):
        return key.sign(_whole(key, read), mechanism)
    mechanism = route.mechanism_for(mechanism)
    digest = key._key.family.digest(key._key.public, mechanism, pieces(read))
    with key._begin("sign").running():
        return bytes(route.run(digest, mechanism))


def verify_file(
    key: PublicKey | SecretKey, signature: bytes, read: Read, mechanism: Mechanism | None
) -> None:
    if not (route := _prehashed_route(key, ops.VERIFY_DIGEST, mechanism)):
        return key.verify(signature, _whole(key, read), mechanism)
    mechanism = route.mechanism_for(mechanism)
    digest = key._key.family.digest(key._key.public, mechanism, pieces(read))
    with key._begin("verify").running():
        route.run((signature, digest), mechanism)
    return None


def _prehashed_route(
    key: PrivateKey | PublicKey | SecretKey,
    operation: ops.AnyOperation,
    mechanism: Mechanism | None,
) -> AnyRoute | None:
    family = key._key.family
    if family.signs_digests or (family.signs_external_mu and key._key.public):
        with suppress(Unsupported):
            return key._route(operation, mechanism)
    key._route(ops.BY_METHOD[operation.name], mechanism)  # this refuses before the file is read
    return None


def _whole(key: PrivateKey | PublicKey | SecretKey, read: Read) -> bytes:
    if len(message := read(MAX_WHOLE_MESSAGE_BYTES + 1)) > MAX_WHOLE_MESSAGE_BYTES:
        raise InvalidInput(
            f"{key.spec} keys on {key.engine.name} sign whole messages, and the file is over the"
            f" limit of {MAX_WHOLE_MESSAGE_BYTES:,} bytes",
            hint="sign its digest, or use an EC or RSA key",
        )
    return message
