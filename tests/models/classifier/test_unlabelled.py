import json

import numpy as np
import pytest

from stream_bayes import ConfigError, UnavailableError
from stream_bayes.config import load_config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.events.json_records import DictRecords
from stream_bayes.sources.source import BEGINNING, Batch
from stream_bayes.store.database import IN_MEMORY, Database
from stream_bayes.store.outbox import Outbox
from tests.models.classifier.streams import FEATURES, events, features_of

# Nothing here opens a destination: the records stay in the outbox.
CONFIG = """
sources.events.url = "-"
publish.routed = { url = "kafka://localhost/routed", on = "predictions" }

[classifiers.model]
label = "y"
"""


class Scored:
    def __init__(self, path, settings):
        lines = (f"{name} = {json.dumps(value)}" for name, value in settings.items())
        path.write_text(CONFIG + "\n".join(lines))
        self.config, self.database, self._end = load_config(path), Database(IN_MEMORY), BEGINNING
        self._committer = Committer(self.config, self.database)

    def read(self, stream, size=None):
        for at in range(0, len(stream), size := size or len(stream)):
            part, start = stream[at : at + size], max(self._end, 0)
            offsets = np.arange(start, start + len(part))
            records = DictRecords(part, offsets, self.config.sources["events"])
            self._committer.commit("events", Batch("p", self._end, start + len(part), records))
            self._end = start + len(part)
        return self

    @property
    def records(self):
        with self.database.reading() as connection:
            return Outbox(connection, "routed").oldest(10_000)[0]

    @property
    def messages(self):
        return [json.loads(record.body) for record in self.records]

    @property
    def report(self):
        return Reporter(self.config, self.database).model_report("model")


@pytest.fixture
def scored(tmp_path):
    return lambda **settings: Scored(tmp_path / "app.toml", FEATURES | settings)


@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"weighted": True, "abstain": 0.2},
        {"forgetting": True},
        {"weighted": True, "max_values": 25},
    ],
)
def test_each_gets_what_a_caller_would_have_at_that_place_and_teaches_nothing(
    scored, trained, mode
):
    asked = [features_of(one) | {"c": "p", "t": f"{one['t']} new"} for one in events(40, seed=1)]
    labelled, stream, expected = events(640, classes="AB"), [], []
    model = trained(**FEATURES, **mode)
    for at, question in enumerate(asked):  # Some fall just at a step, or at an epoch's end.
        expected.append(model.predict(**question))
        model.learn(part := labelled[16 * at : 16 * at + 16])
        stream += [question, *part]
    for size in (None, 50):
        run = scored(**mode).read(stream, size)
        assert run.report.scores == model.report.scores
        for message, one in zip(run.messages, expected, strict=True):
            got = message["figures"]
            assert (got["decision"], got["abstained"]) == (one.decision, one.abstained)
            for name in ("probabilities", "map", "mle"):
                assert got[name] == pytest.approx(getattr(one, name), abs=1e-7)
    assert run.messages[1]["group"] == {"partition": "p", "offset": "17"}


def test_they_go_by_key_and_are_judged_when_their_labels_come(scored):
    stream = events(200)
    asked = [features_of(one) | {"id": one["id"]} for one in stream]
    labels = [{"id": one["id"], "y": one["y"]} for one in stream]
    mixed = asked[:30] + [e for pair in zip(asked[30:], labels, strict=False) for e in pair]
    run = scored(key="id", weighted=True).read(mixed + labels[170:])
    assert [record.key for record in run.records] == [one["id"] for one in stream]
    assert (run.messages[0]["type"], run.messages[0]["group"]) == ("predictions", {"id": "0-0"})
    right = sum(m["state"] == one["y"] for m, one in zip(run.messages, stream, strict=True))
    assert run.report.scores["live"].accuracy == right / 200 < run.report.scores["served"].accuracy


def test_one_that_meets_its_waiting_label_is_scored_before_it_is_learned(scored):
    run = scored(key="id").read([{"t": "a", "y": "A"}, {"id": 1, "y": "B"}, {"id": 1, "t": "b"}])
    assert run.messages[0]["figures"]["probabilities"] == {"A": 1}
    assert run.report.tested == 2


def test_an_event_with_nothing_to_go_by_is_rejected(scored):
    run = scored().read([{"other": 1}, {"x": "many"}, {"t": "a"}])
    assert run.report.rejects == {"y is missing": 1, "x is not a number": 1}
    assert [one["text"].rpartition(": ")[2] for one in run.messages] == ["nothing is learned yet."]


def test_the_source_waits_for_a_full_outbox_so_that_none_is_dropped(scored, monkeypatch):
    monkeypatch.setattr("stream_bayes.store.outbox._MOST_WAITING", 3)
    run = scored().read([{"t": "a"}] * 2)
    with pytest.raises(UnavailableError, match="routed has 2 messages"):
        run.read([{"t": "a"}] * 2)
    assert (len(run.records), run.report.events) == (2, 2)


def test_predictions_need_a_classifier(tmp_path):
    (path := tmp_path / "app.toml").write_text(
        CONFIG.replace("classifiers", "rates").replace("label", "success")
    )
    with pytest.raises(ConfigError, match=r'publish.routed.on: "predictions" needs'):
        load_config(path)
