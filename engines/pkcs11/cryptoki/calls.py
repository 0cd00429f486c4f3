"""The calls into a module.

python-pkcs11 supplies only the constants and the attribute encodings. Its sessions would not do:
it initialises a module without locking, one bad slot hides all the others from it, its errors lose
the return code, and it makes each call twice to learn a length.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from pkcs11 import Attribute, Mechanism

from .codes import CKR, CryptokiError
from .declarations import ffi
from .loading import Library
from .structures import (
    BYTES,
    LONGEST_OUTPUT_BYTES,
    NULL,
    Attributes,
    CkMechanism,
    MechanismInfo,
    SessionHandle,
    Template,
    TokenInfo,
)

_READ_WRITE_SESSION, _SERIAL_SESSION = 2, 4
_USER_STATES = 1, 3  # CKS_RO_USER_FUNCTIONS and CKS_RW_USER_FUNCTIONS
_WITHHELD = CKR.ATTRIBUTE_SENSITIVE, CKR.ATTRIBUTE_TYPE_INVALID
_INITS = {name: f"{name}Init" for name in ("C_Encrypt", "C_Decrypt", "C_Sign", "C_Verify")}
_ML_KEM = CkMechanism(Mechanism.ML_KEM)
_SEARCH_BATCH = 256
_SPARE_BYTES = 32  # a block that was held back, and a tag


class Cryptoki:
    """A loaded module's functions, with Python types. A failure raises `CryptokiError`."""

    def __init__(self, path: Path) -> None:
        self.library = Library(path)
        self._functions = self.library.functions

    def call(self, name: str, *arguments: object) -> None:
        """Call a function. Bytes and templates each stand for two arguments: array and length."""
        expanded: list[object] = []
        for each in arguments:
            if isinstance(each, Template):
                expanded += each.array, len(each.array)
            elif isinstance(each, bytes):
                expanded += each, len(each)
            else:
                expanded.append(each.number if isinstance(each, SessionHandle) else each)
        self.library.check(name, self._functions[name](*expanded))

    def tokens(self) -> list[TokenInfo]:
        """Return every token, initialised or not. A slot that cannot be read is left out."""
        found = []
        for slot in self._list("C_GetSlotList", True):
            with suppress(CryptokiError):
                found.append(self.token(slot))
        return found

    def token(self, slot: int) -> TokenInfo:
        slot_info, token_info = ffi.new("CK_SLOT_INFO *"), ffi.new("CK_TOKEN_INFO *")
        self.call("C_GetSlotInfo", slot, slot_info)
        self.call("C_GetTokenInfo", slot, token_info)
        return TokenInfo(slot, slot_info, token_info)

    def mechanisms(self, slot: int) -> dict[int, MechanismInfo]:
        offered, info = {}, ffi.new("CK_MECHANISM_INFO *")
        for mechanism in self._list("C_GetMechanismList", slot):
            with suppress(CryptokiError):
                self.call("C_GetMechanismInfo", slot, mechanism, info)
                offered[mechanism] = MechanismInfo(info.ulMinKeySize, info.ulMaxKeySize, info.flags)
        return offered

    def _list(self, name: str, subject: int) -> list[int]:
        count = ffi.new("CK_ULONG *")
        self.call(name, subject, NULL, count)
        numbers = ffi.new("CK_ULONG[]", count[0])
        if count[0]:
            self.call(name, subject, numbers, count)
        return list(numbers)[: count[0]]

    def init_token(self, slot: int, so_pin: bytes, label: bytes) -> None:
        self.call("C_InitToken", slot, so_pin, ffi.new(BYTES, label.ljust(32)))

    def open_session(self, session: SessionHandle, slot: int, writable: bool) -> None:
        flags = _SERIAL_SESSION | (_READ_WRITE_SESSION if writable else 0)
        session.slot, number = slot, ffi.new("CK_ULONG *")
        try:
            self.call("C_OpenSession", slot, flags, NULL, NULL, number)
        except CryptokiError:
            number[0] = 0
            raise
        finally:
            session.number = number[0]  # even after Ctrl-C, so that the session can be closed

    def close_session(self, session: SessionHandle) -> None:
        """Close a session if it is open. A number is never closed twice, as it may be reused."""
        if session.number:
            try:
                self._functions["C_CloseSession"](session.number)
            finally:
                session.number, session.operation = 0, None

    def is_logged_in(self, session: SessionHandle) -> bool:
        info = ffi.new("CK_SESSION_INFO *")
        self.call("C_GetSessionInfo", session, info)
        return info.state in _USER_STATES

    def login(self, session: SessionHandle, user: int, pin: bytes | None) -> None:
        self.call("C_Login", session, user, *((NULL, 0) if pin is None else (pin,)))

    def find(self, session: SessionHandle, wanted: Attributes) -> list[int]:
        batch, count = ffi.new("CK_ULONG[]", _SEARCH_BATCH), ffi.new("CK_ULONG *", 1)
        found: list[int] = []
        self.call("C_FindObjectsInit", session, Template.of(wanted))
        try:
            while count[0]:
                self.call("C_FindObjects", session, batch, _SEARCH_BATCH, count)
                found.extend(batch[0 : count[0]])
        finally:
            self._functions["C_FindObjectsFinal"](session.number)
        return found

    def read(self, session: SessionHandle, handle: int, names: Collection[int]) -> Attributes:
        """Return those of the attributes that the object has and will show."""
        template = Template(dict.fromkeys(names))
        try:
            try:
                self.call("C_GetAttributeValue", session, handle, template)
            except CryptokiError as error:
                # Some tokens stop at the first attribute that they lack, and leave later sizes 0.
                if (
                    error.code not in _WITHHELD
                    or not template.array[len(template.array) - 1].ulValueLen
                ):
                    raise
            sizes = template.sizes()
            template = Template({name: bytes(size) or None for name, size in sizes.items()})
            if any(sizes.values()):
                self.call("C_GetAttributeValue", session, handle, template)
            return template.unpacked()
        except CryptokiError as error:
            # Every object shows its class, so a failure to read that is the token's own.
            withheld = error.code in (*_WITHHELD, CKR.FUNCTION_FAILED)
            if not withheld or list(names) == [Attribute.CLASS]:
                raise
        singly = [self.read(session, handle, [name]) for name in names] if len(names) > 1 else []
        return {name: value for each in singly for name, value in each.items()}

    def size_of(self, session: SessionHandle, handle: int, name: int) -> int:
        """Return the length of an attribute's value, without reading it."""
        template = Template({name: None})
        self.call("C_GetAttributeValue", session, handle, template)
        return template.sizes().get(name, 0)

    def write(self, session: SessionHandle, handle: int, attributes: Attributes) -> None:
        self.call("C_SetAttributeValue", session, handle, Template.of(attributes))

    def create(self, session: SessionHandle, attributes: Attributes) -> int:
        return self._make("C_CreateObject", session, Template.of(attributes))

    def destroy(self, session: SessionHandle, handle: int) -> None:
        self.call("C_DestroyObject", session, handle)

    def generate(self, session: SessionHandle, mechanism: CkMechanism, secret: Attributes) -> int:
        return self._make("C_GenerateKey", session, session.load(mechanism), Template.of(secret))

    def generate_pair(
        self, session: SessionHandle, mechanism: CkMechanism, *halves: Attributes
    ) -> tuple[int, int]:
        """Take the private template and the public one, and return their handles in that order."""
        (private, public), half = map(Template.of, halves), ffi.new("CK_ULONG *")
        arguments = session.load(mechanism), public, private, half
        key = self._make("C_GenerateKeyPair", session, *arguments)
        return key, half[0]

    def wrap(self, session: SessionHandle, mechanism: CkMechanism, wrapper: int, key: int) -> bytes:
        arguments = session, session.load(mechanism), wrapper, key
        return self._output("C_WrapKey", LONGEST_OUTPUT_BYTES, *arguments)

    def unwrap(
        self, session: SessionHandle, mechanism: CkMechanism, key: int, blob: bytes, new: Attributes
    ) -> int:
        arguments = session.load(mechanism), key, blob, Template.of(new)
        return self._make("C_UnwrapKey", session, *arguments)

    def derive(
        self, mechanism: CkMechanism, session: SessionHandle, key: int, secret: Attributes
    ) -> bytes:
        """Return the new secret's value, or b"" if the token withholds it."""
        return self._secret("C_DeriveKey", session, mechanism, key, Template.of(secret))

    def encapsulate(
        self, size: int, session: SessionHandle, key: int, secret: Attributes
    ) -> tuple[bytes, bytes]:
        """Return ML-KEM's secret, as `derive` does, and its ciphertext of at most `size` bytes."""
        ciphertext, length = ffi.new(BYTES, size), ffi.new("CK_ULONG *", size)
        arguments = key, Template.of(secret), ciphertext, length
        value = self._secret("C_EncapsulateKey", session, _ML_KEM, *arguments)
        return value, ffi.buffer(ciphertext)[: length[0]]

    def decapsulate(
        self, ciphertext: bytes, session: SessionHandle, key: int, secret: Attributes
    ) -> bytes:
        arguments = key, Template.of(secret), ciphertext
        return self._secret("C_DecapsulateKey", session, _ML_KEM, *arguments)

    def _make(self, name: str, *arguments: object) -> int:
        """Call a function whose last argument receives a handle, and return the handle."""
        handle = ffi.new("CK_ULONG *")
        self.call(name, *arguments, handle)
        return int(handle[0])

    def _output(self, name: str, size: int, *arguments: object) -> bytes:
        """Call a function whose last two arguments are an output buffer and its length."""
        output, length = ffi.new(BYTES, size), ffi.new("CK_ULONG *", size)
        self.call(name, *arguments, output, length)
        return bytes(ffi.buffer(output)[: length[0]])

    def _secret(
        self, name: str, session: SessionHandle, mechanism: CkMechanism, *arguments: object
    ) -> bytes:
        """Call a function that makes a secret key, and read and delete that key."""
        session.operation = name  # if this is cut short, closing the session removes the key
        handle = self._make(name, session, session.load(mechanism), *arguments)
        try:
            value: bytes = self.read(session, handle, [Attribute.VALUE]).get(Attribute.VALUE, b"")
        finally:
            self.destroy(session, handle)
        session.operation = None
        return value

    def random(self, session: SessionHandle, size: int) -> bytes:
        output = ffi.new(BYTES, size)
        self.call("C_GenerateRandom", session, output, size)
        return bytes(ffi.buffer(output))

    def begin(self, session: SessionHandle, name: str, mechanism: CkMechanism, key: int) -> None:
        """Begin the operation of C_Encrypt, C_Decrypt, C_Sign, C_Verify or C_Digest."""
        session.operation = name
        if name == "C_Digest":
            code = self._functions["C_DigestInit"](session.number, session.load(mechanism))
        else:
            code = self._functions[_INITS[name]](session.number, session.load(mechanism), key)
        if code:
            session.operation = None
            raise CryptokiError(f"{name}Init", code)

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
        """Run a whole operation. `log_in` is for a key that needs the PIN for each use."""
        self.begin(session, name, mechanism, key)
        if log_in:
            log_in(session)
        return self.process(session, name, data, size)

    def process(
        self, session: SessionHandle, name: str, data: bytes, size: int, last: bool = True
    ) -> bytes:
        """Call a function such as C_Sign or C_EncryptUpdate, with room for exactly `size` bytes."""
        function, output, length = self._functions[name], session.output, session.length
        buffer, length[0] = session.output_bytes, size
        if size > LONGEST_OUTPUT_BYTES:
            buffer = ffi.buffer(output := ffi.new(BYTES, size))
        if code := function(session.number, data, len(data), output, length):
            if code == CKR.BUFFER_TOO_SMALL:
                length[0] = size = max(length[0], size) + _SPARE_BYTES  # NSS leaves out GCM's tag
                buffer = ffi.buffer(output := ffi.new(BYTES, size))
                code = function(session.number, data, len(data), output, length)
            if code:
                if last:
                    self._finish_cipher(session, name)  # or a TPM would keep the key in use
                    session.operation = None
                raise CryptokiError(name, code)
        if last:
            session.operation = None
        written = length[0]
        result: bytes = buffer[: written if written < size else size]
        return result

    def _finish_cipher(self, session: SessionHandle, name: str | None) -> None:
        if name in ("C_Encrypt", "C_Decrypt"):
            with suppress(CryptokiError):
                self.finish(session, f"{name}Final", LONGEST_OUTPUT_BYTES)

    def verify(self, session: SessionHandle, data: bytes, signature: bytes) -> bool:
        function = self._functions["C_Verify"]
        code = function(session.number, data, len(data), signature, len(signature))
        session.operation = None
        if code and code not in (CKR.SIGNATURE_INVALID, CKR.SIGNATURE_LEN_RANGE):
            raise CryptokiError("C_Verify", code)
        return not code

    def finish(self, session: SessionHandle, name: str, size: int) -> bytes:
        """Call C_EncryptFinal or C_DecryptFinal, which should give about `size` bytes."""
        output = self._output(name, size + _SPARE_BYTES, session)
        session.operation = None
        return output

    def cancel(self, session: SessionHandle) -> None:
        """End an unfinished operation by running it to its end, as PKCS#11 2 cannot cancel one."""
        name = session.operation
        self._functions["C_FindObjectsFinal"](session.number)
        self._finish_cipher(session, name)
        with suppress(CryptokiError):
            if session.operation == "C_Verify":
                self.verify(session, b"\0", b"\0")
            elif name and session.operation in ("C_Sign", "C_Digest", "C_Encrypt", "C_Decrypt"):
                self.process(session, name, b"\0", LONGEST_OUTPUT_BYTES)
        session.operation = None
