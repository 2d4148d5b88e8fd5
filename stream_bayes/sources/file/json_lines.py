"""JSON Lines: an event on each line."""

import msgspec

from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.chunks import Chunk, Offsets, line_spans, sliced


class JsonLines:
    def __init__(self, options: ParseOptions) -> None:
        self._options = options

    def split(self, text: bytes, final: bool) -> Chunk:
        text = text if final else text[: text.rfind(b"\n") + 1]
        starts, ends = line_spans(text)

        def records(offsets: Offsets) -> JsonRecords:
            lines = text.split(b"\n")
            if not lines[-1]:
                lines.pop()
            if len(lines) != len(starts):
                lines = sliced(text, starts, ends)
            return JsonRecords(lines, offsets, self._options)

        return Chunk(text, starts, ends, records)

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
