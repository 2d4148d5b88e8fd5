"""The loop that carries batches from sources into the store, and waits out what fails."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from stream_bayes.config import is_lessons
from stream_bayes.errors import InputError, SourceError, UnavailableError
from stream_bayes.events.records import Records
from stream_bayes.ledger.ledger import Backlog, Ledger, ModelFullError
from stream_bayes.ledger.tidying import Housekeeper
from stream_bayes.report import Health, SourceHealth
from stream_bayes.sources import open_source
from stream_bayes.sources.settings import Opening
from stream_bayes.sources.source import Batch, Bookmark, Gap, Source
from stream_bayes.store.inbox import Inbox
from stream_bayes.store.positions import PositionMovedError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 3.0
_PATIENCE_SECONDS = 60
_SPEED_SECONDS = 10
_TIDY_SECONDS = 60


def source_of(ledger: Ledger, name: str, inbox: Inbox, *, follow: bool) -> Source:
    config = ledger.config
    opening = Opening(
        name=name,
        follow=follow,
        models=config.models_of(name),
        fields=config.fields_of(name),
        store_id=ledger.store_id,
        mailbox=inbox,
    )
    return open_source(config.sources[name], opening)


class Feed:
    """One source, on its way into the store."""

    def __init__(self, name: str, source: Source, ledger: Ledger, *, follow: bool) -> None:
        self.name, self.source, self._ledger, self._follow = name, source, ledger, follow
        self.problem: str | None = "starting"
        self.latest: Records | None = None
        """Some records, from which to suggest a field's name."""
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=10_000)
        self._ids = ledger.ids
        self._backlog: Backlog | None = None
        self._failing_since: float | None = None
        self._leaders_turn = False
        self._turn_ends: float | None = None

    def run(self, stop: threading.Event) -> None:
        while not (stop.is_set() or self._is_over()):
            try:
                self._rewind_after_reset()
                if not self._ledger.models_of(self.name):
                    self.problem = "every model that reads it has stopped."
                    stop.wait(_POLL_SECONDS)
                    continue
                batches = self.source.poll(self._bookmarks, _POLL_SECONDS)
                takers = self._commit(batches)
                self.source.committed(batches)
                self._note(batches)
                self._take_turns(takers)
                continue
            except PositionMovedError:
                stop.wait(0.01)
            except UnavailableError as error:
                stop.wait(self._pause_after(error))
            except ModelFullError as error:
                self._stop_model(error)
            self.source.rewind()

    def skip_gaps(self) -> list[Gap]:
        with closing(self.source):
            gaps = self.source.gaps(self._bookmarks)
        for gap in gaps:
            self._ledger.accept_gap(self.name, gap)
        return gaps

    def health(self) -> SourceHealth:
        since = time.monotonic() - _SPEED_SECONDS
        recent = sum(events for at, events in list(self._arrivals) if at > since)
        return SourceHealth(
            models=self._ledger.config.models_of(self.name),
            lag=self.source.lag,
            events_per_second=recent / _SPEED_SECONDS,
            problem=self.problem,
        )

    def _commit(self, batches: Sequence[Batch]) -> list[list[str]]:
        """Gives the models that took each batch. The backlog is what is left after the last."""
        backlog = self.source.backlog()
        takers = [
            self._ledger.commit(self.name, batch, backlog if batch is batches[-1] else None)
            for batch in batches
        ]
        if not batches and backlog != self._backlog and not self._leaders_turn:
            self._ledger.advance_watermarks(self.name, backlog)
        self._backlog = backlog
        return takers

    def _is_over(self) -> bool:
        return self.source.exhausted or (self.source.caught_up and not self._follow)

    def _rewind_after_reset(self) -> None:
        self._ledger.notice_resets()
        if self._ids is not self._ledger.ids:
            self._ids, self._leaders_turn = self._ledger.ids, False
            self.source.rewind()

    def _bookmarks(self) -> dict[str, Bookmark]:
        bookmarks = self._ledger.bookmarks(self.name)
        if not self._leaders_turn:
            return bookmarks
        return {name: mark._replace(resume=mark.furthest) for name, mark in bookmarks.items()}

    def _take_turns(self, takers: Sequence[list[str]]) -> None:
        """While a model that came later catches up, let the others go on in between."""
        if not self._follow or self.source.turn_seconds is None:
            return
        now = time.monotonic()
        if self._turn_ends is None and takers:
            self._turn_ends = now + self.source.turn_seconds
        time_is_up = self._turn_ends is not None and now > self._turn_ends
        if self._leaders_turn:
            turn_is_over = time_is_up or (self.source.caught_up and not self.source.lag)
        else:
            everyone = len(self._ledger.models_of(self.name))
            turn_is_over = time_is_up and any(len(names) < everyone for names in takers)
        if turn_is_over:
            self._leaders_turn, self._turn_ends = not self._leaders_turn, None
            self.source.rewind()

    def _note(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            if events := len(batch.records.offsets):
                self.latest = batch.records
                self._arrivals.append((time.monotonic(), events))
        if self._failing_since is not None:
            log.warning("%s: going on.", self.name)
        self.problem = self._failing_since = None

    def _pause_after(self, error: UnavailableError) -> float:
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            log.warning("%s: waiting, since %s", self.name, error)
        self.problem, waited = str(error), now - self._failing_since
        if waited > _PATIENCE_SECONDS and not self._follow:
            raise error
        return min(max(waited / 2, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)

    def _stop_model(self, error: ModelFullError) -> None:
        ledger = self._ledger
        with suppress(UnavailableError):  # The log says it all the same.
            ledger.stop(error.model, str(error))
        # A server goes on, so that its page and its metrics can say what happened.
        is_last = len(ledger.stopped) == len(ledger.config.models) and not ledger.config.listen
        if is_last or not self._follow:
            raise error
        log.error('%s "%s" has stopped, and the other models go on.', error, error.model)


class Worker:
    """Runs a config's sources in the background: to their ends, or following them."""

    def __init__(self, ledger: Ledger, *, follow: bool) -> None:
        self.ledger, self.follow, self.inbox = ledger, follow, Inbox(ledger.database)
        self.feeds = [
            Feed(name, source_of(ledger, name, self.inbox, follow=follow), ledger, follow=follow)
            for name in ledger.config.sources
            if ledger.config.models_of(name)
        ]
        self.stopping = threading.Event()
        """Set it, and the worker ends after the batches in hand."""
        self.failure: BaseException | None = None
        self._failed: set[str] = set()
        self._housekeeper = Housekeeper(ledger)
        # Read to the end, sources go one after another, so that a rerun gives the same order.
        shifts = [[feed] for feed in self.feeds] if follow else [self.feeds]
        self._readers = [self._thread(self._read, feeds) for feeds in shifts]
        self._tidier = self._thread(self._keep_tidy)

    def start(self) -> None:
        for thread in [*self._readers, self._tidier]:
            thread.start()

    def wait(self, timeout: float) -> bool:
        """Whether reading has ended, after waiting up to `timeout` seconds for that."""
        if busy := [thread for thread in self._readers if thread.is_alive()]:
            busy[0].join(timeout)
        return not any(thread.is_alive() for thread in self._readers)

    def has_read_all(self) -> bool:
        return all(feed.source.caught_up or feed.source.exhausted for feed in self.feeds)

    def close(self) -> None:
        self.stopping.set()
        for thread in [*self._readers, self._tidier]:
            if thread.is_alive():
                thread.join()

    def tidy(self) -> None:
        behind = {feed.name for feed in self.feeds if not feed.source.caught_up}
        with suppress(UnavailableError, PositionMovedError):  # The next round will do.
            self._housekeeper.tidy(behind)

    def health(self) -> Health:
        sources = {feed.name: feed.health() for feed in self.feeds}
        return Health(ready=not any(one.problem for one in sources.values()), sources=sources)

    def fields_seen(self, model: str) -> set[str]:
        sources = self.ledger.config.models[model].sources
        samples = (f.latest.sample(500) for f in self.feeds if f.latest and f.name in sources)
        return {field for sample in samples for event in sample for field in event}

    def _read(self, feeds: Sequence[Feed]) -> None:
        for feed in feeds:
            with closing(feed.source):
                try:
                    feed.run(self.stopping)
                except (SourceError, InputError) as error:
                    feed.problem = str(error)
                    self._failed.add(feed.name)
                    named = {other.name for other in self.feeds if not is_lessons(other.name)}
                    if not self.follow or named <= self._failed:
                        raise
                    log.error("%s has stopped, and the other sources go on: %s", feed.name, error)

    def _keep_tidy(self) -> None:
        while not self.stopping.wait(_TIDY_SECONDS):
            self.tidy()

    def _thread(self, work: Callable[..., None], *arguments: object) -> threading.Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                self.failure = self.failure or error
                self.stopping.set()

        return threading.Thread(target=guarded, daemon=True)
