"""Administering tokens, for the command: initialising them, PINs, and objects that are not keys.

`options` are those of a pkcs11 spec. A function that needs PINs takes them as arguments.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, ObjectClass, TokenFlag

from .algorithms import spec_from
from .algorithms.key_object import CkObject
from .cryptoki import CKR, Cryptoki, CryptokiError, SessionHandle, TokenInfo
from .objects import sizes
from .objects.order import has_login
from .objects.store import Store
from .provider import TokenProvider
from .sessions.client import Reference
from .sessions.login import Credentials, User
from .sessions.module import Module, locate, with_module
from .sessions.token import Token
from .uri import OBJECT_TYPES, Address, TokenIdentity, tokens_present

Options = Mapping[str, object]

_MAX_LABEL_BYTES = 32
_TYPES = {object_class.value: name for name, object_class in OBJECT_TYPES.items()}
_OFFICER = User.SECURITY_OFFICER


@dataclass(frozen=True)
class StoredObject:
    """An object that `Engine.keys` leaves out, such as a certificate."""

    type: str
    """As in RFC 7512 (cert, private, public, secret-key or data), or else "other"."""
    description: str
    label: str
    id: bytes
    uri: str
    certificate: bytes | None
    reference: Reference = field(repr=False, compare=False)


def tokens_of(name_or_path: str, uninitialised: bool = False) -> list[dict[str, Any]]:
    """Describe a module's tokens without logging in. Each `spec` lacks only its PIN."""
    address = Address.of({"module": name_or_path})

    def list_all(cryptoki: Cryptoki) -> list[tuple[TokenIdentity, TokenInfo]]:
        free = tokens_present(cryptoki, initialised=False) if uninitialised else {}
        return [*tokens_present(cryptoki).items(), *free.items()]

    return [
        {
            **{name: getattr(info, name) for name in ("label", "serial", "model", "manufacturer")},
            "spec": address.spec(identity),
            "slot_id": info.slot,
            "initialised": bool(info.flags & TokenFlag.TOKEN_INITIALIZED),
            "flags": [flag.name for flag in info.flags],
        }
        for identity, info in with_module(address, lambda module: module.look(list_all))
    ]


def pin_of(options: Mapping[str, Any]) -> bytes | None:
    """Return the PIN that a spec gives, if any."""
    pin = options.get("pin") or options.get("pin_value")
    credentials = Credentials(pin, options.get("pin_source"), allow_final_try=False, ask=None)
    return credentials.pin("", TokenFlag(0)) if credentials.given else None


def token_to_erase(options: Options, label: str | None = None) -> str | None:
    """Return the URI of the token that `init_token` would erase, or None if it would erase none."""
    address = locate(options)
    identity, info = with_module(
        address, lambda module: _slot_to_initialise(module, address, label)
    )
    erases = info.flags & TokenFlag.TOKEN_INITIALIZED and not _is_unfinished(info, label)
    return identity.uri if erases else None


def init_token(
    options: Options, *, label: str, so_pin: bytes, pin: bytes, erase: bool = False
) -> str:
    """Initialise a token and set its user's PIN. Return a spec that lacks only that PIN.

    If an earlier run was killed before it set the user's PIN, this only sets that PIN.
    """
    address, encoded = locate(options), label.encode(errors="replace")
    if (
        not 0 < len(encoded) <= _MAX_LABEL_BYTES
        or label != label.strip()
        or not label.isprintable()
    ):
        raise cf.InvalidInput(
            f"a token's label is 1 to {_MAX_LABEL_BYTES} bytes of text, with no space at either end"
        )

    def initialise(module: Module) -> str:
        identity, info = _slot_to_initialise(module, address, label)
        token, final_try = Token.of(module, identity, info), _final_try(options)
        if _is_unfinished(info, label) and not erase:
            _set_pin(token, _OFFICER, so_pin, User.NORMAL, pin, final_try)
            return address.spec(identity)
        if info.flags & TokenFlag.TOKEN_INITIALIZED and not erase:
            raise cf.InvalidInput(
                f"initialising {identity.uri} would erase all that it holds", needs="erase"
            )
        if any(each.label == label and each != identity for each in module.look(tokens_present)):
            raise cf.InvalidInput(f"the module has a token labelled {label!r} already")
        _require_valid(info, so_pin, pin)
        if token.engines:
            raise cf.EngineUnavailable("the token is open", hint="close its engines first")
        if info.flags & TokenFlag.TOKEN_INITIALIZED:
            token.login.require_worth_sending(_OFFICER, so_pin, info.flags, final_try)
        with module.lock.shared():
            try:
                module.cryptoki.init_token(info.slot, so_pin, encoded)
            except CryptokiError as error:
                if error.is_about_a_pin:
                    token.login.note_rejected(_OFFICER, so_pin)
                raise
        # A token may move to another slot when it is initialised.
        new = replace(address, wanted={"token": label})
        token = Token.of(module, *module.look(new.choose))
        token.login.note_changed(_OFFICER, so_pin)
        _set_pin(token, _OFFICER, so_pin, User.NORMAL, pin, allow_final_try=True)
        return address.spec(token.identity)

    return with_module(address, initialise)


def change_pin(options: Options, old: bytes, new: bytes, *, security_officer: bool = False) -> None:
    user, final_try = _OFFICER if security_officer else User.NORMAL, _final_try(options)
    _with_token(options, lambda token: _set_pin(token, user, old, user, new, final_try))


def unlock(options: Options, so_pin: bytes, pin: bytes) -> None:
    """Set the user's PIN as the security officer, which also unlocks it. The keys stay."""
    final_try = _final_try(options)
    _with_token(options, lambda it: _set_pin(it, _OFFICER, so_pin, User.NORMAL, pin, final_try))


def other_objects(provider: TokenProvider) -> list[StoredObject]:
    """Return the certificates, the data objects, and the keys of kinds that have no spec."""
    store, keys = provider.store, provider.find_keys(None, None)
    known = {each.reference.handle for key in keys for each in key.parts.objects}
    known |= {each.reference.handle for each in store.search(sizes.RECORD)}
    return [
        _stored_object(store, each)
        for each in store.search({})
        if each.reference.handle not in known and not spec_from(each.attributes)
    ]


def keys_without_login(provider: TokenProvider) -> set[str]:
    """Return the URIs of the private and secret keys that can be used without the PIN."""
    has_pin = has_login(provider.store.client)
    keys = [key for key in provider.find_keys(None, None) if not key.public_only]
    guarded = {key for key in keys if key.parts.main.attributes.get(Attribute.PRIVATE, True)}
    return {key.pkcs11_uri() for key in keys if not (has_pin and key in guarded)}


def keys_without_public_object(provider: TokenProvider) -> set[str]:
    """Return the URIs of the private keys that have no public key object of their own."""
    return {
        key.pkcs11_uri()
        for key in provider.find_keys(None, None)
        if key.parts.main.object_class == ObjectClass.PRIVATE_KEY and not key.parts.half
    }


def delete_object(provider: TokenProvider, stored: StoredObject) -> None:
    provider.store.change(lambda: provider.store.destroy(stored.reference))


def _stored_object(store: Store, found: CkObject) -> StoredObject:
    kind = _TYPES.get(found.object_class, "other")
    uri = store.client.token.identity.object_uri(found.object_class, *found.name)
    shown = store.read(found.reference, [Attribute.VALUE]) if kind == "cert" else {}
    der = shown.get(Attribute.VALUE)
    return StoredObject(kind, _description(found), *found.name, uri, der, found.reference)


def _description(found: CkObject) -> str:
    if (key_type := found.attributes.get(Attribute.KEY_TYPE)) is not None:
        names = {each.value: each.name.lstrip("_") for each in KeyType}
        return f"{names.get(key_type, hex(key_type))} key"
    known = {ObjectClass.CERTIFICATE.value: "X.509 certificate", ObjectClass.DATA.value: "data"}
    return known.get(found.object_class, f"object of class {found.object_class:#x}")


def _is_unfinished(info: TokenInfo, label: str | None) -> bool:
    flags = info.flags & (TokenFlag.TOKEN_INITIALIZED | TokenFlag.USER_PIN_INITIALIZED)
    return info.label == label and flags == TokenFlag.TOKEN_INITIALIZED


def _slot_to_initialise(
    module: Module, address: Address, label: str | None
) -> tuple[TokenIdentity, TokenInfo]:
    """Choose the token that is named by label, serial or slot, an unfinished one, or a free one."""

    def choose(cryptoki: Cryptoki) -> tuple[TokenIdentity, TokenInfo]:
        exact = address.wanted.keys() & {"token", "serial", "slot-id"}
        if exact and address.matching(cryptoki, initialised=True):
            return address.choose(cryptoki)
        rest = {name: value for name, value in address.wanted.items() if name != "token"}
        anywhere = replace(address, wanted=rest)
        for identity, info in anywhere.matching(cryptoki, initialised=True).items():
            if _is_unfinished(info, label):
                return identity, info
        for free in anywhere.matching(cryptoki, initialised=False).items():
            return free
        raise cf.EngineUnavailable(
            "the module has no such free slot", hint="name a token to erase by its label or serial"
        )

    return module.look(choose)


def _with_token(options: Options, work: Callable[[Token], None]) -> None:
    address = locate(options)
    with_module(address, lambda module: work(Token.of(module, *module.look(address.choose))))


def _set_pin(
    token: Token, user: User, pin: bytes, whose: User, new: bytes, allow_final_try: bool
) -> None:
    """Log in as `user`, and change that user's own PIN or, as the officer, the normal user's."""
    _require_valid(token.info, new)
    cryptoki, slot, session = token.module.cryptoki, token.info.slot, SessionHandle()
    with token.module.lock.shared():
        cryptoki.open_session(session, slot, writable=True)
        try:
            token.login.perform(session, user, pin, allow_final_try)
            try:
                if whose is user:
                    cryptoki.call("C_SetPIN", session, pin, new)
                else:
                    cryptoki.call("C_InitPIN", session, new)
            except CryptokiError as error:
                if error.code in (CKR.PIN_INVALID, CKR.PIN_LEN_RANGE):
                    raise cf.InvalidInput(f"the token does not take the new PIN: {error}") from None
                raise
            finally:
                if user is _OFFICER:
                    with suppress(CryptokiError):
                        cryptoki.call("C_Logout", session)
        finally:
            cryptoki.close_session(session)
    token.login.note_changed(whose, new)


def _require_valid(info: TokenInfo, *pins: bytes) -> None:
    """Check the PINs' lengths first, or a token could be erased and left with no user's PIN."""
    shortest, longest = info.pin_lengths
    if not all(shortest <= len(pin) <= longest for pin in pins):
        raise cf.InvalidInput(f"the token takes a PIN of {shortest} to {longest} bytes")


def _final_try(options: Options) -> bool:
    return str(options.get("allow_final_try")).lower() in ("true", "yes", "1")
