"""A key as TLS uses it: the signature schemes that its engine can do."""

import logging

from asn1crypto.keys import PublicKeyAlgorithm

from ..._algorithms.base import DIGEST_BYTES, Mechanism
from ..._algorithms.ec import EC, ECDSA
from ..._algorithms.rsa import PSS, RSA, PKCS1v15
from ..._core.keys import PrivateKey
from ..._errors import Error, InvalidInput, Unsupported
from ..._formats import der
from ..._formats.limits import parsing
from ..._formats.signed import Certificate

log = logging.getLogger("cryptoframe.tls")

_HASHES = ("sha256", "sha384", "sha512")  # RFC 9155 takes SHA-1 out of TLS 1.2


class Signer:
    """Signs for handshakes. The hash is None for a key that has no choice of one, like Ed25519."""

    def __init__(self, key: PrivateKey, leaf: Certificate) -> None:
        self.key = key
        self.hashes = self._supported_hashes(pss=True)
        if (permitted := _hashes_of_pss_key(leaf)) is not None:
            self.hashes = [hash for hash in self.hashes if hash in permitted]
            if not self.hashes:
                raise Unsupported(
                    f"the certificate restricts {key!r} to RSA-PSS with parameters that TLS or"
                    " the key's engine does not have"
                )
        self.lacks_pss = isinstance(key.spec, RSA) and not self.hashes
        if self.lacks_pss:
            self.hashes = self._supported_hashes(pss=False)
        if not self.hashes:
            hash = _HASHES[0] if isinstance(key.spec, RSA | EC) else None
            refusal = key.engine.explain(key, self._mechanism(hash, pss=False), operation="sign")
            raise Unsupported(f"{key!r} cannot sign for TLS: {refusal.fallback_reason}")

    def sign(self, message: bytes, hash: str | None, pss: bool) -> bytes | None:
        """Return the signature, or log the failure and return None. `ssl` cannot report it."""
        try:
            return self.key.sign(message, self._mechanism(hash, pss))
        except Error as error:
            log.error("A TLS handshake failed, as %r could not sign: %s", self.key, error)
            return None

    def _supported_hashes(self, pss: bool) -> list[str | None]:
        return [
            hash
            for hash in (_HASHES if isinstance(self.key.spec, RSA | EC) else (None,))
            if self.key.engine.supports(self.key, self._mechanism(hash, pss), operation="sign")
        ]

    def _mechanism(self, hash: str | None, pss: bool) -> Mechanism | None:
        if isinstance(self.key.spec, RSA):
            return PSS(hash) if pss else PKCS1v15(hash)
        return ECDSA(hash) if hash else None


def _hashes_of_pss_key(leaf: Certificate) -> list[str] | None:
    """Return the hashes that a key of type RSA-PSS may use in TLS, or None for any other key."""
    with parsing(InvalidInput("the certificate's public key is damaged")):
        algorithm = PublicKeyAlgorithm.load(der.fields(leaf.public_key_info)[0])
        if algorithm["algorithm"].native != "rsassa_pss":
            return None
        if not (limits := algorithm["parameters"].native):
            return list(_HASHES)
        hash, mask = limits["hash_algorithm"]["algorithm"], limits["mask_gen_algorithm"]
        # In TLS, the mask uses the message's hash, and the salt is as long as the digest.
        fits = mask["parameters"]["algorithm"] == hash and hash in _HASHES
        return [hash] if fits and limits["salt_length"] <= DIGEST_BYTES[hash] else []
