"""The `pkcs11` engine: keys on a PKCS#11 token. Each part uses only those listed before it.

cryptoki/       the binding: PKCS#11's declarations, and the calls into a module
quirks, uri     what is known of particular tokens; which token and key a URI means
sessions/       the module, the login, the pool of sessions, and recovery
algorithms/     a file for each family: its attributes and its mechanisms
objects/        making, finding and pairing keys; certificates
keys            a key as the framework sees it
capabilities    what the token can really do, which `trials` finds out
provider        the engine
admin           initialising tokens, PINs, and objects that are not keys, for the command
"""

from .admin import tokens_of
from .provider import TokenProvider

__all__ = ["TokenProvider", "tokens_of"]
