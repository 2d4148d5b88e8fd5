"""The loop that carries batches from sources into the store, and retries what fails."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache, partial

from stream_bayes.engine.batch import ModelFullError
from stream_bayes.engine.committer import Backlog, Committer
from stream_bayes.engine.erasure import screened
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.errors import InputError, SourceError, UnavailableError
from stream_bayes.events.records import Records
from stream_bayes.report import DestinationHealth, Health, SourceHealth
from stream_bayes.settings import MICROSECONDS
from stream_bayes.sources import open_source
from stream_bayes.sources.settings import SourceContext
from stream_bayes.sources.source import BEGINNING, Batch, Gap, OffsetRange, Source
from stream_bayes.store.checkpoints import WriteConflictError
from stream_bayes.store.inbox import Inbox
from stream_bayes.waiting import Backoff

log = logging.getLogger(__name__)


_MOST_BYTES = 96 * 2**20
_FEW_EVENTS = 5_000
_POLL_SECONDS = 0.5
_COMPARE_SECONDS, _QUIET_SECONDS = 2.0, 10.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 3.0
_PATIENCE_SECONDS = 60
_STOPPING_SECONDS = 300
_SPEED_SECONDS = 10
_MAINTENANCE_SECONDS, _LEAP_SECONDS = 60, 3_600


def gathered(
    source: Source, poll: Callable[[], Sequence[Batch]], wanted: Callable[[], int]
) -> list[Batch]:
    """While a source is behind, poll several times for one commit of the `wanted` events."""
    batches: list[Batch] = []
    ends: dict[str, int] = {}
    more, events, size, wanted = poll(), 0, 0, cache(wanted)
    while True:
        batches += more
        sizes = [batch.records.size() for batch in more]
        more_events, more_size = sum(one.records for one in sizes), sum(one.bytes for one in sizes)
        events, size = events + more_events, size + more_size
        if more_events < _FEW_EVENTS or not source.lag:
            return batches
        # The next poll is taken to be as large as the last.
        if events + more_events > wanted() or size + more_size > _MOST_BYTES:
            return batches
        ends |= {batch.partition: batch.end for batch in more}
        try:
            more = poll()
        except (InputError, SourceError):  # What came before counts; the next poll meets it.
            return batches
        if any(batch.start != ends.get(batch.partition, batch.start) for batch in more):
            raise WriteConflictError  # The source went back to the stored offsets.


def source_of(committer: Committer, name: str, inbox: Inbox, *, follow: bool) -> Source:
    config = committer.config
    context = SourceContext(
        name=name,
        follow=follow,
        # Workers with other settings must not share out the partitions: each needs them all.
        models=[
            f"{model} {config[model].operator.assignment}".strip()
            for model in config.models_of(name)
        ],
        store_id=committer.store_id,
        posted=inbox,
        fields=config.fields_of(name),
    )
    return open_source(config.sources[name], context)


class SourceRunner:
    """Polls one source and commits its batches."""

    def __init__(self, name: str, source: Source, committer: Committer, *, follow: bool) -> None:
        self.name, self.source, self._committer, self._follow = name, source, committer, follow
        self.problem: str | None = "starting"
        self.latest: Records | None = None
        """Some records, from which to suggest a field's name."""
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=10_000)
        self._epoch = committer.assignment_epoch
        self.backlog: Backlog | None = None
        """The source's, as of the last poll."""
        self._outage = Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        self._reading_ahead = False
        self._switch_at: float | None = None
        self._reached: dict[str, int] = {}
        """Where the source stands in each partition. The store was there once, too."""
        self._compare_at = self._advance_at = 0.0
        self._last_given: dict[str, OffsetRange] = {}
        self._dropping_since: float | None = None
        """Since when each batch has been dropped, though the checkpoints stood still."""

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._refresh()
                if self._committer.background_step(self.name):
                    self.problem = self._dropping_since = None
                    continue
                if self._is_finished():
                    return
                if not self._committer.models_of(self.name):
                    self.problem = "every model that reads it has stopped."
                    stop.wait(_POLL_SECONDS)
                    continue
                self._switch_if_due(self._commit(self._poll()))
                continue
            except WriteConflictError:
                stop.wait(self._pause_after_drop())
            except UnavailableError as error:
                stop.wait(self._pause_after(error))
            except ModelFullError as error:
                self._stop_model(error)
            self._rewind()

    def skip_gaps(self) -> list[Gap]:
        with closing(self.source):
            gaps = self.source.gaps(self._offset_ranges)
        for gap in gaps:
            self._committer.accept_gap(self.name, gap)
        return gaps

    @property
    def is_waiting(self) -> bool:
        return bool(self._outage.failures)

    def health(self) -> SourceHealth:
        since = time.monotonic() - _SPEED_SECONDS
        recent = sum(events for at, events in list(self._arrivals) if at > since)
        return SourceHealth(
            models=self._committer.config.models_of(self.name),
            lag=self.source.lag,
            events_per_second=recent / _SPEED_SECONDS,
            problem=self.problem,
        )

    def _poll(self) -> Sequence[Batch]:
        poll = partial(self.source.poll, self._offset_ranges, _POLL_SECONDS)
        if self._committer.commits_together(self.name):
            return gathered(self.source, poll, self._committer.events_per_commit)
        return poll()

    def _commit(self, batches: Sequence[Batch]) -> list[list[str]]:
        """Returns the models that counted each batch. Watermarks move with the last one."""
        backlog = self.source.backlog()
        commit = partial(self._committer.commit, self.name)
        if batches and self._committer.commits_together(self.name):
            committed_models = [commit(batches[-1], backlog, batches[:-1])]
        else:
            committed_models = [
                commit(batch, backlog if batch is batches[-1] else None) for batch in batches
            ]
        is_due = backlog != self.backlog or time.monotonic() >= self._advance_at
        if batches or is_due:
            self._advance_at = time.monotonic() + _QUIET_SECONDS
        if is_due and not batches and not self._reading_ahead:
            self._committer.advance_watermarks(self.name, backlog)
        self.backlog = backlog
        self.source.committed(batches)
        self._record_progress(batches)
        return committed_models

    def _is_finished(self) -> bool:
        return self.source.exhausted or (self.source.caught_up and not self._follow)

    def _refresh(self) -> None:
        committer = self._committer
        committer.refresh()
        if not self._follow:
            committer.check_none_stopped()
        if self._epoch != committer.assignment_epoch:
            self._epoch, self._reading_ahead = committer.assignment_epoch, False
            self._rewind()
        if self._is_ahead_of_store():
            log.warning("%s: the store has gone back, so what it lacks is read again.", self.name)
            self._rewind()
        committer.live_sources.discard(self.name)
        if self.source.caught_up and not self._reading_ahead:
            if self._follow:
                committer.live_sources.add(self.name)
            committer.note_caught_up(self.name, alone=not self._follow)

    def _rewind(self) -> None:
        self._reached, self.backlog = {}, None
        self.source.rewind()

    def _is_ahead_of_store(self) -> bool:
        """As after a failover or a restore. No commit would show that in a quiet partition."""
        if time.monotonic() < self._compare_at and not self._is_finished():
            return False
        self._compare_at = time.monotonic() + _COMPARE_SECONDS
        stored = {partition: one.min for partition, one in self._stored_ranges().items()}
        return any(
            stored.get(partition, BEGINNING) < offset
            for partition, offset in self._reached.items()
            if not partition.startswith("stdin:")  # These are merged, and can't be read again.
        )

    def _offset_ranges(self) -> dict[str, OffsetRange]:
        """For the source, which goes on from them."""
        given = self._stored_ranges()
        for partition, one in given.items():
            self._reached[partition] = max(one.min, self._reached.get(partition, BEGINNING))
        if given != self._last_given:
            self._last_given, self._dropping_since = given, None
        return given

    def _stored_ranges(self) -> dict[str, OffsetRange]:
        offset_ranges = self._committer.offset_ranges(self.name)
        if not self._reading_ahead:
            return offset_ranges
        return {name: one._replace(min=one.max) for name, one in offset_ranges.items()}

    def _switch_if_due(self, committed_models: Sequence[list[str]]) -> None:
        """While a new model catches up, alternate between its offset and the others'."""
        if not self._follow or self.source.switch_seconds is None:
            return
        now = time.monotonic()
        if self._switch_at is None and committed_models:
            self._switch_at = now + self.source.switch_seconds
        time_is_up = self._switch_at is not None and now > self._switch_at
        if self._reading_ahead:
            is_due = time_is_up or (self.source.caught_up and not self.source.lag)
        else:
            everyone = len(self._committer.models_of(self.name))
            is_due = time_is_up and any(len(names) < everyone for names in committed_models)
        if is_due:
            self._reading_ahead, self._switch_at = not self._reading_ahead, None
            self._rewind()

    def _record_progress(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            self._reached[batch.partition], self._dropping_since = batch.end, None
            if events := len(batch.records.offsets):
                self.latest = batch.records
                self._arrivals.append((time.monotonic(), events))
        if self._outage.failures:
            log.warning("%s: going on.", self.name)
        self._outage.reset()
        self.problem = None

    def _pause_after_drop(self) -> float:
        """Losing a race to another worker is no failure, unless nobody gets anywhere."""
        self._dropping_since = self._dropping_since or time.monotonic()
        if time.monotonic() - self._dropping_since < _LONGEST_RETRY_SECONDS:
            return _FIRST_RETRY_SECONDS
        return self._pause_after(UnavailableError("the store takes none of its batches."))

    def _pause_after(self, error: UnavailableError) -> float:
        if not self._outage.failures:
            log.warning("%s: waiting, since %s", self.name, error)
        self.problem = str(error)
        if self._outage.waited > _PATIENCE_SECONDS and not self._follow:
            raise error
        return self._outage.failed()

    def _stop_model(self, error: ModelFullError) -> None:
        committer = self._committer
        with suppress(UnavailableError):  # The log says it all the same.
            committer.stop(error.model, str(error))
        # A server goes on, so that its page and its metrics can say what happened.
        is_last = (
            len(committer.stopped) == len(committer.config.models) and not committer.config.listen
        )
        if is_last or not self._follow:
            raise error
        log.error('%s "%s" has stopped, and the other models go on.', error, error.model)


class Worker:
    """Runs a config's sources in the background: to their ends, or following them."""

    def __init__(self, committer: Committer, *, follow: bool) -> None:
        self.committer, self.follow = committer, follow
        committer.follows = follow
        self.inbox = Inbox(committer.database, partial(screened, committer.config))
        self.runners = [
            SourceRunner(
                name,
                source_of(committer, name, self.inbox, follow=follow),
                committer,
                follow=follow,
            )
            for name in committer.config.sources
            if committer.config.models_of(name)
        ]
        self.stopping = threading.Event()
        """Set it, and the worker ends after the batches in hand."""
        self._stop_by = math.inf
        self.failure: BaseException | None = None
        self.failed: set[str] = set()
        """The sources that have stopped for good."""
        self.destinations: dict[str, DestinationHealth] = {}
        self._maintenance = Maintenance(committer)
        # Read to the end, sources go one after another, so that a rerun gives the same order.
        per_thread = [[runner] for runner in self.runners] if follow else [self.runners]
        self._readers = [self.thread(self._read, runners) for runners in per_thread]
        self._maintainer = self.thread(self._maintain_regularly)

    def start(self) -> None:
        for thread in [*self._readers, self._maintainer]:
            thread.start()

    def wait(self, timeout: float) -> bool:
        """Whether reading has ended, after waiting up to `timeout` seconds for that."""
        return self._have_ended(self._readers, timeout)

    def has_read_all(self) -> bool:
        return all(runner.source.caught_up or runner.source.exhausted for runner in self.runners)

    def close(self) -> None:
        self.stopping.set()
        while not self._have_ended([*self._readers, self._maintainer], _POLL_SECONDS):
            pass

    def maintain(self) -> None:
        behind = {runner.name for runner in self.runners if not runner.source.caught_up}
        with suppress(UnavailableError, WriteConflictError):  # The next round will do.
            self._maintenance.run(behind)

    def health(self) -> Health:
        sources = {runner.name: runner.health() for runner in self.runners}
        return Health(ready=not any(one.problem for one in sources.values()), sources=sources)

    def fields_seen(self, model: str) -> set[str]:
        sources = self.committer.config.models[model].sources
        samples = (f.latest.sample(500) for f in self.runners if f.latest and f.name in sources)
        return {field for sample in samples for event in sample for field in event}

    def _have_ended(self, threads: Sequence[threading.Thread], timeout: float) -> bool:
        """One that won't stop is given up on. What it commits later is fenced like any other's."""
        if busy := [thread for thread in threads if thread.is_alive()]:
            busy[0].join(timeout)
        if not any(thread.is_alive() for thread in threads):
            return True
        if self.stopping.is_set():
            self._stop_by = min(self._stop_by, time.monotonic() + _STOPPING_SECONDS)
        if is_overdue := time.monotonic() > self._stop_by:
            late = f"the work in hand did not end within {_STOPPING_SECONDS} seconds."
            self.failure = self.failure or UnavailableError(late)
        return is_overdue

    def _read(self, runners: Sequence[SourceRunner]) -> None:
        for runner in runners:
            with closing(runner.source):
                try:
                    runner.run(self.stopping)
                except (SourceError, InputError) as error:
                    runner.problem = str(error)
                    self.failed.add(runner.name)
                    named = {
                        other.name
                        for other in self.runners
                        if other.name in self.committer.config.event_sources
                    }
                    if not self.follow or named <= self.failed:
                        raise
                    log.error("%s has stopped, and the other sources go on: %s", runner.name, error)

    def _maintain_regularly(self) -> None:
        before = self.committer.clock()
        while not self.stopping.wait(_MAINTENANCE_SECONDS):
            # A clock that has just leapt may be wrong, and what it expires would be gone for good.
            if (now := self.committer.clock()) - before < _LEAP_SECONDS * MICROSECONDS:
                self.maintain()
            before = now

    def thread(self, work: Callable[..., None], *arguments: object) -> threading.Thread:
        """One whose failure stops the worker."""

        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                self.failure = self.failure or error
                self.stopping.set()

        return threading.Thread(target=guarded, daemon=True)
