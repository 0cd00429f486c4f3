"""What a token can do: by its mechanism list, and by trial where such lists can be wrong."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from cryptography.hazmat.primitives.keywrap import (
    aes_key_wrap_with_padding,
)

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Request, algorithms
from pkcs11 import Mechanism, MechanismFlag, TokenFlag

from .._common.host_keys import to_pkcs8
from .._common.host_mechanisms import encryption_padding
from .algorithms import family_of
from .algorithms.signing import DIGESTS
from .cryptoki import CkMechanism
from .keys import Services, TokenKey
from .objects.factory import KeyFactory, no_session_keys
from .objects.store import Store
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
_ORDINARY_PAIRS = cf.EC("P-256"), cf.RSA(2048)


class _Untried(Exception):
    """The token takes no session key of the kind that a trial needs."""


class Capabilities:
    """A trial uses session keys only, and gives None if the token cannot make those."""

    def __init__(self, store: Store, factory: KeyFactory) -> None:
        self._client, self._factory = store.client, factory
        self.services = Services(store, factory, self._padded_key_wrap, self._require_pkcs8)
        self._trials: dict[Hashable, bool | None] = {}

    def check(self, request: Request) -> None:
        family, mechanism = family_of(request.spec), request.mechanism
        if not self._is_listed(request):
            raise cf.Unsupported("the token has no mechanism for this")
        key = (
            request.key.object_for(request.operation) if isinstance(request.key, TokenKey) else None
        )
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
        """A key that is really about to be made is its own trial, so it gets none beforehand."""
        spec, operation, options = request.spec, request.operation, request.options
        family, quirks = family_of(spec), self._client.quirks
        protected = self._client.token.info.flags & TokenFlag.WRITE_PROTECTED
        if protected and not self._tried("writing", self._try_writing):
            raise cf.Unsupported(
                "the token is read-only", hint="use find_key for the keys that it has"
            )
        lacking = Quirk.NO_SECRET_GENERATION if family.secret else Quirk.NO_PAIR_GENERATION
        if operation == "generate" and lacking in quirks:
            raise _does_not(operation, spec)
        if operation == "import" and Quirk.NO_IMPORT in quirks and (family.secret or not options):
            raise _does_not(operation, spec)  # a real call for a pair may be of its public key
        if options and not options.persistent and Quirk.NO_SESSION_KEYS in quirks:
            raise no_session_keys()
        if options and family.is_always_there(spec):
            return
        if options and operation == "import" and self._has_keys_of(spec):
            return
        if (outcome := self._can(operation, spec)) is False:
            raise _does_not(operation, spec)
        if outcome is None and not (options or family.is_always_there(spec)):
            raise cf.Unsupported(f"nothing shows that the token has {spec} keys")

    def _has_keys_of(self, spec: cf.KeySpec) -> bool:
        generate = Request(operation="generate", spec=spec)
        return bool(
            (self._is_listed(generate) and self._can("generate", spec)) or self._can("import", spec)
        )

    def _can(self, operation: str, spec: cf.KeySpec) -> bool | None:
        spec = family_of(spec).trial_spec(spec)
        return self._tried((operation, spec), partial(self._try_making, operation, spec))

    def _check_oaep(self, mechanism: cf.OAEP) -> None:
        """SoftHSM lists OAEP, but has it for SHA-1 only, and silently ignores a label."""
        trial = cf.OAEP(mechanism.hash, b"label" if mechanism.label else b"")
        outcome = self._tried(trial, partial(self._try_oaep, trial))
        if outcome is None:  # a wrong hash would fail loudly, but a lost label would not
            # p11-kit hides SHA-224 from the list of digests, so a read-only token is believed.
            read_only = self._client.token.info.flags & TokenFlag.WRITE_PROTECTED
            outcome = not mechanism.label and bool(read_only or self._has_hash(mechanism.hash))
        if not outcome:
            what = "this hash and a label" if mechanism.label else "this hash"
            raise cf.Unsupported(f"the token does not do OAEP with {what}", needs="mechanism")

    def _lacks_pss_with(self, hash: str) -> bool:
        """Only a token that lists PSS hash by hash, and lacks this digest too, shows that."""
        listed = [
            name
            for name in DIGESTS
            if Mechanism[f"{name.upper()}_RSA_PKCS_PSS"] in self._client.offered
        ]
        return bool(listed) and hash not in listed and not self._has_hash(hash)

    def _has_hash(self, hash: str) -> bool:
        """PSS and OAEP hash on the token. One that lists no digests at all is believed."""
        listed = {name for name, digest in DIGESTS.items() if digest in self._client.offered}
        return hash in listed or not listed

    def _check_gcm(self, mechanism: cf.GCM, request: Request) -> None:
        """NSS lists GCM, but does not stream it. A real call that fails will speak for itself."""
        own_nonce = request.any_nonce and not request.streamed
        trial = 0 if own_nonce else len(mechanism.nonce or bytes(12)), request.streamed
        if request.key is None:
            self._tried(trial, partial(self._try_gcm, *trial))
        if self._trials.get(trial) is False and (request.operation == "encrypt" or not request.key):
            what = "streams" if request.streamed else "with such a nonce"
            raise cf.Unsupported(f"the token does not do GCM {what}")

    def _padded_key_wrap(self) -> CkMechanism:
        """CKM_AES_KEY_WRAP_PAD is RFC 5649 on some tokens, and another format on others."""
        if Mechanism.AES_KEY_WRAP_KWP in self._client.offered:
            return CkMechanism(Mechanism.AES_KEY_WRAP_KWP)
        ambiguous = CkMechanism(Mechanism.AES_KEY_WRAP_PAD)
        trial = partial(self._try_padded_key_wrap, ambiguous)
        if ambiguous.type in self._client.offered and self._tried("RFC 5649", trial):
            return ambiguous
        raise cf.Unsupported("the token does not wrap private keys as RFC 5649 says")

    def _require_pkcs8(self, operation: str, spec: cf.KeySpec) -> None:
        """NSS wraps Edwards keys in a form of its own, and SoftHSM calls a sound blob invalid."""
        trial = self._try_wrapping if operation == "wrap" else self._try_unwrapping
        like = family_of(spec).trial_spec(spec)
        if self._tried((operation, like), partial(trial, like)) is False:
            raise cf.Unsupported(f"the token does not {operation} {spec} keys as PKCS#8")

    def _tried(self, question: Hashable, trial: Callable[[], bool]) -> bool | None:
        if question not in self._trials:
            try:
                self._trials[question] = trial()
            except _Untried:
                self._trials[question] = None
            except (cf.EngineUnavailable, cf.AuthenticationFailed, cf.Closed):
                raise
            except cf.KeyNotFound:  # the trial's key went with its session
                raise cf.EngineUnavailable("the token was lost during a trial of it") from None
            except cf.Error:
                self._trials[question] = False
        return self._trials[question]

    @contextmanager
    def _scratch(
        self, spec: cf.KeySpec, material: Any = None, **options: Any
    ) -> Iterator[TokenKey]:
        """Generate a session key, or import `material`, and destroy it afterwards."""
        naming = KeyOptions(id=os.urandom(16), **options)
        if material is None:
            parts = self._factory.generate(spec, naming)
        else:
            parts = self._factory.import_key(spec, material, naming)
        key = TokenKey(self.services, parts)
        try:
            yield key
        finally:
            key.destroy()

    @contextmanager
    def _tool(self, spec: cf.KeySpec, material: Any = None, **options: Any) -> Iterator[TokenKey]:
        """As `_scratch`, for a key that a trial of something else needs."""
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
                    test = next(family.challenges(key.parts.main, _unmetered), None)
                    return bool(test and test(key.public))
        except cf.Unsupported as refusal:
            if refusal.needs == "persistent" and not self._has_session_keys(family.secret):
                raise _Untried from None
            raise
        return True

    def _has_session_keys(self, secret: bool) -> bool:
        """Tell a refusal of one key from a refusal of all session keys, by the commonest kinds."""
        for spec in (cf.AES(128),) if secret else _ORDINARY_PAIRS:
            with suppress(_Untried), self._tool(spec):
                return True
        return False

    def _try_writing(self) -> bool:
        """Some write-protected tokens take session objects, and some take nothing."""
        with suppress(cf.Unsupported), self._scratch(cf.AES(128), os.urandom(16)):
            pass  # it may be AES that the token lacks; `PermissionDenied` is the no
        return True

    def _try_oaep(self, mechanism: cf.OAEP) -> bool:
        if not self._is_listed(
            Request(operation="encrypt", spec=cf.RSA(2048), mechanism=mechanism)
        ):
            raise _Untried
        private = family_of(cf.RSA(2048)).generate_on_host(cf.RSA(2048))
        with self._tool(cf.RSA(2048), private.public_key()) as public:
            ciphertext = public.encrypt(b"trial", mechanism)
        with suppress(ValueError):
            return bool(private.decrypt(ciphertext, encryption_padding(mechanism)) == b"trial")
        return False

    def _try_gcm(self, nonce_bytes: int, streamed: bool) -> bool:
        with self._tool(cf.AES(128)) as key:
            if not nonce_bytes:
                return bool(key.encrypt_with_new_nonce(b"trial", b""))
            mechanism = cf.GCM(nonce=os.urandom(nonce_bytes))
            if streamed:
                stream = key.encryptor(mechanism)
                ciphertext = stream.update(b"trial") + stream.finalize()
            else:
                ciphertext = key.encrypt(b"trial", mechanism)
            return key.decrypt(ciphertext, mechanism) == b"trial"

    def _try_wrapping(self, spec: cf.KeySpec) -> bool:
        private = family_of(spec).generate_on_host(spec)
        with self._tool(spec, private, extractable=True) as key:
            return bool(key.export_by_wrapping().public_key() == private.public_key())

    def _try_unwrapping(self, spec: cf.KeySpec) -> bool:
        value, private = os.urandom(16), family_of(spec).generate_on_host(spec)
        blob, options = (
            aes_key_wrap_with_padding(value, to_pkcs8(private)),
            KeyOptions(id=value[:8]),
        )
        with self._tool(cf.AES(128), value) as key:
            arguments = self._padded_key_wrap(), blob, spec, options, private.public_key()
            TokenKey(self.services, self._factory.unwrap(key.parts.main, *arguments)).destroy()
        return True

    def _try_padded_key_wrap(self, mechanism: CkMechanism) -> bool:
        """RFC 5649 adds 8 bytes to a key of whole blocks, as RFC 3394 does, but other bytes.

        The keys are made on the token, so that a log of a key's backup shows no value in clear.
        """
        with (
            self._tool(cf.AES(128), wrappable=True) as key,
            self._tool(cf.AES(128)) as wrapping_key,
        ):
            blob = wrapping_key.wrap_with(mechanism, key)
            return len(blob) == 24 and blob != wrapping_key.wrap(key)


def _unmetered(request: Request) -> nullcontext[None]:
    return nullcontext()


def _does_not(operation: str, spec: cf.KeySpec) -> cf.Unsupported:
    hint = "generate the key on it, or unwrap it" if operation == "import" else None
    return cf.Unsupported(f"the token does not {operation} {spec} keys", hint=hint)
