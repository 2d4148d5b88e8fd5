from stream_bayes import Rate

HOUR = 3_600


def watermark(ledger):
    as_of = ledger.report().as_of
    return as_of and as_of.timestamp() - 1_700_000_000


def test_it_is_the_newest_event_time_and_never_goes_back(books):
    ledger = books(Rate(success="c", where="kind=trial"), time="t")
    assert watermark(ledger) is None
    ledger.commit([{"t": ledger.now - 50, "kind": "other"}, {"t": "never"}])
    ledger.commit([{"t": ledger.now - 90, "kind": "trial", "c": 1}])
    assert watermark(ledger) == -50


def test_the_clock_caps_it_and_never_moves_it(books):
    ledger = books(Rate(success="c"), time="t")
    ledger.commit([{"t": ledger.now + 23 * HOUR, "c": 1}])
    ledger.now += 5 * HOUR
    ledger.commit([{"t": ledger.now - 9 * HOUR, "c": 1}])
    assert watermark(ledger) == 0


def test_partitions_with_a_backlog_hold_it(books):
    ledger, ends = books(Rate(success="c"), time="t"), {"fast": 1, "slow": 2}
    steps = [("fast", -10, None), ("slow", -90, -90), ("slow", -80, -10)]
    for partition, time, expected in steps:
        ledger.commit([{"t": ledger.now + time, "c": 1}], partition=partition, backlog=ends)
        assert watermark(ledger) == expected
    ledger.ledger.advance_watermarks("s", {"slow": 9})
    assert watermark(ledger) == -10
