"""The threads that announce and send beside a worker, and the last round when it ends."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import StoreError, UnavailableError
from stream_bayes.publishing import sender as sending
from stream_bayes.publishing.announcer import Announcer, Freshness
from stream_bayes.publishing.sender import Sender, pause_after

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
_RETRYING_SECONDS = 3
_LAST_ATTEMPT_SECONDS = 2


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
