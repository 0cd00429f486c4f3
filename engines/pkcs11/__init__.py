"""The `pkcs11` engine: keys on a PKCS#11 token, through python-pkcs11.

From the bottom up:

    _binding        all that reaches past python-pkcs11's public API
    _module         a loaded module, initialised once in a process
    _connection     the sessions and object handles that live and die together (and `_pool`)
    _token          a token as all engines share it: logging in (`_login`), reconnecting
    _access         one engine's calls: waiting for a session, telling faults apart, retrying
    _reference      one object on the token, found again when its handle has died
    _keys           the operations, on top of `_private`, `_ciphers` and `_mechanisms`
    _stored         persistent objects (`_objects`), and confirming which is which (`_identity`)
    _creation       making keys from `_attributes`; `_lookup` finds and pairs them
    _provider       the engine, with `_address` and `_capabilities`; `_survey` lists tokens

Locks are taken in this order, and no application code, such as a PIN callback, runs inside a gate:
the turn to name a key, the token's connecting lock, the turn to connect, the module's
membership, a session from a pool, the module's gate.
"""

from ._provider import TokenProvider
from ._survey import tokens_of

__all__ = ["TokenProvider", "tokens_of"]
