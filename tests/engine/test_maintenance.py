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


def tidy(rig, **options):
    Maintenance(rig.committer).run(**options)


def test_a_store_of_rates_stays_bounded_over_a_year(open_rig):
    rig, sizes = open_rig(Rate(success="c", window="30d", lateness="30d"), time="t", id="t"), []
    for _ in range(24):
        times = range(rig.now, rig.now + 15 * DAY, 5400)
        rig.now += 15 * DAY
        rig.commit([{"t": t, "c": "maybe" if t % 7 == 0 else True} for t in times])
        before = rig.report().rows, rig.reporter.history("m", [{}])
        tidy(rig)
        rig.commit([{"t": "never"}])  # Or the report would only be the cached one.
        assert (rig.report().rows, rig.reporter.history("m", [{}])) == before
        sizes.append(sum(map(rig.rows_in, ("buckets", "states", "rejects", "counts"))))
    days, rows_a_day = 12 * 15, 2  # A day's bucket, and its midnight.
    assert sizes[-1] - sizes[11] <= days * rows_a_day
    assert rig.report().events + rig.report().rejected == 24 * 241
    assert rig.rows_in("rejects") < (limits.REJECT_DAYS + 15) * 16 / 6


def test_a_conversion_waits_for_its_exposure_through_the_lateness_and_no_longer(open_rig):
    rig = open_rig(EXPERIMENT, time="t")
    old, recent = rig.now - 8 * DAY, rig.now - 6 * DAY
    rig.commit([{"u": "old", "c": 1, "t": old}, {"u": "recent", "c": 1, "t": recent}])
    rig.commit([{"u": "kept", "v": "A", "t": old}, {"u": "new", "v": "A", "t": rig.now}])
    tidy(rig)
    rig.commit([{"u": u, "v": "A", "t": t} for u, t in (("old", old), ("recent", recent))])
    rig.commit([{"u": "kept", "c": 1, "t": old}])
    found = rig.report()
    assert (found.rows[0].successes, found.rows[0].trials, found.late) == (2, 4, 2)
    assert "lateness" in found.warnings[0]


def test_nothing_expires_for_a_backlog_or_for_a_date_far_ahead(open_rig):
    rig = open_rig(EXPERIMENT, time="t")
    start = rig.now - 100 * DAY
    rig.commit([{"u": 1, "c": 1, "t": start}, {"u": 2, "v": "A", "t": start + 9000 * DAY}])
    tidy(rig)
    rig.commit([{"u": 3, "v": "A", "t": start}], partition="slow", lag=5)
    rig.commit([{"u": 4, "v": "A", "t": rig.now}])
    tidy(rig)
    rig.commit([], partition="slow")
    tidy(rig, behind={"s"})
    assert rig.rows_in("facts WHERE kind >= 0") == 4
    tidy(rig)
    assert rig.rows_in("facts WHERE kind >= 0") == 3


def test_without_times_ids_age_by_the_clock(open_rig):
    rig = open_rig(Rate(success="c", lateness="1d"), id="i")
    for days, events in ((0, 1), (0.9, 1), (0.2, 2)):
        rig.now += int(days * DAY)
        tidy(rig)
        rig.commit([{"i": "same", "c": 1}])
        assert rig.report().events == events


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
