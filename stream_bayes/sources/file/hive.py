"""Hive partitioning: a folder called `event=purchase` gives its files' events that field."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import msgspec
import polars as pl

from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import BAD_JSON, candidate_names, value_at
from stream_bayes.events.records import Decoded, Records, Size
from stream_bayes.events.values import merged

_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_fields(path: str) -> dict[str, str]:
    """Of two folders with one key, the inner one counts."""
    if "=" not in path:
        return {}
    folders = PurePath(path.encode(errors="replace").decode()).parent.parts
    pairs = (folder.partition("=") for folder in folders)
    fields = {unquote(key): unquote(value) for key, _, value in pairs if key and value}
    return {key: value for key, value in fields.items() if value != _NULL}


def with_folder_fields(records: Records, path: str, options: ParseOptions) -> Records:
    columns = records.frame.columns if isinstance(records, FrameRecords) else []
    fields = {k: v for k, v in folder_fields(path).items() if not candidate_names(k, columns)}
    return _HiveRecords(records, fields, options.decimal) if fields else records


class _HiveRecords:
    """An event's own value comes before its folder's."""

    def __init__(self, records: Records, fields: Mapping[str, str], decimal: str | None) -> None:
        self._records, self._fields, self._decimal = records, fields, decimal
        self.offsets = records.offsets

    def size(self) -> Size:
        return self._records.size()

    def decode(self, fields: Sequence[str]) -> Decoded:
        decoded, height = self._records.decode(fields), len(self.offsets)
        for field, own in decoded.columns.items():
            if own.has_nulls() and (value := value_at(self._fields, field)) is not None:
                folder = pl.repeat(str(value), height, eager=True)
                decoded.columns[field] = merged([own, folder], height, self._decimal)
        return decoded

    def raw(self, index: int) -> bytes:
        """With the folder's fields, since a mended event is sent from elsewhere."""
        raw = self._records.raw(index)
        try:
            event = msgspec.json.decode(raw)
        except BAD_JSON:
            return raw
        return msgspec.json.encode(self._filled(event)) if isinstance(event, dict) else raw

    def sample(self, most: int) -> list[dict[str, Any]]:
        return [self._filled(event) for event in self._records.sample(most)]

    def _filled(self, event: dict[str, Any]) -> dict[str, Any]:
        return event | {k: v for k, v in self._fields.items() if value_at(event, k) is None}
