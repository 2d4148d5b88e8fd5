"""Which file on disk is which partition in the store.

A file goes on a partition only if it starts with every byte that was counted of it. That alone
is not enough, since two files may start alike: its path, inode or time must agree as well.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath

from msgspec.structs import replace

from stream_bayes.errors import InputError
from stream_bayes.sources.file.cursors import Cursors, file_named
from stream_bayes.sources.file.listing import (
    File,
    Pattern,
    files_at,
    files_beside,
    reading_order,
    unrotated,
)
from stream_bayes.sources.file.marks import Mark, digest
from stream_bayes.sources.source import BEGINNING, Gap

log = logging.getLogger(__name__)

SETTLE_SECONDS = 2.0
"""How long a file must be left alone before it is taken for finished."""

_BACKUPS = ("~", ".bak", ".orig")


@dataclass
class Partition:
    mark: Mark
    resume: int = BEGINNING
    furthest: int = 0
    file: File | None = None
    watched: bool = False
    """Whether this process has seen its file in order, and so saw what happened next."""


class _Claim(IntEnum):
    """Why a file may be a partition's, the strongest reason first."""

    RENAMED = 1
    WRITTEN_AGAIN = 2
    COPIED = 3


def is_settled(file: File) -> bool:
    return abs(time.time() - file.stamp.modified / 1e9) >= SETTLE_SECONDS


class Identification:
    """One attempt to give each file its partition. It sets `file` on those that have one."""

    def __init__(
        self,
        known: Iterable[Partition],
        pattern: Pattern,
        cursors: Cursors,
        sheet: str | None,
        follow: bool,
    ) -> None:
        self.partitions = list(known)
        self.gaps: list[Gap] = []
        self.waiting = False
        """Whether some file can't be told yet, because it is still being written."""
        self._pattern, self._cursors, self._sheet, self._follow = pattern, cursors, sheet, follow
        self._taken: set[tuple[int, int]] = set()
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
            latest = self._latest.get(file.path)
            if latest and latest.mark.stamp.inode == file.stamp.inode:
                self._try(latest, file)
        lost = [one for one in self.partitions if one.file is None]
        homes = {one.mark.home for one in lost if self._pattern.covers(one.mark.home)}
        folders = {str(PurePath(home).parent): home for home in homes}
        beside = [file for home in folders.values() for file in files_beside(home)]
        self._claim(lost, files, beside)
        for file in sorted(self._free(files), key=reading_order):
            if file.key not in self._taken:
                self._take_up(file, beside)

    def _claim(self, lost: list[Partition], files: Collection[File], beside: list[File]) -> None:
        listed = {file.key for file in files}
        leads: dict[object, list[Partition]] = defaultdict(list)
        for partition in lost:
            mark = partition.mark
            for lead in {mark.stamp.inode, _family(mark.home), _family(mark.path)}:
                leads[lead].append(partition)
        claims = [
            (claim, file, partition)
            for file in self._free([*files, *beside])
            for lead in (file.stamp.inode, _family(file.path))
            for partition in leads.get(lead, [])
            if file.key in listed or self._pattern.covers(partition.mark.home)
            if (claim := self._claim_of(partition, file)) is not None
        ]
        for _, file, partition in sorted(claims, key=_strength):
            if partition.file is None and file.key not in self._taken:
                self._try(partition, file)

    def _claim_of(self, partition: Partition, file: File) -> _Claim | None:
        mark, telling = partition.mark, partition.mark.content.is_telling
        same_inode = mark.stamp.inode == file.stamp.inode
        same_time = mark.stamp.modified == file.stamp.modified
        rotated = file.path != mark.home and unrotated(file.path) == unrotated(mark.home)
        if file.path.endswith(_BACKUPS) and file.path != mark.path:
            return None  # An editor moved the old file aside.
        if file.path in (mark.home, mark.path):
            is_latest = self._latest.get(file.path) is partition and file.path == mark.path
            if is_latest or telling or same_time:
                return _Claim.WRITTEN_AGAIN
        if file.path == mark.home:
            return None
        # An inode is used again once its file is deleted, so it proves little by itself.
        vouched = same_time or telling or partition.watched or _is_kin(file.path, mark)
        if same_inode and (rotated or vouched):
            return _Claim.RENAMED
        if rotated:
            is_newer = file.stamp.modified >= mark.stamp.modified
            return _Claim.RENAMED if same_time or (is_newer and not telling) else _Claim.COPIED
        if _family(file.path) != _family(mark.home):
            return None
        folder_copied = same_time and not self._pattern.covers(mark.home)
        folder_moved = telling and not files_at([mark.path])
        return _Claim.COPIED if folder_copied or folder_moved else None

    def _try(self, partition: Partition, file: File) -> None:
        if self._holds(partition, file):
            partition.file = file
            partition.mark = replace(partition.mark, path=file.path)
            self._taken.add(file.key)

    def _holds(self, partition: Partition, file: File) -> bool:
        if file.stamp == partition.mark.stamp:
            return True
        with file_named(file.path):
            try:
                cursor = self._cursors.at(file, partition.furthest)
            except InputError:
                return False
        reached = cursor.reader.position, cursor.content.checksum
        if not (holds := reached == (partition.furthest, partition.mark.content.checksum)):
            self._cursors.close(cursor)
        return holds

    def _take_up(self, file: File, beside: list[File]) -> None:
        """Begin a partition for a file that goes on none, if it is safe to count all of it."""
        before = self._latest.get(file.path)
        is_gone = before and before.file is None and before.mark.path == file.path
        if before and is_gone and not self._replaces(before, file):
            return
        # Rotation may copy or compress a file that is counted, and then remove the original.
        is_copy = unrotated(file.path) in self._turns and unrotated(file.path) != file.path
        if self._follow and is_copy and not is_settled(file):
            self.waiting = True
            return
        if before:
            for missed in self._rotated_unseen(before, beside):
                self._begin(missed, file.path)
        self._begin(file, file.path)

    def _rotated_unseen(self, before: Partition, beside: list[File]) -> list[File]:
        """The files that came and went at a path after the last one that was read there."""
        since = (before.file or before.mark).stamp.modified
        return [
            file
            for file in sorted(self._free(beside), key=reading_order)
            if unrotated(file.path) == before.mark.home != file.path
            and file.stamp.modified >= since
            and not self._pattern.covers(file.path)
            and not self._holds(before, file)
        ]

    def _replaces(self, before: Partition, file: File) -> bool:
        """Whether a file holds other events than the one whose place it took, which is gone."""
        content = before.mark.content
        truncated = before.watched and file.stamp.size < before.mark.stamp.size
        # Records that repeat say nothing by turning up again; a truncation seen to happen does.
        if not (truncated and not content.is_telling):
            first, found = self._witnesses_in(file, content.witnesses)
            if first is None:
                return False
            same_start = content.is_telling and first == content.first[0]
            if same_start or (found and 2 * len(found) >= len(content.witnesses)):
                if self._follow and not is_settled(file):
                    self.waiting = True
                else:
                    self.gaps.append(_gap(before.mark, file))
                return False
        log.warning("%s was truncated or replaced; what it holds now is counted as new.", file.path)
        return True

    def _witnesses_in(self, file: File, witnesses: set[int]) -> tuple[int | None, set[int]]:
        """The digest of a file's first record, if it has one, and the witnesses among all."""
        found: set[int] = set()
        with file_named(file.path):
            cursor = self._cursors.at(file, 0)
            try:
                while found != witnesses and (read := cursor.read(not self._follow)):
                    records = map(read[0].record, range(len(read[0].starts)))
                    found |= witnesses.intersection(map(digest, records))
            except InputError:
                if not self._follow or is_settled(file):
                    raise
                self.waiting = True
                return None, found
            finally:
                self._cursors.close(cursor)
        return next(iter(cursor.content.first), None), found

    def _begin(self, file: File, home: str) -> None:
        self._turns[home] += 1
        mark = Mark(home, self._turns[home], self._sheet, file.path, file.stamp)
        self.partitions.append(Partition(mark, file=file))
        self._taken.add(file.key)

    def _free(self, files: Iterable[File]) -> list[File]:
        free: dict[tuple[int, int], File] = {}
        for file in files:
            if file.key not in self._taken:
                free.setdefault(file.key, file)
        return list(free.values())


def _strength(claim: tuple[_Claim, File, Partition]) -> tuple[int, bool, int]:
    reason, file, partition = claim
    return reason, file.stamp.inode != partition.mark.stamp.inode, -partition.furthest


def _family(path: str) -> str:
    return PurePath(unrotated(path)).name


def _is_kin(path: str, mark: Mark) -> bool:
    """Whether a name is the old one with something added: `a-1.log` or `a.log.done` for `a.log`."""
    name, stem = PurePath(path).name, PurePath(mark.home).stem
    return path == mark.path or (name.startswith(stem) and not name[len(stem) :][:1].isalnum())


def _gap(old: Mark, file: File) -> Gap:
    description = (
        f"{file.path} has changed where it was already counted, but still holds some of those "
        "events. If it was edited or exported again, `reset` its models to count it afresh, or use "
        "a new store. If all that it holds is new, accept the gap to count it from its start."
    )
    fresh = Mark(old.home, old.turn, old.sheet, file.path, file.stamp)
    return Gap(old.partition, 0, fresh.encode(), description)
