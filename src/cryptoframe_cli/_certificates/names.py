"""Subjects and alternative names, from what people type to pyca's objects and back."""

import ipaddress
import re
from argparse import ArgumentTypeError
from contextlib import suppress

from cryptography import x509
from cryptography.x509.oid import NameOID

_ATTRIBUTES = {"EMAILADDRESS": NameOID.EMAIL_ADDRESS, "SERIALNUMBER": NameOID.SERIAL_NUMBER}
_ATTRIBUTE_NAMES = {NameOID.EMAIL_ADDRESS: "emailAddress", NameOID.SERIAL_NUMBER: "serialNumber"}
_HOST = re.compile(r"(\*\.)?([\w-]{1,63}\.)*(?!\d+$)[\w-]{1,63}", re.ASCII)
_PREFIXED = re.compile(r"(?:(dns|ip|email|uri):)?\s*(.*)", re.IGNORECASE | re.DOTALL)
_KINDS = {
    x509.DNSName: "DNS",
    x509.IPAddress: "IP",
    x509.RFC822Name: "email",
    x509.UniformResourceIdentifier: "URI",
}


def parse_subject(text: str) -> x509.Name:
    """Parse RFC 4514's `CN=a,O=b`, OpenSSL's `/O=b/CN=a`, or a bare common name."""
    text = text.strip()
    try:
        if "=" not in text:
            return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
        if text.startswith("/"):
            parts = re.split(r"(?<!\\)/", re.sub(r'([,+;"<>])', r"\\\1", text.strip("/")))
            text = ",".join(reversed(parts)).replace(r"\/", "/")
        # RFC 4514 allows no spaces around its separators, and pyca only upper-case names.
        text = re.sub(r"(^|(?<!\\),)\s*(\w+)\s*=\s*", lambda m: f"{m[1]}{m[2].upper()}=", text)
        return x509.Name.from_rfc4514_string(text, _ATTRIBUTES)
    except ValueError as error:
        reason = str(error) or r'write it as "CN=name,O=organisation", with \, for a comma'
        raise ArgumentTypeError(f"not a valid subject: {reason}") from None


def parse_alternative_names(text: str) -> list[x509.GeneralName]:
    """Parse comma-separated names. OpenSSL's prefixes, such as `DNS:`, are optional."""
    return [_alternative_name(name.strip()) for name in text.split(",")]


def subject_text(name: x509.Name) -> str:
    return name.rfc4514_string(_ATTRIBUTE_NAMES)


def alternative_name_text(name: x509.GeneralName) -> str:
    return f"{_KINDS.get(type(name), type(name).__name__)}:{name.value}"


def _alternative_name(text: str) -> x509.GeneralName:
    if not text.isascii():
        raise ArgumentTypeError(f"{text!r} is not ASCII; give a domain in its xn-- form")
    prefix, value = _PREFIXED.findall(text)[0]
    kind = prefix.lower()
    if kind in ("", "dns") and _HOST.fullmatch(value):
        return x509.DNSName(value)
    if kind in ("", "email") and re.fullmatch(r"[^\s@/]+@[\w.-]+", value):
        return x509.RFC822Name(value)
    if kind == "uri" or (not kind and "://" in value):
        if re.fullmatch(r"[A-Za-z][\w+.-]*:\S+", value):
            return x509.UniformResourceIdentifier(value)
    elif kind in ("", "ip"):
        with suppress(ValueError):
            return x509.IPAddress(ipaddress.ip_address(value))
    raise ArgumentTypeError(
        f"{text!r} is not a host name, an IP address, an email address or a URI"
    )
