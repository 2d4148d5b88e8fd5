"""One run of a config: count, serve and show progress, then report."""

import errno
import logging
from collections.abc import Iterator, Set
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stream_bayes.cli.new_files import check_not_store_or_input
from stream_bayes.cli.options import OutputFlags
from stream_bayes.cli.progress import showing_progress
from stream_bayes.cli.reloading import Reloader, log_kept
from stream_bayes.cli.report_output import rejects_of, write_report
from stream_bayes.cli.signals import stopping_on_signals
from stream_bayes.cli.stores import open_to_count
from stream_bayes.cli.terminal import say
from stream_bayes.config import Config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError, InputError, SourceError, StreamBayesError
from stream_bayes.publishing.publisher import Publisher
from stream_bayes.selection import NO_PERIOD, NO_ROWS, PeriodSelection
from stream_bayes.sources import HTTP
from stream_bayes.store.database import Database

if TYPE_CHECKING:
    from stream_bayes.server import Listener

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_LARGE_BLOCK_BYTES = 16 * 2**20


def run_session(
    config: Config,
    output: OutputFlags,
    *,
    follow: bool,
    reloader: Reloader | None = None,
    period: PeriodSelection = NO_PERIOD,
) -> None:
    check_not_store_or_input("html", output.html, config)
    posted = any(one.url == HTTP for one in config.event_sources.values())
    if posted and config.store is None:
        raise ConfigError("the source http needs --store FILE, or its posts would be lost at exit.")
    # Once glibc has freed a block this large, it reuses smaller ones from batch to batch, and
    # doesn't have the kernel map each afresh. See M_MMAP_THRESHOLD in mallopt(3).
    bytes(_LARGE_BLOCK_BYTES)
    with ExitStack() as stack:
        database, listener = stack.enter_context(open_to_count(config.store)), None
        if config.listen:
            from stream_bayes.server import Listener

            listener = stack.enter_context(closing(Listener(config.listen)))
        _Session(database, listener, output, follow, reloader, period).run(config)


@dataclass
class _Session:
    database: Database
    listener: "Listener | None"
    output: OutputFlags
    follow: bool
    reloader: Reloader | None
    period: PeriodSelection
    fallback: Config | None = None
    """The config before a reload, until every source of the new one is being read."""
    failed_before: Set[str] = frozenset()

    def run(self, config: Config | None) -> None:
        while config:
            try:
                config = self._run(config)
            except StreamBayesError as error:
                if self.fallback is None:
                    raise
                log_kept(error)
                config, self.fallback = self.fallback, None

    def _run(self, config: Config) -> Config | None:
        """Returns the config that is to follow this one, if any."""
        follow, output, period = self.follow, self.output, self.period
        worker = Worker(Committer(config, self.database), follow=follow)
        reporter = Reporter(config, self.database, following=follow, committer=worker.committer)
        if output.rows.sorted_by or period:  # A mistake is refused before a long read.
            reporter.report(rows=output.rows, period=period)
        with stopping_on_signals(worker.stopping) as signals:
            with closing(Publisher(worker, reporter)) as publisher:
                successor = self._work(worker, reporter, publisher)
                publisher.finish(interrupted=lambda: bool(signals or successor))
            if successor and not signals:
                log.info("Starting again with the new config.")
                self.fallback, self.failed_before = self.fallback or config, worker.failed
                return successor
            # Ctrl-C ends a pipe's writer too, perhaps in the middle of an event.
            if worker.failure and not signals:
                raise worker.failure
            self.fallback = None
            if not follow and (signals or not worker.has_read_all()):
                say("Stopped before the end. The report is of what was read.")
            elif not follow:
                _fail_on_mistakes(worker, reporter)
                if config.store:
                    worker.maintain()
            write_report(reporter, output, period=period)
        if worker.failure:
            raise worker.failure
        return None

    def _work(self, worker: Worker, reporter: Reporter, publisher: Publisher) -> Config | None:
        listener, stays_up = self.listener, self.listener and self.follow
        with ExitStack() as stack:
            if listener:
                stack.enter_context(listener.serving(reporter, worker))
                log.info("Serving at %s", listener.url)
            stack.enter_context(closing(worker))
            stack.enter_context(_until_terminal_closes())
            address = listener.url if listener else None
            tick = stack.enter_context(
                showing_progress(worker, reporter, address, tables=self.output.is_table)
            )
            worker.start()
            publisher.start()
            # A pipe may have closed, and someone still want the page.
            while not worker.wait(_TICK_SECONDS) or (
                stays_up and not worker.stopping.wait(_TICK_SECONDS)
            ):
                if not stays_up:  # A server's probes say what is wrong.
                    self.database.check_files()
                tick()
                if successor := self._successor(worker):
                    return successor
            if listener and not (self.fallback and worker.failure):
                listener.close()
        return None

    def _successor(self, worker: Worker) -> Config | None:
        if self.reloader is None or worker.stopping.is_set():
            return None
        if self.fallback:
            for runner in worker.runners:
                if runner.name in worker.failed - self.failed_before:
                    raise SourceError(f"{runner.name}: {runner.problem}")
            if worker.health().ready:
                self.fallback = None
                log.info("The new config is in use.")
        return self.reloader.new_config(worker.committer.config, self.database)


def _fail_on_mistakes(worker: Worker, reporter: Reporter) -> None:
    """Fail rather than print a report that a misspelt field or value has left empty."""
    config, report = reporter.config, reporter.report(rows=NO_ROWS)
    for name, model in report.models.items():
        if reporter.mistakes(name):
            for setting, message, certain in reporter.mistakes(name, worker.fields_seen(name)):
                # One model of a config may well wait for events that are yet to come.
                if certain or config.path is None:
                    raise ConfigError(f"{config[name].place_of(setting)}: {message}")
        if model.rejected and not model.events:
            raise InputError(f"{name}: nothing could be counted. {rejects_of(report, name)}")


@contextmanager
def _until_terminal_closes() -> Iterator[None]:
    """Ignore the error of drawing on a closed terminal, so that the report is still written."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO:
            raise
