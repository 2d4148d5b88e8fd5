"""One model, as one read transaction sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from stream_bayes.engine.snapshot import Snapshot
from stream_bayes.models.operator import ReportOptions
from stream_bayes.store.counts import StoredCounts


@dataclass(frozen=True)
class ModelView:
    stored: StoredCounts
    counts: Snapshot
    options: ReportOptions
    stopped: str
    cache_key: object
    """Equal for two reads that must give the same report."""
    newest_events: Callable[[], dict[str, datetime]]
