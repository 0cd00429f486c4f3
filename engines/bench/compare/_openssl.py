"""Running this machine's `openssl speed -elapsed` as a baseline."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

import cryptoframe as cf

from ..._common.results import ERROR, UNSUPPORTED, Failure, Result
from .._cases import INIT_ONCE, Case
from .._measurement import spread
from ._speed import read_speed

_OLDEST = (1, 1, 1)  # the first release with -seconds and -bytes
_ARGUMENTS = {
    "hmac": ["-hmac", "sha256"],
    "cmac": ["-cmac", "aes-128-cbc"],
    "x25519": ["ecdhx25519"],
}


class OpenSSL:
    def __init__(self, callers: Sequence[int]) -> None:
        if not shutil.which("openssl"):
            raise cf.EngineUnavailable("--openssl needs the openssl command on PATH; install it")
        _, output = _openssl("version")
        found = re.search(r"^OpenSSL ((\d+)\.(\d+)\.(\d+)\S*)", output, re.MULTILINE)
        if not found or tuple(map(int, found.groups()[1:])) < _OLDEST:
            raise cf.EngineUnavailable(
                f"--openssl needs OpenSSL 1.1.1 or later, not {output.strip()!r}",
                hint="save the output of its speed -elapsed and give that to --compare",
            )
        self.name, self._callers = f"openssl {found[1]}", callers
        self._repeats: dict[tuple[Case, int], list[Result | Failure]] = {}

    @property
    def rows(self) -> list[Result]:
        return [
            _combined(case.row(self.name, 1, processes), repeats)
            for (case, processes), repeats in self._repeats.items()
        ]

    def time(self, cases: list[Case]) -> None:
        """Time one algorithm's cases for a second each, less the variants that openssl lacks."""
        cases = [replace(case, padding=None) for case in cases if case.variant in (None, INIT_ONCE)]
        for size in dict.fromkeys(case.bytes for case in cases):
            for processes in self._callers:
                rows, failure = _speed(cases[0].algorithm, size, processes)
                for case in (case for case in cases if case.bytes == size):
                    repeats = self._repeats.setdefault((case, processes), [])
                    repeats.append(rows.get(case.operation, failure))


def _speed(algorithm: str, size: int | None, processes: int) -> tuple[dict[str, Result], Failure]:
    """Return a row for each operation, and the reason for any that is missing."""
    arguments = ["speed", "-elapsed", "-seconds", "1"]
    arguments += ["-multi", str(processes)] if processes > 1 else []
    arguments += ["-bytes", str(size)] if size else []
    arguments += _ARGUMENTS.get(algorithm, ["-evp", algorithm] if size else [algorithm])
    status, output = _openssl(*arguments)
    rows: Sequence[Result] = ()
    with suppress(cf.InvalidInput):
        # With -multi the table has no sizes and a vague name, which the command makes up for.
        rows = () if status else read_speed("", f"openssl {' '.join(arguments)}\n{output}").results
    refusal = re.search(r"(?i).*(unknown|unrecognized|unsupported).*", output)
    error = refusal or re.search(r"(?i).*(error|fail).*", output)
    reason = error[0] if error else "openssl speed printed no rate"
    found = {row.operation: row for row in rows if size or row.algorithm == algorithm}
    return found, Failure(reason, UNSUPPORTED if refusal else ERROR)


def _combined(row: Result, outcomes: Sequence[Result | Failure]) -> Result:
    if failure := next((each for each in outcomes if isinstance(each, Failure)), None):
        return row.failed(failure)
    repeats = [each for each in outcomes if isinstance(each, Result)]
    rates = [each.rate for each in repeats]
    # With -multi, openssl gives rates but no counts.
    ops, seconds = sum(r.ops or 0 for r in repeats), sum(r.seconds or 0 for r in repeats)
    return replace(
        row,
        ops=ops or None,
        seconds=seconds or None,
        ops_per_second=ops / seconds if seconds else fmean(rates),
        cpu_seconds=None,
        repeats=rates,
        spread=spread(rates),
        notes=repeats[0].notes,
    )


def _openssl(*arguments: str) -> tuple[int, str]:
    """Return its exit status, and all that it printed."""
    with subprocess.Popen(
        ["openssl", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as process:
        try:
            output, _ = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the children of -multi
            raise
    return process.returncode, output
