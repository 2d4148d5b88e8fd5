"""A path or glob as a source: a partition for each file, read to its end or followed."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stream_bayes.errors import InputError
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.records import Records
from stream_bayes.sources.file.cursors import Cursor, Cursors, FileChangedError, file_named
from stream_bayes.sources.file.identity import Identification, is_settled
from stream_bayes.sources.file.listing import File, Pattern, files_at, is_pipe, reading_order
from stream_bayes.sources.file.marks import Stamp, decode_mark
from stream_bayes.sources.file.overlap import overlap_gap
from stream_bayes.sources.file.partitions import Partition, Sighting
from stream_bayes.sources.file.pieces import PIECE_BYTES
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import Batch, Gap, GapError, OffsetRanges, Source

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_SHARE_SPENT_LOOKING = 0.005
_MOST_BATCHES = 50


@dataclass
class _Task:
    """A partition that has a file, and how reading it stands."""

    partition: Partition
    file: File
    left: int
    departed: Cursor | None = None
    """Holds on to a file that was deleted or moved out of sight, whose writer may not be done."""
    drained: tuple[Stamp, bool] | None = None
    """The file when it last had no more to give, and whether its end was taken as final."""

    def is_in_doubt(self, now: File) -> bool:
        """Whether the file has shrunk, or has changed while there is nothing to know it by."""
        old, new = self.file.stamp, now.stamp
        return new.size < old.size or (new != old and not self.partition.max_offset)


class FileSource(Source):
    turn_seconds = 0.75

    def __new__(cls, settings: SourceSettings, context: SourceContext) -> Any:
        """A path may name a pipe, as the shell's <(command) does."""
        if is_pipe(settings.url):
            from stream_bayes.sources.stdin import StdinSource  # It imports this package.

            return StdinSource(settings, context)
        return super().__new__(cls)

    def __init__(self, settings: SourceSettings, context: SourceContext) -> None:
        self._settings, self._sheet, self._follow = settings, settings.sheet, context.follow
        self._pattern = Pattern(settings.url)
        self._cursors = Cursors(settings)
        self._partitions: list[Partition] | None = None
        self._tasks: list[_Task] = []
        self._sightings: dict[str, Sighting] = {}
        self._places: set[tuple[str, tuple[int, int]]] | None = None
        """Which file was at which path when they were identified; None to identify them again."""
        self._untold: set[File] = set()
        """Files that can only be told once they hold more."""
        self._next_look = 0.0
        self._has_looked = False

    def poll(self, offset_ranges: OffsetRanges, timeout: float) -> Sequence[Batch]:
        deadline = time.monotonic() + timeout
        if self._partitions is None:
            self._partitions = self._stored(offset_ranges)
        while True:
            batches: list[Batch] = []
            try:
                if time.monotonic() >= self._next_look:
                    self._list_files(self._partitions)
                self._read(batches)
            except FileChangedError:
                self._places, self._next_look = None, 0.0
            if batches or (self.caught_up and not self._follow) or time.monotonic() >= deadline:
                return batches
            time.sleep(max(min(self._next_look, deadline) - time.monotonic(), 0))

    def rewind(self) -> None:
        self._partitions, self._places, self._next_look = None, None, 0.0
        self.caught_up = False

    def backlog(self) -> Mapping[str, int]:
        # Offsets are of the unzipped text, so all that is known is that the end lies further on.
        return {
            task.partition.mark.partition: task.partition.resume + 1
            for task in self._tasks
            if task.left and (task.drained is None or task.drained[0] != task.file.stamp)
        }

    def gaps(self, offset_ranges: OffsetRanges) -> list[Gap]:
        known = self._stored(offset_ranges)
        found = Identification(known, self._pattern, self._cursors, self._settings, follow=False)
        found.run(self._pattern.files())
        overlaps = (self._overlap(one, found.partitions, final=True) for one in found.partitions)
        return [*found.gaps, *filter(None, overlaps)]

    def close(self) -> None:
        self._cursors.keep_only([])

    def _stored(self, offset_ranges: OffsetRanges) -> list[Partition]:
        known = [
            Partition(decode_mark(mark), self._sightings.get(name, Sighting()), resume, max)
            for name, (resume, max, mark, _) in offset_ranges().items()
            if name.startswith("file:")
        ]
        return [partition for partition in known if partition.mark.sheet == self._sheet]

    def _list_files(self, partitions: list[Partition]) -> None:
        """List the files. Unless they have only grown, tell anew which is which."""
        began = time.thread_time()
        listed = self._pattern.files()
        files = {file.path: file for file in listed}
        rotated = [task.file.path for task in self._tasks if task.file.path not in files]
        files |= {file.path: file for file in files_at(rotated)}
        places = {(file.path, file.key) for file in files.values()}
        in_doubt = any(
            task.is_in_doubt(files.get(task.file.path, task.file)) for task in self._tasks
        )
        pause = max(_LOOK_SECONDS, (time.thread_time() - began) / _SHARE_SPENT_LOOKING)
        if places != self._places or in_doubt or not self._untold.issubset(listed):
            is_sure = self._identify(partitions, listed)
            self._places = places if is_sure else None
            pause = pause if is_sure else max(pause, 5 * _LOOK_SECONDS)
        else:
            for task in self._tasks:
                now = task.departed.now() if task.departed else files.get(task.file.path, task.file)
                task.left += max(now.stamp.size - task.file.stamp.size, 0)
                task.file = now
        self._next_look = time.monotonic() + pause if self._follow else float("inf")

    def _identify(self, partitions: list[Partition], listed: list[File]) -> bool:
        """Whether every file could be told."""
        found = Identification(
            partitions, self._pattern, self._cursors, self._settings, self._follow
        )
        found.run(listed)
        if found.gaps:
            raise GapError(found.gaps[0].description)
        partitions[:] = found.partitions
        self._sightings = {one.mark.partition: one.sighting for one in partitions}
        earlier = {task.partition.mark.partition: task.file for task in self._tasks}
        taken = {partition.file.key for partition in partitions if partition.file}
        self._untold = {file for file in listed if file.key not in taken}
        self._tasks = []
        for partition in partitions:
            if partition.file:
                self._add_task(partition, partition.file)
            elif (file := earlier.get(partition.mark.partition)) and file.key not in taken:
                self._add_departed(partition, file)
        self._tasks.sort(
            key=lambda task: reading_order(task.file._replace(path=task.partition.mark.home))
        )
        self._cursors.keep_only({task.file.key for task in self._tasks})
        if not (self._tasks or listed or self._has_looked):
            self._check_may_wait(partitions)
        self._has_looked = True
        return not found.waiting

    def _add_task(self, partition: Partition, file: File) -> None:
        task, mark = _Task(partition, file, file.stamp.size), partition.mark
        is_unchanged = mark.stamp == file.stamp and not partition.moved
        if mark.ended and is_unchanged and partition.resume == partition.max_offset:
            task.left, task.drained = 0, (file.stamp, True)
        self._tasks.append(task)
        partition.sighting.followed = self._follow

    def _add_departed(self, partition: Partition, file: File) -> None:
        for cursor in self._cursors.of(file):
            if cursor.reader.position == max(partition.resume, 0) and cursor.is_intact():
                self._tasks.append(_Task(partition, cursor.now(), 0, departed=cursor))
                return

    def _check_may_wait(self, partitions: list[Partition]) -> None:
        was_there = any(self._pattern.covers(partition.mark.home) for partition in partitions)
        if not (self._follow and (was_there or self._pattern.may_match_later())):
            raise self._pattern.nothing_found()
        log.warning("%s: waiting for a file.", self._pattern.typed)

    def _read(self, batches: list[Batch]) -> None:
        """Add the next batches. They stay added if a later file turns out to have changed."""
        size = 0
        for task in list(self._tasks):
            final = self._is_final(task)
            if task.drained in ((task.file.stamp, True), (task.file.stamp, final)):
                if task.departed and final:
                    self._tasks.remove(task)
                    self._cursors.close(task.departed)
                continue
            left = task.left
            try:
                with file_named(task.file.path):
                    batch = self._next_batch(task, final)
            except (InputError, GapError):
                if not batches:
                    raise
                break  # What came before it counts; the next poll meets it again.
            batches += [batch] if batch else []
            size += max(left - task.left, 0)
            if (batch and not task.drained) or size >= PIECE_BYTES or len(batches) >= _MOST_BATCHES:
                break
        else:
            self._reach_end()
        self.lag = sum(task.left for task in self._tasks)
        self.progress = 1 - min(self.lag / max(sum(t.file.stamp.size for t in self._tasks), 1), 1)

    def _is_final(self, task: _Task) -> bool:
        """Whether a last line without a newline is whole."""
        is_retired = task.departed or task.file.path != task.partition.mark.home
        return not self._follow or bool(is_retired and is_settled(task.file))

    def _next_batch(self, task: _Task, final: bool) -> Batch | None:
        partition = task.partition
        if gap := self._overlap(partition, self._partitions or [], final=final):
            raise GapError(gap.description)
        start = max(partition.resume, 0)
        cursor = self._cursor_of(task, start)
        stop = partition.max_offset if start < partition.max_offset else None
        task.drained = None
        try:
            with self._cursors.closed_on_error(cursor):
                found = cursor.read(final, stop)
        except InputError as error:
            if final or not cursor.reader.is_table:
                raise
            # A table can't be read at all until its writer is done.
            if is_settled(task.file):
                log.warning("%s is passed over until it changes: %s", task.file.path, error)
                task.drained = task.file.stamp, final
            return None
        reader, task.file = cursor.reader, cursor.file._replace(path=task.file.path)
        task.left = 0 if final and not found else reader.left(task.file.stamp.size)
        if not found or reader.ended:
            task.drained = task.file.stamp, final or reader.ended
            if (reader.is_table or not self._follow) and not task.departed:
                self._cursors.close(cursor)
        if found:
            return self._batch(task, cursor, found[0].records(found[1]))
        if partition.moved and partition.resume == partition.max_offset:
            return self._batch(task, cursor, JsonRecords([], [], self._settings))
        return None

    def _overlap(self, new: Partition, known: list[Partition], *, final: bool) -> Gap | None:
        """Checked before a file's first event, unless `skip-gap` has put it at its start."""
        if self._settings.id or not new.file or new.mark.content.first or new.resume == 0:
            return None
        own = (one.mark for one in known if one.file or self._pattern.covers(one.mark.home))
        try:
            return overlap_gap(new.mark, new.file, own, self._cursors, final=final)
        except InputError:
            return None  # Reading it meets the same error, after the events before that.

    def _batch(self, task: _Task, cursor: Cursor, records: Records) -> Batch:
        partition, end = task.partition, cursor.reader.position
        mark = replace(
            partition.mark, stamp=task.file.stamp, content=cursor.content, ended=cursor.reader.ended
        )
        batch = Batch(mark.partition, partition.resume, end, records, mark.encode(), task.left)
        partition.resume = end
        if end >= partition.max_offset:
            partition.max_offset, partition.mark, partition.moved = end, mark, False
        return batch

    def _cursor_of(self, task: _Task, position: int) -> Cursor:
        cursor = self._cursors.at(task.file, position)
        known = task.partition
        differs = (
            position == known.max_offset and cursor.content.checksum != known.mark.content.checksum
        )
        if differs or cursor.reader.position != position:
            self._cursors.close(cursor)
            known.doubted = True
            raise FileChangedError
        return cursor

    def _reach_end(self) -> None:
        self.caught_up = True
        covered = [
            one for one in self._partitions or [] if one.file or self._pattern.covers(one.mark.home)
        ]
        if not (self._follow or any(one.max_offset for one in covered)):
            raise InputError(f"{self._pattern.typed}: it is empty.")
        if not (self._follow or any(one.mark.content.first for one in covered)):
            log.warning("%s holds no events.", self._pattern.typed)
