"""Ctrl-C, SIGTERM and SIGHUP: a run still reports, and no temporary folder outlives a command."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

_GRACE_SECONDS = 5

_folders: set[str] = set()


@contextmanager
def temporary_folder() -> Iterator[str]:
    _folders.add(folder := tempfile.mkdtemp(prefix="stream-bayes-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _folders.discard(folder)


@contextmanager
def interruptible() -> Iterator[None]:
    """Each of the signals raises KeyboardInterrupt."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    with _on_signal(interrupt):
        try:
            yield
        finally:
            _remove_folders()  # The signal may have come in the middle of a removal.


@contextmanager
def stopping_on_signals(stopping: threading.Event) -> Iterator[list[int]]:
    """A signal only sets the event. Gives the signals that have come."""
    # Set it from another thread, since the interrupted one may hold the event's lock.
    with _on_signal(threading.Thread(target=stopping.set).start) as received:
        yield received


class Hangups:
    """While it is entered, SIGHUP asks for a reload. From a closed terminal, it still stops."""

    def __enter__(self) -> Self:
        self._asked = self._stopped = False
        self._before = signal.getsignal(signal.SIGHUP)
        under_nohup = self._before == signal.SIG_IGN
        self._terminals = [] if under_nohup else list(filter(os.isatty, range(3)))
        _set_hangup_handler(self)
        return self

    def __exit__(self, *_: object) -> None:
        _set_hangup_handler(self._before)

    def __call__(self, *_: object) -> None:
        if all(map(os.isatty, self._terminals)):
            self._asked = True
        elif not self._stopped:
            self._stopped = True
            signal.raise_signal(signal.SIGTERM)

    def take(self) -> bool:
        """Whether one has come since the last call."""
        if asked := self._asked:
            self._asked = False
        return asked


def _set_hangup_handler(handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, handler)


@contextmanager
def _on_signal(first: Callable[[], None]) -> Iterator[list[int]]:
    """A second signal exits only after a grace period, since one is often sent twice."""
    received: list[int] = []
    deadline = threading.Timer(_GRACE_SECONDS, lambda: _exit_now(received[-1]))

    def handle(number: int, _: object) -> None:
        if number == signal.SIGHUP and received:
            return  # A closing terminal and its shell each send one, and nobody is waiting.
        received.append(number)
        if len(received) == 1:
            first()
        elif len(received) == 2:
            deadline.start()

    caught = [signal.SIGINT, signal.SIGTERM]
    on_hangup = signal.getsignal(signal.SIGHUP)
    if on_hangup != signal.SIG_IGN and not isinstance(on_hangup, Hangups):  # nohup ignores it.
        caught.append(signal.SIGHUP)
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in caught if on_main_thread}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        deadline.cancel()


def _exit_now(number: int) -> None:
    _remove_folders()
    os._exit(128 + number)


def _remove_folders() -> None:
    for folder in list(_folders):
        shutil.rmtree(folder, ignore_errors=True)
