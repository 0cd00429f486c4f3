"""`certificate`: request, self-sign, issue, import, export and delete."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from cryptoframe.provider import Certificate

from .. import _files, _options, _prompts
from .._options import Commands, command
from .._output import counted, deliver, described, in_words, report_change
from .._signatures import add_mechanism_options, signature_mechanism
from . import builders, files
from .names import parse_alternative_names, parse_subject

_LEAF_DAYS, _CA_DAYS, _MAX_DAYS = 365, 3650, 36500
_MAX_PATH_LENGTH = 100


def add_commands(commands: Commands) -> None:
    group = _options.group(
        commands,
        "certificate self-sign --label ca --ca",
        "Request, issue and store X.509 certificates.",
    )
    request = command(group, "request --label web --san www.example.com -o web.csr", _request)
    self_sign = command(group, "self-sign --label ca --ca -o ca.pem", _self_sign)
    issue = command(group, "issue web.csr --label ca -o web.pem", _issue)
    load = command(group, "import web.pem ca.pem --label web", _import)
    export = command(group, "export --label web", _export)
    delete = command(group, "delete --label web", _delete)
    for parser in (request, self_sign, issue, load, export, delete):
        _options.add_key_name(parser)
    issue.add_argument("file", metavar="REQUEST", help="PEM or DER; - is standard input")
    issue.add_argument(
        "--ca-certificate", metavar="FILE", help="the CA's chain (default: the one stored)"
    )
    load.add_argument("files", metavar="FILE", nargs="+", help="PEM or DER, the leaf first")
    _prompts.add_yes(delete)
    for parser in (request, self_sign, issue):
        _add_names(parser, "the request's" if parser is issue else None)
        add_mechanism_options(parser, padding="pkcs1v15")
    for parser in (self_sign, issue):
        _add_powers(parser)
    self_sign.add_argument("--replace", action="store_true", help="replace a stored chain")
    self_sign.add_argument(
        "--no-store", action="store_true", help="write the certificate out without storing it"
    )
    for parser in (request, self_sign, issue, export):
        _options.add_output(parser, "standard output")


def _add_names(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--subject",
        type=parse_subject,
        help="such as 'CN=Example,O=Acme'; default: "
        + (default or "the first --san, or the label"),
    )
    parser.add_argument(
        "--san",
        metavar="NAME,...",
        type=parse_alternative_names,
        action="extend",
        help="host names, IP addresses, email addresses or URIs"
        + (f"; default: {default}" if default else ""),
    )


def _add_powers(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--days",
        type=_options.whole_number(1, _MAX_DAYS),
        help=f"how long the certificate is valid; default: {_LEAF_DAYS}, or {_CA_DAYS} for a CA",
    )
    parser.add_argument(
        "--purpose",
        metavar="PURPOSE,...",
        type=_options.words(builders.PURPOSES),
        action="extend",
        help=f"out of {', '.join(builders.PURPOSES)}; default: server,client if it names a host",
    )
    parser.add_argument("--ca", action="store_true", help="let the subject issue certificates")
    parser.add_argument(
        "--path-length",
        metavar="N",
        type=_options.whole_number(0, _MAX_PATH_LENGTH),
        help="with --ca: how many more CAs may follow it; default: any number",
    )


def _request(options: Namespace) -> None:
    """Make a certificate request for a key."""
    with _signing_key(options) as (key, mechanism):
        profile = builders.Profile(_own_subject(options, key), options.san or [])
        pem = builders.request(key, mechanism, profile).public_bytes(Encoding.PEM)
    deliver(options, pem, {"key": described(key), "pem": pem.decode()})


def _self_sign(options: Namespace) -> None:
    """Certify a key with itself, and store that."""
    with _signing_key(options) as (key, mechanism):
        if not (options.replace or options.no_store) and key.certificates_der():
            raise cf.InvalidInput(f"{in_words(key)} has a certificate", hint="add --replace")
        profile = _profile(options, _own_subject(options, key), options.san or [])
        chain = [builders.self_sign(key, mechanism, profile, _days(options))]
        if not options.no_store:
            try:
                key.store_certificates(chain[0].der)
            except cf.Unsupported as error:
                raise cf.Unsupported(error.problem, hint="add --no-store") from None
    _deliver(options, key, chain)


def _issue(options: Namespace) -> None:
    """Certify a request with a CA's key."""
    request = files.read_request(options.file, allow_weak=options.allow_weak)
    asked = request.readable()
    names = options.san or list(builders.extension(asked, x509.SubjectAlternativeName) or ())
    profile = _profile(options, options.subject or asked.subject, names)
    if not options.subject:
        profile = replace(profile, encoded_subject=request.subject)
    if not (profile.subject or (names and not profile.ca)):
        raise cf.InvalidInput(f"{options.file} has no subject", hint="give one with --subject")
    given = _files.read_certificates(options.ca_certificate) if options.ca_certificate else None
    with _signing_key(options) as (key, mechanism):
        chain = given or _stored_chain(key)
        if chain[0].public != key.public_key().as_cryptography():
            raise cf.InvalidInput(f"{options.ca_certificate} does not certify {in_words(key)}")
        public: Any = request.public_key()
        leaf = builders.issue(key, mechanism, chain[0], profile, public, _days(options))
    _deliver(options, key, [leaf, *(each for each in chain if each.issuer != each.subject)])


def _import(options: Namespace) -> None:
    """Store a chain beside its key, in place of any other."""
    chain = list(
        dict.fromkeys(each for name in options.files for each in _files.read_certificates(name))
    )
    with _options.opened_key(options) as key:
        key.store_certificates([each.der for each in chain])
        _report(options, "Stored {} beside", key, _stored_chain(key))


def _export(options: Namespace) -> None:
    """Print a key's chain as PEM, the leaf first."""
    _files.require_free_output(options)
    with _options.opened_key(options) as key:
        _deliver(options, key, _stored_chain(key))


def _delete(options: Namespace) -> None:
    """Remove a key's chain, and keep the key."""
    _prompts.require_confirmable(options)
    with _options.opened_key(options) as key:
        chain = _stored_chain(key)
        _prompts.confirm(options, f"Delete the certificates of {in_words(key)}?")
        key.store_certificates([])
        _report(options, "Deleted {} of", key, chain)


@contextmanager
def _signing_key(options: Namespace) -> Iterator[tuple[cf.PrivateKey, cf.Mechanism]]:
    if getattr(options, "path_length", None) is not None and not options.ca:
        options.parser.error("--path-length needs --ca")
    _files.require_free_output(options)
    with _options.opened_key(options) as key:
        if not isinstance(key, cf.PrivateKey):
            raise cf.InvalidInput(f"this command needs a private key, not {in_words(key)}")
        if isinstance(key.spec, cf.RSA):
            options.padding = options.padding or "pkcs1v15"  # every verifier accepts it
        yield key, signature_mechanism(key.spec, options)


def _own_subject(options: Namespace, key: cf.Key) -> x509.Name:
    name = str(options.san[0].value) if options.san else key.label or key.id.hex()
    try:
        return options.subject or x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    except ValueError:
        raise cf.InvalidInput(
            f"{name!r} is too long for a subject", hint="give --subject"
        ) from None


def _profile(
    options: Namespace, subject: x509.Name, names: Sequence[x509.GeneralName]
) -> builders.Profile:
    is_host = any(isinstance(name, x509.DNSName | x509.IPAddress) for name in names)
    purposes = options.purpose or (("server", "client") if is_host and not options.ca else ())
    return builders.Profile(subject, names, purposes, options.ca, options.path_length)


def _days(options: Namespace) -> int:
    return options.days or (_CA_DAYS if options.ca else _LEAF_DAYS)


def _stored_chain(key: cf.Key) -> list[Certificate]:
    if not (chain := key.certificates_der()):
        hint = "`cryptoframe certificate import` or `self-sign` stores one"
        raise cf.KeyNotFound(f"{in_words(key)} has no certificate", hint=hint)
    return list(map(Certificate, chain))


def _deliver(options: Namespace, key: cf.Key, chain: list[Certificate]) -> None:
    pem = b"".join(each.pem() for each in chain)
    facts = list(map(files.described, chain))
    names = ", ".join(filter(None, [facts[0]["subject"], *facts[0]["alternative_names"]]))
    note = f"{names}; valid until {chain[0].validity[1]:%F}"
    deliver(options, pem, {"key": described(key), "certificates": facts, "pem": pem.decode()}, note)


def _report(options: Namespace, verb: str, key: cf.Key, chain: list[Certificate]) -> None:
    result = {"key": described(key), "certificates": list(map(files.described, chain))}
    count = counted(len(chain), "certificate")
    report_change(options, result, f"{verb.format(count)} {in_words(key)}")
