"""The binding to PKCS#11: the only code in the engine that calls C."""

# mypy: implicit-reexport
# ruff: noqa: F401 (the imports are what this package offers)
from .calls import Cryptoki
from .codes import CKR, CryptokiError, OutOfDescriptors
from .loading import load_library, skip_native_destructors
from .structures import (
    NSS_DB,
    PUBLIC_KEY_INFO,
    Attributes,
    CkMechanism,
    MechanismInfo,
    SessionHandle,
    TokenInfo,
)
