import pytest

from stream_bayes.errors import SourceError
from stream_bayes.sources.kafka import fetching
from stream_bayes.sources.source import BEGINNING, OffsetRange
from tests.services import eventually
from tests.sources.kafka.reader import numbered

pytestmark = pytest.mark.slow


def test_every_partition_is_read_to_its_end_in_every_codec(broker, reader):
    topic = broker.topic(3)
    for n, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        topic.send(numbered(n * 600, (n + 1) * 600), codec=codec)
    one = reader(topic.url)
    assert one.to_the_end() == list(range(3000))
    assert {name: offset_range.min for name, offset_range in one.offset_ranges.items()} == {
        f"kafka:{topic.name}/{partition}": 1000 for partition in range(3)
    }
    one.source.close()
    assert (one.source.lag, one.source.progress, one.source.caught_up) == (0, 1, True)


def test_an_empty_topic_ends_at_once_and_each_partition_gets_a_position(broker, reader):
    one = reader(broker.topic(2).url)
    assert one.to_the_end() == []
    assert [offset_range.min for offset_range in one.offset_ranges.values()] == [0, 0]


def test_reading_resumes_in_the_middle_of_a_compressed_batch(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 500), codec="zstd", **{"linger.ms": 5000})
    one = reader(topic.url)
    one.offset_ranges[f"kafka:{topic.name}/0"] = OffsetRange(123, 123, "")
    assert one.to_the_end() == list(range(123, 500))


def test_aborted_records_are_left_out_and_markers_are_passed(broker, reader):
    topic = broker.topic()
    topic.send_transaction(numbered(0, 10), commit=True)
    topic.send_transaction(numbered(10, 20), commit=False)
    topic.send(numbered(20, 30))
    topic.send_transaction(numbered(30, 40), commit=False)
    one = reader(topic.url, follow=True)
    one.until(lambda: one.batches and one.batches[-1].end == 43)
    assert one.numbers == [*range(10), *range(20, 30)]
    assert one.source.lag == 0


def test_an_open_transaction_holds_back_what_follows_it_but_not_the_end(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 5))
    producer = topic.begin_transaction(numbered(5, 10))
    topic.send(numbered(10, 15))
    one = reader(topic.url)
    assert one.to_the_end() == list(range(5))
    producer.commit_transaction(60)
    one.until(lambda: len(one.numbers) >= 15)
    assert one.numbers == list(range(15))


@pytest.mark.parametrize("version", [4, 8, 11])
def test_older_versions_of_the_protocol_read_the_same(broker, reader, monkeypatch, version):
    monkeypatch.setitem(fetching._VERSIONS, "max_version", version)
    topic = broker.topic()
    topic.send_transaction(numbered(0, 10), commit=False)
    topic.send(numbered(10, 20))
    one = reader(topic.url, kafka={"client_rack": "a", "fetch_max_bytes": 1_000})
    one.until(lambda: len(one.numbers) >= 10)
    assert one.numbers == list(range(10, 20))


def test_a_batch_damaged_on_the_brokers_disk_is_named_after_those_before_it(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 10))
    first_bytes = broker.segment_of(topic).stat().st_size
    topic.send(numbered(10, 20))
    topic.send(numbered(20, 30))
    with broker.segment_of(topic).open("r+b") as segment:
        segment.seek(first_bytes + 70)
        segment.write(b"\x7f")
    one = reader(topic.url)
    with pytest.raises(
        SourceError, match="partition 0 has a corrupt batch at offset 10: its checksum"
    ):
        one.to_the_end()
    assert one.numbers == list(range(10))
    topic.delete()


def test_an_answer_without_one_whole_batch_is_not_asked_for_for_ever(broker, reader, monkeypatch):
    whole = fetching.RecordBatches
    monkeypatch.setattr(fetching, "RecordBatches", lambda data, *rest: whole(data[:70], *rest))
    topic = broker.topic()
    topic.send(numbered(0, 10))
    with pytest.raises(SourceError, match="at offset 0: it is cut short"):
        reader(topic.url).to_the_end()


@pytest.mark.parametrize("most", [7, 45, 90])
def test_a_fetch_that_is_too_long_for_one_batch_loses_nothing(broker, reader, monkeypatch, most):
    monkeypatch.setattr(fetching, "MOST_RECORDS", most)
    topic = broker.topic()
    topic.send(numbered(0, 100), **{"batch.num.messages": 10})
    one = reader(topic.url)
    assert one.to_the_end() == list(range(100))
    assert max(len(batch.records.offsets) for batch in one.batches) <= most


def test_a_partition_with_a_long_backlog_starves_no_other(broker, reader):
    topic = broker.topic(3)
    topic.send(numbered(0, 3_000), codec="none", **{"batch.num.messages": 50})
    one = reader(topic.url, kafka={"fetch_max_bytes": 1_000})
    one.until(lambda: len(one.batches) >= 6)
    assert len({batch.partition for batch in one.batches}) == 3


def test_a_rewind_reads_again_from_the_committed_offsets(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 100))
    one = reader(topic.url)
    one.to_the_end()
    ((name, offset_range),) = one.offset_ranges.items()
    one.offset_ranges[name] = offset_range._replace(min=90)
    one.source.rewind()
    assert not one.source.caught_up
    assert one.to_the_end() == sorted([*range(100), *range(90, 100)])


def test_a_model_added_later_starts_at_the_first_offset_that_is_kept(broker, reader):
    topic = broker.topic()
    topic.send(numbered(0, 100))
    topic.expire(0, before=40)
    one = reader(topic.url)
    one.offset_ranges[f"kafka:{topic.name}/0"] = OffsetRange(BEGINNING, 100, "")
    assert one.to_the_end() == list(range(40, 100))


def test_the_key_headers_and_timestamp_are_fields(broker, reader):
    topic = broker.topic()
    producer = topic.producer()
    producer.produce(topic.name, b'{"n": 0}', b"ann", headers={"kind": b"buy"}, timestamp=1234)
    producer.produce(topic.name, b'{"n": 1}', timestamp=5678)
    producer.flush()
    one = reader(topic.url)
    one.to_the_end()
    columns = one.batches[0].records.decode(["$key", "$headers.kind", "$timestamp"]).columns
    assert columns["$key"].to_list() == ["ann", None]
    assert columns["$headers.kind"].to_list() == ["buy", None]
    assert columns["$timestamp"].dt.epoch("ms").to_list() == [1234, 5678]


def test_a_model_may_group_by_the_key_of_many_records(broker, cli):
    topic = broker.topic(2)
    producer = topic.producer()
    for n in range(9_000):
        producer.produce(topic.name, b'{"ok": true}', b"ann" if n % 3 else b"bob")
    producer.flush()

    flags = ["--success", "ok", "--by", "$key", "--json"]
    report = cli("rate", topic.url, *flags)

    [model] = report.json["models"].values()
    assert {row["group"]["$key"]: row["trials"] for row in model["rows"]} == {
        "ann": 6_000,
        "bob": 3_000,
    }


def test_a_record_larger_than_a_fetch_is_read(broker, reader):
    topic = broker.topic()
    topic.send([{"n": 0}, {"n": 1, "padding": "x" * 3_000_000}, {"n": 2}], codec="none")
    small = {"fetch_max_bytes": 10_000, "max_partition_fetch_bytes": 10_000}
    assert reader(topic.url, kafka=small).to_the_end() == [0, 1, 2]


@pytest.mark.parametrize("follow", [False, True])
def test_the_group_gets_only_offsets_that_are_in_the_store(broker, reader, follow):
    def committed():
        with broker.admin() as admin:
            offsets = admin.list_group_offsets(topic.name)[topic.name]
        return [offset.offset for offset in offsets.values()]

    topic = broker.topic()
    topic.send(numbered(0, 30))
    one = reader(topic.url, follow=follow, group=topic.name)
    one.to_the_end()
    topic.send(numbered(30, 40))
    eventually(lambda: one.source.poll(one.offset_ranges.copy, 0.1))
    if follow:  # A commit on leaving is given up quickly, so a busy machine may lose it.
        eventually(committed)
    one.source.close()
    assert committed() == [30]
