"""Giving a key and its certificates to an `SSLContext`."""

from ssl import SSLContext

from ..._core.keys import PrivateKey
from ..._errors import InvalidInput, Unsupported
from ..._formats.signed import Certificate
from .openssl import Pointer, ffi, lib, ssl_ctx, take_error
from .provider import ProvidedKey, new_evp_pkey
from .signer import Signer, log

_TLS_1_2, _TLS_1_3 = 0x303, 0x304

# A connection signs with the key that its context had when the connection was made, and OpenSSL
# cannot safely tell us when the last one is gone. So a context keeps its latest keys of each type.
_KEYS_KEPT = 8


def use_key(context: SSLContext, key: PrivateKey, chain: list[Certificate]) -> None:
    """Replace the context's key of this type and its chain, both at once or not at all."""
    pointer = ssl_ctx(context)
    signer = Signer(key, chain[0])
    if signer.lacks_pss:
        _report_missing_pss(context, key)
    leaf, *issuers = map(_x509, chain)
    provided = ProvidedKey(signer, ffi.gc(lib.X509_get_pubkey(leaf), lib.EVP_PKEY_free))
    evp_pkey = new_evp_pkey(provided)
    stack = ffi.gc(lib.OPENSSL_sk_new_null(), lib.OPENSSL_sk_free) if issuers else ffi.NULL
    if not all(lib.OPENSSL_sk_push(stack, issuer) > 0 for issuer in issuers):
        raise MemoryError

    # The context itself holds its keys, so that it is collected even if a key leads back to it.
    kept = vars(context).setdefault("_cryptoframe_keys", {}).setdefault(type(key.spec), [])
    kept.append(provided)  # first, in case an interrupt comes as OpenSSL returns
    if lib.SSL_CTX_use_cert_and_key(pointer, leaf, evp_pkey, stack, True) != 1:
        kept.remove(provided)
        raise InvalidInput(f"the context refuses {key!r} or its certificates: {take_error()}")
    del kept[:-_KEYS_KEPT]


def _x509(certificate: Certificate) -> Pointer:
    der = ffi.from_buffer(certificate.der)
    if not (parsed := lib.d2i_X509(ffi.NULL, ffi.new("const char **", der), len(der))):
        raise InvalidInput(f"OpenSSL cannot read a certificate of the chain: {take_error()}")
    return ffi.gc(parsed, lib.X509_free)


def _report_missing_pss(context: SSLContext, key: PrivateKey) -> None:
    """Warn, or refuse if only TLS 1.3 is allowed. The protocol is never lowered unasked."""
    problem = f"{key!r} cannot sign with RSA-PSS, which TLS 1.3 requires"
    hint = "use an EC key, or set the context's maximum_version to ssl.TLSVersion.TLSv1_2"
    if context.minimum_version >= _TLS_1_3:
        raise Unsupported(problem, hint=hint)
    if not 0 < context.maximum_version <= _TLS_1_2:
        log.warning("%s; %s", problem, hint)
