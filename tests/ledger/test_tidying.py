from stream_bayes import Experiment, Rate, limits
from stream_bayes.ledger.tidying import Housekeeper

DAY = 86_400
EXPERIMENT = Experiment(unit="u", variant="v", control="A", goal="c", lateness="7d")


def tidy(ledger, **options):
    Housekeeper(ledger.ledger).tidy(**options)


def test_a_store_of_rates_stays_bounded_over_a_year(books):
    ledger, sizes = books(Rate(success="c", window="30d", lateness="30d"), time="t", id="t"), []
    for _ in range(24):
        times = range(ledger.now, ledger.now + 15 * DAY, 5400)
        ledger.now += 15 * DAY
        ledger.commit([{"t": t, "c": "maybe" if t % 7 == 0 else True} for t in times])
        before = ledger.report().rows, ledger.reporter.history("m", [{}])
        tidy(ledger)
        ledger.commit([{"t": "never"}])  # Or the report would only be the cached one.
        assert (ledger.report().rows, ledger.reporter.history("m", [{}])) == before
        sizes.append(sum(map(ledger.rows_in, ("buckets", "states", "rejects", "counts"))))
    days, rows_a_day = 12 * 15, 2  # A day's bucket, and its midnight.
    assert sizes[-1] - sizes[11] <= days * rows_a_day
    assert ledger.report().events + ledger.report().rejected == 24 * 241
    assert ledger.rows_in("rejects") < (limits.REJECT_DAYS + 15) * 16 / 6


def test_a_conversion_waits_for_its_exposure_through_the_lateness_and_no_longer(books):
    ledger = books(EXPERIMENT, time="t")
    old, recent = ledger.now - 8 * DAY, ledger.now - 6 * DAY
    ledger.commit([{"u": "old", "c": 1, "t": old}, {"u": "recent", "c": 1, "t": recent}])
    ledger.commit([{"u": "kept", "v": "A", "t": old}, {"u": "new", "v": "A", "t": ledger.now}])
    tidy(ledger)
    ledger.commit([{"u": u, "v": "A", "t": t} for u, t in (("old", old), ("recent", recent))])
    ledger.commit([{"u": "kept", "c": 1, "t": old}])
    found = ledger.report()
    assert (found.rows[0].successes, found.rows[0].trials, found.late) == (2, 4, 2)
    assert "lateness" in found.warnings[0]


def test_nothing_expires_for_a_backlog_or_for_a_date_far_ahead(books):
    ledger = books(EXPERIMENT, time="t")
    start = ledger.now - 100 * DAY
    ledger.commit([{"u": 1, "c": 1, "t": start}, {"u": 2, "v": "A", "t": start + 9000 * DAY}])
    tidy(ledger)
    ledger.commit([{"u": 3, "v": "A", "t": start}], partition="slow", lag=5)
    ledger.commit([{"u": 4, "v": "A", "t": ledger.now}])
    tidy(ledger)
    ledger.commit([], partition="slow")
    tidy(ledger, behind={"s"})
    assert ledger.rows_in("states") == 4
    tidy(ledger)
    assert ledger.rows_in("states") == 3


def test_without_times_ids_age_by_the_clock(books):
    ledger = books(Rate(success="c", lateness="1d"), id="i")
    for days, events in ((0, 1), (0.9, 1), (0.2, 2)):
        ledger.now += int(days * DAY)
        tidy(ledger)
        ledger.commit([{"i": "same", "c": 1}])
        assert ledger.report().events == events
