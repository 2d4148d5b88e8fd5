"""Finding the states that have changed, logging them, and the threads that send them on."""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import msgspec

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.engine.committer import SUPERSEDED
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import SourceRunner, Worker
from stream_bayes.errors import ConfigError, StoreError, UnavailableError
from stream_bayes.models.operator import OK, WITHDRAWN, State
from stream_bayes.publishing import sender as sending
from stream_bayes.publishing.messages import Message
from stream_bayes.publishing.sender import Sender, pause_after
from stream_bayes.report import Group
from stream_bayes.settings import MICROSECONDS, datetime_of, setting_named
from stream_bayes.sources.source import BEGINNING
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.database import Database
from stream_bayes.store.outbox import NO_MODEL, Announced, AnnouncedStates, Announcements, Outbox
from stream_bayes.waiting import is_ahead

log = logging.getLogger(__name__)


_RECENT_SECONDS = 10
DOWN_SECONDS = 30.0
"""How long a source must be away, or back, before that is announced."""
_SEEN_EVERY = 5 * MICROSECONDS
_SENDERS_RETRY_WITHIN = 60 * MICROSECONDS
_LEAP, _LEAP_DOUBTED_FOR = 3_600 * MICROSECONDS, 60 * MICROSECONDS
_ROUND_SECONDS = 0.5
_RETRYING_SECONDS = 3
_LAST_ATTEMPT_SECONDS = 2


class Freshness:
    """Whether a model's counts are of the present, or of somewhere in a backlog.

    A busy stream is never read to its end. It is enough to have what it held a moment ago.
    """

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


class Announcer:
    def __init__(self, worker: Worker, reporter: Reporter) -> None:
        self._worker, self._reporter, self._config = worker, reporter, reporter.config
        self._database, self._clock = reporter.database, worker.committer.clock
        self._down_since: dict[str, float] = {}
        self._first_look: int | None = None
        self._last_look: int | None = None
        self._leapt_to: int | None = None

    def announce_sources(self) -> None:
        since, self._down_since = self._down_since, {}
        states = self._source_states(since)
        self._announce(None, NO_MODEL, lambda: states)
        # Not reached while the store is away, which is no fault of the sources.
        self._down_since = since

    def announce_model(self, name: str, *, up_to_date: bool) -> None:
        """The figures of a model that is not `up_to_date` are of the past, so they must wait."""
        if self._worker.committer.stopped.get(name) is not SUPERSEDED:  # Else it is another's.
            states = partial(self._model_states, name, up_to_date)
            self._announce(name, self._worker.committer.ids[name], states)

    def _source_states(self, down_since: dict[str, float]) -> Iterator[State]:
        now, worker = time.monotonic(), self._worker
        for runner in worker.runners:
            name, problem = runner.name, runner.problem
            if name not in self._config.event_sources or not worker.committer.models_of(name):
                continue
            group: Group = {"source": name}
            figures = runner.health()
            if name in worker.failed:
                text = f"The source {name} has stopped: {problem}"
                yield State("source", group, "down", text, figures, hold=DOWN_SECONDS)
            elif problem is None:
                down_since.pop(name, None)
                text = f"The source {name} is being read again."
                yield State("source", group, OK, text, figures, hold=DOWN_SECONDS)
            elif runner.is_waiting and now - down_since.setdefault(name, now) >= DOWN_SECONDS:
                text = f"The source {name} is down: {problem}"
                yield State("source", group, "down", text, figures, hold=DOWN_SECONDS)

    def _model_states(self, name: str, up_to_date: bool) -> Iterator[State]:
        with self._database.reading() as connection:
            record = catalog.records(connection).get(name)
        if record is None or record.id != self._worker.committer.ids[name]:
            return  # It was reset just now.
        if record.stopped:
            yield State("source", {}, "stopped", f"{name} has stopped counting. {record.stopped}")
        elif up_to_date and name not in self._worker.committer.stopped:
            yield State("source", {}, OK, f"{name} is counting again.")
            if self._worker.follow and self._gap_is_silence(name):
                self._reporter.runtimes[name].note_if_quiet()
            yield from self._reporter.states(name)

    def _gap_is_silence(self, name: str) -> bool:
        """Not just after the clock leapt. Nor at a start, since nothing could be posted before."""
        now, sources = self._clock(), self._config.models[name].sources
        if now - (self._last_look or now) > _LEAP:
            self._leapt_to = now
        self._first_look, self._last_look = min(self._first_look or now, now), now
        if self._leapt_to and 0 <= now - self._leapt_to < _LEAP_DOUBTED_FOR:
            return False
        is_posted = any(self._config.sources[source].url == "http" for source in sources)
        return not is_posted or now - self._first_look >= _SENDERS_RETRY_WITHIN

    def _announce(
        self, name: str | None, model: int, current: Callable[[], Iterable[State]]
    ) -> None:
        # Read first, so that no report can undo what was announced from a later one.
        with self._database.reading() as connection:
            before = AnnouncedStates(connection, model).all()
        now, due = self._clock(), {}
        for state in current():
            if before or state.state not in (OK, WITHDRAWN):
                key = _key_of(state)
                if self._is_due(state, before.get(key), now):
                    due[key] = state
        if not due:
            return
        with self._database.writing() as connection:
            catalog.lock(connection)
            messages = list(self._record(connection, name, model, before, due))
            for destination, settings in sorted(self._config.publish.items()):
                wanted = [one.record() for one in messages if settings.takes(one.type)]
                Outbox(connection, destination).add(wanted)
        for message in messages:
            if self._worker.follow and message.type != "source":  # The worker has logged those.
                log.info("%s", message.text)

    def _is_due(self, state: State, last: Announced | None, now: int) -> bool:
        """Whether it has changed, or it is time to note that it still holds."""
        is_stale = state.stale and datetime_of(now) > state.stale
        if is_stale and state.state != OK and self._worker.follow:
            return False
        if last is None:
            return state.state not in (OK, WITHDRAWN)
        unseen_for = math.inf if is_ahead(last.seen, now) else now - last.seen
        if state.state == last.state:
            return bool(state.hold) and state.state != OK and unseen_for >= _SEEN_EVERY
        # A run that reads to the end looks only once, so it can't flap, and can't wait.
        if state.state != OK or not self._worker.follow:
            return True
        return not state.hold or unseen_for >= state.hold * MICROSECONDS

    def _record(
        self,
        connection: Connection,
        name: str | None,
        model: int,
        before: dict[str, Announced],
        due: dict[str, State],
    ) -> Iterator[Message]:
        stored, now = AnnouncedStates(connection, model), self._clock()
        latest = stored.all()
        for key, state in due.items():
            if (last := latest.get(key)) != before.get(key):
                continue  # Another worker was quicker.
            if last and last.state == state.state:
                stored.put(key, last._replace(seen=now))
                continue
            message = Message(
                type=state.type,
                time=datetime_of(now),
                model=name,
                group=state.group,
                state=state.state,
                text=state.text,
                figures=state.figures() if callable(state.figures) else state.figures or {},
            )
            encoded = msgspec.json.encode(message)
            number = Announcements(connection).add(now, name or "", state.type, encoded)
            stored.put(key, Announced(state.state, number, now))
            yield message


def _key_of(state: State) -> str:
    """A digest, since a group's names may be too long for an index."""
    spelled = msgspec.json.encode([state.type, state.group, state.about], order="sorted")
    return hashlib.sha256(spelled).hexdigest()[:32]


class Changes(msgspec.Struct):
    changes: list[Message]
    """Oldest first."""
    more: bool
    """Whether older ones were left out."""


def read_changes(
    config: Config,
    database: Database,
    last: int,
    *,
    model: str | None = None,
    kind: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Changes:
    if not 1 <= last <= limits.CHANGES_KEPT:
        raise ConfigError(f"last: give a number from 1 to {limits.CHANGES_KEPT:,}.")
    if model is not None:
        _ = config[model]  # Names the nearest, if there is no such model.
    period = {}
    for name, text in {"since": since, "until": until}.items():
        with setting_named(name):
            period[name] = config[model or min(config.models)].parse_time(text) if text else None
    with database.reading() as connection:
        found = Announcements(connection).newest(last + 1, model=model, kind=kind, **period)
    decode = msgspec.json.Decoder(Message).decode
    return Changes([decode(message) for message in found[-last:]], more=len(found) > last)


class Publisher:
    def __init__(self, worker: Worker, reporter: Reporter) -> None:
        self._worker, self._announcer = worker, Announcer(worker, reporter)
        config, clock = reporter.config, worker.committer.clock
        self._freshness = {name: Freshness(worker, name) for name in config.models}
        self._due = dict.fromkeys(config.models, 0.0)
        self._closed = threading.Event()
        self._watcher = worker.thread(self._watch)
        senders = [Sender(name, reporter, clock, follow=worker.follow) for name in config.publish]
        self._senders = {sender: worker.thread(sender.run, self._closed) for sender in senders}
        worker.destinations = {sender.name: sender.health for sender in senders}
        # Nobody could read the log of a store that is thrown away.
        self._is_kept = bool(config.store or config.listen)

    def start(self) -> None:
        if self._worker.follow and self._is_kept:
            self._watcher.start()
        for thread in self._senders.values():
            thread.start()

    def finish(self, interrupted: Callable[[], bool]) -> None:
        """Once the worker has ended: announce how it did, and send what the receivers take."""
        worker = self._worker
        self._join(self._watcher)
        with suppress(UnavailableError, StoreError):
            if self._is_kept:
                self._announcer.announce_sources()
                has_all = not (worker.follow or worker.failure) and worker.has_read_all()
                for name in self._due:
                    self._announcer.announce_model(name, up_to_date=has_all)
        began = time.monotonic()
        for sender in self._senders:
            sender.finishing.set()
        for sender, thread in self._senders.items():
            while thread.is_alive():
                patience = _RETRYING_SECONDS if sender.health.problem else sending.LEASE_SECONDS + 1
                waited = time.monotonic() - max(began, sender.sent_at)
                if interrupted():
                    patience, waited = _LAST_ATTEMPT_SECONDS, time.monotonic() - began
                if waited > patience:
                    _log_unsent(sender)
                    break
                thread.join(0.05)

    def close(self) -> None:
        self._closed.set()
        for sender, thread in self._senders.items():
            sender.finishing.set()
            self._join(thread)

    def _watch(self) -> None:
        while not self._worker.stopping.wait(_ROUND_SECONDS):
            with suppress(UnavailableError, StoreError):  # The sources say what is wrong.
                self._announcer.announce_sources()
                for name, freshness in self._freshness.items():
                    up_to_date, began = freshness.look(), time.monotonic()
                    if began >= self._due[name]:
                        self._announcer.announce_model(name, up_to_date=up_to_date)
                        share = self._worker.committer.runtimes[name].announcing_share
                        self._due[name] = began + pause_after(time.monotonic() - began, share)

    @staticmethod
    def _join(thread: threading.Thread) -> None:
        if thread.is_alive():
            thread.join(_LAST_ATTEMPT_SECONDS)


def _log_unsent(sender: Sender) -> None:
    if sender.health.waiting or sender.health.problem:
        problem, waiting = sender.health.problem or "not all was sent", f"{sender.health.waiting:,}"
        text = "publish.%s: %s. The next run sends what is left; the outbox holds %s."
        log.warning(text, sender.name, problem, waiting)
