"""Keys that are made once for all tests, and a short way to read `stats`."""

from functools import cache

from cryptography.hazmat.primitives.asymmetric import rsa


@cache
def rsa_key(bits=2048, which=0):
    return rsa.generate_private_key(65537, bits)


def served(engine, operation="sign"):
    """How many calls succeeded, by who served them and why."""
    counts = {}
    for row in engine.stats():
        if row["operation"] == operation and row["count"] > row["errors"]:
            name = row["engine"], row["fallback_reason"]
            counts[name] = counts.get(name, 0) + row["count"] - row["errors"]
    return counts
