"""Files that are read as a table, not as text, where a position is a row's number."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import BinaryIO

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import Records
from stream_bayes.sources.file.chunks import Chunk, Offsets, line_breaks, line_spans

_FIRST_ROWS, _MOST_ROWS = 1_000, 250_000
_CHUNK_BYTES = 2**24
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

Table = tuple[pl.LazyFrame, Callable[[pl.DataFrame, Offsets], Records]]


class TableReader:
    def __init__(self, table: Table) -> None:
        self.position = 0
        self._table, self._records = table
        self._rows = int(_collected(self._table.select(pl.len())).item())
        self._step = _FIRST_ROWS

    @property
    def ended(self) -> bool:
        return self.position >= self._rows

    def left(self, size: int) -> int:
        return size * (self._rows - self.position) // max(self._rows, 1)

    def read(self, final: bool, stop: int | None = None) -> tuple[Chunk, Offsets] | None:
        if self.ended:
            return None
        step = self._step if stop is None else min(self._step, stop - self.position)
        frame = _collected(self._table.slice(self.position, step))
        # The same rows may be saved in other bytes, so it is the rows that are remembered.
        printable = [name for name, dtype in frame.schema.items() if "Binary" not in str(dtype)]
        frame.select(printable).write_ndjson(written := BytesIO())
        text = written.getvalue() or b"{}\n" * len(frame)
        self._step = min(max(_CHUNK_BYTES * len(frame) // len(text), 1), _MOST_ROWS)
        offsets = np.arange(self.position, self.position + len(frame))
        self.position += len(frame)
        return Chunk(
            text, *line_spans(text, line_breaks(text)), partial(self._records, frame)
        ), offsets


def parquet_table(file: BinaryIO, options: ParseOptions) -> Table:
    return pl.scan_parquet(file), lambda frame, offsets: FrameRecords(frame, offsets, options)


def _collected(rows: pl.LazyFrame) -> pl.DataFrame:
    try:
        return rows.collect()
    except _UNREADABLE:
        raise InputError("it is not a whole Parquet file. Copy or export it again.") from None
