"""A topic on the test broker: what producers and operators do to it."""

import json

import confluent_kafka
from kafka import OffsetSpec, TopicPartition

from tests.services.waiting import eventually

_PATIENCE_SECONDS = 120


class Topic:
    def __init__(self, broker, name):
        self.broker, self.name = broker, name
        self.url = f"kafka://{broker.address}/{name}"
        self.partitions = 0

    def create(self, partitions=1, configs=None):
        layout = {"num_partitions": partitions, "replication_factor": 1, "configs": configs or {}}
        with self.broker.admin() as admin:
            admin.create_topics({self.name: layout})
            admin.wait_for_topics([self.name], _PATIENCE_SECONDS * 1000)
        self.partitions = partitions

    def producer(self, **config):
        """A confluent-kafka producer that neither repeats nor reorders records."""
        defaults = {"enable.idempotence": True, "message.max.bytes": 2**24, "log_level": 0}
        return confluent_kafka.Producer(
            {"bootstrap.servers": self.broker.address, **defaults, **config}
        )

    def send(self, events, partition=None, codec="lz4", **config):
        """Send dicts as JSON, and bytes or None as they are, to the partitions in turn."""
        producer = self.producer(**{"compression.type": codec, **config})
        self.produce(producer, events, partition)

    def send_transaction(self, events, *, commit, partition=None):
        producer = self.begin_transaction(events, partition)
        (producer.commit_transaction if commit else producer.abort_transaction)(_PATIENCE_SECONDS)

    def begin_transaction(self, events, partition=None):
        """Send events in a transaction that stays open, and return its producer."""
        producer = self.producer(**{"transactional.id": self.name, "retry.backoff.max.ms": 100})
        producer.init_transactions(_PATIENCE_SECONDS)
        producer.begin_transaction()
        self.produce(producer, events, partition)
        return producer

    def produce(self, producer, events, partition=None):
        """Send through this producer, and wait until the broker has everything."""
        failures = []

        def note_failure(error, _):
            if error:
                failures.append(error)

        # Otherwise a new producer waits half a second for its id.
        producer.list_topics(self.name, _PATIENCE_SECONDS)
        for number, event in enumerate(events):
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            target = number % self.partitions if partition is None else partition
            producer.produce(self.name, value, partition=target, on_delivery=note_failure)
            if number % 50_000 == 49_999:
                producer.flush(_PATIENCE_SECONDS)
        assert producer.flush(_PATIENCE_SECONDS) == 0
        assert not failures, failures[0]

    def ends(self):
        """Each partition's end offset."""
        places = {TopicPartition(self.name, p): OffsetSpec.LATEST for p in range(self.partitions)}
        with self.broker.admin() as admin:
            found = admin.list_partition_offsets(places)
        return {place.partition: answer.offset for place, answer in found.items()}

    def grow(self, partitions):
        with self.broker.admin() as admin:
            admin.create_partitions({self.name: partitions})
            eventually(
                lambda: len(admin.describe_topics([self.name])[0]["partitions"]) == partitions
            )
        self.partitions = partitions

    def expire(self, partition, before):
        """Drop a partition's records before an offset, as retention does."""
        with self.broker.admin() as admin:
            admin.delete_records({TopicPartition(self.name, partition): before})

    def delete(self):
        with self.broker.admin() as admin:
            admin.delete_topics([self.name])
            eventually(lambda: self.name not in admin.list_topics())
