"""Moving past events that are gone for good. Reports say so from then on."""

from stream_bayes.engine.committer import Committer
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.experiments.backfills import restart_partition
from stream_bayes.engine.tables import GAPS
from stream_bayes.sources.source import Gap
from stream_bayes.store.checkpoints import Checkpoint, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts


def accept_gap(committer: Committer, source: str, gap: Gap) -> None:
    beyond = Checkpoint(gap.next_offset, gap.source_id, at=committer.clock())
    with committer.database.writing() as connection:
        incomplete = {}
        for (name, reader), offset in _readers_that_missed(
            committer, connection, source, gap
        ).items():
            model, state = committer.ids[name], committer.generations.get(name)
            is_backfill = state and any(one.reader == reader for one in state.backfilling())
            if is_backfill and offset < gap.next_offset:
                restart_partition(connection, model, reader, gap, committer.config.rules[name])
            else:
                Checkpoints(connection, reader).compare_and_set(gap.partition, offset, beyond)
                incomplete[name] = StoredCounts(connection, model)
        for name, counts in incomplete.items():
            apply_delta(counts, {}, beyond.at, replicated=name in committer.followers)
            counts.add_plain(GAPS, {gap.description: 1})


def _readers_that_missed(
    committer: Committer, connection: Connection, source: str, gap: Gap
) -> dict[tuple[str, int], int]:
    """Their offsets. One that had read the expired offsets has missed nothing."""
    stored = {
        (name, reader): checkpoint
        for name, reader in committer.readers_of_source(source)
        if (checkpoint := Checkpoints(connection, reader).all().get(gap.partition))
    }
    any_before = any(one.offset < gap.next_offset for one in stored.values())
    return {
        reader: one.offset
        for reader, one in stored.items()
        if one.offset < gap.next_offset or not any_before or one.source_id != gap.source_id
    }
