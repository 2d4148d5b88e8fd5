from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_bayes import Classifier, ConfigError, Experiment, Rate
from stream_bayes.engine import registration
from stream_bayes.sources.kafka.endpoint import PartitionOffsets, TopicMetadata
from stream_bayes.sources.kafka.source import find_gaps
from stream_bayes.sources.source import BEGINNING, Gap
from stream_bayes.store.checkpoints import WriteConflictError
from stream_bayes.store.rejects import Rejects

RATE = Rate(success="c")
YES, NO = {"c": True}, {"c": False}


def test_a_stale_worker_is_fenced_by_its_position(open_engine):
    stale, other = open_engine(RATE), open_engine(RATE)
    stale.commit([YES] * 2)
    other.commit([YES] * 5)
    with pytest.raises(WriteConflictError):
        stale.commit([YES] * 3, start=2)
    assert stale.report().events == 7


def test_a_batch_that_overlaps_what_was_counted_adds_only_the_rest(open_engine):
    engine = open_engine(RATE)
    engine.commit([NO] * 2)
    engine.commit([NO, NO, YES, {"c": "maybe"}], start=BEGINNING)
    assert (engine.report().rows[0].successes, engine.report().events) == (1, 3)
    with engine.database.reading() as connection:
        (reject,) = Rejects(connection, engine.committer.ids["m"])
    assert (reject.position, reject.record) == (3, b'{"c":"maybe"}')


def test_a_model_added_later_catches_up_without_the_others_counting_twice(open_engine):
    open_engine({"old": RATE}).commit([YES] * 4)
    both = open_engine({"old": RATE, "new": RATE})
    assert both.commit([YES], start=4) == ["old"]
    assert both.commit([YES] * 3) == ["new"]
    assert both.commit([YES] * 3) == ["new", "old"]
    assert (both.report("old").events, both.report("new").events) == (6, 6)


def test_a_failure_in_one_model_leaves_every_model_as_it_was(open_engine):
    engine = open_engine({"a": RATE, "b": Rate(success="c", by="g", max_groups=1)}, id="g")
    with pytest.raises(ValueError, match="max_groups"):
        engine.commit([YES | {"g": 1}, YES | {"g": 2}])
    assert [engine.rows_in(table) for table in ("checkpoints", "counts", "event_ids")] == [0] * 3


def test_a_setting_that_shapes_counts_is_refused_by_name(open_engine):
    open_engine(RATE).commit([YES])
    with pytest.raises(ConfigError, match=r'counted with by unset, and now has it = "g".*reset'):
        open_engine(Rate(success="c", by="g"))
    with pytest.raises(ConfigError, match="counted with id unset"):
        open_engine(RATE, id="i")


def test_priors_and_spellings_of_one_setting_change_freely(open_engine):
    open_engine(RATE).commit([YES])
    assert (
        open_engine(Rate(success=["c"], prior="flat", by=[], lateness="1d")).report().rows[0].map
        == 1
    )


def test_the_lift_that_an_experiment_is_tuned_to_is_fixed_beforehand(open_engine):
    fixed = {"unit": "u", "variant": "v", "control": "A", "goal": "c"}
    open_engine(Experiment(**fixed)).commit([{"u": 1, "v": "A"}])
    with pytest.raises(ConfigError, match="counted with expected_lift"):
        open_engine(Experiment(**fixed, expected_lift=0.2))


def test_a_condition_may_be_respelled_or_reordered_but_not_changed(open_engine):
    open_engine(Rate(success="s=ok|fine", where=["a", "b>1"])).commit([{"s": "ok", "a": 1, "b": 2}])
    assert open_engine(Rate(success="s == fine|ok", where=["b > 1.0", "a"])).report().events == 1
    with pytest.raises(ConfigError, match="counted with where"):
        open_engine(Rate(success="s=ok|fine", where=["a", "b>2"]))


def test_max_groups_holds_over_all_workers(open_engine):
    workers = [open_engine(Rate(success="c", by="g", max_groups=100)) for _ in range(4)]
    with pytest.raises(ValueError, match="max_groups"):
        for turn in range(40):
            events = [YES | {"g": f"{turn}-{n}"} for n in range(10)]
            workers[turn % 4].commit(events, partition=str(turn % 4))
    assert len(workers[0].report().rows) == 100


def test_a_typing_error_that_counted_nothing_needs_no_reset(open_engine):
    open_engine(Rate(success="cc")).commit([YES])
    mended = open_engine(RATE)
    mended.commit([YES], start=BEGINNING)
    assert (mended.report().events, mended.report().rejected) == (1, 0)


def test_a_worker_that_missed_a_reset_adds_nothing_and_then_starts_over(open_engine):
    engine = open_engine({"m": RATE, "kept": RATE})
    engine.commit([YES] * 3)
    registration.reset(engine.database, "m")
    with pytest.raises(WriteConflictError):
        engine.commit([YES], start=BEGINNING)
    engine.committer.refresh()
    assert (engine.report().events, engine.report("kept").events) == (0, 3)
    engine.commit([YES] * 4)
    assert (engine.report().events, engine.report("kept").events) == (4, 4)


def test_an_accepted_gap_moves_only_the_models_before_it_and_is_reported(open_engine):
    both = open_engine({"behind": RATE, "ahead": RATE})
    both.commit([YES] * 2)
    open_engine({"ahead": RATE}).commit([YES] * 7)
    both.committer.accept_gap("s", Gap("p", 5, "", "2 to 4 expired"))
    assert both.committer.offset_ranges("s")["p"][:2] == (5, 9)
    assert both.report("behind").warnings == ["Events are missing: 2 to 4 expired"]
    assert both.report("ahead").warnings == []


def test_workers_that_race_on_the_same_users_lose_no_conversion(open_engine):
    model = Experiment(unit="u", variant="v", control="A", goal="c")

    def work(engine, partition, event):
        for user in range(0, 200, 10):
            engine.commit([event | {"u": user + n} for n in range(10)], partition=partition)

    workers = open_engine(model), open_engine(model)
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, workers, "pq", ({"v": "A"}, YES)))
    assert (workers[0].report().rows[0].successes, workers[0].report().rows[0].trials) == (200, 200)


@pytest.mark.parametrize("changes_kept", [256, 2])
def test_a_worker_picks_up_what_another_taught_however_far_behind(
    open_engine, changes_kept, monkeypatch
):
    monkeypatch.setattr("stream_bayes.store.counts._CHANGES_KEPT", changes_kept)
    model = Classifier(label="y", category="x")
    teacher, pupil = open_engine(model), open_engine(model)
    teacher.commit([{"x": "a", "y": "A"}])
    pupil.reporter.refresh()
    for _ in range(6):
        teacher.commit([{"x": "b", "y": "B"}])
    pupil.reporter.refresh()
    teacher.reporter.refresh()
    [taught] = pupil.reporter.runtimes["m"].predict([["b"]])
    assert [taught] == teacher.reporter.runtimes["m"].predict([["b"]])
    assert taught.decision == "B"


def test_a_report_is_reused_while_the_counts_stand_still(open_engine):
    engine = open_engine(RATE)
    engine.commit([YES])
    first = engine.report()
    assert engine.report() is first
    engine.commit([NO])
    assert engine.report().rows[0].mle == 0.5


def test_a_new_model_does_not_hide_what_expired_ahead_of_a_slow_one(open_engine):
    rate, partition = Rate(success="c"), "kafka:t/0"
    open_engine({"slow": rate, "fast": rate}).commit([{"c": 1}] * 5, partition=partition)
    open_engine({"fast": rate}).commit([{"c": 1}] * 15, partition=partition)
    offset_range = open_engine({"slow": rate, "fast": rate, "new": rate}).committer.offset_ranges(
        "s"
    )[partition]
    [gap] = find_gaps("t", TopicMetadata("", {0: PartitionOffsets(10, 30, 30)}), {0: offset_range})
    assert "offsets 5 to 9" in gap.description
