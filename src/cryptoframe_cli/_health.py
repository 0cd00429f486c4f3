"""`ping` and `doctor`: the quick check of an engine, and the thorough one."""

import platform
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Literal

from cryptography.hazmat.backends.openssl import backend

import cryptoframe as cf
from cryptoframe.tools import key_type, load_configuration
from cryptoframe_engines.pkcs11 import TokenProvider

from . import _objects, _options
from ._output import described, in_words, message_of, report, show, warn
from ._uses import DIGESTS, OPAQUE, SCRATCH_PREFIX, SPECS, Trials, Use, WrongAnswer, uses_of

Status = Literal["ok", "unsupported", "untried", "warning", "failed"]

_PACKAGES = ("cryptoframe", "cryptography", "python-pkcs11")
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


def add_commands(commands: _options.Commands) -> None:
    _options.add_key_name(_options.command(commands, "ping --label web --call-timeout 5", _ping))
    doctor = _options.command(commands, "doctor --label web", _doctor)
    _options.add_key_name(doctor)
    text = "if the engine has no temporary keys, store keys to try, and remove them"
    doctor.add_argument("--scratch-keys", action="store_true", help=text)


def _ping(options: Namespace) -> int:
    """Check that an engine answers, and that a key works if one is named."""
    with _options.open_engine(options) as engine:
        members = _member_errors(engine)
        lines = [f"{name}: {error or 'answers'}" for name, error in members.items()]
        rows = [{"name": name, "up": not text, "message": text} for name, text in members.items()]
        result: dict[str, object] = {"engine": engine.name, "up": True, "members": rows}
        try:
            engine.ping()
            lines.append(f"{engine.name} answers.")
            if _options.names_key(options):
                key = engine.find_key(label=options.label, id=options.id)
                use = (trials := Trials(engine)).possible_uses(key)[0]
                trials.run(use, key)
                lines.append(f"Used {in_words(key)} to {use.operation}.")
                result["key"] = described(key)
        except cf.Error as error:
            warn(message_of(error))
            result |= {"up": False, "error": type(error).__name__, "message": message_of(error)}
    report(options, result, *lines)
    return 0 if result["up"] else 1


def _member_errors(engine: cf.Engine) -> dict[str, str | None]:
    errors = engine.ping_members() if isinstance(engine, cf.Metaslot) else {}
    return {name: message_of(error) if error else None for name, error in errors.items()}


def _doctor(options: Namespace) -> int:
    """Try each mechanism, and a key if one is named, and say what to fix."""
    examination = Examination(options)
    examination.run()
    counts = Counter(finding["status"] for finding in examination.findings)
    versions = {name: version(name) for name in _PACKAGES} | {
        "openssl": backend.openssl_version_text(),
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    result = {"healthy": not counts["failed"], "versions": versions, **examination.facts}
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    report(options, {**result, "findings": examination.findings}, "", summary)
    return 1 if counts["failed"] else 0


class Examination:
    def __init__(self, options: Namespace) -> None:
        self.findings: list[dict[str, str | None]] = []
        self.facts: dict[str, Any] = {"engine": None, "pkcs11": None, "tried": 0}
        self._absent = self.facts["unsupported_key_types"] = list[str]()
        self._options, self._check, self._advised = options, "configuration", set[str | None]()
        self._lacking_in_family: dict[type, list[Use]] = {}

    def run(self) -> None:
        try:
            self._note("ok", str(load_configuration().path or "there is no file"))
            self._check = "open and log in"
            with _options.open_engine(self._options) as self._engine:
                self._trials = Trials(self._engine, may_store=self._options.scratch_keys)
                self._describe()
                self._try_everything()
                self._check = "close"
        except cf.Error as error:
            self._note_error(error)
            if self.facts["engine"] and self._check != "close":
                self._note("untried", check="the remaining checks")

    def _note(
        self, status: Status, detail: str | None = None, mend: str | None = None, check: str = ""
    ) -> None:
        """Record a finding, and show it at once, since a token may take a minute over its keys."""
        check = check or self._check
        if not self._options.json:
            show(f"{status:12}{check}{f': {detail}' if detail else ''}")
            if mend and mend not in self._advised:
                show(f"{'':12}{mend}")
        self.findings.append({"status": status, "check": check, "detail": detail, "mend": mend})
        self._advised.add(mend)

    def _note_error(self, error: cf.Error) -> None:
        if error.needs == "persistent":
            self._note("untried", error.problem, _USE_STORED_KEYS)
        elif isinstance(error, cf.Unsupported | cf.PermissionDenied):
            self._note("untried", message_of(error), _USE_EXISTING_KEY)
        else:
            self._note("failed", message_of(error), _ADVICE.get(type(error)))

    @contextmanager
    def _step(self, check: str) -> Iterator[None]:
        """Name the findings of a block. An error ends only that block, unless it is a timeout."""
        self._check = check
        try:
            yield
        except cf.Timeout:
            raise
        except cf.Error as error:
            self._check = check
            self._note_error(error)

    def _describe(self) -> None:
        engine = self._engine
        if engine.holds_keys:  # opening a remote engine may send nothing to it
            engine.ping()
        token = _objects.ask_token(engine, TokenProvider.describe)
        self.facts |= {"engine": engine.name, "pkcs11": token}
        where = "stay on it" if engine.holds_keys else "are in this process's memory"
        advice = _DEVELOPMENT_TOKEN if engine.name.startswith("software") else None
        self._note("ok", f"{engine.name}; private keys {where}", advice)
        for name, error in _member_errors(engine).items():
            if error:
                self._note("warning", error, check=f"member {name}")

    def _try_everything(self) -> None:
        with self._step("stored keys"):
            self._stored_keys()
        if _options.names_key(self._options):
            with self._step("existing key"):
                key = self._engine.find_key(label=self._options.label, id=self._options.id)
                uses = self._trials.possible_uses(key)
                self._note("ok", in_words(key))
                self._try(uses, key, prefix="existing ")
        for spec in SPECS:
            with self._step(key_type(spec)):
                self._key_type(spec)
        for use in DIGESTS:
            with self._step(str(use)):
                if answer := use.explain(self._engine):
                    self._trials.digest(str(use.spec))
                    self._note("ok", self._member(use))
                else:
                    self._note("unsupported", answer.fallback_reason)
        if absent := ", ".join(self._absent):
            self._note("ok", f"the engine does not offer {absent}", check="key types")
        if not self.facts["tried"]:
            # An engine that has only stored keys is not at fault when doctor may not store any.
            status: Status = "warning" if _USE_STORED_KEYS in self._advised else "failed"
            self._note(status, "no key could be tried", _USE_STORED_KEYS, check="overall")

    def _stored_keys(self) -> None:
        keys = self._engine.keys()
        self._note("ok", str(len(keys) or "none; if there should be, check the spec"))
        for label, count in _objects.ambiguous_labels(keys).items():
            problem = f"{count} keys have the label {label!r}"
            self._note("warning", problem, "Find them by id, or rename some.")
        for key in keys:
            if (key.label or "").startswith(SCRATCH_PREFIX):
                problem = f"{key.label!r} is from a doctor that was killed, or is still running"
                self._note("warning", problem, "Remove it with `cryptoframe delete`.")
            try:
                if isinstance(key, cf.PrivateKey):
                    key.public_key()
            except cf.KeyNotFound as error:
                self._note("warning", message_of(error))

    def _key_type(self, spec: cf.KeySpec) -> None:
        answers = {use: use.explain(self._engine) for use in uses_of(spec)}
        if not any(answers.values()):
            self._absent.append(key_type(spec))
            return
        # What the first size of a family lacks is not reported again for the other sizes.
        lacking = [use for use in answers if not answers[use] and use != OPAQUE]
        first = self._lacking_in_family.setdefault(type(spec), lacking)
        for use in lacking:
            if first is lacking or use not in (replace(each, spec=spec) for each in first):
                self._note("unsupported", answers[use].fallback_reason, check=str(use))
        wrapping = [use for use in answers if answers[use] and use.operation == "wrap"]
        others = [use for use in answers if answers[use] and use not in wrapping]
        for uses, usage in (others, None), (wrapping, {"wrap", "unwrap"}):
            if uses:
                with self._trials.new_key(spec, usage) as (key, twin):
                    self._try(uses, key, twin)

    def _try(self, uses: list[Use], key: cf.Key, twin: Any = None, prefix: str = "") -> None:
        is_checked = twin or not isinstance(key, cf.SecretKey)
        for use in uses:
            with self._step(f"{prefix}{use}"):
                self._trials.run(use, key, twin)
                self.facts["tried"] += 1
                unchecked = "a round trip only, as the key's value is unknown"
                self._note("ok", self._member(use, key) if is_checked else unchecked)

    def _member(self, use: Use, key: cf.Key | None = None) -> str | None:
        is_metaslot = isinstance(self._engine, cf.Metaslot)
        return str(use.explain(self._engine, key)) if is_metaslot else None
