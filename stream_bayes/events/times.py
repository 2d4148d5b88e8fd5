"""Times as microseconds since 1970, in UTC. Each is read alone, never by its neighbours."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.events.parse_options import ParseOptions, utc_offset
from stream_bayes.events.records import Mask
from stream_bayes.events.values import Parsed
from stream_bayes.settings import MICROSECONDS

Ints = NDArray[np.int64]
Chars = NDArray[np.uint8]

_LONGEST = 128

# An earlier year is a placeholder, such as Go's 0001-01-01. A later one overflows with an offset.
_FIRST_YEAR, _LAST_YEAR = 1900, 9998
_DAY = 86_400 * MICROSECONDS
_NONE = np.iinfo(np.int64).min
_MONTHS = "january february march april may june july august september october november december"

# These match time patterns, in which every digit is 0.
_WEEKDAY = r"(?: (?:mon|tue|wed|thu|fri|sat|sun)[a-z]* [.,]? \s+ )?"
_CLOCK = r"""(?P<hour>00?) (?P<colon>[:.]) (?P<minute>00)
    (?: (?P=colon) (?P<second>00) (?:[.,:] (?P<fraction>0+))? )? \s* (?:(?P<half>[ap])\.?m\.?)?"""
# After an offset, JavaScript, Java, Go and e-mail name the zone too, which adds nothing.
_ZONE = r"""\s* (?: (?P<zone>[a-z]{1,5}) (?:\[.*\])? | (?:utc|gmt)? \s?
    (?P<sign>[+-]) (?P<east>00?) (?: :? (?P<east_minutes>00))?
    (?: \s? \(.*\) | \[.*\] | \s (?:[a-z]{3,5}|[+-]0+) (?:\s m=\S+)? )? )?"""
_FORMS = [
    re.compile(rf"\s* \[? {form} \]? \s*", re.VERBOSE | re.ASCII)
    for form in (
        rf"""{_WEEKDAY} (?P<a>0000|00?|[a-z]{{3,9}}) (?:st|nd|rd|th)? (?:[-/.]\s?|\s+)
        (?P<b>00?|[a-z]{{3,9}}) (?:st|nd|rd|th)? (?:[-/.,]\s?|\s+) (?P<c>0000|00?)
        (?: (?:[t_:-] | ,? \s+ (?:(?:at|@|-)\s)? ) {_CLOCK} {_ZONE} )?""",
        rf"""(?P<a>0000) (?P<b>00) (?P<c>00) [t\s_-] (?P<hour>00) :? (?P<minute>00)
        (?: :? (?P<second>00) (?:[.,] (?P<fraction>0+))? )? \s* (?:(?P<half>[ap])m)? {_ZONE}""",
        # The year comes after the time in `date`, Java and C's ctime, and in git before the zone.
        rf"{_WEEKDAY} (?P<a>[a-z]{{3}}) \s+ (?P<b>00?) \s {_CLOCK} {_ZONE} \s (?P<c>0000)",
        rf"{_WEEKDAY} (?P<a>00?) \s (?P<b>[a-z]{{3}}) \s {_CLOCK} {_ZONE} \s (?P<c>0000)",
        rf"{_WEEKDAY} (?P<a>[a-z]{{3}}) \s+ (?P<b>00?) \s {_CLOCK} \s (?P<c>0000) {_ZONE}",
    )
]
_EPOCH = re.compile(r"\s*(?P<whole>0{1,19})(?:[.,](?P<fraction>0+))?\s*", re.ASCII)
_FLOAT_EPOCH = re.compile(r"\s*(?P<whole>0)(?:[.,](?P<fraction>0{9,16}))e\+(?P<power>00)\s*")


class _ParsedTimes(NamedTuple):
    times: Ints
    """_NONE where there is none."""
    local: Mask | bool = False
    """Where the time is on the wall clock of the source's zone."""
    ambiguous: Mask | bool = False


def times_of(column: pl.Series, options: ParseOptions) -> Parsed:
    """Null where a value is no time, or could be two."""
    times, local, ambiguous = _read(column, options)
    valid = (times >= _month_starts()[0] * _DAY) & (times < _month_starts()[-1] * _DAY)
    if options.timezone != "UTC" and np.any(local & valid):
        zoned, skipped = _in_utc(np.where(valid, times, 0), options.timezone)
        # A midnight stands for its day, even where the clocks skip it.
        valid &= ~(local & skipped & (times % _DAY != 0))
        times = np.where(local & valid, zoned, times)
    values = pl.Series(times)
    if valid.all():
        return Parsed(values)
    return Parsed(values.scatter(np.flatnonzero(~valid), None), ~valid & ambiguous)


def day_ends_of(column: pl.Series, times: pl.Series, options: ParseOptions) -> pl.Series | None:
    """The last microsecond of each date that has no time, and null for the rest."""
    # Every zone's midnight is on a quarter of an hour, which few other times are.
    rows = (times % (900 * MICROSECONDS) == 0).arg_true()
    if rows.is_empty() or isinstance(column.dtype, pl.Datetime):
        return None
    text = column.gather(rows).cast(pl.String)
    is_short = (text.str.count_matches("[0-9]") <= 8) & ~text.str.contains(":", literal=True)
    if (rows := rows.filter(is_short)).is_empty():
        return None
    midnights, local, _ = _read(column.gather(rows), options)
    is_date = (midnights % _DAY == 0) & local
    ends = _in_utc(midnights[is_date] + _DAY, options.timezone)[0] - 1
    return times.clear(len(times)).scatter(rows.filter(is_date), ends) if len(ends) else None


def bound_in_utc(local: int, timezone: str) -> int:
    return int(_in_utc(np.array([local]), timezone)[0][0])


def are_hours(times: pl.Series) -> bool:
    """Whether three or more epochs all spell hours, as 2025030410 does. Under 1% of epochs do."""
    if not 2000 * 10**12 <= times[:1].fill_null(0).sum() < 2100 * 10**12:
        return False
    seconds = times.drop_nulls().unique().to_numpy() // MICROSECONDS
    return len(seconds) > 2 and bool((_compact(seconds * 10**7) != _NONE).all())


class _Parts(NamedTuple):
    """Texts of one pattern, as a row of `chars` each, and where the pattern has its parts."""

    chars: Chars
    match: re.Match[str]

    def number(self, part: str, most_digits: int = _LONGEST) -> Ints:
        """0 for a part that the pattern doesn't have."""
        number = np.zeros(len(self.chars), dtype=np.int64)
        for column in range(*self.match.span(part))[:most_digits]:
            number *= 10
            number += self.chars[:, column] & 15
        return number

    def millionths(self) -> Ints:
        digits = min(len(self.match["fraction"] or ""), 6)
        return self.number("fraction", digits) * np.int64(10 ** (6 - digits))


def _patterns_of(text: pl.Series) -> Iterator[tuple[bytes, slice | Ints, Chars]]:
    """Each pattern, its rows and their texts, but for those that are empty or too long for a time.

    Texts have one pattern if they are alike when every digit is written as 0. A column of times
    has few patterns. Each is parsed once, and its digits are read as arrays.
    """
    widths = text.str.len_bytes().fill_null(0).to_numpy()
    for width in (np.flatnonzero(np.bincount(widths[widths <= _LONGEST])[1:]) + 1).tolist():
        rows = np.flatnonzero(widths == width)
        is_all = len(rows) == len(text)
        joined = (text if is_all else text.gather(rows)).str.join().item().encode()
        chars = np.frombuffer(joined, np.uint8).reshape(-1, width)
        digits = chars - ord("0")
        zeroed = (chars - digits * (digits < 10)).tobytes()
        if zeroed == zeroed[:width] * len(rows):
            yield zeroed[:width], slice(None) if is_all else rows, chars
            continue
        patterns = np.frombuffer(zeroed, f"S{width}")
        order = np.argsort(patterns, kind="stable")
        changes = np.flatnonzero(patterns[order[1:]] != patterns[order[:-1]])
        for alike in np.split(order, changes + 1):
            yield patterns[alike[:1]].tobytes(), rows[alike], chars[alike]


def _read(column: pl.Series, options: ParseOptions) -> _ParsedTimes:
    if isinstance(column.dtype, pl.Datetime | pl.Date):
        zoned = isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone is not None
        return _ParsedTimes(column.dt.epoch("us").fill_null(_NONE).to_numpy(), local=not zoned)
    if column.dtype == pl.Int64:
        return _epoch((column.fill_null(-1) if column.has_nulls() else column).to_numpy(), 0)
    times = np.full(len(column), _NONE)
    local, ambiguous = np.zeros((2, len(column)), dtype=np.bool_)
    for pattern, rows, chars in _patterns_of(column.cast(pl.String)):
        if read := _read_pattern(pattern, chars, options):
            times[rows], local[rows], ambiguous[rows] = read
    return _ParsedTimes(times, local, ambiguous)


def _read_pattern(pattern: bytes, chars: Chars, options: ParseOptions) -> _ParsedTimes | None:
    # Some systems put a no-break space before AM and PM. Each byte keeps its column.
    spaced = pattern.replace(b"\xe2\x80\xaf", b"   ").replace(b"\xc2\xa0", b"  ")
    text = spaced.replace(b"\n", b" ").decode("latin-1").lower()
    if match := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None):
        return _written(_Parts(chars, match), options)
    if match := _EPOCH.fullmatch(text):
        parts = _Parts(chars, match)
        return _epoch(parts.number("whole"), parts.millionths())
    if match := _FLOAT_EPOCH.fullmatch(text):
        parts, places = _Parts(chars, match), len(match["fraction"])
        digits = parts.number("whole") * 10**places + parts.number("fraction")
        power = parts.number("power")
        whole = digits * 10 ** np.clip(power - places, 0, 18)
        return _epoch(np.where((places <= power) & (power <= 18), whole, -1), 0)
    return None


def _epoch(whole: Ints, millionths: Ints | int) -> _ParsedTimes:
    """The size tells the unit: seconds reach 1e11 in the year 5138, milliseconds in 1973."""
    times = np.select(
        [whole < 0, whole < 10**11, whole < 10**14, whole < 10**17],
        [_NONE, whole * MICROSECONDS + millionths, whole * 1_000 + millionths // 1_000, whole],
        whole // 1_000,
    )
    local: Mask | bool = False
    least, most = int(whole.min(initial=10**18)), int(whole.max(initial=0))
    # Dates without separators. As epochs they would be in 1970, 1976, 2611 and 2611.
    for digits in (8, 12, 14, 17):
        low, high = 1900 * 10 ** (digits - 4), 2100 * 10 ** (digits - 4)
        if least < high and most >= low:
            dated = _compact(whole * 10 ** (17 - digits))
            is_date = (whole >= low) & (whole < high) & (dated != _NONE)
            times, local = np.where(is_date, dated, times), local | is_date
    return _ParsedTimes(times, local)


def _compact(stamp: Ints) -> Ints:
    """The time that 17 digits spell, from the year to the millisecond."""
    month, day, hour, minute, second = (stamp // 10**power % 100 for power in (11, 9, 7, 5, 3))
    dated = _at(_midnight(stamp // 10**13, month, day), hour, minute, second)
    return np.where(dated == _NONE, _NONE, dated + stamp % 1_000 * 1_000)


def _written(parts: _Parts, options: ParseOptions) -> _ParsedTimes | None:
    zone = parts.match["zone"]
    if (east := _offset_called(zone, options.timezone) if zone else 0) is None:
        return None
    midnight, ambiguous = _date(parts, options.date_order)
    hour, half = parts.number("hour"), parts.match["half"]
    if half:
        hour = np.where((hour >= 1) & (hour <= 12), hour % 12 + (12 if half == "p" else 0), 24)
    times = _at(midnight, hour, parts.number("minute"), parts.number("second"))
    valid, shift = times != _NONE, parts.millionths() - east * MICROSECONDS
    if sign := parts.match["sign"]:
        hours, minutes = parts.number("east"), parts.number("east_minutes")
        valid &= (hours < 24) & (minutes < 60)
        shift += (hours * 60 + minutes) * (60 if sign == "-" else -60) * MICROSECONDS
    return _ParsedTimes(np.where(valid, times + shift, _NONE), not (sign or zone), ambiguous)


def _offset_called(abbreviation: str, timezone: str) -> int | None:
    """Seconds east. One with several meanings, such as CST, must be the source's own zone's."""
    if abbreviation in ("z", "utc", "gmt"):
        return 0
    zones = _abbreviations().get(abbreviation, {})
    offsets = set(zones.values())
    return offsets.pop() if len(offsets) == 1 else zones.get(timezone)


@cache
def _abbreviations() -> dict[str, dict[str, int]]:
    """By abbreviation, the zones that use it in winter or summer, and its offset in each."""
    found: dict[str, dict[str, int]] = {}
    for zone in available_timezones() - {"localtime"}:
        for day in (datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)):
            offset = day.utcoffset() or timedelta()
            found.setdefault(f"{day:%Z}".lower(), {})[zone] = int(offset.total_seconds())
    return found


def _date(parts: _Parts, order: str | None) -> tuple[Ints, Mask | bool]:
    """Each date's midnight, and where the order of day and month is in doubt."""
    a, b, c = (parts.match[part] for part in "abc")
    if a == "0000":
        return _midnight(parts.number("a"), _month(parts, "b"), parts.number("c")), False
    year = parts.number("c")
    if len(c) == 2:
        year += np.where(year < 70, 2000, 1900)
    if a.isalpha() and b.isalpha():
        return np.full_like(year, _NONE), False
    if a.isalpha() or (b.isdigit() and order == "month-first"):
        return _midnight(year, _month(parts, "a"), parts.number("b")), False
    day_first = _midnight(year, _month(parts, "b"), parts.number("a"))
    if b.isalpha() or order == "day-first":
        return day_first, False
    month_first = _midnight(year, parts.number("a"), parts.number("b"))
    either = np.maximum(day_first, month_first)
    both = (np.minimum(day_first, month_first) != _NONE) & (day_first != month_first)
    # With two digits, as in 25/01/31, the year may come first too.
    ambiguous = either != _NONE if len(c) == 2 else both
    return np.where(ambiguous, _NONE, either), ambiguous


def _month(parts: _Parts, part: str) -> Ints:
    spelled = parts.match[part]
    if spelled.isdigit():
        return parts.number(part)
    named = (number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(spelled))
    return np.full(len(parts.chars), next(named, 0))


def _midnight(year: Ints, month: Ints, day: Ints) -> Ints:
    starts = _month_starts()
    index = (year - _FIRST_YEAR) * 12 + month - 1
    days = starts.take(index, mode="clip") + day - 1
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (days < starts.take(index + 1, mode="clip"))
    return np.where(valid, days * _DAY, _NONE)


def _at(midnight: Ints, hour: Ints, minute: Ints, second: Ints) -> Ints:
    valid = (midnight != _NONE) & (hour < 24) & (minute < 60) & (second <= 60)
    return np.where(valid, midnight + ((hour * 60 + minute) * 60 + second) * MICROSECONDS, _NONE)


@cache
def _month_starts() -> Ints:
    """In days since 1970, through the month after the last."""
    months = np.arange((_FIRST_YEAR - 1970) * 12, (_LAST_YEAR + 1 - 1970) * 12 + 1)
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _in_utc(local: Ints, timezone: str) -> tuple[Ints, Mask | bool]:
    """The times, and which the clocks skip. A skipped or repeated hour has the earlier offset."""
    if (offset := utc_offset(timezone)) is not None:
        return local - offset * MICROSECONDS, False
    walls = pl.Series(local).cast(pl.Datetime("us"))
    zoned = walls.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    times = zoned.to_physical().fill_null(0).to_numpy(writable=True)
    skipped = zoned.is_null().to_numpy()
    if skipped.any():
        times[skipped] = _in_utc(local[skipped] - _DAY, timezone)[0] + _DAY
    return times, skipped
