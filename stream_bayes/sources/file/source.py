"""A path or glob as a source: a partition for each file, read to its end or followed."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import msgspec
import polars as pl
from msgspec.structs import replace

from stream_bayes.errors import InputError, UnavailableError
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.paths import BAD_JSON, candidate_names, value_at
from stream_bayes.events.records import Decoded, Records, Size
from stream_bayes.events.values import merged
from stream_bayes.sources.file.chunks import CHUNK_BYTES, MOST_RECORDS
from stream_bayes.sources.file.cursors import (
    Cursor,
    Cursors,
    FileChangedError,
    FileIdentity,
    file_named,
)
from stream_bayes.sources.file.listing import File, FileStat, Pattern, files_at, read_order
from stream_bayes.sources.file.matching import (
    FileMatcher,
    Partition,
    is_quiescent,
    marks_of,
    overlap_gap,
)
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import Batch, Gap, GapError, OffsetRanges, Source

log = logging.getLogger(__name__)

_LIST_SECONDS = 0.1
_LISTING_CPU_FRACTION = 0.005
_PAUSE_SECONDS = 0.01  # Before a file that changed while it was read is tried again.
_MOST_BATCHES = 50
_ROTATION_SECONDS = 2.0
"""How long a followed file may be missing before that is an outage."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class _ReadTask:
    """A partition that has a file, and the progress of reading it."""

    partition: Partition
    file: File
    left: int
    unlinked: Cursor | None = None
    """Keeps open a file that was deleted or moved away, since its writer may not be done."""
    drained: tuple[FileStat, bool] | None = None
    """The file's stat when it was last read to its end, and whether its end was taken as final."""

    def needs_identifying(self, now: File) -> bool:
        """Whether the file has shrunk, or has changed before any of it was counted."""
        old, new = self.file.stat, now.stat
        return new.size < old.size or (new != old and not self.partition.max_offset)


class FileSource(Source):
    switch_seconds = 0.75

    def __init__(self, settings: SourceSettings, context: SourceContext) -> None:
        self._settings, self._follow = settings, context.follow
        self._pattern = Pattern(settings.url)
        self._cursors = Cursors(settings, context.fields)
        self._partitions: list[Partition] = []
        self._is_rewound = True
        self._tasks: list[_ReadTask] = []
        self._marks: set[int | str] = set()
        """Of the counted files, for as long as new ones are being read."""
        self._places: set[tuple[str, tuple[int, int]]] | None = None
        """Which file was at which path when they were identified; None to identify them again."""
        self._unidentified: set[File] = set()
        """Files that can only be identified once they hold more."""
        self._next_listing = 0.0
        self._has_listed = self._is_missing = False
        self._found_at = -math.inf

    def poll(self, offset_ranges: OffsetRanges, timeout: float) -> Sequence[Batch]:
        deadline = time.monotonic() + timeout
        if self._is_rewound:
            self._partitions, self._is_rewound = self._stored(offset_ranges), False
        while True:
            batches: list[Batch] = []
            try:
                if time.monotonic() >= self._next_listing:
                    self._list_files()
                self._read(batches)
            except FileChangedError:
                self._places, self._next_listing = None, 0.0
            is_overdue = time.monotonic() > self._found_at + _ROTATION_SECONDS
            if self._is_missing and is_overdue and not batches:
                raise UnavailableError(f"{self._pattern.typed} is missing.")
            if batches or (self.caught_up and not self._follow) or time.monotonic() >= deadline:
                return batches
            time.sleep(max(min(self._next_listing, deadline) - time.monotonic(), _PAUSE_SECONDS))

    def rewind(self) -> None:
        self._is_rewound, self._places, self._next_listing, self.caught_up = True, None, 0.0, False

    def backlog(self) -> Mapping[str, int]:
        # Offsets are of the unzipped text, so all that is known is that the end lies further on.
        return {
            task.partition.identity.partition: task.partition.min_offset + 1
            for task in self._tasks
            if task.left and (task.drained is None or task.drained[0] != task.file.stat)
        }

    def gaps(self, offset_ranges: OffsetRanges) -> list[Gap]:
        self._partitions = self._stored(offset_ranges)
        gaps = self._match(self._pattern.files(), follow=False).gaps
        self.rewind()
        return [*gaps, *filter(None, (self._overlap(new, final=True) for new in self._partitions))]

    def close(self) -> None:
        self._cursors.keep_only([])

    def _stored(self, offset_ranges: OffsetRanges) -> list[Partition]:
        seen = {partition.identity.partition: partition for partition in self._partitions}
        partitions = []
        for name, stored in offset_ranges().items():
            if name.startswith("file:"):
                identity = msgspec.json.decode(stored.source_id, type=FileIdentity)
                partitions.append(partition := Partition(identity, stored.min, stored.max))
                # A model that is left out for now may come back, and its counts rest on these.
                self._cursors.fields.update(identity.content.columns)
                if before := seen.get(name):  # What was seen to happen outlasts a rewind.
                    partition.followed, partition.replaced = before.followed, before.replaced
        return [one for one in partitions if one.identity.sheet == self._settings.sheet]

    def _match(self, listed: list[File], *, follow: bool) -> FileMatcher:
        found = FileMatcher(self._partitions, self._pattern, self._cursors, self._settings, follow)
        found.run(listed)
        self._partitions, self._marks = found.partitions, set()
        return found

    def _list_files(self) -> None:
        """List the files. Unless they have only grown, match them to partitions again."""
        began = time.thread_time()
        listed = self._pattern.files()
        # A glob's folder may well be empty for a while.
        self._is_missing = self._follow and not (listed or self._pattern.may_match_later())
        self._found_at = self._found_at if self._is_missing else time.monotonic()
        files = {file.path: file for file in listed}
        rotated = [task.file.path for task in self._tasks if task.file.path not in files]
        files |= {file.path: file for file in files_at(rotated)}
        places = {(file.path, file.key) for file in files.values()}
        in_doubt = any(
            task.needs_identifying(files.get(task.file.path, task.file)) for task in self._tasks
        )
        pause = max(_LIST_SECONDS, (time.thread_time() - began) / _LISTING_CPU_FRACTION)
        if places != self._places or in_doubt or not self._unidentified.issubset(listed):
            is_sure = self._identify(listed)
            self._places = places if is_sure else None
            pause = pause if is_sure else max(pause, 5 * _LIST_SECONDS)
        else:
            for task in self._tasks:
                now = task.unlinked.now() if task.unlinked else files.get(task.file.path, task.file)
                task.left += max(now.stat.size - task.file.stat.size, 0)
                task.file = now
        self._next_listing = time.monotonic() + pause if self._follow else float("inf")

    def _identify(self, listed: list[File]) -> bool:
        """Whether every file could be identified."""
        found = self._match(listed, follow=self._follow)
        if found.gaps:
            raise GapError(found.gaps[0].description)
        earlier = {task.partition.identity.partition: task.file for task in self._tasks}
        taken = {partition.file.key for partition in self._partitions if partition.file}
        self._unidentified = {file for file in listed if file.key not in taken}
        self._tasks = []
        for partition in self._partitions:
            if partition.file:
                self._add_task(partition, partition.file)
            elif (file := earlier.get(partition.identity.partition)) and file.key not in taken:
                self._add_unlinked(partition, file)
        self._tasks.sort(
            key=lambda task: read_order(task.file._replace(path=task.partition.identity.origin))
        )
        self._cursors.keep_only({task.file.key for task in self._tasks})
        if not (self._tasks or listed or self._has_listed):
            self._check_may_wait()
        self._has_listed = True
        return not found.waiting

    def _add_task(self, partition: Partition, file: File) -> None:
        task, identity = _ReadTask(partition, file, file.stat.size), partition.identity
        is_unchanged = identity.stat == file.stat and not partition.moved
        if identity.ended and is_unchanged and partition.min_offset == partition.max_offset:
            task.left, task.drained = 0, (file.stat, True)
        self._tasks.append(task)
        partition.followed = self._follow

    def _add_unlinked(self, partition: Partition, file: File) -> None:
        for cursor in self._cursors.of(file):
            if cursor.reader.position == max(partition.min_offset, 0) and cursor.is_intact():
                self._tasks.append(_ReadTask(partition, cursor.now(), 0, unlinked=cursor))
                return

    def _check_may_wait(self) -> None:
        was_there = any(map(self._is_own, self._partitions))
        if not (self._follow and (was_there or self._pattern.may_match_later())):
            raise self._pattern.nothing_found()
        if not self._is_missing:
            log.warning("%s: waiting for a file.", self._pattern.typed)

    def _read(self, batches: list[Batch]) -> None:
        """Add the next batches. They stay added if a later file turns out to have changed."""
        size = records = 0
        for task in list(self._tasks):
            final = self._is_final(task)
            if task.drained in ((task.file.stat, True), (task.file.stat, final)):
                if task.unlinked and final:
                    self._tasks.remove(task)
                    task.unlinked.close()
                continue
            left = task.left
            try:
                with file_named(task.file.path):
                    batch = self._next_batch(task, final)
            except (InputError, GapError):
                if not batches:
                    raise
                break  # What came before it counts; the next poll meets it again.
            size += max(left - task.left, 0)
            if batch:
                batches.append(batch)
                records += batch.records.size().records
            is_full = size >= CHUNK_BYTES or records >= MOST_RECORDS
            if (batch and not task.drained) or is_full or len(batches) >= _MOST_BATCHES:
                break
        else:
            self._reach_end()
        self.lag = sum(task.left for task in self._tasks)
        self.progress = 1 - min(self.lag / max(sum(t.file.stat.size for t in self._tasks), 1), 1)

    def _is_final(self, task: _ReadTask) -> bool:
        """Whether a last line without a newline is whole."""
        is_retired = task.unlinked or task.file.path != task.partition.identity.origin
        return not self._follow or bool(is_retired and is_quiescent(task.file))

    def _next_batch(self, task: _ReadTask, final: bool) -> Batch | None:
        partition = task.partition
        if gap := self._overlap(partition, final=final):
            raise GapError(gap.description)
        start = max(partition.min_offset, 0)
        cursor = self._cursor_of(task, start)
        stop = partition.max_offset if start < partition.max_offset else None
        task.drained = None
        try:
            found = cursor.read(final, stop)
        except InputError as error:
            if final or not cursor.reader.table:
                raise
            # A table can't be read at all until its writer is done.
            if is_quiescent(task.file):
                log.warning("%s is passed over until it changes: %s", task.file.path, error)
                task.drained = task.file.stat, final
            return None
        reader, task.file = cursor.reader, cursor.file._replace(path=task.file.path)
        task.left = 0 if final and not found else reader.left(task.file.stat.size, cursor.taken)
        if not found or reader.ended:
            task.drained = task.file.stat, final or reader.ended
            if (reader.table or not self._follow) and not task.unlinked:
                cursor.close()
        if found:
            records = _with_folder_fields(found.records(), task.file.path, self._settings.decimal)
            return self._batch(task, cursor, records)
        if partition.moved and partition.min_offset == partition.max_offset:
            return self._batch(task, cursor, JsonRecords([], [], self._settings))
        return None

    def _overlap(self, new: Partition, *, final: bool) -> Gap | None:
        """Checked before a file's first event, unless `skip-gap` has put it at its start."""
        if self._settings.id or not new.file or new.identity.content.first or new.min_offset == 0:
            return None
        self._marks = self._marks or marks_of(self._partitions)
        if not self._marks:
            return None
        # Under folders that give them other fields, the same rows are other events.
        fields = _folder_fields(new.file.path)
        own = (
            other.identity
            for other in self._partitions
            if self._is_own(other) and _folder_fields(other.identity.path) == fields
        )
        try:
            return overlap_gap(new.identity, new.file, own, self._marks, self._cursors, final)
        except InputError:
            return None  # Reading it meets the same error, after the events before that.

    def _batch(self, task: _ReadTask, cursor: Cursor, records: Records) -> Batch:
        partition, end = task.partition, cursor.reader.position
        start, stat, ended = partition.min_offset, task.file.stat, cursor.reader.ended
        identity = replace(partition.identity, stat=stat, content=cursor.content, ended=ended)
        batch = Batch(identity.partition, start, end, records, identity.encode(), task.left)
        partition.min_offset = end
        if end >= partition.max_offset:
            partition.max_offset, partition.identity, partition.moved = end, identity, False
        if self._marks:
            self._marks |= marks_of([partition])
        return batch

    def _cursor_of(self, task: _ReadTask, position: int) -> Cursor:
        cursor = self._cursors.at(task.file, position)
        known = task.partition
        differs = position == known.max_offset and not cursor.has_read(known.identity.content)
        if differs or cursor.reader.position != position:
            cursor.close()
            known.stat_untrusted = True
            raise FileChangedError
        return cursor

    def _is_own(self, partition: Partition) -> bool:
        return bool(partition.file) or self._pattern.covers(partition.identity.origin)

    def _reach_end(self) -> None:
        self.caught_up, self._marks = True, set()
        if self._follow:
            return
        covered = list(filter(self._is_own, self._partitions))
        if not any(partition.max_offset for partition in covered):
            raise InputError(f"{self._pattern.typed}: it is empty.")
        if not any(partition.identity.content.first for partition in covered):
            log.warning("%s holds no events.", self._pattern.typed)


class _HiveRecords:
    """Hive partitioning: a folder called `event=purchase` gives its files' events that field.

    An event's own value comes before its folder's.
    """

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


def _folder_fields(path: str) -> dict[str, str]:
    """Of two folders with one key, the inner one counts."""
    if "=" not in path:
        return {}
    folders = PurePath(path.encode(errors="replace").decode()).parent.parts
    pairs = (folder.partition("=") for folder in folders)
    fields = {unquote(key): unquote(value) for key, _, value in pairs if key and value}
    return {key: value for key, value in fields.items() if value != _HIVE_NULL}


def _with_folder_fields(records: Records, path: str, decimal: str | None) -> Records:
    columns = records.frame.columns if isinstance(records, FrameRecords) else []
    fields = {k: v for k, v in _folder_fields(path).items() if not candidate_names(k, columns)}
    return _HiveRecords(records, fields, decimal) if fields else records
