"""OAUTHBEARER, against a broker that ends each session when its token expires."""

import time
from contextlib import closing, suppress

import pytest

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.publishing.settings import PublishSettings
from stream_bayes.store.outbox import Record
from tests.services import Broker, eventually, free_port
from tests.sources.kafka.reader import PATIENT, Reader, numbered

pytestmark = pytest.mark.slow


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
        Reader(topic.guarded_url, kafka=login | wrong).to_the_end()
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
        Reader("kafka://broker.invalid/t", kafka=login | wrong)
    assert "horse" not in str(refusal.value)
