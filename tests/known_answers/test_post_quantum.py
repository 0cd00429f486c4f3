"""The known answers for ML-DSA (FIPS 204) and ML-KEM (FIPS 203)."""

from itertools import islice

import pytest

import cryptoframe as cf
from support.vectors import CURRENT_NSS, nist, octets, on, verdict


@on("software", CURRENT_NSS)
@pytest.mark.parametrize("size", [44, 65, 87])
def test_ml_dsa(engine, software, scale, size):
    """Engines sign with fresh randomness, so their signatures are verified and not compared."""
    count = scale(20, 100)
    records = list(islice(nist(f"asymmetric/MLDSA/kat_MLDSA_{size}_det_pure.rsp", {"ctx"}), count))
    for record in records:
        seed, public_bytes, message, signed, context = octets(
            record, "xi", "pk", "msg", "sm", "ctx"
        )
        key, mechanism = engine.import_key(seed, spec=cf.MLDSA(size)), cf.PureMLDSA(context)
        public, signature = key.public_key(), signed.removesuffix(message)
        assert public.der().endswith(public_bytes)
        assert verdict(public, signature, message, mechanism) == "P"
        assert verdict(public, signature, message + b"!", mechanism) == "F"
        assert verdict(public, signature, message, cf.PureMLDSA()) == "F"
        software.import_key(public.der()).verify(key.sign(message, mechanism), message, mechanism)
    assert len(records) == count


@on("software", CURRENT_NSS)
@pytest.mark.parametrize("size", [768, 1024])
def test_ml_kem(engine, scale, size):
    count = scale(50, 1000)
    records = list(islice(nist(f"asymmetric/MLKEM/kat_MLKEM_{size}.rsp", {"ss"}), count))
    for record in records:
        key = engine.import_key(b"".join(octets(record, "d", "z")), spec=cf.MLKEM(size))
        assert key.public_key().der().endswith(*octets(record, "pk"))
        for fields in (("ct", "ss"), ("ct_n", "ss_n")):  # the second is implicitly rejected
            ciphertext, secret = octets(record, *fields)
            assert key.decapsulate(ciphertext) == secret
    assert len(records) == count
