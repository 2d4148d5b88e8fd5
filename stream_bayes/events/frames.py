"""Records that are the rows of a table: CSV, Parquet, a sheet or a user's frame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from stream_bayes.errors import InputError
from stream_bayes.events.json_fields import pick_fields
from stream_bayes.events.json_records import as_json, flattened_events, json_lines
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import BAD_JSON, candidate_names, object_in
from stream_bayes.events.records import Decoded, Rejection, Size
from stream_bayes.events.values import column_of, merged, text_or_hex


class FrameRecords:
    def __init__(
        self,
        frame: pl.DataFrame,
        offsets: ArrayLike,
        options: ParseOptions,
        rejections: Sequence[Rejection] = (),
    ) -> None:
        self.frame, self._options, self._rejections = frame, options, list(rejections)
        self.offsets = np.asarray(offsets, dtype=np.int64)

    def size(self) -> Size:
        count = len(self.offsets)
        return Size(count, count * len(self.raw(0)) if count else 0)

    def decode(self, fields: Sequence[str]) -> Decoded:
        candidates = {field: candidate_names(field, self.frame.columns) for field in fields}
        inside: dict[str, list[str]] = {}
        for found in candidates.values():
            for name, rest in found:
                if rest is not None:
                    inside.setdefault(name, []).append(rest)
        nested = {name: self._inside(name, rests) for name, rests in inside.items()}
        columns, broken_cells = {}, {}
        for field, found in candidates.items():
            cells, broken = [], []
            for name, rest in found:
                if rest is None:
                    cells.append(self._plain(name))
                else:
                    cells.append(nested[name].columns[rest])
                    for why, mask in nested[name].rejections_for([rest]):
                        broken.append(Rejection(f"{name}: {why}", mask))
            columns[field] = merged(cells, len(self.offsets), self._options.decimal)
            broken_cells[field] = broken
        return Decoded(columns, self._rejections, broken_cells=broken_cells)

    def raw(self, index: int) -> bytes:
        lines, _ = json_lines([self.frame.row(index, named=True)])
        return lines[0]

    def sample(self, most: int) -> list[dict[str, Any]]:
        valid = np.ones(len(self.frame), dtype=np.bool_)
        for rejection in self._rejections:
            valid &= ~rejection.mask
        rows = self.frame[np.flatnonzero(valid)[:most]].to_dicts()
        return [event for _, event in flattened_events(*json_lines(rows))]

    def _plain(self, name: str) -> pl.Series:
        column = self.frame.get_column(name)
        if column.dtype.is_nested() or column.dtype == pl.Object:
            lines, unread = json_lines([{"cell": cell} for cell in column.to_list()])
            return pick_fields(lines, unread, ["cell"], self._options.decimal).columns["cell"]
        if column.dtype == pl.Binary:
            return column_of([text_or_hex(cell) for cell in column], None)
        if column.dtype == pl.Duration:
            return column.dt.total_seconds(fractional=True)
        if column.dtype.is_decimal():
            text = column.cast(pl.String).str.replace(r"(\.[0-9]+?)0+$", "$1")
            return text.str.replace(".", self._options.decimal or ".", literal=True)
        typed = column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Datetime, pl.Date)
        return column if typed else column.cast(pl.String)

    def _inside(self, name: str, fields: list[str]) -> Decoded:
        """Fields of a column of structs, maps, key-and-value lists or JSON held as text."""
        column = self.frame.get_column(name)
        if column.dtype == pl.Struct:
            return FrameRecords(column.struct.unnest(), self.offsets, self._options).decode(fields)
        if column.dtype.is_nested() or column.dtype == pl.Object:
            lines, unread = json_lines([object_in(cell) or {} for cell in column.to_list()])
        else:
            text = self._plain(name).cast(pl.String)
            held = text.zip_with(text.str.contains(r"^\s*\{").fill_null(False), pl.Series(["{}"]))
            lines, unread = held.cast(pl.Binary).to_list(), {}
            for row in text.str.contains(r"^\s*\[\s*\{").arg_true():
                lines[row] = _list_as_object(text[row].encode())
        return pick_fields(lines, unread, fields, self._options.decimal)


def table_of(events: Any) -> pl.DataFrame | Sequence[Any]:
    """What the library takes as events: dicts, or a polars or pandas frame."""
    if isinstance(events, pl.DataFrame | pl.LazyFrame):
        return events.lazy().collect()
    if isinstance(events, Mapping):
        return [events]
    if hasattr(events, "iloc") and hasattr(events, "columns"):
        return _from_pandas(events)
    if isinstance(events, str | bytes) or not isinstance(events, Iterable):
        raise InputError(f"events: give dicts or a frame, not {type(events).__name__}.")
    return list(events)


def _list_as_object(cell: bytes) -> bytes:
    """A broken cell stays as it is, to be rejected."""
    try:
        return as_json(object_in(msgspec.json.decode(cell)) or {})
    except BAD_JSON:
        return cell


def _from_pandas(frame: Any) -> pl.DataFrame | Sequence[Any]:
    if not frame.columns.is_unique:
        raise InputError("events: two of the frame's columns have one name.")
    named = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
    frame = frame.reset_index() if named else frame
    try:
        return pl.from_pandas(frame.rename(columns=str))
    except (ImportError, OverflowError, TypeError, ValueError, NotImplementedError):
        # A column of mixed types has no columnar form, and pyarrow may be absent.
        rows: list[Any] = frame.rename(columns=str).to_dict("records")
        return rows
