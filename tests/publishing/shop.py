"""Configs and events that make states change."""

import json
from base64 import b64encode

from kafka import KafkaConsumer, TopicPartition

SECRET = "whsec_" + b64encode(b"a key of thirty-two bytes, about").decode()
EXPERIMENT = """
[experiments.shop]
unit = "user"
exposure = "event=view"
experiment = "test"
variant = "variant"
control = "A"
goals.order = "event=order"
"""
QUICK = """
from stream_bayes.publishing import announcer, sender
announcer.DOWN_SECONDS, sender.LEASE_SECONDS = 1, 3
"""


def configure(folder, *parts, source="events.jsonl", store="shop.db"):
    head = f'store = "{store}"\nlisten = "${{LISTEN}}"\n[sources.events]\nurl = "{source}"\n'
    (folder / "shop.toml").write_text(head + "\n".join(parts))
    return "shop.toml"


def publish(url, name="oncall", **settings):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {"url": url, **settings}.items())
    return f"[publish.{name}]\n{''.join(lines)}"


def views(test, variant, first=0, count=100):
    """Users of one variant alone, which break a split until the other's come."""
    users = (f"{test}-{variant}{n}" for n in range(first, first + count))
    return [{"event": "view", "test": test, "variant": variant, "user": user} for user in users]


def lopsided(test):
    return views(test, "A") + views(test, "B", count=20)


def the_rest(test):
    return views(test, "B", first=20, count=80)


def append(folder, events, name="events.jsonl"):
    with (folder / name).open("a") as file:
        file.write("".join(json.dumps(event) + "\n" for event in events))


def states(messages):
    return [(one["type"], *one["group"].values(), one["state"]) for one in messages]


def records_of(broker, topic):
    """Each key and message of a topic, or none while it doesn't exist."""
    consumer = KafkaConsumer(bootstrap_servers=broker.address, allow_auto_create_topics=False)
    try:
        if topic not in consumer.topics():
            return []
        partitions = [TopicPartition(topic, p) for p in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        ends, found = consumer.end_offsets(partitions), []
        while any(consumer.position(one) < end for one, end in ends.items()):
            found += [record for some in consumer.poll(500).values() for record in some]
        return [(one.key and one.key.decode(), json.loads(one.value or "null")) for one in found]
    finally:
        consumer.close()
