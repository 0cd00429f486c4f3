"""The checks that `doctor` makes, in order."""

from argparse import Namespace
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import cryptoframe as cf
from cryptoframe.tools import key_type, load_configuration
from cryptoframe_engines._common.terminal import open_engine

from .. import _objects, _options
from .._catalogue import DIGESTS, SPECS, Use, uses_of
from .._output import in_words, message_of
from .trials import SCRATCH_PREFIX, Trials, WrongAnswer

Status = Literal["ok", "unsupported", "untried", "warning", "failed"]

_DEVELOPMENT_TOKEN = "`cryptoframe token dev` makes a SoftHSM token to develop against."
_USE_STORED_KEYS = "Add --scratch-keys to store keys and remove them, or name a key with --label."
_USE_EXISTING_KEY = "It may still work with an existing key: name one with --label."
_ADVICE: dict[type[cf.Error], str] = {
    cf.AuthenticationFailed: "Check the PIN or password. A token locks after a few wrong ones.",
    cf.EngineUnavailable: "Check the spec and the connection. For tokens, `cryptoframe list tokens`"
    f" shows the specs, and {_DEVELOPMENT_TOKEN}",
    cf.InvalidInput: f"Correct the spec or the configuration file. {_DEVELOPMENT_TOKEN}",
    cf.Timeout: "Check the token and its connection, or give a longer --call-timeout.",
    WrongAnswer: "Put it in deny_mechanisms, and tell the engine's maker.",
}


@dataclass(frozen=True)
class Finding:
    status: Status
    check: str
    detail: str | None = None
    mend: str | None = None
    """What to do about it."""

    def __str__(self) -> str:
        return f"{self.status:12}{self.check}{f': {self.detail}' if self.detail else ''}"


@dataclass
class Facts:
    engine: str | None = None
    pkcs11: dict[str, Any] | None = None
    tried: int = 0
    """How many operations with a key were carried out and checked."""
    unsupported_key_types: list[str] = field(default_factory=list)


class Examination:
    def __init__(self, options: Namespace) -> None:
        self.facts = Facts()
        self._options = options
        self._check = "configuration"
        self._needs_stored_keys = False
        self._lacking_in_family: dict[type, list[Use]] = {}

    def run(self) -> Generator[Finding, None, None]:
        try:
            yield Finding("ok", self._check, str(load_configuration().path or "there is no file"))
            self._check = "open and log in"
            with (
                open_engine(self._options) as engine,
                cf.open("software", allow_weak=True) as reference,
            ):
                self._engine = engine
                self._trials = Trials(engine, reference, may_store=self._options.scratch_keys)
                yield from self._opened()
                self._check = "close"
        except cf.Error as error:
            yield _outcome(self._check, error)
            if self.facts.engine and self._check != "close":
                yield Finding("untried", "the remaining checks")

    def _opened(self) -> Iterator[Finding]:
        engine, facts = self._engine, self.facts
        if engine.holds_keys:  # opening a remote engine may send nothing to it
            engine.ping()
        facts.engine, facts.pkcs11 = engine.name, _objects.describe_token(engine)
        where = "stay on it" if engine.holds_keys else "are in this process's memory"
        advice = _DEVELOPMENT_TOKEN if engine.name.startswith("software") else None
        yield Finding("ok", self._check, f"{engine.name}; private keys {where}", advice)
        for name, error in (
            engine.ping_members() if isinstance(engine, cf.Metaslot) else {}
        ).items():
            if error:
                yield Finding("warning", f"member {name}", message_of(error))
        yield from self._step("stored keys", self._stored_keys())
        if _options.names_key(self._options):
            yield from self._step("existing key", self._existing_key())
        for spec in SPECS:
            yield from self._step(key_type(spec), self._key_type(spec))
        for use in DIGESTS:
            yield from self._step(str(use), self._digest(use))
        if absent := ", ".join(facts.unsupported_key_types):
            yield Finding("ok", "key types", f"the engine does not offer {absent}")
        if not facts.tried:
            # An engine that has only stored keys is not at fault when doctor may not store any.
            status: Status = "warning" if self._needs_stored_keys else "failed"
            yield Finding(status, "overall", "no key could be tried", _USE_STORED_KEYS)

    def _step(self, check: str, findings: Iterator[Finding]) -> Iterator[Finding]:
        """Yield a step's findings. An error ends only this step, unless it is a timeout."""
        self._check = check
        try:
            yield from findings
        except cf.Timeout:
            raise
        except cf.Error as error:
            self._needs_stored_keys |= error.needs == "persistent"
            yield _outcome(check, error)

    def _stored_keys(self) -> Iterator[Finding]:
        keys, check = self._engine.keys(), self._check
        yield Finding("ok", check, str(len(keys) or "none; if there should be, check the spec"))
        for label, count in Counter(key.label for key in keys).items():
            if label and count > 1 and self._is_ambiguous(label):
                problem = f"{count} keys have the label {label!r}"
                yield Finding("warning", check, problem, "Find them by id, or rename some.")
            if label and label.startswith(SCRATCH_PREFIX):
                problem = f"{label!r} is from a doctor that was killed, or is still running"
                yield Finding("warning", check, problem, "Remove it with `cryptoframe delete`.")
        for key in keys:
            try:
                if isinstance(key, cf.PrivateKey):
                    key.public_key()
            except cf.KeyNotFound as error:
                yield Finding("warning", check, message_of(error))

    def _is_ambiguous(self, label: str) -> bool:
        """The versions of a Vault key share a label, which still finds just one of them."""
        with suppress(cf.AmbiguousKey):
            self._engine.find_key(label=label)
            return False
        return True

    def _existing_key(self) -> Iterator[Finding]:
        key = self._engine.find_key(label=self._options.label, id=self._options.id)
        uses = self._trials.possible_uses(key)
        yield Finding("ok", self._check, in_words(key))
        checker = self._trials.checker(key)
        for use in uses:
            yield from self._step(f"existing {use}", self._use(use, key, checker))

    def _key_type(self, spec: cf.KeySpec) -> Iterator[Finding]:
        answers = {use: use.explain(self._engine) for use in uses_of(spec)}
        if not any(answers.values()):
            self.facts.unsupported_key_types.append(key_type(spec))
            return
        # What the first size of a family lacks is not reported again for the other sizes.
        lacking = [use for use in answers if not answers[use]]
        first = self._lacking_in_family.setdefault(type(spec), lacking)
        for use in lacking:
            if first is lacking or use not in (replace(each, spec=spec) for each in first):
                yield Finding("unsupported", str(use), answers[use].fallback_reason)
        wrapping = [use for use in answers if answers[use] and use.operation == "wrap"]
        others = [use for use in answers if answers[use] and use not in wrapping]
        for uses, usage in (others, None), (wrapping, {"wrap", "unwrap"}):
            with self._trials.new_key(spec, usage) if uses else nullcontext(()) as keys:
                for use in uses:
                    yield from self._step(str(use), self._use(use, *keys))

    def _use(self, use: Use, key: cf.Key, checker: cf.Key) -> Iterator[Finding]:
        self._trials.run(use, key, checker)
        self.facts.tried += 1
        if checker is key:
            yield Finding("ok", self._check, "a round trip only, as the key's value is unknown")
        else:
            yield Finding("ok", self._check, self._member(use, key))

    def _digest(self, use: Use) -> Iterator[Finding]:
        if not (answer := use.explain(self._engine)):
            yield Finding("unsupported", self._check, answer.fallback_reason)
            return
        self._trials.digest(str(use.spec))
        yield Finding("ok", self._check, self._member(use))

    def _member(self, use: Use, key: cf.Key | None = None) -> str | None:
        is_metaslot = isinstance(self._engine, cf.Metaslot)
        return str(use.explain(self._engine, key)) if is_metaslot else None


def _outcome(check: str, error: cf.Error) -> Finding:
    if error.needs == "persistent":
        return Finding("untried", check, error.problem, _USE_STORED_KEYS)
    if isinstance(error, cf.Unsupported | cf.PermissionDenied):
        return Finding("untried", check, message_of(error), _USE_EXISTING_KEY)
    return Finding("failed", check, message_of(error), _ADVICE.get(type(error)))
