"""`audit`: report what is wrong with an engine's keys and certificates, and change nothing."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe.provider import Certificate, CertificateIndex, spec_of
from cryptoframe_engines._common.tables import counted
from cryptoframe_engines._common.terminal import whole_number
from cryptoframe_engines.pkcs11 import admin
from cryptoframe_engines.software import SoftwareProvider

from . import _objects
from ._certificates.facts import facts_of, may_issue
from ._objects import StoredChain
from ._options import Commands, add_list, command, open_engine, words
from ._output import described, report, table, tracked

_HAS_FINDINGS = 3
_OBSOLETE_CIPHERS = ("DES", "DES2", "DES3", "RC2", "RC4")
_QUANTUM_SAFE = cf.AES, cf.HMACKey, cf.MLDSA, cf.MLKEM
_ADVICE = {
    "weak-key": "Replace the key with a stronger one, and then delete it.",
    "unknown-key": "Allow access to the key, check it with the engine's own tools, or delete it.",
    "readable-key": "Replace the key with one that is not extractable; --wrappable allows backups.",
    "no-login": "Set a PIN on the token, and replace any key whose CKA_PRIVATE is false.",
    "unwrap-and-decrypt": "Use one key for wrapping and another for data.",
    "duplicate-label": "Give each its own label, with `cryptoframe rename --id ID NEW_LABEL`.",
    "half-pair": "Store the missing half or the key's certificate, or delete what is left.",
    "expired": "Renew the certificate, or delete it if it has been replaced.",
    "expiring": "Renew the certificate, and store the new one with `certificate import`.",
    "broken-chain": "Store the right certificates, the leaf first, with `certificate import`.",
    "plain-store": "Move the keys to a store with a password: `copy --all`, or import their files.",
}


class Finding(NamedTuple):
    check: str
    problem: str
    label: str | None = None
    id: bytes = b""


def add_commands(commands: Commands) -> None:
    parser = command(commands, "audit --days 60", _audit)
    text = "report certificates that expire within this many days; default: %(default)s"
    parser.add_argument("--days", type=whole_number(0, 36500), default=30, help=text)
    add_list(parser, "--ignore", "CHECK", words(_ADVICE), f"out of {', '.join(_ADVICE)}")


def _audit(options: Namespace) -> int:
    """Report weak or exposed keys, and certificates that need attention."""
    keys, stranded, rows = list[cf.Key](), list[cf.Key](), []
    with open_engine(options) as whole:
        if not tools.keeps_keys(whole):  # or a job whose engine was not set would always pass
            raise cf.Unsupported(f"{whole.name} stores no keys", needs="store")
        for engine in _members(whole):
            chains = _objects.stored_chains(engine, others := _objects.other_objects(engine))
            keys += (own := [each.key for each in chains if each.key])
            stranded += tools.without_backup_route(engine, own)
            about_keys = *_key_findings(engine, chains), *_engine_findings(engine, own, others)
            for each in *about_keys, *_certificate_findings(chains, options.days):
                if each.check not in (options.ignore or ()):
                    more = {"id": each.id.hex(), "advice": _ADVICE[each.check]}
                    rows.append(each._asdict() | more | {"engine": engine.name})
    breakable = [key for key in keys if not isinstance(key.spec, _QUANTUM_SAFE)]
    lines = []
    for check, advice in _ADVICE.items():
        if found := [row for row in rows if row["check"] == check]:
            where = ["engine"] if isinstance(whole, cf.Metaslot) else []
            lines += [f"{check}: {advice}", *table(found, "label", "id", "problem", *where), ""]
    lines += [
        f"{counted(len(rows), 'finding')} among {counted(len(keys), 'key')} on {whole.name}.",
        f"Keys that have no backup route: {len(stranded)}",
        f"Keys that a quantum computer would break: {len(breakable)}",
    ]
    result = {"engine": whole.name, "keys": len(keys), "findings": rows}
    result["no_backup_route"] = list(map(described, stranded))
    result["quantum_vulnerable"] = list(map(described, breakable))
    report(options, result, *lines)
    return _HAS_FINDINGS if rows else 0


def _members(engine: cf.Engine) -> list[cf.Engine]:
    """Return the engines to audit. One that is away is an error, as it would seem faultless."""
    if not isinstance(engine, cf.Metaslot):
        engine.ping()
        return [engine]
    for error in filter(None, engine.ping_members().values()):
        raise error
    return [each for member in engine.engines for each in _members(member)]


def _key_findings(engine: cf.Engine, chains: list[StoredChain]) -> Iterator[Finding]:
    without_login = _objects.ask_token(engine, admin.keys_without_login) or ()
    alone = _objects.ask_token(engine, admin.keys_without_public_object) or ()
    for key, certificates in ((each.key, each.ders) for each in chains if each.key):
        spec, uri, is_public = key.spec, key.uri, isinstance(key, cf.PublicKey)
        family = tools.family_of(spec)
        reveals = not is_public and "decrypt" in key.usage and key.usage & {"wrap", "unwrap"}
        for check, is_found, problem in (
            ("weak-key", family.weakness(spec) or family.generation_warning(spec), "is too short"),
            ("readable-key", key.extractable and not is_public, "can be read in clear"),
            ("no-login", uri in without_login, "can be used without a login"),
            ("unwrap-and-decrypt", reveals, "can decrypt the keys that are wrapped under it"),
            ("half-pair", uri and is_public, "has no private half"),
            ("half-pair", uri in alone and not certificates, "has no public half"),
        ):
            if is_found:
                yield Finding(check, f"the {tools.key_type(spec)} key {problem}", key.label, key.id)


def _engine_findings(
    engine: cf.Engine, keys: list[cf.Key], others: list[admin.StoredObject]
) -> Iterator[Finding]:
    if tools.call_provider(engine, SoftwareProvider, "read", SoftwareProvider.store_is_plain):
        yield Finding("plain-store", "the store has no password, so its keys are not encrypted")
    for label, count in _objects.ambiguous_labels(keys).items():
        yield Finding("duplicate-label", f"{count} keys have this label", label)
    for name, reason in tools.left_out(engine).items():
        yield Finding("unknown-key", f"the key cannot be examined: {reason}", name)
    for key in (each for each in others if each.type in ("private", "secret-key")):
        check, problem = "unknown-key", "is of a kind or size that cannot be examined"
        if key.description.split()[0] in _OBSOLETE_CIPHERS:
            check, problem = "weak-key", "is for an obsolete cipher"
        yield Finding(check, f"the {key.description} {problem}", key.label or None, key.id)


def _certificate_findings(chains: list[StoredChain], days: int) -> Iterator[Finding]:
    """Check each chain. An issuer that is in many chains is itself checked only once."""
    parsed = {}
    for der in {der for each in chains for der in each.ders}:
        with suppress(cf.InvalidInput):
            parsed[der] = Certificate(der)
    index, subjects = CertificateIndex(parsed.values()), {each.subject for each in parsed.values()}
    owners = {each.ders[0]: each for each in reversed(chains) if each.ders}
    for der, stored in ({der: each for each in chains for der in each.ders} | owners).items():
        has_key = bool(stored.key) and der in owners
        for check, problem in _problems(parsed[der], days, has_key) if der in parsed else ():
            yield Finding(check, f"{_name(parsed[der])} {problem}", stored.label, stored.id)
    # Other programs pair a certificate with the key that has its id or, if it has none, its label.
    pairs = (each for each in chains if isinstance(each.key, cf.PrivateKey | cf.PublicKey))
    leaves = {name: each.ders[:1] for each in pairs if (name := each.id or each.label)}
    for stored in tracked("checking chains", chains):
        chain = [parsed[der] for der in stored.ders if der in parsed]
        leaf = None if stored.key else leaves.get(stored.id or stored.label or "")
        if stored.error or len(chain) < len(stored.ders):
            yield Finding("broken-chain", "a certificate is damaged", stored.label, stored.id)
        elif leaf is not None and chain[0].public not in [parsed[der].public for der in leaf]:
            fault = f"{_name(chain[0])} is stored as this key's certificate, but is for another key"
            yield Finding("broken-chain", fault, stored.label, stored.id)
        elif chain and (why := _fault(chain[:-1] + index.chain_from(chain[-1]), subjects)):
            yield Finding("broken-chain", why, stored.label, stored.id)


def _problems(certificate: Certificate, days: int, has_key: bool) -> Iterator[tuple[str, str]]:
    """Check a certificate's dates, and its key unless that is stored and so checked already."""
    (start, end), now = certificate.validity, datetime.now(UTC)
    if start > now:
        yield "broken-chain", f"is not valid until {start:%F}"
    elif end < now:
        yield "expired", f"expired on {end:%F}"
    elif end < now + timedelta(days):
        yield "expiring", f"expires on {end:%F}"
    with suppress(cf.InvalidInput, cf.Unsupported):
        spec = spec_of(certificate.public_key())
        if not has_key and tools.family_of(spec).weakness(spec):
            yield "weak-key", f"has a key that is too short, {tools.key_type(spec)}"


def _fault(chain: list[Certificate], subjects: set[bytes]) -> str | None:
    """Return why a chain does not verify. It may lack its root, since clients have their own."""
    for depth, (certificate, issuer) in enumerate(pairwise(chain)):
        if issuer.public and not certificate.is_signed_by(issuer.public):
            return f"{_name(certificate)} is not signed by {_name(issuer)}"
        if certificate.signature_hash in ("md5", "sha1"):
            return f"{_name(certificate)} is signed with the broken {certificate.signature_hash}"
        if not _is_authority(issuer, depth):
            return f"{_name(issuer)} is not allowed to issue {_name(certificate)}"
    last = chain[-1]
    if last.issuer == last.subject and (not last.public or last.is_signed_by(last.public)):
        return None
    if last.issuer in subjects:
        return f"{_name(last)} is not signed by the stored certificate that has its issuer's name"
    return None if _is_authority(last, 0) else f"the issuer of {_name(last)} is not stored"


def _is_authority(certificate: Certificate, depth: int) -> bool:
    """An old root has no extensions to say that it is a CA, and OpenSSL accepts it."""
    with suppress(cf.InvalidInput):
        readable = certificate.readable()
        is_old_root = readable.version.name == "v1" and certificate.issuer == certificate.subject
        return is_old_root or may_issue(readable, depth)
    return False


def _name(certificate: Certificate) -> str:
    return repr(facts_of(certificate.der)["subject"])
