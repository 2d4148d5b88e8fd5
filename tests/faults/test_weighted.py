"""Weights, scores and published predictions through kills, with a real broker and database."""

import json
import signal

import confluent_kafka
import pytest

from stream_bayes import Classifier, Updater
from tests.faults.deployment import PATIENCE_SECONDS, prelude_of
from tests.models.classifier.streams import FEATURES, events, features_of
from tests.services import eventually, free_port

pytestmark = pytest.mark.slow

CONFIG = """
store = "{store}"
sources.events = {{ url = "{url}", kafka = {{ session_timeout_ms = 2000 }} }}
{publish}

[classifiers.model]
label = "y"
key = "id"
text = "t"
category = "c"
number = "x"
forgetting = true
"""
SMALL = "small_batches(70)"


def consumed(broker, topic):
    settings = {"bootstrap.servers": broker.address, "group.id": topic.name, "log_level": 0}
    consumer = confluent_kafka.Consumer(settings)
    consumer.assign([confluent_kafka.TopicPartition(topic.name, 0, 0)])
    records = consumer.consume(topic.ends()[0], PATIENCE_SECONDS)
    consumer.close()
    return [(record.key().decode(), json.loads(record.value())) for record in records]


def test_one_worker_that_is_killed_learns_and_publishes_what_an_unbroken_run_does(
    broker, product, postgres_url, tmp_path
):
    topic, routed, labelled = broker.topic(1), broker.topic(1), events(600)
    twin, stream, expected = (
        Updater({"model": Classifier(label="y", key="id", forgetting=True, **FEATURES)}),
        [],
        {},
    )
    for at, one in enumerate(events(20, seed=1)):
        part = [*labelled[30 * at : 30 * at + 30], question := features_of(one) | {"id": one["id"]}]
        twin.update(part)
        expected[one["id"]] = twin.predict("model", question).probabilities
        stream += part
    topic.send(stream)
    publish = f'publish.routed = {{ url = "{routed.url}", on = ["predictions"] }}'
    (tmp_path / "app.toml").write_text(
        CONFIG.format(store=postgres_url, url=topic.url, publish=publish)
    )
    command = "run", "app.toml", "--until-end", "--json"
    lease = "from stream_bayes.publishing import sender\nsender.LEASE_SECONDS = 1\n"
    for fault in ("die_before_commit(3)", "die_after_commit(2)"):
        assert product(*command, prelude=lease + prelude_of(SMALL, fault)).wait() == -signal.SIGKILL
    assert (
        last := product(*command, prelude=prelude_of(SMALL, "lose_the_answer(1, 3)"))
    ).wait() == 0
    assert (
        last.json["models"]["model"]["scores"]["served"]["log_loss"]
        == twin.report()["model"].scores["served"].log_loss
    )
    # One that was sent just before a kill may come again, under the same id.
    sent = {message["id"]: (key, message) for key, message in consumed(broker, routed)}.values()
    assert [key for key, _ in sent] == list(expected)
    for key, message in sent:
        assert message["figures"]["probabilities"] == pytest.approx(expected[key], abs=1e-7)


def test_workers_that_die_in_turn_leave_what_one_replay_of_their_events_gives(
    broker, product, postgres_url, tmp_path, cli
):
    def report():
        return cli("show", "app.toml", "--json").json["models"]["model"]

    topic = broker.topic(4)
    (tmp_path / "app.toml").write_text(CONFIG.format(store=postgres_url, url=topic.url, publish=""))
    faults = [SMALL], [SMALL, "die_before_commit(4)"], [SMALL, "die_after_commit(3)"]
    steady, *dying = (
        product("run", "app.toml", "--listen", f"127.0.0.1:{free_port()}", prelude=prelude_of(*own))
        for own in faults
    )
    producer, sent = topic.producer(), []

    def have_died_under_load():
        topic.produce(producer, more := events(40, seed=len(sent)))
        sent.extend(more)
        return not any(worker.running for worker in dying)

    eventually(have_died_under_load, PATIENCE_SECONDS, every=0.3)
    eventually(lambda: report()["events"] == len(sent), PATIENCE_SECONDS, every=0.5)
    before = report()
    topic.produce(producer, [{"id": "extra", "t": "w1", "y": "D"}])
    eventually(lambda: report()["events"] > len(sent), PATIENCE_SECONDS, every=0.5)
    # Unlearning learns the log again in one process, so any update that was lost would show.
    assert cli("unlearn", "app.toml", "model", "--id", "extra").code == 0
    assert report() | {"events": len(sent)} == before
    assert steady.stop() == 0
