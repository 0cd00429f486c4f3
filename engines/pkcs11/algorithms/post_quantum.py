"""ML-DSA signatures and ML-KEM key encapsulation, which came with PKCS#11 3.2."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cryptoframe as cf
from cryptoframe.provider import Request, pyca_classes
from pkcs11 import Attribute, KeyType, Mechanism

from ..cryptoki import Attributes, CkMechanism
from ..quirks import Quirks
from ..sessions.client import Client
from .family import TokenFamily
from .key_object import KeyObject, Meter, checked_secret
from .signing import SignatureScheme

_HEDGE_PREFERRED = 0
_SECRET_BYTES = 32


class ParameterSet(NamedTuple):
    number: int
    """The value of CKA_PARAMETER_SET."""
    output_bytes: int
    """The size of a signature or a ciphertext."""


_PARAMETER_SETS: dict[cf.KeySpec, ParameterSet] = {
    cf.MLDSA(44): ParameterSet(1, 2420),
    cf.MLDSA(65): ParameterSet(2, 3309),
    cf.MLDSA(87): ParameterSet(3, 4627),
    cf.MLKEM(768): ParameterSet(2, 1088),
    cf.MLKEM(1024): ParameterSet(3, 1568),
}


class _LatticeFamily(TokenFamily):
    """A family whose keys are a parameter set, a public value and a seed."""

    shown = (Attribute.PARAMETER_SET,)
    public_value = (Attribute.VALUE,)
    secret_attributes = (Attribute.SEED,)

    def spec_from(self, attributes: Attributes) -> cf.KeySpec:
        own = (spec for spec in _PARAMETER_SETS if type(spec) is self.spec_type)
        specs = {_PARAMETER_SETS[spec].number: spec for spec in own}
        return specs[attributes[Attribute.PARAMETER_SET]]

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        return {Attribute.PARAMETER_SET: _PARAMETER_SETS[spec].number}

    def public_key(self, spec: Any, attributes: Attributes) -> Any:
        return pyca_classes(spec)[1].from_public_bytes(attributes[Attribute.VALUE])

    def public_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.VALUE: key.public_bytes_raw()}

    def private_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.SEED: key.private_bytes_raw()}

    def private_key(self, spec: Any, attributes: Attributes) -> Any:
        return pyca_classes(spec)[0].from_seed_bytes(attributes[Attribute.SEED])


class TokenMlDsa(_LatticeFamily):
    spec_type = cf.MLDSA
    key_types = (KeyType.ML_DSA,)
    generator = Mechanism.ML_DSA_KEY_PAIR_GEN
    usage = frozenset({"sign"})
    challenge = cf.PureMLDSA()

    def signature(self, spec: Any, mechanism: Any, attributes: Attributes) -> SignatureScheme:
        context = mechanism.context
        pure = CkMechanism.of(
            Mechanism.ML_DSA,
            "CK_SIGN_ADDITIONAL_CONTEXT",
            hedgeVariant=_HEDGE_PREFERRED,
            pContext=context,
            ulContextLen=len(context),
        )
        return SignatureScheme(_PARAMETER_SETS[spec].output_bytes, pure)


class TokenMlKem(_LatticeFamily):
    spec_type = cf.MLKEM
    key_types = (KeyType.ML_KEM,)
    generator = Mechanism.ML_KEM_KEY_PAIR_GEN
    agreement = (Mechanism.ML_KEM,)
    usage = essential_usage = frozenset({"decapsulate"})

    def check(self, request: Request, client: Client, key: KeyObject | None) -> None:
        if not client.cryptoki.library.has_interface_3_2():
            raise cf.Unsupported("the module lacks the PKCS#11 3.2 interface, which ML-KEM needs")

    def encapsulate(self, key: KeyObject) -> tuple[bytes, bytes]:
        size = _PARAMETER_SETS[key.spec].output_bytes
        work = partial(key.client.cryptoki.encapsulate, size)
        secret, ciphertext = key.with_secret_template(work, _SECRET_BYTES)
        if len(ciphertext) != size:
            raise cf.Error(f"the token's ciphertext has {len(ciphertext)} bytes, not {size}")
        return checked_secret(secret, _SECRET_BYTES), ciphertext

    def decapsulate(self, key: KeyObject, ciphertext: bytes) -> bytes:
        work = partial(key.client.cryptoki.decapsulate, ciphertext)
        return checked_secret(key.with_secret_template(work, _SECRET_BYTES), _SECRET_BYTES)

    def pairing_test(self, key: KeyObject, meter: Meter) -> Callable[[Any], bool] | None:
        def opens(public: Any) -> bool:
            secret, ciphertext = public.encapsulate()
            use = partial(self.decapsulate, key, ciphertext)
            return bool(key.probe(meter, "decapsulate", None, use) == secret)

        return opens if self.fingerprint(key, meter) else None

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        """Decapsulate zeros. A wrong ciphertext gives a secret that is fixed for each key."""
        zeros = bytes(_PARAMETER_SETS[key.spec].output_bytes)
        return key.probe(meter, "decapsulate", None, partial(self.decapsulate, key, zeros))
