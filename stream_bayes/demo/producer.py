"""Writing the shop's events to a Kafka topic."""

import logging
import threading
from contextlib import closing

from kafka import KafkaAdminClient, KafkaProducer, errors

from stream_bayes.demo import shop
from stream_bayes.errors import SourceError
from stream_bayes.sources.kafka.admin import TopicAdmin
from stream_bayes.sources.kafka.endpoint import TopicEndpoint
from stream_bayes.sources.settings import SourceSettings

log = logging.getLogger(__name__)

PARTITIONS = 6
_LAST_SEND_SECONDS = 5


def produce(url: str) -> None:
    """Until interrupted. It goes on from the topic's length, so a restart repeats no event."""
    endpoint = TopicEndpoint(SourceSettings(url=url))
    try:
        _create_topic(endpoint)
        with closing(TopicAdmin(endpoint)) as admin:
            written = sum(bounds.end for bounds in admin.metadata().partitions.values())
        log.info("Writing events to %s, which has had %s. Ctrl-C stops.", url, f"{written:,}")
        _send(endpoint, written)
    except errors.KafkaError as error:
        raise SourceError(f"{url} can't be written to: {error}. Check the broker.") from None


def _create_topic(endpoint: TopicEndpoint) -> None:
    with closing(endpoint.connect(KafkaAdminClient)) as admin:
        if endpoint.topic not in admin.list_topics():
            topic = {endpoint.topic: {"num_partitions": PARTITIONS}}
            admin.create_topics(topic, wait_for_metadata=True)


def _send(endpoint: TopicEndpoint, skip: int) -> None:
    producer = endpoint.connect(KafkaProducer, linger_ms=100)
    failures: list[Exception] = []
    try:
        for event in shop.paced(threading.Event(), skip):
            producer.send(endpoint.topic, event).add_errback(failures.append)
            if failures:
                raise failures[0]
    finally:
        producer.close(timeout=_LAST_SEND_SECONDS)
