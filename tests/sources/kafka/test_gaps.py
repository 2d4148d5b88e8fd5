from contextlib import closing
from uuid import UUID

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from stream_bayes.errors import SourceError, UnavailableError
from stream_bayes.sources.kafka.endpoint import TopicEndpoint
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.sources.source import GapError, OffsetRange
from tests.services import eventually
from tests.sources.kafka.reader import PATIENT, numbered

pytestmark = pytest.mark.slow


def accept(one):
    gaps = one.source.gaps(one.offset_ranges.copy)
    one.offset_ranges |= {
        gap.partition: OffsetRange(gap.next_offset, gap.next_offset, gap.source_id) for gap in gaps
    }
    return len(gaps)


def test_retention_that_passed_the_position_is_a_gap(broker, reader):
    topic = broker.topic(2)
    first = reader(topic.url)
    first.to_the_end()
    topic.send(numbered(0, 50), partition=1)
    topic.expire(1, before=20)
    second = reader(topic.url, like=first)
    with pytest.raises(GapError, match=f"offsets 0 to 19 of kafka:{topic.name}/1"):
        second.to_the_end()
    assert accept(second) == 1
    assert second.to_the_end() == list(range(20, 50))


def test_retention_that_overtakes_a_running_reader_is_a_gap(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 10))
    one = reader(topic.url)
    one.to_the_end()
    # More than is fetched ahead.
    topic.send([{"n": n, "padding": "x" * 2**20} for n in range(10, 70)], codec="none")
    topic.expire(0, before=69)
    with pytest.raises(GapError, match="to 68 of"):
        one.until(lambda: 69 in one.numbers)


def test_retention_that_stops_at_the_position_is_no_gap(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 50))
    first = reader(topic.url)
    first.to_the_end()
    topic.expire(0, before=50)
    second = reader(topic.url, like=first)
    assert second.to_the_end() == list(range(50))
    assert accept(second) == 0


def test_a_topic_re_created_under_a_running_reader_is_never_read_from_the_middle(broker, reader):
    topic = broker.topic(2)
    topic.send(numbered(0, 10))
    one = reader(topic.url)
    one.to_the_end()
    topic.delete()
    topic.create(1)
    topic.send(numbered(100, 150))

    def read_on():
        try:
            one.step()
        except UnavailableError:
            one.source.rewind()
        return len(one.numbers) > 10

    with pytest.raises(GapError, match="re-created"):
        eventually(read_on)
    assert accept(one) == 2
    one.until(lambda: len(one.numbers) >= 60)
    assert sorted(one.numbers) == [*range(10), *range(100, 150)]


def test_a_partition_that_ends_before_the_position_is_a_gap(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 10))
    one = reader(topic.url)
    one.offset_ranges[f"kafka:{topic.name}/0"] = OffsetRange(25, 25, "")
    with pytest.raises(GapError, match="read to offset 25, but now ends at 10"):
        one.to_the_end()


def test_a_client_never_makes_the_broker_create_a_topic(broker):
    endpoint = TopicEndpoint(
        SourceSettings(url=f"kafka://{broker.address}/never-made", kafka=PATIENT)
    )
    with closing(endpoint.connect(KafkaConsumer)) as consumer:
        consumer.assign([TopicPartition("never-made", 0)])
        consumer.poll(2_000)
    with broker.admin() as admin:
        assert "never-made" not in admin.list_topics()


@pytest.mark.parametrize("no_id", [None, UUID(int=0)])
def test_a_broker_without_topic_ids_is_refused(broker, reader, monkeypatch, no_id):
    topic, describe = broker.topic(), KafkaAdminClient.describe_topics
    monkeypatch.setattr(
        KafkaAdminClient,
        "describe_topics",
        lambda *args: [found | {"topic_id": no_id} for found in describe(*args)],
    )
    with pytest.raises(SourceError, match="gives topics no id") as refusal:
        reader(topic.url, follow=True).step()
    assert not isinstance(refusal.value, UnavailableError)
    topic.send(numbered(0, 3))
    assert reader(topic.url, kafka={"require_topic_id": False}).to_the_end() == [0, 1, 2]
