import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest

from stream_bayes import (
    Classifier,
    ConfigError,
    Experiment,
    InputError,
    Rate,
    Report,
    StoreError,
    Updater,
)
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.store.sqlite import SqliteConnection

EVENTS = [
    {"at": datetime(2025, 1, day, tzinfo=UTC), "variant": variant, "converted": converted}
    for day, variant, converted in [(1, 1, True), (2, 1, False), (3, 2, True), (4, None, None)]
]


def signups(**options):
    return Updater({"signup": Rate(success="converted", by="variant")}, time="at", **options)


@pytest.mark.parametrize(
    "shape",
    [
        iter,
        pl.DataFrame,
        pl.LazyFrame,
        pd.DataFrame,
        lambda events: pd.DataFrame(events).set_index("at"),
        lambda events: pd.DataFrame(events).convert_dtypes(),
        lambda events: pd.DataFrame(events).assign(variant=[1, "1", 2.0, None]),
        lambda events: pd.DataFrame(events).astype({"variant": "category"}),
    ],
)
def test_frames_count_as_their_dicts_do(shape):
    expected, updater = signups(), signups()
    expected.update(EVENTS)
    updater.update(shape(EVENTS))
    assert updater.report().to_dict() == expected.report().to_dict()
    assert [row.trials for row in updater.report()["signup"].rows] == [2, 1]


def test_a_report_comes_as_objects_json_and_frames():
    updater = signups()
    updater.update(EVENTS)
    report = updater.report(prior="flat")
    assert isinstance(report, Report)
    assert json.loads(report.to_json())["models"]["signup"]["rejected"] == 1
    assert report.frame().select("variant", "map").rows() == [("1", 0.5), ("2", 1)]
    history = updater.history("signup").filter(variant="1")
    assert history["mle"].to_list() == [1, 0.5]
    # A row stands at its bucket's last microsecond. At 72 hours behind the newest event a bucket
    # is an hour wide, and at 48 hours it is 5 minutes wide.
    ends = [
        datetime(2025, 1, 1, 0, 59, 59, 999_999, tzinfo=UTC),
        datetime(2025, 1, 2, 0, 4, 59, 999_999, tzinfo=UTC),
    ]
    assert history["time"].to_list() == ends


def test_a_group_with_a_figures_name_keeps_both():
    updater = Updater({"r": Rate(success="won", by="map")})
    updater.update({"won": True, "map": "desert"})
    # The prior is worth half of 3 trials at the overall rate, (1 + 1) / (1 + 2).
    expected = ("desert", pytest.approx((1 + 1.5 * 2 / 3) / (1 + 1.5)))
    assert updater.report().frame().select("by_map", "map").row(0) == expected


def test_updaters_and_threads_share_a_store(store_url):
    with signups(store=store_url) as one, signups(store=store_url) as other:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda updater: updater.update(EVENTS), [one, other] * 10))
        assert one.report()["signup"].events == 60


def test_what_is_learned_shows_in_the_next_prediction():
    updater = Updater({"c": Classifier(label="y", text="x")})
    assert updater.predict("c", {"x": "hello"}).decision is None
    updater.update({"x": "hello", "y": "greeting"})
    assert updater.predict("c", {"x": "hello"}).decision == "greeting"


def test_a_failed_update_leaves_the_counts_as_they_were():
    def breaks_halfway():
        yield from EVENTS
        raise OSError

    updater = signups()
    with pytest.raises(OSError):
        updater.update(breaks_halfway())
    with pytest.raises(InputError, match="day-first"):
        updater.update([*EVENTS, EVENTS[0] | {"at": "01/02/2025"}])
    assert updater.report()["signup"].events == 0


def test_what_is_no_event_is_reported_with_its_cause():
    updater = signups()
    updater.update([EVENTS[0], 7, None])
    assert (updater.report()["signup"].events, updater.report()["signup"].rejected) == (1, 2)


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda: Updater(Rate(success="c")), ConfigError, "models: give them by name"),
        (lambda: Updater({"r": "c"}), ConfigError, "models: give them by name"),
        (lambda: Updater({"r": Rate(success="c", window="1h")}), ConfigError, "window: "),
        (lambda: Rate(sucess="c"), ConfigError, 'sucess: .* Did you mean "success"'),
        (lambda: Classifier(text="x"), ConfigError, "label: missing"),
        (lambda: signups().update("events.csv"), InputError, "give dicts or a frame"),
        (lambda: signups().report(prior="5"), ConfigError, 'prior: "5"'),
        (lambda: signups().report(prior=0.05), ConfigError, 'prior: "0.05"'),
        (lambda: signups().report()["singup"], ConfigError, 'Did you mean "signup"'),
        (lambda: signups().history("singup"), ConfigError, 'Did you mean "signup"'),
        (lambda: signups().predict("signup", {}), ConfigError, "doesn't predict"),
    ],
)
def test_a_bad_argument_raises_with_its_cause(call, error, complaint):
    with pytest.raises(error, match=complaint):
        call()


def test_a_closed_updater_says_so():
    with signups() as updater:
        pass
    with pytest.raises(StoreError, match="is closed"):
        updater.update(EVENTS)


@pytest.mark.parametrize(
    ("owner", "method"), [(SqliteConnection, "begin"), (ClassifierReplica, "_add_entries")]
)
def test_ctrl_c_in_a_notebook_loses_nothing_that_was_counted(monkeypatch, owner, method):
    def interrupted(*arguments, **keywords):
        whole(*arguments, **keywords)
        raise KeyboardInterrupt

    whole, events = getattr(owner, method), [{"x": "hi", "y": "a"}, {"x": "bye", "y": "b"}]
    expected, updater = (Updater({"c": Classifier(label="y", text="x")}) for _ in range(2))
    expected.update(events)
    updater.update(events)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, method, interrupted)
        updater.update(events)
    expected.update(events)
    updater.update(events)
    assert updater.report().to_dict() == expected.report().to_dict()


def test_a_goal_counts_only_the_events_of_its_source(tmp_path):
    def opened(**goals):
        model = Experiment(unit="user", variant="arm", control="A", goals={"won": "won", **goals})
        return Updater({"e": model}, tmp_path / "store.db")

    with opened() as updater:
        updater.update([{"user": 1, "arm": "A", "won": True}])
    for calls in (2, 4):
        with opened(calls={"source": "calls", "count": True}) as updater:
            updater.update([{"user": 2, "arm": "A"}])
            updater.update([{"user": 2}] * 2, source="calls")
            assert [row.total for row in updater.report()["e"].rows] == [1, calls]
            with pytest.raises(ConfigError, match='Did you mean "calls"'):
                updater.update([], source="call")


def test_single_events_in_a_row_share_a_transaction_and_are_counted_before_any_read():
    with Updater({"m": Rate(success="ok", by="shop", prior="50%:2")}) as updater:
        event = {"ok": True}
        for shop in range(300):
            event["shop"] = shop % 3  # The caller may use its dict again.
            updater.update(event)
        assert [row.trials for row in updater.estimate("m", [{"shop": 0}, {"shop": 2}])] == [
            100,
            100,
        ]
        with updater._database.reading() as connection:
            assert connection.run("SELECT version FROM models") == [(2,)]


def test_a_held_event_that_fails_is_reported_and_costs_no_other_its_count():
    with Updater({"m": Rate(success="ok", by="shop", max_groups=2)}) as updater:
        for shop in "aabca":
            updater.update({"ok": True, "shop": shop})
        with pytest.raises(InputError, match="max_groups"):
            updater.report()
        assert [row.trials for row in updater.report()["m"].rows] == [3, 1]
