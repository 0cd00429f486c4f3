"""An OpenSSL provider whose keys sign through a `Signer`.

It follows provider-keymgmt(7) and provider-signature(7), as far as libssl uses them. It is loaded
into a library context of its own, so OpenSSL reaches it only through a key that was made here.
Where OpenSSL expects a pointer to a key or an operation, it gets a number that is never reused.
"""

import functools
import itertools
import weakref
from dataclasses import dataclass

from ..._errors import Unsupported
from .callbacks import callback, immortal
from .openssl import Pointer, ffi, lib, take_error, unsupported
from .signer import Signer, log

_NAME = b"cryptoframe"
_KEY_TYPES = (
    *(b"RSA", b"RSA-PSS", b"EC", b"ED25519", b"ED448"),
    *(b"ML-DSA-44", b"ML-DSA-65", b"ML-DSA-87"),
)
_OSSL_OP_KEYMGMT, _OSSL_OP_SIGNATURE = 10, 12
_OSSL_PARAM_INTEGER, _OSSL_PARAM_UTF8_STRING, _OSSL_PARAM_OCTET_STRING = 1, 4, 5
_EVP_PKEY_KEYPAIR = 0x87
_RSA_PKCS1_PADDING, _RSA_PKCS1_PSS_PADDING = 1, 6


@dataclass
class ProvidedKey:
    """The state of one of this provider's `EVP_PKEY`s, which works only while this is alive."""

    signer: Signer
    public: Pointer
    """The certificate's ordinary `EVP_PKEY`, which answers every question about the key."""


@dataclass
class _Operation:
    key: ProvidedKey | None = None
    hash: str | None = None
    pss: bool = False


_numbers = itertools.count(1)
_keys: weakref.WeakValueDictionary[int, ProvidedKey] = weakref.WeakValueDictionary()
_operations: dict[int, _Operation] = {}


def new_evp_pkey(key: ProvidedKey) -> Pointer:
    """Return an `EVP_PKEY *` that signs with `key`, for as long as the caller keeps `key`."""
    names = [name for name in _KEY_TYPES if key.public and lib.EVP_PKEY_is_a(key.public, name)]
    if not names:
        take_error()
        raise Unsupported(f"this Python's OpenSSL does not do TLS with {key.signer.key.spec} keys")
    maker = lib.EVP_PKEY_CTX_new_from_name(_library_context(), names[0], ffi.NULL)
    maker = ffi.gc(maker, lib.EVP_PKEY_CTX_free)
    handle, made = ffi.new_handle(key), ffi.new("void **")
    params = ffi.new("OSSL_PARAM[2]", [(_NAME_STRING, _OSSL_PARAM_OCTET_STRING, handle)])
    if maker and lib.EVP_PKEY_fromdata_init(maker) == 1:
        lib.EVP_PKEY_fromdata(maker, made, _EVP_PKEY_KEYPAIR, params)
    evp_pkey, hash = ffi.gc(made[0], lib.EVP_PKEY_free), key.signer.hashes[0]
    digest = hash.encode() if hash else ffi.NULL
    if not evp_pkey or (
        lib.EVP_PKEY_digestsign_supports_digest(evp_pkey, ffi.NULL, digest, ffi.NULL) != 1
    ):
        raise unsupported(f"its OpenSSL does not sign with the provider's keys ({take_error()})")
    return evp_pkey


@functools.cache
def _library_context() -> Pointer:
    context = lib.OSSL_LIB_CTX_new()
    # OpenSSL reads each table of algorithms once, under a lock. Have that done now, so that no
    # handshake holds the lock while it waits for the GIL.
    if not (
        context
        and lib.OSSL_PROVIDER_add_builtin(context, _NAME, _provider_init)
        and lib.OSSL_PROVIDER_load(context, _NAME)
        and lib.EVP_KEYMGMT_fetch(context, _KEY_TYPES[0], ffi.NULL)
        and lib.EVP_SIGNATURE_fetch(context, _NAME, ffi.NULL)
    ):
        raise unsupported(f"its OpenSSL refused the provider ({take_error()})")
    return context


def _string(text: bytes) -> Pointer:
    return immortal(ffi.new("char[]", text))


def _table(c_type: str, *rows: tuple[object, ...]) -> Pointer:
    """Return an array that ends with a row of zeros."""
    return immortal(ffi.new(f"{c_type}[]", [*rows, ()]))


_NAME_STRING = _string(_NAME)
_NO_PARAMS = _table("OSSL_PARAM")


# Key management


@callback("uintptr_t(void *)")
def _new_key(provider: Pointer) -> int:
    return next(_numbers)


@callback("int(uintptr_t, int, OSSL_PARAM *)")
def _import_key(number: int, selection: int, params: Pointer) -> bool:
    if ours := lib.OSSL_PARAM_locate(params, _NAME):
        _keys[number] = ffi.from_handle(ours.data)
    return bool(ours)


@callback("int(uintptr_t, int, void *, void *)")
def _export_key(number: int, selection: int, receiver: Pointer, argument: Pointer) -> int:
    """Export the public half, so that OpenSSL can compare it with a certificate's."""
    key = _keys.get(number)
    return lib.EVP_PKEY_export(key.public, selection, receiver, argument) if key else 0


@callback("int(uintptr_t, int)")
def _key_has(number: int, selection: int) -> bool:
    return True


@callback("int(uintptr_t, OSSL_PARAM *)")
def _get_key_params(number: int, params: Pointer) -> int:
    key = _keys.get(number)
    if not key or not lib.EVP_PKEY_get_params(key.public, params):
        return 0
    if key.signer.lacks_pss and (size := lib.OSSL_PARAM_locate(params, b"max-size")):
        # libssl never asks whether a key can do PSS, but it passes over PSS for a key that is too
        # small, and uses this size for nothing else. Changing the context's list of schemes would
        # also change what it accepts from the peer.
        return int(lib.OSSL_PARAM_set_int(size, 1))
    return 1


@callback("const char *(int)", on_error=_NAME_STRING)
def _operation_name(operation: int) -> Pointer:
    """Name an algorithm that only this provider has, so that no other is given the key."""
    return _NAME_STRING


@callback("OSSL_PARAM *(void)")
def _no_params() -> Pointer:
    return _NO_PARAMS


_KEY_MANAGEMENT = _table(
    "OSSL_DISPATCH",
    (1, _new_key),
    # Freeing must not run Python: a context may be freed while an exception is propagating, or
    # during exit. There is nothing to free, so any C function that has no effect will do.
    (10, lib.OpenSSL_version_num),
    (11, _get_key_params),
    (12, _no_params),  # gettable_params
    (20, _operation_name),
    (21, _key_has),
    (40, _import_key),
    (41, _no_params),  # import_types
    (42, _export_key),
    (43, _no_params),  # export_types
)


# Signing


@callback("uintptr_t(void *, const char *)")
def _new_operation(provider: Pointer, properties: Pointer) -> int:
    number = next(_numbers)
    _operations[number] = _Operation()
    return number


# A built-in method runs no bytecode, so no signal can keep it from freeing the operation.
_free_operation = callback("void(uintptr_t)")(_operations.__delitem__)


@callback("int(uintptr_t, const char *, uintptr_t, OSSL_PARAM *)")
def _digest_sign_init(number: int, digest: Pointer, key_number: int, params: Pointer) -> bool:
    """Begin a signature. libssl also calls this to learn whether the key can use a hash."""
    operation = _operations[number]
    operation.key = _keys.get(key_number)
    if not operation.key:
        log.error("A TLS handshake failed, as its context has replaced the key too often since")
        return False
    if digest:
        operation.hash = ffi.string(digest).decode().lower().replace("sha2-", "sha")
    return operation.hash in operation.key.signer.hashes


@callback("int(uintptr_t, OSSL_PARAM *)")
def _set_operation_params(number: int, params: Pointer) -> bool:
    """Take note of RSA's padding. The salt needs none: in TLS it is as long as the digest."""
    if not (param := lib.OSSL_PARAM_locate(params, b"pad-mode")):
        return True
    padding = ffi.new("int *")
    lib.OSSL_PARAM_get_int(param, padding)
    _operations[number].pss = padding[0] == _RSA_PKCS1_PSS_PADDING
    return padding[0] in (_RSA_PKCS1_PADDING, _RSA_PKCS1_PSS_PADDING)


_OPERATION_PARAMS = _table(
    "OSSL_PARAM",
    (_string(b"pad-mode"), _OSSL_PARAM_INTEGER),
    (_string(b"saltlen"), _OSSL_PARAM_UTF8_STRING),
)


@callback("OSSL_PARAM *(void)")
def _settable_operation_params() -> Pointer:
    return _OPERATION_PARAMS


@callback("int(uintptr_t, char *, size_t *, size_t, const char *, size_t)")
def _digest_sign(
    number: int, output: Pointer, written: Pointer, room: int, message: Pointer, length: int
) -> bool:
    """Sign a whole message or, with no output, say how long the signature may be."""
    operation = _operations[number]
    if not operation.key:
        return False
    if not output:
        written[0] = lib.EVP_PKEY_get_size(operation.key.public)
        return True
    # A token's module may use this same OpenSSL, and `ssl` would take its errors for its own.
    lib.ERR_set_mark()
    try:
        data = ffi.unpack(message, length)
        signature = operation.key.signer.sign(data, operation.hash, operation.pss)
    finally:
        lib.ERR_pop_to_mark()
    if signature is None or len(signature) > room:
        return False
    ffi.memmove(output, signature, len(signature))
    written[0] = len(signature)
    return True


_SIGNATURE = _table(
    "OSSL_DISPATCH",
    (1, _new_operation),
    (8, _digest_sign_init),
    (11, _digest_sign),
    (16, _free_operation),
    (20, _set_operation_params),
    (21, _settable_operation_params),
)


# The provider

_PROPERTIES = _string(b"provider=" + _NAME)
_ALGORITHMS = {
    _OSSL_OP_KEYMGMT: _table(
        "OSSL_ALGORITHM", *((_string(name), _PROPERTIES, _KEY_MANAGEMENT) for name in _KEY_TYPES)
    ),
    _OSSL_OP_SIGNATURE: _table("OSSL_ALGORITHM", (_NAME_STRING, _PROPERTIES, _SIGNATURE)),
}


@callback("OSSL_ALGORITHM *(void *, int, int *)")
def _query_operation(provider: Pointer, operation: int, no_store: Pointer) -> Pointer:
    no_store[0] = 0
    return _ALGORITHMS.get(operation, ffi.NULL)


_PROVIDER = _table("OSSL_DISPATCH", (1027, _query_operation))


@callback("int(void *, void *, OSSL_DISPATCH **, void **)")
def _provider_init(core: Pointer, given: Pointer, functions: Pointer, provider: Pointer) -> bool:
    functions[0], provider[0] = _PROVIDER, ffi.NULL
    return True
