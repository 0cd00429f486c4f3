"""Readers for the NIST and RFC files of the cryptography-vectors package."""

import re

import pytest
from cryptography_vectors import open_vector_file

import cryptoframe as cf

CURRENT_NSS = pytest.param("current_nss", marks=pytest.mark.conda)


def on(*engines):
    """Run a test on each of these engines or modules, through the fixture `engine`."""
    return pytest.mark.parametrize("engine", engines, indirect=True)


def verdict(public, signature, message, mechanism):
    try:
        public.verify(signature, message, mechanism)
    except cf.InvalidSignature:
        return "F"
    return "P"


def lines(path):
    with open_vector_file(path, "r") as file:
        yield from (line.strip() for line in file)


def nist(path, last):
    """A record at each field named in `last`, with all the fields and headings before it.

    The latest heading is the field "heading". A bare word, such as FAIL, is a field that is True.
    """
    fields = {}
    for line in lines(path):
        if not line or line.startswith("#"):
            continue
        if line.startswith("["):
            fields["heading"] = line = line.strip("[]")
        name, equals, value = (part.strip() for part in line.partition("="))
        fields[name] = value if equals else True
        if name in last:
            yield dict(fields)
            del fields[name]


def rsa_labs(path, last):
    """The same for RSA Laboratories' layout: `# Name:`, and then lines of hexadecimal."""
    fields = {}
    for name, digits in re.findall(
        r"^# ([A-Z][\w ]+):\n((?:[0-9a-f ]*\n)*)", "\n".join(lines(path)) + "\n", re.MULTILINE
    ):
        fields[name] = "".join(digits.split())
        if name == last:
            yield dict(fields)


def octets(record, *names):
    return [bytes.fromhex(record[name]) for name in names]


def numbers(record, *names):
    return [int(record[name], 16) for name in names]


def hash_name(text):
    return "sha" + re.search(r"SHA-?(\d+)", text)[1]
