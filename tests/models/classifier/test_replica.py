"""Every process makes the same of one store, however it came by the counts."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import Classifier, Updater
from stream_bayes.models.classifier.training import _never_below_zero
from stream_bayes.store.counts import StoredCounts

pytestmark = pytest.mark.slow

WORDS = "abcde"
arrivals = st.fixed_dictionaries(
    {
        "id": st.integers(0, 3),
        "at": st.integers(1_700_000_000, 1_700_000_009),
        "t": st.lists(st.sampled_from(WORDS), max_size=3).map(" ".join),
        "y": st.sampled_from("ABC"),
    }
)


def opened(store, max_values=3):
    model = Classifier(label="y", text="t", key="id", max_values=max_values)
    return Updater({"m": model}, store, time="at")


def seen_by(updater):
    report = updater.report().models["m"]
    return report, [updater.predict("m", {"t": word}) for word in WORDS]


def stored(updater):
    with updater._database.reading() as connection:
        return StoredCounts(connection, updater._committer.ids["m"]).counters("entries")


def ticket(id, text, label, second=0):
    return {"id": id, "t": text, "y": label, "at": 1_700_000_000 + second}


@settings(max_examples=15)
@given(st.lists(st.lists(arrivals, min_size=1, max_size=4), min_size=3, max_size=8))
def test_corrections_in_a_full_vocabulary_survive_a_restart(tmp_path_factory, batches):
    store = tmp_path_factory.mktemp("restart") / "m.db"
    with opened(store, 2) as small, opened(store, 4) as large:
        for turn, batch in enumerate(batches):
            (small, large)[turn % 2].update(batch)
            assert min(stored(large).values(), default=0) >= 0
            before = seen_by(large)
        with opened(store, 4) as restarted:
            assert seen_by(restarted) == before


@pytest.mark.parametrize("size", [1, 3])
def test_a_correction_takes_back_nothing_that_was_left_out(tmp_path, size):
    with opened(tmp_path / "m.db", 1) as full:
        full.update([ticket(1, "a", "A"), ticket(2, "b", "A")])
    later = [ticket(2, "b", "B", 1), ticket(3, "b", "A"), ticket(4, "a", "B")]
    with opened(tmp_path / "m.db") as roomy:
        for start in range(0, len(later), size):
            roomy.update(later[start : start + size])
        assert stored(roomy) == {f"0\t{word}\t{label}": 1 for word in "ab" for label in "AB"}


def test_a_stored_negative_count_reads_as_zero_everywhere_and_learning_goes_on(tmp_path):
    def add(n):
        rows = pl.DataFrame({"key": ["0\tb\tA"], "n": [n], "total": [0]})
        with running._database.writing() as connection:
            counts = StoredCounts(connection, running._committer.ids["m"])
            counts.apply({"entries": rows}, logged=True)

    with opened(tmp_path / "m.db") as running:
        running.update([ticket(1, "a", "A"), ticket(2, "b", "B")])
        _, predictions = seen_by(running)
        for n in (-2, 1):
            add(n)
            with opened(tmp_path / "m.db") as restarted:
                assert seen_by(restarted) == seen_by(running)
                assert seen_by(restarted)[1] == predictions
        running.update(ticket(3, "b", "A"))
        assert stored(running)["0\tb\tA"] == 1


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([-1.0, 1.0])), min_size=1))
def test_steps_are_dropped_as_they_would_be_one_by_one(moves):
    counts, expected = [0, 1, 2], []
    for cell, step in moves:
        expected.append(max(step, -counts[cell]))
        counts[cell] += expected[-1]
    cells, steps = map(list, zip(*moves, strict=True))
    assert _never_below_zero(steps, cells, cells).tolist() == expected
