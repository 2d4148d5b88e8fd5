"""Alarms under `prior = "past"`, from the store to the log of changes."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from stream_bayes import ConfigError, Rate
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.engine.reporter import Reporter
from stream_bayes.outputs.metrics import model_lines
from stream_bayes.publishing.announcer import Announcer, read_changes
from stream_bayes.selection import FOR_METRICS, PeriodSelection, RowSelection

pytestmark = pytest.mark.slow

START = 1_700_000_100  # On the edge of a 5-minute window.


def watched(**more):
    settings = {"window": "5m", "prior": "past", "by": "p"} | more
    return Rate(trials="n", successes="k", **settings)


class Shop:
    """Payments by the minute, counted and announced as a following worker would."""

    def __init__(self, engine, follow=True):
        self.engine, self.minute, self.random = engine, 0, np.random.default_rng(5)
        worker = SimpleNamespace(committer=engine.committer, follow=follow)
        self.announcer = Announcer(worker, engine.reporter)

    def events(self, minutes, trials=200, **rates):
        self.minute += minutes
        return [
            {"t": START + 60 * minute + 30, "p": name, "n": trials, "k": k}
            for minute in range(self.minute - minutes, self.minute)
            for name, rate in rates.items()
            for k in [int(self.random.binomial(trials, rate))]
        ]

    def run(self, minutes, **rates):
        events = self.events(minutes, **rates)
        self.engine.now = max(self.engine.now if self.engine.now > START + 10**6 else 0, self.time)
        if events:
            self.engine.commit(events)
        self.announcer.announce_model("m", up_to_date=True)
        return self.alarms()

    @property
    def time(self):
        return START + 60 * self.minute

    def alarms(self):
        return {row.group["p"]: row.alarm for row in self.engine.report().rows if row.alarm}

    def announced(self):
        found = read_changes(self.engine.reporter.config, self.engine.database, 100).changes
        return [(one.group["p"], one.state) for one in found]

    def afresh(self, **options):
        engine = self.engine
        return Reporter(engine.reporter.config, engine.database, clock=engine.clock, **options)

    def episodes(self):
        def minute(time):
            return time and (time.timestamp() - START) / 60

        found = self.engine.report().alarms
        return [(one.group["p"], one.alarm, minute(one.start), minute(one.end)) for one in found]


@pytest.fixture
def store_url(request, tmp_path):
    if getattr(request, "param", None):
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "store.db")


@pytest.fixture
def shop(open_engine):
    return Shop(open_engine(watched(), time="t"))


@pytest.mark.parametrize("store_url", [False, True], ids=["sqlite", "postgres"], indirect=True)
def test_a_fall_a_rise_and_silence_alarm_and_a_poor_provider_is_quiet(shop):
    assert shop.run(600, falls=0.97, silent=0.95, poor=0.78, rises=0.5) == {}
    found = shop.run(6, falls=0.87, poor=0.78, rises=0.7)
    assert found == {"falls": "low", "silent": "silent", "rises": "high"}
    assert sorted(shop.announced()) == sorted(found.items())
    falls, poor = shop.engine.reporter.runtimes["m"].estimate([{"p": "falls"}, {"p": "poor"}])
    assert [falls, poor] == shop.engine.report().rows[:2]
    assert falls.mle < falls.usual_low < falls.usual == pytest.approx(0.97, abs=0.002)
    assert falls.alarm_since.timestamp() == START + 600 * 60
    assert poor.usual_low < poor.mle < poor.usual_high
    assert poor.prior_conflict > 0.001
    assert shop.engine.report().warnings == []
    steps = shop.engine.reporter.model_report("m", period=PeriodSelection(step="1h"))
    assert sum(row.trials for row in steps.rows) == 200 * (4 * 600 + 3 * 6)


def test_there_is_no_alarm_before_20_windows(shop):
    shop.run(90, a=0.97)
    assert shop.run(5, a=0.1) == {}
    assert shop.engine.report().rows[0].usual is None
    assert "20 past windows" in shop.engine.report().warnings[0]


def test_an_outage_does_not_hide_the_next(shop):
    for minutes, rates in [(600, {"a": 0.97}), (200, {"a": 0.6}), (30, {"a": 0.97}), (14, {})]:
        shop.run(minutes, b=0.9, **rates)
    for minutes, rates in [(16, {"a": 0.97}), (10, {}), (20, {"a": 0.97}), (6, {"a": 0.9})]:
        shop.run(minutes, b=0.9, **rates)
    assert [one[1:] for one in shop.episodes()] == [
        ("low", 600, 800),
        ("silent", 830, 845),
        ("silent", 860, 870),
        ("low", 890, None),
    ]


def test_a_rate_that_hovers_at_the_edge_pages_once(shop):
    shop.run(600, a=0.95)
    edge, inside = shop.engine.report().rows[0].usual_low, []
    for _ in range(90):
        shop.run(1, a=edge)
        inside.append((row := shop.engine.report().rows[0]).mle >= row.usual_low)
    assert np.count_nonzero(np.diff(inside)) > 6
    assert shop.announced() == [("a", "low")]
    for _ in range(12):
        shop.run(1, a=0.95)
    assert shop.announced() == [("a", "low"), ("a", "ok")]


def test_a_backlog_pages_nobody_for_what_is_long_over(shop):
    shop.engine.now = START + 10**7
    for minutes, rate in [(600, 0.97), (30, 0.5), (30, 0.97), (30, 0.5)]:
        shop.run(minutes, a=rate)
    assert shop.episodes() == [("a", "low", 600, 630), ("a", "low", 660, None)]
    assert shop.announced() == []


def test_a_partition_that_is_behind_is_not_silent(shop):
    shop.engine.now = START + 700 * 60
    behind = shop.events(600, b=0.9)
    shop.minute = 0
    shop.engine.commit(behind, partition="q", lag=100, backlog={"q": 700, "p": 700})
    shop.engine.commit(shop.events(700, a=0.9), backlog={"q": 700, "p": 700})
    assert shop.alarms() == {}
    assert shop.engine.report().window.end.timestamp() == START + 599 * 60


def test_when_all_goes_silent_show_and_workers_agree(shop):
    shop.run(600, a=0.97)
    assert shop.run(4) == {}
    assert shop.run(2) == {"a": "silent"}
    assert shop.announced() == [("a", "silent")]
    shop.engine.now += 100
    reports = [shop.afresh(following=one).model_report("m") for one in (False, True)]
    assert reports == [shop.engine.report()] * 2
    assert shop.run(1, a=0.97) == {"a": "volume"}
    assert shop.run(9, a=0.97) == {}


def test_after_its_own_downtime_a_worker_gives_senders_a_minute_to_retry(open_engine):
    shop = Shop(open_engine(watched(), source="http", time="t"))
    shop.run(600, a=0.97)
    restarted = Shop(shop.engine)
    restarted.minute = 610
    assert restarted.run(0) == {}
    assert restarted.announced() == []
    assert restarted.run(1) == {"a": "silent"}
    assert restarted.announced() == [("a", "silent")]


@pytest.mark.parametrize("window", ["5m", "15m"])
def test_no_order_of_events_and_no_merging_changes_the_alarms(open_engine, window):
    shop = Shop(open_engine(watched(window=window), time="t"))
    parts = [(900, 0.95), (60, 0.7), (3_600, 0.95), (30, 0.7)]
    events = [one for minutes, rate in parts for one in shop.events(minutes, a=rate, b=0.9)]
    late = shop.random.random(len(events)) < 0.3
    delays = late * shop.random.choice([10, 100, 3_000], len(events))
    shop.engine.now = shop.time
    for some in np.array_split(np.argsort(np.arange(len(events)) + delays), 25):
        shop.engine.commit([events[at] for at in some])
        Maintenance(shop.engine.committer).run()
        assert shop.engine.report() == shop.afresh().model_report("m")
    assert shop.episodes() == [("a", "low", 900, 960), ("a", "low", 4_560, None)]


@pytest.mark.parametrize(("window", "pace"), [("1m", 2), ("5m", 9), ("1h", 130), ("1d", 9_000)])
def test_the_sliding_window_equals_a_recount_as_late_events_come(open_engine, window, pace):
    engine, random, events = (
        open_engine(watched(window=window), time="t"),
        np.random.default_rng(1),
        [],
    )
    engine.now = START + 10**7
    for newest in range(START, START + 50 * pace, pace):
        ages = [0, *(random.integers(0, 80 * pace, 3) / 2).tolist()]
        batch = [{"t": newest - age, "p": "ab"[random.integers(2)], "n": 3, "k": 1} for age in ages]
        engine.commit(batch)
        events += batch
        Maintenance(engine.committer).run()
        report = engine.report()
        start, end = report.window.start.timestamp(), report.window.end.timestamp()
        inside = Counter(one["p"] for one in events if start <= one["t"] <= end)
        assert {row.group["p"]: row.successes for row in report.rows if row.trials} == inside


def test_old_windows_are_merged_and_the_report_says_so(shop, monkeypatch):
    monkeypatch.setattr("stream_bayes.limits.PAST_BUCKETS", 1)
    for minutes, rate in [(600, 0.97), (30, 0.5), (2_400, 0.97), (2_400, 0.97), (10, 0.5)]:
        shop.run(minutes, a=rate)
        Maintenance(shop.engine.committer).run()
    assert shop.engine.report() == shop.afresh().model_report("m")
    assert shop.episodes() == [("a", "low", 5_430, None)]
    assert "Alarms go back to 2023-11-18" in shop.engine.report().warnings[0]


def test_a_plain_window_that_is_given_the_prior_has_a_past_at_once(open_engine):
    plain = Shop(open_engine(watched(prior=None), time="t"))
    plain.engine.now = START + 10**6
    plain.engine.commit(plain.events(6_000, a=0.97) + plain.events(6, a=0.8))
    shop = Shop(open_engine(watched(), time="t"))
    shop.engine.now = plain.engine.now
    assert shop.alarms() == {"a": "low"}


def test_rows_in_alarm_come_first_wherever_few_fit(open_engine):
    shop = Shop(open_engine(watched(max_series=60), time="t"))
    rates = {f"p{number}": 0.95 for number in range(20)}
    shop.run(150, z=0.95, **rates)
    shop.run(6, **rates)
    reporter = shop.engine.reporter
    assert reporter.model_report("m", rows=RowSelection(most=1)).rows[0].alarm == "silent"
    text = b"".join(model_lines("m", reporter.model_report("m", rows=FOR_METRICS), 60).values())
    assert b'rate_alarm{alarm="silent",by_p="z",group="z",model="m"} 1' in text
    assert b'rate_groups_in_alarm{model="m"} 1' in text
    assert b'rate_stale_after_timestamp_seconds{model="m"} %d' % (shop.time + 3_570) in text
    assert b'event_timestamp_seconds{model="m",source="s"} %d' % (shop.time - 30) in text


def test_history_has_each_window_against_its_band(shop):
    for minutes, rates in [(600, {"a": 0.97}), (10, {"a": 0.8}), (10, {"a": 0.97}), (11, {})]:
        shop.run(minutes, b=0.9, **rates)
    columns = shop.engine.reporter.history("m", [{"p": "a"}])[0].columns
    assert columns["time"] == [(START + 300 * one) * 10**6 - 1 for one in range(1, 127)]
    assert columns["alarm"] == [None] * 120 + ["low"] * 2 + [None] * 2 + ["silent"] * 2
    assert columns["usual"][:20] == [None] * 20
    pairs = zip(columns["mle"][20:124], columns["usual_low"][20:124], strict=True)
    assert [at for at, (rate, low) in enumerate(pairs, 20) if rate < low] == [120, 121]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": None}, "give a `window`"),
        ({"window": "90s"}, "whole number of minutes"),
        ({"half_life": "1h"}, "half_life: it doesn't go with"),
    ],
)
def test_settings_that_do_not_fit(settings, message):
    with pytest.raises(ConfigError, match=message):
        watched(**settings)


DAY = 86_400


def run_ahead(shop, *, traffic, dated_ahead=False, restart=False, by=DAY):
    """For 25 seconds. Events are `dated_ahead` where their producer shares the clock."""
    right = shop.engine.now
    if restart:
        shop.announcer = Shop(shop.engine).announcer
    for second in range(0, 25, 5):
        shop.engine.now = right + by + second
        if traffic:
            time = shop.engine.now - 1 if dated_ahead else right
            shop.engine.commit([{"t": time, "p": "a", "n": 1, "k": 1}], partition=traffic)
        shop.announcer.announce_model("m", up_to_date=True)
        Maintenance(shop.engine.committer).run()
        shop.engine.report()
    shop.engine.now = right
    if restart:
        shop.announcer = Shop(shop.engine).announcer


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("traffic", "dated_ahead"),
    [(None, False), ("p", False), ("q", False), ("p", True), ("q", True)],
)
def test_alarms_work_as_soon_as_the_clock_is_right_again(shop, traffic, dated_ahead, restart):
    shop.run(600, a=0.97)
    run_ahead(shop, traffic=traffic, dated_ahead=dated_ahead, restart=restart)
    assert shop.time - 60 < shop.afresh().model_report("m").window.end.timestamp() <= shop.time
    assert shop.run(1, a=0.97) == {}
    assert shop.run(6, a=0.5) == {"a": "low"}
    for _ in range(23):
        shop.run(1, a=0.97)
    assert shop.run(6) == {"a": "silent"}
    # The day looks silent to a worker that starts under that clock, or if events bear it.
    pages = ["silent", "ok"] * (dated_ahead or (restart and not traffic)) + ["low", "ok", "silent"]
    assert [state for _, state in shop.announced()] == pages
    assert shop.engine.report() == shop.afresh().model_report("m")


@pytest.mark.parametrize("store_url", [False, True], ids=["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("traffic", [None, "p"])
def test_a_wrong_clock_leaves_no_time_in_the_store(shop, traffic):
    shop.run(600, a=0.97)
    shop.run(6, a=0.5)
    run_ahead(shop, traffic=traffic, dated_ahead=True, restart=True)
    shop.run(1, a=0.5)
    columns = {"watermarks": "newest, watermark", "checkpoints": "newest, at", "announced": "seen"}
    with shop.engine.database.reading() as connection:
        for table, times in columns.items():
            rows = connection.run(f"SELECT {times} FROM {table}")
            assert max(map(max, rows)) <= shop.engine.clock(), table


@pytest.mark.parametrize(("restart", "pages"), [(False, []), (True, ["silent", "ok"])])
def test_a_leap_is_no_silence_and_a_false_alarm_ends_with_the_wrong_clock(shop, restart, pages):
    """A worker that starts under the wrong clock can't tell that it leapt."""
    shop.run(600, a=0.97)
    run_ahead(shop, traffic=None, restart=restart, by=2 * 3_600)
    shop.run(1, a=0.97)
    assert [state for _, state in shop.announced()] == pages


def test_silence_that_begins_under_a_wrong_clock_is_found(shop):
    shop.run(600, a=0.97)
    run_ahead(shop, traffic="p")
    assert [shop.run(1) for _ in range(7)][-1] == {"a": "silent"}


def test_a_clock_that_is_a_day_behind_moves_no_watermark_back(shop):
    shop.run(600, a=0.97)
    before = shop.engine.report().window
    shop.engine.now -= DAY
    shop.engine.commit([{"t": shop.time - 40, "p": "a", "n": 1, "k": 1}])
    shop.announcer.announce_model("m", up_to_date=True)
    shop.engine.now += DAY
    assert shop.engine.report().window == before


@pytest.mark.parametrize(
    "other", [{"prior": None}, {"prior": None, "window": None}, {"window": "1h"}]
)
def test_a_worker_with_other_settings_leaves_the_report_as_a_fresh_readers(open_engine, other):
    shop, writer = Shop(open_engine(watched(), time="t")), open_engine(watched(**other), time="t")
    shop.run(600, a=0.97, b=0.9)

    def assert_fresh():
        shop.engine.now = shop.time
        assert shop.engine.report() == shop.afresh().model_report("m")
        asked = "m", [{"p": "a"}]
        assert shop.engine.reporter.history(*asked) == shop.afresh().history(*asked)

    for age in (None, 100, 1_000, 4_000, 30_000):
        late = [{"t": shop.time - age, "p": "a", "n": 500, "k": 9}] if age else []
        events = late or shop.events(3, a=0.5, b=0.9)
        writer.now = shop.time
        writer.commit(events)
        assert_fresh()
    shop.run(3, a=0.97, b=0.9)
    assert_fresh()
    Maintenance(writer.committer).run()
    assert_fresh()


def test_buckets_that_another_worker_merges_leave_the_past_of_a_running_reader(open_engine):
    shop = Shop(open_engine(watched(window="1m"), time="t"))
    other = open_engine(watched(prior=None), time="t")
    shop.run(390, a=0.97)
    other.now = shop.time
    Maintenance(other.committer).run()
    shop.run(1, a=0.97)
    assert shop.engine.report() == shop.afresh().model_report("m")
    assert "Alarms go back to" in shop.engine.report().warnings[0]
