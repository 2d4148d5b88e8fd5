from stream_bayes import Rate

HOUR = 3_600


def watermark(engine):
    as_of = engine.report().as_of
    return as_of and as_of.timestamp() - 1_700_000_000


def test_it_is_the_newest_event_time_and_never_goes_back(open_engine):
    engine = open_engine(Rate(success="c", where="kind=trial"), time="t")
    assert watermark(engine) is None
    engine.commit([{"t": engine.now - 50, "kind": "other"}, {"t": "never"}])
    engine.commit([{"t": engine.now - 90, "kind": "trial", "c": 1}])
    assert watermark(engine) == -50


def test_the_clock_caps_it_and_never_moves_it(open_engine):
    engine = open_engine(Rate(success="c"), time="t")
    engine.commit([{"t": engine.now + 23 * HOUR, "c": 1}])
    engine.now += 5 * HOUR
    engine.commit([{"t": engine.now - 9 * HOUR, "c": 1}])
    assert watermark(engine) == 0


def test_partitions_with_a_backlog_hold_it(open_engine):
    engine, ends = open_engine(Rate(success="c"), time="t"), {"fast": 1, "slow": 2}
    steps = [("fast", -10, None), ("slow", -90, -90), ("slow", -80, -10)]
    for partition, time, expected in steps:
        engine.commit([{"t": engine.now + time, "c": 1}], partition=partition, backlog=ends)
        assert watermark(engine) == expected
    engine.committer.advance_watermarks("s", {"slow": 9})
    assert watermark(engine) == -10
