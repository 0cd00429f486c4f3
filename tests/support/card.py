"""The real opensc-pkcs11.so, on an emulated SmartCard-HSM (the card in a Nitrokey HSM).

The card answers the commands that OpenSC's card-sc-hsm.c sends. OpenSC itself writes the files
that describe keys and hold certificates, so all the PKCS#11 behaviour is the real module's.
"""

import ctypes
import secrets
import shutil
import socket
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import gmpy2
from asn1crypto.core import OctetString
from asn1crypto.parser import parse
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from support.programs import ROOT, run
from support.tokens import module

PIN = "648219"

# Status words, from ISO 7816-4.
OK, WRONG_PIN, MEMORY_FAILURE, NOT_LOGGED_IN = 0x9000, 0x63C3, 0x6581, 0x6982
WRONG_DATA, NO_SUCH_FILE, NO_SUCH_REFERENCE, NO_SUCH_COMMAND = 0x6A80, 0x6A82, 0x6A88, 0x6D00

_APPLET = bytes.fromhex("E82B0601040181C31F0201")
_DEVICE_CERTIFICATE, _KEY_FILES = 0x2F02, 0xCC00
_USER_PIN, _PSS = 0x81, 0x40
_CURVES = {
    curve.group_order: curve
    for curve in (ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1(), ec.SECP256K1())
}
_HASHES = hashes.SHA1(), hashes.SHA224(), hashes.SHA256(), hashes.SHA384(), hashes.SHA512()
_ECDSA_HASHES = {0x71: hashes.SHA1(), 0x72: hashes.SHA224(), 0x73: hashes.SHA256()}
_DIGEST_INFO_PREFIX_BYTES = 19
_ECDSA_OID = bytes.fromhex("04007F00070202020203")


class Refusal(Exception):
    """The card answers with this status word."""


class Command(NamedTuple):
    instruction: int
    p1: int
    p2: int
    data: bytes
    room: int
    """The most bytes that the response may have."""

    @staticmethod
    def parse(apdu):
        body, data = apdu[4:], b""
        width = 2 if len(body) >= 3 and body[0] == 0 else 1  # extended or short lengths
        body = body[width - 1 :]
        if len(body) > width:
            end = width + int.from_bytes(body[:width])
            data, body = body[width:end], body[end:]
        return Command(*apdu[1:4], data, int.from_bytes(body) or 256**width)


class SmartCardHsm:
    """The card's memory and commands. A test may set `failing` to the names of commands."""

    def __init__(self):
        self.serial = f"DETEST{secrets.randbelow(10**5):05}"
        device_key = {0x06: _ECDSA_OID, 0x86: _point(ec.generate_private_key(ec.SECP256R1()))}
        # Key 0 is the device's own. If it were free, OpenSC 0.26 would use it and never list it.
        self.files = {_DEVICE_CERTIFICATE: self._certificate(device_key), _KEY_FILES: b""}
        self.keys = {}
        self.failing = set()
        self._selected, self._logged_in = None, False

    def answer(self, apdu):
        command = Command.parse(apdu)
        handler = {
            0x20: self.verify_pin,
            0x46: self.generate,
            0x58: self.list_files,
            0x62: self.decipher,
            0x68: self.sign,
            0x84: self.random,
            0xA4: self.select,
            0xB1: self.read,
            0xD7: self.write,
            0xE4: self.delete,
        }.get(command.instruction)
        try:
            _require(handler, NO_SUCH_COMMAND)
            _require(handler.__name__ not in self.failing, MEMORY_FAILURE)
            return (handler(command) or b"")[: command.room] + OK.to_bytes(2)
        except Refusal as refusal:
            return refusal.args[0].to_bytes(2)

    def select(self, command):
        if command.data == _APPLET:
            self._logged_in = False  # this is how OpenSC logs out
            return _tlv({0x6F: _tlv({0x82: b"\x78", 0x85: bytes([0, 1, 5, 3, 5])})})  # version 3.5
        file = int.from_bytes(command.data)
        _require(file in self.files, NO_SUCH_FILE)
        self._selected = file
        return _tlv({0x62: _tlv({0x80: len(self.files[file]).to_bytes(2), 0x82: b"\x01"})})

    def verify_pin(self, command):
        _require(command.p2 == _USER_PIN, NO_SUCH_REFERENCE)
        if command.data:
            self._logged_in = command.data == PIN.encode()
        _require(self._logged_in, WRONG_PIN)

    def list_files(self, command):
        return b"".join(file.to_bytes(2) for file in self.files)

    def read(self, command):
        file = self._file_of(command)
        _require(file in self.files, NO_SUCH_FILE)
        return self.files[file][int.from_bytes(_fields(command.data)[0x54]) :]

    def write(self, command):
        _require(self._logged_in, NOT_LOGGED_IN)
        file, fields = self._file_of(command), _fields(command.data)
        kept = self.files.get(file, b"")[: int.from_bytes(fields[0x54])]
        self.files[file], self._selected = kept + fields[0x53], file

    def delete(self, command):
        _require(self._logged_in, NOT_LOGGED_IN)
        file = int.from_bytes(command.data)
        _require(self.files.pop(file, None) is not None, NO_SUCH_FILE)
        self.keys.pop(file - _KEY_FILES, None)

    def random(self, command):
        return secrets.token_bytes(command.room)

    def generate(self, command):
        _require(self._logged_in, NOT_LOGGED_IN)
        public = _fields(_fields(command.data)[0x7F49])
        if bits := int.from_bytes(public.pop(0x02, b"")):
            key = rsa.generate_private_key(int.from_bytes(public[0x82]), bits)
            public[0x81] = key.public_key().public_numbers().n.to_bytes(bits // 8)
        else:
            curve = _CURVES.get(int.from_bytes(public[0x85]))
            _require(curve, WRONG_DATA)
            key = ec.generate_private_key(curve)
            public[0x86] = _point(key)
        self.keys[command.p1], self.files[_KEY_FILES + command.p1] = key, b""
        signer = _tlv({0x42: self._holder, 0x5F37: bytes(64)})
        return _tlv({0x67: self._certificate(dict(sorted(public.items()))) + signer})

    def sign(self, command):
        key, data = self._key(command), command.data
        if isinstance(key, ec.EllipticCurvePrivateKey):
            any_digest = Prehashed(hashes.SHAKE256(len(data)))
            return key.sign(data, ec.ECDSA(_ECDSA_HASHES.get(command.p2, any_digest)))
        if command.p2 != _PSS:
            return _raw_rsa(key, data)
        # The command has no field for the salt's length, so the card uses the digest's.
        for hash in _HASHES:
            if len(data) - hash.digest_size in (0, _DIGEST_INFO_PREFIX_BYTES):
                pss = padding.PSS(padding.MGF1(hash), hash.digest_size)
                return key.sign(data[-hash.digest_size :], pss, Prehashed(hash))
        raise Refusal(WRONG_DATA)

    def decipher(self, command):
        key = self._key(command)
        if isinstance(key, rsa.RSAPrivateKey):
            return _raw_rsa(key, command.data)
        peer = ec.EllipticCurvePublicKey.from_encoded_point(key.curve, command.data)
        x = key.exchange(ec.ECDH(), peer)
        return b"\x04" + x + bytes(len(x))  # a whole point, of which OpenSC reads only x

    @property
    def _holder(self):
        """OpenSC takes the token's serial number from this, less the last five digits."""
        return f"{self.serial}00000".encode()

    def _certificate(self, public_key):
        """Return a card-verifiable certificate (BSI TR-03110). OpenSC checks no signature."""
        body = {0x5F29: b"\0", 0x42: self._holder, 0x7F49: _tlv(public_key), 0x5F20: self._holder}
        return _tlv({0x7F21: _tlv({0x7F4E: _tlv(body), 0x5F37: bytes(64)})})

    def _file_of(self, command):
        return command.p1 << 8 | command.p2 or self._selected

    def _key(self, command):
        _require(self._logged_in, NOT_LOGGED_IN)
        _require(command.p1 in self.keys, NO_SUCH_REFERENCE)
        return self.keys[command.p1]


def _require(condition, status):
    if not condition:
        raise Refusal(status)


def _tlv(fields):
    return b"".join(
        tag.to_bytes(2).lstrip(b"\0") + OctetString(value).dump()[1:]
        for tag, value in fields.items()
    )


def _fields(data):
    fields = {}
    while data:
        _, _, number, header, value, _ = parse(data)
        fields[int.from_bytes(header[: 1 if number < 31 else 2])] = value
        data = data[len(header) + len(value) :]
    return fields


def _point(key):
    return key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def _raw_rsa(key, block):
    numbers = key.private_numbers()
    value, modulus = int.from_bytes(block), numbers.public_numbers.n
    _require(value < modulus, WRONG_DATA)
    return int(gmpy2.powmod(value, numbers.d, modulus)).to_bytes(key.key_size // 8)


@dataclass(frozen=True)
class CardToken:
    """It has the attributes of the `softhsm` fixture's token, and the card itself as `chip`."""

    module: Path
    directory: Path
    chip: SmartCardHsm
    label: str = "SmartCard-HSM"
    pin: str = PIN

    @property
    def environment(self):
        return {
            "OPENSC_CONF": str(self.directory / "opensc.conf"),
            "CARD_SOCKET": str(self.directory / "socket"),
            "XDG_CACHE_HOME": str(self.directory),
        }

    @property
    def spec(self):
        return f"pkcs11:?module-path={quote(str(self.module))}&pin-value={self.pin}"


def build_reader(directory):
    library = directory / "card_reader.so"
    run("cc", "-shared", "-fPIC", ROOT / "tests/support/card_reader.c", "-o", library)
    return library


@contextmanager
def inserted_card(reader):
    """Serve a new, empty card to every process that has the token's `environment`."""
    with (
        tempfile.TemporaryDirectory(prefix="card-") as name,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        directory, chip = Path(name), SmartCardHsm()
        (directory / "opensc.conf").write_text(
            f'app default {{ reader_driver pcsc {{ provider_library = "{reader}"; }} }}\n'
        )
        listener.bind(str(directory / "socket"))
        listener.listen()
        server = threading.Thread(target=_serve, args=(listener, chip), daemon=True)
        server.start()
        # A copy of the module has no memory of the cards in earlier tests.
        copy = shutil.copy(module("opensc-pkcs11"), directory)
        try:
            yield CardToken(Path(copy), directory, chip)
        finally:
            ctypes.CDLL(copy).C_Finalize(None)  # OpenSC 0.26 crashes with some 170 copies running
            listener.shutdown(socket.SHUT_RDWR)
            server.join()


def _serve(listener, chip):
    with suppress(OSError):  # the listener was shut down
        while True:
            with listener.accept()[0] as transaction, suppress(ConnectionError):
                while apdu := transaction.recv(1 << 16):
                    transaction.send(chip.answer(apdu))
