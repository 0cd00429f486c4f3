"""What a token can do: by its mechanism list, by trials, and by what it has done and refused."""

from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Request, algorithms
from pkcs11 import Attribute, Mechanism, MechanismFlag, TokenFlag

from . import trials
from .algorithms import family_of, spec_from
from .algorithms.key_object import USAGE_FLAGS
from .algorithms.signing import DIGESTS
from .cryptoki import CkMechanism, CryptokiError
from .keys import Services, TokenKey
from .objects.certificates import ChainReader
from .objects.factory import KeyFactory
from .objects.order import no_session_keys
from .objects.store import Store
from .quirks import Quirk

# An operation's flag on a mechanism has the same name as its flag on a key.
_FLAGS = {name: MechanismFlag[Attribute(flag).name] for name, flag in USAGE_FLAGS.items()}
_FLAGS["generate"] = MechanismFlag.GENERATE | MechanismFlag.GENERATE_KEY_PAIR


class Capabilities:
    """Answers `supports`. It also makes keys, to learn which kinds the token accepts."""

    def __init__(self, store: Store) -> None:
        self._client, self._factory = store.client, KeyFactory(store)
        checks = self._padded_key_wrap, self._require_pkcs8, self._require_can_leave
        self.services = Services(store, self._factory, ChainReader(store), *checks)
        self._trials = trials.Trials(self._make, store.client.quirks)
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
        self._require_can_leave(key)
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
        elif not (key or family.is_commonplace(request.spec) or self._has_keys_of(request.spec)):
            raise cf.Unsupported(f"the token does not take {request.spec} keys")
        if isinstance(mechanism, cf.OAEP):
            self._check_oaep(mechanism)
        elif isinstance(mechanism, cf.PSS):
            self._check_pss(mechanism.hash)
        elif isinstance(mechanism, cf.GCM):
            self._check_gcm(mechanism, request)
        elif isinstance(mechanism, cf.KWP):
            self._padded_key_wrap()

    def _lists(self, operation: str, spec: cf.KeySpec, mechanism: Any = None) -> bool:
        return self._is_listed(Request(operation=operation, spec=spec, mechanism=mechanism))

    def _is_listed(self, request: Request) -> bool:
        spec, operation, offered = request.spec, request.operation, self._client.offered
        family = family_of(spec)
        if operation == "import":  # a key is worth importing if the token can use it
            return any(
                self._lists(use, spec, mechanism)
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
        if protected and not self._trials.run(trials.writing):
            raise cf.Unsupported("the token is read-only", hint="use find_key for the keys it has")
        lacking = Quirk.NO_SECRET_GENERATION if family.secret else Quirk.NO_PAIR_GENERATION
        if operation == "generate" and lacking in quirks:
            raise _does_not(operation, spec)
        may_be_public = options and not family.secret and Quirk.NO_PUBLIC_IMPORT not in quirks
        if operation == "import" and Quirk.NO_IMPORT in quirks and not may_be_public:
            raise _does_not(operation, spec)
        if options and not options.persistent and Quirk.NO_SESSION_KEYS in quirks:
            raise no_session_keys()
        # A TPM refuses this with the code that it also gives when it is full.
        if options and options.usage == frozenset({"unwrap"}) and Quirk.TIED_USAGE in quirks:
            raise cf.Unsupported("the token has no keys that only unwrap", needs="usage")
        if options and family.is_commonplace(spec):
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
        generates = self._lists("generate", spec)
        if operation == "generate" and not generates:
            return False
        if (outcome := self._trial_of(operation, spec)) is not None:
            return outcome
        likely = generates or family_of(spec).is_commonplace(spec)
        return self._history.get((operation, spec), likely)

    def _trial_of(self, operation: str, spec: cf.KeySpec) -> bool | None:
        if Quirk.NO_SESSION_KEYS in self._client.quirks:
            return None
        return self._trials.run(trials.making, operation, trials.quick(spec))

    def _check_oaep(self, mechanism: cf.OAEP) -> None:
        outcome, like = None, cf.OAEP(mechanism.hash, b"label" if mechanism.label else b"")
        if self._lists("encrypt", trials.RSA, like):
            outcome = self._trials.run(trials.oaep, like)
        if outcome is None:  # a label is refused untried, since ignoring it would give no error
            # p11-kit hides SHA-224 from the list of digests, so a read-only token is believed.
            read_only = self._client.token.info.flags & TokenFlag.WRITE_PROTECTED
            outcome = not mechanism.label and bool(read_only or self._has_hash(mechanism.hash))
        if not outcome:
            what = "this hash and a label" if mechanism.label else "this hash"
            raise cf.Unsupported(f"the token does not do OAEP with {what}", needs="mechanism")

    def _check_pss(self, hash: str) -> None:
        """Refuse a hash if the token lists PSS with other hashes only, and lacks its digest."""
        offered = self._client.offered
        listed = [name for name in DIGESTS if Mechanism[f"{name.upper()}_RSA_PKCS_PSS"] in offered]
        if listed and hash not in listed and not self._has_hash(hash):
            raise cf.Unsupported("the token does not do PSS with this hash", needs="mechanism")

    def _has_hash(self, hash: str) -> bool:
        """Return whether the token lists the hash. One that lists none is assumed to have all."""
        listed = {name for name, digest in DIGESTS.items() if digest in self._client.offered}
        return hash in listed or not listed

    def _check_gcm(self, mechanism: cf.GCM, request: Request) -> None:
        """Try GCM before answering a question about it, since NSS lists it but cannot stream it."""
        own_nonce = request.any_nonce and not request.streamed
        form = 0 if own_nonce else len(mechanism.nonce or bytes(12)), request.streamed
        if request.key is None:
            self._trials.run(trials.gcm, *form)
        failed = self._trials.outcomes.get((trials.gcm, form)) is False
        if failed and (request.operation == "encrypt" or not request.key):
            what = "streams" if request.streamed else "with such a nonce"
            raise cf.Unsupported(f"the token does not do GCM {what}")

    def _padded_key_wrap(self) -> CkMechanism:
        """Return the mechanism for RFC 5649. On some tokens, KEY_WRAP_PAD is another format."""
        offered, ambiguous = self._client.offered, Mechanism.AES_KEY_WRAP_PAD
        if Mechanism.AES_KEY_WRAP_KWP in offered:
            return CkMechanism(Mechanism.AES_KEY_WRAP_KWP)
        if ambiguous in offered and self._trials.run(trials.rfc_5649, ambiguous):
            return CkMechanism(ambiguous)
        raise cf.Unsupported("the token does not wrap keys as RFC 5649 says")

    def _require_pkcs8(self, operation: str, spec: cf.KeySpec) -> None:
        """Refuse keys that the token wraps in a form of its own, as NSS does Edwards keys."""
        trial = trials.wrapping_as_pkcs8 if operation == "wrap" else trials.unwrapping_pkcs8
        if self._trials.run(trial, trials.quick(spec)) is False:
            raise cf.Unsupported(f"the token does not {operation} {spec} keys as PKCS#8")

    def _require_can_leave(self, key: TokenKey) -> None:
        """Destroy and refuse a new key that is meant to leave the token, but cannot."""
        try:
            if (key.options.extractable or key.options.wrappable) and self._can_leave(key) is False:
                raise _cannot_leave(key)
        except cf.Error:
            key.destroy()
            raise

    def _can_leave(self, key: TokenKey) -> bool | None:
        kind = key.spec, key.options.persistent
        if key.options.extractable:
            return self._trials.run(trials.exporting, key, about=kind)
        if not isinstance(key.spec, cf.AES | cf.HMACKey):
            try:
                self._padded_key_wrap()
            except cf.Unsupported:
                return False
        elif key.spec.bits % 64 or not self._lists("wrap", trials.AES):
            return self._lists("wrap", trials.RSA, cf.OAEP())
        stored_only = Quirk.NO_SESSION_KEYS in self._client.quirks
        return self._trials.run(trials.wrapping, key, stored_only, about=kind)

    def _make(self, spec: cf.KeySpec, options: KeyOptions, material: Any) -> TokenKey:
        return TokenKey(self.services, self._factory.create(spec, options, material))


def _cannot_leave(key: TokenKey) -> cf.Unsupported:
    way, option = ("export", "extractable") if key.options.extractable else ("wrap", "wrappable")
    spec, hint = key.spec, f"do not make the key {option}, or use an engine that can {way} it"
    if way == "wrap" and family_of(spec).wrapped_form_varies:
        hint = "choose an RSA or EC key, or make this one extractable and back it up with export"
    return cf.Unsupported(f"the token cannot {way} {spec} keys, so the key was not kept", hint=hint)


def _does_not(operation: str, spec: cf.KeySpec) -> cf.Unsupported:
    hint = "generate the key on it, or unwrap it" if operation == "import" else None
    return cf.Unsupported(f"the token does not {operation} {spec} keys", hint=hint)
