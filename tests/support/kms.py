"""MiniStack, an emulator of AWS KMS, on loopback, and a proxy that makes it misbehave."""

import http.client
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support.vault import free_ports

REGION = "eu-north-1"
SECRETS = {
    "AWS_ACCESS_KEY_ID": "AKIADUMMYDUMMYDUMMY1",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_SESSION_TOKEN": "dummy-session-token",
}


def variables(endpoint):
    """Return the environment in which boto3 uses this server, and looks for nothing else."""
    return SECRETS | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
    }


def post(port, path, body=b"", headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@contextmanager
def running_ministack(folder):
    """Yield its port. By default it would listen on every interface and talk to Docker."""
    [port] = free_ports(1)
    environment = {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "SERVICES": "kms",
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "DOCKER_HOST": f"unix://{folder}/missing.sock",
        "AWS_EC2_METADATA_DISABLED": "true",
        "LOG_LEVEL": "WARNING",
        "HOME": str(folder),
        "TMPDIR": str(folder),
    }
    program, log = Path(sys.executable).with_name("ministack"), folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(program, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            while not _answers(port):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def _answers(port):
    try:
        return post(port, "/_ministack/reset")[0] == 200
    except ConnectionError:
        return False


def error(code, message="", status=400):
    return status, {"__type": code, "message": message}


class Proxy(ThreadingHTTPServer):
    """Records each request, and passes it on unless `rules` has a function for its action.

    A rule takes the request and a function that passes it on. Both return a status and a body.
    """

    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.rules, self.requests = target, {}, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def fail(self, action, *problem, times=sys.maxsize, **options):
        """Answer the action's next requests with an error."""
        left = iter(range(times, 0, -1))
        self.rules[action] = lambda _, on: error(*problem, **options) if next(left, 0) else on()

    def actions(self):
        """Return the actions that were asked for since the last call."""
        requests, self.requests = self.requests, []
        return [action for action, _ in requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        action, request = self.headers["X-Amz-Target"].partition(".")[2], json.loads(raw)
        self.server.requests.append((action, request))

        def pass_on():
            status, body = post(self.server.target, "/", raw, dict(self.headers))
            return status, json.loads(body or "{}")

        rule = self.server.rules.get(action)
        status, answer = rule(request, pass_on) if rule else pass_on()
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
