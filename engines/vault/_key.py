"""One version of a Transit key.

A request refers to its key by name, and another key may have taken that name since it was found.
So no result is returned until we have confirmed that our key produced it. A signature is verified
on the host, and any other result is followed by a request for the key's fingerprint.
"""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric import ed25519

import cryptoframe as cf
from cryptoframe._concurrency import Batcher, ThreadPool
from cryptoframe.provider import KeyOptions, load_key

from .._common.key_service import Json, ServiceKey
from ._algorithms import signing_parameters, spec_of, usage_of
from ._errors import PUBLIC_ONLY, RETIRED, refusal
from ._names import NAMING, UNKNOWN_FINGERPRINT, KeyId, fingerprint_of

if TYPE_CHECKING:
    from ._client import TransitClient

BATCH_SIZE = 192  # OpenBao takes 1,000 JSON strings in a request, and an item has up to five
REQUESTS_IN_FLIGHT = 4

_FINGERPRINT_MESSAGE = b"cryptoframe key fingerprint"
_MAX_BYTES = 1 << 24
_GCM_OVERHEAD_BYTES = 28
# Vault limits the length of a string, and a ciphertext is longer than its plaintext by the GCM
# overhead and a prefix. Line breaks, which Vault's base64 ignores, make up the difference, so that
# Vault refuses to encrypt whatever it would refuse to decrypt.
_PADDING = "\n" * 52
_MAX_BATCHED_CHARACTERS = 1 << 16  # a full batch of these stays under Vault's 32 MiB


def live_versions(description: Json) -> range:
    """Return the versions that Vault still uses of a key that it has described, newest first."""
    if not description or description.get("soft_deleted"):
        return range(0)
    oldest = max(description["min_decryption_version"], 1)
    return range(description["latest_version"], oldest - 1, -1)


class VaultKey(ServiceKey):
    def __init__(
        self, client: "TransitClient", description: Json, version: int, id: KeyId | None = None
    ) -> None:
        """The fingerprint in `id` is used only if Vault will not let us compute this version's."""
        self._client, self._name, self.spec = client, description["name"], spec_of(description)
        self._version, self.has_older_versions = version, version > 1
        self._is_secret = isinstance(self.spec, cf.AES | cf.HMACKey)
        self._may_lack_private_half = not self._is_secret and description.get("imported_key")
        self._batcher = Batcher(ThreadPool(REQUESTS_IN_FLIGHT), BATCH_SIZE)
        known = id.fingerprint if id else UNKNOWN_FINGERPRINT
        self._fingerprint = self._identify(description) or known
        if version - 1 in live_versions(description):
            self.verify_hint = f"this is version {version}, and keys() lists its older versions"
        options = KeyOptions(
            label=NAMING.label_of(self._name),
            id=KeyId(self._name, self._version, self._fingerprint).encode(),
            persistent=True,
            extractable=description["exportable"],
            usage=usage_of(self.spec, description["auto_rotate_period"]),
        )
        public = None if self._is_secret else _public_key(self._public_text(description))
        super().__init__(self.spec, options, public)

    def sign(self, message: bytes, mechanism: cf.Mechanism) -> bytes:
        return self.sign_digest(_signed_data(message, mechanism), mechanism)

    def sign_digest(self, digest: bytes, mechanism: cf.Mechanism) -> bytes:
        item = {"input": _encode(digest)}
        return _output(self._send_item(mechanism, item, partial(self._sign, mechanism)))

    def sign_batch(self, messages: list[bytes], mechanism: cf.Mechanism) -> list[bytes]:
        items = [{"input": _encode(_signed_data(each, mechanism))} for each in messages]
        if any(map(_is_large, items)):
            return super().sign_batch(messages, mechanism)
        return list(map(_output, self._sign(mechanism, items)))

    def verify(self, signature: bytes, message: bytes, mechanism: cf.Mechanism) -> None:
        if self._is_secret:
            super().verify(signature, message, mechanism)
        else:
            self.verify_digest(signature, _signed_data(message, mechanism), mechanism)

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: cf.Mechanism) -> None:
        item = {"input": _encode(digest), "signature": _versioned(self._version, signature)}
        send = partial(self._request, "verify", **signing_parameters(mechanism))
        if not _outcome(self._send_item(("verify", mechanism), item, send))["valid"]:
            raise cf.InvalidSignature

    def encrypt(self, plaintext: bytes, mechanism: cf.OAEP) -> bytes:
        return self.encrypt_with_new_nonce(plaintext, b"")

    def encrypt_with_new_nonce(self, plaintext: bytes, aad: bytes) -> bytes:
        item = {"plaintext": _encode(plaintext) + _PADDING, "associated_data": _encode(aad)}
        # Transit creates a missing key when asked to encrypt. An unknown type prevents that.
        send = partial(self._request, "encrypt", type="none")
        return _output(self._send_item("encrypt", item | {"key_version": self._version}, send))

    def decrypt(self, ciphertext: bytes, mechanism: cf.GCM | cf.OAEP) -> bytes:
        """Our ciphertexts do not name a version, so try this one and then each older one."""
        nonce, aad = (mechanism.nonce, mechanism.aad) if type(mechanism) is cf.GCM else (b"", b"")

        def item_for(version: int) -> Json:
            text = _versioned(version, (nonce or b"") + ciphertext)
            return {"ciphertext": text, "associated_data": _encode(aad)}

        self._require_private_half()
        send, item = partial(self._request, "decrypt"), item_for(self._version)
        with suppress(cf.DecryptionFailed):
            return _output(self._send_item("decrypt", item, send))
        live = live_versions(self._describe()) if self.has_older_versions else ()
        older = [version for version in live if version < self._version]
        step = 1 if _is_large(item) else BATCH_SIZE
        for start in range(0, len(older), step):
            for result in send([item_for(version) for version in older[start : start + step]]):
                with suppress(cf.DecryptionFailed):
                    return _output(result)
        raise cf.DecryptionFailed

    def export(self) -> Any:
        kind = {"AES": "encryption", "HMACKey": "hmac"}.get(type(self.spec).__name__, "signing")
        data = self._client.request("GET", f"export/{kind}-key/{self._name}/{self._version}")
        self._confirm()
        if not (text := data["keys"][str(self._version)]):
            raise cf.Unsupported(PUBLIC_ONLY)
        if isinstance(self.spec, cf.Ed25519):  # the seed, followed by the public key
            return ed25519.Ed25519PrivateKey.from_private_bytes(_decode(text)[:32])
        return _decode(text) if self._is_secret else load_key(text.encode())

    def destroy(self) -> None:
        self._confirm()
        path, description = f"keys/{self._name}", self._describe()
        if description["latest_version"] != self._version:
            raise cf.Unsupported(
                "the key has a newer version, and Vault deletes all versions together",
                hint="retire this version by raising the key's min_decryption_version",
            )
        if self._version - 1 in live_versions(description):
            raise cf.Unsupported(
                "Vault would also delete the key's older versions, which may still protect data",
                hint=f"when nothing needs them, retire them with `vault write {self._client.mount}/"
                f"{path}/config min_decryption_version={self._version}`",
            )
        configure = partial(self._client.request, "POST", f"{path}/config")
        try:
            if not description["deletion_allowed"]:
                configure(deletion_allowed=True)
            with suppress(cf.KeyNotFound):  # an earlier attempt may have deleted it
                self._client.request("DELETE", path)
        except cf.PermissionDenied:
            with suppress(cf.Error):
                configure(deletion_allowed=description["deletion_allowed"])
            raise

    def _send_item(self, kind: object, item: Json, send: Callable[..., list[Json]]) -> Json:
        return send([item])[0] if _is_large(item) else self._batcher.run_one(kind, item, send)

    def _sign(self, mechanism: cf.Mechanism, items: list[Json]) -> list[Json]:
        parameters = signing_parameters(mechanism) | {"key_version": self._version}
        if self._is_secret:
            return self._request("hmac", items, **parameters)
        results, public = self._request("sign", items, **parameters), self.on_host
        verify = public.verify if isinstance(mechanism, cf.EdDSA) else public.verify_digest
        try:  # One key signs a whole batch, so one signature shows which key that was.
            verify(_decode(results[0].get("signature", "")), _decode(items[0]["input"]), mechanism)
        except cf.InvalidSignature:
            self._confirm()
            if "signature" in results[0]:
                raise cf.Error("Vault returned a signature that does not verify") from None
        return results

    def _request(self, operation: str, items: list[Json], **parameters: object) -> list[Json]:
        path = f"{operation}/{self._name}"
        try:
            data = self._client.request("POST", path, batch_input=items, **parameters)
        except cf.EngineUnavailable:
            raise
        except cf.Error:
            with suppress(cf.PermissionDenied):
                self._confirm()  # the true reason may be that the key has gone
            raise
        results: list[Json] = data["batch_results"]
        if len(results) != len(items):
            raise cf.Error(f"Vault answered {len(results)} of {len(items)} items")
        if operation != "sign":
            self._confirm()
        return results

    def _confirm(self) -> None:
        """Raise `KeyNotFound` unless the name still belongs to this key."""
        if self._identify() not in (self._fingerprint, None):
            raise cf.KeyNotFound("the key has been deleted, and another has taken its name")

    def _identify(self, description: Json | None = None) -> bytes | None:
        """Fingerprint the key that has the name now.

        Return None for a secret key under `min_encryption_version`, which makes no more HMACs.
        """
        if not self._is_secret:
            return fingerprint_of(self._public_text(description or self._describe()))
        # Every version of every key has an HMAC key of its own.
        body = {"input": _encode(_FINGERPRINT_MESSAGE), "key_version": self._version}
        try:
            answer = self._client.request("POST", f"hmac/{self._name}", **body)
        except cf.PermissionDenied:
            if self._version >= (description or self._describe())["min_encryption_version"]:
                raise
            return None
        return fingerprint_of(answer["hmac"])

    def _require_private_half(self) -> None:
        """Vault drops the connection if it is asked to decrypt with a public key alone.

        It does not say which keys those are, except by refusing to sign. An empty digest is never
        signed, and Vault looks for the private half before it looks at the digest.
        """
        if self._may_lack_private_half:
            parameters = signing_parameters(cf.PKCS1v15()) | {"key_version": self._version}
            with suppress(cf.PermissionDenied):
                [result] = self._request("sign", [{"input": ""}], **parameters)
                if isinstance(error := refusal(result.get("error", "")), cf.Unsupported):
                    raise error
            self._may_lack_private_half = False

    def _describe(self) -> Json:
        description = self._client.request("GET", f"keys/{self._name}")
        if not (live := live_versions(description)):
            raise cf.KeyNotFound("the key has been deleted")
        if self._version not in live:
            raise cf.KeyNotFound(RETIRED)
        return description

    def _public_text(self, description: Json) -> str:
        return str(description["keys"][str(self._version)]["public_key"])


def _versioned(version: int, data: bytes) -> str:
    return f"vault:v{version}:{_encode(data, _MAX_BYTES + _GCM_OVERHEAD_BYTES)}"


def _public_key(text: str) -> Any:
    if text.startswith("-----"):
        return load_key(text.encode())
    return ed25519.Ed25519PublicKey.from_public_bytes(_decode(text))


def _signed_data(message: bytes, mechanism: Any) -> bytes:
    """Hash on the host wherever the algorithm allows it."""
    if isinstance(mechanism, cf.EdDSA | cf.HMAC):
        return message
    return bytes(hashlib.new(mechanism.hash, message).digest())


def _outcome(result: Json) -> Json:
    """Return the result of an item of a batch, or raise its error."""
    if reason := result.get("error"):
        raise refusal(reason)
    return result


def _output(result: Json) -> bytes:
    [field] = _outcome(result).keys() & {"signature", "hmac", "ciphertext", "plaintext"}
    return _decode(result[field])


def _is_large(item: Json) -> bool:
    return sum(len(str(value)) for value in item.values()) > _MAX_BATCHED_CHARACTERS


def _encode(data: bytes, limit: int = _MAX_BYTES) -> str:
    if len(data) > limit:
        raise cf.InvalidInput(f"the data has {len(data):,} bytes; the limit is {limit:,}")
    return b64encode(data).decode()


def _decode(text: str) -> bytes:
    return b64decode(text.rpartition(":")[2])
