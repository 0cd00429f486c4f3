"""What a token can do: by its mechanism list, and by trial where such lists are known to lie."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Request
from pkcs11 import Mechanism, MechanismFlag, PKCS11Error, TokenFlag

from .._common import host_keys
from .._common.host_mechanisms import encryption_padding
from ._connection import Session
from ._creation import Maker
from ._keys import SecretKey, TokenKey
from ._mechanisms import EXCHANGES, GENERATORS, HMACS, Signing, encryption

_FLAGS = {
    "generate": MechanismFlag.GENERATE | MechanismFlag.GENERATE_KEY_PAIR,
    "sign": MechanismFlag.SIGN,
    "verify": MechanismFlag.VERIFY,
    "encrypt": MechanismFlag.ENCRYPT,
    "decrypt": MechanismFlag.DECRYPT,
    "wrap": MechanismFlag.WRAP,
    "unwrap": MechanismFlag.UNWRAP,
    "exchange": MechanismFlag.DERIVE,
}
# A key is worth importing if the token has any of these.
_USED_BY: dict[type[cf.KeySpec], tuple[Mechanism, ...]] = {
    cf.RSA: (Mechanism.RSA_PKCS, Mechanism.SHA256_RSA_PKCS, Mechanism.RSA_PKCS_PSS),
    cf.DSA: (Mechanism.DSA, Mechanism.DSA_SHA256),
    cf.EC: (Mechanism.ECDSA, Mechanism.ECDSA_SHA256, Mechanism.ECDH1_DERIVE),
    cf.Ed25519: (Mechanism.EDDSA,),
    cf.DH: (Mechanism.DH_PKCS_DERIVE,),
    cf.AES: (Mechanism.AES_CBC, Mechanism.AES_GCM, Mechanism.AES_CTR, Mechanism.AES_KEY_WRAP),
    cf.HMACKey: tuple(HMACS.values()),
}


def offered_by(desk: Session) -> dict[Mechanism, Any]:
    """The token's mechanisms, with what it says of each."""
    slot, offered = desk.connection.device.slot, {}
    for mechanism in slot.get_mechanisms():
        try:
            if isinstance(mechanism, Mechanism):
                offered[mechanism] = slot.get_mechanism_info(mechanism)
        except PKCS11Error:
            if not desk.is_sound():
                raise
    return offered


class Capabilities:
    def __init__(self, maker: Maker) -> None:
        self._maker = maker
        self._offered = maker.offered
        self._trials: dict[Hashable, bool] = {}

    def check(self, request: Request) -> None:
        spec, mechanism, key = request.spec, request.mechanism, request.key
        info = self._listing(request)
        if request.operation in ("generate", "import"):
            self._check_writable()
        if isinstance(key, TokenKey):
            key.require_permitted(request.operation)
        if isinstance(spec, cf.RSA | cf.EC) and key is None:
            if not info.min_key_length <= spec.bits <= (info.max_key_length or spec.bits):
                raise cf.Unsupported(
                    f"the token takes {info.min_key_length} to {info.max_key_length} bits"
                )
        elif isinstance(spec, cf.DSA) and key is None:
            # SoftHSM lists 512 to 1024 bits, but does more.
            generate = request.operation == "generate"
            if not self._tried((spec, generate), partial(self._try_dsa, spec, generate)):
                raise cf.Unsupported("the token does not take DSA keys of this size")
        if isinstance(mechanism, cf.OAEP):
            self._check_oaep(mechanism)
        elif isinstance(mechanism, cf.GCM):
            self._check_gcm(mechanism, request)
        elif isinstance(mechanism, cf.HMAC) and isinstance(spec, cf.HMACKey):
            shortest = self._maker.shortest_hmac_key(HMACS[mechanism.hash])
            if spec.bits < 8 * shortest and not (isinstance(key, SecretKey) and key.padded):
                raise cf.Unsupported(
                    f"the token wants a key of {8 * shortest} bits for this hash; a shorter one"
                    " gives the same MACs if it is filled with zeros before it is imported"
                )

    def _listing(self, request: Request) -> Any:
        """What the token says of the mechanism that the request needs."""
        operation, kind = request.operation, type(request.spec)
        if operation in ("sign", "verify"):
            signing = Signing.on(self._offered, request.mechanism)
            needed = [signing.of_digest, None if request.prehashed else signing.of_message]
        elif operation in ("encrypt", "decrypt"):
            needed = [encryption(request.mechanism)[0]]
        elif operation in ("wrap", "unwrap"):
            needed = [Mechanism.AES_KEY_WRAP]
        elif operation == "exchange":
            needed = [EXCHANGES[kind]]
        elif operation == "generate":
            needed = [GENERATORS[kind]]
        else:
            needed = list(_USED_BY[kind]) if operation == "import" else []
        for name in needed:
            if name is not None and name in self._offered:
                info = self._offered[name]
                if operation == "import" or info.flags & _FLAGS[operation]:
                    return info
        raise cf.Unsupported("the token has no mechanism for this")

    def _check_writable(self) -> None:
        """Some write-protected tokens take session objects, and some take nothing."""
        protected = self._maker.access.token.flags & TokenFlag.WRITE_PROTECTED
        if protected and not self._tried("writable", self._try_writing):
            raise cf.Unsupported("the token is read-only; use find_key for the keys that it has")

    def _check_oaep(self, mechanism: cf.OAEP) -> None:
        """SoftHSM lists OAEP, but has it for SHA-1 only, and silently ignores a label."""
        trial = cf.OAEP(mechanism.hash, b"label" if mechanism.label else b"")
        if not self._tried(trial, partial(self._try_oaep, trial)):
            what = "this hash and a label" if mechanism.label else "this hash"
            raise cf.Unsupported(f"the token does not do OAEP with {what}")

    def _check_gcm(self, mechanism: cf.GCM, request: Request) -> None:
        """NSS lists GCM, but does not stream it. A real call that fails will speak for itself."""
        trial = len(mechanism.nonce or b""), request.streamed
        if request.key is None:
            self._tried(trial, partial(self._try_gcm, *trial))
        if not self._trials.get(trial, True):
            what = "streams" if request.streamed else "with a nonce of this length"
            raise cf.Unsupported(f"the token does not do GCM {what}")

    def _tried(self, question: Hashable, trial: Callable[[], bool]) -> bool:
        if question not in self._trials:
            try:
                self._trials[question] = trial()
            except (cf.EngineUnavailable, cf.AuthenticationFailed, cf.Closed):
                raise
            except cf.KeyNotFound:  # the trial's key went with its session
                raise cf.EngineUnavailable("the token was lost during a trial of it") from None
            except cf.Error:
                self._trials[question] = False
        return self._trials[question]

    def _try_writing(self) -> bool:
        with suppress(cf.Unsupported):  # it is RSA that it lacks; PermissionDenied is the no
            self._maker.import_key(_trial_rsa_key().public_key(), _nameless()).destroy()
        return True

    def _try_oaep(self, mechanism: cf.OAEP) -> bool:
        private = _trial_rsa_key()
        try:
            public = self._maker.import_key(private.public_key(), _nameless())
        except (cf.Unsupported, cf.PermissionDenied):
            return not mechanism.label  # untried: a wrong hash fails loudly, a lost label does not
        with _scratch(public):
            ciphertext = public.encrypt(b"trial", mechanism)
        with suppress(ValueError):
            return bool(private.decrypt(ciphertext, encryption_padding(mechanism)) == b"trial")
        return False

    def _try_dsa(self, spec: cf.DSA, generate: bool) -> bool:
        if generate:
            key = self._maker.generate(spec, _nameless())
        else:
            key = self._maker.import_key(host_keys.generate(spec), _nameless())
        with _scratch(key):
            key.verify(key.sign(b"trial", cf.DSS()), b"trial", cf.DSS())
        return True

    def _try_gcm(self, nonce_bytes: int, streamed: bool) -> bool:
        mechanism = cf.GCM(nonce=os.urandom(nonce_bytes))
        with _scratch(self._maker.generate(cf.AES(128), _nameless())) as key:
            if streamed:
                stream = key.encryptor(mechanism)
                ciphertext = stream.update(b"trial") + stream.finalize()
            else:
                ciphertext = key.encrypt(b"trial", mechanism)
            return key.decrypt(ciphertext, mechanism) == b"trial"


@cache
def _trial_rsa_key() -> Any:
    return host_keys.generate(cf.RSA(2048))


def _nameless() -> KeyOptions:
    return KeyOptions(id=os.urandom(16))


@contextmanager
def _scratch(key: TokenKey) -> Iterator[TokenKey]:
    try:
        yield key
    finally:
        key.destroy()
