"""A device's wrong clock is corrected by the time at which it says that it sent a batch."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from stream_bayes import Experiment, Updater
from stream_bayes.server.events import SdkBody

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def stored(body, arrival=NOW, in_url=None):
    now = round(arrival.timestamp() * 10**6)
    records, ids = SdkBody.parse(json.dumps(body).encode()).records(now, in_url)
    return json.loads(records[0]), ids


def sent_by(sdk, clock):
    """An event that happened ten seconds before it was sent, and what the URL says."""
    time, sent = (clock - timedelta(seconds=10)).isoformat(), clock.isoformat()
    event = {"event": "saw", "userId": "ada", "arm": "a", "messageId": "m1"}
    return {
        "segment": ({"batch": [event | {"timestamp": time}], "sentAt": sent}, None),
        "segment's browser": (event | {"timestamp": time, "sentAt": sent}, None),
        "rudderstack": (event | {"originalTimestamp": time, "sentAt": sent}, None),
        "posthog": ({"batch": [event | {"timestamp": time}], "sent_at": sent}, None),
        "posthog's browser": ([event | {"timestamp": time}], f"{clock.timestamp() * 1000:.0f}"),
    }[sdk]


@pytest.mark.parametrize("minutes", [5, -120])
@pytest.mark.parametrize(
    "sdk", ["segment", "segment's browser", "rudderstack", "posthog", "posthog's browser"]
)
def test_an_order_from_a_server_converts(sdk, minutes):
    clock = NOW + timedelta(minutes=minutes)
    body, in_url = sent_by(sdk, clock)
    event, _ = stored(body, NOW + timedelta(seconds=4), in_url)
    assert datetime.fromisoformat(event["timestamp"]) == NOW - timedelta(seconds=10)
    assert datetime.fromisoformat(event["originalTimestamp"]) == clock - timedelta(seconds=10)
    model = Experiment(unit="userId", variant="arm", control="a", goal="event=bought", within="1h")
    with Updater({"m": model}, time="timestamp") as updater:
        updater.update([event, {"event": "bought", "userId": "ada", "timestamp": NOW.isoformat()}])
        assert updater.report()["m"].rows[0].successes == 1


def test_time_on_the_way_is_no_error_and_a_retry_is_the_same_message():
    body, _ = sent_by("segment", NOW)
    event, ids = stored(body, NOW + timedelta(seconds=59))
    assert event == body["batch"][0]
    assert stored(body, NOW + timedelta(minutes=9))[1] == ids


@pytest.mark.parametrize("sent", ["soon", 5, None, [], "2026-03-01T09:00:00", "0001-01-01T00:00Z"])
def test_a_time_of_sending_that_says_nothing_changes_nothing(sent):
    event = {"event": "saw", "timestamp": "9999-01-01T00:00:00Z"}
    assert stored({"batch": [event], "sentAt": sent})[0] == event
