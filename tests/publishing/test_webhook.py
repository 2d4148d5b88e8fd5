"""Signatures, failures and settings, against a real receiver."""

import socket
from contextlib import closing
from datetime import UTC, datetime

import pytest
import standardwebhooks

from stream_bayes.config import load_config
from stream_bayes.errors import ConfigError
from stream_bayes.publishing.messages import DeliveryError, Message
from stream_bayes.publishing.settings import PublishSettings
from tests.publishing.shop import EXPERIMENT, SECRET, configure, publish
from tests.services.receiver import PATH

pytestmark = pytest.mark.slow


def send(url, text="Größe: 支付 fell.", secret=None):
    fields = {"model": "paid", "group": {"provider": "<a>"}, "state": "low", "figures": {"n": 1}}
    message = Message(type="alarm", time=datetime.now(UTC), text=text, **fields)
    with closing(PublishSettings(url=url, secret=secret).open()) as webhook:
        webhook.send([message.record()])
    return message


@pytest.mark.parametrize("secret", [SECRET, SECRET.removeprefix("whsec_"), SECRET.rstrip("=")])
def test_the_reference_library_accepts_the_signature(receiver, secret):
    message = send(receiver.url, secret=secret)
    [(_, headers, body)] = receiver.attempts
    payload = standardwebhooks.Webhook(SECRET).verify(body, headers)
    assert list(payload) == ["id", "type", "time", "model", "group", "state", "text", "figures"]
    assert (headers["webhook-id"], payload["text"]) == (message.id, message.text)
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRET).verify(body.replace(b"low", b"ok"), headers)


def test_a_name_cannot_command_a_chat(receiver):
    send(receiver.url, "provider <!channel> fell.")
    [message] = receiver.messages
    assert (message["text"], message["group"]) == ("provider ‹!channel› fell.", {"provider": "<a>"})


@pytest.mark.parametrize(("status", "wait"), [(500, ""), (429, "7"), (404, "soon"), (307, "")])
def test_only_success_is_a_delivery(receiver, status, wait):
    receiver.status = status
    receiver.answer_headers = {"retry-after": wait, "location": receiver.url}
    with pytest.raises(DeliveryError, match=f"answers {status}") as failure:
        send(receiver.url)
    assert (failure.value.retry_after, len(receiver.attempts)) == (7 * (wait == "7"), 1)


def test_a_failure_names_its_cause_and_not_the_url(receiver):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        causes = {
            f"http://ann:T0PSECRET@127.0.0.1:{deaf.getsockname()[1]}{PATH}": "refuses",
            receiver.url.replace("http", "https"): "TLS fails|in time",
        }
        for url, cause in causes.items():
            with pytest.raises(DeliveryError, match=cause) as failure:
                send(url)
            assert not any(part in str(failure.value) for part in ("T0PSECRET", "127.0.0.1"))


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"url": "hooks.invalid/T0PSECRET"}, "url: write it as https"),
        ({"url": "https://hooks.invalid:T0PSECRET"}, "url: write it as https"),
        ({"url": "kafka://ann:T0PSECRET@host.invalid/topic"}, "url: write it as kafka"),
        ({"url": "kafka://host.invalid/topic", "secret": SECRET}, "secret: only webhooks"),
        ({"secret": "T0PSECRET with spaces"}, "secret: .* base64"),
        ({"secret": ""}, "secret: .* base64"),
        ({"on": ["alarms"]}, 'on: .* Did you mean "alarm"'),
        ({"on": []}, "on: it is empty"),
        ({"every": "often"}, "every: .* not a duration"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(tmp_path, monkeypatch, settings, fault):
    monkeypatch.setenv("LISTEN", "127.0.0.1:0")
    table = publish(**{"url": "https://hooks.invalid/T0PSECRET", **settings})
    with pytest.raises(ConfigError, match=f"shop.toml: publish.oncall.{fault}") as failure:
        load_config(tmp_path / configure(tmp_path, EXPERIMENT, table)).open_destination("oncall")
    assert "T0PSECRET" not in str(failure.value)


def test_a_topic_borrows_the_login_of_a_source_on_its_own_brokers_only(tmp_path, monkeypatch):
    monkeypatch.setenv("LISTEN", "127.0.0.1:0")
    parts = [
        'kafka = { security_protocol = "SSL" }',
        EXPERIMENT,
        publish("kafka://b.invalid,a.invalid/out", "same"),
        publish("kafka://c.invalid/out", "other"),
    ]
    path = tmp_path / configure(tmp_path, *parts, source="kafka://a.invalid,b.invalid/in")
    found = {name: one.kafka for name, one in load_config(path).publish.items()}
    assert found == {"same": {"security_protocol": "SSL"}, "other": {}}
