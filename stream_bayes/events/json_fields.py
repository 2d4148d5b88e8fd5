"""Some fields of many JSON objects, without building the rest and without a loop per record."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_bayes.events.cells import chained, column_of
from stream_bayes.events.envelopes import events_in
from stream_bayes.events.json_structs import structs_for
from stream_bayes.events.lines import Lines, lines_of, pieces_of
from stream_bayes.events.paths import BAD_JSON, value_at
from stream_bayes.events.sizes import past_limits

_LINES_LEARNED = 200
_OPEN, _CLOSE, _SPACE = b"{} "


class PickedFields(NamedTuple):
    columns: dict[str, pl.Series]
    unread: dict[int, str]
    """By row, the reason for rejecting it."""


class EnvelopeError(Exception):
    """A record that was taken for one event is an envelope."""


def pick_fields(
    records: Lines | Sequence[bytes],
    unread: Mapping[int, str],
    fields: Sequence[str],
    decimal: str | None,
    *,
    until_envelope: bool = False,
) -> PickedFields:
    """What `value_at` gives for each record and field. `unread` are known to be unreadable.

    A struct reads the fields that are where their names say. The few records in which a field
    may be elsewhere, under another spelling or in JSON held as text, are decoded whole.
    """
    parts, start, reasons = [], 0, dict(unread)
    known = np.fromiter(sorted(unread), np.int64)
    for piece in pieces_of(records):
        lines, refused = piece, past_limits(piece)
        if until_envelope:
            _check_no_envelope(piece, refused)
        here = known[slice(*known.searchsorted([start, start + len(piece)]))] - start
        if blank := {*refused, *here.tolist()}:
            lines = lines_of(b"{}" if row in blank else line for row, line in enumerate(piece))
        part = _pick_some(lines, fields, decimal, until_envelope)
        for row, reason in (part.unread | refused).items():
            reasons.setdefault(start + row, reason)
        parts.append(part.columns)
        start += len(lines)
    columns = {field: chained([part[field] for part in parts], decimal) for field in fields}
    return PickedFields(columns, reasons)


def _check_no_envelope(lines: Lines, rows: Iterable[int]) -> None:
    if any(events_in(lines[row]) != [lines[row]] for row in rows):
        raise EnvelopeError


def _pick_some(
    lines: Lines, fields: Sequence[str], decimal: str | None, until_envelope: bool
) -> PickedFields:
    structs = structs_for(tuple(fields))
    strict = structs.strict
    rows, unfamiliar = _decode_all(strict or structs.lenient, lines)
    whole, mismatches = _FullDecoder(lines), []
    for row in unfamiliar:
        try:
            rows[row] = structs.lenient.decode(lines[row])
        except BAD_JSON:
            mismatches.append(row)
    if until_envelope:
        _check_no_envelope(lines, mismatches)
    columns = {}
    for field in fields:
        values = structs.values[field](rows)
        columns[field] = column_of(values, decimal)
        if not columns[field].has_nulls():
            continue
        if not strict:
            structs.learn(map(whole.event, _some_of(range(len(lines)))))
            return _pick_some(lines, fields, decimal, until_envelope)
        in_doubt = range(len(rows)) if field in structs.irregular else unfamiliar
        missing = [row for row in in_doubt if values[row] is None]
        for row in missing:
            values[row] = value_at(whole.event(row), field)
        if any(values[row] is not None for row in missing):
            columns[field] = column_of(values, decimal)
    if strict and unfamiliar:
        structs.learn(map(whole.event, _some_of(unfamiliar)))
    broken = (row for row in mismatches if not whole.event(row) and row in whole.unread)
    return PickedFields(columns, {row: whole.unread[row] for row in broken})


def _some_of(rows: Sequence[int]) -> Sequence[int]:
    return rows[:: len(rows) // _LINES_LEARNED + 1]


def _decode_all(decoder: msgspec.json.Decoder[Any], lines: Lines) -> tuple[list[Any], list[int]]:
    """A struct per line, and the rows that don't fit one."""
    rows: list[Any]
    if _are_braced(lines):
        # No JSON value has "}" and then "{" across a newline, so each line holds at least one.
        with suppress(*BAD_JSON):
            rows = decoder.decode_lines(memoryview(lines.text)[lines.starts[0] : lines.ends[-1]])
            if len(rows) == len(lines):
                return rows, []
    rows, misfits, left = [], [], iter(lines)
    while len(rows) < len(lines.starts):
        try:
            rows.extend(map(decoder.decode, left))
        except BAD_JSON:
            misfits.append(len(rows))
            rows.append(decoder.type())
    return rows, misfits


def _are_braced(lines: Lines) -> bool:
    if not len(lines) or (lines.ends - lines.starts).min() < len(b"{}"):
        return False
    codes = np.frombuffer(lines.text, np.uint8)
    last = codes[lines.ends - 1]
    if last.min() <= _SPACE:
        last = codes[lines.ends - 1 - (last <= _SPACE)]
    return bool((codes[lines.starts] == _OPEN).all() and (last == _CLOSE).all())


class _FullDecoder:
    """Decodes a record whole, once."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._events: dict[int, dict[str, Any]] = {}
        self.unread: dict[int, str] = {}

    def event(self, row: int) -> dict[str, Any]:
        if row not in self._events:
            self._events[row] = {}
            try:
                event = msgspec.json.decode(self._lines[row])
            except BAD_JSON:
                self.unread[row] = _rejection_reason(self._lines[row])
            else:
                if isinstance(event, dict):
                    self._events[row] = event
                else:
                    self.unread[row] = "not a JSON object"
        return self._events[row]


def _rejection_reason(line: bytes) -> str:
    if not line.strip():
        return "empty record"
    if line.startswith(b"\0"):
        return "not JSON; for Avro, name the source's registry"
    try:
        line.decode()
    except UnicodeError:
        return "not UTF-8; for a file, name its --encoding"
    return "not valid JSON"
