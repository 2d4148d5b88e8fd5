"""Ctrl-C, SIGTERM and SIGHUP: a run still reports, and no temporary folder outlives a command."""

import itertools
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 5


class _Signals:
    """The first signal raises KeyboardInterrupt or, during a run, sets its `stopping`."""

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Round a whole command."""
        self.received: list[int] = []
        self._count = itertools.count(1)  # A handler may interrupt another, so each takes a number.
        self.reloads = self.reload_asked = False
        """Whether SIGHUP asks for a reload, and has. From a closed terminal, it still stops."""
        self._stopping: threading.Event | None = None
        self._folders: list[str] = []
        self._under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._terminals = [] if self._under_nohup else list(filter(os.isatty, range(3)))
        self._deadline = threading.Timer(_GRACE_SECONDS, self._exit_now)
        caught = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
        before = {number: signal.signal(number, self._handle) for number in caught}
        try:
            yield
        finally:
            self._stopping = threading.Event()  # No signal may interrupt the removal.
            self._remove_folders()
            for number, handler in before.items():
                signal.signal(number, handler)
            self._deadline.cancel()

    @contextmanager
    def setting(self, stopping: threading.Event) -> Iterator[None]:
        self._stopping = stopping
        try:
            yield
        finally:
            self._stopping = None

    def temporary_folder(self) -> str:
        """It lasts until the command ends."""
        self._folders.append(tempfile.mkdtemp(prefix="stream-bayes-"))
        return self._folders[-1]

    def _handle(self, number: int, _: object) -> None:
        if number == signal.SIGHUP and self.reloads and all(map(os.isatty, self._terminals)):
            self.reload_asked = True
            return
        # A closing terminal and its shell each send a SIGHUP, and nobody is waiting.
        if number == signal.SIGHUP and (self.received or self._under_nohup):
            return
        self.received.append(number)
        nth = next(self._count)
        if nth == 2:  # One is often sent twice, so it exits only after a while.
            self._deadline.start()
        if self._stopping:  # From another thread, since this one may hold the event's lock.
            threading.Thread(target=self._stopping.set).start()
        elif nth == 1:
            raise KeyboardInterrupt

    def _exit_now(self) -> None:
        self._remove_folders()
        os._exit(128 + self.received[-1])

    def _remove_folders(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)


signals = _Signals()
