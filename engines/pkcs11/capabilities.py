"""Finding out what a token can do, from its mechanism list and, where lists mislead, by trials."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from cryptography.hazmat.primitives.keywrap import aes_key_wrap_with_padding

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Request, algorithms
from pkcs11 import Attribute, Mechanism, MechanismFlag, TokenFlag

from .._common.host_keys import to_pkcs8
from .._common.host_mechanisms import encryption_padding
from .algorithms import family_of
from .algorithms.bad_data import is_outage
from .algorithms.signing import DIGESTS
from .cryptoki import CkMechanism, CryptokiError
from .keys import Services, TokenKey
from .objects.factory import KeyFactory, no_session_keys
from .objects.store import Store, spec_from
from .quirks import Quirk

_FLAGS = {
    "generate": MechanismFlag.GENERATE | MechanismFlag.GENERATE_KEY_PAIR,
    "sign": MechanismFlag.SIGN,
    "verify": MechanismFlag.VERIFY,
    "encrypt": MechanismFlag.ENCRYPT,
    "decrypt": MechanismFlag.DECRYPT,
    "wrap": MechanismFlag.WRAP,
    "unwrap": MechanismFlag.UNWRAP,
    "exchange": MechanismFlag.DERIVE,
    "encapsulate": MechanismFlag.ENCAPSULATE,
    "decapsulate": MechanismFlag.DECAPSULATE,
}
_AES, _EC, _RSA = cf.AES(128), cf.EC("P-256"), cf.RSA(2048)


class _Untried(Exception):
    """The token takes no session key of the kind that a trial needs."""


class Capabilities:
    """Answers `supports`. A trial for that stores nothing, so it needs session keys."""

    def __init__(self, store: Store, factory: KeyFactory) -> None:
        self._client, self._factory = store.client, factory
        self.services = Services(
            store, factory, self._padded_key_wrap, self._require_pkcs8, self._require_way_out
        )
        self._trials: dict[Hashable, bool | None] = {}
        self._history: dict[tuple[str, cf.KeySpec], bool] = {}
        """Whether the token made, or refused, the keys that callers have asked for."""

    def make_key(self, spec: cf.KeySpec, options: KeyOptions, material: Any = None) -> TokenKey:
        """Generate a key or import `material`, and remember whether the token did so."""
        request = "generate" if material is None else "import", spec
        try:
            key = self._make(spec, options, material)
        except cf.Unsupported as refusal:
            cause = refusal.__cause__
            unusual = options.extractable or options.wrappable or not options.any_usage
            if isinstance(cause, CryptokiError) and not (unusual and cause.is_about_a_template):
                self._history.setdefault(request, False)
            raise
        if not key.public_only:
            self._history[request] = True
        self._require_way_out(key)
        return key

    def check(self, request: Request) -> None:
        family, mechanism = family_of(request.spec), request.mechanism
        if not self._is_listed(request):
            raise cf.Unsupported("the token has no mechanism for this")
        held = request.key
        key = held.object_for(request.operation) if isinstance(held, TokenKey) else None
        family.check(request, self._client, key)
        if request.operation in ("generate", "import"):
            self._check_making(request)
        elif not (key or family.is_always_there(request.spec) or self._has_keys_of(request.spec)):
            raise cf.Unsupported(f"the token does not take {request.spec} keys")
        if isinstance(mechanism, cf.OAEP):
            self._check_oaep(mechanism)
        elif isinstance(mechanism, cf.PSS) and self._lacks_pss_with(mechanism.hash):
            raise cf.Unsupported("the token does not do PSS with this hash", needs="mechanism")
        elif isinstance(mechanism, cf.GCM):
            self._check_gcm(mechanism, request)
        elif isinstance(mechanism, cf.KWP):
            self._padded_key_wrap()

    def _is_listed(self, request: Request) -> bool:
        spec, operation, offered = request.spec, request.operation, self._client.offered
        family = family_of(spec)
        if operation == "import":  # a key is worth importing if the token can use it
            return any(
                self._is_listed(Request(operation=use, spec=spec, mechanism=mechanism))
                for each in algorithms()
                if type(each.spec) is type(spec)
                for use in each.operations
                for mechanism in each.mechanisms(use)
            )
        if operation == "generate":
            names = [family.key_type(spec, self._client, self._client.quirks)[1]]
        else:
            names = list(family.mechanisms(request)) if operation in _FLAGS else []
        return any(name in offered and offered[name].flags & _FLAGS[operation] for name in names)

    def _check_making(self, request: Request) -> None:
        """Check a request to generate or import. Only a real call, not a question, has options."""
        spec, operation, options = request.spec, request.operation, request.options
        family, quirks = family_of(spec), self._client.quirks
        protected = self._client.token.info.flags & TokenFlag.WRITE_PROTECTED
        if protected and not self._tried("writing", self._try_writing):
            raise cf.Unsupported("the token is read-only", hint="use find_key for the keys it has")
        lacking = Quirk.NO_SECRET_GENERATION if family.secret else Quirk.NO_PAIR_GENERATION
        if operation == "generate" and lacking in quirks:
            raise _does_not(operation, spec)
        may_be_public = options and not family.secret and Quirk.NO_PUBLIC_IMPORT not in quirks
        if operation == "import" and Quirk.NO_IMPORT in quirks and not may_be_public:
            raise _does_not(operation, spec)
        if options and not options.persistent and Quirk.NO_SESSION_KEYS in quirks:
            raise no_session_keys()
        if options and family.is_always_there(spec):
            return  # the call itself is the trial
        if options and operation == "import" and self._has_keys_of(spec):
            return
        # An earlier refusal may have had another cause, so it never stops a real attempt.
        if (self._trial_of(operation, spec) if options else self._can(operation, spec)) is False:
            raise _does_not(operation, spec)

    def _has_keys_of(self, spec: cf.KeySpec) -> bool:
        if self._can("generate", spec) or self._can("import", spec):
            return True
        return any(
            spec_from(found.attributes) == spec
            for key_type in family_of(spec).key_types
            for found in self.services.store.search({Attribute.KEY_TYPE: key_type})
        )

    def _can(self, operation: str, spec: cf.KeySpec) -> bool:
        """Answer by a trial, or else by what the token has done, or else by its mechanism list."""
        generates = self._is_listed(Request(operation="generate", spec=spec))
        if operation == "generate" and not generates:
            return False
        if (outcome := self._trial_of(operation, spec)) is not None:
            return outcome
        likely = generates or family_of(spec).is_always_there(spec)
        return self._history.get((operation, spec), likely)

    def _trial_of(self, operation: str, spec: cf.KeySpec) -> bool | None:
        spec = family_of(spec).trial_spec(spec)
        return self._tried((operation, spec), partial(self._try_making, operation, spec))

    def _check_oaep(self, mechanism: cf.OAEP) -> None:
        """Try the hash and label, since SoftHSM has only SHA-1, and silently ignores a label."""
        trial = cf.OAEP(mechanism.hash, b"label" if mechanism.label else b"")
        outcome = self._tried(trial, partial(self._try_oaep, trial))
        if outcome is None:  # a label is refused untried, since ignoring it would give no error
            # p11-kit hides SHA-224 from the list of digests, so a read-only token is believed.
            read_only = self._client.token.info.flags & TokenFlag.WRITE_PROTECTED
            outcome = not mechanism.label and bool(read_only or self._has_hash(mechanism.hash))
        if not outcome:
            what = "this hash and a label" if mechanism.label else "this hash"
            raise cf.Unsupported(f"the token does not do OAEP with {what}", needs="mechanism")

    def _lacks_pss_with(self, hash: str) -> bool:
        """Return whether the token lists PSS with other hashes only, and lacks this digest too."""
        offered = self._client.offered
        listed = [name for name in DIGESTS if Mechanism[f"{name.upper()}_RSA_PKCS_PSS"] in offered]
        return bool(listed) and hash not in listed and not self._has_hash(hash)

    def _has_hash(self, hash: str) -> bool:
        """Return whether the token lists the hash. One that lists none is assumed to have all."""
        listed = {name for name, digest in DIGESTS.items() if digest in self._client.offered}
        return hash in listed or not listed

    def _check_gcm(self, mechanism: cf.GCM, request: Request) -> None:
        """Try GCM before answering a question about it, since NSS lists it but cannot stream it."""
        own_nonce = request.any_nonce and not request.streamed
        trial = 0 if own_nonce else len(mechanism.nonce or bytes(12)), request.streamed
        if request.key is None:
            self._tried(trial, partial(self._try_gcm, *trial))
        if self._trials.get(trial) is False and (request.operation == "encrypt" or not request.key):
            what = "streams" if request.streamed else "with such a nonce"
            raise cf.Unsupported(f"the token does not do GCM {what}")

    def _padded_key_wrap(self) -> CkMechanism:
        """Return the mechanism for RFC 5649. On some tokens, KEY_WRAP_PAD is another format."""
        if Mechanism.AES_KEY_WRAP_KWP in self._client.offered:
            return CkMechanism(Mechanism.AES_KEY_WRAP_KWP)
        ambiguous = CkMechanism(Mechanism.AES_KEY_WRAP_PAD)
        trial = partial(self._try_padded_key_wrap, ambiguous)
        if ambiguous.type in self._client.offered and self._tried("RFC 5649", trial):
            return ambiguous
        raise cf.Unsupported("the token does not wrap keys as RFC 5649 says")

    def _require_pkcs8(self, operation: str, spec: cf.KeySpec) -> None:
        """Refuse keys that the token wraps in a form of its own, as NSS does Edwards keys."""
        trial = self._try_wrapping if operation == "wrap" else self._try_unwrapping
        like = family_of(spec).trial_spec(spec)
        if self._tried((operation, like), partial(trial, like)) is False:
            raise cf.Unsupported(f"the token does not {operation} {spec} keys as PKCS#8")

    def _require_way_out(self, key: TokenKey) -> None:
        """Destroy and refuse a new key that is meant to leave the token, but cannot."""
        options = key.options
        if not (options.extractable or options.wrappable):
            return
        way = "export" if options.extractable else "wrap"
        try:
            question = way, key.spec, options.persistent
            if self._tried(question, partial(self._try_leaving, key)) is False:
                raise _no_way_out(way, key.spec)
        except cf.Error:
            key.destroy()
            raise

    def _tried(self, question: Hashable, trial: Callable[[], bool]) -> bool | None:
        """Run a trial once, and return its outcome, or None if it could not be run."""
        if question not in self._trials:
            try:
                self._trials[question] = trial()
            except _Untried:
                self._trials[question] = None
            except (cf.AuthenticationFailed, cf.Closed):
                raise
            except cf.KeyNotFound:  # the trial's key went with its session
                raise cf.EngineUnavailable("the token was lost during a trial of it") from None
            except cf.Error as error:
                if is_outage(error, self._client.quirks):
                    raise cf.EngineUnavailable(str(error)) from None
                self._trials[question] = False
        return self._trials[question]

    def _make(self, spec: cf.KeySpec, options: KeyOptions, material: Any) -> TokenKey:
        if material is None:
            return TokenKey(self.services, self._factory.generate(spec, options))
        return TokenKey(self.services, self._factory.import_key(spec, material, options))

    @contextmanager
    def _scratch(
        self, spec: cf.KeySpec, material: Any = None, **options: Any
    ) -> Iterator[TokenKey]:
        """Generate a session key, or import `material`, and destroy it afterwards."""
        key = self._make(spec, KeyOptions(id=os.urandom(16), **options), material)
        try:
            yield key
        finally:
            key.destroy()

    @contextmanager
    def _tool(self, spec: cf.KeySpec, material: Any = None, **options: Any) -> Iterator[TokenKey]:
        """Make a key that a trial needs. If the token refuses it, the trial cannot be run."""
        with ExitStack() as stack:
            try:
                key = stack.enter_context(self._scratch(spec, material, **options))
            except (cf.Unsupported, cf.PermissionDenied):
                raise _Untried from None
            yield key

    def _try_making(self, operation: str, spec: cf.KeySpec) -> bool:
        family = family_of(spec)
        if Quirk.NO_SESSION_KEYS in self._client.quirks:
            raise _Untried
        material = family.generate_on_host(spec) if operation == "import" else None
        try:
            with self._scratch(spec, material) as key:
                # Some tokens take a key on any curve, and fail only when it is used.
                if not (family.secret or family.is_always_there(spec)):
                    test = next(family.challenges(key.parts.main, lambda _: nullcontext()), None)
                    return bool(test and test(key.public))
        except cf.Unsupported as refusal:
            if refusal.needs == "persistent" and not self._has_session_keys(family.secret):
                raise _Untried from None
            raise
        return True

    def _has_session_keys(self, secret: bool) -> bool:
        """Return whether the token makes a session key of any of the commonest kinds."""
        for spec in (_AES,) if secret else (_EC, _RSA):
            with suppress(_Untried), self._tool(spec):
                return True
        return False

    def _try_writing(self) -> bool:
        """Make a session key, which only some write-protected tokens allow."""
        with suppress(cf.Unsupported), self._scratch(_AES, os.urandom(16)):
            pass  # `Unsupported` may only mean that it lacks AES; read-only is `PermissionDenied`
        return True

    def _try_oaep(self, mechanism: cf.OAEP) -> bool:
        if not self._is_listed(Request(operation="encrypt", spec=_RSA, mechanism=mechanism)):
            raise _Untried
        private = family_of(_RSA).generate_on_host(_RSA)
        with self._tool(_RSA, private.public_key()) as public:
            ciphertext = public.encrypt(b"trial", mechanism)
        with suppress(ValueError):
            return bool(private.decrypt(ciphertext, encryption_padding(mechanism)) == b"trial")
        return False

    def _try_gcm(self, nonce_bytes: int, streamed: bool) -> bool:
        with self._tool(_AES) as key:
            if not nonce_bytes:
                return bool(key.encrypt_with_new_nonce(b"trial", b""))
            mechanism = cf.GCM(nonce=os.urandom(nonce_bytes))
            if streamed:
                stream = key.encryptor(mechanism)
                ciphertext = stream.update(b"trial") + stream.finalize()
            else:
                ciphertext = key.encrypt(b"trial", mechanism)
            return key.decrypt(ciphertext, mechanism) == b"trial"

    def _try_leaving(self, key: TokenKey) -> bool:
        """Export the key, or wrap it under a key that is then destroyed unread."""
        if key.options.extractable:
            return key.export() is not None
        if not isinstance(key.spec, cf.AES | cf.HMACKey):
            self._padded_key_wrap()  # this refuses before a wrapping key is made in vain
        elif key.spec.bits % 64 or not self._is_listed(Request(operation="wrap", spec=_AES)):
            return self._is_listed(Request(operation="wrap", spec=_RSA, mechanism=cf.OAEP()))
        with self._tool(_AES, persistent=Quirk.NO_SESSION_KEYS in self._client.quirks) as tool:
            return bool(tool.wrap(key) if family_of(key.spec).secret else tool.wrap_private(key))

    def _try_wrapping(self, spec: cf.KeySpec) -> bool:
        private = family_of(spec).generate_on_host(spec)
        with self._tool(spec, private, extractable=True) as key:
            return bool(key.export_by_wrapping().public_key() == private.public_key())

    def _try_unwrapping(self, spec: cf.KeySpec) -> bool:
        value, private = os.urandom(16), family_of(spec).generate_on_host(spec)
        blob = aes_key_wrap_with_padding(value, to_pkcs8(private))
        with self._tool(_AES, value) as key:
            arguments = (
                self._padded_key_wrap(),
                blob,
                spec,
                KeyOptions(id=value[:8]),
                private.public_key(),
            )
            TokenKey(self.services, self._factory.unwrap(key.parts.main, *arguments)).destroy()
        return True

    def _try_padded_key_wrap(self, mechanism: CkMechanism) -> bool:
        """Recognise RFC 5649: its blob is as long as RFC 3394's here, but has other bytes.

        The keys are made on the token, so that a log of a key's backup shows no value in clear.
        """
        with (
            self._tool(_AES, wrappable=True) as key,
            self._tool(_AES) as wrapping_key,
        ):
            blob = wrapping_key.wrap_with(mechanism, key)
            return len(blob) == 24 and blob != wrapping_key.wrap(key)


def _no_way_out(way: str, spec: cf.KeySpec) -> cf.Unsupported:
    option = "extractable" if way == "export" else "wrappable"
    hint = f"do not make the key {option}, or use an engine that can {way} it"
    if way == "wrap" and family_of(spec).wrapped_form_varies:
        hint = "choose an RSA or EC key, or make this one extractable and back it up with export"
    return cf.Unsupported(f"the token cannot {way} {spec} keys, so the key was not kept", hint=hint)


def _does_not(operation: str, spec: cf.KeySpec) -> cf.Unsupported:
    hint = "generate the key on it, or unwrap it" if operation == "import" else None
    return cf.Unsupported(f"the token does not {operation} {spec} keys", hint=hint)
