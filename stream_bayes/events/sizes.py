"""The JSON records that are too long or too deeply nested to decode."""

from collections.abc import Sequence

import numpy as np

from stream_bayes import limits

TOO_LONG = f"record is over {limits.RECORD_BYTES // 2**20} MiB"
TOO_DEEP = f"record is nested over {limits.NESTING} levels deep"

# Setting this bit turns "[" into "{", and "]" into "}".
_CURLY = 0x20


def past_limits(lines: Sequence[bytes]) -> dict[int, str]:
    """By row, which limit the record exceeds."""
    # Each level takes two brackets, so most records are too short to be too deep.
    if len(max(lines, key=len, default=b"")) <= 2 * limits.NESTING:
        return {}
    sizes = np.fromiter(map(len, lines), dtype=np.int64, count=len(lines))
    too_long = sizes > limits.RECORD_BYTES
    roomy = np.flatnonzero((sizes > 2 * limits.NESTING) & ~too_long).tolist()
    return dict.fromkeys(np.flatnonzero(too_long).tolist(), TOO_LONG) | {
        row: TOO_DEEP for row in _many_brackets(lines, roomy) if _depth(lines[row]) > limits.NESTING
    }


def _many_brackets(lines: Sequence[bytes], rows: list[int]) -> list[int]:
    chosen = list(map(lines.__getitem__, rows))
    chars = np.frombuffer(b"".join(chosen), dtype=np.uint8)
    openings = np.flatnonzero((chars | _CURLY) == ord("{"))
    counts = np.diff(np.searchsorted(openings, np.cumsum(list(map(len, chosen)))), prepend=0)
    return [rows[index] for index in np.flatnonzero(counts > limits.NESTING)]


def _depth(line: bytes) -> int:
    outside_strings = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    chars = np.frombuffer(b"".join(outside_strings), dtype=np.uint8) | _CURLY
    steps = (chars == ord("{")).astype(np.int32) - (chars == ord("}"))
    return int(steps.cumsum().max(initial=0))
