"""The only code that touches ctypes or python-pkcs11's internals."""

from .calls import Cryptoki
from .codes import CKR, CryptokiError
from .loading import library_handle, share_with_python_pkcs11, skip_native_destructors
from .structures import (
    NSS_DB,
    PUBLIC_KEY_INFO,
    Attributes,
    CkMechanism,
    MechanismInfo,
    SessionHandle,
    TokenInfo,
)

__all__ = [
    "CKR",
    "NSS_DB",
    "PUBLIC_KEY_INFO",
    "Attributes",
    "CkMechanism",
    "Cryptoki",
    "CryptokiError",
    "MechanismInfo",
    "SessionHandle",
    "TokenInfo",
    "library_handle",
    "share_with_python_pkcs11",
    "skip_native_destructors",
]
