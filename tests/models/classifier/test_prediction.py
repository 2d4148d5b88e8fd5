import math
import random

import numpy as np
import pytest
from river.naive_bayes import MultinomialNB as RiverNB
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import CategoricalNB, MultinomialNB

from stream_bayes import limits
from stream_bayes.errors import InputError

HAM_AND_SPAM = [{"t": "a a a a", "y": "ham"}, {"t": "b", "y": "spam"}]


def test_before_any_learning_the_decision_is_null(trained):
    prediction = trained(text="t").predict(t="hello")
    assert (prediction.decision, prediction.probabilities, prediction.mle) == (None, {}, None)


def test_the_only_class_is_certain(trained):
    prediction = trained([{"t": "x", "y": "A"}], text="t").predict(t="x")
    assert prediction.decision == "A"
    assert prediction.probabilities == prediction.map == prediction.mle == {"A": 1}
    assert prediction.reasons == []


def test_a_new_feature_or_value_is_ignored_and_changes_nothing(trained):
    model = trained(HAM_AND_SPAM, text="t", category="c")
    before = model.tables()
    known, with_new = model.predict(t="b"), model.predict(t="b new", c="new", other=1)
    assert (with_new.decision, with_new.map, with_new.mle) == (known.decision, known.map, known.mle)
    assert model.tables() == before


def test_unseen_words_favour_no_class(trained):
    assert trained(HAM_AND_SPAM, text="t").predict(t="z z z").map == {"ham": 0.5, "spam": 0.5}


def test_empty_texts_leave_the_class_prior(trained):
    prediction = trained([{"t": "", "y": y} for y in "AAAB"], text="t").predict(t="")
    assert prediction.map == pytest.approx({"A": 4 / 6, "B": 2 / 6})
    assert prediction.mle == pytest.approx({"A": 0.75, "B": 0.25})


def test_a_class_whose_numbers_never_vary_is_no_trouble(trained):
    events = [{"x": x, "y": y} for x, y in zip([0, 0, 0, 1, 3], "AAABB", strict=True)]
    assert trained(events, number="x").predict(x=0).decision == "A"


def test_values_that_veto_every_class_leave_no_mle_but_a_map(trained):
    prediction = trained(HAM_AND_SPAM, text="t").predict(t="a b")
    assert prediction.mle is None
    assert prediction.map == {"ham": 0.5, "spam": 0.5}


def test_a_text_of_100_000_tokens_has_finite_probabilities(trained):
    words = [f"w{n}" for n in range(100_000)]
    events = [{"t": " ".join(words), "y": "long"}, {"t": "w1 short", "y": "short"}]
    prediction = trained(events, text="t").predict(t=" ".join(words))
    assert prediction.decision == "long"
    for chances in (prediction.probabilities, prediction.map, prediction.mle):
        assert sum(chances.values()) == pytest.approx(1)


@pytest.mark.parametrize(("missing_costs", "decision"), [(20, "fraud"), (5, "fine")])
def test_the_decision_has_the_least_expected_cost(trained, missing_costs, decision):
    events = [{"c": "same", "y": "fraud" if n % 10 == 5 else "fine"} for n in range(1_000)]
    model = trained(events, category="c", costs={"fraud": {"fine": missing_costs}})
    prediction = model.predict(c="same")
    assert prediction.probabilities["fraud"] == pytest.approx(0.1, abs=0.01)
    assert prediction.decision == decision


def test_reasons_are_the_log_odds_that_each_value_adds(trained):
    events = [{"c": "a\tb", "x": 100, "y": "A"}] * 3 + [{"c": "other", "x": 1, "y": "B"}]
    model = trained(events, category="c", number="x", smoothing=1, weighted=False)
    reasons = model.predict(c="a\tb", x=101).reasons
    assert [(one.feature, one.value) for one in reasons] == [("c", "a\tb"), ("x", "98.7 to 107.6")]
    assert reasons[0].weight == pytest.approx(math.log((4.5 / 6) / (0.5 / 2)), abs=1e-6)


def test_a_dotted_field_may_come_nested_or_flat(trained):
    events = [{"user": {"plan": plan}, "y": plan} for plan in ("free", "pro")]
    model = trained(events, category="user.plan")
    assert model.predict(user={"plan": "pro"}) == model.predict(**{"user.plan": "pro"})
    assert model.predict(user={"plan": "pro"}).decision == "pro"


@pytest.mark.parametrize("spelling", [1, 1.0, "1", " 1 ", "1.0", np.int8(1)])
def test_one_value_has_many_spellings(trained, spelling):
    model = trained(
        [{"c": 0, "x": 5, "y": "A"}, {"c": 1, "x": 1, "y": "B"}], category="c", number="x"
    )
    assert len(model.predict(c=spelling, x=spelling).reasons) == 2
    assert model.predict(c=spelling, x=spelling) == model.predict(c=1, x=1)


@pytest.mark.parametrize("learned", ["café", "cafe\u0301"])
@pytest.mark.parametrize("asked", ["café", "cafe\u0301"])
def test_an_accent_may_be_a_character_of_its_own(trained, learned, asked):
    model = trained([{"c": "tea", "y": "A"}, {"c": learned, "y": "B"}], category="c")
    assert model.predict(c=asked).decision == "B"


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"x": "many"}, "x is not a number"),
        ({"x": True}, "x is not a number"),
        ({"t": ["a"]}, "t is an object or a list"),
        ({"c": {"a": 1}}, "c is an object or a list"),
        ({"c": "a" * 1_001}, "c is over 1,000 bytes"),
        ({"t": "a" * (limits.TEXT_BYTES + 1)}, "t is over 1,048,576 bytes"),
        ({"t": "\ud800"}, "t: not UTF-8"),
    ],
)
def test_a_wrong_value_is_refused_by_name(trained, features, message):
    model = trained(text="t", category="c", number="x")
    with pytest.raises(InputError, match=message):
        model.predict(**features)
    assert model.learn([features | {"y": "A"}]).report.rejected == 1


def _messages():
    chance = random.Random(1)
    words = [first + second for first in "abcdef" for second in "uvwxyz"]
    return [
        {"t": " ".join(chance.sample(words[label * 5 :], 6)), "y": f"class {label}"}
        for label in chance.choices(range(3), [5, 2, 1], k=300)
    ]


def _to_mean_size(labels):
    """Smoothing by a class's share is even smoothing of classes that are all of one size."""
    _, places, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return (sizes.mean() / sizes)[places]


def test_the_map_of_a_text_is_scikit_learns(trained):
    events, words = _messages(), CountVectorizer(binary=True)
    labels = [event["y"] for event in events]
    prior = (np.unique(labels, return_counts=True)[1] + 1) / (len(labels) + 3)
    counts = words.fit_transform(event["t"] for event in events)
    oracle = MultinomialNB(alpha=0.1, class_prior=prior).fit(counts, labels, _to_mean_size(labels))
    model = trained(events, text="t")
    ours = [list(model.predict(**event).map.values()) for event in events]
    assert ours == pytest.approx(oracle.predict_proba(counts), abs=1e-8)


def test_the_map_of_categories_is_scikit_learns(trained):
    chance = np.random.default_rng(2)
    labels = chance.integers(3, size=200)
    values = (chance.integers(3, size=(200, 2)) * (labels[:, None] + 1)) % [3, 5]
    events = [{"a": a, "b": b, "y": y} for (a, b), y in zip(values, labels, strict=True)]
    prior = (np.bincount(labels) + 1) / 203
    oracle = CategoricalNB(alpha=2, class_prior=prior).fit(values, labels, _to_mean_size(labels))
    model = trained(events, category=["a", "b"], smoothing=2)
    ours = [list(model.predict(**event).map.values()) for event in events]
    assert ours == pytest.approx(oracle.predict_proba(values), abs=1e-8)


def test_the_map_of_a_text_is_rivers_but_for_the_class_prior(trained):
    events, oracle = _messages(), RiverNB(alpha=0.1)
    for event, weight in zip(events, _to_mean_size([one["y"] for one in events]), strict=True):
        oracle.learn_one(dict.fromkeys(event["t"].split(), weight), event["y"])
    model = trained(events, text="t")
    for event in events[:20]:
        theirs = oracle.predict_proba_one(dict.fromkeys(event["t"].split(), 1))
        weights = {name: theirs[name] * (n + 1) / n for name, n in model.classes.items()}
        expected = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        assert model.predict(**event).map == pytest.approx(expected, abs=1e-8)


def test_pairs_average_the_one_dependence_estimators(trained):
    chance = random.Random(3)
    events = [{name: chance.choice("pqr") for name in "abcy"} for _ in range(150)]
    query = {"a": "p", "b": "q", "c": "r"}

    def count(**values):
        return sum(values.items() <= event.items() for event in events)

    def with_parent(y, parent):
        given = {"y": y, parent: query[parent]}
        a = 0.1 * count(y=y) / 50
        children = [{name: query[name]} for name in query if name != parent]
        return (count(y=y) + 1) * math.prod(
            [(count(**given) + a) / (count(y=y) + 3 * a)]
            + [(count(**given, **child) + a) / (count(**given) + 3 * a) for child in children]
        )

    joint = {y: sum(with_parent(y, parent) for parent in query) for y in "pqr"}
    expected = {y: weight / sum(joint.values()) for y, weight in joint.items()}
    model = trained(events, category=list(query), pairs=True)
    assert model.predict(**query).map == pytest.approx(expected)
