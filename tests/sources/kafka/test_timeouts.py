"""The longest timeouts that the settings allow, and a retry that must not go on in silence."""

import pytest

from stream_bayes.errors import UnavailableError
from stream_bayes.sources.kafka.fetching import OutOfRangeError
from tests.sources.kafka.reader import numbered

pytestmark = pytest.mark.slow


def test_the_longest_timeouts_read(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 3))
    kafka = {f"{name}_timeout_ms": 300_000 for name in ("request", "session", "bootstrap")}
    assert reader(topic.url, follow=True, kafka=kafka).to_the_end() == [0, 1, 2]


def test_an_offset_that_stays_out_of_range_with_no_gap_is_an_outage(broker, reader, monkeypatch):
    def refuse(*_):
        raise OutOfRangeError

    topic = broker.topic()
    topic.send(numbered(0, 3))
    one = reader(topic.url)
    with monkeypatch.context() as patch:
        patch.setattr(one.source, "_fetch", refuse)
        with pytest.raises(UnavailableError, match="refuse offsets"):
            one.to_the_end()
    assert one.to_the_end() == [0, 1, 2]
