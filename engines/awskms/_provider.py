"""The engine: its options, and making and finding keys."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, load_key

from .._common.key_service import URL, Json, ServiceProvider
from . import _algorithms, _names
from ._key import KmsKey

log = logging.getLogger("cryptoframe.awskms")

_AWS_ENDPOINT = re.compile(r"https://[\w.-]+\.(amazonaws\.com(\.cn)?|api\.aws)/?")
_DESCRIPTION = "Made by cryptoframe"
_UNUSABLE = {
    "Disabled": "disabled",
    "PendingDeletion": "awaiting deletion",
    "PendingReplicaDeletion": "awaiting deletion",
    "PendingImport": "awaiting the import of its material",
}


class KmsProvider(ServiceProvider):
    extra, dependency = "awskms", "boto3"
    billed = public_on_host = True
    concurrency, max_random_bytes = 16, 1024
    check = staticmethod(_algorithms.check)

    def __init__(
        self, *, region: str | None = None, profile: str | None = None, endpoint: str | None = None
    ) -> None:
        super().__init__()
        from ._client import KmsClient  # it imports the optional dependency

        if endpoint is not None and not URL.fullmatch(endpoint.rstrip("/")):
            raise cf.InvalidInput("endpoint is written https://HOST:PORT, with no user or query")
        self._client = KmsClient(region, profile, endpoint)
        self._public_keys: dict[str, Any] = {}
        options = {"region": region, "profile": profile, "endpoint": endpoint}
        given = ";".join(f"{name}={value}" for name, value in options.items() if value)
        self.name = f"awskms:{given}" if given else "awskms"

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> KmsKey:
        alias = _names.new_alias(options.label) if options.label else None
        if alias and (holder := self._client.describe(alias)):  # so no key is made in vain
            state = _UNUSABLE.get(holder["KeyState"], "in use")
            if (holder["KeyState"], holder.get("Description")) != ("PendingDeletion", _DESCRIPTION):
                raise cf.KeyExists(f"a key that is {state} already has {alias}")
            with suppress(cf.KeyNotFound):  # finish a `destroy` that was interrupted
                self._client.call("DeleteAlias", AliasName=alias)
        metadata = self._client.call(
            "CreateKey",
            KeySpec=_algorithms.KEY_SPECS[spec],
            KeyUsage=_algorithms.key_usage(spec, options),
            Description=_DESCRIPTION,
        )["KeyMetadata"]
        self._client.expect(metadata["KeyId"], alias)
        try:
            key = self._key(metadata, alias)
            if alias:
                self._attach(alias, metadata["KeyId"])
        except BaseException:
            try:
                KmsKey(self._client, metadata, None, None).destroy()
            except cf.Error as error:
                log.warning("the unused key %s may be left: %s", metadata["KeyId"], error)
            raise
        return key

    def find_keys(self, label: str | None, id: bytes | None) -> list[KmsKey]:
        if (wanted := id if label is None else label) is None:
            return list(self._list())
        for name in _names.names_for(wanted):
            if metadata := self._client.describe(name):
                alias = name.rpartition(":")[2] if "alias/" in name else self._alias_of(metadata)
                key = self._key(metadata, alias)
                key.other_names = (wanted,)
                return [key]
        return []

    def device_info(self) -> dict[str, str]:
        if _AWS_ENDPOINT.fullmatch(self._client.connected().meta.endpoint_url):
            return {"maker": "Amazon Web Services", "model": "KMS"}
        return {"model": "a custom endpoint for KMS requests"}

    def draw(self, size: int) -> bytes:
        return bytes(self._client.call("GenerateRandom", NumberOfBytes=size)["Plaintext"])

    def close(self) -> None:
        self._client.close()

    def _attach(self, alias: str, key_id: str) -> None:
        try:
            self._client.call("CreateAlias", AliasName=alias, TargetKeyId=key_id)
        except cf.KeyExists:
            if self._client.describe(alias).get("KeyId") != key_id:  # boto3 may have asked twice
                raise

    def _list(self) -> Iterator[KmsKey]:
        aliases, left_out = defaultdict[str, list[Any]](list), {}
        for each in self._client.pages("ListAliases", "Aliases"):
            aliases[each.get("TargetKeyId", "")].append(each["AliasName"])
        for each in self._client.pages("ListKeys", "Keys"):
            try:
                found = self._client.describe(each["KeyArn"])
                if found.get("KeyManager") == "CUSTOMER" and found["KeyState"] not in _UNUSABLE:
                    for alias in aliases[each["KeyId"]] or [None]:
                        yield self._key(found, alias)
            except (cf.KeyNotFound, cf.PermissionDenied, cf.Unsupported) as error:
                left_out[each["KeyId"]] = str(error)
        self.left_out = left_out

    def _alias_of(self, metadata: Json) -> str | None:
        with suppress(cf.PermissionDenied, cf.KeyNotFound):  # as for a key of another account
            listed = self._client.pages("ListAliases", "Aliases", KeyId=metadata["Arn"])
            return min((each["AliasName"] for each in listed), default=None)
        return None

    def _key(self, metadata: Json, alias: str | None) -> KmsKey:
        if state := _UNUSABLE.get(metadata["KeyState"]):
            raise cf.KeyNotFound(f"the key {alias or metadata['KeyId']} is {state}")
        name, usage, arn = metadata["KeySpec"], metadata["KeyUsage"], metadata["Arn"]
        if not (spec := _algorithms.SPECS.get(name)) or usage == "KEY_AGREEMENT":
            raise cf.Unsupported(f"this engine does not use {name} keys for {usage}")
        if not isinstance(spec, cf.AES | cf.HMACKey) and arn not in self._public_keys:
            answer = self._client.call("GetPublicKey", KeyId=arn)
            self._public_keys[arn] = load_key(answer["PublicKey"])
        return KmsKey(self._client, metadata, alias, self._public_keys.get(arn))
