"""OAUTHBEARER, against a broker that ends each session when its token expires."""

import json
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.publishing.settings import PublishSettings
from stream_bayes.store.outbox import Record
from tests.services import Broker, eventually, free_port
from tests.sources.kafka.reader import PATIENT, Reader, numbered

pytestmark = pytest.mark.slow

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
def guarded():
    port = free_port()
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "connections.max.reauth.ms": 3_600_000,
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
        ),
    }
    with Broker({"SASL_PLAINTEXT": port}, properties) as broker:
        yield broker, port


@pytest.fixture
def topic(guarded):
    broker, port = guarded
    topic = broker.topic()
    topic.guarded_url = f"kafka://127.0.0.1:{port}/{topic.name}"
    return topic


def test_one_token_serves_all_of_a_sources_connections(topic, reader, issuer, login):
    topic.send(numbered(0, 3))
    assert reader(topic.guarded_url, follow=True, kafka=PATIENT | login).to_the_end() == [0, 1, 2]
    assert issuer.issued == 1


def test_reading_outlives_its_tokens_a_long_batch_and_an_outage_of_their_endpoint(
    topic, reader, issuer, login, capfd
):
    def step():
        """As a worker takes it."""
        try:
            one.step()
        except UnavailableError as error:
            one.source.rewind()
            return str(error)
        return ""

    def read(number):
        topic.send(numbered(number, number + 1))
        eventually(lambda: not step() and number in one.numbers)

    issuer.life = 6
    one = reader(topic.guarded_url, follow=True, kafka=login)
    one.to_the_end()
    one.until(lambda: issuer.issued >= 3)
    read(0)
    time.sleep(issuer.life + 1)
    read(1)
    issuer.status = 503
    eventually(lambda: "the token endpoint answers 503" in step())
    issuer.status = 200
    read(2)
    assert one.numbers == [0, 1, 2]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("wrong", "status", "cause"),
    [
        ({"sasl_oauthbearer_client_secret": "wrong horse"}, 200, "refuses the login. Check sasl_o"),
        ({"sasl_oauthbearer_scope": "unknown"}, 200, "refuses the scope"),
        ({"sasl_oauthbearer_scope": "other"}, 200, "or the token's scope"),
        ({}, 404, "answers 404, with no token"),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(topic, issuer, login, wrong, status, cause):
    issuer.status = status
    with pytest.raises(SourceError, match=cause) as failure:
        Reader(topic.guarded_url, "confluent", kafka=login | wrong).to_the_end()
    assert "horse" not in str(failure.value)


def test_a_destination_logs_in_and_renews_its_token_too(topic, reader, issuer, login):
    def send(number):
        with suppress(DeliveryError):
            destination.send([Record("id", "", b'{"n": %d}' % number)])
            return True

    issuer.life, issuer.status = 4, 503
    with closing(PublishSettings(url=topic.guarded_url, kafka=login).open()) as destination:
        with pytest.raises(DeliveryError, match=r"^the token endpoint answers 503$"):
            destination.check()
        issuer.status = 200
        assert destination.check() == "its topic exists"
        eventually(lambda: send(0))
        time.sleep(issuer.life + 1)
        eventually(lambda: send(1))
    assert set(reader(topic.url).to_the_end()) == {0, 1}


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"sasl_oauthbearer_client_secret": ""}, "client_secret: missing"),
        ({"sasl_oauthbearer_token_endpoint_url": "horse.invalid"}, "url: write it as https"),
        ({"sasl_mechanism": "PLAIN"}, "needs sasl_mechanism OAUTHBEARER"),
        ({"sasl_plain_username": "ann"}, "needs sasl_mechanism PLAIN or SCRAM"),
        ({"security_protocol": "SSL"}, "needs security_protocol SASL_SSL"),
    ],
)
def test_a_wrong_setting_is_refused_before_connecting(login, wrong, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        Reader("kafka://broker.invalid/t", "kafka-python", kafka=login | wrong)
    assert "horse" not in str(refusal.value)
