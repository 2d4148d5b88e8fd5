import numpy as np
import polars as pl
import pytest

from stream_bayes import Classifier, InputError, Updater
from tests.models.classifier.streams import FEATURES, events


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


def test_a_list_gets_a_list(trained):
    model = trained(events(50), **FEATURES)
    found = model.updater.predict("model", [{"t": "w1"}, {"t": "w20"}])
    assert found == [model.predict(t="w1"), model.predict(t="w20")]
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


@pytest.mark.parametrize("batch", [1_200, 50])
def test_a_file_that_is_sorted_by_label_does_not_teach_its_last_class(batch):
    random = np.random.default_rng(4)
    teams = np.repeat(np.arange(6), 250)
    words = random.integers(60, size=(len(teams), 6))
    words[:, :2] = 100 + 10 * teams[:, None] + random.integers(20, size=(len(teams), 2))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    tickets = pl.DataFrame({"text": texts, "team": teams.astype(str)}).with_row_index()
    asked, taught = (tickets.filter((pl.col("index") % 5 == 0) == one) for one in (True, False))

    def accuracy(events):
        with Updater({"m": Classifier(label="team", text="text")}) as updater:
            for some in events.iter_slices(batch):
                updater.update(some)
            return (updater.predict("m", asked.select("text"))["decision"] == asked["team"]).mean()

    shuffled = accuracy(taught.sample(fraction=1, shuffle=True, seed=1))
    assert shuffled > 0.7 and accuracy(taught) > shuffled - 0.05
