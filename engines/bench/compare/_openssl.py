"""Running this machine's `openssl speed -elapsed` as a baseline."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from subprocess import PIPE, STDOUT

import cryptoframe as cf

from ..._common.results import ERROR, UNSUPPORTED, Failure, Result
from .._cases import INIT_ONCE, Case
from .._measurement import Measurement, Sample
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
        self._measurements: dict[tuple[Case, int], Measurement] = {}

    @property
    def rows(self) -> list[Result]:
        # With -multi, openssl gives rates but no counts. Its turns are too far apart to be paired.
        rows = (replace(each.result(), slices=()) for each in self._measurements.values())
        return [replace(r, ops=None, seconds=None) if r.rate and r.callers > 1 else r for r in rows]

    def time(self, cases: list[Case]) -> None:
        """Time one algorithm's cases for a second each, less the variants that openssl lacks."""
        cases = [replace(case, padding=None) for case in cases if case.variant in (None, INIT_ONCE)]
        for size, processes in product(dict.fromkeys(case.bytes for case in cases), self._callers):
            rows, failure = _speed(cases[0].algorithm, size, processes)
            for case in (case for case in cases if case.bytes == size):
                new = Measurement(replace(case.row(self.name, 1, processes), cpu_seconds=None))
                measurement = self._measurements.setdefault((case, processes), new)
                if row := rows.get(case.operation):
                    ops = row.ops or round(row.rate) or 1
                    measurement.add([Sample(ops, 0, ops / row.rate, [])])
                    measurement.row = replace(measurement.row, notes=row.notes)
                else:
                    measurement.failure = failure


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


def _openssl(*arguments: str) -> tuple[int, str]:
    """Return its exit status, and all that it printed."""
    done = subprocess.run(["openssl", *arguments], input=b"", stdout=PIPE, stderr=STDOUT)
    return done.returncode, done.stdout.decode(errors="replace")
