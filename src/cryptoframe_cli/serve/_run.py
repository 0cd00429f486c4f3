"""`cryptoframe serve`, from its flags to its exit."""

import argparse
import ctypes
import grp
import logging
import os
import resource
import signal
import sys
from urllib.parse import quote

import cryptoframe as cf
from cryptoframe.tools import within_timeout

from .._options import open_engine
from .._prompts import existing_secret
from . import _limits
from ._audit_log import AuditLog
from ._contents import Contents
from ._listener import listening
from ._log import log
from ._server import Server
from ._token import LABEL_BYTES, MAX_PIN_BYTES, Pin, ServedToken

_PR_SET_DUMPABLE = 4


def run(options: argparse.Namespace) -> None:
    logging.basicConfig(format="cryptoframe serve: %(message)s")
    log.setLevel(logging.INFO)
    _protect_memory()
    label = _label(options.token_label)
    pin = None if options.token_pin_file is None else _pin(options)
    group, path = _group(options.socket_group), options.socket.absolute()
    if group is not None and not options.only:
        raise cf.InvalidInput(
            "--socket-group needs --only, or the group could use every key, including future ones",
            hint="name each key with --only LABEL, or give --only '*' to serve them all",
        )
    max_clients = _clients_within_descriptor_limit(options.max_clients)
    audit = AuditLog(options.audit_log) if options.audit_log else None
    with open_engine(options) as engine:
        contents = Contents(engine, options)
        log.info("serving %s, %s", engine.name, "behind a PIN" if pin else "with no PIN")
        server = Server(ServedToken(engine, contents.read, label, pin), max_clients, audit)
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: server.stop())
        with listening(path, group) as listener:
            # This line also tells a script that the server is ready.
            print(f"P11_KIT_SERVER_ADDRESS=unix:path={quote(os.fsencode(path))}", flush=True)
            server.accept(listener)
        server.drain()
        _close_or_exit(engine)


def _close_or_exit(engine: cf.Engine) -> None:
    """Close the engine, or exit without closing it if its device has hung."""
    try:
        within_timeout(_limits.CLOSE_SECONDS, engine.close)
    except cf.Timeout:
        log.error("%s is not answering; exiting without closing it", engine.name)
        os._exit(1)


def _clients_within_descriptor_limit(wanted: int) -> int:
    """Raise the limit on open files as needed, and return how many clients fit within it.

    Each client takes one descriptor, and the engine may need another for that client's call.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = max(soft, min(hard, 2 * wanted + _limits.SPARE_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    clients = max(1, min(wanted, (limit - _limits.SPARE_DESCRIPTORS) // 2))
    if clients < wanted:
        log.warning("accepting at most %d clients, because `ulimit -n` is %d", clients, limit)
    return clients


def _label(label: str) -> str:
    is_text = label.isprintable() and label == label.strip()
    if not (is_text and 0 < len(label.encode()) <= LABEL_BYTES):
        problem = f"--token-label takes 1 to {LABEL_BYTES} bytes of text, with no space at its ends"
        raise cf.InvalidInput(problem)
    return label


def _pin(options: argparse.Namespace) -> Pin:
    if len(pin := existing_secret(options, "token_pin", "the token's PIN")) > MAX_PIN_BYTES:
        raise cf.InvalidInput(f"the PIN in {options.token_pin_file} is over {MAX_PIN_BYTES} bytes")
    return Pin(pin)


def _group(name: str | None) -> int | None:
    if name is None:
        return None
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        if name.isdecimal() and int(name) < (1 << 32) - 1:
            return int(name)
    raise cf.InvalidInput(f"--socket-group: there is no group {name!r}")


def _protect_memory() -> None:
    """Forbid core dumps, and reading by programs of the same user, as ssh-agent does."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0)):
        log.warning("this user's other programs may be able to read the server's memory")
