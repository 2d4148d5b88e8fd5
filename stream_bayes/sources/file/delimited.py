"""CSV and TSV. Rows are found here, so that a bad one fails alone; polars parses them."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import TOO_LONG, Mask, Offsets
from stream_bayes.sources.file.chunks import Chunk, as_array, first_lines, line_spans, sliced, utf8
from stream_bayes.sources.file.header import Header
from stream_bayes.sources.file.tables import RowRecords, RowsAbove

RAGGED = "row has more or fewer cells than the header"
STRAY_QUOTE = "row has a stray quote"

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'
_KEPT_BYTES = 2**20


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[bytes]
    """With their quotes doubled."""
    rejection: str | None


class Delimited:
    def __init__(self, header: Header, options: ParseOptions) -> None:
        self._header, self._options = header, options
        self._separator = header.separator.encode()
        self._header_left = header.end
        """How much of the title and header is still to be passed."""
        self._kept, self._is_all_kept = b"", True
        """The first rows, to check a row of totals against."""
        separator = re.escape(self._separator)
        self._empty_row = re.compile(rb'(?:[\s%b]|"")*' % separator)
        cell = rb'(?: *"((?:[^"]++|"")*+)"[ \r]*|(?! *")([^%b\n]*+))' % separator
        self._cell = re.compile(separator + cell)
        self._row = re.compile(rb"(?:%b%b)*+%b(?=\n|\Z)" % (cell, separator, cell))
        self._open_row = re.compile(rb'(?:%b%b)*+ *"(?:[^"]++|"")*+\Z' % (cell, separator))

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        text = text if final else text[: text.rfind(b"\n") + 1]
        skipped = min(self._header_left, len(text))
        self._header_left -= skipped
        chunk = self._first_rows(text[skipped:], final, most)
        if self._is_all_kept:
            ends = chunk.ends[chunk.ends < _KEPT_BYTES - len(self._kept)]
            self._is_all_kept = len(ends) == len(chunk.ends)
            self._kept += chunk.text[: ends.max(initial=0)] + b"\n"
        starts, ends = chunk.starts + skipped, chunk.ends + skipped
        return Chunk(text[: skipped + len(chunk.text)], starts, ends, chunk.records)

    def is_record(self, line: bytes) -> bool:
        return [row.rejection for row in self._rows(line, final=True)] == [None]

    def _first_rows(self, text: bytes, final: bool, most: int) -> Chunk:
        """A row has a line at least. More lines are only taken while the first row has no end."""
        wanted, above = most, partial(self._rows_above, self._kept, self._is_all_kept)
        while True:
            lines, breaks = first_lines(text, final, wanted)
            is_all = len(lines) == len(text)
            chunk = self._regular(lines, breaks, final and is_all, above)
            chunk = chunk or self._irregular(lines, final and is_all, above, most)
            if chunk.text or is_all:
                return chunk
            wanted += most

    def _rows_above(self, kept: bytes, is_all: bool) -> tuple[pl.DataFrame, bool]:
        chunk = self._first_rows(kept, final=True, most=_KEPT_BYTES)
        return cast(RowRecords, chunk.records(chunk.starts)).frame, is_all

    def _regular(self, text: bytes, breaks: Offsets, final: bool, above: RowsAbove) -> Chunk | None:
        """Without a loop over rows, provided that every quote is where the standard puts it."""
        codes = as_array(text)
        separators = np.flatnonzero(codes == self._separator[0])
        if _QUOTE in text:
            quotes = np.flatnonzero(codes == _QUOTE)
            if not self._are_regular(codes, quotes):
                return None
            breaks = breaks[np.searchsorted(quotes, breaks) % 2 == 0]
            if len(quotes) % 2:
                if final or len(text) - quotes[-1] > limits.RECORD_BYTES:
                    return None
                text = text[: breaks[-1] + 1 if len(breaks) else 0]
            separators = separators[np.searchsorted(quotes, separators) % 2 == 0]
        starts, ends = line_spans(text, breaks)
        cells = np.searchsorted(separators, ends) - np.searchsorted(separators, starts) + 1
        odd = (cells != len(self._header.names)) | (ends - starts > limits.RECORD_BYTES)
        if odd.any():
            return None
        rows = len(starts)
        kept = ~self._are_empty(text, starts, ends)
        starts, ends = starts[kept], ends[kept]

        def records(offsets: Offsets) -> RowRecords:
            is_dense = rows == len(starts) == len(breaks)
            table = text if is_dense else b"\n".join([*sliced(text, starts, ends), b""])
            return self._records(text, table, offsets, above, {})

        return Chunk(text, starts, ends, records)

    def _are_regular(self, codes: NDArray[np.uint8], quotes: Offsets) -> bool:
        """Whether quotes only open cells, close them, or come doubled."""
        padded = np.concatenate(
            [[_NEWLINE], codes, [_NEWLINE, _NEWLINE]], dtype=np.uint8, casting="unsafe"
        )
        borders = [self._separator[0], _NEWLINE, _QUOTE]
        opening, closing = quotes[::2], quotes[1::2]
        before, after, later = padded[opening], padded[closing + 2], padded[closing + 3]
        closed = np.isin(after, borders) | ((after == _RETURN) & (later == _NEWLINE))
        return bool(np.isin(before, borders).all() and closed.all())

    def _are_empty(self, text: bytes, starts: Offsets, ends: Offsets) -> Mask:
        codes, blanks = as_array(text), list(b' \t\r"' + self._separator)
        second = np.minimum(starts + 1, ends - 1)
        empty = np.isin(codes[starts], blanks) & np.isin(codes[second], blanks)
        for row in np.flatnonzero(empty).tolist():
            empty[row] = bool(self._empty_row.fullmatch(text, starts[row], ends[row]))
        return empty

    def _irregular(self, text: bytes, final: bool, above: RowsAbove, most: int) -> Chunk:
        seen = list(islice(self._rows(text, final), most))
        text = text[: seen[-1].end + 1 if seen else 0]
        rows = [row for row in seen if not self._empty_row.fullmatch(text, row.start, row.end)]

        def records(offsets: Offsets) -> RowRecords:
            table = b"".join(self._rewritten([] if row.rejection else row.cells) for row in rows)
            bad = {
                at: (row.rejection, text[row.start : row.end])
                for at, row in zip(offsets, rows, strict=True)
                if row.rejection
            }
            return self._records(text, table, offsets, above, bad)

        starts, ends = np.array([(row.start, row.end) for row in rows], np.int64).reshape(-1, 2).T
        return Chunk(text, starts, ends, records)

    def _rows(self, text: bytes, final: bool) -> Iterator[_Row]:
        start = 0
        while start < len(text):
            newline = text.find(b"\n", start)
            end = newline if newline >= 0 else len(text)
            line = text[start:end].rstrip(b"\r").replace(b'"', b'""')
            row = self._checked(start, end, line.split(self._separator))
            if b'"' in line:
                is_open = not final and self._open_row.match(text, start)
                if is_open and len(text) - start <= limits.RECORD_BYTES:
                    return  # The closing quote may be yet to come.
                quoted = self._quoted_row(text, start)
                if quoted and (quoted.end == end or not quoted.rejection):
                    row = quoted
                elif row.rejection or self._separator != b"\t":  # TSV often has no quoting at all.
                    row = row._replace(rejection=STRAY_QUOTE)
            yield row
            start = row.end + 1

    def _quoted_row(self, text: bytes, start: int) -> _Row | None:
        """None if a quoted cell doesn't end properly."""
        if not (found := self._row.match(text, start)):
            return None
        pairs = self._cell.findall(self._separator + found[0])
        cells = [quoted or bare.rstrip(b"\r").replace(b'"', b'""') for quoted, bare in pairs]
        return self._checked(start, found.end(), cells)

    def _checked(self, start: int, end: int, cells: list[bytes]) -> _Row:
        if end - start > limits.RECORD_BYTES:
            return _Row(start, end, [], TOO_LONG)
        fits = self._header.needed <= len(cells) <= len(self._header.names)
        return _Row(start, end, cells, None if fits else RAGGED)

    def _rewritten(self, cells: list[bytes]) -> bytes:
        padded = cells + [b""] * (len(self._header.names) - len(cells))
        return self._separator.join(b'"%b"' % cell for cell in padded) + b"\n"

    def _records(
        self,
        text: bytes,
        table: bytes,
        offsets: Offsets,
        above: RowsAbove,
        unread: dict[int, tuple[str, bytes]],
    ) -> RowRecords:
        """`table` has the rows of `text` as polars can parse them."""
        header = self._header
        utf8(text, self._options.encoding)
        schema = {str(column): pl.String for column in range(len(header.names))}
        frame = pl.DataFrame(schema=schema)
        if len(offsets):
            frame = pl.read_csv(table, has_header=False, separator=header.separator, schema=schema)
        return RowRecords(frame, header, offsets, self._options, above, unread)
