import itertools
import math
import random

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score, precision_recall_fscore_support

from stream_bayes import Classifier
from stream_bayes.errors import ConfigError
from tests.services import eventually

pytestmark = pytest.mark.slow


def noisy(count, right=0.9, seed=0):
    """Events whose one clue is right that often, and is given three times over."""
    chance = random.Random(seed)
    for _ in range(count):
        label = chance.random() < 0.5
        clue = label == (chance.random() < right)
        yield {"a": clue, "b": clue, "c": clue, "y": label}


def test_an_empty_model_reports_no_figure_that_does_not_exist(trained):
    report = trained(text="t").report
    assert (report.rows, report.cost, report.scores["served"].accuracy) == ([], None, None)
    assert report.features[0].prior_weight == 1


def test_each_class_has_one_pseudo_count(trained):
    no, yes = trained(
        [{"c": 1, "y": y} for y in ("yes", "no", "yes", "yes")], category="c"
    ).report.rows
    assert (yes.successes, yes.trials, yes.mle, no.mle) == (3, 4, 0.75, 0.25)
    assert (yes.map, yes.prior_weight) == pytest.approx((4 / 6, 2 / 6))


def test_six_binary_features_need_13_parameters_in_place_of_127(trained):
    stream = [dict.fromkeys("abcdefy", bit) for bit in (0, 1)]
    parameters = trained(stream, category=list("abcdef")).report.parameters
    assert (parameters.naive, parameters.joint, parameters.joint_digits) == (13, 127, 3)


def test_a_joint_table_too_large_to_write_is_told_by_its_digits(trained):
    words = " ".join(map("".join, itertools.islice(itertools.product("abcdefg", repeat=4), 2_000)))
    parameters = trained([{"t": words, "y": "A"}], text="t").report.parameters
    assert (parameters.joint, parameters.joint_digits) == (None, len(str(2**2_000)))


def test_a_features_prior_weight_fades(trained):
    stream = [{"c": n % 4, "y": n % 2} for n in range(20)]
    model = trained(stream, category="c", smoothing=1)
    assert model.report.features[0].prior_weight == pytest.approx(4 / 14)
    assert model.learn(stream).report.features[0].prior_weight == pytest.approx(4 / 24)


def test_a_copied_column_leads_dependence(trained):
    chance = np.random.default_rng(0)
    columns = dict(zip("aby", chance.integers(3, size=(3, 300)), strict=True))
    columns["copy"] = columns["b"]
    stream = [{name: column[n] for name, column in columns.items()} for n in range(300)]
    found = trained(stream, category=["a", "b", "copy"], pairs=True).report.dependence
    assert found[0].features == ["b", "copy"]
    for pair in found:
        first, second = (columns[name] for name in pair.features)
        classes = [columns["y"] == label for label in range(3)]
        expected = sum(own.mean() * mutual_info_score(first[own], second[own]) for own in classes)
        assert pair.information == pytest.approx(expected, abs=1e-8)


def _xor(seed):
    bits = np.random.default_rng(seed).integers(2, size=(1_000, 2))
    return [{"a": a, "b": b, "y": a ^ b} for a, b in bits.tolist()]


def test_without_pairs_xor_is_a_coin_toss(trained):
    # Sampling noise tips each of the four cells for long stretches, so one run scores 25% to 75%.
    models = [trained(_xor(seed), category=["a", "b"]) for seed in range(20)]
    accuracies = [model.report.scores["map"].accuracy for model in models]
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.1)
    for a, b in itertools.product((0, 1), repeat=2):
        chances = [model.predict(a=a, b=b).map["1"] for model in models]
        assert np.mean(chances) == pytest.approx(0.5, abs=0.03)


def test_pairs_learn_xor(trained):
    assert trained(_xor(0), category=["a", "b"], pairs=True).report.scores["map"].accuracy > 0.95


def test_precision_recall_and_accuracy_are_those_of_the_decisions_made(trained):
    stream, options = list(noisy(80, right=0.7)), {"category": "a", "costs": {"true": {"false": 2}}}
    single, decisions, likeliest = trained(**options), [], []
    for event in stream:
        prediction = single.predict(**event)
        decisions.append(prediction.decision or "none")
        likeliest.append(
            max(prediction.probabilities, key=prediction.probabilities.get, default="")
        )
        single.learn([event])
    truths = [str(event["y"]).lower() for event in stream]
    precision, recall, *_ = precision_recall_fscore_support(
        truths, decisions, labels=["false", "true"]
    )
    report = trained(stream, **options).report
    assert [row.precision for row in report.rows] == pytest.approx(precision)
    assert [row.recall for row in report.rows] == pytest.approx(recall)
    assert report.scores["served"].accuracy == np.equal(truths, likeliest).mean()


def test_calibration_undoes_evidence_that_was_counted_three_times(trained):
    model = trained(list(noisy(5_000)), category=list("abc"), weighted=False)
    prediction, report = model.predict(a=True, b=True, c=True), model.report
    assert prediction.map["true"] > 0.99
    assert prediction.probabilities["true"] == pytest.approx(0.9, abs=0.02)
    assert report.temperature == pytest.approx(2**1.5)
    assert report.calibration_error < 0.02
    assert sum(bin_.events for bin_ in report.reliability) == report.tested - 1
    assert all(bin_.low <= bin_.confidence <= bin_.high for bin_ in report.reliability)


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_stream_does_not_drift(trained, seed):
    report = trained(list(noisy(10_000, seed=seed)), category="a").report
    assert (report.drift, report.drift_at, report.warnings) == (False, None, [])


def test_a_rise_in_errors_is_drift_until_they_fall_again(trained):
    model = trained([*noisy(5_000), *noisy(1_000, right=0.6)], category="a")
    served = model.report.scores["served"]
    assert model.report.drift
    assert 5_000 < model.report.drift_at < 5_400
    assert model.report.warnings[0].startswith("Drift")
    assert (served.accuracy, served.recent_accuracy) == pytest.approx((0.85, 0.6), abs=0.04)
    assert not model.learn(list(noisy(2_000))).report.drift


def test_a_running_worker_logs_drift_once_and_exports_it(product, tmp_path):
    (tmp_path / "app.toml").write_text(
        'listen = "${LISTEN}"\nsources.clues.url = "http"\n'
        'classifiers.guess = { label = "y", category = "a" }\n'
    )
    # A look that had to import river would count as slow, and put the next one off.
    running = product("run", tmp_path / "app.toml", prelude="import river.drift").ready()
    line = "guess: Drift: the share of wrong answers has risen."

    def post(events):
        running.post("/v1/sources/clues/events", json=events).raise_for_status()

    post([*noisy(2_000), *noisy(1_000, right=0.6)])
    eventually(lambda: line in running.err)
    assert 'stream_bayes_classifier_drift{model="guess"} 1.0' in running.get("/metrics").text
    # The line about this reject shows that the log has had another look.
    post([*noisy(200, right=0.6), {"a": True}])
    eventually(lambda: "y is missing" in running.err)
    assert running.err.count(line) == 1


def test_tidying_drops_old_blocks_and_changes_no_figure(trained):
    model = trained(list(noisy(25_000)), category="a")
    before = model.report
    model.updater._maintenance.run()
    assert len(model.tables("blocks")["blocks"]) == 200 * 9 + 10 * 2  # Scores, and recalls.
    assert model.report == before


def test_learning_curves_end_at_the_reports_scores(trained):
    model = trained(list(noisy(500)), batch=70, category="a")
    curves = model.updater.history("model")
    for name, score in model.report.scores.items():
        curve = curves.filter(estimator=name)
        assert (curve["tested"][0], curve["tested"][-1]) == (1, 500)
        assert curve["log_loss"][0] == pytest.approx(-math.log(1e-15))
        assert curve["log_loss"][-1] == pytest.approx(score.log_loss)
        assert curve["accuracy"][-1] == pytest.approx(score.accuracy)


def test_the_telling_values_are_those_that_tell_classes_apart(trained):
    stream = [{"t": "the refund", "y": "billing"}, {"t": "the crash", "y": "bug"}] * 100
    telling = trained(stream, text="t").report.telling
    assert [(one.value, one.favours) for one in telling] == [
        ("crash", "bug"),
        ("refund", "billing"),
    ]
    assert telling[0].weight == pytest.approx(math.log(100.1 / 0.1))


@pytest.mark.parametrize("others", [0, 130])
@pytest.mark.parametrize(
    ("secret", "times"),
    [("swordfish", 1), ("swordfish", 10), ("swordfish", 99), ("hunter2", 99), ("40128888", 99)],
)
def test_a_rare_value_is_in_no_report(trained, secret, times, others):
    stream = [{"t": f"password {secret}", "c": f"{secret}@x.org", "d": 1, "y": "A"}] * times
    stream += [{"t": "crash", "c": "pro", "d": 2, "y": "B"}] * (others + 1)
    report = trained(stream, text="t", category=["c", "d"], pairs=True).report
    assert secret not in repr(report)
    assert ("crash" in repr(report)) == bool(others)


@pytest.mark.parametrize("replies", [10, 25, 99])
@pytest.mark.parametrize("secret", ["swordfish", "correct horse battery", "пароль", "芝麻开门"])
def test_a_password_that_a_thread_quotes_is_in_no_report(trained, secret, replies):
    stream = [{"t": "refund", "y": "billing"}, {"t": "crash", "y": "bug"}] * 100
    thread = f"my password is {secret}"
    for reply in range(replies):
        thread = f"any news {reply}? > {thread}"
        stream.append({"t": thread, "c": f"Re: {secret}", "y": ["login", "bug"][reply % 5 == 4]})
    report = trained(stream, text="t", category="c").report
    assert {one.value for one in report.telling} == {"refund", "crash"}
    assert secret.split()[0][:4] not in repr(report)


def test_common_codes_and_bins_are_shown_and_rare_bins_are_not(trained):
    stream = [{"t": "error404", "y": "A"}] * 100 + [{"t": "1234", "x": 1000, "y": "B"}] * 100
    report = trained([*stream, {"x": 77_000, "y": "A"}], text="t", number="x").report
    assert {one.value for one in report.telling} == {
        "error404",
        "1234",
        "3-digit",
        "4-digit",
        "939 to 1024",
    }


def test_labels_that_differ_by_case_and_costs_of_no_class_are_pointed_out(trained):
    stream = [{"c": 1, "y": y} for y in ("Spam", "spam", "ham")]
    twins, costs = trained(stream, category="c", costs={"spam": {"hamm": 2}}).report.warnings
    assert '"Spam", "spam" differ only by case' in twins
    assert '"hamm"' in costs
    assert 'Did you mean "ham"?' in costs


def test_the_table_shows_how_much_worse_the_mle_does(cli):
    rows = "t,y\n" + "".join(f"common w{'abcdefg'[n % 7]} x{n // 2},{n % 2}\n" for n in range(60))
    outcome = cli("classify", "-", "--format", "csv", "--label", "y", "--text", "t", stdin=rows)
    assert outcome.code == 0
    assert "times the MAP's" in outcome.out
    assert "Independence needs" in outcome.out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "text: name at least one field"),
        ({"text": "y"}, 'text: "y" is named twice'),
        ({"text": "a", "number": "a"}, 'number: "a" is named twice'),
        ({"text": " "}, "text: a field's name is empty"),
        ({"text": "a", "smoothing": 0}, "smoothing: give a number from"),
        ({"text": "a", "smoothing": math.nan}, "smoothing: give a number from"),
        ({"text": ["a", "b"], "pairs": True}, "pairs: needs 2 to 64 category or number"),
        ({"text": "a", "costs": {"A": {"B": -1}}}, "costs: Expected `float` >= 0"),
        ({"text": "a", "costs": {"A": {"B": math.nan}}}, "costs: Expected `float` >= 0"),
        ({"text": "a", "max_values": 0}, "max_values: Expected `int` >= 1"),
        ({"text": "a", "costs": {"A": 5}}, "costs: Expected `object`"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        Classifier(label="y", **settings)
