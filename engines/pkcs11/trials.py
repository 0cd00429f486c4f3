"""Trials, which use temporary keys to find out what a token's mechanism list does not say.

A trial is a function that takes `make`, and returns whether the token did what was tried.
"""

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack, nullcontext, suppress
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.keywrap import aes_key_wrap_with_padding

import cryptoframe as cf
from cryptoframe.provider import KeyOptions

from .._common.host_keys import generate, to_pkcs8
from .._common.host_mechanisms import encryption_padding
from .algorithms import family_of
from .algorithms.bad_data import is_outage
from .cryptoki import CkMechanism, SessionHandle
from .keys import TokenKey
from .quirks import Quirks

AES, RSA = cf.AES(128), cf.RSA(2048)
_host_key = cache(generate)  # These keys protect nothing, so trials may share them.

Make = Callable[..., TokenKey]
"""`make(spec, material=None, **options)` generates or imports a key that lasts for one trial."""


class _NoKey(Exception):
    """The token refused a key that the trial needs. The argument is its refusal."""


class Trials:
    """Runs trials on one token, and remembers their outcomes."""

    def __init__(self, new_key: Callable[[Any, KeyOptions, Any], TokenKey], quirks: Quirks) -> None:
        self._new_key, self._quirks = new_key, quirks
        self.outcomes: dict[Hashable, bool | None] = {}

    def run(self, trial: Callable[..., bool], *arguments: Any, about: Any = None) -> bool | None:
        """Return a trial's outcome, or None if the token refused a key that the trial needs.

        A trial runs once for the same arguments, or for the same `about` if that is given.
        """
        question = trial, about or arguments
        if question not in self.outcomes:
            self.outcomes[question] = self._run(trial, arguments)
        return self.outcomes[question]

    def _run(self, trial: Callable[..., bool], arguments: tuple[Any, ...]) -> bool | None:
        def make(spec: cf.KeySpec, material: Any = None, **options: Any) -> TokenKey:
            try:
                key = self._new_key(spec, KeyOptions(id=os.urandom(16), **options), material)
            except (cf.Unsupported, cf.PermissionDenied) as refusal:
                if is_outage(refusal, self._quirks):
                    raise
                raise _NoKey(refusal) from None
            cleanup.callback(key.destroy)
            return key

        try:
            with ExitStack() as cleanup:
                return trial(make, *arguments)
        except _NoKey:
            return None
        except (cf.AuthenticationFailed, cf.Closed):
            raise
        except cf.KeyNotFound:  # the trial's key went with its session
            raise cf.EngineUnavailable("the token was lost during a trial of it") from None
        except cf.Error as error:
            if is_outage(error, self._quirks):
                raise cf.EngineUnavailable(str(error)) from None
            return False


def quick(spec: cf.KeySpec) -> cf.KeySpec:
    """Return the spec, or a similar one if its keys are slow to make."""
    return RSA if isinstance(spec, cf.RSA) and spec.bits > RSA.bits else spec


def making(make: Make, operation: str, spec: cf.KeySpec) -> bool:
    """Generate or import a key, and use it, as some tokens take any curve and fail only then."""
    family = family_of(spec)
    try:
        key = make(spec, _host_key(spec) if operation == "import" else None)
    except _NoKey as error:
        if error.args[0].needs != "persistent":
            return False
        # The refusal is about this kind of key only if the token makes session keys of another.
        for common in (AES,) if family.secret else (cf.EC("P-256"), RSA):
            with suppress(_NoKey):
                make(common)
                return False
        raise
    if family.secret or family.is_commonplace(spec):
        return True
    test = family.pairing_test(key.parts.main, lambda _: nullcontext())
    return bool(test and test(key.public))


def writing(make: Make) -> bool:
    """Make a session key, which only some write-protected tokens allow."""
    try:
        make(AES, os.urandom(16))
    except _NoKey as error:
        return isinstance(error.args[0], cf.Unsupported)  # it may only lack AES
    return True


def oaep(make: Make, mechanism: cf.OAEP) -> bool:
    """Encrypt on the token and decrypt on the host, since SoftHSM silently ignores a label."""
    private = _host_key(RSA)
    ciphertext = make(RSA, private.public_key()).encrypt(b"trial", mechanism)
    with suppress(ValueError):
        return bool(private.decrypt(ciphertext, encryption_padding(mechanism)) == b"trial")
    return False


def gcm(make: Make, nonce_bytes: int, streamed: bool) -> bool:
    """Encrypt and decrypt. With `nonce_bytes` of 0, the token may choose the nonce."""
    key = make(AES)
    if not nonce_bytes:
        return bool(key.encrypt_with_new_nonce(b"trial", b""))
    mechanism = cf.GCM(nonce=os.urandom(nonce_bytes))
    if streamed:
        stream = key.encryptor(mechanism)
        ciphertext = stream.update(b"trial") + stream.finalize()
    else:
        ciphertext = key.encrypt(b"trial", mechanism)
    return key.decrypt(ciphertext, mechanism) == b"trial"


def rfc_5649(make: Make, mechanism: int) -> bool:
    """Recognise RFC 5649: its blob is as long as RFC 3394's here, but has other bytes.

    The keys are made on the token, so that a log of a key's backup shows no value in clear.
    """
    key, wrapping_key = make(AES, wrappable=True), make(AES)
    blob = wrapping_key.wrap_with(CkMechanism(mechanism), key)
    return len(blob) == 24 and blob != wrapping_key.wrap(key)


def exporting(make: Make, key: TokenKey) -> bool:
    """Take the steps of `export`, but so that the key's value never reaches the host."""
    main, names = key.parts.main, family_of(key.spec).secret_attributes

    def has_lengths(session: SessionHandle, number: int) -> bool:
        return all(main.client.cryptoki.size_of(session, number, name) for name in names)

    with suppress(cf.PermissionDenied, cf.Unsupported):  # a withheld value has no length either
        if main.client.run(has_lengths, main.reference):
            return True
    with suppress(_NoKey):  # `export` would wrap it under an imported key
        return bool(make(AES, os.urandom(16)) and make(AES).wrap_private(key))
    return False


def wrapping(make: Make, key: TokenKey, stored_only: bool) -> bool:
    """Wrap a key under another, which is then destroyed unread."""
    wrapping_key = make(AES, persistent=stored_only)
    wrap = wrapping_key.wrap if family_of(key.spec).secret else wrapping_key.wrap_private
    return bool(wrap(key))


def wrapping_as_pkcs8(make: Make, spec: cf.KeySpec) -> bool:
    private = _host_key(spec)
    exported = make(spec, private, extractable=True).export_by_wrapping()
    return bool(exported.public_key() == private.public_key())


def unwrapping_pkcs8(make: Make, spec: cf.KeySpec) -> bool:
    value, private = os.urandom(16), _host_key(spec)
    blob = aes_key_wrap_with_padding(value, to_pkcs8(private))
    options = KeyOptions(id=os.urandom(16))
    make(AES, value).unwrap_padded(blob, spec, options, private.public_key()).destroy()
    return True
