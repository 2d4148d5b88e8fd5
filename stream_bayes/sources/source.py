"""The interface of every source: batches of records, each with the offset that it ends at."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from stream_bayes.errors import SourceError

if TYPE_CHECKING:  # Too slow to import for `--help`, which reads the settings of sources.
    from stream_bayes.events.records import Records

BEGINNING = -1
"""The offset of a model that has read nothing of a partition: start at the earliest."""


class OffsetRange(NamedTuple):
    """The offsets that a source's models have committed for one partition."""

    min: int
    """The lowest, which is where to read from: an earlier batch's `end`, or BEGINNING."""
    max: int
    source_id: str
    """The `source_id` of the batch that reached `max`."""
    min_started: int | None = None
    """The lowest among the models that have read any of it, if that is below `max`."""


OffsetRanges = Callable[[], Mapping[str, OffsetRange]]
"""Reads the committed offsets by partition. A partition that no model has read is absent."""


@dataclass(frozen=True)
class Batch:
    """Every record of one partition in [start, end). There may be none."""

    partition: str
    """Unique among all sources, and the same after a source is renamed: `kafka:events/0`."""
    start: int
    """The previous batch's `end`, or the offset range's `min`, BEGINNING included."""
    end: int
    records: "Records"
    source_id: str = ""
    """Lets the source tell later that this is still the same topic or file."""
    lag: int = 0
    """What is left of the partition after this batch."""


class Gap(NamedTuple):
    """Events that are lost for good, and the offset at which reading can resume."""

    partition: str
    next_offset: int
    source_id: str
    description: str


class GapError(SourceError):
    """The source no longer holds the events at a committed offset."""


class Source:
    """A resumable stream. One thread uses it; only `lag` and `progress` are read from others.

    It raises UnavailableError for a transient failure, and is then rewound and polled again.
    """

    switch_seconds: ClassVar[float | None] = None
    """How often to switch between a new model's backlog and the newest events. None: never."""

    caught_up: bool = False
    """Set once every record that existed at the start has been polled. A rewind clears it."""
    exhausted: bool = False
    """Set when even a followed source has ended for good, such as a closed pipe."""
    lag: int | None = None
    """Records, or bytes of files, not polled yet."""
    progress: float | None = None
    """The fraction that has been read, where the end is known."""

    def poll(self, offset_ranges: OffsetRanges, timeout: float) -> Sequence[Batch]:
        """The next batches, at most one per partition. Waits up to `timeout` seconds for any.

        It calls `offset_ranges` when it is assigned a partition, and again after a rewind.
        """
        raise NotImplementedError

    def rewind(self) -> None:
        """Forget how far reading got: the batches since the last commit were dropped."""
        raise NotImplementedError

    def committed(self, batches: Sequence[Batch]) -> None:
        """These batches are in the store."""

    def backlog(self) -> Mapping[str, int]:
        """The offset that each partition must reach before the watermark may pass its events."""
        return {}

    def gaps(self, offset_ranges: OffsetRanges) -> list[Gap]:
        """Where `poll` would raise GapError."""
        return []

    def close(self) -> None:
        """Close files and connections."""
