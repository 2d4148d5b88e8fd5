import pytest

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


def old_export(engine, count=3_000):
    return [{"t": engine.now - 400 * HOUR + 60 * n, "c": 1} for n in range(count)]


@pytest.mark.parametrize("place", [0, 5, 3_000])
@pytest.mark.parametrize("cut", [1, 6, 2_000])
def test_a_stray_moves_nothing_wherever_it_comes(open_engine, place, cut):
    engine = open_engine(Rate(success="c", window="1h"), time="t")
    events = old_export(engine)
    last = events[-1]["t"]
    events.insert(place, {"t": engine.now - 2 * HOUR, "c": 1})
    engine.commit(events[:cut])
    engine.commit(events[cut:])
    assert watermark(engine) == last - engine.now
    assert engine.report().events == 3_001
    assert engine.report().window.end.timestamp() >= last - HOUR
    assert engine.report().rows[0].trials in (59, 60, 61)


@pytest.mark.parametrize(
    ("count", "ahead", "age"), [(3_000, 4, 2 * HOUR), (900, 1, 2 * HOUR), (3_000, 1, 60)]
)
def test_events_that_are_many_or_live_are_no_strays(open_engine, count, ahead, age):
    engine = open_engine(Rate(success="c"), time="t")
    engine.commit(old_export(engine, count) + [{"t": engine.now - age, "c": 1}] * ahead)
    assert watermark(engine) == -age


def test_a_given_delay_holds_it_back(open_engine):
    engine = open_engine(Rate(success="c"), time="t", delay="2m")
    engine.commit([{"t": engine.now - 5, "c": 1}])
    assert watermark(engine) == -125


def followed(open_engine, late_by, minutes=10):
    """`late_by(minute)` gives the delays of the events that come in that minute."""
    engine = open_engine(Rate(success="c"), time="t")
    engine.committer.follows, engine.committer.live_sources = True, {"s"}
    for minute in range(minutes):
        engine.now += 60
        engine.commit([{"t": engine.now - delay, "c": 1} for delay in late_by(minute)])
    return engine


def held_back(engine):
    return engine.now - engine.report().as_of.timestamp()


def test_a_followed_source_learns_its_delay_and_waits_no_longer_once_quiet(open_engine):
    engine = followed(open_engine, lambda _: [0] * 50 + [100] * 50)
    assert 100 <= held_back(engine) <= 120
    engine.now += 130
    engine.committer.advance_watermarks("s", {})
    assert held_back(engine) == 130


@pytest.mark.parametrize(
    "late_by",
    [
        lambda minute: [0] * 100 + [1_800] * 500 * (minute == 2),
        lambda _: [0] * 100 + [5 * HOUR] * 20,
        lambda _: [0] * 200 + [600],
    ],
    ids=["one phone", "offline phones", "under a hundredth"],
)
def test_a_few_late_events_hold_nothing_back(open_engine, late_by):
    assert held_back(followed(open_engine, late_by)) == 0
