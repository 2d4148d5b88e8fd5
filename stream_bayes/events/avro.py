"""Avro in the Confluent wire format: a zero byte, a schema's id in four bytes, and the datum."""

from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any

import numpy as np

from stream_bayes import limits
from stream_bayes.events.dicts import as_json

_HEADER_BYTES = 5
# Our own logical type, so that fastavro stays as it is for the rest of the program.
_LENIENT = "stream-bayes"


def is_framed(value: bytes) -> bool:
    return value[:1] == b"\0" and _HEADER_BYTES <= len(value) <= limits.RECORD_BYTES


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


def _lenient(schema: Any) -> Any:
    """Without the defaults, which reading doesn't use, and with `_LENIENT` as each logical type."""
    if isinstance(schema, list):
        return [_lenient(one) for one in schema]
    if isinstance(schema, str):
        return _lenient({"type": schema}) if schema == "float" else schema
    inner = {key: _lenient(schema[key]) for key in ("items", "values") if key in schema}
    if "fields" in schema:
        inner["fields"] = [
            {"name": one["name"], "type": _lenient(one["type"])} for one in schema["fields"]
        ]
    if "logicalType" in schema or schema["type"] == "float":
        inner |= {"logicalType": _LENIENT, "meant": schema.get("logicalType")}
    return schema | inner


class AvroValues:
    """Turns values into JSON, each by the schema that it was written with."""

    def __init__(self, schema_of: Callable[[int, str], Any]) -> None:
        """`schema_of` gives the `parsed_schema` of a "key" or "value" by its id, or else None."""
        self._schema_of = schema_of

    def as_json(
        self, values: Sequence[bytes], part: str = "value"
    ) -> tuple[list[bytes], dict[int, str]]:
        """The values, and by row why some stay as they were. One that isn't Avro passes through."""
        from fastavro import schemaless_reader

        lines, unread = list(values), {}
        for row, value in enumerate(values):
            if not is_framed(value):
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
