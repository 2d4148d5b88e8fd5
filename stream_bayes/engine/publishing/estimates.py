"""The rows that have changed since a destination was last sent them."""

import time
from collections.abc import Iterator

from stream_bayes.engine.clock import Clock
from stream_bayes.engine.publishing.pacing import pause_after
from stream_bayes.engine.reporter import Reporter
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.models.states import subject_of
from stream_bayes.publishing.messages import Message, key_of, new_id
from stream_bayes.publishing.settings import ESTIMATES
from stream_bayes.report import ModelReport, Row
from stream_bayes.settings import datetime_of
from stream_bayes.store.outbox import Record


class Estimates:
    """Only the latest figures matter, so they skip the outbox, and an outage piles nothing up."""

    def __init__(self, reporter: Reporter, clock: Clock, every: float) -> None:
        self._reporter, self._clock, self._every = reporter, clock, every
        self._reports: dict[str, ModelReport] = {}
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
            if report is not self._reports.get(name):
                self.unsent += self._changes(name, report)
        self._ended = is_last
        self._due = began + max(self._every, pause_after(time.monotonic() - began))

    def start_over(self) -> None:
        """Another worker has been sending, so every row is sent anew."""
        self._reports, self.unsent, self._due, self._ended = {}, [], 0, False
        self._rows = {name: dict.fromkeys(rows) for name, rows in self._rows.items()}

    def _changes(self, name: str, report: ModelReport) -> Iterator[Record]:
        before, now = self._rows.get(name, {}), datetime_of(self._clock())
        every_row: list[Row] = [*getattr(report, "overall", ()), *report.rows]
        rows = {key_of(name, row.group): row for row in every_row}
        for key, row in rows.items():
            if row != before.get(key):
                message = Message(
                    type=ESTIMATES,
                    time=now,
                    model=name,
                    group=row.group,
                    state=None,
                    text=_sentence(name, row),
                    figures=row,
                )
                yield message.record(key)
        yield from (Record(new_id(), key, b"") for key in before.keys() - rows.keys())
        self._reports[name], self._rows[name] = report, dict(rows)


def _sentence(model: str, row: Row) -> str:
    subject = subject_of(model, row.group)
    if not isinstance(row, RateRow) or row.mle is None or row.map is None:
        return f"{subject}: no estimate yet."
    return f"{subject}: MLE {row.mle:.4g} and MAP {row.map:.4g}, from {row.trials:,} trials."
