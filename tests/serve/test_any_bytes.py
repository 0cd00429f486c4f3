"""Whatever a client sends, it gets a well-formed reply. scripts/fuzz-serve.py goes further."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cryptoframe as cf
from cryptoframe_cli.serve._calls import CALLS, answer
from cryptoframe_cli.serve._client import ClientState
from cryptoframe_cli.serve._mechanisms import MECHANISMS
from cryptoframe_cli.serve._protocol import ATTRIBUTE_TYPES, CKR
from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass
from support.served import CALLS as NUMBERED
from support.served import Calls, array, request, template, token_of, u32, ulong

small = st.integers(0, 4)
sizes = st.sampled_from([0, 1, 8, 64, 256, 2**31, 2**32 - 1])
data = st.binary(max_size=70) | st.sampled_from([20, 32, 64, 256]).map(bytes)
attributes = st.sampled_from([*ATTRIBUTE_TYPES, 0x40000211, 0x123])
hashes = st.sampled_from([ulong(0x250, 2), ulong(0x220, 1), ulong(0x250, 1)])
parameters = st.just(b"") | st.builds(
    lambda *parts: b"".join(parts), hashes, sizes.map(ulong), st.sampled_from([b"", u32(0)])
)
described = st.builds(
    lambda kind, value: u32(kind) + b"\1" + u32(8) + value,
    attributes,
    st.sampled_from([b"\1", ulong(3), u32(1) + b"x"]),
)
VALUES = {
    "y": small.map(lambda number: bytes([number])),
    "u": st.just(ulong(1)) | small.map(ulong),
    "ay": data.map(array),
    "fy": sizes.map(u32),
    "fu": sizes.map(u32),
    "M": st.builds(
        lambda kind, rest: u32(kind) + rest, st.sampled_from(list(MECHANISMS)), parameters
    ),
    "aA": st.lists(described, max_size=3).map(lambda each: u32(len(each)) + b"".join(each)),
    "fA": st.lists(st.builds(u32, attributes, sizes), max_size=3).map(
        lambda each: u32(len(each)) + b"".join(each)
    ),
}


@st.composite
def requests(draw, calls):
    """Sound in form, or so but for one splice."""
    number, signature, *_ = draw(st.sampled_from(calls))
    message = u32(number, len(signature)) + signature.encode()
    for part in re.findall("[af]?.", signature):
        message += draw(VALUES[part])
    if draw(small) == 4:
        at = draw(st.integers(0, len(message)))
        message = message[:at] + draw(st.binary(max_size=4)) + message[at + draw(small) :]
    return message


class Direct(Calls):
    def __init__(self, token):
        self._client = ClientState(token, lambda: b"{}")

    def exchange(self, message):
        reply = answer(self._client, message)
        return reply if isinstance(reply, bytes) else reply()


@pytest.fixture(scope="module")
def token(files):
    with cf.open("software") as engine:
        yield token_of(engine, key_files=[files / "rsa.key", files / "p256.key"])


def assert_answered(caller, message):
    reply = caller.exchange(message)
    if reply.startswith(u32(0)):
        assert reply[:9] == u32(0, 1) + b"u"
        assert int.from_bytes(reply[9:]) in set(CKR)
    else:
        assert reply[:4] == message[:4]


@settings(max_examples=150)
@given(st.lists(requests(CALLS) | st.binary(max_size=40), max_size=6))
def test_any_calls(token, messages):
    caller = Direct(token).start()
    for message in messages:
        assert_answered(caller, message)


der = st.builds(
    lambda tag, body: bytes([tag, len(body)]) + body,
    st.sampled_from([4, 6, 0x13, 0x24, 0x30]),
    st.binary(max_size=65) | st.sampled_from(["2a8648ce3d030107", "2b6570"]).map(bytes.fromhex),
)
KEY_VALUES = Attribute.EC_PARAMS, Attribute.EC_POINT, Attribute.MODULUS, Attribute.PUBLIC_EXPONENT


@settings(max_examples=150)
@given(
    st.sampled_from([KeyType.RSA, KeyType.EC, KeyType.EC_EDWARDS]),
    st.fixed_dictionaries(dict.fromkeys(KEY_VALUES, der | data)),
)
def test_any_session_key(token, key_type, values):
    caller = Direct(token).start()
    kind = {Attribute.CLASS: ObjectClass.PUBLIC_KEY, Attribute.KEY_TYPE: key_type}
    assert_answered(caller, request("CreateObject", caller.session, template(kind | values)))


@pytest.mark.parametrize(
    ("init", "last", "label", "mechanism", "parameters"),
    [
        *(
            (init, last, *beginning)
            for init, last in (("SignInit", 45), ("VerifyInit", 51))
            for beginning in [
                ("rsa", Mechanism.RSA_PKCS, b""),
                ("rsa", Mechanism.RSA_PKCS_PSS, ulong(0x250, 2, 32)),
                ("p256", Mechanism.ECDSA, b""),
                ("p256", Mechanism.ECDSA_SHA256, b""),
            ]
        ),
        ("DecryptInit", 34, "rsa", Mechanism.RSA_PKCS_OAEP, ulong(0x250, 2, 1) + u32(0)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
@settings(max_examples=25)
@given(draws=st.data())
def test_any_calls_within_an_operation(token, init, last, label, mechanism, parameters, draws):
    caller = Direct(token).start()
    caller.begin(init, label, mechanism, parameters)
    following = [call for call in CALLS if NUMBERED[init][0] < call[0] <= last]
    for message in draws.draw(st.lists(requests(following), min_size=1, max_size=3)):
        assert_answered(caller, message)
