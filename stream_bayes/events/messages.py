"""Kafka records: a value in JSON or Avro, with the key, the headers and the timestamp as fields.

A value may be a change to a row, in Debezium's envelope.
"""

from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from itertools import islice
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from stream_bayes import limits
from stream_bayes.events.json_fields import pick_fields
from stream_bayes.events.json_records import JsonRecords, as_json, flattened_events
from stream_bayes.events.parse_options import CHANGE_TIME, ParseOptions
from stream_bayes.events.paths import BAD_JSON, flattened, object_in, value_at
from stream_bayes.events.records import (
    TOMBSTONE,
    Decoded,
    Lines,
    Records,
    RowChanges,
    Tombstones,
    past_limits,
)
from stream_bayes.events.values import column_of, text_or_hex

_HEADER_BYTES = 5
# Our own logical type, so that fastavro stays as it is for the rest of the program.
_LENIENT = "stream-bayes"

KEY, HEADERS, TIMESTAMP = "$key", "$headers", "$timestamp"
_METADATA = (KEY, HEADERS, TIMESTAMP)

Headers = Iterable[tuple[str, bytes | None]] | None


def parsed_schema(schemas: Sequence[Any]) -> Any:
    """The last of these schemas, which may use the types of those before it."""
    from fastavro import parse_schema
    from fastavro.read import LOGICAL_READERS

    def read_logical(value: Any, schema: Any, _: Any) -> Any:
        """A bad value fails its field, and not its record."""
        if schema["type"] == "float":
            return float(str(np.float32(value)))  # Through text, a 32-bit 0.1 stays 0.1.
        read = LOGICAL_READERS.get(f"{schema['type']}-{schema['meant']}")
        try:
            return read(value, schema, None) if read else value
        except (ValueError, ArithmeticError, LookupError, TypeError):
            return value if isinstance(value, str) else f"invalid {schema['meant']} {value!r}"

    for kind in ("int", "long", "float", "string", "bytes", "fixed"):
        LOGICAL_READERS[f"{kind}-{_LENIENT}"] = read_logical
    named: dict[str, Any] = {}
    for schema in schemas:
        # fastavro keeps the named types only with a record, and a record adds no bytes.
        fields = [{"name": "datum", "type": _lenient(schema)}]
        parsed = parse_schema({"type": "record", "name": "_Datum", "fields": fields}, named)
    return parsed


class AvroValues:
    """Turns values into JSON, each by the schema that it was written with."""

    def __init__(self, schema_of: Callable[[int, str], Any]) -> None:
        """`schema_of` gives the `parsed_schema` of a "key" or "value" by its id, or else None."""
        self._schema_of = schema_of

    def as_json(
        self, values: Iterable[bytes], part: str = "value"
    ) -> tuple[list[bytes], dict[int, str]]:
        """The values, and by row why some stay as they were. One that isn't Avro passes through."""
        from fastavro import schemaless_reader

        lines, unread = list(values), {}
        for row, value in enumerate(lines):
            if not _is_framed(value):
                continue
            schema = self._schema_of(int.from_bytes(value[1:_HEADER_BYTES], signed=True), part)
            if schema is None:
                unread[row] = "the registry has no Avro schema with this record's id"
                continue
            datum = BytesIO(value[_HEADER_BYTES:])
            try:
                record: Any = schemaless_reader(datum, schema)
                line = as_json(record["datum"])
            except Exception:  # fastavro raises whatever the bad bytes happen to cause.
                line = None
            # Bytes left over show that it was written with another schema.
            if line is None or datum.read(1):
                unread[row] = "not valid Avro"
            else:
                lines[row] = line
        return lines, unread


class RecordMetadata(NamedTuple):
    """Each gives an item per record, and is called only if a field needs it."""

    message_keys: Callable[[], Sequence[bytes | None]]
    headers: Callable[[], Sequence[Headers]]
    timestamps: Callable[[], Sequence[int | None]]
    """In milliseconds; None or negative where a record has none."""


def is_metadata(field: str) -> bool:
    return field.partition(".")[0] in _METADATA


class MessageRecords(JsonRecords):
    def __init__(
        self,
        values: Lines | Sequence[bytes | None],
        offsets: ArrayLike,
        options: ParseOptions,
        metadata: RecordMetadata,
        avro: AvroValues | None = None,
    ) -> None:
        """With `avro`, this and `decode` raise UnavailableError while the registry is down."""
        self._metadata, self._avro = metadata, avro
        lines = cast("Lines | Sequence[bytes]", values)
        unread: dict[int, str] = {}
        if not isinstance(values, Lines) and not all(values):
            unread = {row: TOMBSTONE for row, value in enumerate(values) if value is None}
            lines = [value or b"" for value in values]
        if avro is not None:
            lines, not_avro = avro.as_json(lines)
            unread |= not_avro
        super().__init__(lines, offsets, options, unread)

    def decode(self, fields: Sequence[str]) -> Decoded:
        outside = [field for field in fields if is_metadata(field)]
        decoded = super().decode([field for field in fields if field not in outside])
        for field in outside:
            part = field.partition(".")[0]
            values = self._metadata_of(part)
            if field != part:
                values = [value_at({part: value}, field) for value in values]
            column = column_of(values, self._options.decimal)
            if field == TIMESTAMP:
                column = column.cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
            decoded.columns[field] = column if self._origins is None else column[self._origins]
        return decoded._replace(tombstones=self._tombstones if self._unread else None)

    def _tombstones(self) -> Tombstones:
        rows = np.array([row for row, why in self._unread.items() if why == TOMBSTONE], np.intp)
        origins = (rows if self._origins is None else self._origins[rows]).tolist()
        keys, times = self._metadata.message_keys(), self._metadata_of(TIMESTAMP)
        sent = (self._key(keys[origin]) for origin in origins)
        return Tombstones(
            rows, [object_in(key) or key for key in sent], [times[at] for at in origins]
        )

    def sample(self, most: int) -> list[dict[str, Any]]:
        self._settle()
        parts = {part: self._metadata_of(part) for part in _METADATA}
        events = []
        for row, event in islice(flattened_events(self._lines, self._unread), most):
            origin = row if self._origins is None else self._origins[row]
            own = {part: values[origin] for part, values in parts.items() if values[origin]}
            events.append(event | flattened(own))
        return events

    def _metadata_of(self, part: str) -> Sequence[Any]:
        if part == TIMESTAMP:
            return [None if ms is None or ms < 0 else ms for ms in self._metadata.timestamps()]
        if part == HEADERS:
            return [
                {name: text_or_hex(value) for name, value in headers or ()}
                for headers in self._metadata.headers()
            ]
        return [self._key(key) for key in self._metadata.message_keys()]

    def _key(self, key: bytes | None) -> Any:
        if self._avro is not None and key is not None and _is_framed(key):
            [line], unread = self._avro.as_json([key], "key")
            if not unread and not past_limits([line]):
                return msgspec.json.decode(line)
        return text_or_hex(key)


class _LogPosition(msgspec.Struct):
    """A change's `source`. Each database has some of these."""

    ts_ms: int | None = None
    lsn: int | str | None = None
    scn: str | None = None
    change_lsn: str | None = None
    file: str | None = None
    pos: int | None = None
    row: int | None = None
    ord: int | None = None

    def sequence(self) -> int | None:
        if self.file and self.pos is not None:  # MySQL's mysql-bin.000003.
            file = int(self.file.rpartition(".")[2])
            return file << 44 | self.pos << 12 | min(self.row or 0, 2**12 - 1)
        if self.change_lsn:  # SQL Server's 00000027:00000758:0005.
            file, block, slot = (int(part, 16) for part in self.change_lsn.split(":")[-3:])
            return file << 44 | block << 16 | slot
        number = self.lsn or self.scn or self.ord
        return None if number is None else int(number)


class _Change(msgspec.Struct):
    op: str = ""
    before: msgspec.Raw = msgspec.Raw(b"{}")
    after: msgspec.Raw = msgspec.Raw(b"{}")
    source: _LogPosition | None = None
    ts_ms: int | None = None
    payload: "_Change | None" = None


_NO_POSITION, _read_change = _LogPosition(), msgspec.json.Decoder(_Change).decode
_ROW_OPERATIONS = ("c", "r", "u", "d")


def decode_changes(records: Records, fields: Sequence[str], options: ParseOptions) -> Decoded:
    """The fields of each change's row: as it is after the change, or was before a delete."""
    outer = records.decode([field for field in fields if is_metadata(field)])
    unread = {int(row): why for why, mask in outer.rejections[::-1] for row in np.flatnonzero(mask)}
    rows, operations, times, sequence = [], [], [], []
    for at in range(len(records.offsets)):
        try:
            change = _Change() if at in unread else _read_change(records.raw(at))
            change = change.payload or change
            source = change.source or _NO_POSITION
            place = source.sequence() or change.ts_ms or 0
        except (*BAD_JSON, ValueError):
            change, source, place = _Change(), _NO_POSITION, 0
        row = bytes(change.before if change.op == "d" else change.after)
        if change.op not in _ROW_OPERATIONS:
            unread.setdefault(at, "not a Debezium change to one row")
        elif row.startswith(b'"'):  # MongoDB's documents are held as text.
            row = msgspec.json.decode(row).encode()
        rows.append(row.translate(None, b"\r\n"))
        operations.append(change.op)
        times.append(source.ts_ms or change.ts_ms)
        sequence.append(place % 2**63)
    inside = [field for field in fields if field not in (*outer.columns, CHANGE_TIME)]
    decoded = pick_fields(rows, unread, inside, options.decimal)
    changed = pl.Series(times, dtype=pl.Int64, strict=False).cast(pl.Datetime("ms", "UTC"))
    return decoded._replace(
        columns={**decoded.columns, **outer.columns, CHANGE_TIME: changed},
        changes=RowChanges(
            pl.Series(operations, dtype=pl.String), pl.Series(sequence, dtype=pl.Int64)
        ),
        tombstones=outer.tombstones,
    )


def _is_framed(value: bytes) -> bool:
    """Avro in the Confluent wire format: a zero byte, a schema's id in four, and the datum."""
    return value[:1] == b"\0" and _HEADER_BYTES <= len(value) <= limits.RECORD_BYTES


def _lenient(schema: Any) -> Any:
    """Without the defaults, which reading doesn't use, and with `_LENIENT` as each logical type."""
    if isinstance(schema, list):
        return [_lenient(branch) for branch in schema]
    if isinstance(schema, str):
        return _lenient({"type": schema}) if schema == "float" else schema
    inner = {key: _lenient(schema[key]) for key in ("items", "values") if key in schema}
    if "fields" in schema:
        inner["fields"] = [
            {"name": field["name"], "type": _lenient(field["type"])} for field in schema["fields"]
        ]
    if "logicalType" in schema or schema["type"] == "float":
        inner |= {"logicalType": _LENIENT, "meant": schema.get("logicalType")}
    return schema | inner
