"""Standard input or a named pipe as a source. It can't be read twice, so each run's is new."""

import os
import select
import stat
import sys
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stream_bayes.errors import InputError, SourceError
from stream_bayes.sources.file.cursors import file_named
from stream_bayes.sources.file.readers import Reader
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import BEGINNING, Batch, OffsetRange, OffsetRanges, Source

# A pipe holds 64 KB, so a fast writer is given this long to fill a batch worth a commit.
_LINGER_SECONDS, _PIPE_BYTES = 0.1, 2**16
_UNREAD = OffsetRange(BEGINNING, BEGINNING, "")


def is_pipe(url: str) -> bool:
    """A path may name a pipe too, as the shell's <(command) does."""
    try:
        return url in ("-", "/dev/stdin") or stat.S_ISFIFO(Path(url).stat().st_mode)
    except (OSError, ValueError):
        return False


class StdinSource(Source):
    def __init__(self, settings: SourceSettings, context: SourceContext) -> None:
        self._url, self._opened = settings.url, ExitStack()
        self._name = "stdin" if settings.url == "-" else settings.url
        self._partition = _new_partition()
        self._reader = Reader(self._bytes, self._name, settings, context.fields)
        self._closed = self._is_idle = self._rewound = False
        self._wait_until = 0.0
        self._offset = BEGINNING
        self._pending: Batch | None = None
        """Kept until it is committed, to be polled again after a rewind."""

    def poll(self, offset_ranges: OffsetRanges, timeout: float) -> Sequence[Batch]:
        if self._rewound:
            self._resume(offset_ranges().get(self._partition, _UNREAD))
            self._rewound = False
        if self._pending:
            return [self._pending]
        with file_named(self._name):
            self._is_readable(timeout if self._is_idle else 0)
            self._wait_until = time.monotonic() + _LINGER_SECONDS
            found = self._reader.read(final=False)
            if not found and self._closed:
                found = self._reader.read(final=True)
            self._is_idle = not found
            if found:
                start, self._offset = self._offset, self._reader.position
                self._pending = Batch(self._partition, start, self._offset, found.records())
                return [self._pending]
            if self._closed and not self._reader.position:
                raise InputError("it is empty.")
        self.caught_up = self.exhausted = self._closed
        return []

    def rewind(self) -> None:
        """The batch that wasn't committed comes again."""
        self._rewound = True

    def committed(self, batches: Sequence[Batch]) -> None:
        if batches:
            self._pending = None

    def close(self) -> None:
        self._reader.close()
        self._opened.close()

    def _resume(self, stored: OffsetRange) -> None:
        if self._pending and stored.max >= self._pending.end:
            self._pending = None
        if stored.min != (self._pending.start if self._pending else self._offset):
            # A model was reset. What went before can't be read again, so all start a new partition.
            self._partition = _new_partition()
            if self._pending:
                self._pending = replace(self._pending, partition=self._partition, start=BEGINNING)
            else:
                self._offset = BEGINNING

    @cached_property
    def _descriptor(self) -> int:
        if self._url != "-":
            # Without this flag, opening waits for a writer, and ignores any request to stop.
            descriptor = os.open(self._url, os.O_RDONLY | os.O_NONBLOCK)
            self._opened.callback(os.close, descriptor)
            return descriptor
        if sys.stdin is None:
            raise SourceError("stdin is closed. Pipe events in, or name a file.")
        return sys.stdin.fileno()

    def _is_readable(self, timeout: float) -> bool:
        return self._closed or bool(select.select([self._descriptor], [], [], timeout)[0])

    def _bytes(self, most: int) -> bytes:
        if self._closed or not self._is_readable(max(self._wait_until - time.monotonic(), 0)):
            return b""
        data = os.read(self._descriptor, min(most, _PIPE_BYTES))
        self._closed = not data
        return data


def _new_partition() -> str:
    return f"stdin:{uuid.uuid4().hex[:12]}"
