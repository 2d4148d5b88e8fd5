"""Whether a model's counts are of the present, or of somewhere in a backlog."""

import math
import time
from collections.abc import Mapping

from stream_bayes.engine.worker import SourceRunner, Worker
from stream_bayes.sources.source import BEGINNING
from stream_bayes.store.checkpoints import Checkpoints

_RECENT_SECONDS = 10


class Freshness:
    """A busy stream is never read to its end. It is enough to have what it held a moment ago."""

    def __init__(self, worker: Worker, name: str) -> None:
        self._committer, self._name = worker.committer, name
        sources = worker.committer.config.models[name].sources
        self._runners = [runner for runner in worker.runners if runner.name in sources]
        self._complete_at = {runner.name: -math.inf for runner in self._runners}
        self._targets: dict[str, tuple[float, Mapping[str, int]]] = {}

    def look(self) -> bool:
        """Call it every second or so."""
        now = time.monotonic()
        for runner in self._runners:
            self._follow(runner, now)
        return now - min(self._complete_at.values()) < _RECENT_SECONDS

    def _follow(self, runner: SourceRunner, now: float) -> None:
        source, backlog = runner.name, runner.backlog
        settings = self._committer.config.sources[source]
        is_reading = runner.source.caught_up or settings.url == "-"
        if runner.problem or backlog is None or not is_reading:
            self._complete_at[source] = -math.inf
            self._targets.pop(source, None)
        elif not settings.topic:
            self._complete_at[source] = self._complete_at[source] if backlog else now
        else:
            noted, ends = self._targets.setdefault(source, (now, backlog))
            # Other workers read some of the partitions, so only the store knows.
            with self._committer.database.reading() as connection:
                stored = Checkpoints(connection, self._committer.ids[self._name]).all()
            offsets = {partition: one.offset for partition, one in stored.items()}
            if all(offsets.get(partition, BEGINNING) >= end for partition, end in ends.items()):
                self._complete_at[source], self._targets[source] = noted, (now, backlog)
