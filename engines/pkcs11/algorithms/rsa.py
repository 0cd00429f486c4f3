"""RSA signatures, encryption and key transport."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from cryptography.hazmat.primitives.asymmetric import rsa

import cryptoframe as cf
from cryptoframe.provider import Request
from pkcs11 import MGF, Attribute, KeyType, Mechanism

from ..._common import host_keys
from ..._common.encodings import byte_length, digest_info
from ..._common.host_mechanisms import HASHES, encryption_padding
from ..cryptoki import Attributes, CkMechanism
from ..quirks import Quirk, Quirks
from ..sessions.client import DEFAULT, CallOptions, Client
from .family import CHALLENGE, TokenFamily, big_integers, numbers
from .key_object import KeyObject, Meter
from .signing import DIGESTS, SignatureScheme

_DATA_SPECIFIED = 1


class TokenRsa(TokenFamily):
    spec_type = cf.RSA
    key_types = (KeyType.RSA,)
    generator = Mechanism.RSA_PKCS_KEY_PAIR_GEN
    usage = frozenset({"sign", "decrypt", "unwrap"})
    essential_usage = frozenset({"sign", "decrypt"})
    shown = Attribute.MODULUS, Attribute.PUBLIC_EXPONENT
    secret_attributes = Attribute.PRIME_1, Attribute.PRIME_2, Attribute.PRIVATE_EXPONENT, *shown
    challenge = cf.PKCS1v15("sha256")

    def spec_from(self, attributes: Attributes) -> cf.RSA:
        return cf.RSA(numbers(attributes, "MODULUS")[0].bit_length())

    def domain(self, spec: cf.RSA, quirks: Quirks) -> Attributes:
        exponent = big_integers(PUBLIC_EXPONENT=host_keys.RSA_EXPONENT)
        return {Attribute.MODULUS_BITS: spec.bits, **exponent}

    def public_key(self, spec: cf.RSA, attributes: Attributes) -> rsa.RSAPublicKey:
        return rsa.RSAPublicNumbers(*numbers(attributes, "PUBLIC_EXPONENT", "MODULUS")).public_key()

    def public_attributes(self, spec: cf.RSA, key: Any, quirks: Quirks) -> Attributes:
        public = key.public_numbers()
        return big_integers(MODULUS=public.n, PUBLIC_EXPONENT=public.e)

    def private_attributes(self, spec: cf.RSA, key: Any, quirks: Quirks) -> Attributes:
        private = key.private_numbers()
        return self.public_attributes(spec, key.public_key(), quirks) | big_integers(
            PRIVATE_EXPONENT=private.d,
            PRIME_1=private.p,
            PRIME_2=private.q,
            EXPONENT_1=private.dmp1,
            EXPONENT_2=private.dmq1,
            COEFFICIENT=private.iqmp,
        )

    def private_key(self, spec: cf.RSA, attributes: Attributes) -> rsa.RSAPrivateKey:
        names = "PRIME_1", "PRIME_2", "PRIVATE_EXPONENT", "PUBLIC_EXPONENT"
        return host_keys.rsa_private_key(*numbers(attributes, *names))

    def mechanisms(self, request: Request) -> Iterable[int]:
        if request.operation in ("encrypt", "decrypt", "wrap", "unwrap"):
            return [rsa_padding(request.mechanism).type]
        return super().mechanisms(request)

    def check(self, request: Request, client: Client, key: KeyObject | None) -> None:
        self.require_listed_size(request, client, Mechanism.RSA_PKCS)
        if isinstance(pss := request.mechanism, cf.PSS) and Quirk.FIXED_PSS_SALT in client.quirks:
            usual_salt = pss.salt_length == HASHES[pss.hash].digest_size
            if request.operation == "sign" and not usual_salt:
                raise cf.Unsupported("the token's PSS salt is always as long as the digest")
        if key and request.prehashed and request.mechanism:
            key.scheme(request.mechanism).input(b"", prehashed=True)

    def signature(self, spec: cf.RSA, mechanism: Any, attributes: Attributes) -> SignatureScheme:
        hash, is_pss = mechanism.hash, isinstance(mechanism, cf.PSS)
        raw = Mechanism.RSA_PKCS_PSS if is_pss else Mechanism.RSA_PKCS
        hashes = {"hashAlg": DIGESTS[hash], "mgf": MGF[hash.upper()]}
        of_message, of_digest = (
            CkMechanism.of(name, "CK_RSA_PKCS_PSS_PARAMS", **hashes, sLen=mechanism.salt_length)
            if is_pss
            else CkMechanism(name)
            for name in (Mechanism[f"{hash.upper()}_{raw.name}"], raw)
        )
        prefix = b"" if is_pss else digest_info(hash, b"")
        size = byte_length(spec.bits)
        return SignatureScheme(size, of_message, of_digest, hash, prefix, is_rsa=True)

    def encrypt(self, key: KeyObject, plaintext: bytes, mechanism: Any) -> bytes:
        size = byte_length(key.spec.bits)
        # Some tokens refuse an empty plaintext.
        options = DEFAULT if plaintext else CallOptions(if_vague=cf.Unsupported)
        ciphertext = key.perform("C_Encrypt", rsa_padding(mechanism), plaintext, size, options)
        if not size - 8 < len(ciphertext) <= size:
            raise cf.Error(f"the token's ciphertext has {len(ciphertext)} bytes, not {size}")
        return ciphertext.rjust(size, b"\0")

    def decrypt(self, key: KeyObject, ciphertext: bytes, mechanism: Any) -> bytes:
        size, ck_mechanism = byte_length(key.spec.bits), rsa_padding(mechanism)

        def self_test() -> None:
            if key.public:
                good = key.public.encrypt(b"test", encryption_padding(mechanism))
                key.perform("C_Decrypt", ck_mechanism, good, size)

        return key.decrypt(ck_mechanism, ciphertext, size, self_test)

    def pairing_test(self, key: KeyObject, meter: Meter) -> Callable[[Any], bool] | None:
        if modulus := self.fingerprint(key, meter):
            return lambda public: self.public_fingerprint(public) == modulus
        return super().pairing_test(key, meter)

    def is_private_half(self, key: KeyObject, public: Any) -> bool:
        if key.permits("sign") or not key.permits("decrypt"):
            return super().is_private_half(key, public)
        ciphertext = public.encrypt(CHALLENGE, encryption_padding(cf.PKCS1v15()))
        with suppress(cf.DecryptionFailed):
            return self.decrypt(key, ciphertext, cf.PKCS1v15()) == CHALLENGE
        return False

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        return key.attributes.get(Attribute.MODULUS, b"").lstrip(b"\0") or None

    def public_fingerprint(self, public: rsa.RSAPublicKey) -> bytes:
        return public.public_numbers().n.to_bytes(byte_length(public.key_size))


def rsa_padding(mechanism: Any) -> CkMechanism:
    if isinstance(mechanism, cf.PKCS1v15):
        return CkMechanism(Mechanism.RSA_PKCS)
    hash, label = mechanism.hash, mechanism.label
    return CkMechanism.of(
        Mechanism.RSA_PKCS_OAEP,
        "CK_RSA_PKCS_OAEP_PARAMS",
        hashAlg=DIGESTS[hash],
        mgf=MGF[hash.upper()],
        source=_DATA_SPECIFIED,
        pSourceData=label,
        ulSourceDataLen=len(label),
    )
