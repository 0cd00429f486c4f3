"""HMAC."""

from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import Request
from pkcs11 import Attribute, KeyType, Mechanism

from ..._common.host_mechanisms import HASHES
from ..cryptoki import Attributes, CkMechanism
from ..quirks import Quirk, Quirks
from ..sessions.client import Client
from .family import CHALLENGE, SecretKeyFamily
from .key_object import KeyObject, Meter
from .signing import DIGESTS, SignatureScheme

_MECHANISMS = {hash: Mechanism[f"{digest.name}_HMAC"] for hash, digest in DIGESTS.items()}
_KEY_TYPES = {hash: KeyType[mechanism.name] for hash, mechanism in _MECHANISMS.items()}
_SMALLEST_BLOCK_BYTES = 64


class TokenHmac(SecretKeyFamily):
    spec_type = cf.HMACKey
    key_types = KeyType.GENERIC_SECRET, *_KEY_TYPES.values()
    generator = Mechanism.GENERIC_SECRET_KEY_GEN
    usage = frozenset({"sign"})

    def key_type(self, spec: Any, client: Client, quirks: Quirks) -> tuple[int, int]:
        """Choose SHA-256's key type on a token that ties each key to one hash."""
        typed = Quirk.TYPED_HMAC_KEYS in quirks
        return _KEY_TYPES["sha256"] if typed else KeyType.GENERIC_SECRET, self.generator

    def check(self, request: Request, client: Client, key: KeyObject | None) -> None:
        if not isinstance(request.mechanism, cf.HMAC):
            return
        hash = request.mechanism.hash
        key_type = key.attributes.get(Attribute.KEY_TYPE) if key else None
        usual = self.key_type(request.spec, client, client.quirks)[0]
        if (key_type or usual) not in (KeyType.GENERIC_SECRET, _KEY_TYPES[hash]):
            raise cf.Unsupported("the token ties an HMAC key to one hash, which is not this one")
        spec: Any = key.spec if key else request.spec
        if spec.bits < (shortest := 8 * _shortest_key(client, hash)):
            raise cf.Unsupported(
                f"the token wants a key of {shortest} bits for this hash",
                hint="a shorter one gives the same MACs if it is filled with zeros before import",
            )

    def working_copy(self, key: bytes, client: Client) -> tuple[cf.KeySpec, bytes] | None:
        """Pad a short key with zeros. HMAC does the same itself, so no MAC changes."""
        shortest = max(_shortest_key(client, hash) for hash in _MECHANISMS)
        return (
            (cf.HMACKey(8 * shortest), key.ljust(shortest, b"\0")) if len(key) < shortest else None
        )

    def signature(self, spec: Any, mechanism: cf.HMAC, attributes: Attributes) -> SignatureScheme:
        hash = mechanism.hash
        return SignatureScheme(HASHES[hash].digest_size, CkMechanism(_MECHANISMS[hash]))

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        for mechanism in map(cf.HMAC, ("sha256", "sha1", "sha384", "sha512")):
            if mac := key.probe(meter, "sign", mechanism, partial(key.sign, CHALLENGE, mechanism)):
                return mac
        return None


def _shortest_key(client: Client, hash: str) -> int:
    """Return the token's least key size in bytes. SoftHSM's is the size of the digest."""
    info = client.offered.get(_MECHANISMS[hash])
    shortest = info.min_key_size if info else 0
    return shortest if shortest <= _SMALLEST_BLOCK_BYTES else shortest // 8  # some count bits
