"""Faults and bugs, injected into a worker's own process before it starts."""

import itertools
import os
import resource
import signal
import sys
import threading

from stream_bayes.engine.committer import Committer
from stream_bayes.errors import UnavailableError
from stream_bayes.models.experiment import runtime as experiments
from stream_bayes.sources.kafka import fetching
from stream_bayes.store import keyed, sqlite
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.postgres import PostgresConnection

_CONNECTIONS = (sqlite.SqliteConnection, PostgresConnection)
_counting = threading.local()


def small_batches(records):
    """Small commits too, or how many there are would depend on what arrives together."""
    fetching.MOST_RECORDS = records
    Committer.events_per_commit = lambda _: records


def small_pages(count):
    keyed._FACTS_PER_PAGE = count


def die_in_a_recount(page):
    """Once this page is counted, and before that is committed."""
    numbers = itertools.count(1)
    _wrap(
        experiments,
        "_recount_page",
        lambda count, *given: (count(*given), next(numbers) == page and _die())[0],
    )


def small_log(size):
    sqlite._WAL_BYTES = size


def die_before_commit(nth):
    _at_commit({nth}, lambda commit, connection: _die())


def die_after_commit(nth):
    _at_commit({nth}, lambda commit, connection: (commit(connection), _die()))


def die_at_statement(nth):
    """Among the statements that count batches."""
    numbers = itertools.count(1)

    def run(run, connection, *arguments):
        if getattr(_counting, "batch", False) and next(numbers) == nth:
            _die()
        return run(connection, *arguments)

    _watch_batches()
    for kind in _CONNECTIONS:
        _wrap(kind, "run", run)


def lose_the_answer(nth_done, nth_undone):
    """Cut the connection at two COMMITs: one took effect, and one did not."""
    took_effect = [True, False] if nth_done < nth_undone else [False, True]

    def cut(commit, connection):
        if took_effect.pop(0):
            commit(connection)
        connection.close()
        raise UnavailableError("the connection was cut")

    _at_commit({nth_done, nth_undone}, cut)


def freeze_with_a_batch_in_hand():
    freeze = _once(_freeze)

    def commit(commit, committer, source, batch, *backlog):
        if len(batch.records.offsets):
            freeze()
        return commit(committer, source, batch, *backlog)

    _wrap(Committer, "commit", commit)


def freeze_after_reading_the_checkpoint():
    freeze = _once(_freeze)

    def compare_and_set(compare_and_set, checkpoints, *arguments):
        # Or the server might end the transaction, and no compare-and-set would be needed.
        checkpoints._run("SET LOCAL idle_in_transaction_session_timeout = 0")
        freeze()
        return compare_and_set(checkpoints, *arguments)

    _wrap(Checkpoints, "compare_and_set", compare_and_set)


def freeze_holding_locks():
    _at_commit({1}, lambda commit, connection: (_freeze(), commit(connection)))


def fill_the_disk_on_signal():
    """After SIGUSR1 no file can be written to, until SIGUSR2."""
    free = resource.getrlimit(resource.RLIMIT_FSIZE)
    for number, limits in {signal.SIGUSR1: (0, free[1]), signal.SIGUSR2: free}.items():
        signal.signal(number, lambda *_, to=limits: resource.setrlimit(resource.RLIMIT_FSIZE, to))


def commit_checkpoints_apart():
    def move(move, committer, connection, *arguments):
        starts = move(committer, connection, *arguments)
        connection.run("COMMIT")
        connection.begin(write=True)
        return starts

    _wrap(Committer, "_move_checkpoints", move)


def drop_the_compare_and_set():
    def overwrite(compare_and_set, checkpoints, partition, expected, new):
        return compare_and_set(checkpoints, partition, checkpoints.offset(partition) or 0, new)

    _wrap(Checkpoints, "compare_and_set", overwrite)


def _at_commit(which, instead):
    """Replace these of the COMMITs that store a batch with events in it."""
    numbers = itertools.count(1)

    def moved(compare_and_set, *arguments):
        _counting.moved = _counting.batch
        return compare_and_set(*arguments)

    def commit(commit, connection):
        was_moved, _counting.moved = getattr(_counting, "moved", False), False
        if was_moved and next(numbers) in which:
            return instead(commit, connection)
        return commit(connection)

    _watch_batches()
    _wrap(Checkpoints, "compare_and_set", moved)
    for kind in _CONNECTIONS:
        _wrap(kind, "commit", commit)


def _watch_batches():
    def commit(commit, committer, source, batch, *backlog):
        _counting.batch = len(batch.records.offsets) > 0
        try:
            return commit(committer, source, batch, *backlog)
        finally:
            _counting.batch = _counting.moved = False

    _wrap(Committer, "commit", commit)


def _wrap(kind, name, wrapper):
    inner = getattr(kind, name)
    setattr(kind, name, lambda *arguments: wrapper(inner, *arguments))


def _once(action):
    pending = [action]
    return lambda: pending and pending.pop()()


def _die():
    os.kill(os.getpid(), signal.SIGKILL)
    threading.Event().wait()


def _freeze():
    print("frozen", file=sys.stderr, flush=True)
    # Aimed at this thread, so that it takes no further step before the process stops.
    signal.raise_signal(signal.SIGSTOP)
