"""Emptying one destination's outbox in order: one worker at a time, with backoff."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from hashlib import sha256
from operator import attrgetter
from typing import Any
from uuid import uuid4

from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import StoreError, UnavailableError
from stream_bayes.models.operator import subject_of
from stream_bayes.publishing.messages import DeliveryError, Message, key_of, new_id
from stream_bayes.publishing.settings import ESTIMATES
from stream_bayes.report import DestinationHealth, ModelReport, Row
from stream_bayes.settings import MICROSECONDS, datetime_of, parse_duration
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.outbox import Outbox, OutboxState, Record
from stream_bayes.store.rejects import Reject, Rejects
from stream_bayes.store.snapshot import REJECTS
from stream_bayes.waiting import Backoff, Clock

log = logging.getLogger(__name__)

LEASE_SECONDS = 15.0
"""Longer than one attempt, and how long a killed worker holds the others up."""
_RENEW_AFTER = 0.1
_POLL_SECONDS = 0.25
_PRUNE_SECONDS = _WARN_SECONDS = 60
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS, _LONGEST_ASKED_SECONDS = 0.5, 30.0, 300.0
_LONGEST_PAUSE_SECONDS = 15.0
_DRIFTED_ROWS_A_SECOND = 1_000
_counts_of = attrgetter("trials", "successes")


def set_aside_id(destination: str) -> int:
    """What stands for a model's id. It is negative, and so is no model's."""
    return -1 - int.from_bytes(sha256(destination.encode()).digest()[:7])


def set_aside(
    connection: Connection, destination: str, refused: Mapping[Record, str], now: int
) -> None:
    """Keep messages as rejected events are, with the key as the partition. Lock the outbox."""
    number = set_aside_id(destination)
    kept = [Reject(one.key, 0, why, one.body, now) for one, why in refused.items()]
    Rejects(connection, number).add(kept)
    StoredCounts(connection, number).add_counters(REJECTS, Counter(refused.values()))


def pause_after(seconds: float, share: float = 0.05) -> float:
    """From the start of a report that nobody asked for, and took this long, to the next's."""
    return min(seconds / share, seconds + _LONGEST_PAUSE_SECONDS)


class ChangedRows:
    """The rows that have changed since a destination was last sent them.

    Only the latest figures matter, so they skip the outbox, and an outage piles nothing up.
    A fitted prior moves every row a little with each event, so those rows go less often.
    """

    def __init__(self, reporter: Reporter, clock: Clock, every: float) -> None:
        self._reporter, self._clock, self._every = reporter, clock, every
        self._reports: dict[str, ModelReport] = {}
        self._full_due: dict[str, float] = {}
        self._rows: dict[str, dict[str, Row | None]] = {}
        self._due, self._ended = 0.0, False
        self.unsent: list[Record] = []

    def refill(self, *, is_last: bool) -> None:
        """Find what has changed, once all that was found before has been sent."""
        began = time.monotonic()
        if self.unsent or self._ended or (began < self._due and not is_last):
            return
        for name in self._reporter.config.models:
            report = self._reporter.model_report(name)
            if report is self._reports.get(name):
                continue
            if in_full := is_last or began >= self._full_due.get(name, 0):
                drifting = len(report.rows) if getattr(report, "priors", ()) else 0
                self._reports[name] = report
                self._full_due[name] = began + drifting / _DRIFTED_ROWS_A_SECOND
            self.unsent += self._changes(name, report, in_full)
        self._ended = is_last
        self._due = began + max(self._every, pause_after(time.monotonic() - began))

    def start_over(self) -> None:
        """Another worker has been sending, so every row is sent anew."""
        self._reports, self.unsent, self._due, self._ended = {}, [], 0, False
        self._rows = {name: dict.fromkeys(rows) for name, rows in self._rows.items()}

    def _changes(self, name: str, report: ModelReport, in_full: bool) -> Iterator[Record]:
        before, now = self._rows.get(name, {}), datetime_of(self._clock())
        every_row: list[Row] = [*getattr(report, "overall", ()), *report.rows]
        rows: dict[str, Any] = {key_of(name, row.group): row for row in every_row}
        for key, row in rows.items():
            last = before.get(key)
            if last and not in_full and _counts_of(row) == _counts_of(last):
                rows[key] = last
            elif row != last:
                message = Message(
                    type=ESTIMATES,
                    time=now,
                    model=name,
                    group=row.group,
                    state=None,
                    text=f"{subject_of(name, row.group)}: {row.sentence()}.",
                    figures=row,
                )
                yield message.record(key)
        yield from (Record(new_id(), key, b"") for key in before.keys() - rows.keys())
        self._rows[name] = rows


class _Outcome(Enum):
    SENT = auto()
    EMPTY = auto()
    BLOCKED = auto()
    """By a failure, or by another worker's lease."""


class Sender:
    def __init__(self, name: str, reporter: Reporter, clock: Clock, *, follow: bool) -> None:
        self.name, self._database, self._clock = name, reporter.database, clock
        settings, self._follow = reporter.config.publish[name], follow
        self._destination = reporter.config.open_destination(name)
        every = parse_duration(settings.every) / MICROSECONDS
        self._estimates = ChangedRows(reporter, clock, every) if settings.takes(ESTIMATES) else None
        self.health = DestinationHealth()
        self.sent_at = 0.0
        """When a message was last delivered, on the monotonic clock."""
        self.finishing = threading.Event()
        """Set it, and `run` ends once everything is sent."""
        self._id = uuid4().hex
        self._renew_at: float | None = None
        """None without the lease."""
        self._backoff = Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        self._retry_at = self._prune_at = self._warn_at = 0.0

    def run(self, stop: threading.Event) -> None:
        try:
            while not stop.is_set():
                is_last, outcome = self.finishing.is_set(), _Outcome.BLOCKED
                with suppress(UnavailableError, StoreError):  # The sources say what is wrong.
                    outcome = self._step(is_last)
                if outcome is _Outcome.BLOCKED:
                    stop.wait(_POLL_SECONDS)
                elif outcome is _Outcome.EMPTY:
                    if is_last:
                        return
                    self.finishing.wait(_POLL_SECONDS)
        finally:
            with suppress(UnavailableError, StoreError):
                self._release()
            self._destination.close()

    def _step(self, is_last: bool) -> _Outcome:
        with self._database.reading() as connection:
            state = Outbox(connection, self.name).state()
            reasons = StoredCounts(connection, set_aside_id(self.name)).counters(REJECTS)
        self.health.set_aside = sum(reasons.values())
        self._prune_set_aside()
        self.health.waiting, self.health.dropped = state.waiting, state.dropped
        estimates = self._estimates if self._follow or is_last else None
        if not (state.waiting or estimates):
            self._recover()
            self._release()
            return _Outcome.EMPTY
        if time.monotonic() < self._retry_at or not self._hold_lease(state):
            return _Outcome.BLOCKED
        try:
            sent = self._send_queued() | bool(
                estimates and self._send_estimates(estimates, is_last)
            )
        except DeliveryError as error:
            self._back_off(error)
            self._release()  # Another worker may be able to reach it.
            return _Outcome.BLOCKED
        self._recover()
        self.sent_at = time.monotonic() if sent else self.sent_at
        return _Outcome.SENT if sent else _Outcome.EMPTY

    def _send_queued(self) -> bool:
        with self._database.reading() as connection:
            records, last = Outbox(connection, self.name).oldest(self._destination.most)
        if records:
            refused = self._destination.send(records)
            with self._database.writing() as connection:
                outbox = Outbox(connection, self.name)
                if refused:
                    outbox.remove_through(0)  # For its lock.
                    # One that has gone meanwhile was erased, or set aside by another worker.
                    waiting, _ = outbox.oldest(len(records))
                    refused = {one: refused[one] for one in waiting if one in refused}
                    set_aside(connection, self.name, refused, self._clock())
                outbox.remove_through(last)
            self._warn_of(refused)
        return bool(records)

    def _send_estimates(self, estimates: ChangedRows, is_last: bool) -> bool:
        estimates.refill(is_last=is_last)
        # A large report may have outlasted the lease.
        if not (estimates.unsent and self._hold_lease()):
            return False
        if records := estimates.unsent[: self._destination.most]:
            if refused := self._destination.send(records):
                with self._database.writing() as connection:
                    Outbox(connection, self.name).remove_through(0)  # For its lock.
                    set_aside(connection, self.name, refused, self._clock())
                self._warn_of(refused)
            del estimates.unsent[: len(records)]
        return True

    def _warn_of(self, refused: dict[Record, str]) -> None:
        if refused and time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_SECONDS
            reason = next(iter(refused.values()))
            log.warning("publish.%s: a message is set aside, since %s.", self.name, reason)

    def _prune_set_aside(self) -> None:
        if self.health.set_aside and time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + _PRUNE_SECONDS
            with self._database.writing() as connection:
                Rejects(connection, set_aside_id(self.name)).prune(self._clock())

    def _hold_lease(self, state: OutboxState | None = None) -> bool:
        now, began = self._clock(), time.monotonic()
        if self._renew_at is not None and began < self._renew_at:
            return True
        self._renew_at = None
        if state and state.is_held_against(self._id, now):
            return False
        with self._database.writing() as connection:
            until = now + round(LEASE_SECONDS * MICROSECONDS)
            if (last := Outbox(connection, self.name).lease(self._id, now, until)) is None:
                return False
        if self._estimates and last != self._id:
            self._estimates.start_over()
        self._renew_at = began + LEASE_SECONDS * _RENEW_AFTER
        return True

    def _release(self) -> None:
        if self._renew_at is not None:
            self._renew_at = None
            with self._database.writing() as connection:
                Outbox(connection, self.name).release(self._id)

    def _back_off(self, error: DeliveryError) -> None:
        if not self._backoff.failures:
            log.warning("publish.%s: will retry, since %s.", self.name, error)
        self.health.problem = str(error)
        asked = min(error.retry_after, _LONGEST_ASKED_SECONDS)
        self._retry_at = time.monotonic() + max(self._backoff.failed(), asked)

    def _recover(self) -> None:
        if self._backoff.failures:
            log.warning("publish.%s: going on.", self.name)
        self._backoff.reset()
        self.health.problem, self._retry_at = None, 0
