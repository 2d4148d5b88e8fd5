"""A summary of the events that were rejected: how many, why, and one sample of each reason."""

from collections import Counter
from collections.abc import Mapping

import msgspec

from stream_bayes.engine.tables import REJECTS
from stream_bayes.errors import excerpt
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.rejects import Rejects, distinct_events

_EXAMPLE_LETTERS = 200


class RejectSummary(msgspec.Struct):
    model: str
    reason: str
    events: int
    kept: int
    """How many of the events are still stored. Old ones are dropped, but stay counted."""
    partition: str | None = None
    position: int | None = None
    example: str | None = None


class AllRejects(msgspec.Struct):
    events: int
    """An event that several models rejected counts once."""
    is_exact: bool
    """If not, there were at least so many: some are no longer stored, and can't be matched."""
    reasons: list[RejectSummary]


def summarize_rejects(connection: Connection, models: Mapping[str, int]) -> list[RejectSummary]:
    """`models` has each one's id in the store."""
    summaries = []
    for name, number in sorted(models.items()):
        kept = Rejects(connection, number).first_by_reason()
        counted = StoredCounts(connection, number).plain(REJECTS)
        for reason, events in sorted(counted.items(), key=lambda item: (-item[1], item[0])):
            summaries.append(summary := RejectSummary(name, reason, events, kept=0))
            if reason in kept:
                first, summary.kept = kept[reason]
                summary.partition, summary.position = first.partition, first.position
                summary.example = excerpt(first.text, _EXAMPLE_LETTERS)
    return summaries


def all_rejects(connection: Connection, models: Mapping[str, int]) -> AllRejects:
    reasons = summarize_rejects(connection, models)
    counted: Counter[str] = Counter()
    for one in reasons:
        counted[one.model] += one.events
    most = max(counted.values(), default=0)
    if len(counted) <= 1:
        return AllRejects(most, True, reasons)
    distinct = distinct_events(connection, [models[name] for name in counted])
    return AllRejects(max(distinct, most), all(one.kept == one.events for one in reasons), reasons)
