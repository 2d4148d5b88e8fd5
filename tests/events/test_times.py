import time
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.events.parse_options import ParseOptions

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MOMENT = datetime(2025, 1, 31, 14, 30, tzinfo=UTC)


def micros(moment):
    return (moment - EPOCH) // timedelta(microseconds=1)


@pytest.fixture(scope="session")
def times(column):
    return lambda values, **settings: column(values, time="x", **settings).times.to_list()


ZONED = [
    "2025-01-31T14:30:00Z",
    "2025-01-31t14:30:00.000z",
    " 2025-01-31 14:30:00+00 ",
    "2025-01-31T16:30:00+02:00",
    "2025-01-31T09:00:00-0530",
    "2025-01-31T14:30Z",
    "2025-01-31 14:30:00.000000 UTC",
    "2025-01-31 15:30:00 +0100",
    "2025-01-31T14:30:00.000000999Z",
    "20250131T143000Z",
    "Fri, 31 Jan 2025 14:30:00 GMT",
    "Fri Jan 31 2025 15:30:00 GMT+0100 (Central European Standard Time)",  # JavaScript
    "Fri Jan 31 2025 23:30:00 GMT+0900 (日本標準時)",
    "Fri, 31 Jan 2025 15:30:00 +0100 (CET)",  # e-mail
    "Fri Jan 31 14:30:00 UTC 2025",  # date, Java
    "Fri Jan 31 15:30:00 CET 2025",
    "Fri Jan 31 09:30:00 AM EST 2025",
    "Fri 31 Jan 14:30:00 GMT 2025",
    "Fri Jan 31 14:30:00 +0000 2025",  # Ruby
    "Fri Jan 31 15:30:00 2025 +0100",  # git
    "2025-01-31T15:30+01:00[Europe/Paris]",  # Java
    "2025-01-31T14:30Z[UTC]",
    "2025-01-31 15:30:00 +0100 CET m=+0.000012",  # Go
    "2025-01-31 17:30:00 +0300 +03",
    "[31/Jan/2025:15:30:00 +0100]",  # Apache, nginx
    "January 31, 2025 at 3:30:00\u202fPM UTC+1",  # Firebase
    1738333800,
    1738333800.0,
    "1738333800",
    1738333800_000,
    1738333800_000_000,
    1738333800_000_000_999,
]
LOCAL = [
    "2025-01-31T14:30:00",
    "2025-01-31 14:30",
    "2025/1/31 14:30:00,0",
    "31/01/2025 14:30",
    "31.01.2025 14:30:00",
    "1/31/2025 2:30 PM",
    "1/31/2025, 2:30:00\u202fpm",
    "31-Jan-25 14:30",
    "January 31, 2025 2:30pm",
    "Fri Jan 31 14:30:00 2025",  # C, Python
    "Jan 31, 2025 @ 14:30:00.000",  # Kibana
    "January 31st 2025, 2:30:00 pm",
    "Jan. 31, 2025, 2:30 p.m.",  # Django
    "Jan 31 2025  2:30:00:000PM",  # SQL Server
    "31-JAN-25 02.30.00.000000 PM",  # Oracle
    "2025-01-31-14.30.00.000000",  # Db2
    20250131143000,
    202501311430,
    "202501311430",
    20250131143000000,
    "20250131T1430",
    "20250131_143000",
    "20250131 14:30",
]


def test_every_form_gives_the_same_moment(times, form):
    assert times(ZONED + LOCAL, form=form) == [micros(MOMENT)] * len(ZONED + LOCAL)


def test_the_timezone_moves_only_times_that_name_none(times):
    found = times(ZONED + LOCAL, timezone="Asia/Tokyo")
    in_tokyo = micros(MOMENT - timedelta(hours=9))
    assert found == [micros(MOMENT)] * len(ZONED) + [in_tokyo] * len(LOCAL)


def test_the_machines_zone_changes_nothing(times, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        found = times([*LOCAL, MOMENT.replace(tzinfo=None)], form="dicts")
    time.tzset()
    assert set(found) == {micros(MOMENT)}


def test_a_day_alone_is_its_midnight(times):
    days = ["2025-01-31", "20250131", 20250131, "31/1/2025", "31 Jan 2025", date(2025, 1, 31)]
    assert set(times(days, form="dicts")) == {micros(MOMENT.replace(hour=0, minute=0))}


@pytest.mark.parametrize(
    "value",
    [
        *("2025-02-29", "2025-13-01", "2025-01-00", "2025-01-31T24:30:00Z", "2025-01-31 14:60"),
        *("2025-01-31T14:30:00+25:00", "2025-01-31 13:30 PM", "2025-01-31 14:30 XYZ", "14:30"),
        *("2025-01-31 14:30 (CET)", "2025-01-31 14:30 CET+1", "2025-01-31 14:30.50"),
        *("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "31/31/2025", "Jan Feb 2025", "soon"),
        *("２０２５-01-31", "2025-01-31\n\n2025-01-31", "9" * 19, "9" * 30, "1" * 10_000),
        *(-1, True, [2025], {"seconds": 1}, 1e300, 2**64),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_is_no_time_fails_alone(column, reasons, value):
    events = column([value, "2025-01-31T14:30:00Z", None], time="x")
    assert events.times.to_list() == [None, micros(MOMENT), None]
    assert reasons(events, events.time_and_id_rejections) == [
        "x is not a time",
        None,
        "x is missing",
    ]


@pytest.mark.parametrize("text", ["01/02/2025", "1.2.2025 10:00", "25/01/31", "25-01-31T10:00Z"])
def test_day_and_month_are_never_guessed(column, reasons, text):
    among_day_first = ["13/02/2025", text]
    with pytest.raises(InputError, match="--date-order"):
        _ = column(among_day_first, time="x", url="visits.csv").times
    stream = column(among_day_first, time="x")
    valid, ambiguous = reasons(stream, stream.time_and_id_rejections)
    assert valid is None
    assert "--date-order" in ambiguous


def test_the_date_order_settles_it_and_is_held_to(times):
    first, second = (micros(datetime(2025, *day, tzinfo=UTC)) for day in [(2, 1), (1, 2)])
    dates = ["01/02/2025", "1/2/25", "2025-02-01"]
    assert times([*dates, "01/13/2025"], date_order="day-first") == [first, first, first, None]
    assert times([*dates, "13/01/2025"], date_order="month-first") == [second, second, first, None]


@pytest.mark.parametrize(
    ("zone", "day", "utc"),
    [
        ("Africa/Cairo", date(2025, 4, 25), "04-24 22"),
        ("America/Santiago", date(2025, 9, 7), "09-07 04"),
    ],
)
def test_a_day_whose_midnight_is_skipped_starts_when_the_clocks_do(times, read, zone, day, utc):
    start = micros(datetime.fromisoformat(f"2025-{utc}:00Z"))
    spelled = [f"{day}", f"{day:%Y%m%d}", f"{day} 00:00:00", f"{day} 01:00", f"{day} 00:30"]
    assert times(spelled, timezone=zone) == [start] * 4 + [None]
    assert read(pl.DataFrame({"x": [day]}), time="x", timezone=zone).times.to_list() == [start]


def test_an_abbreviation_with_several_meanings_is_read_by_the_timezone(times, column, reasons):
    events = column(["2025-01-31 08:30 CST", "soon"], time="x")
    shared, other = reasons(events, events.time_and_id_rejections)
    assert ("--timezone" in shared, other) == (True, "x is not a time")
    assert times(["2025-01-31 08:30 CST"], timezone="America/Chicago") == [micros(MOMENT)]
    assert times(["2025-01-31 22:30 CST"], timezone="Asia/Shanghai") == [micros(MOMENT)]


def test_the_hours_at_which_clocks_change(times):
    found = times(["2025-10-26 02:30", "2025-03-30 02:30"], timezone="Europe/Paris")
    assert found == [micros(datetime(2025, 10, 26, 0, 30, tzinfo=UTC)), None]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_typed_times_keep_their_zone_or_take_the_readings(read, unit):
    zoned = pl.Series("x", [MOMENT, None]).dt.cast_time_unit(unit).dt.convert_time_zone("Etc/GMT+5")
    for series in zoned, zoned.dt.replace_time_zone(None):
        events = read(series.to_frame(), time="x", timezone="America/New_York")
        assert events.times.to_list() == [micros(MOMENT), None]


def test_times_of_python_and_pandas(times):
    stamp = pd.Timestamp(MOMENT)
    values = [MOMENT, stamp, stamp.tz_convert("Asia/Tokyo"), stamp.to_datetime64()]
    assert set(times(values, form="dicts")) == {micros(MOMENT)}


def spellings(moment, minutes_east):
    there = moment.astimezone(timezone(timedelta(minutes=minutes_east)))
    us = micros(moment)
    return [
        there.isoformat(),
        there.strftime("%Y%m%dT%H%M%S.%f%z"),
        there.strftime("%a, %d %B %Y %I:%M:%S.%f %p %z"),
        moment.strftime("%d/%m/%Y %H:%M:%S,%f"),
        f"{us // 10**6}.{us % 10**6:06}",
        f"{us // 1000}.{us % 1000:03}",
        us,
        us * 1000,
    ]


MOMENTS = st.datetimes(datetime(1974, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(MOMENTS, st.integers(-14 * 60, 14 * 60)), min_size=1, max_size=5))
def test_a_written_moment_is_read_back(times, moments):
    written = [text for moment in moments for text in spellings(*moment)]
    expected = [micros(moment[0]) for moment in moments for _ in spellings(*moment)]
    assert times(written, date_order="day-first") == expected


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.datetimes(datetime(2000, 1, 1), datetime(2024, 1, 1), timezones=st.just(UTC)),
    st.sampled_from(
        ["Europe/London", "America/Sao_Paulo", "Asia/Kathmandu", "Australia/Lord_Howe"]
    ),
)
def test_a_wall_clock_time_agrees_with_zoneinfo(times, moment, zone):
    wall = moment.astimezone(ZoneInfo(zone)).replace(fold=0)
    assert times([wall.replace(tzinfo=None).isoformat()], timezone=zone) == [micros(wall)]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.tuples(*(st.integers(0, most) for most in (9999, 14, 32, 25, 61, 59))))
def test_a_time_is_read_exactly_when_it_exists(times, parts):
    try:
        expected = micros(datetime(*parts, tzinfo=UTC)) if 1900 <= parts[0] < 9999 else None
    except ValueError:
        expected = None
    assert times(["{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z".format(*parts)]) == [expected]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"timezone": "Paris"}, 'Did you mean "Europe/Paris"'),
        ({"timezone": "localtime"}, "timezone"),
        ({"date_order": "dmy"}, "date_order"),
        ({"encoding": "hex"}, "not an encoding"),
        ({"separator": ";;"}, "one ASCII character"),
        ({"time": " "}, "time: a field's name is empty"),
    ],
)
def test_a_wrong_reading_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        ParseOptions(**settings)


def test_ten_digits_that_all_spell_hours_stop_a_file(column):
    hours = [2025030410, 2025030411, 2025030500]
    with pytest.raises(InputError, match='"2025030410" may be a date and hour'):
        column(hours, time="x", url="e.jsonl").times.to_list()
    seconds = [*hours, 2025030499]
    assert column(seconds, time="x", url="e.jsonl").times.to_list() == [n * 10**6 for n in seconds]


@pytest.mark.parametrize(
    ("zone", "hours"),
    [
        ("GMT+2", 2),
        ("utc+02", 2),
        ("+02:00", 2),
        ("UTC-5", -5),
        ("-0330", -3.5),
        ("UTC +5:45", 5.75),
        ("Etc/GMT+2", -2),  # A real IANA name keeps IANA's reversed sign.
    ],
)
def test_a_zone_may_be_an_offset_east_of_greenwich(times, zone, hours):
    found = times(["2025-01-31 14:30", "2025-01-31 14:30Z", "soon"], timezone=zone)
    assert found == [micros(MOMENT - timedelta(hours=hours)), micros(MOMENT), None]


@pytest.mark.parametrize("zone", ["etc/gmt+2", "etc/gmt-5", "GMT+2h", "UTC+25", "GMT2", "CET+1"])
def test_no_refusal_hints_at_a_zone_whose_sign_is_reversed(zone):
    with pytest.raises(ConfigError, match="timezone") as refusal:
        ParseOptions(timezone=zone)
    assert "Etc/GMT+2" not in str(refusal.value).replace(zone, "")
    assert "Etc/GMT-" not in str(refusal.value)
