"""CSV and TSV. Rows are found here, so that a bad one fails alone; polars parses them."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import TOO_LONG, Mask, Offsets, Rejection, rejections_of
from stream_bayes.sources.file.chunks import (
    Chunk,
    as_array,
    first_lines,
    line_spans,
    sliced,
    wrong_encoding,
)
from stream_bayes.sources.file.header import Header
from stream_bayes.sources.file.tables import PrecedingRows, RowRecords

RAGGED = "row has more or fewer cells than the header"
STRAY_QUOTE = "row has a stray quote"

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'
_KEPT_BYTES = 2**20


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[bytes]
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
        self._quoted = re.compile(rb' *"((?:[^"]++|"")*+)("[ \r]*)?')
        self._bare = re.compile(rb"[^%b\n]*" % separator)

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        text = text if final else text[: text.rfind(b"\n") + 1]
        skipped = min(self._header_left, len(text))
        self._header_left -= skipped
        chunk = self._first_rows(text[skipped:], final, most)
        self._keep(chunk)
        if not skipped:
            return chunk
        starts, ends = chunk.starts + skipped, chunk.ends + skipped
        return Chunk(text[: skipped + len(chunk.text)], starts, ends, chunk.records)

    def is_record(self, line: bytes) -> bool:
        return [row.rejection for row in self._rows(line, final=True)] == [None]

    def _first_rows(self, text: bytes, final: bool, most: int) -> Chunk:
        """A row has a line at least. More lines are only taken while the first row has no end."""
        wanted = most
        while True:
            lines, breaks = first_lines(text, final, wanted)
            is_all = len(lines) == len(text)
            chunk = self._chunk(lines, breaks, final and is_all, most)
            if chunk.text or is_all:
                return chunk
            wanted += most

    def _chunk(self, text: bytes, breaks: Offsets, final: bool, most: int) -> Chunk:
        kept = self._kept

        def rows_above() -> pl.DataFrame:
            chunk = self._first_rows(kept, final=True, most=_KEPT_BYTES)
            return cast(RowRecords, chunk.records(chunk.starts)).frame

        above = PrecedingRows(rows_above, self._is_all_kept)
        regular = self._regular(text, breaks, final, above)
        return regular or self._irregular(text, final, above, most)

    def _keep(self, chunk: Chunk) -> None:
        if self._is_all_kept:
            ends = chunk.ends[chunk.ends < _KEPT_BYTES - len(self._kept)]
            self._is_all_kept = len(ends) == len(chunk.ends)
            if len(ends):
                self._kept += chunk.text[: ends[-1]] + b"\n"

    def _regular(
        self, text: bytes, breaks: Offsets, final: bool, above: PrecedingRows
    ) -> Chunk | None:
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
            return self._records(text, table, offsets, above, [], {})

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

    def _irregular(self, text: bytes, final: bool, above: PrecedingRows, most: int) -> Chunk:
        seen = list(islice(self._rows(text, final), most))
        text = text[: seen[-1].end + 1 if seen else 0]
        rows = [row for row in seen if not self._empty_row.fullmatch(text, row.start, row.end)]

        def records(offsets: Offsets) -> RowRecords:
            table = b"".join(self._rewritten([] if row.rejection else row.cells) for row in rows)
            reasons = {n: row.rejection for n, row in enumerate(rows) if row.rejection}
            rejections = rejections_of(reasons, len(rows))
            located = zip(offsets, rows, strict=True)
            bad = {at: text[row.start : row.end] for at, row in located if row.rejection}
            return self._records(text, table, offsets, above, rejections, bad)

        starts, ends = np.array([(row.start, row.end) for row in rows], np.int64).reshape(-1, 2).T
        return Chunk(text, starts, ends, records)

    def _rows(self, text: bytes, final: bool) -> Iterator[_Row]:
        start = 0
        while start < len(text):
            newline = text.find(b"\n", start)
            end = newline if newline >= 0 else len(text)
            row = self._checked(start, end, text[start:end].rstrip(b"\r").split(self._separator))
            if text.find(b'"', start, end) >= 0:
                cells, reached = self._cells(text, start)
                is_open = cells is None and reached == len(text)
                if is_open and not final and reached - start <= limits.RECORD_BYTES:
                    return  # The closing quote may be yet to come.
                quoted = None if cells is None else self._checked(start, reached, cells)
                if quoted and (reached == end or not quoted.rejection):
                    row = quoted
                elif row.rejection or self._separator != b"\t":  # TSV often has no quoting at all.
                    row = row._replace(rejection=STRAY_QUOTE)
            yield row
            start = row.end + 1

    def _cells(self, text: bytes, place: int) -> tuple[list[bytes] | None, int]:
        """One row's cells, or None if a quoted one doesn't end properly; and how far it got."""
        cells = []
        while True:
            if cell := self._quoted.match(text, place):
                cells.append(cell[1].replace(b'""', b'"'))
                if cell[2] is None:
                    return None, cell.end()
            else:
                cell = self._bare.match(text, place)
                assert cell
                cells.append(cell[0].rstrip(b"\r"))
            place = cell.end() + 1
            if (following := text[cell.end() : place]) != self._separator:
                return cells if following in b"\n" else None, cell.end()

    def _checked(self, start: int, end: int, cells: list[bytes]) -> _Row:
        if end - start > limits.RECORD_BYTES:
            return _Row(start, end, [], TOO_LONG)
        fits = self._header.needed <= len(cells) <= len(self._header.names)
        return _Row(start, end, cells, None if fits else RAGGED)

    def _rewritten(self, cells: list[bytes]) -> bytes:
        padded = cells + [b""] * (len(self._header.names) - len(cells))
        return self._separator.join(b'"%b"' % cell.replace(b'"', b'""') for cell in padded) + b"\n"

    def _records(
        self,
        text: bytes,
        table: bytes,
        offsets: Offsets,
        above: PrecedingRows,
        rejections: list[Rejection],
        bad: dict[int, bytes],
    ) -> RowRecords:
        try:
            text.decode()
        except UnicodeDecodeError as error:
            raise wrong_encoding(self._options.encoding, error) from None
        schema = {str(column): pl.String for column in range(len(self._header.names))}
        frame = pl.DataFrame(schema=schema)
        separator = self._header.separator
        if len(offsets):
            frame = pl.read_csv(table, has_header=False, separator=separator, schema=schema)
        names = self._header.names
        return RowRecords(frame, names, offsets, self._options, above, rejections, bad, separator)
