import math
from collections import Counter, defaultdict

import pytest

from stream_bayes import Classifier, ConfigError, Updater
from stream_bayes.river import NaiveBayes
from tests.models.classifier.streams import FEATURES, events, features_of

pytestmark = pytest.mark.slow

MODES = [{"weighted": True}, {"forgetting": True}]


def reference_losses(stream):
    """The formulas of docs/naive-bayes.md for one text field, an event at a time."""
    counts, totals, classes = defaultdict(Counter), Counter(), Counter()
    moved, squares, slopes = Counter(), Counter(), Counter()
    for seen, (words, label) in enumerate(stream, 1):
        mean = sum(totals[c] + 1 for c in classes) / max(len(classes), 1)
        ratio = {
            (w, c): math.log(counts[w][c] * mean / (totals[c] + 1) + 0.5) / math.sqrt(len(words))
            for w in words
            for c in classes
        }
        odds = {
            c: (n + 1)
            * math.exp(moved["bias", c])
            * math.exp(sum((1 + moved["gain"] + moved[w]) * ratio[w, c] for w in words))
            for c, n in classes.items()
        }
        yield -math.log(odds[label] / sum(odds.values()) if label in odds else 1e-15)
        if label in odds:
            error = {c: (c == label) - odds[c] / sum(odds.values()) for c in odds}
            own = {w: sum(ratio[w, c] * error[c] for c in odds) for w in words}
            own["gain"] = sum(own.values())
            own |= {("bias", c): error[c] for c in odds}
            slopes.update(own)
            squares.update({name: slope**2 for name, slope in own.items()})
        if seen % (4 if seen < 256 else 32 if seen < 1_024 else 64) == 0:
            for name, slope in slopes.items():
                rate = 0.1 if name == "gain" else 0.3 if isinstance(name, tuple) else 1
                moved[name] += rate * slope / math.sqrt(1 + squares[name])
            slopes.clear()
        classes[label] += 1
        totals[label] += len(words)
        for word in words:
            counts[word][label] += 1


def test_the_scores_are_those_of_the_documented_formulas(trained):
    stream = [
        {"t": e["t"].translate(str.maketrans("0123456789", "abcdefghij")), "y": e["y"]}
        for e in events(1_200)
    ]
    losses = list(reference_losses([(set(one["t"].split()), one["y"]) for one in stream]))
    score = trained(stream, text="t", weighted=True).report.scores["served"]
    assert score.log_loss == pytest.approx(sum(losses) / len(losses), abs=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_batch_sizes_change_nothing(trained, mode):
    stream = events(40, classes="BC") + events(1_100, seed=1)
    whole = trained(stream, **FEATURES, **mode)
    cut = trained(stream[:45], batch=1, **FEATURES, **mode).learn(stream[45:], 77)
    tables = ("entries", "weights", "slopes", "recent", "scores", "outcomes")
    assert cut.tables(*tables) == whole.tables(*tables)
    assert cut.report == whole.report


@pytest.mark.parametrize("mode", MODES)
def test_batch_sizes_change_nothing_with_corrections_and_a_full_vocabulary(trained, mode):
    stream = [event | {"id": at % 70} for at, event in enumerate(events(200))]
    settings = {"key": "id", "max_values": 30, **FEATURES, **mode}
    assert trained(stream, batch=13, **settings).tables() == trained(stream, **settings).tables()


@pytest.mark.parametrize("mode", [*MODES, {"weighted": True, "max_values": 20}])
def test_what_is_scored_is_what_would_have_been_served(trained, mode):
    stream, model = events(100), trained(events(70, seed=1), **FEATURES, **mode)
    before, losses = model.report.scores["served"].log_loss * 70, 0
    for event in stream[:30]:
        losses -= math.log(model.predict(**features_of(event)).probabilities[event["y"]])
        model.learn([event])
    assert model.report.scores["served"].log_loss * 100 - before == pytest.approx(losses, abs=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_the_river_estimator_is_the_same_model(trained, mode):
    stream, single = events(600), NaiveBayes(text="t", **mode)
    for event in stream:
        single.learn_one(features_of(event), event["y"])
    model = trained(stream, **FEATURES, **mode)
    for query in map(features_of, events(20, seed=1)):
        expected = model.predict(**query).probabilities
        assert single.predict_proba_one(query) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_reasons_add_up_to_the_served_log_odds(trained, mode):
    model = trained(events(500, classes="AB"), **FEATURES, **mode)
    blank, given = model.predict(), model.predict(t="w1 w2", c="c0", x=1.5)
    odds = [math.log(one.probabilities["A"] / one.probabilities["B"]) for one in (blank, given)]
    assert given.decision == "A" and {"w1", "w2", "c0"} <= {one.value for one in given.reasons}
    assert sum(one.weight for one in given.reasons) == pytest.approx(odds[1] - odds[0], abs=1e-4)


def test_the_mle_and_the_map_stay_as_they_are_and_smoothing_leaves_the_weights(trained):
    stream = events(200)
    plain, weighted = trained(stream, weighted=False, **FEATURES), trained(stream, **FEATURES)
    smooth = trained(stream, weighted=True, smoothing=5, **FEATURES)
    for name in ("mle", "map"):
        assert weighted.report.scores[name] == plain.report.scores[name]
    assert weighted.predict(t="w1").map == plain.predict(t="w1").map
    assert weighted.predict(t="w1").probabilities == smooth.predict(t="w1").probabilities


def test_the_share_of_naive_bayes_starts_whole_and_falls_where_it_is_wrong(trained):
    copies = [dict.fromkeys("abcdefgh", event["c"]) | event for event in events(2_000)]
    model = trained(copies[:3], category=[*"abcdefgh"], text="t", weighted=True)
    assert model.report.naive_bayes_share == 1
    assert model.learn(copies[3:]).report.naive_bayes_share < 0.8
    shares = model.updater.history("model").filter(estimator="served")["naive_bayes_share"]
    assert shares[0] == 1 and shares[-1] < 0.8
    assert trained(copies[:5], text="t", weighted=False).report.naive_bayes_share is None


def test_forgetting_follows_a_change_sooner(trained):
    stream = events(3_000) + events(1_000, seed=1, shift=1)
    plain, weighted, forgetting = (
        trained(stream, **FEATURES, **mode).report.scores["served"].recent_accuracy
        for mode in ({"weighted": False}, *MODES)
    )
    assert plain < 0.3 < weighted < forgetting - 0.05


@pytest.mark.parametrize("x", [1.7e308, -1e-320, 0])
def test_an_extreme_number_spoils_no_probability(trained, x):
    model = trained([*events(50), {"x": x, "y": "A"}, *events(50)], forgetting=True, **FEATURES)
    for query in (x, 3):
        assert sum(model.predict(x=query).probabilities.values()) == pytest.approx(1)


def test_two_workers_that_share_a_store_learn_what_one_would(trained, tmp_path):
    stream, model = events(300), {"model": Classifier(label="y", forgetting=True, **FEATURES)}
    with Updater(model, tmp_path / "s.db") as one, Updater(model, tmp_path / "s.db") as other:
        for at in range(0, 300, 25):
            (one, other)[at % 2].update(stream[at : at + 25])
    with Updater(model, tmp_path / "s.db") as restarted:
        assert restarted.report()["model"] == trained(stream, forgetting=True, **FEATURES).report


def test_turned_on_for_a_running_model_the_weights_start_from_its_counts(tmp_path):
    def opened(**mode):
        return Updater({"model": Classifier(label="y", **FEATURES, **mode)}, tmp_path / "s.db")

    with opened(weighted=False) as plain:
        plain.update(events(500))
    with opened(forgetting=True) as weighted:
        assert weighted.predict("model", {"t": "w0 w1", "c": "c0"}).probabilities["A"] > 0.9
        weighted.update(events(20, seed=1))
        assert (weighted.report()["model"].tested, weighted.report()["model"].weighted) == (
            520,
            True,
        )


def test_pairs_are_refused():
    with pytest.raises(ConfigError, match=r"pairs: .* not both"):
        Classifier(label="y", category=["a", "b"], pairs=True, forgetting=True)
