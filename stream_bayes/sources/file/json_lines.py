"""JSON Lines: an event on each line."""

from functools import partial

import msgspec

from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import Lines
from stream_bayes.sources.file.chunks import Chunk, first_lines, line_spans


class JsonLines:
    def __init__(self, options: ParseOptions) -> None:
        self._options = options

    def split(self, text: bytes, final: bool, most: int) -> Chunk:
        text, breaks = first_lines(text, final, most)
        lines = Lines(text, *line_spans(text, breaks))
        records = partial(JsonRecords, lines, options=self._options)
        return Chunk(text, lines.starts, lines.ends, records)

    def is_record(self, line: bytes) -> bool:
        return is_json(line)

    def check_end(self) -> None:
        """Lines may end anywhere."""


def is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
