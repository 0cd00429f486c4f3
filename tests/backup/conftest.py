from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import cryptoframe as cf
from cli.conftest import cryptoframe  # noqa: F401
from cryptoframe._core.keys import transfer
from support.backups import RECOVERY, add_wrapping_key, fill
from support.tokens import add_token


@pytest.fixture
def new_engine(request, cryptoframe, monkeypatch):  # noqa: F811
    """Returns the spec of a new store, SoftHSM token or NSS database, with these keys on it."""
    monkeypatch.setattr(transfer, "_TRANSPORT_PAIR", cf.RSA(2048))
    public = RECOVERY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    Path("recovery.pem").write_bytes(public)
    names = (f"engine-{number}" for number in range(1000))

    def new_engine(kind, keys=(), wrapping_key=None):
        if kind == "softhsm":
            spec = add_token(request.getfixturevalue(kind), next(names)).spec
        elif kind == "store":
            spec = f"software:dir={next(names)};plain=true"
        else:
            spec = request.getfixturevalue(kind)
        with cf.open(spec) as engine:
            fill(engine, keys)
            if wrapping_key:
                add_wrapping_key(engine, wrapping_key)
        return spec

    return new_engine
