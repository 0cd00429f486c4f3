"""Fuzz what `cryptoframe serve` does with a client's bytes, from the framing down to the engine.

    .venv/bin/pip install atheris
    .venv/bin/python scripts/fuzz-serve.py CORPUS_FOLDER -max_total_time=600 [libFuzzer's flags]

An input fails if it raises, takes 10 s, leaves a request unanswered, has a secret in a reply, or
finds that the interpreter holds many more objects than it did once warm.
"""

import gc
import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["cryptoframe_cli"]):
    from cryptoframe_cli.serve import _calls, _limits, _token
    from cryptoframe_cli.serve._client import HANDSHAKE, ClientState
    from cryptoframe_cli.serve._connection import Connection, LimitExceeded
    from cryptoframe_cli.serve._objects import ServedKey, key_objects
    from cryptoframe_cli.serve._protocol import FRAME, Call, byte_array, string, ulongs
    from cryptoframe_cli.serve._token import Pin

from cryptography.hazmat.primitives.asymmetric import ec, rsa

import cryptoframe as cf
from cryptoframe_engines._common.encodings import digest_info

PIN = b"a PIN that no mutation will echo"
CHECK_EVERY, MAX_NEW_BLOCKS = 20_000, 20_000
HEADS = {number: Call(number, request, "").request_head for number, request, *_ in _calls.CALLS}
NUMBERS = list(HEADS)
OPENING = [
    HEADS[1] + byte_array(HANDSHAKE) + b"\0" + byte_array(b"\0"),
    HEADS[10] + ulongs(_token.SLOT, 4),
    HEADS[18] + ulongs(1, 1) + byte_array(PIN),
]
# Operations already begun, by call, mechanism, parameters and key, so that mutation starts deep.
BEGINNINGS = [
    HEADS[number] + ulongs(1) + mechanism.to_bytes(4) + parameters + ulongs(key)
    for number, mechanism, parameters, key in [
        *((number, each, b"", key) for number, key in ((42, 1), (48, 2)) for each in (0x1, 0x40)),
        *(
            (number, each, b"", key)
            for number, key in ((42, 3), (48, 4))
            for each in (0x1041, 0x1044)
        ),
        (42, 0xD, ulongs(0x250, 2, 32), 1),
        (48, 0x43, b"\1" + ulongs(0x250, 2, 32), 2),
        (33, 0x9, ulongs(0x250, 2, 1) + string(b"label"), 1),
    ]
]


class Link:
    """Stands in for a socket, and gives out its bytes in pieces."""

    def __init__(self, incoming: bytes, piece: int) -> None:
        self._incoming, self._piece, self.outgoing = incoming, piece, b""

    def recv(self, most: int) -> bytes:
        size = min(most, self._piece)
        chunk, self._incoming = self._incoming[:size], self._incoming[size:]
        return chunk

    def sendall(self, data: bytes) -> None:
        self.outgoing += data

    setblocking = setsockopt = shutdown = lambda *_: None


class Target:
    def __init__(self) -> None:
        keys = rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP256R1())
        numbers = keys[0].private_numbers()
        secrets = numbers.d, numbers.p, numbers.q, keys[1].private_numbers().private_value
        self._secrets = [PIN, *((each % (1 << 128)).to_bytes(16) for each in secrets)]
        engine = cf.open("software", allow_weak=True)
        served = [ServedKey(engine.import_key(key), "key", b"id") for key in keys]
        objects = [made for each in served for made in key_objects(each, True)]
        self._token = _token.ServedToken(engine, lambda: objects, "fuzz", Pin(PIN))
        self._runs = self._blocks = 0

    def __call__(self, data: bytes) -> None:
        style, piece, data = data[0] if data else 0, data[1:2], data[2:]
        requests = _requests(style, data) if style else []
        frames = (FRAME.pack(tag, 0, len(each)) + each for tag, each in enumerate(requests))
        stream = b"\2" + b"".join(frames) if style else data
        link: Any = Link(stream, 8 * int.from_bytes(piece) or 1)
        client = ClientState(self._token, lambda: b"{}")
        with suppress(LimitExceeded):
            Connection(link, client, threading.Semaphore(0)).serve()
        assert not any(secret in link.outgoing for secret in self._secrets)
        assert not style or _tags(link.outgoing) == list(range(len(requests)))
        self._check_memory()

    def _check_memory(self) -> None:
        self._runs += 1
        if self._runs % CHECK_EVERY == 0:
            gc.collect()
            blocks = sys.getallocatedblocks()
            self._blocks = self._blocks or blocks
            print(
                f"after {self._runs:,} inputs, {blocks - self._blocks:+,} blocks", file=sys.stderr
            )
            assert blocks < self._blocks + MAX_NEW_BLOCKS


def _requests(style: int, data: bytes) -> list[bytes]:
    """Whole frames with true signatures, around arguments that the fuzzer chooses."""
    requests = OPENING[: style % 4] + BEGINNINGS[style // 4 % 16 :][:1]
    for part in data.split(b"//"):
        if part:
            session = ulongs(1) if part[0] & 0x80 else b""
            requests.append(HEADS[NUMBERS[(part[0] & 0x7F) % len(NUMBERS)]] + session + part[1:])
    return requests


def _seeds() -> Iterator[bytes]:
    """Every call, well formed, after every beginning. Chance seldom gets all the lengths right."""
    label = (3).to_bytes(4)
    values = {
        "y": b"\1",
        "u": ulongs(1),
        "fy": (128).to_bytes(4),
        "fu": (8).to_bytes(4),
        "M": (0xD).to_bytes(4) + ulongs(0x250, 2, 32),
        "aA": (1).to_bytes(4) + label + b"\1" + (3).to_bytes(4) + string(b"key"),
        "fA": (1).to_bytes(4) + label + (64).to_bytes(4),
    }
    blobs = bytes(32), bytes(64), bytes(128), digest_info("sha256", bytes(32))
    for beginning, blob, index in product(range(len(BEGINNINGS)), blobs, range(len(NUMBERS))):
        parts = re.findall("[af]?.", _calls.CALLS[index][1])
        arguments = b"".join(values.get(part, byte_array(blob)) for part in parts)
        yield bytes([4 * beginning + 3, 255, index]) + arguments


def _tags(replies: bytes) -> list[int]:
    tags, offset = [], 1
    while offset < len(replies):
        tag, _, size = FRAME.unpack_from(replies, offset)
        tags.append(tag)
        offset += FRAME.size + size
    assert offset == len(replies)
    return tags


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    logging.disable()
    _limits.WRONG_PIN_SECONDS = 0
    defaults = ["-timeout=10", "-rss_limit_mb=512", "-max_len=2048"]
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(dict.fromkeys(_seeds())):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], *defaults, *sys.argv[1:]], Target())
    atheris.Fuzz()
