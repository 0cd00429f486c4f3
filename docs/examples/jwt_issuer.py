"""A JWT issuer with a JWKS and key rotation. It needs PyJWT.

    python jwt_issuer.py rotate           # the first time, and then on a schedule
    python jwt_issuer.py issue alice
    python jwt_issuer.py jwks

Three keys are published: the next, so that verifiers have it before it signs; the current; and the
last, until its tokens expire. Rotate less often than verifiers refresh, and than tokens last.
"""

import json
import re
import sys
import time

import jwt
from jwt.algorithms import ECAlgorithm

import cryptoframe as cf

ISSUER = "https://issuer.example"
LIFETIME_SECONDS = 900


def generations(engine: cf.Engine) -> dict[int, cf.PrivateKey]:
    """The issuer's keys, oldest first."""
    found = {
        int(match[1]): key
        for key in engine.keys()
        if isinstance(key, cf.PrivateKey) and (match := re.fullmatch(r"jwt-(\d+)", key.label or ""))
    }
    return dict(sorted(found.items()))


def rotate(engine: cf.Engine) -> None:
    keys = generations(engine)
    newest = max(keys, default=0)
    for number in [newest + 1] if keys else [1, 2]:
        keys[number] = engine.generate_key(
            cf.EC("P-256"), label=f"jwt-{number}", persistent=True, usage={"sign"}
        )
    for retired in list(keys.values())[:-3]:
        retired.destroy()


def issue(engine: cf.Engine, subject: str) -> str:
    keys = list(generations(engine).values())
    if len(keys) < 2:
        sys.exit("there is no signing key yet; run rotate")
    key, now = keys[-2], int(time.time())
    claims = {"iss": ISSUER, "sub": subject, "iat": now, "exp": now + LIFETIME_SECONDS}
    return jwt.encode(claims, key.as_cryptography(), "ES256", headers={"kid": key.id.hex()})


def jwks(engine: cf.Engine) -> str:
    published = [
        ECAlgorithm.to_jwk(key.public_key().as_cryptography(), as_dict=True)
        | {"kid": key.id.hex(), "alg": "ES256", "use": "sig"}
        for key in generations(engine).values()
    ]
    return json.dumps({"keys": published}, indent=2)


if __name__ == "__main__":
    with cf.open() as engine:
        match sys.argv[1:]:
            case ["rotate"]:
                rotate(engine)
            case ["issue", subject]:
                print(issue(engine, subject))
            case ["jwks"]:
                print(jwks(engine))
            case _:
                sys.exit(__doc__)
