import math
import pickle

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import checks, compose, datasets, evaluate, feature_extraction, metrics, preprocessing

from stream_bayes import Classifier, Updater
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.river import NaiveBayes

pytestmark = pytest.mark.slow

features = st.fixed_dictionaries(
    {},
    optional={
        "t": st.lists(st.sampled_from(["a", "B", "b", "好吃", "12!"]), max_size=4).map(" ".join),
        "c": st.sampled_from(["p", "q", "3", True, None]),
        "x": st.sampled_from([0.0, 1.0, 1, 1.01, -7.5, 1e9, math.nan]),
    },
)


@pytest.mark.parametrize("mode", [{}, {"forgetting": True}])
def test_it_passes_every_one_of_rivers_checks(mode):
    assert not NaiveBayes()._unit_test_skips()
    checks.check_estimator(NaiveBayes(**mode))


def test_it_learns_in_a_pipeline():
    model = compose.Discard("is_popular") | preprocessing.MinMaxScaler() | NaiveBayes()
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.85
    )


@settings(max_examples=40)
@given(st.lists(st.tuples(features, st.sampled_from("ABC")), max_size=15), features)
def test_its_probabilities_are_the_classifiers_map(stream, query):
    single = NaiveBayes(text="t", smoothing=0.5, weighted=False)
    for x, y in stream:
        single.learn_one(x, y)
    model = Classifier(label="y", text="t", category="c", number="x", smoothing=0.5)
    with Updater({"model": model}) as updater:
        updater.update([x | {"y": y} for x, y in stream])
        assert single.predict_proba_one(query) == pytest.approx(updater.predict("model", query).map)


def test_a_bag_of_words_is_about_as_good_as_text(public_data):
    rows = pl.read_csv(public_data / "sms.csv.gz").head(1_500)
    stream = [({"t": text}, kind == "spam") for kind, text in rows.iter_rows()]
    bag, text = (
        evaluate.progressive_val_score(stream, model, metrics.F1()).get()
        for model in (feature_extraction.BagOfWords(on="t") | NaiveBayes(), NaiveBayes(text="t"))
    )
    assert bag > max(text - 0.08, 0.85)


def test_an_int_is_the_float_of_its_value():
    model = NaiveBayes()
    for x, y in [(500.0, "A"), (20.0, "B")] * 10:
        model.learn_one({"x": x}, y)
    assert model.predict_proba_one({"x": 500}) == model.predict_proba_one({"x": 500.0})
    assert model.predict_proba_one({"x": 500})["A"] > 0.9


def test_labels_keep_their_type_and_1_is_1_point_0():
    model = NaiveBayes()
    model.learn_one({"x": 1}, 0)
    model.learn_one({"x": 2.0}, 1)
    assert (model.predict_one({"x": 1.0}), model.predict_one({"x": 2})) == (0, 1)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"a": "p", "b": [1]}, "B", "b: a list is no category"),
        ("a text", "B", "x must be a dict"),
        ({"a": "p"}, None, "y: None is no label"),
        ({"a": "p"}, math.nan, "y: nan is no label"),
    ],
)
def test_a_bad_event_is_refused_and_changes_nothing(x, y, message):
    model = NaiveBayes()
    with pytest.raises(InputError, match=message):
        model.learn_one(x, y)
    assert pickle.dumps(model) == pickle.dumps(NaiveBayes())


def test_smoothing_must_be_above_zero():
    with pytest.raises(ConfigError, match="smoothing"):
        NaiveBayes(smoothing=0)
