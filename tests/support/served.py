"""`cryptoframe serve` as a process or on a thread, and a client that speaks to it byte by byte.

The client is written from p11-kit's protocol and shares no code with the server.
"""

import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from argparse import Namespace
from contextlib import contextmanager
from pathlib import Path

import pytest

from cryptoframe_cli.serve._contents import Contents
from cryptoframe_cli.serve._listener import listening
from cryptoframe_cli.serve._server import Server
from cryptoframe_cli.serve._stats import fetch
from cryptoframe_cli.serve._token import ServedToken
from support.tokens import module

CRYPTOFRAME = sys.executable, "-m", "cryptoframe_cli"
PIN = "token-pin-1234"
HANDSHAKE = b"PRIVATE-GNOME-KEYRING-PKCS11-PROTOCOL-V-1"
NO_PARAMETERS = b"\xff\xff\xff\xff"
CALLS = {
    "Initialize": (1, "ayyay"),
    "Finalize": (2, ""),
    "GetSlotList": (4, "yfu"),
    "GetTokenInfo": (6, "u"),
    "OpenSession": (10, "uu"),
    "CloseSession": (11, "u"),
    "Login": (18, "uuay"),
    "Logout": (19, "u"),
    "CreateObject": (20, "uaA"),
    "DestroyObject": (22, "uu"),
    "GetObjectSize": (23, "uu"),
    "GetAttributeValue": (24, "uufA"),
    "FindObjectsInit": (26, "uaA"),
    "FindObjects": (27, "ufu"),
    "FindObjectsFinal": (28, "u"),
    "DecryptInit": (33, "uMu"),
    "Decrypt": (34, "uayfy"),
    "DigestInit": (37, "uM"),
    "Digest": (38, "uayfy"),
    "DigestUpdate": (39, "uay"),
    "DigestFinal": (41, "ufy"),
    "SignInit": (42, "uMu"),
    "Sign": (43, "uayfy"),
    "SignUpdate": (44, "uay"),
    "SignFinal": (45, "ufy"),
    "VerifyInit": (48, "uMu"),
    "Verify": (49, "uayay"),
    "GenerateRandom": (64, "ufy"),
    "SessionCancel": (67, "uu"),
}


def u32(*values):
    return struct.pack(f">{len(values)}I", *values)


def ulong(*values):
    return struct.pack(f">{len(values)}Q", *values)


def array(data):
    return b"\1" + u32(len(data)) + data


def template(values):
    """Attributes by their numbers, each a bool, an int or bytes."""
    encoded = u32(len(values))
    for attribute, value in values.items():
        encoded += u32(attribute) + b"\1"
        if isinstance(value, bytes):
            encoded += u32(len(value), len(value)) + value
        else:
            encoded += u32(1) + bytes([value]) if isinstance(value, bool) else u32(8) + ulong(value)
    return encoded


def request(name, *parts):
    number, signature = CALLS[name]
    return u32(number, len(signature)) + signature.encode() + b"".join(parts)


def frame(message, tag=16):
    return u32(tag, 6, len(message)) + b"client" + message


class Refused(Exception):
    """Its text is the return code, in hex."""


def refused(code):
    return pytest.raises(Refused, match=f"^{code:#x}$")


def values_of(reply):
    number, size = struct.unpack_from(">II", reply)
    if number == 0:
        raise Refused(f"{int.from_bytes(reply[8 + size :]):#x}")
    return reply[8 + size :]


class Calls:
    """Over whatever `exchange` is."""

    def call(self, name, *parts):
        return values_of(self.exchange(request(name, *parts)))

    def start(self, pin=None):
        self.call("Initialize", array(HANDSHAKE), b"\0", array(b"\0"))
        self.session = self.open_session()
        if pin:
            self.login(pin)
        return self

    def open_session(self):
        return self.call("OpenSession", ulong(1, 4))

    def login(self, pin):
        self.call("Login", self.session, ulong(1), array(pin.encode()))

    def find(self, kind, label):
        """The handles, by CKA_CLASS and CKA_LABEL."""
        self.call("FindObjectsInit", self.session, template({0: kind, 3: label.encode()}))
        found = self.call("FindObjects", self.session, u32(10))[5:]
        self.call("FindObjectsFinal", self.session)
        return [found[at : at + 8] for at in range(0, len(found), 8)]

    def begin(self, name, label, mechanism, parameters=NO_PARAMETERS, session=None):
        [key] = self.find(2 if name == "VerifyInit" else 3, label)
        self.call(name, session or self.session, u32(mechanism), parameters, key)

    def sign(self, label, mechanism, data, parameters=NO_PARAMETERS):
        self.begin("SignInit", label, mechanism, parameters)
        return self.call("Sign", self.session, array(data), u32(1024))[5:]


class Caller(Calls):
    def __init__(self, path, version=0):
        self.link = socket.socket(socket.AF_UNIX)
        try:
            self.link.connect(str(path))
            self.link.settimeout(30)
            self.link.sendall(bytes([version]))
            [self.version] = self._receive(1)
        except BaseException:
            self.link.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.link.close()

    def exchange(self, message):
        self.link.sendall(frame(message))
        tag, reply = self.next_reply()
        assert tag == 16
        return reply

    def next_reply(self):
        tag, options, size = struct.unpack(">III", self._receive(12))
        return tag, self._receive(options + size)[options:]

    def _receive(self, size):
        data = b""
        while len(data) < size:
            if not (chunk := self.link.recv(size - len(data))):
                raise ConnectionError("the server hung up")
            data += chunk
        return data


@contextmanager
def socket_path():
    """pytest's own folders can be too long for a socket's name."""
    with tempfile.TemporaryDirectory(prefix="serve-") as folder:
        yield Path(folder, "a socket")


class Served:
    def __init__(self, process, path, log):
        self.process, self.socket, self.log = process, path, log
        name, _, self.address = process.stdout.readline().strip().partition("=")
        assert name == "P11_KIT_SERVER_ADDRESS", log.read_text()
        client = str(module("p11-kit-client"))
        self.environment = {name: self.address, "PKCS11_MODULE_PATH": client, "GNUTLS_PIN": PIN}

    def stats(self):
        return fetch(self.socket)


@contextmanager
def serve(*arguments, env=None, program=CRYPTOFRAME):
    with socket_path() as path, path.with_name("log").open("w") as log:
        command = [str(part) for part in (*program, "serve", "--socket", path, *arguments)]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(
            command, env=os.environ | (env or {}), text=True, **options
        ) as process:
            try:
                yield Served(process, path, Path(log.name))
            finally:
                process.kill()


def token_of(engine, pin=None, *, only=(), allow_decrypt=(), key_files=(), certificate_files=()):
    options = Namespace(only=only, allow_decrypt=allow_decrypt, token_pin_file=pin)
    options.key, options.cert = key_files, certificate_files
    options.password_file, options.password = "already read", b"password"
    return ServedToken(engine, Contents(engine, options).read, "test", pin)


def attributes_of(engine, **options):
    return [each.attributes for each in token_of(engine, **options).objects.values()]


@contextmanager
def serve_here(token, **options):
    """On a thread, for tests that change a limit or hold the engine still."""
    server = Server(token, **options)
    with socket_path() as path, listening(path) as listener:
        thread = threading.Thread(target=server.accept, args=[listener])
        thread.start()
        try:
            yield path
        finally:
            server.stop()
            thread.join()
            server.drain()
