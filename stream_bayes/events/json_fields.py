"""Some fields of many JSON objects, without building the rest and without a loop per record."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.events.cells import chained, column_of
from stream_bayes.events.paths import BAD_JSON, value_at
from stream_bayes.events.values import mask_of

# msgspec matches a key as it is spelled, and only these are sure to be spelled without escapes.
_PLAIN = re.compile(r"[A-Za-z0-9_$ -]+")
_DECLARABLE = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]*')
_SPACE = r"(?:\s|\\+(?:[tnr]|u[0-9a-fA-F]{4}))"
# So few that what is decoded is still in the CPU's cache when it becomes columns.
_LINES_AT_ONCE = 4_000

Path = tuple[str, ...]


class PickedFields(NamedTuple):
    columns: dict[str, pl.Series]
    unread: dict[int, str]
    """By row, the reason for rejecting it."""


class _StructDecoder(NamedTuple):
    decode: Callable[[bytes], Any]
    empty: Any
    getters: dict[Path, Callable[[Any], Any]]


def pick_fields(lines: Sequence[bytes], fields: Sequence[str], decimal: str | None) -> PickedFields:
    """What `value_at` gives for each line and field.

    A struct reads the fields that are where their names say. The few records in which a field
    may be elsewhere, under another spelling or in JSON held as text, are decoded whole.
    """
    starts = range(0, len(lines) or 1, _LINES_AT_ONCE)
    parts = [_pick_some(lines[start : start + _LINES_AT_ONCE], fields, decimal) for start in starts]
    columns = {field: chained([one.columns[field] for one in parts], decimal) for field in fields}
    located = zip(starts, parts, strict=True)
    unread = {start + row: why for start, part in located for row, why in part.unread.items()}
    return PickedFields(columns, unread)


def _pick_some(lines: Sequence[bytes], fields: Sequence[str], decimal: str | None) -> PickedFields:
    plan = _plan(tuple(fields))
    rows, mismatches = _decode_each(plan, lines)
    whole = _FullDecoder(lines)
    for row in mismatches:
        whole.event(row)
    columns = {}
    for field in fields:
        values = _declared_values(plan, rows, field)
        for row in mismatches:
            values[row] = value_at(whole.event(row), field)
        columns[field] = column_of(values, decimal)
        if columns[field].null_count() > len(whole.unread):
            others = whole.mentioning(field, np.flatnonzero(mask_of(columns[field].is_null())))
            for row in others:
                values[row] = value_at(whole.event(row), field)
            if others:
                columns[field] = column_of(values, decimal)
    return PickedFields(
        columns, {row: whole.unread[row] for row in mismatches if row in whole.unread}
    )


class _FullDecoder:
    """Decodes a record whole, once."""

    def __init__(self, lines: Sequence[bytes]) -> None:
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

    def mentioning(self, field: str, rows: NDArray[np.intp]) -> list[int]:
        """Those of the rows that may give a value to the field's last part, however spelled."""
        leaf = field.rpartition(".")[2].strip()
        if not _PLAIN.fullmatch(leaf):
            return list(rows.tolist())
        lines = map(self._lines.__getitem__, rows.tolist())
        texts = pl.Series(list(map(str, lines, repeat("utf-8"), repeat("replace"))))
        name = leaf.replace("$", "[$]")
        key = rf'(?:[".]|{_SPACE})(?i-u:{name}){_SPACE}*\\*"\s*:\s*[^n\s]'
        return list(rows[mask_of(texts.str.contains(key))].tolist())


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


def _decode_each(plan: _StructDecoder, lines: Sequence[bytes]) -> tuple[list[Any], list[int]]:
    """A struct per line, and the rows that don't fit one."""
    rows: list[Any] = []
    mismatches, left = [], iter(lines)
    while len(rows) < len(lines):
        try:
            rows.extend(map(plan.decode, left))
        except BAD_JSON:
            mismatches.append(len(rows))
            rows.append(plan.empty)
    return rows, mismatches


def _declared_values(plan: _StructDecoder, rows: list[Any], field: str) -> list[Any]:
    found = [list(map(plan.getters[path], rows)) for path in _paths(field) if path in plan.getters]
    if len(found) == 2 and found[0].count(None) < len(rows):
        return [inner if whole is None else whole for whole, inner in zip(*found, strict=True)]
    return found[-1] if found else [None] * len(rows)


def _paths(field: str) -> list[Path]:
    return list(dict.fromkeys([(field,), tuple(field.split("."))]))


@lru_cache(maxsize=256)
def _plan(fields: tuple[str, ...]) -> _StructDecoder:
    paths = {path for field in fields if _DECLARABLE.fullmatch(field) for path in _paths(field)}
    # What is asked for whole can't be a struct too, so the fields inside it go undeclared.
    paths = {path for path in paths if not any(path[:n] in paths for n in range(1, len(path)))}
    names = {key: f"f{n}" for n, key in enumerate(sorted({key for path in paths for key in path}))}
    struct = _struct(paths, names)
    getters = {path: attrgetter(".".join(names[key] for key in path)) for path in paths}
    return _StructDecoder(msgspec.json.Decoder(struct).decode, struct(), dict(getters))


def _struct(paths: Iterable[Path], names: dict[str, str]) -> type[msgspec.Struct]:
    inside: dict[str, list[Path]] = {}
    for path in paths:
        inside.setdefault(path[0], []).append(path[1:])
    members: list[tuple[str, Any, Any]] = []
    for key, rests in inside.items():
        inner = _struct(rests, names) if rests[0] else None
        members.append((names[key], inner or Any, inner and inner()))
    rename = {names[key]: key for key in inside}
    return msgspec.defstruct("Fields", members, rename=rename, frozen=True, gc=False)
