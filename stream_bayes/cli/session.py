"""One run of a config: count, serve and show progress, then report."""

import errno
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from stream_bayes.cli.new_files import check_not_store_or_input
from stream_bayes.cli.options import OutputFlags
from stream_bayes.cli.progress import showing_progress
from stream_bayes.cli.report_output import rejects_of, write_report
from stream_bayes.cli.signals import stopping_on_signals
from stream_bayes.cli.stores import open_to_count
from stream_bayes.cli.terminal import say
from stream_bayes.config import Config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.publishing.publisher import Publisher
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.selection import NO_ROWS
from stream_bayes.sources import HTTP

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_LARGE_BLOCK_BYTES = 16 * 2**20


def run_session(config: Config, output: OutputFlags, *, follow: bool) -> None:
    check_not_store_or_input("html", output.html, config)
    posted = any(one.url == HTTP for one in config.event_sources.values())
    if posted and config.store is None:
        raise ConfigError("the source http needs --store FILE, or its posts would be lost at exit.")
    # Once glibc has freed a block this large, it reuses smaller ones from batch to batch, and
    # doesn't have the kernel map each afresh. See M_MMAP_THRESHOLD in mallopt(3).
    bytes(_LARGE_BLOCK_BYTES)
    with open_to_count(config.store) as database:
        worker = Worker(Committer(config, database), follow=follow)
        reporter = Reporter(config, database, following=follow, committer=worker.committer)
        if output.rows.sorted_by:  # A misspelt field is refused before a long read.
            reporter.report(rows=output.rows)
        with stopping_on_signals(worker.stopping) as signals:
            with closing(Publisher(worker, reporter)) as publisher:
                _work(worker, reporter, publisher, output)
                publisher.finish(interrupted=lambda: bool(signals))
            # Ctrl-C ends a pipe's writer too, perhaps in the middle of an event.
            if worker.failure and not signals:
                raise worker.failure
            if not follow and (signals or not worker.has_read_all()):
                say("Stopped before the end. The report is of what was read.")
            elif not follow:
                _fail_on_mistakes(worker, reporter)
                if config.store:
                    worker.maintain()
            write_report(reporter, output)
        if worker.failure:
            raise worker.failure


def _work(worker: Worker, reporter: Reporter, publisher: Publisher, output: OutputFlags) -> None:
    listen = reporter.config.listen
    with ExitStack() as stack:
        address = None
        if listen:
            from stream_bayes.server import serving

            address = stack.enter_context(serving(listen, reporter, worker))
            log.info("Serving at %s", address)
        stack.enter_context(closing(worker))
        stack.enter_context(_until_terminal_closes())
        tick = stack.enter_context(
            showing_progress(worker, reporter, address, tables=output.is_table)
        )
        worker.start()
        publisher.start()
        while not worker.wait(_TICK_SECONDS):
            if not (listen and worker.follow):  # A server stays up, and its probes say why.
                reporter.database.check_files()
            tick()
        # A pipe has closed, but someone may still want the page.
        while listen and worker.follow and not worker.stopping.wait(_TICK_SECONDS):
            tick()


def _fail_on_mistakes(worker: Worker, reporter: Reporter) -> None:
    """Fail rather than print a report that a misspelt field or value has left empty."""
    config, report = reporter.config, reporter.report(rows=NO_ROWS)
    for name, model in report.models.items():
        if reporter.mistakes(name):
            for setting, message, certain in reporter.mistakes(name, worker.fields_seen(name)):
                # One model of a config may well wait for events that are yet to come.
                if certain or config.path is None:
                    raise ConfigError(f"{config.place_of(name, setting)}: {message}")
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
