"""Writing the shop's events to a Kafka topic."""

import logging
import threading
from contextlib import closing

from kafka import KafkaAdminClient, KafkaProducer, errors

from stream_bayes.demo.pacing import paced
from stream_bayes.errors import SourceError
from stream_bayes.sources.kafka.access import Access
from stream_bayes.sources.kafka.cluster import Cluster
from stream_bayes.sources.settings import SourceSettings

log = logging.getLogger(__name__)

PARTITIONS = 6
_LAST_SEND_SECONDS = 5


def produce(url: str) -> None:
    """Until interrupted. It goes on from the topic's length, so a restart repeats no event."""
    access = Access(SourceSettings(url=url))
    try:
        _create_topic(access)
        with closing(Cluster(access)) as cluster:
            written = sum(extent.end for extent in cluster.layout().extents.values())
        log.info("Writing events to %s, which has had %s. Ctrl-C stops.", url, f"{written:,}")
        _send(access, written)
    except errors.KafkaError as error:
        raise SourceError(f"{url} can't be written to: {error}. Check the broker.") from None


def _create_topic(access: Access) -> None:
    with closing(access.connect(KafkaAdminClient)) as admin:
        if access.topic not in admin.list_topics():
            topic = {access.topic: {"num_partitions": PARTITIONS}}
            admin.create_topics(topic, wait_for_metadata=True)


def _send(access: Access, skip: int) -> None:
    producer = access.connect(KafkaProducer, linger_ms=100)
    failures: list[Exception] = []
    try:
        for event in paced(threading.Event(), skip):
            producer.send(access.topic, event).add_errback(failures.append)
            if failures:
                raise failures[0]
    finally:
        producer.close(timeout=_LAST_SEND_SECONDS)
