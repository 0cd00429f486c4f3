"""Real Vault servers on loopback, with TLS."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import requests

from support import conda
from support.programs import openssl

MAX_STRING_LENGTH = 1 << 22


def free_ports(count):
    with ExitStack() as sockets:
        bound = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in bound]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError(f"Vault was not ready in {seconds} s")


class Node:
    def __init__(self, cluster, port, cluster_port):
        self.cluster, self.port, self.cluster_port = cluster, port, cluster_port
        self.address = f"https://127.0.0.1:{port}"
        self.process = None

    def start(self):
        cluster, storage = self.cluster, {"inmem": {}}
        if len(cluster.nodes) > 1:
            (data := cluster.folder / str(self.port)).mkdir(exist_ok=True)
            first = {"leader_api_addr": cluster.address, "leader_ca_cert_file": cluster.ca_cert}
            joining = {} if self is cluster.nodes[0] else {"retry_join": [first]}
            # The multiplier is the one that Vault's documentation advises for production.
            storage = {"raft": {"path": str(data), "performance_multiplier": 1, **joining}}
        listener = {
            "address": f"127.0.0.1:{self.port}",
            "cluster_address": f"127.0.0.1:{self.cluster_port}",
            "tls_cert_file": cluster.ca_cert,
            "tls_key_file": str(cluster.folder / "tls.key"),
            "max_json_string_value_length": MAX_STRING_LENGTH,
        }
        listeners = [{"tcp": listener}]
        if len(cluster.nodes) == 1:
            port, cluster_port = cluster.client_certificate_ports
            mutual = {
                "address": f"127.0.0.1:{port}",
                "cluster_address": f"127.0.0.1:{cluster_port}",
                "tls_require_and_verify_client_cert": True,
                "tls_client_ca_file": cluster.ca_cert,
            }
            listeners += [{"tcp": listener | mutual}, {"unix": {"address": cluster.socket}}]
        settings = {
            "storage": storage,
            "listener": listeners,
            "api_addr": self.address,
            "cluster_addr": f"https://127.0.0.1:{self.cluster_port}",
            "disable_mlock": True,
        }
        (file := cluster.folder / f"{self.port}.json").write_text(json.dumps(settings))
        program = conda.prefix("vault=2.0.1") / "bin" / "vault"
        with file.with_suffix(".log").open("a") as log:
            self.process = subprocess.Popen(
                [program, "server", f"-config={file}"],
                stdout=log,
                stderr=log,
                env={"PATH": os.defpath, "HOME": str(cluster.folder)},
            )
        wait_for(lambda: self.call("GET", "sys/seal-status"))

    def unseal(self):
        wait_for(lambda: not self.call("PUT", "sys/unseal", key=self.cluster.unseal_key)["sealed"])
        wait_for(lambda: self.call("GET", "sys/mounts"))

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def call(self, method, path, /, **body):
        """Make a request with the root token, and return the answer's JSON."""
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(
                method,
                f"{self.address}/v1/{path}",
                json=body or None,
                headers={"X-Vault-Token": self.cluster.token},
                verify=self.cluster.ca_cert,
                timeout=60,
            )
        response.raise_for_status()
        return response.json() if response.content else {}


class Cluster:
    def __init__(self, folder, size):
        self.folder, self.ca_cert, self.token = folder, str(folder / "tls.pem"), ""
        ports = free_ports(2 * size + 2)
        self.client_certificate_ports, self.socket = ports[-2:], str(folder / "socket")
        self.nodes = [Node(self, *ports[2 * n : 2 * n + 2]) for n in range(size)]
        self.address, self.call = self.nodes[0].address, self.nodes[0].call

    def start(self):
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
        name = "-subj", "/CN=vault", "-addext", "subjectAltName=IP:127.0.0.1,DNS:vault.invalid"
        files = "-keyout", self.folder / "tls.key", "-out", self.ca_cert
        openssl("req", "-x509", *key, *name, *files)
        for node in self.nodes:
            node.start()
            if not self.token:
                secrets = node.call("PUT", "sys/init", secret_shares=1, secret_threshold=1)
                self.unseal_key, self.token = secrets["keys"][0], secrets["root_token"]
            node.unseal()

    def mount(self):
        """Mount a new Transit engine, and return its path."""
        self.call(
            "POST", f"sys/mounts/{(path := f'transit-{os.urandom(4).hex()}')}", type="transit"
        )
        return path

    def new_token(self, policy):
        """Return a token with just this policy, which maps paths to capabilities."""
        name = os.urandom(4).hex()
        paths = {path: {"capabilities": each.split()} for path, each in policy.items()}
        self.call("PUT", f"sys/policies/acl/{name}", policy=json.dumps({"path": paths}))
        created = self.call("POST", "auth/token/create", policies=[name], no_default_policy=True)
        return created["auth"]["client_token"]


@contextmanager
def running_vault(folder, size=1):
    cluster = Cluster(folder, size)
    try:
        cluster.start()
        yield cluster
    finally:
        for node in cluster.nodes:
            node.kill()
