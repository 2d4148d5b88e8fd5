"""Avro in the Confluent wire format: a zero byte, a schema's id in four bytes, and the datum."""

from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any

from stream_bayes import limits
from stream_bayes.events.dicts import as_json

_HEADER_BYTES = 5


def is_framed(value: bytes) -> bool:
    return value[:1] == b"\0" and _HEADER_BYTES <= len(value) <= limits.RECORD_BYTES


class AvroValues:
    """Turns values into JSON, each by the schema that it was written with."""

    def __init__(self, schema_of: Callable[[int], Any]) -> None:
        """`schema_of` gives the parsed schema with an id, or None if there is no such schema."""
        self._schema_of = schema_of

    def as_json(self, values: Sequence[bytes]) -> tuple[list[bytes], dict[int, str]]:
        """The values, and by row why some stay as they were. One that isn't Avro passes through."""
        from fastavro import schemaless_reader

        lines, unread = list(values), {}
        for row, value in enumerate(values):
            if not is_framed(value):
                continue
            schema = self._schema_of(int.from_bytes(value[1:_HEADER_BYTES]))
            if schema is None:
                unread[row] = "the registry has no Avro schema with this record's id"
                continue
            datum = BytesIO(value[_HEADER_BYTES:])
            try:
                line = as_json(schemaless_reader(datum, schema))
            except Exception:  # fastavro raises whatever the bad bytes happen to cause.
                line = None
            # Bytes left over show that it was written with another schema.
            if line is None or datum.read(1):
                unread[row] = "not valid Avro"
            else:
                lines[row] = line
        return lines, unread
