"""The text of /metrics: the report, the worker's health, and the server's process and requests.

A model with many groups is scraped by a process of its own.
"""

import gc
import logging
import multiprocessing
import signal
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from http import HTTPMethod
from importlib.metadata import version
from multiprocessing.connection import Connection

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Info,
    PlatformCollector,
    ProcessCollector,
    disable_created_metrics,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_bayes.config import Config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import StreamBayesError
from stream_bayes.outputs.metrics import PREFIX, Lines, exposition, model_lines, worker_lines
from stream_bayes.report import ModelReport
from stream_bayes.selection import FOR_METRICS
from stream_bayes.store.database import IN_MEMORY, Database

log = logging.getLogger(__name__)

OWN = {
    "build_info": "1, with the server's `version`",
    "http_requests_total": "Requests answered, by `method`, `route` and `status`",
    "http_request_duration_seconds": "A histogram of the time to answer, by `route`",
}
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_OTHER = "other"
# A scrape holds the GIL, which a post or a commit must win back dozens of times. From here on,
# that costs them more than a second process costs in memory.
_MANY_GROUPS = 10_000
# Half of Prometheus's default timeout, which leaves the other half to do without the process.
_PATIENCE_SECONDS = 5
_HUNG_SECONDS, _RESTART_SECONDS, _EXIT_SECONDS = 120, 60, 5


class Scraper:
    """Any number of threads may use it."""

    def __init__(self, reporter: Reporter, worker: Worker) -> None:
        self._reporter, self._worker = reporter, worker
        self._here, self._process = _Renderer(reporter), _ScrapeProcess(reporter)

    def text(self) -> bytes:
        try:
            size = self._reporter.database.size()
            models = [self._lines(name) for name in self._reporter.config.models]
        except StreamBayesError:
            return self.text_without_store()
        return exposition([self._worker_lines(size), *models])

    def text_without_store(self) -> bytes:
        return exposition([self._worker_lines(None)])

    def close(self) -> None:
        self._process.close()

    def _worker_lines(self, store_bytes: int | None) -> Lines:
        return worker_lines(store_bytes, self._worker.health(), self._worker.destinations)

    def _lines(self, name: str) -> Lines:
        # Only this process knows why it has stopped counting a model.
        is_stopped = name in self._worker.committer.stopped
        if self._here.is_large(name) and not is_stopped and (lines := self._process.lines(name)):
            return lines
        lines = self._here.lines(name)
        if self._here.is_large(name):
            self._process.start()
        return lines


class OwnMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        PlatformCollector(registry=registry)
        build = Info(f"{PREFIX}build", OWN["build_info"], registry=registry)
        build.info({"version": version("stream-bayes")})
        name, labels = "http_requests_total", ["method", "route", "status"]
        self._requests = Counter(PREFIX + name, OWN[name], labels, registry=registry)
        name = "http_request_duration_seconds"
        self._durations = Histogram(
            PREFIX + name, OWN[name], ["route"], registry=registry, buckets=_SECONDS
        )

    def measured(self, app: ASGIApp, routes_of: FastAPI) -> ASGIApp:
        """Labels hold a route's template and nothing of the caller's, so their number is fixed."""
        # A route doesn't know its prefix. One that has several goes by the first.
        contexts = reversed(list(iter_route_contexts(routes_of.routes)))
        paths = {id(context.original_route): context.path for context in contexts}

        async def measure(scope: Scope, receive: Receive, send: Send) -> None:
            began, status = time.perf_counter(), 500

            async def note_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, note_status)
            finally:
                route = paths.get(id(scope.get("route")), _OTHER)
                method = scope["method"] if scope["method"] in HTTPMethod.__members__ else _OTHER
                self._requests.labels(method, route, status).inc()
                self._durations.labels(route).observe(time.perf_counter() - began)
                log.debug("%s %s %d", method, route, status)  # The path may hold a write key.

        return measure


class _Renderer:
    """Keeps a model's lines while its report stands still."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._latest: dict[str, tuple[ModelReport, Lines]] = {}

    def lines(self, name: str) -> Lines:
        report = self._reporter.model_report(name, None, FOR_METRICS)
        kept = self._latest.get(name)
        if kept is None or kept[0] is not report:
            max_series = self._reporter.config[name].operator.max_series
            kept = self._latest[name] = report, model_lines(name, report, max_series)
        return kept[1]

    def is_large(self, name: str) -> bool:
        kept = self._latest.get(name)
        return kept is not None and getattr(kept[0], "groups", 0) >= _MANY_GROUPS


class _ScrapeProcess:
    """It only reads the store, and ends with its pipe, however the server ends."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._lock = reporter, threading.Lock()
        self._running: tuple[multiprocessing.process.BaseProcess, Connection] | None = None
        self._asker = ThreadPoolExecutor(1)
        self._late: Future[Lines | None] | None = None
        """An answer that a scrape gave up on. The process may only be slow, so it is given time."""
        self._start_due = self._pause = 0.0

    def start(self) -> None:
        reporter, spawning = self._reporter, multiprocessing.get_context("spawn")
        with self._lock, suppress(OSError):  # With no room for a process, scrapes go on here.
            is_due = time.monotonic() >= self._start_due
            if self._running or not is_due or reporter.database.url == IN_MEMORY:
                return
            ours, theirs = spawning.Pipe()
            # A copy of the config has none of its cached operators.
            setup = (theirs, replace(reporter.config), reporter.database.url, reporter.following)
            with theirs:
                process = spawning.Process(target=_answer, args=setup, daemon=True)
                process.start()
            self._running = process, ours

    def lines(self, name: str) -> Lines | None:
        """None if it can't answer in time. The caller meets the same trouble, or does the work."""
        if not self._running or (self._late and not self._late.done()):
            return None
        asked = self._asker.submit(self._ask, name)
        try:
            return asked.result(_PATIENCE_SECONDS)
        except TimeoutError:
            if not asked.cancel():
                self._late = asked
            return None

    def close(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].join(_EXIT_SECONDS)

    def _ask(self, name: str) -> Lines | None:
        if not (running := self._running):
            return None
        process, pipe = running
        # Unlike a timeout on the first byte, this also ends an answer that stops half way.
        watchdog = threading.Timer(_HUNG_SECONDS, process.kill)
        watchdog.start()
        try:
            pipe.send(name)
            lines: Lines = pipe.recv()
        except (EOFError, OSError):
            # It is replaced at once, unless the one before it gave no answer either.
            self._start_due, self._pause = time.monotonic() + self._pause, _RESTART_SECONDS
            self.close()
            return None
        finally:
            watchdog.cancel()
        self._pause = 0
        return lines


def _answer(pipe: Connection, config: Config, store: str, following: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server.
    with suppress(EOFError, OSError, StreamBayesError), closing(Database(store)) as database:
        renderer = _Renderer(Reporter(config, database, following=following))
        gc.freeze()  # A collection would walk all that is imported.
        while True:
            pipe.send(renderer.lines(pipe.recv()))
