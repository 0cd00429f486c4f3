"""The standard library's `ssl` with a key of any engine.

`ssl` reads keys from files only, so the key is put into the context's own OpenSSL, behind a small
provider that signs by calling `PrivateKey.sign`. The modules here load on first use:

    signer      which of TLS's signature schemes a key's engine can do
    openssl     the OpenSSL that `ssl` uses, and the checks that it is safe to call
    callbacks   Python functions that OpenSSL calls, without an exception ever reaching it
    provider    the OpenSSL provider: key management and signing
    context     giving a key and its certificates to an `SSLContext`
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._core.keys import PrivateKey
from ..._errors import InvalidInput
from ..._util.arguments import of_type

if TYPE_CHECKING:
    from ssl import SSLContext

    from cryptography.x509 import Certificate


def load_cert_chain(
    context: SSLContext,
    key: PrivateKey,
    certificates: Sequence[Certificate | bytes] | Certificate | bytes | None = None,
) -> None:
    """Make an `ssl.SSLContext` authenticate with `key`, which stays on its engine.

    If the engine later fails to sign, that handshake raises `ssl.SSLError`, and the cause goes to
    the logger `cryptoframe.tls`.

    Args:
        context: A client's or a server's context. The key replaces its key of the same type.
        key: An RSA, EC, EdDSA or ML-DSA key that may sign.
        certificates: pyca's objects, or the contents of PEM or DER files, with the leaf first.
            The default is the chain that is stored with the key.

    Raises:
        InvalidInput: There is no certificate, the leaf is for another key, or the context's
            security level forbids the key. The context is then unchanged.
        Unsupported: The key's engine has none of TLS's signature schemes, or this Python's `ssl`
            cannot use an engine's key.
    """
    from ..._formats.certificates import load_certificates
    from .context import use_key

    of_type(key, PrivateKey, "key")
    chain = load_certificates(key.certificates_der() if certificates is None else certificates)
    if not chain:
        raise InvalidInput(
            f"there is no certificate for {key!r}",
            hint="pass certificates, or store them with the key first",
        )
    if chain[0].public_key() != key.public_key().as_cryptography():
        raise InvalidInput(
            f"the first certificate is for another key than {key!r}",
            hint="give the key's own certificate first, then its issuers",
        )
    use_key(context, key, chain)
