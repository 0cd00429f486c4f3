"""`certificate`: request, self-sign, issue, import, export and delete."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography import x509

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe.provider import Certificate, spec_of
from cryptoframe_engines._common.tables import counted
from cryptoframe_engines._common.terminal import whole_number

from .. import _files, _options, _prompts
from .._file_commands import add_mechanism_options
from .._options import Commands, command
from .._output import deliver, described, in_words, report_change
from . import signing
from .facts import extension, facts_of
from .names import parse_alternative_names, parse_subject
from .signing import CA_DAYS, LEAF_DAYS, PURPOSES

_MAX_DAYS = 36500


def add_commands(commands: Commands) -> None:
    summary = "Request, issue and store X.509 certificates."
    group = _options.group(commands, "certificate self-sign --label ca --ca", summary)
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
        text = "such as 'CN=Example,O=Acme'; default: the request's, the first --san, or the label"
        parser.add_argument("--subject", type=parse_subject, help=text)
        text = "host names, IP addresses, email addresses or URIs; default: the request's, or none"
        _options.add_list(parser, "--san", "NAME", parse_alternative_names, text)
        add_mechanism_options(parser, padding="pkcs1v15")
    for parser in (self_sign, issue):
        text = f"how long the certificate is valid; default: {LEAF_DAYS}, or {CA_DAYS} for a CA"
        parser.add_argument("--days", type=whole_number(1, _MAX_DAYS), help=text)
        text = f"out of {', '.join(PURPOSES)}; default: server,client if it names a host"
        _options.add_list(parser, "--purpose", "PURPOSE", _options.words(PURPOSES), text)
        parser.add_argument("--ca", action="store_true", help="let the subject issue certificates")
        text = "with --ca: how many more CAs may follow it; default: any number"
        parser.add_argument("--path-length", metavar="N", type=whole_number(0, 100), help=text)
    self_sign.add_argument("--replace", action="store_true", help="replace a stored chain")
    self_sign.add_argument(
        "--no-store", action="store_true", help="write the certificate out without storing it"
    )
    for parser in (request, self_sign, issue, export):
        _options.add_output(parser, "standard output")


def _request(options: Namespace) -> None:
    """Make a certificate request for a key."""
    with _signing_key(options) as key:
        pem = signing.request(key, options)
    deliver(options, pem, {"key": described(key), "pem": pem.decode()})


def _self_sign(options: Namespace) -> None:
    """Certify a key with itself, and store that."""
    with _signing_key(options) as key:
        if not (options.replace or options.no_store) and key.certificates_der():
            raise cf.InvalidInput(f"{in_words(key)} has a certificate", hint="add --replace")
        chain = [signing.self_sign(key, options)]
        if not options.no_store:
            try:
                key.store_certificates(chain[0].der)
            except cf.Unsupported as error:
                raise cf.Unsupported(error.problem, hint="add --no-store") from None
    _deliver(options, key, chain)


def _issue(options: Namespace) -> None:
    """Certify a request with a CA's key."""
    request = _read_request(options)
    asked = request.readable()
    subject = options.subject.public_bytes() if options.subject else request.subject
    options.subject = options.subject or asked.subject
    options.san = options.san or list(extension(asked, x509.SubjectAlternativeName) or ())
    if not (options.subject or (options.san and not options.ca)):
        raise cf.InvalidInput(f"{options.file} has no subject", hint="give one with --subject")
    given = _files.read_certificates(options.ca_certificate) if options.ca_certificate else None
    with _signing_key(options) as key:
        chain = given or _stored_chain(key)
        if chain[0].public != key.public_key().as_cryptography():
            raise cf.InvalidInput(f"{options.ca_certificate} does not certify {in_words(key)}")
        leaf = signing.issue(key, options, chain[0], request.public_key(), subject)
    _deliver(options, key, [leaf, *(each for each in chain if each.issuer != each.subject)])


def _read_request(options: Namespace) -> tools.CertificateRequest:
    """Read a request, and check that its own key has signed it."""
    content = _files.read_small(options.file, "a certificate request")
    with _files.named_in_errors(options.file):
        request = tools.load_request(content)
        if not request.is_signed_by(public := request.public_key()):
            raise cf.InvalidInput("the request is not signed by its own key")
        if request.signature_hash in ("md5", "sha1"):
            raise cf.InvalidInput(f"the request is signed with the broken {request.signature_hash}")
        spec = spec_of(public)
        if (weakness := tools.family_of(spec).weakness(spec)) and not options.allow_weak:
            raise cf.Unsupported(weakness, needs="allow_weak")
    return request


def _import(options: Namespace) -> None:
    """Store a chain beside its key, in place of any other."""
    chain = dict.fromkeys(each for name in options.files for each in _files.read_certificates(name))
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
def _signing_key(options: Namespace) -> Iterator[cf.PrivateKey]:
    """Yield the key that signs, and fill in the options whose defaults depend on it."""
    if getattr(options, "path_length", None) is not None and not options.ca:
        options.parser.error("--path-length needs --ca")
    _files.require_free_output(options)
    with _options.opened_key(options) as key:
        if not isinstance(key, cf.PrivateKey):
            raise cf.InvalidInput(f"this command needs a private key, not {in_words(key)}")
        if isinstance(key.spec, cf.RSA):
            options.padding = options.padding or "pkcs1v15"  # every verifier accepts it
        if options.subject is None:
            name = str(options.san[0].value) if options.san else key.label or key.id.hex()
            try:
                options.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
            except ValueError:
                problem = f"{name!r} is too long for a subject"
                raise cf.InvalidInput(problem, hint="give --subject") from None
        yield key


def _stored_chain(key: cf.Key) -> list[Certificate]:
    if not (chain := key.certificates_der()):
        hint = "`cryptoframe certificate import` or `self-sign` stores one"
        raise cf.KeyNotFound(f"{in_words(key)} has no certificate", hint=hint)
    return list(map(Certificate, chain))


def _deliver(options: Namespace, key: cf.Key, chain: list[Certificate]) -> None:
    pem = b"".join(each.pem() for each in chain)
    facts = [facts_of(each.der) for each in chain]
    names = ", ".join(filter(None, [facts[0]["subject"], *facts[0]["alternative_names"]]))
    note = f"{names}; valid until {chain[0].validity[1]:%F}"
    deliver(options, pem, {"key": described(key), "certificates": facts, "pem": pem.decode()}, note)


def _report(options: Namespace, verb: str, key: cf.Key, chain: list[Certificate]) -> None:
    result = {"key": described(key), "certificates": [facts_of(each.der) for each in chain]}
    count = counted(len(chain), "certificate")
    report_change(options, result, f"{verb.format(count)} {in_words(key)}")
