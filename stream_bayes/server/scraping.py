"""The text of /metrics. A rate with many groups is scraped by a process of its own."""

import gc
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from stream_bayes.config import Config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import StreamBayesError
from stream_bayes.outputs.metrics import Lines, exposition, model_lines, worker_lines
from stream_bayes.report import Health, ModelReport
from stream_bayes.selection import FOR_METRICS
from stream_bayes.store.database import IN_MEMORY, Database

# A scrape holds the GIL, which a post or a commit must win back dozens of times. From here on,
# that costs them more than a second process costs in memory.
_MANY_GROUPS = 10_000
# Half of Prometheus's default timeout, which leaves the other half to do without the process.
_PATIENCE_SECONDS = 5
_HUNG_SECONDS, _RESTART_SECONDS, _EXIT_SECONDS = 120, 60, 5


class Scraper:
    """Any number of threads may use it."""

    def __init__(
        self, reporter: Reporter, committer: Committer, health: Callable[[], Health]
    ) -> None:
        self._reporter, self._committer, self._health = reporter, committer, health
        self._here, self._process = _Renderer(reporter), _ScrapeProcess(reporter)

    def text(self) -> bytes:
        try:
            size = self._reporter.database.size()
            models = [self._lines(name) for name in self._reporter.config.models]
        except StreamBayesError:
            return self.text_without_store()
        return exposition([worker_lines(size, self._health()), *models])

    def text_without_store(self) -> bytes:
        return exposition([worker_lines(None, self._health())])

    def close(self) -> None:
        self._process.close()

    def _lines(self, name: str) -> Lines:
        # Only this process knows why it has stopped counting a model.
        is_stopped = name in self._committer.stopped
        if self._here.is_large(name) and not is_stopped and (lines := self._process.lines(name)):
            return lines
        lines = self._here.lines(name)
        if self._here.is_large(name):
            self._process.start()
        return lines


class _Renderer:
    """Keeps a model's lines while its report stands still."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._latest: dict[str, tuple[ModelReport, Lines]] = {}

    def lines(self, name: str) -> Lines:
        report, kept = self._reporter.model_report(name, None, FOR_METRICS), self._latest.get(name)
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
                (process := spawning.Process(target=_answer, args=setup, daemon=True)).start()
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
        (watchdog := threading.Timer(_HUNG_SECONDS, process.kill)).start()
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
