"""Mutual TLS from unmodified libraries, with the `openssl` command at the other end."""

import asyncio
import re
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import aiohttp.web
import httpx
import pytest
import requests
import uvicorn

import cryptoframe as cf
from support.programs import run
from support.tls import HOST, ISSUER, TLS_1_2, TLS_1_3, new_context, pem, signatures
from support.tokens import pkcs11_tool, wait_until

PEER = "-cert", "peer.pem", "-cert_chain", "issuer.pem", "-CAfile", "root.pem"
OPTIONS = {TLS_1_2: "-tls1_2", TLS_1_3: "-tls1_3"}


def get_with_httpx(url, context):
    with httpx.Client(verify=context, trust_env=False) as client:
        return client.get(url).text


def get_with_requests(url, context, proxies=None):
    """Use the guide's own adapter."""
    guide = (Path(__file__).parents[3] / "docs/guide/tls.md").read_text()
    names = {"requests": requests}
    exec(re.search(r"class ContextAdapter.*?\n\n\n", guide, re.DOTALL)[0], names)
    with requests.Session() as session:
        session.trust_env = False
        session.mount("https://", names["ContextAdapter"](context))
        return session.get(url, proxies=proxies).text


def get_with_aiohttp(url, context):
    async def get():
        async with aiohttp.ClientSession() as session, session.get(url, ssl=context) as response:
            return await response.text()

    return asyncio.run(get())


@contextmanager
def uvicorn_server(context):
    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"hello"})

    options = {"lifespan": "off", "log_config": None, "ssl_context_factory": lambda *_: context}
    server = uvicorn.Server(uvicorn.Config(application, host=HOST, port=0, **options))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield server.servers[0].sockets[0].getsockname()[1]
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def s_server(files, version):
    """Yields the URL of a page on which it describes the connection."""
    command = "openssl", "s_server", "-www", "-accept", f"{HOST}:0", OPTIONS[version], *PEER
    command += "-Verify", "2", "-verify_return_error"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=files, text=True, **pipes) as process:
        try:
            ready = next(line for line in process.stdout if line.startswith("ACCEPT"))
            yield f"https://{ready.split()[1]}/"
        finally:
            process.kill()


def s_client(files, port, version, *options):
    command = "openssl", "s_client", "-connect", f"{HOST}:{port}", "-ign_eof", OPTIONS[version]
    request = "GET / HTTP/1.0\r\n\r\n"
    return run(*command, *PEER, "-verify_return_error", *options, cwd=files, input=request).stdout


@pytest.fixture
def files(files):
    (files / "issuer.pem").write_bytes(pem(ISSUER))
    return files


@pytest.fixture(
    params=[
        ("softhsm", "rsa:2048", "RSA-PSS|rsa_pss_rsae"),
        ("softhsm", "EC:prime256v1", "ECDSA"),
        ("softhsm", "EC:edwards25519", "Ed25519"),
        ("tpm", "rsa:2048", "RSA"),
        ("tpm", "EC:prime256v1", "ECDSA"),
    ],
    ids=lambda param: f"{param[0]}-{param[1]}",
)
def stored(request):
    """A key on a token, the versions that it can do, and what OpenSSL calls its signatures."""
    name, key_type, scheme = request.param
    token = request.getfixturevalue(name)
    pkcs11_tool(token, "--keypairgen", "--key-type", key_type, "--label", "tls", "--id", "01")
    with cf.open(token.spec) as engine:
        key = engine.find_key(label="tls")
        tls_1_3 = key.spec != cf.RSA(2048) or engine.supports(key.spec, cf.PSS())
        yield key, [TLS_1_2, TLS_1_3][: 1 + tls_1_3], f"(?i)Peer signature type: ({scheme})"


def test_clients_authenticate_to_s_server(stored, files):
    key, versions, scheme = stored
    for version in versions:
        with s_server(files, version) as url:
            for get in get_with_httpx, get_with_requests, get_with_aiohttp:
                before = signatures(key.engine)
                page = get(url, new_context("client", key, name="client", version=version))
                assert signatures(key.engine) == before + 1
                assert re.search(r"Subject: CN ?= ?client", page)
                assert re.search(scheme, page)


class Tunnel(socketserver.BaseRequestHandler):
    """A proxy that answers CONNECT."""

    def handle(self):
        port = int(self.request.recv(4096).split()[1].rpartition(b":")[2])
        with socket.create_connection((HOST, port)) as target:
            self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            self.server.used = True
            other = {target: self.request, self.request: target}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


def test_requests_keeps_the_certificate_behind_a_proxy(software, files):
    context = new_context("client", software.generate_key(cf.EC("P-256")), name="client")
    with s_server(files, TLS_1_3) as url, socketserver.TCPServer((HOST, 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        proxies = {"https": f"http://{HOST}:{proxy.server_address[1]}"}
        assert re.search(r"Subject: CN ?= ?client", get_with_requests(url, context, proxies))
        assert proxy.used


def test_uvicorn_authenticates_to_s_client(stored, files):
    key, versions, scheme = stored
    for version in versions:
        with uvicorn_server(new_context("server", key, name="server", version=version)) as port:
            before = signatures(key.engine)
            output = s_client(files, port, version)
            assert signatures(key.engine) == before + 1
        assert re.search(r"subject=CN ?= ?server", output)
        assert re.search(scheme, output)
        assert "hello" in output


@pytest.mark.parametrize("scheme", ["RSA+SHA256", "RSA+SHA512", "RSA-PSS+SHA384"])
def test_a_peer_that_takes_one_scheme_gets_it(software, files, scheme):
    with uvicorn_server(new_context("server", software.generate_key(cf.RSA(2048)))) as port:
        options = "-sigalgs", scheme, "-client_sigalgs", "ECDSA+SHA256"
        assert "hello" in s_client(files, port, TLS_1_2, *options)
