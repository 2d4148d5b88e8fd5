import time
from contextlib import closing

import confluent_kafka
import pytest

from stream_bayes.errors import SourceError
from stream_bayes.sources.kafka.group import GroupMember, WorkerPoolAssignor
from tests.services import eventually
from tests.sources.kafka.reader import PATIENT, numbered

pytestmark = pytest.mark.slow


def assignments(broker, group):
    """How many partitions each member has, as a lag monitor sees it."""
    with broker.admin() as admin:
        described = admin.describe_groups([group])[group]
    return described["group_state"] == "Stable" and sorted(
        sum(
            len(topic["partitions"]) for topic in member["member_assignment"]["assigned_partitions"]
        )
        for member in described["members"]
    )


def test_workers_of_one_store_share_the_partitions_and_take_over_from_each_other(broker, reader):
    topic = broker.topic(4)
    first = reader(topic.url, follow=True)
    second = reader(topic.url, follow=True, like=first)
    first.until(lambda: assignments(broker, f"stream-bayes-{reader.store_id}") == [2, 2], second)
    topic.send(numbered(0, 100))
    first.until(lambda: len(first.numbers) >= 100, second)
    second.source.close()
    topic.send(numbered(100, 200))
    first.until(lambda: len(first.numbers) >= 200)
    assert sorted(first.numbers) == list(range(200))


def test_workers_with_other_models_stores_or_topics_each_get_every_partition(broker, reader):
    topic, other = broker.topic(2), broker.topic(3)
    options = {"follow": True, "group": topic.name}
    readers = [
        reader(topic.url, models=["a"], **options),
        reader(topic.url, models=["b"], **options),
        reader(topic.url, models=["a"], store_id="another", **options),
        reader(other.url, models=["a"], **options),
    ]
    readers[0].until(lambda: assignments(broker, topic.name) == [2, 2, 2, 3], *readers[1:])
    topic.send(numbered(0, 30))
    other.send(numbered(0, 30))
    readers[0].until(lambda: all(len(each.numbers) >= 30 for each in readers), *readers[1:])
    assert [sorted(each.numbers) for each in readers] == [list(range(30))] * 4


def test_a_worker_that_stops_reading_leaves_the_group_and_can_come_back(
    broker, reader, monkeypatch
):
    topic = broker.topic(2)
    one = reader(topic.url, follow=True, group=topic.name)
    one.to_the_end()
    with monkeypatch.context() as patch:
        patch.setattr("stream_bayes.sources.kafka.group._STUCK_SECONDS", 0)
        one.step()
    eventually(lambda: not assignments(broker, topic.name))
    topic.send(numbered(0, 10))
    one.until(lambda: len(one.numbers) == 10 and assignments(broker, topic.name) == [2])


def test_a_batch_that_outlasts_the_session_keeps_its_partitions_unless_it_fails(
    broker, reader, monkeypatch
):
    def members():
        with broker.admin() as admin:
            found = admin.describe_groups([topic.name])[topic.name]["members"]
        return [member["member_id"] for member in found]

    topic = broker.topic(2)
    kafka = PATIENT | {"session_timeout_ms": 2_000}
    one = reader(topic.url, follow=True, group=topic.name, kafka=kafka)
    one.to_the_end()
    topic.send(numbered(0, 1))
    before, commit = members(), GroupMember._commit
    monkeypatch.setattr("stream_bayes.sources.kafka.group._STUCK_SECONDS", 2)
    eventually(lambda: one.source.poll(one.offset_ranges.copy, 0.1))
    # The group's own thread is held up once too, as by a busy interpreter.
    delays = [3]
    monkeypatch.setattr(
        GroupMember, "_commit", lambda self: (delays and time.sleep(delays.pop())) or commit(self)
    )
    time.sleep(5)
    assert (members(), assignments(broker, topic.name)) == (before, [2])
    one.source.rewind()
    eventually(lambda: not members())


def test_a_lone_worker_joins_its_group_once(broker, reader, monkeypatch):
    rebalances, assign = [], WorkerPoolAssignor.assign
    monkeypatch.setattr(
        WorkerPoolAssignor, "assign", lambda *given: rebalances.append(1) or assign(*given)
    )
    one = reader(broker.topic(2).url, follow=True)
    one.to_the_end()
    resolve_prior = time.monotonic() + 1.5
    one.until(lambda: time.monotonic() > resolve_prior)
    assert len(rebalances) == 1


def test_new_partitions_are_read_though_their_rebalance_outlasts_a_poll(
    broker, reader, monkeypatch
):
    topic, assign = broker.topic(1), WorkerPoolAssignor.assign
    one = reader(topic.url, follow=True, kafka=PATIENT | {"session_timeout_ms": 2_000})
    one.to_the_end()

    def assign_slowly_once(self, cluster, members):
        if len(cluster.partitions_for_topic(topic.name) or ()) == 2:
            monkeypatch.undo()
            time.sleep(0.7)
        return assign(self, cluster, members)

    monkeypatch.setattr(WorkerPoolAssignor, "assign", assign_slowly_once)
    topic.grow(2)
    topic.send(numbered(0, 10), partition=1)
    one.until(lambda: len(one.numbers) == 10)
    assert WorkerPoolAssignor.assign is assign


def test_a_worker_waits_out_a_rebalance_of_several_sessions(broker, reader, monkeypatch):
    topic, joins, connect, commit = broker.topic(2), [], GroupMember._connect, GroupMember._commit
    monkeypatch.setattr(GroupMember, "_connect", lambda own: joins.append(own) or connect(own))
    options = {
        "follow": True,
        "group": topic.name,
        "kafka": PATIENT | {"session_timeout_ms": 2_000},
    }
    first = reader(topic.url, **options)
    first.to_the_end()
    busy_until = time.monotonic() + 8

    def commit_slowly(member):
        time.sleep(max(busy_until - time.monotonic(), 0) * (member is joins[0]))
        commit(member)

    monkeypatch.setattr(GroupMember, "_commit", commit_slowly)
    first.until(lambda: time.monotonic() > busy_until - 7)
    second = reader(topic.url, like=first, **options)
    first.until(lambda: assignments(broker, topic.name) == [1, 1], second)
    assert len(joins) == 2


def another_program(topic, protocol):
    config = {"group.protocol": protocol, "auto.offset.reset": "earliest", "log_level": 0}
    config |= {"enable.auto.commit": False, "bootstrap.servers": topic.broker.address}
    consumer = confluent_kafka.Consumer({"group.id": topic.name, **config})
    consumer.subscribe([topic.name])
    return closing(consumer)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_another_programs_group_is_refused_and_its_offsets_stay(broker, reader, protocol):
    topic = broker.topic(2)
    topic.send(numbered(0, 400))
    with another_program(topic, protocol) as theirs:
        eventually(lambda: theirs.poll(0.1) and len(theirs.assignment()) == 2)
        places = [confluent_kafka.TopicPartition(topic.name, p, 7) for p in (0, 1)]
        theirs.commit(offsets=places, asynchronous=False)

        alone = reader(topic.url, group=topic.name)
        assert alone.to_the_end() == list(range(400))
        alone.source.close()
        ours = reader(topic.url, follow=True, group=topic.name)
        with pytest.raises(SourceError, match="another program uses the consumer group"):
            ours.until(lambda: theirs.poll(0.05) and ours.numbers)
        ours.source.close()

        assert ours.numbers == []
        assert [place.offset for place in theirs.committed(places, 30)] == [7, 7]
        eventually(lambda: not theirs.poll(0.01) and len(theirs.assignment()) == 2, every=0)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_another_program_that_comes_later_takes_no_partition(broker, reader, protocol):
    topic = broker.topic(2)
    ours = reader(topic.url, follow=True, group=topic.name)
    ours.to_the_end()
    with another_program(topic, protocol) as theirs:
        for _ in range(20):
            theirs.poll(0.1)
            ours.step()
        topic.send(numbered(0, 400))
        ours.until(lambda: len(ours.numbers) == 400)
        assert (theirs.assignment(), assignments(broker, topic.name)) == ([], [2])


def test_a_leader_of_the_last_release_is_no_other_program(broker, reader, monkeypatch):
    monkeypatch.setattr("stream_bayes.sources.kafka.group._MARK", b"")
    topic = broker.topic()
    topic.send(numbered(0, 3))
    assert reader(topic.url, follow=True).to_the_end() == [0, 1, 2]
