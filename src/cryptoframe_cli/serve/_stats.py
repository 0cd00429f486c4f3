"""Reading a running server's statistics, and showing them."""

import json
import os
import socket
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe_engines._common.tables import table

from ._limits import MESSAGE_BYTES, MESSAGE_SECONDS
from ._protocol import FRAME, STATS, CallError, Reader

FORMAT = 1

_LABELS = ("engine", "operation", "algorithm", "fallback_reason")
_ENGINE_METRICS = {
    "count": ("operations_total", "Operations that an engine was given, failed ones too."),
    "errors": ("operation_errors_total", "Operations that failed."),
    "seconds": ("operation_seconds_total", "Elapsed time in operations, summed over callers."),
}
_SERVER_METRICS = {
    "engine_up": ("engine_up", "1 if the engine answers a ping, and otherwise 0."),
    "uptime_seconds": ("uptime_seconds", "Time since the server started."),
    "clients": ("clients", "Clients that are connected."),
    "sessions": ("sessions", "Sessions that are open."),
    "accepted": ("clients_accepted_total", "Connections that were accepted."),
    "refused": ("clients_refused_total", "Connections refused because there were too many."),
    "dropped": ("clients_dropped_total", "Connections closed for breaking a limit."),
    "wrong_pins": ("wrong_pins_total", "Logins with a wrong PIN."),
}


def fetch(path: Path) -> dict[str, Any]:
    request = STATS.request_head
    try:
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
            link.settimeout(MESSAGE_SECONDS)
            link.connect(os.fspath(path))
            link.sendall(b"\0" + FRAME.pack(1, 0, len(request)) + request)
            head = replies.read(1 + FRAME.size)[1:]
            if len(head) < FRAME.size:
                raise ConnectionError("it hung up; it may be full, or not `cryptoframe serve`")
            reply = replies.read(min(FRAME.unpack(head)[2], MESSAGE_BYTES))
    except OSError as error:
        raise cf.EngineUnavailable(f"no server at {path}: {error.strerror or error}") from None
    try:
        if not reply.startswith(STATS.reply_head):
            raise ValueError
        stats: dict[str, Any] = json.loads(Reader(reply, len(STATS.reply_head)).byte_array())
    except (ValueError, CallError):
        raise cf.InvalidInput(f"the server at {path} is not `cryptoframe serve`") from None
    if stats["format"] > FORMAT:
        raise cf.Unsupported(f"the server's statistics are of format {stats['format']}; upgrade")
    return stats


def as_prometheus(stats: dict[str, Any]) -> str:
    """Write text format 0.0.4. The token's label tells several servers on one machine apart."""
    lines, token = [], {"token": stats["token"]}
    for field, (name, meaning) in _ENGINE_METRICS.items():
        samples = [
            (token | {label: row[label] or "" for label in _LABELS}, row[field])
            for row in stats["stats"]
        ]
        lines += _metric(f"cryptoframe_{name}", meaning, samples)
    # The series above start at their first count, so Prometheus misses that rise. This starts at 0.
    fallbacks = sum(row["count"] for row in stats["stats"] if row["fallback_reason"])
    meaning = "Operations that were not served by the first choice of engine."
    lines += _metric("cryptoframe_fallbacks_total", meaning, [(token, fallbacks)])
    for field, (name, meaning) in _SERVER_METRICS.items():
        if (value := stats["server"].get(field)) is not None:  # a server may predate a metric
            lines += _metric(f"cryptoframe_serve_{name}", meaning, [(token, value)])
    return "\n".join(lines)


def as_text(stats: dict[str, Any]) -> str:
    down = "" if stats["server"].get("engine_up", 1) else ", which does not answer"
    lines = [
        f"token {stats['token']!r} on {stats['engine']}{down}",
        "up {uptime_seconds:,.0f} s; clients {clients}, sessions {sessions}; accepted {accepted},"
        " refused {refused}, dropped {dropped}; wrong PINs {wrong_pins}".format(**stats["server"]),
        "",
    ]
    if not stats["stats"]:
        return "\n".join([*lines, "The engine has served nothing."])
    figures, rows = ("count", "errors", "mean ms"), []
    for row in stats["stats"]:
        mean = 1000 * row["seconds"] / row["count"]
        counts = f"{row['count']:,}", f"{row['errors']:,}", f"{mean:.3f}"
        rows.append([*(row[name] for name in _LABELS[:3]), *counts, row["fallback_reason"]])
    headings = *_LABELS[:3], *figures, "fallback reason"
    return "\n".join(lines + table(headings, rows, right=figures))


def _metric(name: str, meaning: str, samples: list[tuple[dict[str, str], float]]) -> list[str]:
    kind = "counter" if name.endswith("_total") else "gauge"
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
    for labels, value in samples:
        pairs = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
        lines.append(f"{name}{{{pairs}}} {value}")
    return lines


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
