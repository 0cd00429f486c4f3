"""Print docs/reference/capabilities.md, by asking each engine and real module what it supports.

python scripts/capabilities.py > docs/reference/capabilities.md
"""

import importlib
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe_engines._common.softhsm import environment, throwaway_token

HEADING = """\
# What each engine can do

Written by `python scripts/capabilities.py`, which asks each engine's `supports()`, with
`allow_weak=True`. The contract suite holds each engine to its answers. The last three columns are
the `pkcs11` engine on Debian 12's modules: SoftHSM 2.6, the key slot of NSS softokn 3.87, and
SoftHSM behind `p11-kit server` 0.24.
"""
RSA, P256, AES, BLOCK = cf.RSA(2048), cf.EC("P-256"), cf.AES(256), bytes(16)
QUESTIONS: dict[str, tuple[Any, cf.Mechanism | None, str]] = {
    "RSA-2048: generate": (RSA, None, "generate"),
    "RSA-512: PKCS#1 v1.5 signatures": (cf.RSA(512), cf.PKCS1v15(), "sign"),
    "RSA-2048: PKCS#1 v1.5 signatures": (RSA, cf.PKCS1v15(), "sign"),
    "RSA-4096: PKCS#1 v1.5 signatures": (cf.RSA(4096), cf.PKCS1v15(), "sign"),
    "RSA-2048: PSS": (RSA, cf.PSS(), "sign"),
    "RSA-2048: PKCS#1 v1.5 encryption": (RSA, cf.PKCS1v15(), "decrypt"),
    "RSA-2048: OAEP, SHA-1": (RSA, cf.OAEP("sha1"), "decrypt"),
    "RSA-2048: OAEP, SHA-256": (RSA, cf.OAEP(), "decrypt"),
    "RSA-2048: OAEP with a label": (RSA, cf.OAEP("sha1", b"label"), "decrypt"),
    "DSA-512": (cf.DSA(512), None, "sign"),
    "DSA-1024": (cf.DSA(1024), None, "sign"),
    "DSA-2048": (cf.DSA(2048), None, "sign"),
    "ECDSA, P-256": (P256, None, "sign"),
    "ECDSA, P-521": (cf.EC("P-521"), None, "sign"),
    "Ed25519": (cf.Ed25519(), None, "sign"),
    "ECDH, P-256": (P256, None, "exchange"),
    "DH, ffdhe2048": (cf.DH("ffdhe2048"), None, "exchange"),
    "AES-CBC": (AES, cf.CBC(BLOCK), "encrypt"),
    "AES-CBC: encryptor": (AES, cf.CBC(BLOCK), "encryptor"),
    "AES-CTR": (AES, cf.CTR(BLOCK), "encrypt"),
    "AES-GCM": (AES, cf.GCM(), "encrypt"),
    "AES-GCM: encryptor": (AES, cf.GCM(), "encryptor"),
    "AES key wrap": (AES, None, "wrap"),
    "HMAC-SHA-256, 256-bit key": (cf.HMACKey(256), cf.HMAC(), "sign"),
    "HMAC-SHA-512, 256-bit key": (cf.HMACKey(256), cf.HMAC("sha512"), "sign"),
    "SHA-256 digest": ("sha256", None, "digest"),
}


def answers(spec: str, variables: dict[str, str] | None = None) -> list[bool]:
    with environment(variables or {}), cf.open(spec, allow_weak=True) as engine:
        return [
            engine.supports(s, m, operation=operation) for s, m, operation in QUESTIONS.values()
        ]


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    tokens: Any = importlib.import_module("support.tokens")
    with ExitStack() as resources:
        local, served = (resources.enter_context(throwaway_token()) for _ in range(2))
        remote = tokens.RemoteToken(served)
        resources.callback(remote.kill)
        remote.start()
        columns = {
            "software": answers("software"),
            "mau": answers("mau"),
            "SoftHSM": answers(local.spec, local.environment),
            "NSS": answers(tokens.nss_database(local.directory)),
            "p11-kit": answers(remote.spec, remote.environment),
        }
    print(HEADING)
    print("| |", " | ".join(columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for question, *row in zip(QUESTIONS, *columns.values(), strict=True):
        print("|", " | ".join([question, *("yes" if answer else "no" for answer in row)]), "|")


if __name__ == "__main__":
    main()
