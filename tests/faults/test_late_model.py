import time
from contextlib import closing

import pytest

from stream_bayes import Rate
from stream_bayes.config import Binding, Config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.store.database import Database
from tests.services import eventually

pytestmark = pytest.mark.slow

BACKLOG = 10_000


def test_the_others_go_on_while_a_new_model_reads_a_topic_from_its_start(
    broker, tmp_path, monkeypatch
):
    monkeypatch.setattr("stream_bayes.sources.kafka.fetching.MOST_RECORDS", 500)
    topic = broker.topic(1)
    topic.send([b'{"ok": true}'] * BACKLOG)
    sources = {"events": SourceSettings(url=topic.url)}
    binding = Binding(Rate(success="ok"), ("events",))
    before = Config(sources=sources, models={"old": binding})
    after = Config(sources=sources, models={"old": binding, "new": binding})

    with closing(Database(str(tmp_path / "store.db"))) as database:
        with closing(Worker(Committer(before, database), follow=False)) as worker:
            worker.start()
            assert worker.wait(120)
        topic.send([b'{"ok": false}'] * 10)

        committer, order = Committer(after, database), []
        commit = committer.commit

        def slow_commit(*arguments):
            order.append(commit(*arguments))
            time.sleep(0.02)
            return order[-1]

        def counts():
            models = Reporter(after, database).report().models.values()
            return [(model.rows[0].successes, model.rows[0].trials) for model in models]

        monkeypatch.setattr(committer, "commit", slow_commit)
        with closing(Worker(committer, follow=True)) as worker:
            monkeypatch.setattr(worker.runners[0].source, "switch_seconds", 0.01)
            worker.start()
            eventually(lambda: counts() == [(BACKLOG, BACKLOG + 10)] * 2, 120)
    assert ["new"] in order[order.index(["old"]) :]
