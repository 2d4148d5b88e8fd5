from contextlib import closing

from stream_bayes import Experiment, Rate, limits
from stream_bayes.config import Binding, Config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.engine.worker import Worker
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.store.database import Database
from stream_bayes.store.inbox import Post

DAY = 86_400
EXPERIMENT = Experiment(unit="u", variant="v", control="A", goal="c", lateness="7d")


def tidy(engine, **options):
    Maintenance(engine.committer).run(**options)


def test_a_store_of_rates_stays_bounded_over_a_year(open_engine):
    engine, sizes = (
        open_engine(Rate(success="c", window="30d", lateness="30d"), time="t", id="t"),
        [],
    )
    for _ in range(24):
        times = range(engine.now, engine.now + 15 * DAY, 5400)
        engine.now += 15 * DAY
        engine.commit([{"t": t, "c": "maybe" if t % 7 == 0 else True} for t in times])
        before = engine.report().rows, engine.reporter.history("m", [{}])
        tidy(engine)
        engine.commit([{"t": "never"}])  # Or the report would only be the cached one.
        assert (engine.report().rows, engine.reporter.history("m", [{}])) == before
        sizes.append(sum(map(engine.rows_in, ("buckets", "event_ids", "rejects", "counts"))))
    days, rows_a_day = 12 * 15, 2  # A day's bucket, and its midnight.
    assert sizes[-1] - sizes[11] <= days * rows_a_day
    assert engine.report().events + engine.report().rejected == 24 * 241
    assert engine.rows_in("rejects") < (limits.REJECT_DAYS + 15) * 16 / 6


def test_a_conversion_waits_for_its_exposure_through_the_lateness_and_no_longer(open_engine):
    engine = open_engine(EXPERIMENT, time="t")
    old, recent = engine.now - 8 * DAY, engine.now - 6 * DAY
    engine.commit([{"u": "old", "c": 1, "t": old}, {"u": "recent", "c": 1, "t": recent}])
    engine.commit([{"u": "kept", "v": "A", "t": old}, {"u": "new", "v": "A", "t": engine.now}])
    tidy(engine)
    engine.commit([{"u": u, "v": "A", "t": t} for u, t in (("old", old), ("recent", recent))])
    engine.commit([{"u": "kept", "c": 1, "t": old}])
    found = engine.report()
    assert (found.rows[0].successes, found.rows[0].trials, found.late) == (2, 4, 2)
    assert "lateness" in found.warnings[0]


def test_nothing_expires_for_a_backlog_or_for_a_date_far_ahead(open_engine):
    engine = open_engine(EXPERIMENT, time="t")
    start = engine.now - 100 * DAY
    engine.commit([{"u": 1, "c": 1, "t": start}, {"u": 2, "v": "A", "t": start + 9000 * DAY}])
    tidy(engine)
    engine.commit([{"u": 3, "v": "A", "t": start}], partition="slow", lag=5)
    engine.commit([{"u": 4, "v": "A", "t": engine.now}])
    tidy(engine)
    engine.commit([], partition="slow")
    tidy(engine, behind={"s"})
    assert engine.rows_in("facts WHERE kind >= 0") == 4
    tidy(engine)
    assert engine.rows_in("facts WHERE kind >= 0") == 3


def test_without_times_ids_age_by_the_clock(open_engine):
    engine = open_engine(Rate(success="c", lateness="1d"), id="i")
    for days, events in ((0, 1), (0.9, 1), (0.2, 2)):
        engine.now += int(days * DAY)
        tidy(engine)
        engine.commit([{"i": "same", "c": 1}])
        assert engine.report().events == events


def test_a_stopped_model_keeps_only_its_own_inbox_from_being_pruned(store_url):
    config = Config(
        sources={name: SourceSettings(url="http") for name in "ab"},
        models={name: Binding(Rate(success="ok"), (name,)) for name in "ab"},
    )
    with closing(Database(store_url)) as database:
        worker = Worker(Committer(config, database), follow=False)
        worker.inbox.post([Post(name, [b'{"ok": true}']) for name in "ab"], now=0)
        for runner in worker.runners:
            runner.run(worker.stopping)
        worker.committer.stop("a", "It is full.")
        worker.maintain()
        assert [len(worker.inbox.read(name, 0, 9)) for name in "ab"] == [1, 0]
