"""One run of a config: count, serve and show progress, then report."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from stream_bayes.cli.options import OutputFlags
from stream_bayes.cli.presenting import present, rejects_of
from stream_bayes.cli.stores import open_to_count
from stream_bayes.cli.terminal import say
from stream_bayes.cli.watching import watching
from stream_bayes.config import Config
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.ledger.ledger import Ledger
from stream_bayes.reporter import Reporter
from stream_bayes.worker import Worker

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_LARGE_BLOCK_BYTES = 16 * 2**20


def run_session(config: Config, output: OutputFlags, *, follow: bool) -> None:
    # Once glibc has freed a block this large, it reuses smaller ones from batch to batch, and
    # doesn't have the kernel map each afresh. See M_MMAP_THRESHOLD in mallopt(3).
    bytes(_LARGE_BLOCK_BYTES)
    with open_to_count(config.store) as database:
        worker = Worker(Ledger(config, database), follow=follow)
        reporter = Reporter(config, database, following=follow)
        with _stopping_on_signals(worker.stopping):
            _work(worker, reporter, output)
        if worker.failure:
            raise worker.failure
        if not follow and not worker.has_read_all():
            say("Stopped before the end. The report is of what was read.")
        elif not follow:
            _refuse_mistakes(worker, reporter)
            if config.store:
                worker.tidy()
        present(reporter, output)


def _work(worker: Worker, reporter: Reporter, output: OutputFlags) -> None:
    listen = reporter.config.listen
    with ExitStack() as stack:
        address = None
        if listen:
            from stream_bayes.server import serving

            address = stack.enter_context(serving(listen, reporter, worker))
            log.info("Serving at %s", address)
        stack.enter_context(closing(worker))
        tick = stack.enter_context(watching(worker, reporter, address, tables=not output.json))
        worker.start()
        while not worker.wait(_TICK_SECONDS):
            tick()
        # A pipe has closed, but someone may still want the page.
        while listen and worker.follow and not worker.stopping.wait(_TICK_SECONDS):
            tick()


def _refuse_mistakes(worker: Worker, reporter: Reporter) -> None:
    """Fail where a report would only be the picture of a typing error."""
    config, report = reporter.config, reporter.report()
    for name, model in report.models.items():
        if reporter.mistakes(name):
            for setting, message, certain in reporter.mistakes(name, worker.fields_seen(name)):
                # One model of a config may well wait for events that are yet to come.
                if certain or config.path is None:
                    raise ConfigError(f"{config.place_of(name, setting)}: {message}")
        if model.rejected and not model.events:
            raise InputError(f"{name}: nothing could be counted. {rejects_of(report, name)}")


@contextmanager
def _stopping_on_signals(stopping: threading.Event) -> Iterator[None]:
    """The first signal lets the batch finish. A second one ends the process, which is safe too."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stopping.set).start()  # This thread may hold the event's lock.

    on_main_thread = threading.current_thread() is threading.main_thread()
    caught = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.signal(number, stop) for number in caught}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
