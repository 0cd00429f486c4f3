"""Choosing a key's certificate among many, and following its issuers."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property, lru_cache
from itertools import chain

from asn1crypto import x509
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .._errors import Error
from .limits import ignore_warnings, parsing
from .signed import Certificate


class CertificateIndex:
    """Certificates, indexed once so that the chains of all keys take linear time.

    Among equals, one that is valid now comes first, and then the newest. The order in which they
    were given never matters.
    """

    def __init__(self, certificates: Iterable[Certificate]) -> None:
        self._all = dict.fromkeys(certificates)
        self._issuer_of = cache(self._find_issuer)

    def for_key(self, key: PublicKeyTypes) -> list[Certificate]:
        """Return every certificate of this public key, the best first."""
        return _best_first(self._by_key.get(_encoded(key), ()))

    def chain_from(self, leaf: Certificate) -> list[Certificate]:
        """Return `leaf`, which need not be in the index, and the issuers that signed in turn."""
        found = {leaf: None}
        while (issuer := self._issuer_of(leaf)) and issuer not in found:
            found[leaf := issuer] = None
        return list(found)

    def _find_issuer(self, certificate: Certificate) -> Certificate | None:
        name, key = _comparable(certificate.issuer), certificate.public
        if name == _comparable(certificate.subject) and certificate.is_signed_by(key):
            return None
        named = self._by_subject.get((name, None), [])
        # The identifier is only a hint, which saves trying every CA that has this name.
        identified = self._by_subject.get((name, certificate.key_identifiers[1]), [])
        signers = (
            each for each in chain(identified, named) if certificate.is_signed_by(each.public)
        )
        # The signature of a key of an unknown kind cannot be checked, so its name must do.
        return next(chain(signers, (each for each in named if not each.public)), None)

    @cached_property
    def _by_key(self) -> dict[bytes, list[Certificate]]:
        index = defaultdict(list)
        for each in self._all:
            if each.public:
                index[_encoded(each.public)].append(each)
        return index

    @cached_property
    def _by_subject(self) -> dict[tuple[object, bytes | None], list[Certificate]]:
        index = defaultdict(list)
        for each in _best_first(self._all):
            for identifier in {None, each.key_identifiers[0]}:
                index[_comparable(each.subject), identifier].append(each)
        return index


def in_issuing_order(
    certificates: list[Certificate], key: PublicKeyTypes | None = None
) -> list[Certificate]:
    """Put the leaf first, then its issuers, then the rest. With no leaf for `key`, return none."""
    index = CertificateIndex(certificates)
    if key is None:
        issuers = {each.issuer for each in certificates if each.issuer != each.subject}
        leaves = [each for each in certificates if each.subject not in issuers] or certificates
    else:
        leaves = index.for_key(key)
    return list(dict.fromkeys(index.chain_from(leaves[0]) + certificates)) if leaves else []


def _best_first(certificates: Iterable[Certificate]) -> list[Certificate]:
    now = datetime.now(UTC)

    def merit(each: Certificate) -> tuple[object, ...]:
        start, end = each.validity
        return start <= now <= end, start, end, each.der

    return sorted(certificates, key=merit, reverse=True)


def _encoded(key: PublicKeyTypes) -> bytes:
    """Encode a key in one way, since a certificate may compress its point or call it RSA-PSS."""
    ignore_warnings()
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


@lru_cache(maxsize=4096)
def _comparable(name: bytes) -> object:
    """Return a name without its case and string types, as RFC 5280 compares names."""
    with suppress(Error), parsing(Error()):
        return x509.Name.load(name).hashable
    return name
