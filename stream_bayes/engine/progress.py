"""How far a model has read, which is what `lateness` is measured from."""

from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.connection import Connection

_STILL_READING = 300 * MICROSECONDS


def progress_of(connection: Connection, model: int, timed: bool, now: int) -> int:
    """The event time that reading has reached, on other workers' partitions too."""
    if not timed:
        return now
    stored = Checkpoints(connection, model).all().values()
    behind = [one.max_event_time for one in stored if one.lag and one.at > now - _STILL_READING]
    return min([*behind, now, max((one.max_event_time for one in stored), default=NO_TIME)])
