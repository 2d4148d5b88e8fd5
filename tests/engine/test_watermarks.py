from stream_bayes import Rate

HOUR = 3_600


def watermark(rig):
    as_of = rig.report().as_of
    return as_of and as_of.timestamp() - 1_700_000_000


def test_it_is_the_newest_event_time_and_never_goes_back(open_rig):
    rig = open_rig(Rate(success="c", where="kind=trial"), time="t")
    assert watermark(rig) is None
    rig.commit([{"t": rig.now - 50, "kind": "other"}, {"t": "never"}])
    rig.commit([{"t": rig.now - 90, "kind": "trial", "c": 1}])
    assert watermark(rig) == -50


def test_the_clock_caps_it_and_never_moves_it(open_rig):
    rig = open_rig(Rate(success="c"), time="t")
    rig.commit([{"t": rig.now + 23 * HOUR, "c": 1}])
    rig.now += 5 * HOUR
    rig.commit([{"t": rig.now - 9 * HOUR, "c": 1}])
    assert watermark(rig) == 0


def test_partitions_with_a_backlog_hold_it(open_rig):
    rig, ends = open_rig(Rate(success="c"), time="t"), {"fast": 1, "slow": 2}
    steps = [("fast", -10, None), ("slow", -90, -90), ("slow", -80, -10)]
    for partition, time, expected in steps:
        rig.commit([{"t": rig.now + time, "c": 1}], partition=partition, backlog=ends)
        assert watermark(rig) == expected
    rig.committer.advance_watermarks("s", {"slow": 9})
    assert watermark(rig) == -10
