"""The typed calls into a module.

python-pkcs11 loads the module, and supplies its function tables, the constants and the attribute
encodings. Its sessions are not used: one bad slot hides them all, their errors lose the return
code, they add attributes to templates, and they make each call twice to learn a length.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection
from contextlib import suppress
from ctypes import addressof, byref, c_ulong, create_string_buffer

from pkcs11 import Attribute, PKCS11Error

from .codes import CKR, CryptokiError
from .loading import Library
from .structures import (
    Attributes,
    CkMechanism,
    MechanismInfo,
    SessionHandle,
    Template,
    TokenInfo,
)

_OS_LOCKING_OK, _READ_WRITE_SESSION, _SERIAL_SESSION = 2, 2, 4
_USER_STATES = 1, 3  # CKS_RO_USER_FUNCTIONS and CKS_RW_USER_FUNCTIONS
_WITHHELD = CKR.ATTRIBUTE_SENSITIVE, CKR.ATTRIBUTE_TYPE_INVALID
_INITS = {
    name: f"{name}Init" for name in ("C_Encrypt", "C_Decrypt", "C_Sign", "C_Verify", "C_Digest")
}
_INFO_BYTES = 512
_SEARCH_BATCH = 256
_SPARE_BYTES = 32  # a block that was held back, and a tag
_LONGEST_OUTPUT_BYTES = 16384


class Cryptoki:
    """A loaded module. Each method is a PKCS#11 function or two, and raises `CryptokiError`."""

    def __init__(self, path: str, restart: Callable[[], object]) -> None:
        """`restart` is called when other users of python-pkcs11 ask for that."""
        try:
            self.library = Library(path, restart)
        except PKCS11Error:
            raise CryptokiError("C_GetFunctionList", CKR.FUNCTION_FAILED) from None
        self.is_remote = self.library.is_p11_kit_client()
        self._functions = self.library.functions()

    def _call(self, name: str, *arguments: object) -> None:
        if code := self._functions[name](*map(_c_argument, arguments)):
            raise CryptokiError(name, code)

    def initialize(self, init_args: bytes | None) -> tuple[bool, bool]:
        """Return whether this call is what initialised the module, and whether the module locks."""
        text = create_string_buffer(init_args or b"")
        reserved = addressof(text) if init_args else 0
        for flags in (_OS_LOCKING_OK, 0):
            code = self._functions["C_Initialize"](struct.pack("4PLP", 0, 0, 0, 0, flags, reserved))
            if code != CKR.CANT_LOCK:
                break
        if code not in (0, CKR.CRYPTOKI_ALREADY_INITIALIZED):
            raise CryptokiError("C_Initialize", code)
        self.library.running = True
        try:
            self.library.read_information()
        except PKCS11Error:
            raise CryptokiError("C_GetInfo", CKR.FUNCTION_FAILED) from None
        self._functions = self.library.functions()
        return code == 0, code == 0 and flags == _OS_LOCKING_OK

    def finalize(self) -> None:
        self.library.running = False
        self._functions["C_Finalize"](None)  # it fails on a dead module, which is as good

    def tokens(self) -> list[TokenInfo]:
        """Return every token, initialised or not. A slot that cannot be read is left out."""
        found = []
        for slot in self._list("C_GetSlotList", True):
            with suppress(CryptokiError):
                found.append(self.token(slot))
        return found

    def token(self, slot: int) -> TokenInfo:
        slot_info, token_info = bytes(_INFO_BYTES), bytes(_INFO_BYTES)
        self._call("C_GetSlotInfo", slot, slot_info)
        self._call("C_GetTokenInfo", slot, token_info)
        return TokenInfo.unpack(slot, slot_info, token_info)

    def mechanisms(self, slot: int) -> dict[int, MechanismInfo]:
        offered, info = {}, (c_ulong * 3)()
        for mechanism in self._list("C_GetMechanismList", slot):
            with suppress(CryptokiError):
                self._call("C_GetMechanismInfo", slot, mechanism, info)
                offered[mechanism] = MechanismInfo(*info)
        return offered

    def _list(self, name: str, subject: int) -> list[int]:
        count = c_ulong()
        self._call(name, subject, None, byref(count))
        numbers = (c_ulong * count.value)()
        if count.value:
            self._call(name, subject, numbers, byref(count))
        return list(numbers[: count.value])

    def init_token(self, slot: int, so_pin: bytes, label: bytes) -> None:
        self._call("C_InitToken", slot, so_pin, len(so_pin), label.ljust(32))

    def init_pin(self, session: SessionHandle, pin: bytes) -> None:
        self._call("C_InitPIN", session, pin, len(pin))

    def set_pin(self, session: SessionHandle, old: bytes, new: bytes) -> None:
        self._call("C_SetPIN", session, old, len(old), new, len(new))

    def open_session(self, session: SessionHandle, slot: int, writable: bool) -> None:
        flags = _SERIAL_SESSION | (_READ_WRITE_SESSION if writable else 0)
        try:
            self._call("C_OpenSession", slot, flags, None, None, byref(session.number))
        except CryptokiError:
            session.number.value = 0
            raise

    def close_session(self, session: SessionHandle) -> None:
        """Close a session if it is open. A number is never closed twice, as it may be reused."""
        if session.number.value:
            try:
                self._functions["C_CloseSession"](session.number)
            finally:
                session.number.value, session.operation = 0, None

    def is_logged_in(self, session: SessionHandle) -> bool:
        info = (c_ulong * 4)()
        self._call("C_GetSessionInfo", session, info)
        return info[1] in _USER_STATES

    def login(self, session: SessionHandle, user: int, pin: bytes | None) -> None:
        self._call("C_Login", session, user, pin, len(pin or b""))

    def logout(self, session: SessionHandle) -> None:
        self._call("C_Logout", session)

    def find(self, session: SessionHandle, wanted: Attributes) -> list[int]:
        template, batch, count = Template.of(wanted), (c_ulong * _SEARCH_BATCH)(), c_ulong(1)
        found: list[int] = []
        self._call("C_FindObjectsInit", session, *template.arguments)
        try:
            while count.value:
                self._call("C_FindObjects", session, batch, _SEARCH_BATCH, byref(count))
                found += batch[: count.value]
        finally:
            self._functions["C_FindObjectsFinal"](session)
        return found

    def read(self, session: SessionHandle, handle: int, names: Collection[int]) -> Attributes:
        """Return those of the attributes that the object has and will show."""
        template = Template((name, None) for name in names)
        try:
            try:
                self._call("C_GetAttributeValue", session, handle, *template.arguments)
            except CryptokiError as error:
                # Some tokens stop at the first attribute that they lack, and leave later sizes 0.
                if error.code not in _WITHHELD or not template.array[-1].size:
                    raise
            sizes = template.sizes()
            template = Template((name, bytes(size) or None) for name, size in sizes.items())
            if any(sizes.values()):
                self._call("C_GetAttributeValue", session, handle, *template.arguments)
            return template.unpacked()
        except CryptokiError as error:
            if error.code not in (*_WITHHELD, CKR.FUNCTION_FAILED):
                raise
        singly = [self.read(session, handle, [name]) for name in names] if len(names) > 1 else []
        return {name: value for each in singly for name, value in each.items()}

    def size_of(self, session: SessionHandle, handle: int, name: int) -> int:
        """Return the length of an attribute's value, without reading it."""
        template = Template([(name, None)])
        self._call("C_GetAttributeValue", session, handle, *template.arguments)
        return template.sizes().get(name, 0)

    def write(self, session: SessionHandle, handle: int, attributes: Attributes) -> None:
        self._call("C_SetAttributeValue", session, handle, *Template.of(attributes).arguments)

    def create(self, session: SessionHandle, attributes: Attributes) -> int:
        return self._make("C_CreateObject", session, *Template.of(attributes).arguments)

    def destroy(self, session: SessionHandle, handle: int) -> None:
        self._call("C_DestroyObject", session, handle)

    def generate(self, session: SessionHandle, mechanism: CkMechanism, secret: Attributes) -> int:
        return self._make("C_GenerateKey", session, mechanism, *Template.of(secret).arguments)

    def generate_pair(
        self,
        session: SessionHandle,
        mechanism: CkMechanism,
        private: Attributes,
        public: Attributes,
    ) -> tuple[int, int]:
        """Return the private key's handle, and then the public key's."""
        templates, half = (
            (*Template.of(public).arguments, *Template.of(private).arguments),
            c_ulong(),
        )
        key = self._make("C_GenerateKeyPair", session, mechanism, *templates, byref(half))
        return key, half.value

    def wrap(
        self, session: SessionHandle, mechanism: CkMechanism, wrapping_key: int, key: int
    ) -> bytes:
        blob, size = bytes(_LONGEST_OUTPUT_BYTES), c_ulong(_LONGEST_OUTPUT_BYTES)
        self._call("C_WrapKey", session, mechanism, wrapping_key, key, blob, byref(size))
        return blob[: size.value]

    def unwrap(
        self,
        session: SessionHandle,
        mechanism: CkMechanism,
        key: int,
        blob: bytes,
        attributes: Attributes,
    ) -> int:
        template = Template.of(attributes).arguments
        return self._make("C_UnwrapKey", session, mechanism, key, blob, len(blob), *template)

    def derive(
        self, session: SessionHandle, mechanism: CkMechanism, key: int, secret: Attributes
    ) -> bytes:
        """Return the new secret's value, or b"" if the token withholds it, as the next two do."""
        template = Template.of(secret).arguments
        return self._secret("C_DeriveKey", session, mechanism, key, *template)

    def encapsulate(
        self,
        session: SessionHandle,
        mechanism: CkMechanism,
        key: int,
        secret: Attributes,
        size: int,
    ) -> tuple[bytes, bytes]:
        ciphertext, length = bytes(size), c_ulong(size)
        arguments = *Template.of(secret).arguments, ciphertext, byref(length)
        value = self._secret("C_EncapsulateKey", session, mechanism, key, *arguments)
        return value, ciphertext[: length.value]

    def decapsulate(
        self,
        session: SessionHandle,
        mechanism: CkMechanism,
        key: int,
        secret: Attributes,
        ciphertext: bytes,
    ) -> bytes:
        arguments = *Template.of(secret).arguments, ciphertext, len(ciphertext)
        return self._secret("C_DecapsulateKey", session, mechanism, key, *arguments)

    def _make(self, name: str, *arguments: object) -> int:
        handle = c_ulong()
        self._call(name, *arguments, byref(handle))
        return handle.value

    def _secret(self, name: str, session: SessionHandle, *arguments: object) -> bytes:
        session.operation = name  # if this is cut short, closing the session removes the object
        handle = self._make(name, session, *arguments)
        try:
            value: bytes = self.read(session, handle, [Attribute.VALUE]).get(Attribute.VALUE, b"")
        finally:
            self.destroy(session, handle)
        session.operation = None
        return value

    def random(self, session: SessionHandle, size: int) -> bytes:
        output = bytes(size)
        self._call("C_GenerateRandom", session, output, size)
        return output

    def begin(self, session: SessionHandle, name: str, mechanism: CkMechanism, key: int) -> None:
        """Begin the operation of C_Encrypt, C_Decrypt, C_Sign, C_Verify or C_Digest."""
        fields, parameters = session.mechanism, mechanism.parameters
        fields.type = mechanism.type
        fields.parameters, fields.size = parameters or None, len(parameters)
        session.operation, session.key.value = name, key
        # C_DigestInit takes no key, and C lets a function ignore a last argument.
        if code := self._functions[_INITS[name]](
            session.number, session.mechanism_pointer, session.key
        ):
            session.operation = None
            raise CryptokiError(_INITS[name], code)

    def single_part(
        self,
        name: str,
        mechanism: CkMechanism,
        data: bytes,
        size: int,
        log_in: Callable[[SessionHandle], None] | None,
        session: SessionHandle,
        key: int,
    ) -> bytes:
        """Do as `begin` and `process` do. `log_in` comes between, for a key that wants its PIN."""
        self.begin(session, name, mechanism, key)
        if log_in:
            log_in(session)
        return self.process(session, name, data, size)

    def process(
        self, session: SessionHandle, name: str, data: bytes, size: int, last: bool = True
    ) -> bytes:
        """Call C_Sign, C_EncryptUpdate or their like, with room for exactly `size` bytes."""
        number, count, length = session.number, session.input_length, session.output_length
        count.value, length.value = len(data), size
        function, output = self._functions[name], bytes(size)
        if code := function(number, data, count, output, session.output_length_pointer):
            if code == CKR.BUFFER_TOO_SMALL:
                length.value = size = max(length.value, size) + _SPARE_BYTES  # NSS forgets the tag
                output = bytes(size)
                code = function(number, data, count, output, byref(length))
            if code:
                if last:
                    self._end_failed(session, name)
                raise CryptokiError(name, code)
        if last:
            session.operation = None
        return output if length.value == size else output[: length.value]

    def _end_failed(self, session: SessionHandle, name: str) -> None:
        """A failure should end the operation. On a TPM it goes on, and keeps its key in use."""
        with suppress(CryptokiError):
            if name in ("C_Encrypt", "C_Decrypt"):
                self.finish(session, f"{name}Final", _LONGEST_OUTPUT_BYTES)
        session.operation = None

    def verify(self, session: SessionHandle, data: bytes, signature: bytes) -> bool:
        sizes = session.input_length, session.output_length
        sizes[0].value, sizes[1].value = len(data), len(signature)
        code = self._functions["C_Verify"](session.number, data, sizes[0], signature, sizes[1])
        session.operation = None
        if code and code not in (CKR.SIGNATURE_INVALID, CKR.SIGNATURE_LEN_RANGE):
            raise CryptokiError("C_Verify", code)
        return not code

    def finish(self, session: SessionHandle, name: str, size: int) -> bytes:
        """Call C_EncryptFinal or C_DecryptFinal, which should give about `size` bytes."""
        output, length = bytes(size + _SPARE_BYTES), c_ulong(size + _SPARE_BYTES)
        self._call(name, session, output, byref(length))
        session.operation = None
        return output[: length.value]

    def cancel(self, session: SessionHandle) -> None:
        """End whatever was left unfinished by running it, since PKCS#11 2 cannot cancel."""
        name = session.operation
        self._functions["C_FindObjectsFinal"](session)
        with suppress(CryptokiError):
            if name in ("C_Encrypt", "C_Decrypt"):
                self.finish(session, f"{name}Final", _LONGEST_OUTPUT_BYTES)
        with suppress(CryptokiError):
            if session.operation == "C_Verify":
                self.verify(session, b"\0", b"\0")
            elif name and session.operation in ("C_Sign", "C_Digest", "C_Encrypt", "C_Decrypt"):
                self.process(session, name, b"\0", _LONGEST_OUTPUT_BYTES)
        session.operation = None


def _c_argument(value: object) -> object:
    if isinstance(value, CkMechanism):
        return value.pointer()
    return c_ulong(value) if isinstance(value, int) else value
