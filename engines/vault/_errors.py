"""Translating Vault's errors. It has few status codes, so most errors are known by their text."""

import re

import cryptoframe as cf

_GONE = re.compile(r"not found|no existing key|version does not exist")
_FORBIDDEN = re.compile(r"too old|less than the minimum|not exportable|not allowed")


def refusal(reason: str) -> cf.Error:
    """Return the error for a request, or an item of a batch, that Vault would not carry out."""
    if _GONE.search(reason):
        return cf.KeyNotFound("the key has been deleted")
    if _FORBIDDEN.search(reason):
        return cf.PermissionDenied(f"the key's configuration forbids it ({reason})")
    return cf.Error(f"Vault refused the request ({reason})")


def http_error(status: int, reason: str, request: str, has_token: bool) -> cf.Error:
    if status in (401, 403):
        if not has_token:
            hint = "set VAULT_TOKEN, or give token-source=FILE"
            return cf.AuthenticationFailed("there is no Vault token", hint=hint)
        if "invalid token" in reason:
            return cf.AuthenticationFailed("the Vault token is wrong, expired or revoked")
        return cf.PermissionDenied(f"the token's policy does not allow {request}")
    if status == 413 or "exceeds allowed" in reason:
        return cf.InvalidInput(f"the data is over the server's size limit ({reason})")
    if status == 400 and reason:
        return refusal(reason)
    if status == 307:
        return cf.EngineUnavailable("it is a standby that does not forward requests")
    if "no handler for route" in reason:
        return cf.EngineUnavailable(f"nothing is mounted for {request}; check the mount option")
    return cf.EngineUnavailable(f"{reason or 'the answer is not from Vault'} (HTTP {status})")
