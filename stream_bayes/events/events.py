"""A batch of events as typed columns, each converted once however many models read it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.errors import InputError
from stream_bayes.events.messages import decode_changes, is_metadata
from stream_bayes.events.parse_options import CHANGE_TIME, ParseOptions
from stream_bayes.events.paths import value_at
from stream_bayes.events.records import (
    TOMBSTONE,
    Decoded,
    Mask,
    Records,
    Rejection,
    rejections_of,
)
from stream_bayes.events.times import are_hours, bound_in_utc, day_ends_of, times_of
from stream_bayes.events.values import (
    Parsed,
    chained,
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
    return Events(decoded, records.offsets, options, {})


def _once_per_field(convert: Callable[["Events", str], _T]) -> Callable[["Events", str], _T]:
    """It converts the whole batch, and whoever asks gets the rows of their own events."""

    def cached(events: "Events", field: str) -> _T:
        if (key := (convert.__name__, field)) not in events._converted:
            whole = events if events._rows is None else replace(events, _rows=None)
            events._converted[key] = convert(whole, field)
        return events._own(cast(_T, events._converted[key]))

    return cached


@dataclass(frozen=True, eq=False)
class Events:
    """Some or all of a batch's events. Every mask and column has a row per event."""

    _decoded: Decoded
    _offsets: NDArray[np.int64]
    _options: ParseOptions
    _converted: dict[tuple[str, str], Any]
    _tombstones: Mask | None = None
    """Where they are read as events."""
    _rows: NDArray[np.intp] | None = None

    @staticmethod
    def chained(parts: Sequence["Events"]) -> "Events":
        """Whole batches of one `shape`, one after another. Their offsets start anew with each."""
        if len(parts) == 1:
            return parts[0]
        decoded, options = [part._decoded for part in parts], parts[0]._options
        columns = {
            field: chained([one.columns[field] for one in decoded], options.decimal)
            for field in decoded[0].columns
        }
        reasons, height = dict[int, str](), 0
        for part in parts:
            for reason, mask in reversed(part._decoded.rejections):
                reasons |= dict.fromkeys((np.flatnonzero(mask) + height).tolist(), reason)
            height += len(part)
        whole = decoded[0]._replace(columns=columns, rejections=rejections_of(reasons, height))
        if finders := [one.totals for one in decoded if one.totals]:
            whole = whole._replace(totals=lambda: np.concatenate([find() for find in finders]))
        return Events(whole, np.concatenate([part._offsets for part in parts]), options, {})

    @property
    def shape(self) -> object:
        """Equal for batches that mean the same when they are chained."""
        decoded = self._decoded
        if decoded.changes or decoded.tombstones or any(decoded.broken_cells.values()):
            return object()
        # JSON's values mean the same in a column of any type, and a table's may not.
        dtypes = [decoded.columns[field].dtype for field in decoded.broken_cells]
        return dtypes, decoded.points_may_group, decoded.totals is None

    def __len__(self) -> int:
        return len(self._offsets if self._rows is None else self._rows)

    def filter(self, mask: Mask) -> "Events":
        if mask.all():
            return self
        return replace(self, _rows=np.flatnonzero(mask) if self._rows is None else self._rows[mask])

    def about(self, thing: str, *, with_tombstones: bool) -> "Events":
        """For a model of things that this field names. If it is the `id`, no event repeats."""
        whole = replace(self, _rows=None)
        if thing.lower() == (self._options.id or "").lower():
            whole = replace(whole, _options=replace(self._options, id=None))
        whole = whole._with_tombstones(thing) if with_tombstones else whole
        return replace(whole, _rows=self._rows)

    @property
    def has_envelope(self) -> bool:
        return self._decoded.changes is not None

    @property
    def tombstones(self) -> Mask:
        found = self._tombstones
        return np.zeros(len(self), np.bool_) if found is None else self._own(found)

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
        return self._own(self._decoded.changes.sequence) if self._decoded.changes else 0

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Events that came in one envelope share an offset."""
        return self._own(self._offsets)

    @property
    def fields(self) -> Iterable[str]:
        """Those that were decoded."""
        return self._decoded.columns

    @property
    def places_in_record(self) -> NDArray[np.int64]:
        """Which of its envelope's events each one is, from 0."""
        return self._own(np.arange(len(self._offsets)) - self._offsets.searchsorted(self._offsets))

    @property
    def times(self) -> pl.Series | None:
        """Microseconds, and null where unreadable. None without a time field."""
        return self.time(self._options.time) if self._options.time else None

    @property
    def day_ends(self) -> pl.Series | None:
        """For times that are only a date, that day's last microsecond. None if there are none."""
        return self._day_ends(self._options.time) if self._options.time else None

    @property
    def ids(self) -> pl.Series | None:
        return self.identifier(self._options.id) if self._options.id else None

    def has(self, field: str) -> Mask:
        """Where the field has a value: not missing, null or empty."""
        return self._presence(field).copy()

    @_once_per_field
    def text(self, field: str) -> pl.Series:
        """One spelling for one value: 1, 1.0 and " 1" are "1", and "007" stays. It holds no NUL."""
        column = self._decoded.columns[field]
        text = column if self._is_canonical(field) else text_of(column, self._options.decimal)
        return text.alias(field)

    @_once_per_field
    def written(self, field: str) -> pl.Series:
        """Like `text`, but 1.0 stays 1.0, since a search may be for any part of it."""
        column = self._decoded.columns[field]
        return column if self._is_canonical(field) else written_of(column, self._options.decimal)

    @_once_per_field
    def identifier(self, field: str) -> pl.Series:
        """Like `text`, but null for a placeholder such as `undefined`."""
        is_text = self._decoded.columns[field].dtype == pl.String
        return without_placeholders(self.text(field)) if is_text else self.text(field)

    @_once_per_field
    def truth(self, field: str) -> pl.Series:
        """True, false, and null for what is neither."""
        return truth_of(self._decoded.columns[field]).alias(field)

    def time(self, field: str) -> pl.Series:
        """Microseconds, and null for what is no time."""
        return self._times(field).values

    def number(self, field: str) -> pl.Series:
        """Finite numbers, and null for the rest."""
        return self._numbers(field).values

    def count(self, field: str) -> pl.Series:
        """Like `number`, but 12.000 is in doubt without `decimal`, as 12,000 is."""
        return self._counts(field).values

    def in_utc(self, local: int) -> int:
        """When the clocks of the source's zone reach this time."""
        return bound_in_utc(local, self._options.timezone)

    @property
    def rejections(self) -> list[Rejection]:
        """The records that are unreadable, as a whole or in a cell that was decoded."""
        return self.rejections_for(self.fields)

    def rejections_for(self, fields: Iterable[str]) -> list[Rejection]:
        """Like `rejections`, for a model that reads only these fields, the time and the id."""
        read = [*fields, self._options.time, self._options.id]
        return self._own(self._decoded.rejections_for(read))

    @property
    def time_and_id_rejections(self) -> list[Rejection]:
        """The events whose time or id is missing or unreadable."""
        time, id_, rejections = self._options.time, self._options.id, []
        if time and (times := self.time(time)).has_nulls():
            missing = Rejection(f"{time} is missing", mask_of(times.is_null()) & ~self.has(time))
            rejections += _nonempty([missing, *self.time_rejections(time)])
        return rejections + self.identifier_rejections(id_) if id_ else rejections

    def missing_rejections(self, field: str) -> list[Rejection]:
        return _nonempty([Rejection(f"{field} is missing", ~self._presence(field))])

    @_once_per_field
    def nested_rejections(self, field: str) -> list[Rejection]:
        column = self._decoded.columns[field]
        if column.dtype != pl.String or self._is_canonical(field):
            return []
        return [Rejection(f"{field} is an object or a list", mask_of(is_nested(column)))]

    @_once_per_field
    def name_rejections(self, field: str) -> list[Rejection]:
        """The values that can't name a group, a user or a class. A missing one passes."""
        column = self._decoded.columns[field]
        if self._is_canonical(field) or not (column.dtype == pl.String or column.dtype.is_float()):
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

    @_once_per_field
    def identifier_rejections(self, field: str) -> list[Rejection]:
        """The values that are missing or placeholders, and those that can't be a name."""
        missing = Rejection(f"{field} is missing", mask_of(self.identifier(field).is_null()))
        return [missing, *self.name_rejections(field)]

    @_once_per_field
    def count_rejections(self, field: str) -> list[Rejection]:
        """The values that are missing or no count, and a table's rows of totals."""
        counts, find_totals = self.count(field), self._decoded.totals
        whole = counts.is_between(0, 1e12) & (counts == counts.floor())
        rejections = [
            *self.missing_rejections(field),
            *self._unread(field, self._counts(field), "is not a number", _WHICH_NUMBER),
            Rejection(f"{field} is not a count from 0 to 1e12", ~mask_of(whole)),
        ]
        if find_totals:
            rejections.append(Rejection("row is the total of the rows above it", find_totals()))
        return rejections

    @_once_per_field
    def number_rejections(self, field: str) -> list[Rejection]:
        """The values that are no number. A missing one passes."""
        return self._unread(field, self._numbers(field), "is not a number", _WHICH_NUMBER)

    @_once_per_field
    def time_rejections(self, field: str) -> list[Rejection]:
        """The values that are no time. A missing one passes."""
        if not (
            rejections := self._unread(field, self._times(field), "is not a time", _WHICH_DATE)
        ):
            return []
        zoned = self.text(field).str.contains(_SHARED_ZONES) & self.time(field).is_null()
        return [Rejection(f"{field} {_WHICH_ZONE}", mask_of(zoned)), *rejections]

    def except_nulls(self, field: str, rejections: Iterable[Rejection]) -> list[Rejection]:
        """Let `NULL` and its like pass, where a missing number, time or yes or no would."""
        return _nonempty(
            Rejection(reason, mask & ~mask_of(self.text(field).is_in(_NULLS)))
            for reason, mask in rejections
        )

    def _unread(self, field: str, parsed: Parsed, what: str, doubt: str) -> list[Rejection]:
        if not parsed.values.has_nulls():
            return []
        unread = Rejection(f"{field} {what}", mask_of(parsed.values.is_null()) & self.has(field))
        if parsed.ambiguous is None:
            return _nonempty([unread])
        return _nonempty([Rejection(f"{field} {doubt}", parsed.ambiguous), unread])

    @_once_per_field
    def _is_canonical(self, field: str) -> bool:
        return is_canonical(self._decoded.columns[field], self._options.decimal)

    @_once_per_field
    def _presence(self, field: str) -> Mask:
        # Times are seldom read as text, so asking whether they are canonical saves nothing.
        canonical = field != self._options.time and self._is_canonical(field)
        return presence_of(self._decoded.columns[field], canonical=canonical)

    @_once_per_field
    def _numbers(self, field: str) -> Parsed:
        column, in_doubt = self._decoded.columns[field], self._decoded.points_may_group
        numbers = number_of(column, self._options.decimal, points_may_group=in_doubt)
        return self._unambiguous(field, numbers, _WHICH_NUMBER)

    @_once_per_field
    def _counts(self, field: str) -> Parsed:
        column = self._decoded.columns[field]
        if column.dtype != pl.String or not column.str.contains(".", literal=True).any():
            return self._numbers(field)
        numbers = number_of(column, self._options.decimal, points_may_group=True)
        return self._unambiguous(field, numbers, _WHICH_NUMBER)

    @_once_per_field
    def _times(self, field: str) -> Parsed:
        column = self._decoded.columns[field]
        times = times_of(column, self._options)
        if (changes := self._decoded.changes) and field == self._options.time:
            # A deleted row has the time of its last update, if it has any but its id.
            changed = self._decoded.columns[CHANGE_TIME].dt.epoch("us")
            times = times._replace(values=changed.zip_with(changes.operations == "d", times.values))
        if are_hours(times.values) and not self._options.is_stream:
            raise InputError(f'{field}: "{str(column[0]).strip()}" {_WHICH_HOUR}.')
        return self._unambiguous(field, times, _WHICH_DATE)

    @_once_per_field
    def _day_ends(self, field: str) -> pl.Series | None:
        return day_ends_of(self._decoded.columns[field], self.time(field), self._options)

    def _unambiguous(self, field: str, parsed: Parsed, doubt: str) -> Parsed:
        """Refuse a file with an ambiguous value: it has one author, so many rows will be alike."""
        if parsed.ambiguous is not None and parsed.ambiguous.any() and not self._options.is_stream:
            example = self._decoded.columns[field][int(parsed.ambiguous.argmax())]
            raise InputError(f'{field}: "{example.strip()[:50]}" {doubt}.')
        return Parsed(parsed.values.alias(field), parsed.ambiguous)

    def _are(self, *operations: str) -> Mask:
        if changes := self._decoded.changes:
            return mask_of(self._own(changes.operations).is_in(operations))
        for row, field in _OPERATIONS.items():
            if any(name.startswith(row) for name in self.fields):
                return mask_of(self.text(field).is_in(operations))
        return np.zeros(len(self), np.bool_)

    def _with_tombstones(self, key: str) -> "Events":
        """Each is an event with its record's key and timestamp. No other model sees them so."""
        if not (self._decoded.tombstones and len((found := self._decoded.tombstones()).rows)):
            return self
        rows, options, columns = found.rows, self._options, dict(self._decoded.columns)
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
                for name, time, offset in zip(names, found.times, self._offsets[rows], strict=True)
            ]
            columns[options.id] = self.text(options.id).clone().scatter(rows, ids)
        changed = key, options.id, options.time
        converted = {at: one for at, one in self._converted.items() if at[1] not in changed}
        if options.time:
            times, ambiguous = self._times(options.time)
            sent = pl.Series(found.times, dtype=pl.Int64) * 1_000
            converted["_times", options.time] = Parsed(times.clone().scatter(rows, sent), ambiguous)
        rejections = [one for one in self._decoded.rejections if one.reason != TOMBSTONE]
        decoded = self._decoded._replace(columns=columns, rejections=rejections)
        tombstones = np.isin(np.arange(len(self)), rows)
        return Events(decoded, self._offsets, options, converted, tombstones)

    def _own(self, whole: _T) -> _T:
        """These events' part of a column, of rejections, or of what was parsed."""
        own: Any = whole
        if isinstance(whole, list):
            own = _nonempty(Rejection(reason, self._own(mask)) for reason, mask in whole)
        elif isinstance(whole, Parsed):
            own = Parsed(self._own(whole.values), self._own(whole.ambiguous))
        elif isinstance(whole, pl.Series | np.ndarray) and self._rows is not None:
            own = whole[self._rows]
        return cast(_T, own)


def _nonempty(rejections: Iterable[Rejection]) -> list[Rejection]:
    return [rejection for rejection in rejections if rejection.mask.any()]
