"""Some fields of many JSON objects, without building the rest and without a loop per record."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice, pairwise
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes.events.envelopes import BATCH, PAYLOAD_DATA, SCHEMA, events_in
from stream_bayes.events.paths import BAD_JSON, candidate_names, value_at
from stream_bayes.events.records import (
    CACHED_BYTES,
    Decoded,
    Lines,
    Mask,
    lines_of,
    past_limits,
    pieces_of,
    rejections_of,
)
from stream_bayes.events.values import chained, column_of

Path = tuple[str, ...]

_DECLARABLE = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]{0,1000}')
# Each key of an object's struct costs every record a little, whether it has that key or not.
_MOST_KEYS = 300
# An envelope fits no struct, which is how it is noticed. These types take what no envelope has.
_SCALAR = int | float | bool | None
_OTHER_SCHEMA = Annotated[str, msgspec.Meta(pattern=f"^(?!{PAYLOAD_DATA})")]
_NO_ENVELOPE: dict[Path, Any] = {
    (BATCH,): _SCALAR | str | dict[str, Any],
    # Kafka Connect puts a long object under `schema`, which is passed over and not built.
    (SCHEMA,): _SCALAR | _OTHER_SCHEMA | list[Any] | msgspec.defstruct("Skipped", []),
}

_LINES_LEARNED = 200
_OPEN, _CLOSE, _SPACE = b"{} "


class _Structs:
    """Two decoders for the same fields. Which one reads a record never changes its values.

    Where `lenient` finds no value, the field may be under another spelling. `strict` fits only
    records whose every key was seen before and is no such spelling, so what it lacks is absent.
    """

    def __init__(self, fields: tuple[str, ...]) -> None:
        self._fields = fields
        paths = {path for field in fields if _DECLARABLE.fullmatch(field) for path in _paths(field)}
        # What is asked for whole can't be a struct too, so the fields inside it go undeclared.
        paths = {path for path in paths if not any(path[:n] in paths for n in range(1, len(path)))}
        self._types = dict(_NO_ENVELOPE)
        if (SCHEMA,) in paths:
            self._types[SCHEMA,] = _SCALAR | _OTHER_SCHEMA | list[Any] | dict[str, Any]
        paths |= _NO_ENVELOPE.keys() - {path[:1] for path in paths}
        keys = {key for path in paths for key in path}
        self._names = {key: f"f{n}" for n, key in enumerate(keys)}
        self.values = {
            field: self._getter([p for p in _paths(field) if p in paths]) for field in fields
        }
        """By field, the function from structs to its values."""
        steps = sorted({(path[:n], key) for path in paths for n, key in enumerate(path)})
        self._declared = {
            level: [key for at, key in steps if at == level] for level in [(), *dict(steps)]
        }
        """By the path of each object that holds fields, the keys that lead to them."""
        self._seen: dict[Path, dict[str, None]] = {level: {} for level in self._declared}
        self.irregular = {field for field in fields if not paths.issuperset(_paths(field))}
        """The fields that even `strict` may miss."""
        self.irregular.update(field for step in steps for field in self._also_under(*step))
        self.lenient = msgspec.json.Decoder(self._struct((), strict=False))
        self.strict: msgspec.json.Decoder[Any] | None = None
        """None until a field has been missed, since it is the slower."""

    def learn(self, events: Iterable[dict[str, Any]]) -> None:
        """Let `strict` fit these events' keys too."""
        events, learned = list(events), {}
        for level, seen in self._seen.items():
            objects = events if len(seen) < _MOST_KEYS else []
            for key in level:
                objects = [outer[key] for outer in objects if isinstance(outer.get(key), dict)]
            unseen = dict.fromkeys(key for holder in objects for key in holder if key not in seen)
            declarable = filter(_DECLARABLE.fullmatch, unseen)
            new = (key for key in declarable if not self._also_under(level, key))
            if keys := dict.fromkeys(islice(new, _MOST_KEYS - len(seen))):
                learned[level] = seen | keys
        if learned or not self.strict:
            self._seen = self._seen | learned  # Another thread may be reading the old one.
            self.strict = msgspec.json.Decoder(self._struct((), strict=True))

    def _getter(self, paths: list[Path]) -> Callable[[list[Any]], list[Any]]:
        """Compiled, as a dataclass's methods are, since `attrgetter` takes twice as long."""
        # Only the names f0, f1… go into the code, never a field's own.
        places = [".".join(["row", *map(self._names.__getitem__, path)]) for path in paths]
        *firsts, last = places or ["None"]
        value = "".join(f"{first} if {first} is not None else " for first in firsts) + last
        getter: Callable[[list[Any]], list[Any]] = eval(f"lambda rows: [{value} for row in rows]")
        return getter

    def _also_under(self, level: Path, key: str) -> list[str]:
        """The fields that this key may hold, though it is not on their plain path."""
        prefix = "".join(f"{name}." for name in level)
        return [
            field
            for field in self._fields
            if field.startswith(prefix)
            and candidate_names(field.removeprefix(prefix), [key])
            and all(path[: len(level) + 1] != (*level, key) for path in _paths(field))
        ]

    def _struct(self, level: Path, *, strict: bool) -> type[msgspec.Struct]:
        declared = self._declared[level]
        members: list[tuple[str, Any, Any]] = []
        # msgspec finds a key soonest if it is declared right after the one that came before it.
        keys = [*self._seen[level], *declared] if strict else declared
        for key in dict.fromkeys(keys):
            if key not in declared:
                skipped = msgspec.field(default=0, name=key)
                members.append((f"x{len(members)}", msgspec.Raw, skipped))
                continue
            is_object = (*level, key) in self._declared
            inner = self._struct((*level, key), strict=strict) if is_object else None
            field = msgspec.field(default=inner and inner(), name=key)
            members.append((self._names[key], inner or self._types.get((*level, key), Any), field))
        return msgspec.defstruct(
            "Fields", members, frozen=True, gc=False, forbid_unknown_fields=strict
        )


_structs_for = lru_cache(maxsize=256)(_Structs)


class EnvelopeError(Exception):
    """A record that was taken for one event is an envelope."""


def pick_fields(
    records: Lines | Sequence[bytes],
    unread: Mapping[int, str],
    fields: Sequence[str],
    decimal: str | None,
    until_envelope: bool = False,
) -> Decoded:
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
        here = known[known.searchsorted(start) : known.searchsorted(start + len(piece))] - start
        if blank := {*refused, *here.tolist()}:
            lines = lines_of(b"{}" if row in blank else line for row, line in enumerate(piece))
        picked, broken = _pick_some(lines, fields, decimal, until_envelope)
        for row, reason in (broken | refused).items():
            reasons.setdefault(start + row, reason)
        parts.append(picked)
        start += len(lines)
    columns = {field: chained([part[field] for part in parts], decimal) for field in fields}
    return Decoded(columns, rejections_of(reasons, len(records)))


def event_in(line: bytes) -> dict[str, Any] | None:
    """A record decoded whole. None if it is no JSON object."""
    with suppress(*BAD_JSON):
        if isinstance(event := msgspec.json.decode(line), dict):
            return event
    return None


def _paths(field: str) -> list[Path]:
    return list(dict.fromkeys([(field,), tuple(field.split("."))]))


def _check_no_envelope(lines: Lines, rows: Iterable[int]) -> None:
    if any(events_in(lines[row]) != [lines[row]] for row in rows):
        raise EnvelopeError


def _pick_some(
    lines: Lines, fields: Sequence[str], decimal: str | None, until_envelope: bool
) -> tuple[dict[str, pl.Series], dict[int, str]]:
    """The columns, and by row why some records are unreadable."""
    structs = _structs_for(tuple(fields))
    strict = structs.strict
    found, unfamiliar, mismatches = _values_in(lines, structs, strict)
    whole = cache(lambda row: event_in(lines[row]) or {})
    if until_envelope:
        _check_no_envelope(lines, mismatches)
    columns = {}
    for field, values in found.items():
        columns[field] = column_of(values, decimal)
        if not columns[field].has_nulls():
            continue
        if not strict:
            structs.learn(map(whole, _some_of(range(len(lines)))))
            return _pick_some(lines, fields, decimal, until_envelope)
        in_doubt = range(len(lines)) if field in structs.irregular else unfamiliar
        missing = [row for row in in_doubt if values[row] is None]
        for row in missing:
            values[row] = value_at(whole(row), field)
        if any(values[row] is not None for row in missing):
            columns[field] = column_of(values, decimal)
    if strict and unfamiliar:
        structs.learn(map(whole, _some_of(unfamiliar)))
    return columns, {row: _rejection_reason(lines[row]) for row in mismatches if not whole(row)}


def _some_of(rows: Sequence[int]) -> Sequence[int]:
    return rows[:: len(rows) // _LINES_LEARNED + 1]


def _values_in(
    lines: Lines, structs: _Structs, strict: msgspec.json.Decoder[Any] | None
) -> tuple[dict[str, list[Any]], list[int], list[int]]:
    """Each field's values, the rows that don't fit `strict`, and those that fit neither struct."""
    found: dict[str, list[Any]] = {field: [] for field in structs.values}
    decoder, unfamiliar, mismatches = strict or structs.lenient, [], []
    # A few at a time, so that their structs stay in the CPU's cache. An odd line goes alone.
    step = CACHED_BYTES * len(lines) // int((lines.ends - lines.starts).sum() + 1) + 1
    odd = np.flatnonzero(~_are_braced(lines)).tolist()
    cuts = sorted({*range(0, len(lines), step), *odd, *(row + 1 for row in odd), len(lines)})
    for start, stop in pairwise(cuts):
        rows, misfits = _decode_run(decoder, lines.part(start, stop))
        for row in misfits:
            unfamiliar.append(start + row)
            try:
                rows[row] = structs.lenient.decode(lines[start + row])
            except BAD_JSON:
                mismatches.append(start + row)
        for field, values in found.items():
            values += structs.values[field](rows)
        del rows  # The next structs then reuse its memory.
    return found, unfamiliar, mismatches


def _decode_run(decoder: msgspec.json.Decoder[Any], lines: Lines) -> tuple[list[Any], list[int]]:
    """A struct per line, and the rows that don't fit one. Of several lines, all are braced."""
    rows: list[Any]
    if len(lines) > 1:
        # No JSON value has "}" and then "{" across a newline, so each line holds at least one.
        with suppress(*BAD_JSON):
            rows = decoder.decode_lines(lines.text[lines.starts[0] : lines.ends[-1]])
            if len(rows) == len(lines):
                return rows, []
    rows, misfits, left = [], [], iter(lines if len(lines) > 1 else [lines[0]])
    while len(rows) < len(lines):
        try:
            rows.extend(map(decoder.decode, left))
        except BAD_JSON:
            misfits.append(len(rows))
            rows.append(decoder.type())
    return rows, misfits


def _are_braced(lines: Lines) -> Mask:
    braced: Mask = lines.ends - lines.starts >= len(b"{}")
    if braced.any():
        codes = np.frombuffer(lines.text, np.uint8)
        last = codes.take(lines.ends - 1, mode="clip")
        if last.min() <= _SPACE:
            last = codes.take(lines.ends - 1 - (last <= _SPACE), mode="clip")
        braced &= (codes.take(lines.starts, mode="clip") == _OPEN) & (last == _CLOSE)
    return braced


def _rejection_reason(line: bytes) -> str:
    if not line.strip():
        return "empty record"
    if line.startswith(b"\0"):
        return "not JSON; for Avro, name the source's registry"
    try:
        msgspec.json.decode(line.decode())
    except UnicodeError:
        return "not UTF-8; for a file, name its --encoding"
    except BAD_JSON:
        return "not valid JSON"
    return "not a JSON object"
