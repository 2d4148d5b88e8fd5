"""Whether a file repeats events that were counted from another, where they have no id.

Equal rows prove nothing in a file with few distinct ones. It takes more shared rows than the
file's own repeats explain, or a long run of them in the same order.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain, islice, pairwise
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace
from scipy.special import bdtrc

from stream_bayes.sources.file.cursors import (
    SAMPLE_RECORDS,
    ContentDigest,
    Cursors,
    FileIdentity,
    cell_digests,
    digests,
)
from stream_bayes.sources.file.listing import File
from stream_bayes.sources.source import Gap

_CHANCE = 1e-6
_FEWEST_CHANGES, _FEWEST_ROWS = 12, 4
_MOST_COMPARED = 100
# How many records are searched: in a replacement or a file named as a copy, and in any other.
_MOST_RECORDS, _FIRST_RECORDS = 5_000_000, 100_000
_COPY = re.compile(r"^copy of | ?\([0-9]+\)|[ _-]+copy(?: [0-9]+)?(?=\.|$)", re.IGNORECASE)


class OverlapSearch:
    """A search of one file for the sampled records of others."""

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
            or (not shared and self._has_cells_of(old))
        )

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
        wanted = np.fromiter(samples, np.uint32)
        if not len(self._distinct):
            return 0
        nearest = self._distinct.take(self._distinct.searchsorted(wanted), mode="clip")
        return int((nearest == wanted).sum())

    def _matches(self, run: tuple[int, ...]) -> int:
        """How often the file has these records in a row: 0, 1, or 2 for more."""
        wanted = array("I", run).tobytes()
        first, last = self._bytes.find(wanted), self._bytes.rfind(wanted)
        return (first >= 0) + (last > first)

    @cached_property
    def _bytes(self) -> bytes:
        return self.digests.tobytes()

    def _records(self) -> Iterator[list[bytes]]:
        cursor, left = self._cursors.at(self._file, 0), self._most
        try:
            while left > 0 and (read := cursor.read(self._final)):
                yield (texts := read.texts(slice(left)))
                left -= len(texts)
        finally:
            cursor.close()


def overlap_gap(
    new: FileIdentity, file: File, others: Iterable[FileIdentity], cursors: Cursors, *, final: bool
) -> Gap | None:
    """The gap of a file that is about to be read, if it repeats one at another path."""
    counted = [other for other in others if other.content.first and other.path != file.path]
    if not counted:
        return None
    name = _original(file.path)
    namesakes = [identity for identity in counted if _original(identity.path) == name]
    most = _MOST_RECORDS if namesakes else _FIRST_RECORDS
    search = OverlapSearch(file, cursors, final=final, most=most)
    found = set(search.digests[:_FIRST_RECORDS])
    sharing = (old for old in counted if not found.isdisjoint(old.content.first + old.content.last))
    proven = (other for other in islice(sharing, _MOST_COMPARED) if search.proves(other.content))
    old = next(chain(filter(search.suggests, namesakes), proven), None)
    return gap_of(new, file, f"repeats events that were counted from {old.path}") if old else None


def gap_of(identity: FileIdentity, file: File, what: str) -> Gap:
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
