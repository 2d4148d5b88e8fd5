"""What the routes share: a reporter that is kept fresh, the store's state, and the inbox."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar

import anyio
from starlette.requests import Request

from stream_bayes import limits
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import StreamBayesError, UnavailableError, did_you_mean
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.outputs.metrics import ReportCollector
from stream_bayes.report import Health, Report
from stream_bayes.server.answers import RETRY_SOON, RefusalError
from stream_bayes.sources.inbox import InboxSource
from stream_bayes.store.database import IN_MEMORY

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_REFRESH_SECONDS, _PROBE_SECONDS = 0.25, 0.5
_SILENT_SECONDS = 5
_LAST_POSTS_SECONDS = 5
_LOOKERS, _POSTERS = 4, 32


class Receipt(NamedTuple):
    """What tells a retry from a new request."""

    key: str | None
    body: bytes


class Service:
    def __init__(self, reporter: Reporter, worker: Worker) -> None:
        self.reporter, self.config, self._worker = reporter, reporter.config, worker
        self.collector = ReportCollector(self.report, reporter.database.size, worker.health)
        self.classifiers = {
            name: operator
            for name, operator in self.config.operators.items()
            if isinstance(operator, ClassifierOperator)
        }
        # Apart, so that a queue of scrapes holds up no post, nor a store that hangs a prediction.
        self._lookers = anyio.CapacityLimiter(_LOOKERS)
        self._posters = anyio.CapacityLimiter(_POSTERS)
        self._closed = threading.Event()
        self._store_error: str | None = None
        self._asked_at: float | None = None
        self._threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True)
            for job in ((reporter.refresh, _REFRESH_SECONDS), (self._probe, _PROBE_SECONDS))
        ]
        self._clock, self._latest_time = threading.Lock(), 0

    def __enter__(self) -> Self:
        self.reporter.refresh()  # After a restart, the first prediction knows all that was learned.
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if not self.store_problem():
            for thread in self._threads:
                thread.join(_SILENT_SECONDS)
            self._count_last_posts()

    def store_problem(self) -> str | None:
        return self._silence() or self._store_error

    def health(self) -> Health:
        health = self._worker.health()
        if problem := self.store_problem():
            health.ready = False
            for source in health.sources.values():
                source.problem = problem
        return health

    def report(self, prior: str | None = None, model: str | None = None) -> Report:
        self.check_store_answers()
        if model is not None:
            return Report({model: self.reporter.model_report(model, prior)})
        return self.reporter.report(prior)

    def check_store_answers(self) -> None:
        """A store that is down refuses at once, but one that hangs would hold the caller."""
        if silence := self._silence():
            raise UnavailableError(silence)

    def check_model(self, name: str) -> None:
        if name not in self.config.models:
            hint = did_you_mean(name[:100], self.config.models)
            raise RefusalError(404, f'there is no model "{name}".{hint}')

    def classifier(self, name: str) -> ClassifierOperator:
        self.check_model(name)
        if name not in self.classifiers:
            raise RefusalError(404, f'"{name}" is no classifier. /v1/report has its estimates.')
        return self.classifiers[name]

    async def look(self, work: Callable[[], Result]) -> Result:
        return await self._in_thread(work, self._lookers)

    async def post(self, inbox: str, records: Sequence[bytes], receipt: Receipt) -> bool:
        """Store records durably. False if this request was stored before."""
        worker = self._worker
        if self.config.store in (None, IN_MEMORY):
            raise RefusalError(
                422,
                "this server keeps nothing once it stops, so it takes no label, event or "
                "prediction with an id. Start `rate`, `experiment` or `classify` with "
                "--store FILE, or `run` a config. The demo takes no posts.",
            )
        if (backlog := worker.inbox.backlog(inbox)) > limits.INBOX_BACKLOG:
            message = f"{backlog:,} posted events are yet to be counted. Try again shortly."
            raise RefusalError(429, message, RETRY_SOON)
        self.check_store_answers()
        return await self._in_thread(
            lambda: worker.inbox.post(inbox, records, worker.committer.clock(), *receipt),
            self._posters,
        )

    def arrival_times(self, count: int) -> range:
        """Microseconds that never repeat, so that the later of two labels wins."""
        with self._clock:
            first = max(self._worker.committer.clock(), self._latest_time + 1)
            self._latest_time = first + count - 1
        return range(first, first + count)

    async def _in_thread(
        self, work: Callable[[], Result], threads: anyio.CapacityLimiter
    ) -> Result:
        """However long it takes, unless the store falls silent."""
        running = asyncio.ensure_future(
            anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=threads)
        )
        try:
            while not (await asyncio.wait([running], timeout=_PROBE_SECONDS))[0]:
                self.check_store_answers()
            return running.result()
        finally:
            running.cancel()

    def _silence(self) -> str | None:
        asked_at = self._asked_at
        if asked_at is not None and time.monotonic() - asked_at > _SILENT_SECONDS:
            return f"{self.reporter.database.name} has not answered for {_SILENT_SECONDS} seconds"
        return None

    def _probe(self) -> None:
        self._asked_at = time.monotonic()
        try:
            self._worker.committer.store_id()
            self._store_error = None
        except StreamBayesError as error:
            if not self._store_error and self._worker.wait(0):  # No source is left to say so.
                log.error("%s", error)
            self._store_error = str(error)
        self._asked_at = None

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        while not self._closed.wait(seconds):
            with suppress(StreamBayesError):  # Predictions go on from what was known.
                work()

    def _count_last_posts(self) -> None:
        """So that the closing report holds every post that was answered."""
        worker, out_of_time = self._worker, threading.Event()
        if worker.failure or not worker.wait(0):
            return
        timer = threading.Timer(_LAST_POSTS_SECONDS, out_of_time.set)
        timer.start()
        try:
            for runner in worker.runners:
                if isinstance(runner.source, InboxSource) and not runner.problem:
                    runner.source.stop_following()
                    runner.run(out_of_time)
        finally:
            timer.cancel()


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
