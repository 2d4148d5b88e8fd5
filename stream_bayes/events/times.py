"""Times as microseconds since 1970, in UTC. Each is read alone, never by its neighbours."""

import numpy as np
import polars as pl

from stream_bayes.events.reading import Reading
from stream_bayes.events.values import Parsed, mask_of

_EARLIEST = -2_208_988_800_000_000  # 1900: an earlier time is a placeholder or a two-digit year.
_LATEST = 253_402_214_400_000_000  # The last day of 9999.
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, name in enumerate(_MONTHS, 1)
    for spelling in (name, name[:3], name[:4])
}
_WRITTEN = r"""(?xi)^
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
    (?<a>[0-9]{1,4}|[a-z]{3,9}) (?:[-/.]\s?|\s) (?<b>[0-9]{1,2}|[a-z]{3,9}) (?:[-/.,]\s?|\s)
    (?<c>[0-9]{4}|[0-9]{1,2})
    (?:
        (?:T|,?\s+) (?<hour>[0-9]{1,2}) : (?<minute>[0-5][0-9])
        (?: : (?<second>[0-5][0-9]|60) (?:[.,](?<fraction>[0-9]+))? )?
        \s* (?<half>[ap]m)? \s* (?<utc>z|utc|gmt)?
        (?:(?<sign>[+-]) (?<east>[01][0-9]|2[0-3]) (?::?(?<east_minutes>[0-5][0-9]))? (?:\sutc)?)?
    )?$"""
_COMPACT_DAY = r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])([0-3][0-9])"
_CELL = pl.first()


def times_of(column: pl.Series, reading: Reading) -> Parsed:
    """Null where a value is no time, or could be two."""
    if isinstance(column.dtype, pl.Datetime | pl.Date):
        return Parsed(_in_range(_typed(column, reading.timezone)))
    if column.dtype.is_integer() and _are_plain_epochs(column):
        return Parsed(_in_range(column.to_frame().select(_epoch(_CELL.cast(pl.Int64))).to_series()))
    text = column.cast(pl.String)
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    left = np.flatnonzero(mask_of(text.is_not_null()))
    # The common forms have quick readers, and each sees only what those before it left.
    for read in (_zoned_iso, _epoch_text, _local_iso):
        found = _in_range(read(text if len(left) == len(text) else text[left], reading))
        times = found if len(left) == len(text) else times.scatter(left, found)
        if not found.has_nulls():
            return Parsed(times)
        left = left[mask_of(found.is_null())]
    found, doubts = _written(text[left], reading)
    ambiguous = np.zeros(len(text), dtype=np.bool_)
    ambiguous[left] = doubts
    return Parsed(times.scatter(left, _in_range(found)), ambiguous)


def _in_range(times: pl.Series) -> pl.Series:
    first, last = times.min(), times.max()
    if (
        isinstance(first, int)
        and isinstance(last, int)
        and not _EARLIEST <= first <= last < _LATEST
    ):
        inside = pl.when(_CELL.is_between(_EARLIEST, _LATEST, closed="left")).then(_CELL)
        return times.to_frame().select(inside).to_series()
    return times


def _typed(column: pl.Series, timezone: str) -> pl.Series:
    if not (isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone):
        return (
            column.to_frame().select(_in_zone(_CELL.cast(pl.Datetime("us")), timezone)).to_series()
        )
    return column.dt.epoch("us")


def _in_zone(local: pl.Expr, timezone: str) -> pl.Expr:
    """An hour that the clocks repeat is its first run, and one that they skip is no time."""
    if timezone != "UTC":
        local = local.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    return local.dt.epoch("us")


def _are_plain_epochs(column: pl.Series) -> bool:
    """Whether none can be a compact date, such as 20250131 or 20250131093000."""
    first, last = column.min(), column.max()
    if not (isinstance(first, int) and isinstance(last, int)):
        return False
    return 10**8 <= first <= last < 10**13 or 10**14 <= first <= last < 2**63


def _epoch(whole: pl.Expr, millionths: pl.Expr | int = 0) -> pl.Expr:
    """The size tells the unit: seconds reach 1e11 in the year 5138, milliseconds in 1973."""
    return (
        pl.when(whole < 10**11)
        .then(whole * 1_000_000 + millionths)
        .when(whole < 10**14)
        .then(whole * 1_000 + millionths // 1_000)
        .when(whole < 10**17)
        .then(whole)
        .otherwise(whole // 1_000)
    )


def _zoned_iso(text: pl.Series, reading: Reading) -> pl.Series:
    return text.str.to_datetime("%+", time_unit="us", strict=False, cache=False).to_physical()


def _epoch_text(text: pl.Series, reading: Reading) -> pl.Series:
    """Digits are read as digits: a float would round nanoseconds."""
    cells = text.str.strip_chars()
    digits = r"^[0-9]{1,19}(?:[.,][0-9]+)?$|^[0-9]\.[0-9]+e\+1[6-8]$"
    compact = _COMPACT_DAY + "(?:[0-9]{6})?(?:[.,]0+)?$"
    numeric = cells.str.contains(digits) & ~cells.str.contains(compact)
    if not numeric.any():
        return pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    parts = _CELL.str.replace(",", ".", literal=True).str.split_exact(".", 1).struct
    epoch = (
        pl.when(_CELL.str.contains("e", literal=True))
        .then(_epoch(_CELL.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)))
        .otherwise(_epoch(parts[0].cast(pl.Int64, strict=False), _millionths(parts[1])))
    )
    return cells.to_frame().select(pl.when(numeric).then(epoch)).to_series()


def _local_iso(text: pl.Series, reading: Reading) -> pl.Series:
    shaped = _CELL.str.contains(r"^[0-9]{4}-[0-9-]{5}[T ][0-9:]{8}(?:\.[0-9]+)?$")
    spaced = pl.when(shaped).then(_CELL.str.replace("T", " ", literal=True))
    local = spaced.str.to_datetime("%F %T%.f", time_unit="us", strict=False, cache=False)
    return text.to_frame().select(_in_zone(local, reading.timezone)).to_series()


def _written(text: pl.Series, reading: Reading) -> Parsed:
    """Every other form: a date in any order, perhaps with a time of day and an offset."""
    spelled = (
        text.str.strip_chars()
        .str.replace(_COMPACT_DAY + r"T?([0-9]{2})([0-9]{2})([0-9]{2})", "$1-$2-$3 $4:$5:$6")
        .str.replace(_COMPACT_DAY + r"(?:[.,]0+)?$", "$1-$2-$3")
    )
    parts = spelled.str.extract_groups(_WRITTEN).struct.unnest()
    if parts["a"].null_count() == len(text):
        nothing = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
        return Parsed(nothing, np.zeros(len(text), dtype=np.bool_))
    dated = _dated(parts, reading.date_order)
    local = pl.col("date").cast(pl.Datetime("us")).dt.epoch("us") + _time_of_day()
    east = (_whole("east") * 60 + _whole("east_minutes")) * 60_000_000
    time = (
        pl.when(pl.col("sign").is_not_null() | pl.col("utc").is_not_null())
        .then(local - pl.when(pl.col("sign") == "-").then(-east).otherwise(east))
        .otherwise(_in_zone(local.cast(pl.Datetime("us")), reading.timezone))
    )
    times = dated.select(pl.when(~pl.col("ambiguous")).then(time)).to_series()
    return Parsed(times, mask_of(dated["ambiguous"]))


def _dated(parts: pl.DataFrame, order: str | None) -> pl.DataFrame:
    """Add each `date`, and whether it is `ambiguous`: the other order gives another date."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    short_year = c.str.len_bytes() == 2
    year = pl.when(short_year).then(pl.when(c < "70").then("20" + c).otherwise("19" + c))
    year = year.otherwise(c)
    parts = parts.with_columns(
        year_first=_date(a, b, c), day_first=_date(year, b, a), month_first=_date(year, a, b)
    )
    year_first, day_first = pl.col("year_first"), pl.col("day_first")
    month_first = pl.col("month_first")
    either = pl.coalesce(day_first, month_first)
    in_digits = year_first.is_null() & (a + b).str.contains("^[0-9]+$")
    if order is None:
        # With a short year, 25/01/31 may also start with it.
        differ = (day_first != month_first) | (short_year & either.is_not_null())
        chosen, ambiguous = either, (in_digits & differ).fill_null(False)
    else:
        chosen, ambiguous = day_first if order == "day-first" else month_first, pl.lit(False)
    date = pl.when(in_digits).then(chosen).otherwise(pl.coalesce(year_first, either))
    return parts.with_columns(date=date, ambiguous=ambiguous)


def _date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    number = month.str.to_lowercase().replace(_MONTH_NUMBERS)
    text = pl.when(year.str.len_bytes() == 4).then(pl.concat_str(year, number, day, separator="-"))
    return text.str.to_date("%Y-%m-%d", strict=False)


def _time_of_day() -> pl.Expr:
    hour, half = _whole("hour"), pl.col("half").str.to_lowercase()
    hours = (
        pl.when(half.is_null() & (hour < 24))
        .then(hour)
        .when(half.is_not_null() & hour.is_between(1, 12))
        .then(hour % 12 + 12 * (half == "pm"))
    )
    seconds = (hours * 60 + _whole("minute")) * 60 + _whole("second")
    return seconds * 1_000_000 + _millionths(pl.col("fraction"))


def _whole(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int64).fill_null(0)


def _millionths(fraction: pl.Expr) -> pl.Expr:
    return fraction.str.head(6).str.pad_end(6, "0").cast(pl.Int64, strict=False).fill_null(0)
