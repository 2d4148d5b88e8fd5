import math
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import limits
from stream_bayes.models.classifier import training

pytestmark = pytest.mark.slow

FEATURES = {"text": "t", "category": ["c", "d"], "number": "x"}
texts = st.lists(
    st.sampled_from(["a", "B", "ß", "ss", "好吃的", "12", "!", "\\", "é" * 99]), max_size=4
)
events = st.fixed_dictionaries(
    {"y": st.sampled_from(["A", "B", "A", "B", "c\td", 1, 1.0])},
    optional={
        "t": texts.map(" ".join) | st.sampled_from([None, 12, "12.0", "a\0B"]),
        "c": st.sampled_from(["p", " p", "q\n", "\\N", True, "true", "", "é" * 400]),
        "d": st.sampled_from([0, 1, "1", 1.0, 2.5]),
        "x": st.sampled_from([0, -0.0, 1, 1.01, -1, 1e-320, 1e305, "8", 8, None]),
    },
)
variants = st.fixed_dictionaries(
    {
        "pairs": st.booleans(),
        "weighted": st.sampled_from([None, False]),
        "max_values": st.sampled_from([3, 12, 1_000]),
        "costs": st.sampled_from([{}, {"A": {"B": 3}}]),
    }
)


@settings(max_examples=30)
@given(st.lists(events, min_size=1, max_size=25), variants, st.integers(1, 9))
def test_every_count_and_figure_is_the_same_at_any_batch_size(trained, stream, variant, batch):
    whole, cut = (trained(stream, batch=size, **FEATURES, **variant) for size in (None, batch))
    assert cut.tables() == whole.tables()
    assert cut.report == whole.report


@settings(max_examples=30)
@given(st.lists(events, min_size=1, max_size=15), variants)
def test_a_batch_is_scored_as_single_predictions_would_be(trained, stream, variant):
    single, losses, cost = trained(**FEATURES, **variant), {"mle": 0, "map": 0, "served": 0}, 0
    for event in stream:
        truth, prediction = str(event["y"]).removesuffix(".0"), single.predict(**event)
        estimates = (prediction.mle or {}, prediction.map, prediction.probabilities)
        for name, chances in zip(losses, estimates, strict=True):
            losses[name] -= math.log(max(chances.get(truth, 0), 1e-15)) / len(stream)
        mistake = variant["costs"].get(truth, {}).get(prediction.decision, 1)
        cost += mistake * (prediction.decision != truth) / len(stream)
        single.learn([event])
    report = trained(stream, **FEATURES, **variant).report
    assert {name: report.scores[name].log_loss for name in losses} == pytest.approx(
        losses, abs=1e-6
    )
    assert report.cost == pytest.approx(cost)


@settings(max_examples=20)
@given(st.lists(events, min_size=1, max_size=25), st.data())
def test_what_is_learned_does_not_depend_on_order(trained, stream, data):
    orders = (stream, data.draw(st.permutations(stream)))
    first, second = (trained(order, pairs=True, **FEATURES) for order in orders)
    assert first.tables("entries", "classes") == second.tables("entries", "classes")


@settings(max_examples=15)
@given(st.lists(events, min_size=1, max_size=25), variants)
def test_the_chunks_that_a_batch_is_cut_into_change_nothing(trained, stream, variant):
    whole = trained(stream, **FEATURES, **variant).tables()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_CELLS_PER_CHUNK", 60)
        assert trained(stream, **FEATURES, **variant).tables() == whole


@pytest.mark.parametrize("batch", [1, None])
def test_labels_0_and_1_are_two_classes_however_they_come(trained, batch):
    stream = [{"t": "x", "y": y} for y in (0, 1, 1.0, "0", "1")]
    assert trained(stream, batch=batch, text="t").classes == {"0": 2, "1": 3}


def test_an_event_without_a_label_is_rejected(trained):
    report = trained([{"t": "x", "y": "A"}, {"t": "x"}, {"t": "x", "y": ""}], text="t").report
    assert (report.events, report.rejects) == (1, {"y is missing": 2})


def test_the_longest_text_is_learned_and_a_longer_one_is_rejected_alone(trained):
    longest = "é" * (limits.TEXT_BYTES // 2)
    stream = [{"t": longest, "y": "B"}, {"t": longest + "!", "y": "C"}, {"t": "x", "y": "A"}]
    model = trained(stream, text="t")
    assert model.report.rejects == {"t is over 1,048,576 bytes": 1}
    assert (model.classes, model.predict(t=longest).decision) == ({"A": 1, "B": 1}, "B")


def test_a_full_vocabulary_says_so_and_learning_goes_on(trained):
    model = trained([{"t": "a b", "y": "A"}, {"t": "c d e", "y": "B"}], text="t", max_values=3)
    model.learn([{"t": "a f", "y": "C"}] * 5)
    assert (model.report.vocabulary, model.report.vocabulary_full) == (3, True)
    assert "raise max_values" in model.report.warnings[0]
    assert model.predict(t="a").decision == "C"
    assert model.predict(t="d e f") == model.predict()


@pytest.mark.parametrize("batch", [1, 4, None])
def test_more_classes_leave_room_for_fewer_values(trained, monkeypatch, batch):
    monkeypatch.setattr(limits, "CLASSIFIER_COUNTS", 12)
    stream = [{"c": n, "y": label} for n, label in enumerate("AAABBCCCC")]
    report = trained(stream, batch=batch, category="c").report
    assert (report.vocabulary, report.vocabulary_full) == (5, True)


@pytest.mark.parametrize("batch", [600, None])
@pytest.mark.parametrize("key", [None, "id"])
def test_a_class_past_the_limit_is_rejected_and_the_rest_learn_on(trained, batch, key):
    labels = [*range(limits.CLASSES + 2), 0]
    stream = [{"id": n, "t": "x", "y": y} for n, y in enumerate(labels)]
    model = trained(stream, batch=batch, text="t", key=key)
    assert (len(model.classes), model.classes["0"]) == (limits.CLASSES, 2)
    assert model.report.rejects == {"a new label, past the limit of 1,000 classes": 2}


def test_the_longest_names_fit_in_any_store(store_url):
    from stream_bayes import Classifier, Updater

    long = "".join(chr(33 + n * n % 89) + "\\" for n in range(500))
    event = {"t": "é" * 9_000, "c": long, "d": long[::-1], "y": "\\" * 1_000, "id": long}
    model = Classifier(label="y", text="t", category=["c", "d"], pairs=True, key="id")
    with Updater({"model": model}, store_url) as updater:
        updater.update([event, event | {"c": long[:-1] + "!", "id": 2, "y": "other"}])
        assert updater.predict("model", event).decision == event["y"]


MANUAL = Path(__file__).parents[3] / "docs" / "naive-bayes.md"
TARGETS = {
    "sms": ("sms", {"label": "type", "text": "text"}, 0.987, 0.070),
    "banking77": ("banking77", {"label": "category", "text": "text"}, 0.790, 1.05),
    "waimai": ("waimai", {"label": "label", "text": "review"}, 0.865, 0.340),
    "mushroom": ("mushroom", {"label": "type"}, 0.986, 0.055),
    "mushroom with pairs": ("mushroom", {"label": "type", "pairs": True}, 0.997, 0.022),
}
WEIGHTED_TARGETS = {
    "sms": (0.988, 0.058),
    "banking77": (0.820, 0.86),
    "waimai": (0.887, 0.295),
    "mushroom": (0.995, 0.026),
}


def public_set(public_data, target):
    name, options, *_ = TARGETS[target]
    rows = pl.read_csv(public_data / f"{name}.csv.gz", infer_schema=False)
    return rows, options if "text" in options else options | {"category": rows.columns[1:]}


@pytest.mark.parametrize("target", WEIGHTED_TARGETS)
def test_weighted_meets_its_target_with_the_defaults_as_the_manual_says(
    trained, public_data, target
):
    (rows, options), (accuracy, log_loss) = (
        public_set(public_data, target),
        WEIGHTED_TARGETS[target],
    )
    score = trained(rows, **options).report.scores["served"]
    assert (score.accuracy >= accuracy, score.log_loss <= log_loss) == (True, True), score
    assert f"| {score.accuracy:.1%} / {score.log_loss:.3f} |" in MANUAL.read_text("utf-8")


@pytest.mark.parametrize("target", TARGETS)
def test_served_meets_its_target_at_any_batch_size_as_the_manual_says(trained, public_data, target):
    (rows, options), (accuracy, log_loss) = public_set(public_data, target), TARGETS[target][2:]
    whole, *cut = (trained(rows, batch=size, weighted=False, **options) for size in (None, 2_500))
    assert whole.report.scores["served"].accuracy >= accuracy
    assert whole.report.scores["served"].log_loss <= log_loss
    for model in cut:
        assert model.current_tables() == whole.current_tables()
    scores = map(whole.report.scores.get, ("mle", "map", "served"))
    cells = (f"{one.accuracy:.1%} / {one.log_loss:.3f}" for one in scores)
    assert " | ".join(cells) in MANUAL.read_text("utf-8")
