import json
from collections import Counter
from itertools import islice

import pytest
from kafka import KafkaConsumer, TopicPartition

from stream_bayes.demo import shop
from stream_bayes.demo.shop import PARTITIONS
from tests.services import Topic, eventually, free_port

pytestmark = pytest.mark.slow


def test_it_makes_its_topic_and_goes_on_after_a_restart_without_a_repeat(broker, product):
    topic, written = Topic(broker, "demo-shop"), 0
    topic.partitions = PARTITIONS
    for _ in range(2):
        producer = product("demo", "--produce", topic.url)
        eventually(lambda producer=producer: "Writing events" in producer.err)
        eventually(lambda before=written: sum(topic.ends().values()) > before + 20)
        assert producer.stop() == 0
        written = sum(topic.ends().values())

    consumer = KafkaConsumer(bootstrap_servers=broker.address, consumer_timeout_ms=90_000)
    consumer.assign([TopicPartition(topic.name, number) for number in range(PARTITIONS)])
    consumer.seek_to_beginning()
    found = [json.loads(record.value) | {"time": 0} for record in islice(consumer, written)]
    consumer.close()
    expected = [due.event | {"time": 0} for due in islice(shop.events(), written)]
    assert Counter(map(str, found)) == Counter(map(str, expected))


def test_a_broker_that_is_not_there_is_an_error_with_advice(cli):
    result = cli("demo", "--produce", f"kafka://127.0.0.1:{free_port()}/shop")
    assert result.code == 1
    assert "no broker answers" in result.err
