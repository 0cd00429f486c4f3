"""Translating Vault's errors. It has few status codes, so most errors are known by their text."""

import re

import cryptoframe as cf

PUBLIC_ONLY = "Vault holds only the public half of this key"
RETIRED = "this version of the key has been deleted, or retired by min_decryption_version"

_MEANINGS: dict[str, tuple[type[cf.Error], str]] = {
    r"key;? not found|no existing key": (cf.KeyNotFound, "the key has been deleted"),
    r"soft-deleted": (cf.KeyNotFound, "the key has been soft-deleted; an operator can restore it"),
    r"no such key version|version does not exist|below minimum decryption": (
        cf.KeyNotFound,
        RETIRED,
    ),
    r"private part|private counterpart": (cf.Unsupported, PUBLIC_ONLY),
    r"too old|less than the minimum|not exportable|not allowed": (
        cf.PermissionDenied,
        "the key's configuration forbids it",
    ),
    r"message authentication failed|invalid ciphertext length|rsa: decryption error": (
        cf.DecryptionFailed,
        "the ciphertext is not this key's",
    ),
    r"supplied signature": (cf.InvalidSignature, "the signature is malformed"),
}


def refusal(reason: str) -> cf.Error:
    """Return the error for a request, or an item of a batch, that Vault would not carry out."""
    for pattern, (kind, problem) in _MEANINGS.items():
        if re.search(pattern, reason):
            return kind(f"{problem} ({reason})")
    return cf.Error(f"Vault refused the request ({reason})")


def http_error(status: int, reason: str, request: str, has_token: bool) -> cf.Error:
    """Return the error for a failed request. Whatever is not recognised is an outage."""
    if status in (401, 403) and reason:
        if not has_token:
            hint = "set VAULT_TOKEN, or give token-source=FILE"
            return cf.AuthenticationFailed("there is no Vault token", hint=hint)
        # OpenBao gives these two words alone for a bad token, and a list of errors for a policy.
        if "invalid token" in reason or reason == "permission denied":
            return cf.AuthenticationFailed("the Vault token is wrong, expired or revoked")
        return cf.PermissionDenied(f"the token's policy does not allow {request}")
    if "cannot be used with an existing key" in reason:
        return cf.KeyExists("a key already has this name")
    if status == 413 or "exceeds allowed" in reason:
        return cf.InvalidInput(f"the data is over the server's size limit ({reason})")
    if status == 400 and reason:
        return refusal(reason)
    if status == 307:
        return cf.EngineUnavailable("it is a standby that does not forward requests")
    if "no handler for route" in reason:
        return cf.EngineUnavailable(f"nothing is mounted for {request}; check the mount option")
    return cf.EngineUnavailable(f"{reason or 'the answer is not from Vault'} (HTTP {status})")
