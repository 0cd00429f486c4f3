"""A JWT issuer with a JWKS and key rotation. It needs PyJWT.

    python jwt_issuer.py rotate           # the first time, and then on a schedule
    python jwt_issuer.py issue alice
    python jwt_issuer.py jwks

Three keys are published: the next, so that verifiers have it before it signs; the current; and the
last, until its tokens expire. Rotate less often than verifiers refresh, and than tokens last.
"""

import json
import sys
import time

import jwt

import cryptoframe as cf

RING = "jwt"
ISSUER = "https://issuer.example"
LIFETIME_SECONDS = 900


def rotate(engine: cf.Engine) -> None:
    try:
        ring = cf.KeyRing(engine, RING)
    except cf.KeyNotFound:
        cf.KeyRing.create(engine, RING, cf.EC("P-256"), usage={"sign"})
        return
    ring.rotate()
    for version in list(ring.versions)[:-3]:
        ring.retire(version)


def issue(ring: cf.KeyRing, subject: str) -> str:
    """A server opens the ring once. Each token then costs one call to the engine."""
    key, now = ring.current, int(time.time())
    claims = {"iss": ISSUER, "sub": subject, "iat": now, "exp": now + LIFETIME_SECONDS}
    kid = key.public_key().jwk()["kid"]
    return jwt.encode(claims, key.as_cryptography(), "ES256", headers={"kid": kid})


if __name__ == "__main__":
    try:
        with cf.open() as engine:
            match sys.argv[1:]:
                case ["rotate"]:
                    rotate(engine)
                case ["issue", subject]:
                    print(issue(cf.KeyRing(engine, RING), subject))
                case ["jwks"]:
                    print(json.dumps(cf.KeyRing(engine, RING).jwks(), indent=2))
                case _:
                    sys.exit(__doc__)
    except cf.Error as error:
        sys.exit(str(error))
