"""What holds for the token endpoint, the registry and a webhook alike."""

import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_bayes.errors import UnavailableError
from stream_bayes.publishing.webhook import Webhook
from stream_bayes.sources.kafka.oauth import TokenProvider
from stream_bayes.sources.kafka.options import KafkaOptions
from stream_bayes.sources.registry import Registry
from stream_bayes.store.outbox import Record
from tests.services import require

BODY = json.dumps({"schema": '"string"', "access_token": "token"}).encode()


def ask_for_token(url, cafile=None):
    login = {"token_endpoint_url": url, "client_id": "ann", "client_secret": "horse"}
    options = KafkaOptions(
        security_protocol="SASL_SSL",
        sasl_mechanism="OAUTHBEARER",
        ssl_cafile=cafile,
        **{f"sasl_oauthbearer_{name}": value for name, value in login.items()},
    )
    assert TokenProvider("topic", options).current().value == "token"


def ask_registry(url, cafile=None):
    with closing(Registry(url, "visits", cafile)) as registry:
        assert registry.schema(1) is not None


def post_to_webhook(url):
    with closing(Webhook(url, None)) as webhook:
        assert webhook.send([Record("id", "", b'{"text": ""}')]) == {}


each_client = pytest.mark.parametrize("ask", [ask_for_token, ask_registry, post_to_webhook])


class Handler(BaseHTTPRequestHandler):
    """Sends `server.start`, and then `server.drip` until the client hangs up."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            self.wfile.write(self.server.start)
            for _ in range(200 if self.server.drip else 0):
                self.wfile.write(self.server.drip)
                time.sleep(0.05)
        except OSError:
            self.server.hung_up.set()

    def do_POST(self):
        self.do_GET()


@contextmanager
def serving(start=b"HTTP/1.0 200 OK\r\n\r\n" + BODY, drip=b"", keys=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.start, server.drip, server.hung_up = start, drip, threading.Event()
        server.url = f"{'https' if keys else 'http'}://127.0.0.1:{server.server_port}"
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keys / "server.crt", keys / "server.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """An authority without `keyUsage`, as `openssl req -x509` makes one, and a server's pair."""
    folder = tmp_path_factory.mktemp("keys")
    signed = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
    for name, more in {"ca": "", "server": f"{signed} -addext basicConstraints=CA:FALSE"}.items():
        request = f"""req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -nodes
            -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"""
        command = [require("openssl"), *request.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def secured(keys, monkeypatch):
    """A server under that authority. The default context is as strict as Python 3.13's."""
    create = ssl.create_default_context

    def strict(*given, **named):
        context = create(*given, **named)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    with serving(keys=keys) as server:
        yield server


def test_the_default_context_refuses_that_authority(secured, keys):
    context = ssl.create_default_context(cafile=keys / "ca.crt")
    with (
        pytest.raises(ssl.SSLCertVerificationError, match="key usage"),
        context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as connection,
    ):
        connection.connect(secured.server_address)


@each_client
def test_a_private_authority_is_trusted_once_it_is_named(secured, keys, monkeypatch, ask):
    with pytest.raises(UnavailableError, match="certificate"):
        ask(secured.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(keys / "ca.crt"))
    ask(secured.url)


@pytest.mark.parametrize("ask", [ask_for_token, ask_registry])
def test_the_brokers_authority_is_trusted_too(secured, keys, ask):
    ask(secured.url, str(keys / "ca.crt"))


@each_client
@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nslow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_an_answer_that_drips_is_given_up(monkeypatch, ask, start):
    for module in ("sources.kafka.oauth", "sources.registry", "publishing.webhook"):
        monkeypatch.setattr(f"stream_bayes.{module}._TIMEOUT_SECONDS", 0.5)
    with serving(start, drip=b"x") as server:
        with pytest.raises(UnavailableError, match="doesn't answer"):
            ask(server.url)
        assert server.hung_up.wait(5)
