"""One KMS key. Requests name it by its ARN, which always means the same key material."""

import hashlib
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions

from .._common.key_service import Json, ServiceKey
from ._algorithms import SPECS, encryption_algorithm, signing_algorithm, usage_of
from ._names import label_and_id

if TYPE_CHECKING:
    from ._client import KmsClient

_MAX_MESSAGE_BYTES, _MAX_CIPHERTEXT_BYTES = 4096, 6144


class KmsKey(ServiceKey):
    def __init__(self, client: "KmsClient", metadata: Json, alias: str | None, public: Any) -> None:
        self._client, self._arn, self._alias = client, metadata["Arn"], alias
        spec = SPECS[metadata["KeySpec"]]
        label, id = label_and_id(alias, metadata["KeyId"])
        usage = usage_of(spec, metadata["KeyUsage"])
        super().__init__(spec, KeyOptions(label=label, id=id, persistent=True, usage=usage), public)
        self.opaque = isinstance(spec, cf.AES)

    def sign(self, message: bytes, mechanism: cf.Mechanism) -> bytes:
        if isinstance(mechanism, cf.HMAC):
            return bytes(self._mac("GenerateMac", message, mechanism)["Mac"])
        if isinstance(mechanism, cf.EdDSA):
            return self.sign_digest(_sendable(message), mechanism, "RAW")
        return super().sign(message, mechanism)

    def sign_digest(self, digest: bytes, mechanism: cf.Mechanism, kind: str = "DIGEST") -> bytes:
        algorithm = signing_algorithm(self.spec, mechanism)
        answer = self._call("Sign", Message=digest, MessageType=kind, SigningAlgorithm=algorithm)
        return bytes(answer["Signature"])

    def verify(self, signature: bytes, message: bytes, mechanism: cf.Mechanism) -> None:
        if not isinstance(mechanism, cf.HMAC):
            self.on_host.verify(signature, message, mechanism)
            return
        is_whole = len(signature) == hashlib.new(mechanism.hash).digest_size
        if not (is_whole and self._mac("VerifyMac", message, mechanism, Mac=signature)["MacValid"]):
            raise cf.InvalidSignature

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: cf.Mechanism) -> None:
        self.on_host.verify_digest(signature, digest, mechanism)

    def encrypt(self, plaintext: bytes, mechanism: cf.Mechanism) -> bytes:
        if self.public:
            return self.on_host.encrypt(plaintext, mechanism)
        answer = self._call("Encrypt", Plaintext=_sendable(plaintext), **_encryption(mechanism))
        return bytes(answer["CiphertextBlob"])

    def decrypt(self, ciphertext: bytes, mechanism: cf.Mechanism) -> bytes:
        if not 0 < len(ciphertext) <= _MAX_CIPHERTEXT_BYTES:
            raise cf.DecryptionFailed
        answer = self._call("Decrypt", CiphertextBlob=ciphertext, **_encryption(mechanism))
        return bytes(answer["Plaintext"])

    def destroy(self) -> None:
        """Schedule the deletion before freeing the labels, so that no live key loses its name."""
        with suppress(cf.KeyNotFound):  # an earlier attempt may have scheduled it
            self._call("ScheduleKeyDeletion", PendingWindowInDays=30)
        listed = self._client.pages("ListAliases", "Aliases", KeyId=self._arn)
        # A listing may lack a new alias, or still have one that has moved to another key.
        for alias in filter(None, chain([self._alias], (each["AliasName"] for each in listed))):
            if self._client.describe(alias).get("Arn") == self._arn:
                with suppress(cf.KeyNotFound):
                    self._client.call("DeleteAlias", AliasName=alias)

    def _call(self, action: str, **parameters: object) -> Json:
        return self._client.call(action, KeyId=self._arn, **parameters)

    def _mac(self, action: str, message: bytes, mechanism: cf.HMAC, **parameters: bytes) -> Json:
        algorithm = signing_algorithm(self.spec, mechanism)
        return self._call(action, Message=_sendable(message), MacAlgorithm=algorithm, **parameters)


def _encryption(mechanism: cf.Mechanism) -> Json:
    fields: Json = {"EncryptionAlgorithm": encryption_algorithm(mechanism)}
    if isinstance(mechanism, cf.Opaque) and mechanism.aad:
        # KMS writes the context to the account's logs, so it gets only a hash.
        digest = hashlib.sha256(mechanism.aad).hexdigest()
        fields["EncryptionContext"] = {"cryptoframe-aad-sha256": digest}
    return fields


def _sendable(data: bytes) -> bytes:
    if not 0 < len(data) <= _MAX_MESSAGE_BYTES:
        raise cf.InvalidInput(
            f"KMS takes 1 to {_MAX_MESSAGE_BYTES:,} bytes with this key, not {len(data):,}",
            hint="key rings encrypt data of any size, and RSA and EC keys sign it",
        )
    return data
