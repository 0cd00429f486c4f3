"""This machine's `openssl speed -elapsed`, as a baseline."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from statistics import fmean

import cryptoframe as cf

from .._catalogue import INIT_ONCE, Case
from .._importing import Unreadable, read_speed
from .._results import ERROR, OK, UNSUPPORTED, Result, spread

_OLDEST = (1, 1, 1)  # the first with -seconds and -bytes


class OpenSSL:
    def __init__(self) -> None:
        if not shutil.which("openssl"):
            raise cf.EngineUnavailable("--openssl needs the openssl command on PATH; install it")
        _, output = _openssl("version")
        found = re.search(r"^OpenSSL ((\d+)\.(\d+)\.(\d+)\S*)", output, re.MULTILINE)
        if not found or tuple(map(int, found.groups()[1:])) < _OLDEST:
            raise cf.EngineUnavailable(
                f"--openssl needs OpenSSL 1.1.1 or later, not {output.strip()!r}; "
                "save the output of its speed -elapsed and give that to --compare"
            )
        self.name = f"openssl {found[1]}"

    def time(self, cases: list[Case], callers: Sequence[int]) -> Iterator[Result]:
        """A second of each case of one algorithm, less the variants that it cannot time."""
        cases = [case for case in cases if case.variant in (None, INIT_ONCE)]
        for size in dict.fromkeys(case.bytes for case in cases):
            for processes in callers:
                of_size = [case for case in cases if case.bytes == size]
                yield from self._time(of_size, processes)

    def _time(self, cases: list[Case], processes: int) -> Iterator[Result]:
        algorithm, size = cases[0].algorithm, cases[0].bytes
        arguments = ["-elapsed", "-seconds", "1"]
        arguments += ["-multi", str(processes)] if processes > 1 else []
        if size:
            named = ["-hmac", "sha256"] if algorithm == "hmac" else ["-evp", algorithm]
            arguments += ["-bytes", str(size), *named]
        else:
            arguments.append(algorithm)
        failed, output = _openssl("speed", *arguments)
        rows: Sequence[Result] = ()
        with suppress(Unreadable):
            # With -multi, its table names a cipher or MAC vaguely, and has no sizes.
            rows = read_speed("openssl", f"openssl speed {' '.join(arguments)}\n{output}").results
        found = {row.operation: row for row in rows if size or row.algorithm == algorithm}
        for case in cases:
            row = Result(engine=self.name, **asdict(case), processes=processes)
            if (figure := found.get(case.operation)) and not failed:
                yield replace(
                    row,
                    ops=figure.ops,
                    seconds=figure.seconds,
                    ops_per_second=figure.ops_per_second,
                    cpu_seconds=None,
                    notes=figure.notes,
                )
            else:
                yield _without_rate(row, output)


def combined(repeats: Sequence[Result]) -> Result:
    """One row from its repeats. With -multi, openssl gives rates but no counts."""
    if failed := [each for each in repeats if each.status != OK]:
        return failed[0]
    rates = [each.ops_per_second or 0 for each in repeats]
    row = replace(repeats[0], repeats=rates, spread=spread(rates))
    if not all(each.ops and each.seconds for each in repeats):
        return replace(row, ops=None, seconds=None, ops_per_second=fmean(rates))
    ops = sum(each.ops or 0 for each in repeats)
    seconds = sum(each.seconds or 0 for each in repeats)
    return replace(row, ops=ops, seconds=seconds, ops_per_second=ops / seconds)


def _without_rate(row: Result, output: str) -> Result:
    lines = output.strip().splitlines()
    refusals = [line for line in lines if re.search("unknown|unrecognized|unsupported", line, re.I)]
    errors = [line for line in lines if re.search("error|fail", line, re.I)]
    reason = [*refusals, *errors, "openssl speed printed no rate"][0]
    status = UNSUPPORTED if refusals else ERROR
    return replace(row, status=status, reason=reason, errors=int(status == ERROR))


def _openssl(*arguments: str) -> tuple[bool, str]:
    """Whether it failed, and all that it printed."""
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
    return process.returncode != 0, output
