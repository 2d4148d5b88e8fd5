"""Changing a running classifier, and trying a challenger beside it."""

import json
import signal

import numpy as np
import pytest

from stream_bayes import Classifier, ConfigError, Updater, load
from stream_bayes.stats.classifier.drift import always_valid_margin
from tests.faults.deployment import prelude_of
from tests.models.classifier.streams import FEATURES, events, features_of
from tests.models.classifier.test_fraud import SILENCE, payments
from tests.services import eventually

pytestmark = pytest.mark.slow

COUNTED = ("entries", "classes")


@pytest.fixture
def reopened(trained, tmp_path):
    """Opens one store again and again, each time with the settings given."""
    model = trained(text="t")

    def reopen(**settings):
        model.updater.close()
        model.updater = Updater({"model": Classifier(label="y", **settings)}, tmp_path / "s.db")
        return model

    yield reopen
    model.updater.close()


def whole_events(count):
    """With a key, an event that has none of a model's features is only a label."""
    return [one | {"t": one["t"] or "w", "c": one["c"] or "p"} for one in events(count)]


def relabelled(stream, names):
    return [event | {"y": names.get(event["y"], event["y"])} for event in stream]


@pytest.mark.parametrize("mode", [{}, {"weighted": False}, {"forgetting": True}], ids=str)
def test_a_renamed_class_is_as_if_it_had_always_had_the_name(trained, reopened, mode):
    stream, settings = events(400) + events(50, shift=1), {"key": "id", **FEATURES, **mode}
    stream = [event | {"id": at % 400} for at, event in enumerate(stream)]
    reopened(**settings).learn(stream[:300])
    model = reopened(rename={"B": "Beta"}, **settings).learn(stream[300:])
    always = trained(relabelled(stream, {"B": "Beta"}), **settings)
    # The bins of two classes' odds start again, since they go by the order of the names.
    found, expected = (
        {name: {row for row in rows if "odds" not in row[0]} for name, rows in tables.items()}
        for tables in (model.current_tables(), always.current_tables())
    )
    assert found == expected


def test_merged_classes_add_up_also_after_a_correction_and_an_unlearn(trained, reopened):
    stream, settings = events(300), {"key": "id", **FEATURES}
    reopened(**settings).learn(stream)
    model = reopened(rename={"C": "A"}, **settings)
    assert model.updater.unlearn("model", id=stream[0]["id"]) == 1
    moved = next(event for event in stream[1:] if event["y"] == "C")
    model = reopened(**settings).learn([{"id": moved["id"], "y": "B"}])
    moved["y"] = "B"
    expected = trained(relabelled(stream[1:], {"C": "A"}), **settings)
    assert model.tables(*COUNTED) == expected.tables(*COUNTED)
    assert model.predict(t="w20 w21").decision == "A"
    with pytest.raises(ConfigError, match='"C" is part of "A" by now'):
        reopened(rename={"C": "B"}, **settings)


def test_a_rename_can_be_renamed_back(reopened):
    classes = reopened(text="t").learn(events(50)).classes
    assert "Z" in reopened(text="t", rename={"A": "Z"}).classes
    assert reopened(text="t", rename={"Z": "A"}).classes == classes


def test_an_added_feature_is_learned_from_then_on(trained, reopened, tmp_path):
    first, later = events(200), events(300, seed=1)
    reopened(number="x").learn(first)
    model = reopened(**FEATURES).learn(later)
    always = trained([event | {"t": None, "c": None} for event in first] + later, **FEATURES)
    model.updater.freeze("model", tmp_path / "frozen")
    for asked in map(features_of, events(20, seed=2)):
        given = model.predict(**asked)
        assert given.probabilities == pytest.approx(always.predict(**asked).probabilities, abs=1e-4)
        assert load(tmp_path / "frozen").predict(asked) == given


def test_a_dropped_feature_leaves_no_counts_also_after_an_unlearn(trained, reopened):
    stream, settings = whole_events(300), {"category": "c", "key": "id"}
    reopened(key="id", forgetting=True, **FEATURES).learn(stream)
    model = reopened(**settings)
    model.updater.unlearn("model", id=stream[0]["id"])
    model.learn([{"id": stream[1]["id"], "y": "Z"}])
    always = trained([stream[1] | {"y": "Z"}, *stream[2:]], **settings)
    assert model.report.vocabulary == always.report.vocabulary
    assert model.predict(c="c1").map == always.predict(c="c1").map
    assert "w1" not in str(model.tables())
    assert reopened(key="id", **FEATURES).report.features[0].values == 0


def test_a_worker_with_the_earlier_features_stops(tmp_path):
    with Updater({"m": Classifier(label="y", **FEATURES)}, tmp_path / "s.db") as old:
        old.update(events(10))
        Updater({"m": Classifier(label="y", text="t")}, tmp_path / "s.db").close()
        with pytest.raises(ConfigError, match="other settings"):
            old.update(events(10, seed=1))


@pytest.mark.parametrize(("features", "better"), [(FEATURES, "new"), ({"category": "c"}, "old")])
def test_a_challenger_is_compared_on_the_same_events(features, better):
    old = Classifier(label="y", text="t", key="id")
    updater = Updater({"old": old, "new": Classifier(label="y", labels_of="old", **features)})

    def total_gap():
        new, old = (updater.report()[name] for name in ("new", "old"))
        return (new.scores["served"].log_loss - old.scores["served"].log_loss) * new.tested

    stream = whole_events(1_500)
    updater.update(stream[:100])
    assert updater.report()["new"].comparison.difference is None
    before = total_gap()
    updater.update(stream[100:])
    updater.update([{"id": event["id"], "y": "A"} for event in stream[-20:]])
    found = updater.report()["new"].comparison
    assert (found.against, found.events, found.better) == ("old", 1_400, better)
    assert found.low < found.difference == pytest.approx((total_gap() - before) / 1_400, abs=1e-6)


def test_the_interval_holds_however_often_one_looks():
    chance, missed = np.random.default_rng(0), 0
    for _ in range(300):
        gaps = chance.laplace(size=5_000)
        totals, squares = gaps.cumsum(), (gaps**2).cumsum()
        missed += any(
            abs(totals[n - 1] / n) > always_valid_margin(n, totals[n - 1], squares[n - 1])
            for n in range(100, 5_001, 25)
        )
    assert missed <= 15


SILENT = """
store = "{store}"
sources.paid = {{ url = "paid.jsonl", time = "at" }}

[classifiers.fraud]
label = "y"
key = "id"
category = "c"
default_label = "ok"
label_within = "2d"
"""


def test_default_labels_count_once_through_kills(product, store_url, tmp_path, trained):
    stream = payments(300)
    lines = [json.dumps(one) + "\n" for one in stream]
    (tmp_path / "app.toml").write_text(SILENT.format(store=store_url))
    command = "run", "app.toml", "--until-end", "--json"
    for fault, part in ("die_after_commit(1)", lines[:150]), ("die_before_commit(1)", lines[150:]):
        with (tmp_path / "paid.jsonl").open("a") as file:
            file.writelines(part)
        assert product(*command, prelude=prelude_of(fault)).wait() == -signal.SIGKILL
    last = product(*command)
    assert last.wait() == 0
    found, unbroken = last.json["models"]["fraud"], trained(stream, time="at", **SILENCE).report
    assert [row["successes"] for row in found["rows"]] == [row.successes for row in unbroken.rows]
    assert found["scores"]["served"]["log_loss"] == unbroken.scores["served"].log_loss


def test_over_http_a_challenger_learns_what_is_posted_and_a_stray_label_is_told(product, tmp_path):
    (tmp_path / "app.toml").write_text(
        'listen = "${LISTEN}"\nsources.none.url = "http"\n'
        'classifiers.new = { label = "y", text = "t", labels_of = "old" }\n'
        'classifiers.old = { label = "y", category = "c", key = "id", '
        'default_label = "A", label_within = "3s" }\n'
    )
    running, stream = product("run", tmp_path / "app.toml").ready(), events(400)
    first = [{"features": {"c": "p", "t": "w"}, "label": label} for label in "ABC"]
    running.post("/v1/models/old/learn", json=first).raise_for_status()
    asked = [{"id": one["id"], "features": features_of(one)} for one in stream]
    running.post("/v1/models/old/predict", json=asked).raise_for_status()
    labels = [{"id": one["id"], "label": one["y"]} for one in stream if one["y"] != "A"]
    assert "warning" not in running.post("/v1/models/old/learn", json=labels).json()
    stray = running.post("/v1/models/old/learn", json={"id": "gone", "label": "B"}).json()
    assert stray["unmatched"] == ["gone"] and "expired" in stray["warning"]

    def report():
        return running.get("/v1/report").json()["models"]["new"]

    eventually(
        lambda: report()["tested"] == 403 and not report()["late_labels"]["waiting_features"]
    )
    assert report()["features"][0]["values"] > 10
    eventually(lambda: report()["comparison"]["events"] == 303)
    assert "live" not in report()["scores"]
