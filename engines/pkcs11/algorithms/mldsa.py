"""ML-DSA signatures. PKCS#11 3.2 has no mechanism for an external mu."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric import mldsa

import cryptoframe as cf
from pkcs11 import KeyType, Mechanism

from ..cryptoki import Attributes, CkMechanism
from .shared import LatticeFamily, ParameterSet
from .signing import SignatureScheme

_HEDGE_PREFERRED = 0
_PARAMETER_SETS: dict[cf.KeySpec, ParameterSet] = {
    cf.MLDSA(44): ParameterSet(1, mldsa.MLDSA44PrivateKey, mldsa.MLDSA44PublicKey, 2420),
    cf.MLDSA(65): ParameterSet(2, mldsa.MLDSA65PrivateKey, mldsa.MLDSA65PublicKey, 3309),
    cf.MLDSA(87): ParameterSet(3, mldsa.MLDSA87PrivateKey, mldsa.MLDSA87PublicKey, 4627),
}


class MlDsaFamily(LatticeFamily):
    spec_type = cf.MLDSA
    key_types = (KeyType.ML_DSA,)
    generator = Mechanism.ML_DSA_KEY_PAIR_GEN
    usage = frozenset({"sign"})
    parameter_sets = _PARAMETER_SETS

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

    def challenge_mechanism(self, spec: Any) -> cf.Mechanism:
        return cf.PureMLDSA()
