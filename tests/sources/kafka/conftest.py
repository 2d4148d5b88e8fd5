import json
import subprocess
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl
from uuid import uuid4

import pytest

from tests.services import require
from tests.sources.kafka.reader import PASSWORD, Reader

SECRET, FORM_ENCODED = "right horse:+battery", b"ann:right+horse%3A%2Bbattery"


class TokenEndpoint(BaseHTTPRequestHandler):
    """Gives unsigned JWTs, whose times and scope the broker checks."""

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        status, answer = self._answer(form)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def _answer(self, form):
        if self.server.status != 200 or form["grant_type"] != "client_credentials":
            return self.server.status, "no"
        if self.headers["authorization"] != f"Basic {b64encode(FORM_ENCODED).decode()}":
            return 401, {"error": "invalid_client", "error_description": "horse"}
        if form["scope"] == "unknown":
            return 400, {"error": "invalid_scope"}
        self.server.issued += 1
        claims = {"sub": "ann", "scope": form["scope"], "exp": time.time() + self.server.life}
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
        token = "".join(f"{urlsafe_b64encode(part).decode().rstrip('=')}." for part in parts)
        return 200, {"access_token": token, "expires_in": str(self.server.life)}

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer():
    with ThreadingHTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        server.status, server.life, server.issued = 200, 600, 0
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def login(issuer):
    return {
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "OAUTHBEARER",
        "sasl_oauthbearer_token_endpoint_url": f"http://127.0.0.1:{issuer.server_port}/horse",
        "sasl_oauthbearer_client_id": "ann",
        "sasl_oauthbearer_client_secret": SECRET,
        "sasl_oauthbearer_scope": "kafka",
        "sasl_oauthbearer_extensions": {"logicalCluster": "one"},
    }


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates: the broker's and a client's."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("broker", "client"):
        request = f"""req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2
            -subj /CN={name} -addext subjectAltName=IP:127.0.0.1
            -keyout {name}.key -out {name}.crt"""
        lock = ["-passout", f"pass:{PASSWORD}"] if name == "client" else ["-nodes"]
        command = [require("openssl"), *request.split(), *lock]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    pair = [(folder / f"broker.{part}").read_text() for part in ("key", "crt")]
    (folder / "broker.pem").write_text("".join(pair))
    return folder


@pytest.fixture
def reader():
    """Opens readers of one store, and closes them after the test."""
    opened, defaults = [], {"store_id": uuid4().hex}

    def open_reader(url, **options):
        opened.append(Reader(url, **defaults | options))
        return opened[-1]

    open_reader.store_id = defaults["store_id"]
    yield open_reader
    for each in opened:
        each.source.close()
