"""`doctor`: open the engine, try it, and say what to fix."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import chain

import cryptoframe as cf
from cryptoframe import _config
from cryptoframe_engines._common.terminal import open_engine

from ._catalogue import DIGESTS, SPECS, Use, uses_of
from ._options import Commands, command
from ._output import message_of, report, show
from ._trials import Trials, WrongAnswer

_ADVICE: dict[type[cf.Error], str] = {
    cf.AuthenticationFailed: "Check the PIN or password. A token locks after a few wrong ones.",
    cf.EngineUnavailable: (
        "`cryptoframe list tokens --module PATH` shows what a module has, and a spec for each."
    ),
    cf.InvalidInput: "Correct the spec or the configuration file.",
}


@dataclass(frozen=True)
class Finding:
    status: str
    """ok, unsupported, warning or failed. Only the last makes the command fail."""
    check: str
    detail: str | None = None
    mend: str | None = None

    def __str__(self) -> str:
        return f"{self.status:12}{self.check}{f': {self.detail}' if self.detail else ''}"


def add_commands(commands: Commands) -> None:
    command(commands, "doctor", "open an engine, try each mechanism, and say what to fix", _doctor)


def _doctor(options: Namespace) -> int:
    findings = []
    for finding in _examine(options):
        findings.append(finding)
        if not options.json:  # as they come: a token may take a minute over its keys
            show(str(finding), *([" " * 12 + finding.mend] if finding.mend else []))
    counts = Counter(finding.status for finding in findings)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    result = {"healthy": not counts["failed"], "findings": [asdict(each) for each in findings]}
    report(options, result, "", summary)
    return int(bool(counts["failed"]))


def _examine(options: Namespace) -> Iterator[Finding]:
    try:
        yield Finding("ok", "configuration", str(_config.load().path or "there is no file"))
    except cf.Error as error:
        yield _failed("configuration", error)
        return
    try:
        engine = open_engine(options)
    except cf.Error as error:
        yield _failed("open and log in", error)
        return
    with engine, cf.open("software") as reference:
        where = "stay on it" if engine.holds_keys else "are in this process's memory"
        yield Finding("ok", "open and log in", f"{engine.name}; private keys {where}")
        yield from _stored_keys(engine)
        trials = Trials(engine, reference)
        for use in [*chain(*map(uses_of, SPECS)), *DIGESTS]:
            yield _tried(engine, trials, use)


def _stored_keys(engine: cf.Engine) -> Iterator[Finding]:
    try:
        keys = engine.keys()
    except cf.Error as error:
        yield _failed("stored keys", error)
        return
    yield Finding("ok", "stored keys", str(len(keys) or "none; if there should be, check the spec"))
    for label, count in Counter(key.label for key in keys).items():
        if label and count > 1:
            problem = f"{count} keys have the label {label!r}"
            yield Finding("warning", "stored keys", problem, "Find them by id, or delete some.")
    for key in keys:
        try:
            if isinstance(key, cf.PrivateKey):
                key.public_key()
        except cf.KeyNotFound as error:
            yield Finding("warning", "stored keys", str(error))


def _tried(engine: cf.Engine, trials: Trials, use: Use) -> Finding:
    check = " ".join(filter(None, use.described().values()))
    try:
        where = engine.explain(use.spec, use.mechanism, operation=use.operation)
        if not where:
            return Finding("unsupported", check, where.fallback_reason)
        trials.run(use)
    except WrongAnswer:
        mend = "Put it in deny_mechanisms, and tell the engine's maker."
        return Finding("failed", check, "its output is not what software gives or accepts", mend)
    except (cf.Unsupported, cf.PermissionDenied) as error:
        mend = "It may still work with a stored key: try `cryptoframe sign` or `encrypt`."
        return Finding("warning", check, f"listed, but could not be tried: {error}", mend)
    except cf.Error as error:
        return _failed(check, error)
    return Finding("ok", check, str(where) if isinstance(engine, cf.Metaslot) else None)


def _failed(check: str, error: cf.Error) -> Finding:
    return Finding("failed", check, message_of(error), _ADVICE.get(type(error)))
