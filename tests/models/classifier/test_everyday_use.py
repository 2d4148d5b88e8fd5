import numpy as np
import polars as pl
import pytest

from stream_bayes import InputError
from tests.models.classifier.streams import FEATURES, events, features_of


@pytest.mark.parametrize(("weighted", "most"), [(False, 1.1), (True, 1.15)])
def test_scores_and_drift_recover_once_wrong_labels_are_corrected(
    trained, public_data, weighted, most
):
    rows = pl.read_csv(public_data / "banking77.csv.gz").with_row_index("id")
    rows = rows.select("id", "text", y="category")
    wrong = rows[5_000:7_000].with_columns(pl.col("y").shuffle(seed=0))
    settings = {"text": "text", "key": "id", "weighted": weighted}
    model = trained(pl.concat([rows[:5_000], wrong]), **settings)
    assert model.report.drift
    report = model.learn(rows[5_000:7_000].select("id", "y")).learn(rows[7_000:11_000]).report
    clean = trained(rows[:11_000], **settings).report
    assert not report.drift
    assert report.scores["served"].recent_log_loss < most * clean.scores["served"].recent_log_loss


def test_a_misspelt_label_is_warned_of_until_it_is_unlearned(trained):
    labels = ["card_arrival"] * 20 + ["card_arival", "tier_a", *["tier_b"] * 9]
    model = trained([{"t": "where", "y": label} for label in labels], text="t")
    [warning] = model.report.warnings
    assert '"card_arival" looks like a misspelling of "card_arrival"' in warning
    model.updater.unlearn("model", label="card_arival")
    assert not model.report.warnings


def test_a_soft_hyphen_does_not_hide_a_word(trained):
    model = trained([{"t": "rechnung", "y": "A"}, {"t": "ab\xadsturz", "y": "B"}], text="t")
    assert model.predict(t="Rech\xadnung") == model.predict(t="rechnung")
    assert [model.predict(t=word).reasons[0].value for word in ("rechnung", "absturz")] == [
        "rechnung",
        "absturz",
    ]


@pytest.mark.parametrize(
    "mode",
    [{}, {"weighted": False}, {"pairs": True}, {"forgetting": True}, {"max_values": 30}],
    ids=str,
)
def test_a_list_gets_what_each_would_alone(trained, mode):
    model = trained(events(300, classes="AB"), abstain=0.1, **FEATURES, **mode)
    asked = [{}, *map(features_of, events(300, seed=1))]
    assert model.updater.predict("model", asked) == [model.predict(**one) for one in asked]
    with pytest.raises(InputError, match="item 1: x"):
        model.updater.predict("model", [{}, {"x": "many"}])


@pytest.mark.parametrize("mode", [{}, {"weighted": True}])
def test_it_abstains_where_a_person_costs_less_than_any_class(trained, mode):
    model, handed = trained(abstain=0.25, **FEATURES, **mode), 0
    for event in events(60):
        one = model.predict(**event)
        is_unsure = 1 - max(one.probabilities.values(), default=0) > 0.25 + 1e-9
        assert one.abstained == is_unsure == (one.decision is None)
        handed += one.abstained
        model.learn([event])
    assert 0.1 < model.report.abstained == handed / 60 < 0.9


def tickets_of(teams, seed):
    random = np.random.default_rng(seed)
    words = random.integers(60, size=(len(teams), 6))
    words[:, :2] = 100 + 10 * teams[:, None] + random.integers(20, size=(len(teams), 2))
    return pl.DataFrame({"t": [" ".join(f"w{word}" for word in row) for row in words], "y": teams})


def judged(model, asked):
    """The accuracy and the log loss of its answers."""
    given = model.updater.predict("model", asked.drop("y")).drop("decision", "abstained")
    chances, truths = given.to_numpy(), asked["y"].to_numpy()
    return (chances.argmax(1) == truths).mean(), -np.log(chances[range(len(asked)), truths]).mean()


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(("classes", "files"), [(6, 1), (6, 2), (2, 1), (2, 3)])
def test_files_that_are_sorted_by_label_do_not_teach_their_last_class(
    trained, weighted, classes, files
):
    teams = np.arange(classes).repeat(1_200 // classes)
    taught, asked = pl.concat(tickets_of(teams, n) for n in range(files)), tickets_of(teams, 9)
    model, settings = trained(taught, text="t", weighted=weighted), {"weighted": weighted}
    shuffled = trained(taught.sample(fraction=1, shuffle=True, seed=1), text="t", **settings)
    (accuracy, loss), (best, least) = judged(model, asked), judged(shuffled, asked)
    assert best > 0.7 and accuracy > best - 0.03
    # After one file the weights have learned nothing, and naive Bayes is less sure.
    assert loss < least + 0.1 or (weighted and files == 1)
    assert trained(taught, batch=470, text="t", **settings).report == model.report


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(("before", "order"), [(0, "id"), (1_500, "y")])
def test_labels_that_were_swapped_and_corrected_leave_little_trace(
    trained, weighted, before, order
):
    x = np.random.default_rng(1).normal(size=(before + 2_000, 6))
    rows = pl.DataFrame(x).with_columns(y=1 * (x.sum(axis=1) > 0)).with_row_index("id")
    settings = {"number": rows.columns[1:-1], "key": "id", "weighted": weighted}
    right, asked = rows[before:-500], rows[-500:]
    model = trained(rows[:before], **settings).learn(right.with_columns(y=1 - pl.col("y")))
    model.learn(right.sort(order).select("id", "y"), batch=400)
    clean = trained(rows[:-500], **settings)
    (accuracy, loss), (best, least) = judged(model, asked), judged(clean, asked)
    assert accuracy > best - 0.04 and loss < least + 0.08
    clear = dict.fromkeys(settings["number"], 1)
    assert (
        model.predict(**clear).probabilities["1"] > clean.predict(**clear).probabilities["1"] - 0.05
    )


def test_a_correction_may_outlive_every_class_that_its_event_knew(trained):
    stream = [{"id": n, "t": "a", "y": label} for n, label in enumerate("ABAB")]
    model = trained(
        stream + [one | {"y": "C"} for one in stream], text="t", key="id", weighted=False
    )
    assert model.predict(t="a").probabilities == {"C": 1}
