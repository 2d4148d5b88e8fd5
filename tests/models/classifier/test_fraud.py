"""Rare classes, numbers, and labels that are corrected or never come."""

import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

from stream_bayes import Classifier, ConfigError, InputError, Updater
from stream_bayes.stats.classifier import drift
from tests.models.classifier.streams import FEATURES, START, events, features_of

pytestmark = pytest.mark.slow

DAY = 86_400
MODES = [{}, {"weighted": False}, {"forgetting": True}]
SILENCE = {"key": "id", "category": "c", "default_label": "ok", "label_within": "2d"}


def corrected_rounds(rounds, size=100):
    stream = []
    for start in range(0, size * rounds, size):
        ids = range(start, start + size)
        stream += [{"id": n, "c": "bad" if n % 20 == 7 else f"c{n % 3}", "y": "ok"} for n in ids]
        stream += [{"id": n, "y": "fraud"} for n in ids if n % 20 == 7]
    return stream


def payments(count=600):
    """One every hour. Each tenth is a fraud, which is known a day later, or five."""
    stream = []
    for n in range(count):
        stream.append({"id": n, "c": "bad" if n % 10 == 3 else "good", "at": START + 3_600 * n})
        if n % 10 == 3:
            known = START + 3_600 * n + (5 if n % 20 == 3 else 1) * DAY
            stream.append({"id": n, "y": "fraud", "at": known})
    return sorted(
        (one for one in stream if one["at"] < START + 3_600 * count), key=lambda e: e["at"]
    )


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_corrections_reach_what_is_served(trained, mode):
    model = trained(corrected_rounds(20), batch=700, key="id", category="c", **mode)
    assert model.predict(c="bad").probabilities["fraud"] > 0.9
    assert model.predict(c="c1").probabilities["fraud"] < 0.02


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_the_scores_are_of_the_first_answers_and_the_last_labels(trained, mode):
    stream, settings = corrected_rounds(3, 20), {"key": "id", "category": "c", **mode}
    one_by_one, given = trained(**settings), {}
    for event in stream:
        if "c" in event:
            given[event["id"]] = one_by_one.predict(c=event["c"]).probabilities
        one_by_one.learn([event])
    labels = {event["id"]: event["y"] for event in stream}
    chances = np.array([given[n].get(label, 0) for n, label in labels.items()])
    report = trained(stream, **settings).report
    score = report.scores["served"]
    assert score.accuracy == pytest.approx((chances > 0.5).mean()) != 1
    assert score.log_loss == pytest.approx(-np.log(chances.clip(1e-15)).mean(), abs=1e-5)
    missed = sum(given[n].get("fraud", 0) < 0.5 for n in labels if labels[n] == "fraud")
    assert [(one.truth, one.decision, one.events) for one in report.confusions] == [
        ("fraud", "ok", missed)
    ]
    assert report == one_by_one.report


def test_a_correction_after_an_unlearn_moves_the_scores_as_if_it_had_never_come(trained):
    stream, settings = corrected_rounds(3), {"key": "id", "category": "c"}
    poison = [{"id": f"p{n}", "c": "bad", "y": "typo"} for n in range(9)]
    model = trained(poison + stream[:-5], batch=60, **settings)
    model.updater.unlearn("model", label="typo")
    assert model.learn(stream[-5:]).current_tables() == trained(stream, **settings).current_tables()


def test_a_class_that_gets_no_more_labels_never_comes_back(trained):
    tickets = pl.read_csv("examples/tickets.csv")
    model = trained(label="team", text="subject", category="plan")
    model.learn(pl.concat([tickets] * 5))
    asked = tickets.filter(team="billing").select("subject", "plan")
    for turn in range(12):
        model.learn(tickets.with_columns(pl.col("team").replace("billing", "finance")))
        assert turn < 2 or "billing" not in model.updater.predict("model", asked)["decision"]


@pytest.mark.parametrize("mode", MODES[:2], ids=str)
@pytest.mark.parametrize(("kind", "flag"), [("category", "yes"), ("number", 3), ("text", "a b")])
def test_a_fields_mere_presence_tells(trained, mode, kind, flag):
    stream = [{"y": "fraud", "f": flag} if n % 20 == 0 else {"y": "ok"} for n in range(2_000)]
    assert trained(stream, **{kind: "f"}, **mode).predict(f=flag).probabilities["fraud"] > 0.9


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_number_past_all_that_were_seen_goes_by_the_nearest(trained, mode):
    amounts = random.Random(0).sample(range(1, 5_001), 5_000)
    stream = [{"x": x, "y": "fraud" if x > 4_500 else "ok"} for x in amounts]
    model = trained(stream, number="x", **mode)
    decisions = [model.predict(x=x).decision for x in (-5, 0.1, 4_400, 4_600, 6_000, 1e9)]
    assert decisions == ["ok"] * 3 + ["fraud"] * 3


@pytest.mark.parametrize("mode", MODES[:2], ids=str)
@pytest.mark.parametrize(("low", "high"), [(1990, 2025), (41.6, 44.9), (-122.4, -121.9)])
def test_close_numbers_are_told_apart(trained, mode, low, high):
    model = trained([{"x": low, "y": "A"}, {"x": high, "y": "B"}] * 100, number="x", **mode)
    assert model.predict(x=low).probabilities["A"] > 0.9 < model.predict(x=high).probabilities["B"]


def test_numbers_that_share_even_the_finest_bin_are_told_apart(trained):
    chance = random.Random(0)
    times = [START + chance.randrange(DAY) for _ in range(2_000)]
    stream = [{"x": x, "y": x > START + DAY / 2} for x in times]
    assert trained(stream, number="x").report.scores["served"].recent_accuracy > 0.95


@pytest.mark.parametrize("mode", MODES[:2], ids=str)
def test_rare_words_of_the_large_class_do_not_favour_the_small_one(trained, mode):
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghij", k=6)) for _ in range(6_000)]
    ham = [{"t": " ".join(chance.sample(words, 8)), "y": "ham"} for _ in range(1_995)]
    stream = chance.sample([*ham, *[{"t": "win cash now", "y": "spam"}] * 5], 2_000)
    model = trained(stream, text="t", **mode)
    for _ in range(100):
        prediction = model.predict(t=" ".join(chance.sample(words, 8)))
        assert prediction.decision == "ham" and prediction.map["ham"] > 0.5


@pytest.mark.parametrize("mode", MODES[:2], ids=str)
def test_an_empty_text_gets_about_the_classes_shares(trained, mode):
    chance, stream = random.Random(0), []
    for _ in range(6_000):
        [label] = chance.choices([0, 1, 2], [97.3, 1.7, 1])
        words = [f"w{'abcdefghijklmnopqrstuvwxyz'[chance.randrange(20) + 2 * label]}" for _ in "12"]
        copies = " ".join(word + copy for word in words for copy in "abcdef")
        stream.append({"t": copies, "y": label})
    chances = trained(stream, text="t", **mode).predict(t="").probabilities
    assert 0.01 < 1 - chances["0"] < 0.06


def test_turkish_capitals_are_one_token_with_their_small_letters(trained):
    model = trained([{"t": "İstanbul", "y": "A"}, {"t": "istanbul", "y": "A"}], text="t")
    assert model.learn([{"t": "x", "y": "B"}]).report.vocabulary == 2
    assert model.predict(t="İSTANBUL").map == model.predict(t="istanbul").map != model.predict().map


def test_labels_of_one_class_give_no_decision_and_name_the_way_out(trained):
    model = trained(payments(), time="at", key="id", category="c")
    assert model.predict(c="good").decision is None
    assert model.report.rows[0].precision is None
    assert any("`default_label`" in warning for warning in model.report.warnings)


def test_silence_is_a_label_in_the_order_of_time_and_a_later_one_corrects_it(trained):
    stream = payments()
    model = trained(stream, time="at", **SILENCE)
    frauds = {one["id"] for one in stream if "y" in one}
    silent = [n for n in range(600 - 48) if n not in frauds]
    assert model.classes == {"fraud": len(frauds), "ok": len(silent)}
    assert model.report.late_labels.corrected == sum(n % 20 == 3 for n in frauds)
    assert model.predict(c="bad").decision == "fraud"
    cut = trained(stream, batch=97, time="at", **SILENCE)
    assert cut.current_tables() == model.current_tables()


def test_a_label_from_before_the_deadline_that_arrives_after_it_still_wins(trained):
    stream = [{"id": 1, "c": "a", "at": START}, {"id": 2, "c": "a", "at": START + 3 * DAY}]
    model = trained(stream, time="at", **SILENCE)
    assert model.classes == {"ok": 1}
    assert model.learn([{"id": 1, "y": "fraud", "at": START + 1}]).classes == {"fraud": 1}


def test_a_default_that_is_set_later_reaches_the_keys_that_wait(tmp_path):
    def opened(**settings):
        return Updater({"m": Classifier(label="y", **settings)}, tmp_path / "s.db", time="at")

    with opened(key="id", category="c") as before:
        before.update(payments(100))
    with opened(**SILENCE) as after:
        assert after.report()["m"].late_labels.waiting_features == 48 - 2


def test_two_files_end_with_every_default_that_is_due(cli, tmp_path):
    rows = pl.DataFrame(payments())
    rows.drop_nulls("c").drop("y").write_csv(tmp_path / "paid.csv")
    rows.drop_nulls("y").drop("c").write_csv(tmp_path / "disputed.csv")
    (tmp_path / "app.toml").write_text(
        'sources.paid = { url = "paid.csv", time = "at" }\n'
        'sources.disputed = { url = "disputed.csv", time = "at" }\n'
        '[classifiers.m]\nsource = ["paid", "disputed"]\nlabel = "y"\ncategory = "c"\n'
        'key = "id"\ndefault_label = "ok"\nlabel_within = "2d"\n'
    )
    frauds = set(rows.drop_nulls("y")["id"])
    for _ in range(2):
        found = cli("run", "app.toml", "--until-end", "--json").json["models"]["m"]["rows"]
        assert [row["successes"] for row in found] == [len(frauds), len(set(range(552)) - frauds)]


def test_a_label_whose_key_has_expired_is_reported(trained):
    model = trained(time="at", key="id", category="c", lateness="1d")
    model.learn([{"id": n, "c": "a", "y": n, "at": START + 3 * DAY * n} for n in range(2)])
    model.updater._maintenance._expired_at.clear()
    model.updater._maintenance.run()
    assert model.report.warnings == []
    model.learn([{"id": 0, "y": 1, "at": START + 3 * DAY}])
    assert "after the key had expired" in model.report.warnings[0]


def test_the_ranking_scores_and_the_baseline_are_scikit_learns(trained):
    chance = random.Random(0)
    stream = [
        {"x": chance.gauss(1.5 * y, 1), "y": y} for y in chance.choices([0, 1], [9, 1], k=150)
    ]
    model, given = trained(number="x"), []
    for event in stream:
        given.append(model.predict(x=event["x"]).probabilities.get("1", 0))
        model.learn([event])
    del given[0]  # The first event has no answer to rank.
    labels, scores = [event["y"] for event in stream[1:]], model.report.scores
    assert scores["served"].auc == pytest.approx(metrics.roc_auc_score(labels, given), abs=0.005)
    precision = metrics.average_precision_score(labels, given)
    assert scores["served"].average_precision == pytest.approx(precision, abs=0.01)
    assert scores["baseline"].accuracy == pytest.approx(labels.count(0) / 150, abs=0.02)
    assert trained(events(50), **FEATURES).report.scores["served"].auc is None


def test_a_rare_class_that_falls_is_named_and_announced(trained):
    def stream(count, mark):
        return [
            {"c": mark, "y": "fraud"} if n % 333 == 5 else {"c": "a", "y": "ok"}
            for n in range(count)
        ]

    model = trained(stream(16_000, "bad"), category="c")
    assert model.report.fallen == []
    [fall] = model.learn(stream(7_900, "a")).report.fallen
    assert (fall.name, fall.recent < 0.1, fall.before > 0.8) == ("fraud", True, True)
    states = {one.group.get("class"): one.state for one in model.updater._reporter.states("model")}
    assert (states["fraud"], states["ok"]) == ("fallen", "ok")
    assert model.learn(stream(8_000, "bad")).report.fallen == []


def test_a_steady_recall_is_hardly_ever_said_to_have_fallen():
    hits = np.random.default_rng(0).binomial(8, np.linspace(0.5, 0.99, 40)[:, None], (40, 100))
    looks = ((own[:end][::-1][:64], own[:end]) for own in hits for end in range(1, 101))
    falls = [
        drift.recall_fall(np.array([0 * last + 8.0, last]), np.array([8.0 * len(ever), ever.sum()]))
        for last, ever in looks
    ]
    assert sum(map(bool, falls)) <= 2


def test_features_that_the_model_does_not_have_are_refused(trained):
    with pytest.raises(InputError, match="none of these is a field of this model"):
        trained(events(20), **FEATURES).predict(amount=3, country="fr")


def test_a_prediction_has_each_decisions_cost_and_each_reasons_class(trained):
    model = trained(events(300, classes="AB"), costs={"A": {"B": 9}}, abstain=0.001, **FEATURES)
    given = model.predict(t="w0 w15")
    chances = given.probabilities
    assert given.costs == pytest.approx({"A": chances["B"], "B": 9 * chances["A"]})
    assert {(one.value, one.favours) for one in given.reasons} >= {("w0", "A"), ("w15", "B")}


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame])
def test_a_frame_gives_a_frame_of_its_kind(trained, kind):
    model, asked = trained(events(200), **FEATURES).updater, [*map(features_of, events(9, seed=1))]
    frame = kind(asked) if kind is pl.DataFrame else kind(asked, index=range(9, 0, -1))
    found, expected = model.predict("model", frame), model.predict("model", asked)
    assert type(found) is kind and list(found["decision"]) == [one.decision for one in expected]
    assert list(found["probabilities.B"]) == [one.probabilities["B"] for one in expected]
    assert kind is pl.DataFrame or found.index.equals(frame.index)
    assert len(model.predict("model", frame[:0])) == 0


def test_what_is_called_typical_predicts_its_class_and_is_common(trained):
    model = trained([*events(3_000), *[{"t": "hunter2", "y": "D"}] * 99], **FEATURES)
    assert set(model.report.typical) == set("ABC")
    for name, features in model.report.typical.items():
        assert model.predict(**features).decision == name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key": "id", "default_label": "ok"}, "say how long to wait"),
        ({"default_label": "ok", "label_within": "1d"}, "needs `key`"),
        ({"key": "id", "default_label": " ", "label_within": "1d"}, "default_label is missing"),
        ({"rename": {"a": "b", "b": "a"}}, "is renamed too"),
        ({"labels_of": "modle"}, 'Did you mean "model"'),
    ],
)
def test_settings_that_make_no_sense_are_refused(trained, settings, message):
    with pytest.raises(ConfigError, match=message):
        trained(text="t", **settings)


def test_with_corrections_in_daily_lumps_a_probability_stays_near_its_truth(trained):
    chance, model, seen = np.random.default_rng(0), trained(key="id", category="c"), []
    for day in range(12):
        is_bad = chance.random(600) < 0.1
        paid = pl.DataFrame({"id": 600 * day + np.arange(600), "c": is_bad, "y": ["ok"] * 600})
        frauds = paid.filter(chance.random(600) < np.where(is_bad, 0.6, 0.01))
        for part in paid, frauds.select("id", y=pl.lit("fraud")):
            seen.append(model.learn(part).predict(c=True).probabilities.get("fraud", 0))
    assert seen[-6:] == pytest.approx([0.6] * 6, abs=0.1)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("share", "unknown"), [(0.001, 1e9), (0.02, -999), (0.02, -9), (0.15, 1e6)]
)
def test_a_stand_in_for_unknown_numbers_costs_little_more_than_a_null(
    trained, share, unknown, seed
):
    chance = np.random.default_rng(seed)
    x = chance.normal(size=(3_000, 6))
    is_unknown = chance.random(x.shape) < share
    is_unknown[1] = True  # Before there is anything to tell it by.

    def accuracy(value):
        rows = pl.DataFrame(np.where(is_unknown, value, x)).fill_nan(None)
        model = trained(rows.with_columns(y=x.sum(axis=1) > 0), number=rows.columns)
        return model.report.scores["served"].recent_accuracy

    assert accuracy(unknown) > accuracy(np.nan) - 0.02 > 0.8
