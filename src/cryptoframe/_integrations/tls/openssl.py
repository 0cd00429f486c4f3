"""The OpenSSL that `ssl` uses. Importing this raises `Unsupported` unless it is safe to call."""

import os
import sys
from typing import Any, TypeAlias

from ..._errors import Unsupported

Pointer: TypeAlias = Any
"""A pointer of cffi's, which is false if it is NULL."""


def unsupported(reason: str) -> Unsupported:
    return Unsupported(f"this Python's ssl module cannot use an engine's key: {reason}")


if sys.implementation.name != "cpython" or os.name != "posix":
    raise unsupported("that needs CPython on a POSIX system")
try:
    import _ssl

    import cffi
except ImportError as missing:
    raise unsupported(str(missing)) from missing

ffi = cffi.FFI()
ffi.cdef("""
    typedef struct {
        const char *key; unsigned data_type; void *data; size_t data_size, return_size;
    } OSSL_PARAM;
    typedef struct { int function_id; void *function; } OSSL_DISPATCH;
    typedef struct {
        const char *names, *properties; const OSSL_DISPATCH *functions; const char *description;
    } OSSL_ALGORITHM;

    unsigned long OpenSSL_version_num(void);
    unsigned long ERR_peek_last_error(void);
    const char *ERR_reason_error_string(unsigned long code);
    void ERR_clear_error(void);
    int ERR_set_mark(void);
    int ERR_pop_to_mark(void);
    void *OPENSSL_sk_new_null(void);
    int OPENSSL_sk_push(void *stack, void *item);
    void OPENSSL_sk_free(void *stack);

    void *OSSL_LIB_CTX_new(void);
    int OSSL_PROVIDER_add_builtin(void *libctx, const char *name, void *init);
    void *OSSL_PROVIDER_load(void *libctx, const char *name);
    OSSL_PARAM *OSSL_PARAM_locate(OSSL_PARAM *params, const char *key);
    int OSSL_PARAM_get_int(const OSSL_PARAM *param, int *value);
    int OSSL_PARAM_set_int(OSSL_PARAM *param, int value);

    void *EVP_KEYMGMT_fetch(void *libctx, const char *name, const char *properties);
    void *EVP_SIGNATURE_fetch(void *libctx, const char *name, const char *properties);
    void *EVP_PKEY_CTX_new_from_name(void *libctx, const char *name, const char *properties);
    void EVP_PKEY_CTX_free(void *ctx);
    int EVP_PKEY_fromdata_init(void *ctx);
    int EVP_PKEY_fromdata(void *ctx, void **key, int selection, OSSL_PARAM *params);
    int EVP_PKEY_is_a(const void *key, const char *name);
    int EVP_PKEY_get_size(const void *key);
    int EVP_PKEY_get_params(const void *key, OSSL_PARAM *params);
    int EVP_PKEY_export(const void *key, int selection, void *receiver, void *argument);
    int EVP_PKEY_digestsign_supports_digest(
        void *key, void *libctx, const char *name, const char *properties);
    void EVP_PKEY_free(void *key);

    void *d2i_X509(void **reuse, const char **der, long length);
    void *X509_get_pubkey(void *certificate);
    void X509_free(void *certificate);

    const void *TLS_client_method(void);
    const void *SSL_CTX_get_ssl_method(const void *ctx);
    int SSL_CTX_use_cert_and_key(void *ctx, void *leaf, void *key, void *chain, int replace);
""")


def _load_library() -> Any:
    if not _ssl.OPENSSL_VERSION.startswith("OpenSSL ") or _ssl.OPENSSL_VERSION_INFO < (3,):
        raise unsupported(f"it uses {_ssl.OPENSSL_VERSION}, and OpenSSL 3 or later is needed")
    try:
        # Symbols are looked up in the module and its libraries, or in Python if it is built in.
        library = ffi.dlopen(getattr(_ssl, "__file__", None))
        for name in dir(library):
            getattr(library, name)
    except (OSError, AttributeError) as error:
        raise unsupported(f"its OpenSSL is hidden, as in a static build ({error})") from error
    if library.OpenSSL_version_num() != _ssl.OPENSSL_VERSION_NUMBER:
        raise unsupported("another OpenSSL in this process hides its own")
    return library


lib = _load_library()


def ssl_ctx(context: object) -> Pointer:
    """Return a context's `SSL_CTX *`, which CPython keeps right after the object's header."""
    kind = type(context)  # isinstance() would believe a proxy or a mock
    if not issubclass(kind, _ssl._SSLContext):
        raise TypeError(f"context must be an ssl.SSLContext, not {kind.__name__}")
    if kind.load_cert_chain is not _ssl._SSLContext.load_cert_chain:
        # truststore's class, for one, connects with an inner context and would never see the key.
        raise Unsupported(
            f"{kind.__module__}.{kind.__name__} has its own load_cert_chain",
            hint="use a context from the standard library",
        )
    return ffi.cast("void **", id(context) + object.__basicsize__)[0]


def _check_context_layout() -> None:
    """Check `ssl_ctx` on a context of our own, before it is used to change a caller's context."""
    probe = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
    pointer = ssl_ctx(probe)
    is_address = int(ffi.cast("uintptr_t", pointer)) > 0xFFFF  # and not a flag or a count
    if not is_address or lib.SSL_CTX_get_ssl_method(pointer) != lib.TLS_client_method():
        raise unsupported("its SSLContext does not have the layout that is known")


_check_context_layout()


def take_error() -> str:
    """Return OpenSSL's reason for a failure, and empty the queue, which `ssl` would misread."""
    reason = lib.ERR_reason_error_string(lib.ERR_peek_last_error())
    lib.ERR_clear_error()
    return ffi.string(reason).decode() if reason else "OpenSSL gave no reason"
