"""What `load_cert_chain` does to a context, with both ends in memory."""

import gc
import ssl
import weakref
from unittest import mock

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from support.certificates import LOOSE, certificate, new_key
from support.programs import openssl
from support.samples import rsa_key, served
from support.tls import (
    ISSUER,
    TLS_1_2,
    TLS_1_3,
    Connection,
    chain_of,
    handshake,
    new_context,
    peer_name,
    pem,
    signatures,
)

P256 = cf.EC("P-256")
both_versions = pytest.mark.parametrize("version", [TLS_1_2, TLS_1_3], ids=lambda v: v.name)


@pytest.fixture
def key(software):
    return software.generate_key(P256)


@pytest.mark.parametrize("name", ["software", "token"])
@pytest.mark.parametrize(
    "spec", [cf.RSA(2048), P256, cf.EC("P-384"), cf.EC("P-521"), cf.Ed25519()], ids=str
)
def test_each_side_signs_once_in_a_full_handshake(request, name, spec, ordinary):
    engine = request.getfixturevalue(name)
    key = engine.generate_key(spec)
    for version in TLS_1_2, TLS_1_3:
        before = signatures(engine)
        as_server = handshake(ordinary("client", version=version), new_context("server", key))
        assert signatures(engine) == before + 1
        as_client = handshake(new_context("client", key), ordinary("server", version=version))
        assert signatures(engine) == before + 2
        assert peer_name(as_server.client) == peer_name(as_client.server) == "leaf"


def test_the_chain_is_the_key_s_own_unless_one_is_given(key, ordinary):
    client, server, given = ordinary("client"), new_context("server"), chain_of(key, "given")
    with pytest.raises(cf.InvalidInput, match="no certificate"):
        cf.load_cert_chain(server, key)
    key.store_certificates(chain_of(key, "stored"))
    der = [each.public_bytes(Encoding.DER) for each in given]
    from_windows = b"\xef\xbb\xbfsubject=CN=given\r\n" + pem(*given).replace(b"\n", b"\r\n")
    for certificates in given, None, pem(*given), from_windows, der:
        cf.load_cert_chain(server, key, certificates)
        assert peer_name(handshake(client, server).client) == (
            "given" if certificates else "stored"
        )


def test_a_metaslot_s_key_has_the_schemes_of_all_its_members(software, ordinary):
    with cf.Metaslot(["mau:pace=false;deny-mechanisms=pss", software]) as slot:
        server = new_context("server", slot.import_key(rsa_key()), version=TLS_1_3)
        handshake(ordinary("client"), server)
        assert [engine for engine, _ in served(slot)] == ["software"]


@pytest.mark.parametrize("spec", [cf.Ed448(), cf.MLDSA(65)], ids=str)
def test_newer_algorithms_work_wherever_a_key_file_does(software, spec, tmp_path):
    """That depends on OpenSSL's version, and on the system's policy."""
    key, file = software.generate_key(spec, extractable=True), tmp_path / "key.pem"
    file.write_bytes(key.export() + pem(*chain_of(key)))
    try:
        client, server = new_context("client"), new_context("server")
        client.load_cert_chain(file)
        server.load_cert_chain(file)
        handshake(client, server)
    except ssl.SSLError:
        with pytest.raises((cf.Unsupported, ssl.SSLError), match=r"not do TLS with|NO_SUITABLE"):
            handshake(new_context("client", key), new_context("server", key))
    else:
        handshake(new_context("client", key), new_context("server", key))


def pss_key_and_certificate(engine, folder, limits):
    names = "md", "mgf1_md", "saltlen"
    options = [f"-pkeyopt rsa_pss_keygen_{n}:{v}" for n, v in zip(names, limits, strict=False)]
    command = f"req -x509 -newkey rsa-pss {' '.join(options)} -nodes -keyout key.pem -subj /CN=pss"
    certificate = openssl(*command.split(), *(f"-{each}" for each in limits[:1]), cwd=folder)
    return engine.import_key((folder / "key.pem").read_bytes()), certificate


@pytest.mark.parametrize("limits", [(), ("sha384", "sha384", 48)])
def test_a_certificate_that_limits_its_key_to_pss(software, ordinary, tmp_path, limits):
    key, certificate = pss_key_and_certificate(software, tmp_path, limits)
    for version in (TLS_1_2, TLS_1_3):
        for side, other in (("server", "client"), ("client", "server")):
            ours, peer = new_context(side, version=version), ordinary(other)
            peer.check_hostname = False
            peer.load_verify_locations(cadata=certificate.decode())
            cf.load_cert_chain(ours, key, certificate)
            assert peer_name(getattr(handshake(**{side: ours, other: peer}), other)) == "pss"


@pytest.mark.parametrize("limits", [("sha384", "sha256", 48), ("sha256", "sha256", 40)])
def test_limits_on_pss_that_tls_cannot_meet_are_refused(software, tmp_path, limits):
    with pytest.raises(cf.Unsupported, match="the certificate restricts"):
        cf.load_cert_chain(
            new_context("server"), *pss_key_and_certificate(software, tmp_path, limits)
        )


@pytest.mark.parametrize("field", LOOSE)
def test_a_certificate_that_pyca_refuses_is_presented_byte_for_byte(software, ordinary, field):
    key = software.import_key(private := new_key())
    key.store_certificates(der := certificate(private, **LOOSE[field]))
    for given in (None, der + bytes(4)):
        client, server = new_context("client"), ordinary("server")
        server.load_verify_locations(cadata=der)
        cf.load_cert_chain(client, key, given)
        assert handshake(client, server).server.getpeercert(binary_form=True) == der


@both_versions
def test_a_resumed_session_needs_no_signature(key, ordinary, version):
    client, server = ordinary("client", version=version), new_context("server", key)
    session = handshake(client, server).client.session
    assert Connection(client, server, session).handshake().client.session_reused
    assert signatures(key.engine) == 1


def test_a_client_can_be_asked_for_its_certificate_after_the_handshake(key):
    client, server = new_context("client", key, name="late"), new_context("server", key)
    client.post_handshake_auth = server.post_handshake_auth = True
    connection = handshake(client, server)
    assert connection.server.getpeercert() is None
    connection.server.verify_client_post_handshake()
    connection.handshake().handshake()
    assert peer_name(connection.server) == "late"


def test_a_server_can_choose_a_context_by_name(key, ordinary):
    server = new_context("server")
    server.sni_callback = lambda end, *_: setattr(end, "context", new_context("server", key))
    assert peer_name(handshake(ordinary("client"), server).client) == "leaf"


def test_a_context_has_one_key_of_each_type(software, key, ordinary):
    server, other = new_context("server", key, name="ec"), software.import_key(rsa_key())
    for _ in range(20):
        cf.load_cert_chain(server, other, chain_of(other, "rsa"))
    for name, ciphers in ("ec", "ECDHE+aECDSA"), ("rsa", "ECDHE+aRSA"):
        client = ordinary("client", version=TLS_1_2)
        client.set_ciphers(ciphers)
        assert peer_name(handshake(client, server).client) == name


def test_a_key_is_replaced_for_new_connections_only(software, ordinary, files):
    client, server = ordinary("client"), new_context("server", software.generate_key(P256))
    earlier = Connection(client, server)
    cf.load_cert_chain(server, new := software.generate_key(P256), chain_of(new, "new"))
    gc.collect()
    assert peer_name(handshake(client, server).client) == "new"
    assert peer_name(earlier.handshake().client) == "leaf"
    server.load_cert_chain(files / "peer.pem")
    assert peer_name(handshake(client, server).client) == "file"


def test_a_context_lets_go_of_keys_that_it_replaced_long_ago(software, ordinary, caplog):
    first = software.generate_key(P256)
    server, first = new_context("server", first), weakref.ref(first)
    stale = Connection(ordinary("client"), server)
    for _ in range(8):
        assert first()
        cf.load_cert_chain(server, new := software.generate_key(P256), chain_of(new))
    gc.collect()
    assert not first()
    with pytest.raises(ssl.SSLError):
        stale.handshake()
    assert "replaced" in caplog.text


def test_a_key_lives_as_long_as_its_context_or_a_connection(software, ordinary):
    key = software.generate_key(P256)
    connection, key = Connection(ordinary("client"), new_context("server", key)), weakref.ref(key)
    gc.collect()
    connection.handshake()
    del connection
    gc.collect()
    assert not key()


def test_a_context_is_collected_even_if_its_key_leads_back_to_it():
    contexts = []
    engine = cf.open("software", on_event=contexts.count)
    contexts.append(new_context("client", engine.generate_key(P256)))
    context = weakref.ref(contexts[0])
    del contexts, engine
    gc.collect()
    assert context() is None


def test_a_context_can_be_freed_while_an_exception_propagates(key):
    with pytest.raises(ZeroDivisionError):
        print(new_context("server", key), 1 / 0)


# Signature schemes


def test_a_key_without_pss_does_tls_1_2_and_accepts_pss_from_its_peer(caplog):
    with cf.open("software", deny_mechanisms=["pss"]) as engine:
        key = engine.import_key(rsa_key())
        with cf.open("software", allow_mechanisms=["pss"]) as pss_only:
            peer = pss_only.import_key(rsa_key(which=1))
            handshake(new_context("client", peer), new_context("server", key, version=TLS_1_2))
            handshake(new_context("client", key, version=TLS_1_2), new_context("server", peer))
        assert served(engine) == {("software", None): 2}
        assert not caplog.text


def test_a_key_without_pss_is_never_asked_for_it(ordinary, caplog):
    with cf.open("software", deny_mechanisms=["pss"]) as engine:
        key = engine.import_key(rsa_key())
        with pytest.raises(cf.Unsupported, match=r"RSA-PSS, which TLS 1\.3 requires"):
            new_context("server", key, version=TLS_1_3)
        server = new_context("server", key)
        assert "maximum_version" in caplog.text
        assert server.maximum_version == ssl.TLSVersion.MAXIMUM_SUPPORTED
        with pytest.raises(ssl.SSLError, match="NO_SUITABLE_SIGNATURE_ALGORITHM"):
            handshake(ordinary("client"), server)
        assert signatures(engine) == 0


@both_versions
@pytest.mark.parametrize("denied", [["sha256"], ["pss sha256", "pss sha384"]], ids=str)
def test_a_hash_that_the_engine_lacks_is_passed_over(ordinary, version, denied):
    with cf.open("software", deny_mechanisms=denied) as engine:
        key = engine.import_key(rsa_key())
        handshake(ordinary("client", version=version), new_context("server", key))
        handshake(new_context("client", key), ordinary("server", version=version))


def test_a_key_that_cannot_sign_is_refused(software):
    with cf.open("software", deny_mechanisms=["sign"]) as engine:
        key = engine.generate_key(P256)
        with pytest.raises(cf.Unsupported, match=r"cannot sign for TLS: .*deny"):
            new_context("server", key)
    with pytest.raises(cf.Unsupported, match=r"cannot sign for TLS: .*usage"):
        new_context("server", software.generate_key(P256, usage={"exchange"}))


@pytest.mark.filterwarnings("ignore:DSA is deprecated")
def test_a_kind_of_key_that_tls_has_dropped_is_refused(software):
    with pytest.raises(cf.Unsupported, match="DSA"):
        new_context("server", software.generate_key(cf.DSA(1024)))


# Failures


@both_versions
@pytest.mark.parametrize("side", ["client", "server"])
def test_a_failed_signature_fails_that_handshake_only(key, ordinary, caplog, side, version):
    contexts = {name: ordinary(name, version=version) for name in ("client", "server")}
    contexts[side] = new_context(side, key)
    failure = cf.EngineUnavailable("the token is away")
    with mock.patch.object(cf.PrivateKey, "sign", side_effect=failure), pytest.raises(ssl.SSLError):
        handshake(**contexts)
    [record] = caplog.records
    assert (record.name, record.levelname) == ("cryptoframe.tls", "ERROR")
    assert "the token is away" in record.getMessage()
    handshake(**contexts)


def test_a_closed_engine_fails_new_handshakes_and_leaves_connections_open(token, ordinary, caplog):
    key = token.generate_key(P256)
    chain, client, server = chain_of(key), ordinary("client"), new_context("server", key)
    established = handshake(client, server)
    token.close()
    with pytest.raises(ssl.SSLError):
        handshake(client, server)
    assert "closed" in caplog.text
    established.handshake()
    with pytest.raises(cf.Closed):
        cf.load_cert_chain(server, key, chain)


def test_a_destroyed_key_signs_no_more(key, ordinary, caplog):
    server = new_context("server", key)
    key.destroy()
    with pytest.raises(ssl.SSLError):
        handshake(ordinary("client"), server)
    assert "destroyed" in caplog.text


def test_a_refused_key_or_certificate_leaves_the_context_as_it_was(software, key, ordinary):
    server, other = new_context("server", key), software.generate_key(P256)
    weak = software.import_key(rsa.generate_private_key(65537, 1024))
    for bad_key, chain, words in [
        (other, chain_of(key), "another key"),
        (other, [ISSUER], "another key"),
        (other, [], "no certificate"),
        (weak, chain_of(weak), "too small"),
    ] * 10:
        with pytest.raises(cf.InvalidInput, match=words):
            cf.load_cert_chain(server, bad_key, chain)
    assert peer_name(handshake(ordinary("client"), server).client) == "leaf"


def test_arguments_of_the_wrong_type_never_reach_openssl(key):
    chain, context = chain_of(key), new_context("server")
    for arguments in [
        (None, key, chain),
        (mock.Mock(spec=ssl.SSLContext), key, chain),
        (weakref.proxy(context), key, chain),
        (context, key.public_key(), chain),
        (context, key.as_cryptography(), chain),
    ]:
        with pytest.raises(TypeError, match="must be"):
            cf.load_cert_chain(*arguments)


def test_a_subclass_is_refused_only_if_it_keeps_its_keys_elsewhere(key):
    class Plain(ssl.SSLContext):
        pass

    class Wrapper(ssl.SSLContext):
        def load_cert_chain(self, *arguments):
            self.inner.load_cert_chain(*arguments)

    cf.load_cert_chain(plain := Plain(ssl.PROTOCOL_TLS_SERVER), key, chain_of(key))
    assert peer_name(handshake(new_context("client"), plain).client) == "leaf"
    with pytest.raises(cf.Unsupported, match="Wrapper has its own load_cert_chain"):
        cf.load_cert_chain(Wrapper(ssl.PROTOCOL_TLS_SERVER), key, chain_of(key))
