"""Requests to KMS through boto3, and the translation of its errors.

No message repeats AWS's own text, which can quote the signed request and so its session token.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import boto3
from botocore import exceptions, xform_name
from botocore.config import Config

import cryptoframe as cf
from cryptoframe.provider import reset_after_fork

from .._common.key_service import Json

_POLL_SECONDS, _WAIT_SECONDS = 0.25, 15

_REJECTED = cf.AuthenticationFailed, "AWS does not accept the credentials, or they have expired"
_MEANINGS: dict[str, tuple[type[cf.Error], str]] = {
    "NotFoundException": (cf.KeyNotFound, "the key does not exist"),
    "InvalidArnException": (cf.KeyNotFound, "the key does not exist in this region"),
    "AlreadyExistsException": (cf.KeyExists, "the alias already exists"),
    "AccessDeniedException": (cf.PermissionDenied, "the policies do not allow kms:{action}"),
    "DisabledException": (cf.PermissionDenied, "the key is disabled"),
    "InvalidCiphertextException": (cf.DecryptionFailed, "the ciphertext is damaged"),
    "IncorrectKeyException": (cf.DecryptionFailed, "the ciphertext is another key's"),
    "KMSInvalidMacException": (cf.InvalidSignature, "the MAC is wrong"),
    "ThrottlingException": (cf.EngineUnavailable, "the account's request quota is used up"),
    "KMSInvalidStateException": (cf.EngineUnavailable, "the key is not ready for use"),
    "LimitExceededException": (cf.Error, "the account's quota of keys or aliases is used up"),
    "UnrecognizedClientException": _REJECTED,
    "InvalidSignatureException": _REJECTED,
    "ExpiredTokenException": _REJECTED,
}


class KmsClient:
    """Makes boto3's client at the first request, since that looks up the credentials."""

    def __init__(self, region: str | None, profile: str | None, endpoint: str | None) -> None:
        self._region, self._profile, self._endpoint = region, profile, endpoint
        self._clients: list[Any] = []  # a forked child must not free its parent's
        self._expected: dict[str | None, tuple[float, str]] = {}
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._client: Any = None

    def close(self) -> None:
        if self._client:
            self._client.close()

    def expect(self, key_id: str, alias: str | None) -> None:
        """Note a new key's names. KMS may not show them yet, so calls will wait for them."""
        self._expected |= dict.fromkeys([key_id, alias], (time.monotonic() + _WAIT_SECONDS, key_id))

    def call(self, action: str, **parameters: Any) -> Json:
        """Return the answer to a request, and wait for its key to appear if the key is new."""
        name = parameters.get("KeyId") or parameters.get("TargetKeyId", "")
        while True:
            try:
                return dict(getattr(self.connected(), xform_name(action))(**parameters))
            except exceptions.BotoCoreError as error:
                raise _failure(error) from None
            except exceptions.ClientError as error:
                is_missing = error.response["Error"].get("Code") == "NotFoundException"
                if not (is_missing and self._may_yet_appear(name.rpartition(":key/")[2])):
                    raise _refusal(error, action) from None
            time.sleep(_POLL_SECONDS)

    def describe(self, name: str) -> Json:
        """Return the metadata of the key with this name, which is empty if there is no such key."""
        with suppress(cf.KeyNotFound):
            return dict(self.call("DescribeKey", KeyId=name)["KeyMetadata"])
        return {}

    def pages(self, action: str, field: str, **parameters: Any) -> Iterator[Json]:
        """Yield the items on every page of a listing."""
        while True:
            page = self.call(action, **parameters)
            yield from page[field]
            if not page.get("Truncated"):
                return
            parameters["Marker"] = page["NextMarker"]

    def connected(self) -> Any:
        with self._lock:
            if not self._client:
                config = Config(
                    retries={"mode": "standard"},
                    connect_timeout=3,
                    read_timeout=10,
                    max_pool_connections=64,
                    # A proxy could read the plaintexts in a request that is not under TLS.
                    proxies={} if str(self._endpoint).lower().startswith("http:") else None,
                )
                self._client = boto3.Session(profile_name=self._profile).client(
                    "kms", self._region, endpoint_url=self._endpoint, config=config
                )
                self._clients.append(self._client)
            return self._client

    def _may_yet_appear(self, name: str) -> bool:
        """Return whether a missing name is new, and not an alias whose key has been destroyed."""
        deadline, key_id = self._expected.get(name, (0, name))
        is_new = time.monotonic() < deadline
        return is_new and (name == key_id or self.describe(key_id).get("KeyState") == "Enabled")


def _refusal(error: exceptions.ClientError, action: str) -> cf.Error:
    details, status = error.response["Error"], error.response["ResponseMetadata"]["HTTPStatusCode"]
    code, text = details.get("Code") or f"HTTP {status}", details.get("Message", "").lower()
    if error.operation_name != action:  # it was a request for credentials, such as AssumeRole
        return cf.AuthenticationFailed(f"{error.operation_name} failed ({code})")
    if code == "KMSInvalidStateException" and "deletion" in text:
        return cf.KeyNotFound("the key is awaiting deletion")
    otherwise = cf.Error if status == 400 else cf.EngineUnavailable, "kms:{action} failed"
    kind, problem = _MEANINGS.get(code, otherwise)
    return kind(f"{problem.format(action=action)} ({code})")


def _failure(error: exceptions.BotoCoreError) -> cf.Error:
    kind = type(error).__name__
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return cf.EngineUnavailable(f"the service cannot be reached ({kind})")
    if isinstance(error, exceptions.NoRegionError | exceptions.InvalidRegionError):
        hint = "give region=REGION, or set AWS_DEFAULT_REGION"
        return cf.InvalidInput("there is no valid region", hint=hint)
    if isinstance(error, exceptions.ProfileNotFound | exceptions.ConfigParseError):
        return cf.InvalidInput(str(error))
    hint = "see whether `aws sts get-caller-identity` works"
    return cf.AuthenticationFailed(f"boto3 has no usable credentials ({kind})", hint=hint)
