"""Loading an nginx with ab.

Each client is an ab of its own. One ab with -c would be a single thread, soon slower than nginx,
and it ends by abandoning connections that have been signed for, which would spoil the count.
"""

import os
import re
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from ..._common.results import Failure
from .._measurement import Sample
from ._nginx import Nginx
from ._programs import eventually, find

_LOG_SECONDS, _STALL_SECONDS, _REQUEST_SECONDS = 5, 15, 60


def split(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


def load(server: Nginx, tls: str, clients: int, requests: int) -> Sample:
    """Make each request on a new connection. Raises `Failure` unless ab and nginx both succeed."""
    shares = split(requests, clients)
    files = [server.folder / f"percentiles-{number}.csv" for number in range(clients)]
    before = server.full_handshakes()[tls]
    with ExitStack() as stack:
        start = time.perf_counter()
        loaders = [_start(server, tls, *each, stack) for each in zip(shares, files, strict=True)]
        reports = [_report(server, each) for each in loaders]
        end = time.perf_counter()
    if failed := requests - sum(map(_successes, reports)):
        said = server.last_error() or min(reports, key=_successes).strip().rpartition("\n")[2]
        raise Failure(f"{failed:,} of {requests:,} requests failed: {said}")
    eventually(lambda: server.full_handshakes()[tls] - before >= requests, _LOG_SECONDS)
    if (logged := server.full_handshakes()[tls] - before) != requests:
        raise Failure(f"ab made {requests:,} requests, but nginx logged {logged:,} full handshakes")
    # Each file has every percentile of one client, so together they are a fair sample.
    lines = [line for each in files for line in each.read_text().splitlines()[1:]]
    return Sample(requests, start, end, [float(line.split(",")[1]) / 1000 for line in lines])


def _report(server: Nginx, loader: subprocess.Popen[str]) -> str:
    """Wait for what ab prints, or raise `Failure` if requests stop being answered."""
    size = None
    while size != (size := server.log.stat().st_size):
        with suppress(subprocess.TimeoutExpired):
            return loader.communicate(timeout=_STALL_SECONDS)[0]
    said = server.last_error() or "nginx reports nothing, so it may be waiting for a signature"
    raise Failure(f"no request was answered for {_STALL_SECONDS} s: {said}")


def _start(
    server: Nginx, tls: str, requests: int, file: Path, stack: ExitStack
) -> subprocess.Popen[str]:
    options = ["-q", "-s", str(_REQUEST_SECONDS), "-n", str(requests), "-f", f"TLS{tls}"]
    process = subprocess.Popen(
        [str(find("ab")), *options, "-e", str(file), f"https://127.0.0.1:{server.port}/"],
        env=os.environ | {"LC_ALL": "C", "OPENSSL_CONF": os.devnull},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def _successes(report: str) -> int:
    """ab calls a refused connection complete, and not always failed, so count what came back."""

    def figure(name: str) -> int:
        found = re.search(rf"^{name}: +(\d+)", report, re.MULTILINE)
        return int(found[1]) if found else 0

    good = figure("Complete requests") - figure("Failed requests") - figure("Non-2xx responses")
    return max(0, min(good, figure("HTML transferred") // len("ok")))
