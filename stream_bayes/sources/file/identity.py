"""Which file on disk is which partition in the store.

A file goes on a partition only if it starts with every byte that was counted of it. That alone
is not enough, since two files may start alike: its path, inode or time must agree as well.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count
from pathlib import PurePath

from msgspec.structs import replace

from stream_bayes.errors import InputError
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.cursors import Cursors, file_named
from stream_bayes.sources.file.listing import (
    File,
    Pattern,
    files_beside,
    reading_order,
    unrotated,
)
from stream_bayes.sources.file.marks import Mark
from stream_bayes.sources.file.overlap import Search, gap_of
from stream_bayes.sources.file.partitions import Claim, Partition, Sighting, claim_of, family
from stream_bayes.sources.source import BEGINNING, Gap

log = logging.getLogger(__name__)

SETTLE_SECONDS = 2.0
"""How long a file must be left alone before it is taken for finished."""


def is_settled(file: File) -> bool:
    return abs(time.time() - file.stamp.modified / 1e9) >= SETTLE_SECONDS


class Identification:
    """One attempt to give each file its partition. It sets `file` on those that have one."""

    def __init__(
        self,
        known: Iterable[Partition],
        pattern: Pattern,
        cursors: Cursors,
        reading: ParseOptions,
        follow: bool,
    ) -> None:
        self.partitions = [
            partition
            for partition in known
            if partition.resume != BEGINNING or partition.max_offset
        ]
        self.gaps: list[Gap] = []
        self.waiting = False
        """Whether some file can't be told yet, because it is still being written."""
        self._pattern, self._cursors, self._follow = pattern, cursors, follow
        self._sheet, self._has_ids = reading.sheet, reading.id is not None
        self._taken: set[tuple[int, int]] = set()
        self._names = {partition.mark.partition for partition in self.partitions}
        self._latest: dict[str, Partition] = {}
        self._turns: dict[str, int] = defaultdict(int)
        for partition in sorted(self.partitions, key=lambda one: one.mark.stamp.modified):
            partition.file = None
            self._latest[partition.mark.path] = partition
        for partition in sorted(self.partitions, key=lambda one: one.mark.turn):
            self._turns[partition.mark.home] = partition.mark.turn
            self._latest[partition.mark.home] = partition

    def run(self, files: Collection[File]) -> None:
        for file in files:
            before = self._sitting_at(file.path)
            if before and before.mark.stamp.inode == file.stamp.inode:
                self._try(before, file)
        lost = [one for one in self.partitions if one.file is None]
        homes = {one.mark.home for one in lost if self._pattern.covers(one.mark.home)}
        folders = {str(PurePath(home).parent): home for home in homes}
        beside = [file for home in folders.values() for file in files_beside(home)]
        self._claim(lost, files, beside)
        rotated: dict[str, list[File]] = defaultdict(list)
        for file in sorted(self._free(beside), key=reading_order):
            rotated[unrotated(file.path)].append(file)
        held_back = {home for home in homes if not self._take_up_unseen(home, rotated[home])}
        for file in sorted(self._free(files), key=reading_order):
            if file.path not in held_back and self._is_new(file):
                self._begin(file, file.path)

    def _sitting_at(self, path: str) -> Partition | None:
        """The partition whose file should be at this path, as far as is known."""
        latest = self._latest.get(path)
        return (
            latest if latest and latest.mark.path == path and not latest.sighting.replaced else None
        )

    def _claim(self, lost: list[Partition], files: Collection[File], beside: list[File]) -> None:
        listed = {file.key for file in files}
        leads: dict[object, list[Partition]] = defaultdict(list)
        for partition in lost:
            mark = partition.mark
            for lead in {mark.stamp.inode, family(mark.home), family(mark.path)}:
                leads[lead].append(partition)
        claims = [
            (claim, file, partition)
            for file in self._free([*files, *beside])
            for lead in (file.stamp.inode, family(file.path))
            for partition in leads.get(lead, [])
            if file.key in listed or self._pattern.covers(partition.mark.home)
            if (
                claim := claim_of(
                    partition, file, self._pattern, self._sitting_at(file.path) is partition
                )
            )
        ]
        for _, file, partition in sorted(claims, key=_strength):
            if partition.file is None and file.key not in self._taken:
                self._try(partition, file)

    def _try(self, partition: Partition, file: File) -> None:
        if self._holds(partition, file):
            partition.file = file
            self._taken.add(file.key)
            if file.path != (mark := partition.mark).path:
                home = mark.home if self._pattern.covers(mark.home) else file.path
                partition.mark, partition.moved = replace(mark, home=home, path=file.path), True
                self._turns[home] = max(self._turns[home], mark.turn)

    def _holds(self, partition: Partition, file: File) -> bool:
        if file.stamp == partition.mark.stamp and not partition.doubted:
            return True
        with file_named(file.path):
            try:
                cursor = self._cursors.at(file, partition.max_offset)
            except InputError:
                return False
        reached = cursor.reader.position, cursor.content.checksum
        if not (holds := reached == (partition.max_offset, partition.mark.content.checksum)):
            self._cursors.close(cursor)
        return holds

    def _take_up_unseen(self, home: str, rotated: list[File]) -> bool:
        """Begin the files that came and went at a path since it was read. False: wait for one."""
        before = self._latest[home]
        if before.file and before.file.path == home:
            return True
        since = (before.file or before.mark).stamp.modified
        for file in rotated:
            if file.stamp.modified < since or self._pattern.covers(file.path):
                continue
            if self._must_wait_for(file):
                return False
            if not self._holds(before, file):
                self._begin(file, home)
        return True

    def _is_new(self, file: File) -> bool:
        """Whether it is safe to count all of a file that goes on no partition."""
        before = self._sitting_at(file.path)
        if before and before.file is None:
            before.sighting.replaced = self._replaces(before, file)
            return before.sighting.replaced
        # Rotation may copy or compress a file that is counted, and then remove the original.
        is_rotated = file.path != unrotated(file.path) in self._turns
        return not (is_rotated and self._must_wait_for(file))

    def _must_wait_for(self, file: File) -> bool:
        is_busy = self._follow and not is_settled(file)
        self.waiting |= is_busy
        return is_busy

    def _replaces(self, before: Partition, file: File) -> bool:
        """Whether a file holds other events than the one whose place it took, which is gone."""
        content = before.mark.content
        # Ids drop the repeats, but format 1, whose marks have no cells, let ids expire.
        if self._has_ids and (content.first_cells or not content.first):
            return file.stamp.size > 0
        truncated = before.sighting.followed and file.stamp.size < before.mark.stamp.size
        # Records that repeat say nothing by turning up again; a truncation seen to happen does.
        if content.is_telling or not truncated:
            with file_named(file.path):
                try:
                    search = Search(file, self._cursors, final=not self._follow)
                    overlaps = search.suggests(before.mark)
                except InputError:
                    if self._must_wait_for(file):
                        return False
                    raise
            if overlaps and not self._must_wait_for(file):
                what = "has changed where it was already counted, and still holds counted events"
                self.gaps.append(gap_of(before.mark, file, what))
            if overlaps or not search.digests:
                return False
        log.warning("%s was truncated or replaced; what it holds now is counted as new.", file.path)
        return True

    def _begin(self, file: File, home: str) -> None:
        self._turns[home] += 1
        mark = Mark(
            self._unused_name(home), home, self._turns[home], self._sheet, file.path, file.stamp
        )
        self.partitions.append(Partition(mark, Sighting(), file=file))
        self._names.add(mark.partition)
        self._taken.add(file.key)

    def _unused_name(self, home: str) -> str:
        name = f"file:{home}[{self._sheet}]" if self._sheet else f"file:{home}"
        names = (name if turn == 1 else f"{name}#{turn}" for turn in count(self._turns[home]))
        return next(name for name in names if name not in self._names)

    def _free(self, files: Iterable[File]) -> list[File]:
        free: dict[tuple[int, int], File] = {}
        for file in files:
            if file.key not in self._taken:
                free.setdefault(file.key, file)
        return list(free.values())


def _strength(claim: tuple[Claim, File, Partition]) -> tuple[int, bool, int]:
    reason, file, partition = claim
    return reason, file.stamp.inode != partition.mark.stamp.inode, -partition.max_offset
