"""TLS, logins and wrong settings, against a broker that has a listener of each kind."""

import threading
from contextlib import closing, suppress

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.publishing.settings import PublishSettings
from stream_bayes.sources.source import OffsetRange
from stream_bayes.store.outbox import Record
from tests.services import Broker, eventually, free_port
from tests.sources.kafka.reader import PASSWORD, PATIENT, Reader, numbered

pytestmark = pytest.mark.slow

WRONG = "wrong-horse-battery"
HASTY = {"bootstrap_timeout_ms": 1_000}
LOGIN = {"sasl_plain_username": "ann", "sasl_plain_password": PASSWORD}


@pytest.fixture(scope="module")
def guarded(keys):
    """A topic of ten events, with its URL on each listener."""
    ports = {name: free_port() for name in ("SSL", "SASL_SSL", "SASL_PLAINTEXT", "MISADVERTISED")}
    security = "org.apache.kafka.common.security"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "client.crt",
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:ANONYMOUS",
    }
    for listener in ("sasl_ssl", "sasl_plaintext"):
        jaas = f"listener.name.{listener}.{{}}.sasl.jaas.config".format
        properties[jaas("plain")] = (
            f'{security}.plain.PlainLoginModule required user_ann="{PASSWORD}";'
        )
        for mechanism in ("scram-sha-256", "scram-sha-512"):
            properties[jaas(mechanism)] = f"{security}.scram.ScramLoginModule required;"
    with Broker(ports, properties, advertised={"MISADVERTISED": free_port()}) as broker:
        with broker.admin() as admin:
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
                user = UserScramCredentialUpsertion("ann", mechanism, PASSWORD.encode())
                admin.alter_user_scram_credentials([user])
        topic = broker.topic(name="orders")
        topic.send(numbered(0, 10))
        topic.urls = {name: f"kafka://127.0.0.1:{port}/orders" for name, port in ports.items()}
        yield topic


def failure_of(one):
    with pytest.raises(SourceError) as failure:
        one.to_the_end()
    message = str(failure.value)
    assert "\n" not in message
    assert "horse" not in message
    return message


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_each_mechanism_logs_in_over_tls(guarded, keys, reader, mechanism):
    tls = {"security_protocol": "SASL_SSL", "ssl_cafile": str(keys / "broker.crt")}
    kafka = {**PATIENT, **LOGIN, **tls, "sasl_mechanism": mechanism}
    one = reader(guarded.urls["SASL_SSL"], follow=mechanism == "PLAIN", kafka=kafka)
    assert one.to_the_end() == list(range(10))


def test_a_writer_that_may_not_read_the_topics_config_learns_what_it_refuses(guarded):
    broker = guarded.broker
    topic = broker.topic(configs={"cleanup.policy": "compact", "max.message.bytes": "20000"})
    place = ResourcePattern(ResourceType.TOPIC, topic.name)
    with broker.admin() as admin:
        admin.create_acls(
            [ACL("User:ann", "*", ACLOperation.WRITE, ACLPermissionType.ALLOW, place)]
        )
    url = guarded.urls["SASL_PLAINTEXT"].replace("orders", topic.name)
    kafka = {**PATIENT, **LOGIN, "security_protocol": "SASL_PLAINTEXT"}
    small = [Record(str(n), "key", b"x" * 300) for n in range(500)]
    keyless, large = Record("keyless", "", b"x"), Record("large", "key", b"x" * 20_000)
    with closing(PublishSettings(url=url, kafka=kafka).open()) as destination:
        eventually(lambda: passes(destination.check, [keyless]))
        assert list(destination.send([keyless, *small, large, *small])) == [keyless, large]
    assert topic.ends() == {0: 1_000}


def passes(check, examples):
    with suppress(UnavailableError):  # Until the broker has the new right.
        return check(examples)


def test_a_client_certificate_with_a_locked_key_logs_in(guarded, keys, reader):
    files = {"ssl_cafile": "broker.crt", "ssl_certfile": "client.crt", "ssl_keyfile": "client.key"}
    kafka = {"security_protocol": "SSL", **{key: str(keys / name) for key, name in files.items()}}
    with pytest.raises(ConfigError, match="ssl_password"):
        reader(guarded.urls["SSL"], kafka=kafka)
    one = reader(guarded.urls["SSL"], kafka={**PATIENT, **kafka, "ssl_password": PASSWORD})
    assert one.to_the_end() == list(range(10))


@pytest.mark.parametrize(
    ("listener", "kafka", "cause"),
    [
        ("SASL_PLAINTEXT", {"sasl_plain_password": WRONG}, "sasl_plain_password"),
        (
            "SASL_PLAINTEXT",
            {"sasl_plain_password": WRONG, "sasl_mechanism": "SCRAM-SHA-256"},
            "sasl_plain_password",
        ),
        ("SASL_PLAINTEXT", {"sasl_mechanism": "SCRAM-SHA-512"}, "sasl_mechanism"),
        ("SASL_SSL", {**PATIENT, "security_protocol": "SASL_SSL"}, "certificate verify failed"),
    ],
)
def test_a_refused_connection_names_its_cause(guarded, capfd, listener, kafka, cause):
    kafka = {**LOGIN, "security_protocol": "SASL_PLAINTEXT", **kafka}
    assert cause in failure_of(Reader(guarded.urls[listener], kafka=kafka))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("listener", ["SASL_PLAINTEXT", "SSL"])
def test_a_guarded_port_reached_in_plain_text_points_to_the_protocol(guarded, listener):
    assert "security_protocol" in failure_of(Reader(guarded.urls[listener], kafka=HASTY))


def test_a_user_without_the_right_to_read_is_told_so(guarded, reader):
    topic = guarded.broker.topic()
    topic.send(numbered(0, 1))
    resource = ResourcePattern(ResourceType.TOPIC, topic.name)
    with guarded.broker.admin() as admin:
        admin.create_acls(
            [ACL("User:ann", "*", ACLOperation.DESCRIBE, ACLPermissionType.ALLOW, resource)]
        )
    guarded.broker.topic()  # The broker applies changes in order.
    url = guarded.urls["SASL_PLAINTEXT"].replace("orders", topic.name)
    one = reader(url, kafka={**PATIENT, **LOGIN, "security_protocol": "SASL_PLAINTEXT"})
    assert "may not read the topic" in failure_of(one)


def test_a_broker_that_advertises_an_address_out_of_reach_is_named_as_such(guarded):
    one = Reader(guarded.urls["MISADVERTISED"], kafka={"bootstrap_timeout_ms": 3_000})
    assert "advertised.listeners" in failure_of(one)


def test_a_misspelt_topic_gets_the_nearest_and_is_not_created(guarded, reader):
    assert 'Did you mean "orders"?' in failure_of(reader(f"{guarded.url}z", follow=True))
    with guarded.broker.admin() as admin:
        assert "ordersz" not in admin.list_topics()


def test_a_wrong_address_fails_unless_the_store_knows_the_topic_and_leaves_no_thread(reader):
    url, threads = f"kafka://127.0.0.1:{free_port()}/orders", set(threading.enumerate())
    assert "no broker answers" in failure_of(reader(url, follow=True, kafka=HASTY))
    one = reader(url, follow=True, kafka=HASTY)
    one.offset_ranges["kafka:orders/0"] = OffsetRange(5, 5, "")
    with pytest.raises(UnavailableError, match="no broker answers"):
        one.step()
    eventually(lambda: set(threading.enumerate()) <= threads)


@pytest.mark.parametrize(
    ("url", "kafka", "message"),
    [
        ("kafka://127.0.0.1:9092", {}, "kafka://host:port/topic"),
        ("kafka://127.0.0.1:99999/t", {}, "kafka://host:port/topic"),
        ("kafka://127.0.0.1/a b", {}, "kafka://host:port/topic"),
        (f"kafka://ann:{PASSWORD}@127.0.0.1/t", {}, "`kafka` table"),
        ("kafka://127.0.0.1/t", {"sasl.password": PASSWORD}, 'as "sasl_plain_password"'),
        ("kafka://127.0.0.1/t", {"ssl_ca_file": "ca.pem"}, 'Did you mean "ssl_cafile"'),
        ("kafka://127.0.0.1/t", {"isolation_level": "read_uncommitted"}, "unknown key"),
        ("kafka://127.0.0.1/t", {"security_protocol": "TLS"}, "kafka.security_protocol"),
        ("kafka://127.0.0.1/t", {"security_protocol": "SASL_SSL"}, "username: missing"),
        ("kafka://127.0.0.1/t", LOGIN, "needs security_protocol"),
        ("kafka://127.0.0.1/t", {"security_protocol": "SSL", "ssl_cafile": "no.pem"}, "no.pem"),
        ("kafka://127.0.0.1/t", {"session_timeout_ms": "soon"}, "kafka.session_timeout_ms"),
    ],
)
def test_a_wrong_setting_is_refused_before_connecting(url, kafka, message):
    with pytest.raises(ConfigError) as refusal:
        Reader(url, kafka=kafka)
    assert message in str(refusal.value)
    assert PASSWORD not in str(refusal.value)
