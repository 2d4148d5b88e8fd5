"""A batch of events as typed columns, each converted once however many models read it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.errors import InputError
from stream_bayes.events.messages import decode_changes, is_metadata
from stream_bayes.events.parse_options import CHANGE_TIME, ParseOptions
from stream_bayes.events.paths import value_at
from stream_bayes.events.records import TOMBSTONE, Decoded, Mask, Records, Rejection
from stream_bayes.events.times import are_hours, bound_in_utc, day_ends_of, times_of
from stream_bayes.events.values import (
    Parsed,
    column_of,
    is_canonical,
    is_nested,
    mask_of,
    number_of,
    presence_of,
    text_of,
    truth_of,
    without_placeholders,
    written_of,
)

_T = TypeVar("_T")

# How databases, R and Python write null into a text file.
_NULLS = ("NULL", "null", "\\N", "NA", "None")
_WHICH_DATE = "may be day-first or month-first: give --date-order day-first or month-first"
_WHICH_HOUR = "may be a date and hour, or seconds since 1970: add the minutes, as in 202503041000"
_WHICH_ZONE = "has an abbreviation that several zones use: give --timezone, as America/Chicago"
_SHARED_ZONES = r"\b(?:CST|CDT|IST|PST)\b"
_WHICH_NUMBER = 'may have decimals or thousands: give --decimal "," or --decimal "."'
# What a spreadsheet or a float makes of a long id. Many ids would be counted as one.
_ROUNDED = r"^-?[0-9][.,][0-9]+[eE]\+(?:1[1-9]|[2-9][0-9])$"
# By the start of a field of Debezium's rows, the field that says how the row changed.
_OPERATIONS = {"after.": "op", "payload.after.": "payload.op"}


def read_events(records: Records, fields: Sequence[str], options: ParseOptions) -> "Events":
    """Decode these fields, and the source's time and id."""
    time_and_id = [name for name in (options.time, options.id) if name]
    wanted = list(dict.fromkeys([*fields, *time_and_id]))
    if options.envelope:
        decoded = decode_changes(records, wanted, options)
    else:
        operations = (
            op for row, op in _OPERATIONS.items() for one in wanted if one.startswith(row)
        )
        decoded = records.decode(list(dict.fromkeys([*wanted, *operations])))
    return Events(_ColumnCache(decoded, records.offsets, options, {}), None)


def _once_per_field(
    convert: Callable[["_ColumnCache", str], _T],
) -> Callable[["_ColumnCache", str], _T]:
    def cached(cache: "_ColumnCache", field: str) -> _T:
        key = convert.__name__, field
        if key not in cache.converted:
            cache.converted[key] = convert(cache, field)
        result: _T = cache.converted[key]
        return result

    return cached


@dataclass(frozen=True)
class _ColumnCache:
    decoded: Decoded
    offsets: NDArray[np.int64]
    options: ParseOptions
    converted: dict[tuple[str, str], Any]
    tombstones: Mask | None = None
    """Where they are read as events."""

    def with_tombstones(self, key: str) -> "_ColumnCache":
        """Each is an event with its record's key and timestamp. No other model sees them so."""
        if not (self.decoded.tombstones and len((found := self.decoded.tombstones()).rows)):
            return self
        rows, options, columns = found.rows, self.options, dict(self.decoded.columns)
        keys = [
            value_at(one.get("payload") or one, key) if isinstance(one, dict) else one
            for one in found.keys
        ]
        names = text_of(column_of(keys, options.decimal), options.decimal)
        if not is_metadata(key):
            columns[key] = self.text(key).clone().scatter(rows, names)
        if options.id:
            ids = [
                f"{name} {time} {offset}"
                for name, time, offset in zip(names, found.times, self.offsets[rows], strict=True)
            ]
            columns[options.id] = self.text(options.id).clone().scatter(rows, ids)
        converted = {
            at: one for at, one in self.converted.items() if at[1] not in (key, options.id)
        }
        if options.time:
            times = self.time(options.time)
            sent = pl.Series(found.times, dtype=pl.Int64) * 1_000
            converted["time", options.time] = Parsed(
                times.values.clone().scatter(rows, sent), times.ambiguous
            )
        rejections = [one for one in self.decoded.rejections if one.reason != TOMBSTONE]
        decoded = self.decoded._replace(columns=columns, rejections=rejections)
        return _ColumnCache(
            decoded, self.offsets, options, converted, np.isin(np.arange(len(self.offsets)), rows)
        )

    @_once_per_field
    def is_canonical(self, field: str) -> bool:
        return is_canonical(self.decoded.columns[field], self.options.decimal)

    @_once_per_field
    def presence(self, field: str) -> Mask:
        # Times are seldom read as text, so asking whether they are canonical saves nothing.
        canonical = field != self.options.time and self.is_canonical(field)
        return presence_of(self.decoded.columns[field], canonical=canonical)

    @_once_per_field
    def text(self, field: str) -> pl.Series:
        column = self.decoded.columns[field]
        text = column if self.is_canonical(field) else text_of(column, self.options.decimal)
        return text.alias(field)

    @_once_per_field
    def written(self, field: str) -> pl.Series:
        column = self.decoded.columns[field]
        return column if self.is_canonical(field) else written_of(column, self.options.decimal)

    @_once_per_field
    def identifier(self, field: str) -> pl.Series:
        is_text = self.decoded.columns[field].dtype == pl.String
        return without_placeholders(self.text(field)) if is_text else self.text(field)

    @_once_per_field
    def truth(self, field: str) -> pl.Series:
        return truth_of(self.decoded.columns[field]).alias(field)

    @_once_per_field
    def number(self, field: str) -> Parsed:
        column, in_doubt = self.decoded.columns[field], self.decoded.points_may_group
        numbers = number_of(column, self.options.decimal, points_may_group=in_doubt)
        return self._unambiguous(field, numbers, _WHICH_NUMBER)

    @_once_per_field
    def count(self, field: str) -> Parsed:
        column = self.decoded.columns[field]
        if column.dtype != pl.String or not column.str.contains(".", literal=True).any():
            return self.number(field)
        numbers = number_of(column, self.options.decimal, points_may_group=True)
        return self._unambiguous(field, numbers, _WHICH_NUMBER)

    @_once_per_field
    def time(self, field: str) -> Parsed:
        column = self.decoded.columns[field]
        times = times_of(column, self.options)
        if (changes := self.decoded.changes) and field == self.options.time:
            # A deleted row has the time of its last update, if it has any but its id.
            changed = self.decoded.columns[CHANGE_TIME].dt.epoch("us")
            times = Parsed(
                changed.zip_with(changes.operations == "d", times.values), times.ambiguous
            )
        if are_hours(times.values) and not self.options.is_stream:
            raise InputError(f'{field}: "{str(column[0]).strip()}" {_WHICH_HOUR}.')
        return self._unambiguous(field, times, _WHICH_DATE)

    @_once_per_field
    def day_ends(self, field: str) -> pl.Series | None:
        return day_ends_of(self.decoded.columns[field], self.time(field).values, self.options)

    @cached_property
    def total_rejections(self) -> list[Rejection]:
        find = self.decoded.totals
        return [Rejection("row is the total of the rows above it", find())] if find else []

    @_once_per_field
    def nested_rejections(self, field: str) -> list[Rejection]:
        column = self.decoded.columns[field]
        if column.dtype != pl.String or self.is_canonical(field):
            return []
        return [Rejection(f"{field} is an object or a list", mask_of(is_nested(column)))]

    @_once_per_field
    def name_rejections(self, field: str) -> list[Rejection]:
        column = self.decoded.columns[field]
        if self.is_canonical(field) or not (column.dtype == pl.String or column.dtype.is_float()):
            return []
        too_long = mask_of(self.text(field).str.len_bytes() > limits.NAME_BYTES)
        oversized = Rejection(f"{field} is over {limits.NAME_BYTES:,} bytes", too_long)
        cells = column.cast(pl.String)
        if not cells.str.contains_any(["+", "\0"]).any():
            return [oversized]
        rounded = mask_of(cells.str.contains(_ROUNDED))
        return [
            *self.nested_rejections(field),
            Rejection(f"{field} holds a NUL", mask_of(cells.str.contains("\0", literal=True))),
            Rejection(f"{field} is a rounded number, like 1.2E+17: export it as text", rounded),
            oversized,
        ]

    def _unambiguous(self, field: str, parsed: Parsed, doubt: str) -> Parsed:
        """Refuse a file with an ambiguous value: it has one author, so many rows will be alike."""
        if parsed.ambiguous is not None and parsed.ambiguous.any() and not self.options.is_stream:
            example = self.decoded.columns[field][int(parsed.ambiguous.argmax())]
            raise InputError(f'{field}: "{example.strip()[:50]}" {doubt}.')
        return Parsed(parsed.values.alias(field), parsed.ambiguous)


class Events:
    """Some or all of a batch's events. Every mask and column has a row per event."""

    def __init__(self, cache: _ColumnCache, rows: NDArray[np.intp] | None) -> None:
        self._cache, self._rows = cache, rows

    def __len__(self) -> int:
        return len(self._cache.offsets if self._rows is None else self._rows)

    def filter(self, mask: Mask) -> "Events":
        if mask.all():
            return self
        return Events(self._cache, np.flatnonzero(mask) if self._rows is None else self._rows[mask])

    def about(self, thing: str, *, with_tombstones: bool) -> "Events":
        """For a model of things that this field names. If it is the `id`, no event repeats."""
        cache = self._cache
        if thing.lower() == (cache.options.id or "").lower():
            cache = replace(cache, options=replace(cache.options, id=None))
        return Events(cache.with_tombstones(thing) if with_tombstones else cache, self._rows)

    @property
    def has_envelope(self) -> bool:
        return self._cache.decoded.changes is not None

    @property
    def tombstones(self) -> Mask:
        if (found := self._cache.tombstones) is None:
            return np.zeros(len(self), np.bool_)
        return found if self._rows is None else found[self._rows]

    @property
    def deletes(self) -> Mask:
        """Debezium's, in its envelope."""
        return self._are("d") & self.has_envelope

    @property
    def updates(self) -> Mask:
        """Debezium's updates and deletes, also where fields are named as `after.status` is."""
        return self._are("u", "d")

    @property
    def sequence(self) -> pl.Series | int:
        """The source's own order of events that have one time."""
        changes = self._cache.decoded.changes
        return self._column(changes.sequence) if changes else 0

    def _are(self, *operations: str) -> Mask:
        decoded = self._cache.decoded
        if decoded.changes:
            return mask_of(self._column(decoded.changes.operations).is_in(operations))
        for row, field in _OPERATIONS.items():
            if any(name.startswith(row) for name in decoded.columns):
                return mask_of(self.text(field).is_in(operations))
        return np.zeros(len(self), np.bool_)

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Events that came in one envelope share an offset."""
        return self._cache.offsets if self._rows is None else self._cache.offsets[self._rows]

    @property
    def fields(self) -> Iterable[str]:
        """Those that were decoded."""
        return self._cache.decoded.columns

    @property
    def places_in_record(self) -> NDArray[np.int64]:
        """Which of its envelope's events each one is, from 0."""
        offsets = self._cache.offsets
        places = np.arange(len(offsets)) - np.searchsorted(offsets, offsets)
        return places if self._rows is None else places[self._rows]

    @property
    def times(self) -> pl.Series | None:
        """Microseconds, and null where unreadable. None without a time field."""
        field = self._cache.options.time
        return self.time(field) if field else None

    @property
    def day_ends(self) -> pl.Series | None:
        """For times that are only a date, that day's last microsecond. None if there are none."""
        field = self._cache.options.time
        ends = self._cache.day_ends(field) if field else None
        return None if ends is None else self._column(ends)

    @property
    def ids(self) -> pl.Series | None:
        field = self._cache.options.id
        return self.identifier(field) if field else None

    @property
    def rejections(self) -> list[Rejection]:
        """The records that are unreadable, as a whole or in a cell that was decoded."""
        return self.rejections_for(self._cache.decoded.columns)

    def rejections_for(self, fields: Iterable[str]) -> list[Rejection]:
        """Like `rejections`, for a model that reads only these fields, the time and the id."""
        read = [*fields, self._cache.options.time, self._cache.options.id]
        return self._selected(self._cache.decoded.rejections_for(read))

    @property
    def time_and_id_rejections(self) -> list[Rejection]:
        """The events whose time or id is missing or unreadable."""
        rejections, options = [], self._cache.options
        if options.time:
            rejections += self._unread_times(options.time)
        if options.id:
            rejections += self.identifier_rejections(options.id)
        return rejections

    def has(self, field: str) -> Mask:
        """Where the field has a value: not missing, null or empty."""
        present = self._cache.presence(field)
        return present.copy() if self._rows is None else present[self._rows]

    def text(self, field: str) -> pl.Series:
        """One spelling for one value: 1, 1.0 and " 1" are "1", and "007" stays. It holds no NUL."""
        return self._column(self._cache.text(field))

    def written(self, field: str) -> pl.Series:
        """Like `text`, but 1.0 stays 1.0, since a search may be for any part of it."""
        return self._column(self._cache.written(field))

    def time(self, field: str) -> pl.Series:
        """Microseconds, and null for what is no time."""
        return self._column(self._cache.time(field).values)

    def in_utc(self, local: int) -> int:
        """When the clocks of the source's zone reach this time."""
        return bound_in_utc(local, self._cache.options.timezone)

    def identifier(self, field: str) -> pl.Series:
        """Like `text`, but null for a placeholder such as `undefined`."""
        return self._column(self._cache.identifier(field))

    def count(self, field: str) -> pl.Series:
        """Like `number`, but 12.000 is in doubt without `decimal`, as 12,000 is."""
        return self._column(self._cache.count(field).values)

    def number(self, field: str) -> pl.Series:
        """Finite numbers, and null for the rest."""
        return self._column(self._cache.number(field).values)

    def truth(self, field: str) -> pl.Series:
        """True, false, and null for what is neither."""
        return self._column(self._cache.truth(field))

    def missing_rejections(self, field: str) -> list[Rejection]:
        missing = ~self.has(field)
        return [Rejection(f"{field} is missing", missing)] if missing.any() else []

    def name_rejections(self, field: str) -> list[Rejection]:
        """The values that can't name a group, a user or a class. A missing one passes."""
        return self._selected(self._cache.name_rejections(field))

    def identifier_rejections(self, field: str) -> list[Rejection]:
        """The values that are missing or placeholders, and those that can't be a name."""
        ids = self._cache.identifier(field)
        if not ids.has_nulls():
            return self.name_rejections(field)
        missing = Rejection(f"{field} is missing", mask_of(ids.is_null()))
        return self._selected([missing]) + self.name_rejections(field)

    def count_rejections(self, field: str) -> list[Rejection]:
        """The values that are missing or no count, and a table's rows of totals."""
        parsed = self._cache.count(field)
        whole = parsed.values.is_between(0, 1e12) & (parsed.values == parsed.values.floor())
        uncountable = Rejection(f"{field} is not a count from 0 to 1e12", ~mask_of(whole))
        return [
            *self._unread(field, parsed, "is not a number", _WHICH_NUMBER),
            *self._selected([uncountable, *self._cache.total_rejections]),
        ]

    def nested_rejections(self, field: str) -> list[Rejection]:
        return self._selected(self._cache.nested_rejections(field))

    def number_rejections(self, field: str) -> list[Rejection]:
        """The values that are no number. A missing one passes."""
        parsed = self._cache.number(field)
        rejections = self._unread(field, parsed, "is not a number", _WHICH_NUMBER)
        return [rejection for rejection in rejections if rejection.reason != f"{field} is missing"]

    def except_nulls(self, field: str, rejections: Iterable[Rejection]) -> list[Rejection]:
        """Let `NULL` and its like pass, where a missing number, time or yes or no would."""
        left = (
            Rejection(reason, mask & ~mask_of(self.text(field).is_in(_NULLS)))
            for reason, mask in rejections
        )
        return [rejection for rejection in left if rejection.mask.any()]

    def time_rejections(self, field: str) -> list[Rejection]:
        """The values that are no time. A missing one passes."""
        rejections = self._unread_times(field)
        return [rejection for rejection in rejections if rejection.reason != f"{field} is missing"]

    def _unread_times(self, field: str) -> list[Rejection]:
        parsed = self._cache.time(field)
        if not (rejections := self._unread(field, parsed, "is not a time", _WHICH_DATE)):
            return []
        zoned = self._cache.text(field).str.contains(_SHARED_ZONES) & parsed.values.is_null()
        return self._selected([Rejection(f"{field} {_WHICH_ZONE}", mask_of(zoned))]) + rejections

    def _unread(self, field: str, parsed: Parsed, what: str, doubt: str) -> list[Rejection]:
        if not parsed.values.has_nulls():
            return []
        is_null = mask_of(self._column(parsed.values).is_null())
        unread, missing = is_null & self.has(field), is_null & ~self.has(field)
        ambiguous = parsed.ambiguous
        doubts = [] if ambiguous is None else [Rejection(f"{field} {doubt}", ambiguous)]
        others = [Rejection(f"{field} {what}", unread)] if unread.any() else []
        blanks = [Rejection(f"{field} is missing", missing)] if missing.any() else []
        return [*blanks, *self._selected(doubts), *others]

    def _column(self, whole: pl.Series) -> pl.Series:
        return whole if self._rows is None else whole[self._rows]

    def _selected(self, rejections: Iterable[Rejection]) -> list[Rejection]:
        if self._rows is not None:
            rejections = (Rejection(reason, mask[self._rows]) for reason, mask in rejections)
        return [rejection for rejection in rejections if rejection.mask.any()]
