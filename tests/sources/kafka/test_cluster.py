"""On three brokers, the fetcher's records equal those of kafka-python's own consumer."""

import random
from contextlib import ExitStack, closing, suppress
from uuid import uuid4

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.admin import UserScramCredentialUpsertion
from kafka.errors import KafkaError
from kafka.net import KafkaNetClient
from kafka.protocol.admin import AlterClientQuotasRequest

from stream_bayes.sources.kafka.endpoint import TopicEndpoint
from stream_bayes.sources.kafka.fetching import Fetcher, OutOfRangeError
from stream_bayes.sources.settings import SourceSettings
from tests.services import Broker, Topic, eventually, free_port
from tests.sources.kafka.reader import PASSWORD, PATIENT, numbered

pytestmark = pytest.mark.slow

SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
SPREAD = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
PREFERRED, UNCLEAN = 0, 1


@pytest.fixture(scope="module")
def cluster(keys):
    """By node. The first is the controller, and is never stopped."""
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
    module = "org.apache.kafka.common.security.{}LoginModule required {};".format
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "client.crt",
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM, "OAUTHBEARER"]),
        jaas("plain"): module("plain.Plain", f'user_ann="{PASSWORD}"'),
        **{jaas(name.lower()): module("scram.Scram", "") for name in SCRAM},
        jaas("oauthbearer"): module("oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="b"'),
        "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
        "auto.leader.rebalance.enable": "false",
        "log.cleaner.backoff.ms": 500,
        "quota.window.num": 2,
    }
    brokers = {}
    with ExitStack() as stack:
        for node in (1, 2, 3):
            ports = {"SSL": free_port(), "SASL_SSL": free_port()}
            own = properties | {"broker.rack": f"rack-{node}"}
            broker = Broker(ports, own, node=node, first=brokers.get(1), heap="256m")
            brokers[node], broker.ports = stack.enter_context(broker), ports
            if node == 1:  # Kafka's own topics are made now, so they live on the first alone.
                broker.topic().send_transaction(numbered(0, 1), commit=True)
        with brokers[1].admin() as admin:
            for name in SCRAM:
                user = UserScramCredentialUpsertion("ann", name, PASSWORD.encode())
                admin.alter_user_scram_credentials([user])
        yield brokers


@pytest.fixture
def new_topic(cluster):
    def create(replicas=SPREAD, **configs):
        topic = Topic(cluster[1], f"events-{uuid4().hex[:8]}")
        configs = {name.replace("_", "."): str(value) for name, value in configs.items()}
        layout = {"assignments": dict(enumerate(replicas)), "configs": configs}
        with cluster[1].admin() as admin:
            admin.create_topics({topic.name: layout}, wait_for_metadata=True)
        topic.partitions = len(replicas)
        return topic

    return create


@pytest.fixture
def answers(monkeypatch):
    """Each broker and its answer to the fetcher. kafka-python's consumer sends another way."""
    noted, send = [], KafkaNetClient.send

    def spy(client, node, request):
        return send(client, node, request).add_callback(lambda answer: noted.append((node, answer)))

    monkeypatch.setattr(KafkaNetClient, "send", spy)
    return noted


class Comparison:
    """A fetcher that goes on reading, and is compared with a new consumer each time."""

    def __init__(self, topic, start=0, url=None, **kafka):
        self._topic, self._starts = topic, dict.fromkeys(range(topic.partitions), start)
        self._endpoint = TopicEndpoint(SourceSettings(url=url or topic.url, kafka=PATIENT | kafka))
        self.fetcher, self._ends = Fetcher(self._endpoint, self._starts), dict(self._starts)
        self.records = {partition: [] for partition in self._starts}

    def close(self):
        self.fetcher.close()

    def step(self):
        for partition, (end, offsets, values, metadata) in self.fetcher.fetch(0.1).items():
            columns = offsets.tolist(), values, *(part() for part in metadata)
            self.records[partition] += zip(*columns, strict=True)
            self._ends[partition] = end

    def check(self):
        """Gives the number of records."""
        expected, ends = self._consumed()
        eventually(lambda: self.step() or self._ends == ends, every=0)
        assert self.records == expected
        return sum(map(len, expected.values()))

    def _consumed(self):
        places = {p: TopicPartition(self._topic.name, p) for p in self._starts}
        records = {partition: [] for partition in places}
        settings = {"isolation_level": "read_committed", "auto_offset_reset": "none"}
        with closing(self._endpoint.connect(KafkaConsumer, **settings)) as consumer:
            consumer.assign(list(places.values()))
            for partition, place in places.items():
                consumer.seek(place, self._starts[partition])
            ends = consumer.end_offsets(list(places.values()), timeout_ms=90_000)

            def has_read_all():
                for place, some in consumer.poll(100, 10_000).items():
                    records[place.partition] += [
                        (one.offset, one.value, one.key, one.headers, one.timestamp) for one in some
                    ]
                return all(consumer.position(place) >= end for place, end in ends.items())

            eventually(has_read_all, every=0)
        return records, {place.partition: end for place, end in ends.items()}


@pytest.fixture
def compare():
    with ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(closing(Comparison(*given, **named)))


def send_varied(topic, count, seed=0, keys=(None, b"", b"ann", b"\xff" * 70), **config):
    choose, producer = random.Random(seed), topic.producer(**config)
    for n in range(count):
        producer.produce(
            topic.name,
            choose.choice([None, b"", b'{"n": %d}' % n, b"x\n" * choose.randrange(300)]),
            choose.choice(keys),
            n % topic.partitions,
            timestamp=1_750_000_000_000 + choose.randrange(-(10**6), 10**6),
            headers=choose.choice([None, [("né", b"\0"), ("twice", None), ("twice", b"x" * 99)]]),
        )
    assert producer.flush(120) == 0


def leader_of(topic):
    """None where the question went to a broker that is stopped."""
    with topic.broker.admin() as admin, suppress(KafkaError):
        partitions = admin.describe_topics([topic.name])[0]["partitions"]
        return next(one["leader_id"] for one in partitions if one["partition_index"] == 0)


def elect(topic, kind, leader):
    def has_moved():
        with topic.broker.admin() as admin, suppress(KafkaError):
            admin.elect_leaders(kind, {topic.name: [0]})
        return leader_of(topic) == leader

    eventually(has_moved, every=0.5)


@pytest.mark.parametrize("clock", ["CreateTime", "LogAppendTime"])
def test_every_codec_with_keys_headers_tombstones_and_times(new_topic, compare, clock):
    topic = new_topic(message_timestamp_type=clock)
    for seed, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        send_varied(topic, 900, seed, **{"compression.type": codec, "batch.num.messages": 20})
    assert compare(topic).check() == 4_500
    assert compare(topic, start=1_207).check() == 3 * 293


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_batches_that_the_broker_compressed_and_that_are_larger_than_a_fetch(
    new_topic, compare, codec
):
    topic = new_topic(compression_type=codec)
    send_varied(topic, 3_000, **{"linger.ms": 1_000})
    small = {"fetch_max_bytes": 1_000, "max_partition_fetch_bytes": 1_000}
    assert compare(topic, start=123, **small).check() == 3 * 877


def test_a_compacted_topic(new_topic, compare):
    topic = new_topic(
        [[2, 3]], cleanup_policy="compact", segment_ms=100, min_cleanable_dirty_ratio=0
    )
    send_varied(topic, 600, keys=[b"%d" % n for n in range(200)], **{"batch.num.messages": 5})
    producer = topic.producer()
    producer.produce(topic.name, b"{}", b"rolls the segment")
    assert producer.flush(120) == 0
    eventually(lambda: 150 < compare(topic).check() <= 201, every=1)
    assert 0 < compare(topic, start=333).check() < 200


def test_aborted_and_open_transactions(new_topic, compare):
    topic, choose, committed = new_topic(), random.Random(1), 0
    producers = [topic.producer(**{"transactional.id": f"{topic.name}-{n}"}) for n in range(3)]
    for producer in producers:
        producer.init_transactions(120)
    for _ in range(4):
        for producer in producers:
            producer.begin_transaction()
        for producer in producers * 2:
            topic.produce(producer, numbered(0, 30))
        for producer, commits in zip(producers, choose.sample([0, 0, 1], 3), strict=True):
            (producer.commit_transaction if commits else producer.abort_transaction)(120)
            committed += 60 * commits
    eventually(lambda: set(topic.ends().values()) == {4 * 63})
    producers[0].begin_transaction()
    topic.produce(producers[0], numbered(0, 30))
    topic.send(numbered(0, 3))

    whole = compare(topic)
    assert whole.check() == committed
    # Each fetch then starts inside transactions, and has one batch.
    assert 0 < compare(topic, start=75, fetch_max_bytes=1_000).check() < committed
    producers[0].abort_transaction(120)
    eventually(lambda: set(topic.ends().values()) == {4 * 63 + 12})
    assert whole.check() == committed + 3


@pytest.mark.parametrize("mechanism", [None, "PLAIN", *SCRAM, "OAUTHBEARER"])
def test_tls_and_each_login(cluster, new_topic, compare, keys, login, mechanism):
    topic, protocol = new_topic(), "SASL_SSL" if mechanism else "SSL"
    send_varied(topic, 1_500)
    if mechanism is None:
        files = {"ssl_certfile": str(keys / "client.crt"), "ssl_keyfile": str(keys / "client.key")}
        login = files | {"ssl_password": PASSWORD}
    elif mechanism != "OAUTHBEARER":
        user = {"sasl_plain_username": "ann", "sasl_plain_password": PASSWORD}
        login = user | {"sasl_mechanism": mechanism}
    login |= {"security_protocol": protocol, "ssl_cafile": str(keys / "broker.crt")}
    url = f"kafka://127.0.0.1:{cluster[2].ports[protocol]}/{topic.name}"
    assert compare(topic, url=url, **login).check() == 1_500


def test_a_throttled_client_waits(cluster, new_topic, compare, answers):
    entry = AlterClientQuotasRequest.EntryData
    quota = entry(
        entity=[entry.EntityData(entity_type="client-id", entity_name="slow")],
        ops=[entry.OpData(key="consumer_byte_rate", value=100_000.0, remove=False)],
    )
    with closing(KafkaNetClient(bootstrap_servers=cluster[1].address)) as client:
        client.check_version(timeout_ms=90_000)
        client.send_and_receive(1, AlterClientQuotasRequest(entries=[quota], validate_only=False))
    topic = new_topic([[2]])
    send_varied(topic, 1_500, **{"batch.size": 20_000})
    answers.clear()
    assert compare(topic, client_id="slow", fetch_max_bytes=40_000).check() == 1_500
    assert any(answer.throttle_time_ms for _, answer in answers)


def senders_of_records(answers):
    return {
        node
        for node, answer in answers
        for topic in answer.responses
        for one in topic.partitions
        if one.records
    }


def test_a_leader_that_moves(cluster, new_topic, compare, answers):
    topic = new_topic([[2, 3]])
    comparison = compare(topic)
    for round_, replicas in enumerate([[3, 2], [1, 2], [2, 1]], 1):
        send_varied(topic, 100, round_)
        assert comparison.check() == 100 * round_
        with cluster[1].admin() as admin:
            admin.alter_partition_reassignments({TopicPartition(topic.name, 0): replicas})
        elect(topic, PREFERRED, replicas[0])
    assert senders_of_records(answers) == {1, 2, 3}


def test_a_rack_is_read_from_until_its_broker_dies_and_so_is_a_leader(
    cluster, new_topic, compare, answers
):
    near, led = new_topic([[2, 3]]), new_topic([[3, 2], [1, 3]])
    send_varied(near, 300)
    send_varied(led, 300)
    from_rack, from_leader = compare(near, client_rack="rack-3"), compare(led)
    assert from_rack.check() == 300
    assert senders_of_records(answers) == {3}
    assert from_leader.check() == 300

    cluster[3].stop(crash=True)
    try:
        eventually(
            lambda: from_rack.step() or from_leader.step() or leader_of(led) == 2,
            every=0,
        )
        send_varied(near, 300)
        send_varied(led, 300)
        assert (from_rack.check(), from_leader.check()) == (600, 600)
    finally:
        cluster[3].start()


def test_a_truncated_log_is_noticed_even_once_it_has_grown_back(
    cluster, new_topic, compare, caplog
):
    """It comes last, since it leaves a broker stopped."""
    topic = new_topic([[2, 3]])
    topic.send(numbered(0, 10))
    cluster[3].stop()
    topic.send(numbered(10, 20))
    comparison = compare(topic)
    assert comparison.check() == 20
    cluster[2].stop()
    cluster[3].start()
    elect(topic, UNCLEAN, 3)
    topic.send(numbered(100, 130))

    with pytest.raises(OutOfRangeError):
        eventually(comparison.step, every=0)
    assert len(comparison.records[0]) == 20
    assert "lost its records from offset 10 on" in caplog.text
    assert compare(topic).check() == 40
    with pytest.raises(OutOfRangeError):
        eventually(compare(topic, start=41).step, every=0)
