"""Which counted events a file holds: the partition that it continues, or those that it repeats.

A file continues a partition only if it starts with every byte that was counted of it. That alone
is not enough, since two files may start alike: its path, inode or time must agree as well.
"""

import logging
import re
import time
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import chain, count, islice, pairwise
from pathlib import Path, PurePath

import numpy as np
from msgspec.structs import replace
from scipy.special import bdtrc

from stream_bayes.errors import InputError
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.cursors import (
    SAMPLE_RECORDS,
    ContentDigest,
    Cursors,
    FileIdentity,
    cell_digests,
    digests,
    file_named,
)
from stream_bayes.sources.file.listing import File, Pattern, files_at, read_order, unrotated
from stream_bayes.sources.source import BEGINNING, Gap

log = logging.getLogger(__name__)

_BACKUPS = ("~", ".bak", ".orig")
_CHANCE = 1e-6
_FEWEST_CHANGES, _FEWEST_ROWS = 12, 4
_MOST_COMPARED = 100
# How many records are searched: in a replacement or a file named as a copy, and in any other.
_MOST_RECORDS, _FIRST_RECORDS = 5_000_000, 100_000
_COPY = re.compile(r"^copy of | ?\([0-9]+\)|[ _-]+copy(?: [0-9]+)?(?=\.|$)", re.IGNORECASE)
QUIESCENT_SECONDS = 2.0
"""How long a file must be left alone before it is taken for finished."""


@dataclass
class Partition:
    identity: FileIdentity
    min_offset: int = BEGINNING
    max_offset: int = 0
    file: File | None = None
    moved: bool = False
    """Whether the store has yet to learn its file's new path."""
    stat_untrusted: bool = False
    """Whether its file turned out to have changed, whatever its stat says."""
    followed: bool = False
    replaced: bool = False
    """Whether this process has seen other events take its place at its path."""


class MatchReason(IntEnum):
    """The strongest first."""

    RENAMED = 1
    WRITTEN_AGAIN = 2
    COPIED = 3


def is_quiescent(file: File) -> bool:
    return abs(time.time() - file.stat.modified / 1e9) >= QUIESCENT_SECONDS


class FileMatcher:
    """One attempt to give each file its partition. It sets `file` on those that have one."""

    def __init__(
        self,
        known: Iterable[Partition],
        pattern: Pattern,
        cursors: Cursors,
        options: ParseOptions,
        follow: bool,
    ) -> None:
        self.partitions = [p for p in known if p.min_offset != BEGINNING or p.max_offset]
        self.gaps: list[Gap] = []
        self.waiting = False
        """Whether some file can't be matched yet, because it is still being written."""
        self._pattern, self._cursors, self._follow = pattern, cursors, follow
        self._sheet, self._has_ids = options.sheet, options.id is not None
        self._taken: set[tuple[int, int]] = set()
        self._names = {partition.identity.partition for partition in self.partitions}
        self._latest: dict[str, Partition] = {}
        self._generations: dict[str, int] = defaultdict(int)
        for partition in sorted(self.partitions, key=lambda known: known.identity.stat.modified):
            partition.file = None
            self._latest[partition.identity.path] = partition
        for partition in sorted(self.partitions, key=lambda known: known.identity.generation):
            self._generations[partition.identity.origin] = partition.identity.generation
            self._latest[partition.identity.origin] = partition

    def run(self, files: Collection[File]) -> None:
        for file in files:
            before = self._expected_at(file.path)
            if before and before.identity.stat.inode == file.stat.inode:
                self._try_match(before, file)
        unmatched = [partition for partition in self.partitions if partition.file is None]
        origins = set(filter(self._pattern.covers, (lost.identity.origin for lost in unmatched)))
        folders = {Path(origin).parent for origin in origins}
        beside = files_at(sorted(str(path) for folder in folders for path in folder.glob("*")))
        self._match(unmatched, files, beside)
        rotated: dict[str, list[File]] = defaultdict(list)
        for file in sorted(self._unmatched(beside), key=read_order):
            rotated[unrotated(file.path)].append(file)
        held_back = {
            path for path in origins if not self._add_missed_rotations(path, rotated[path])
        }
        for file in sorted(self._unmatched(files), key=read_order):
            if file.path not in held_back and self._is_new(file):
                self._add_partition(file, file.path)

    def _expected_at(self, path: str) -> Partition | None:
        """The partition whose file should be at this path, as far as is known."""
        latest = self._latest.get(path)
        is_there = latest and latest.identity.path == path and not latest.replaced
        return latest if is_there else None

    def _match(self, orphans: list[Partition], files: Collection[File], beside: list[File]) -> None:
        listed = {file.key for file in files}
        by_key: dict[object, list[Partition]] = defaultdict(list)
        for partition in orphans:
            identity = partition.identity
            names = _base_name(identity.origin), _base_name(identity.path)
            for key in {identity.stat.inode, *names}:
                by_key[key].append(partition)
        matches = [
            (why, file, partition)
            for file in self._unmatched([*files, *beside])
            for key in (file.stat.inode, _base_name(file.path))
            for partition in by_key.get(key, [])
            if file.key in listed or self._pattern.covers(partition.identity.origin)
            if (why := _match_reason(partition, file, self._pattern, self._expected_at(file.path)))
        ]
        for _, file, partition in sorted(matches, key=_match_rank):
            if partition.file is None and file.key not in self._taken:
                self._try_match(partition, file)

    def _try_match(self, partition: Partition, file: File) -> None:
        if self._starts_with_counted(partition, file):
            partition.file = file
            self._taken.add(file.key)
            if file.path != (identity := partition.identity).path:
                origin = identity.origin if self._pattern.covers(identity.origin) else file.path
                partition.identity = replace(identity, origin=origin, path=file.path)
                partition.moved = True
                self._generations[origin] = max(self._generations[origin], identity.generation)

    def _starts_with_counted(self, partition: Partition, file: File) -> bool:
        if file.stat == partition.identity.stat and not partition.stat_untrusted:
            return True
        with file_named(file.path):
            try:
                cursor = self._cursors.at(file, partition.max_offset)
                is_there = cursor.reader.position == partition.max_offset
                if is_there and cursor.has_read(partition.identity.content):
                    return True
            except InputError:
                return False
        cursor.close()
        return False

    def _add_missed_rotations(self, origin: str, rotated: list[File]) -> bool:
        """Add the files rotated away from a path since it was read. False if one is still busy."""
        before = self._latest[origin]
        if before.file and before.file.path == origin:
            return True
        since = (before.file or before.identity).stat.modified
        for file in rotated:
            if file.stat.modified < since or self._pattern.covers(file.path):
                continue
            if self._must_wait_for(file):
                return False
            if not self._starts_with_counted(before, file):
                self._add_partition(file, origin)
        return True

    def _is_new(self, file: File) -> bool:
        """Whether it is safe to count all of a file that matches no partition."""
        before = self._expected_at(file.path)
        if before and before.file is None:
            before.replaced = self._replaces(before, file)
            return before.replaced
        # Rotation may copy or compress a file that is counted, and then remove the original.
        origin = unrotated(file.path)
        is_rotated = origin != file.path and origin in self._generations
        return not (is_rotated and self._must_wait_for(file))

    def _must_wait_for(self, file: File) -> bool:
        is_busy = self._follow and not is_quiescent(file)
        self.waiting |= is_busy
        return is_busy

    def _replaces(self, before: Partition, file: File) -> bool:
        """Whether a file holds other events than the one whose place it took, which is gone."""
        content = before.identity.content
        # Ids drop the repeats, unless format 1 (which stored no cells) let them expire.
        if self._has_ids and (content.first_cells or not content.first):
            return file.stat.size > 0
        truncated = before.followed and file.stat.size < before.identity.stat.size
        # Where records repeat anyway, a match proves nothing: trust an observed truncation.
        if content.has_distinct_records or not truncated:
            with file_named(file.path):
                try:
                    search = _OverlapSearch(file, self._cursors, final=not self._follow)
                    overlaps = search.suggests(before.identity)
                except InputError:
                    if self._must_wait_for(file):
                        return False
                    raise
            if overlaps and not self._must_wait_for(file):
                what = "has changed where it was already counted, and still holds counted events"
                self.gaps.append(_gap_of(before.identity, file, what))
            if overlaps or not search.digests:
                return False
        log.warning("%s was truncated or replaced; what it holds now is counted as new.", file.path)
        return True

    def _add_partition(self, file: File, origin: str) -> None:
        self._generations[origin] += 1
        name, generation = self._unused_name(origin), self._generations[origin]
        identity = FileIdentity(name, origin, generation, self._sheet, file.path, file.stat)
        self.partitions.append(Partition(identity, file=file))
        self._names.add(identity.partition)
        self._taken.add(file.key)

    def _unused_name(self, origin: str) -> str:
        name = f"file:{origin}[{self._sheet}]" if self._sheet else f"file:{origin}"
        names = (name if n == 1 else f"{name}#{n}" for n in count(self._generations[origin]))
        return next(name for name in names if name not in self._names)

    def _unmatched(self, files: Iterable[File]) -> list[File]:
        free: dict[tuple[int, int], File] = {}
        for file in files:
            if file.key not in self._taken:
                free.setdefault(file.key, file)
        return list(free.values())


def _match_reason(
    partition: Partition, file: File, pattern: Pattern, latest: Partition | None
) -> MatchReason | None:
    """Why this may be the partition's file. `latest` is the one last read at the file's path."""
    identity, distinct = partition.identity, partition.identity.content.has_distinct_records
    same_time = identity.stat.modified == file.stat.modified
    if file.path.endswith(_BACKUPS) and file.path != identity.path:
        return None  # An editor moved the old file aside.
    if file.path in (identity.origin, identity.path) and (
        latest is partition or distinct or same_time
    ):
        return MatchReason.WRITTEN_AGAIN
    if file.path == identity.origin:
        return None
    rotated = unrotated(file.path) in (unrotated(identity.origin), unrotated(identity.path))
    # An inode is used again once its file is deleted, so it proves little by itself.
    corroborated = rotated or same_time or distinct or partition.followed
    if identity.stat.inode == file.stat.inode and (corroborated or _extends_name(file, identity)):
        return MatchReason.RENAMED
    if rotated:
        renamed = same_time or (file.stat.modified >= identity.stat.modified and not distinct)
        return MatchReason.RENAMED if renamed else MatchReason.COPIED
    if _base_name(file.path) != _base_name(identity.origin):
        return None
    folder_copied = same_time and not pattern.covers(identity.origin)
    folder_moved = distinct and not files_at([identity.path])
    return MatchReason.COPIED if folder_copied or folder_moved else None


def _base_name(path: str) -> str:
    """A name that neither rotation nor a move to another folder changes."""
    return PurePath(unrotated(path)).name


def _extends_name(file: File, identity: FileIdentity) -> bool:
    """Whether its name is the old one with more: `a-1.log` or `a.log.done` for `a.log`."""
    name, stem = PurePath(file.path).name, PurePath(identity.origin).stem
    return name.startswith(stem) and not name[len(stem) :][:1].isalnum()


def _match_rank(match: tuple[MatchReason, File, Partition]) -> tuple[int, bool, int]:
    reason, file, partition = match
    return reason, file.stat.inode != partition.identity.stat.inode, -partition.max_offset


class _OverlapSearch:
    """A search of one file for the sampled records of others, where events have no id.

    Equal rows prove nothing in a file with few distinct ones. It takes more shared rows than the
    file's own repeats explain, or a long run of them in the same order.
    """

    def __init__(
        self, file: File, cursors: Cursors, *, final: bool, most: int = _MOST_RECORDS
    ) -> None:
        self._file, self._cursors, self._final, self._most = file, cursors, final, most
        self.digests = array("I", chain.from_iterable(map(digests, self._records())))
        self._distinct, self._counts = np.unique(self.digests, return_counts=True)

    def proves(self, old: ContentDigest) -> bool:
        """Whether the file holds so much of the old content that it can't be chance."""
        samples, new = {*old.first, *old.last}, self.digests
        if not (shared := self._shared(samples)):
            return False
        # Good-Turing: a row from elsewhere is in the file about as often as its own rows repeat.
        repeats = (self._counts[self._counts > 1].sum() + 1) / (len(new) + 2)
        if bdtrc(shared - 1, len(samples), repeats) < _CHANCE:
            return True
        if len(new) < 2 * SAMPLE_RECORDS:
            return False
        if self._counts.max() == 1 and any(
            old.last[-n:] == tuple(new[:n]) or old.first[:n] == tuple(new[-n:])
            for n in range(2, SAMPLE_RECORDS)
        ):
            return True
        # A run that is sorted, or that comes round again, is a pattern and no proof.
        return any(
            sum(a != b for a, b in pairwise(run)) >= _FEWEST_CHANGES and self._matches(run) == 1
            for run in (old.first, old.last)
        )

    def suggests(self, identity: FileIdentity) -> bool:
        """For a file that took another's place or name: whether it may well be that one again."""
        old, start = identity.content, tuple(self.digests[:SAMPLE_RECORDS])
        if not (old.first and start):
            return False
        samples = {*old.first, *old.last}
        has_half = 2 * (shared := self._shared(samples)) >= len(samples)
        no_repeats = self._counts.max() == 1 and len(set(old.first)) == len(old.first)
        is_sorted = identity.stat.size == self._file.stat.size and (
            2 * len(set(start)) <= len(set(old.first))
        )
        return (
            self.proves(old)
            or start == old.first[: len(start)]
            or (no_repeats and old.has_distinct_records and start[0] == old.first[0])
            or any(self._matches(run) for run in (old.first, old.last) if run)
            or (has_half and (no_repeats or is_sorted))
            or (not shared and (self._has_cells_of(old) or self._is_restamped(old)))
        )

    def _is_restamped(self, old: ContentDigest) -> bool:
        """Whether it starts with the old rows, but for a cell such as the export's date."""
        samples = [cells - cells.intersection(*old.first_cells) for cells in old.first_cells]
        if not _FEWEST_ROWS < len(samples) == len(set(filter(None, samples))) <= len(self.digests):
            return False
        with closing(self._cursors.at(self._file, 0)) as cursor:
            read, field = cursor.read(self._final), self._cursors.options.time
            rows = map(cell_digests, read.texts(slice(len(samples))) if read else ())
            if not (read and all(map(frozenset.issubset, samples, rows))):
                return False
            # Where that cell may be the events' time, these are another day's.
            return not field or read.records().decode([field]).columns[field].n_unique() > 1

    def _has_cells_of(self, old: ContentDigest) -> bool:
        """Whether it has the old rows with columns added, removed or moved."""
        samples = {cells for cells in (*old.first_cells, *old.last_cells) if cells}
        if not samples:
            return False
        any_cell, enough = frozenset().union(*samples), min(len(samples) / 2, _FEWEST_ROWS)
        found: dict[frozenset[int], frozenset[int]] = {}
        for cells in map(cell_digests, chain.from_iterable(self._records())):
            if any_cell.isdisjoint(cells):
                continue
            for sample in samples:
                if sample <= cells or (cells <= sample and 2 * len(cells) > len(sample)):
                    found.setdefault(sample, cells)
        # One short row, such as 0,1, may fit many samples.
        return enough <= len(set(found.values()))

    def _shared(self, samples: set[int]) -> int:
        wanted, place = np.fromiter(samples, np.uint32), self._distinct.searchsorted
        return int((place(wanted, "right") - place(wanted)).sum())

    def _matches(self, run: tuple[int, ...]) -> int:
        """How often the file has these records in a row: 0, 1, or 2 for more."""
        wanted, held = array("I", run).tobytes(), self.digests.tobytes()
        first, last = held.find(wanted), held.rfind(wanted)
        return (first >= 0) + (last > first)

    def _records(self) -> Iterator[list[bytes]]:
        cursor, left = self._cursors.at(self._file, 0), self._most
        try:
            while left > 0 and (read := cursor.read(self._final)):
                yield (texts := read.texts(slice(left)))
                left -= len(texts)
        finally:
            cursor.close()


def marks_of(partitions: Iterable[Partition]) -> set[int | str]:
    """Their samples and names. A file that has none of these repeats none of them."""
    counted = [partition.identity for partition in partitions if partition.identity.content.first]
    samples = chain.from_iterable(old.content.first + old.content.last for old in counted)
    return {*samples, *(_original(old.path) for old in counted)}


def overlap_gap(
    new: FileIdentity,
    file: File,
    others: Iterable[FileIdentity],
    marks: set[int | str],
    cursors: Cursors,
    final: bool,
) -> Gap | None:
    """The gap of a file that is about to be read, if it repeats one at another path."""
    name = _original(file.path)
    most = _MOST_RECORDS if name in marks else _FIRST_RECORDS
    search = _OverlapSearch(file, cursors, final=final, most=most)
    found = marks.intersection([name, *search.digests[:_FIRST_RECORDS]])
    if not found:
        return None
    counted = [other for other in others if other.content.first and other.path != file.path]
    namesakes = (old for old in counted if _original(old.path) == name)
    sharing = (old for old in counted if not found.isdisjoint(old.content.first + old.content.last))
    proven = (old for old in islice(sharing, _MOST_COMPARED) if search.proves(old.content))
    old = next(chain(filter(search.suggests, namesakes), proven), None)
    return _gap_of(new, file, f"repeats events that were counted from {old.path}") if old else None


def _gap_of(identity: FileIdentity, file: File, what: str) -> Gap:
    description = (
        f"{file.path} {what}. To count each event once, name the field with its `id` (--id), or "
        "keep only one export; then count afresh with `stream-bayes reset` or a new store. "
        "If all that it holds is new, `stream-bayes skip-gap` counts it from its start."
    )
    fresh = replace(identity, path=file.path, stat=file.stat, content=ContentDigest(), ended=False)
    return Gap(identity.partition, 0, fresh.encode(), description)


@lru_cache(maxsize=2**16)
def _original(path: str) -> str:
    """The path without what marks a copy: `export.csv` for `export (1).csv`."""
    return str(PurePath(path).parent / _COPY.sub("", PurePath(path).name))
