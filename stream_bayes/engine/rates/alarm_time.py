"""The time at which alarms are judged. It comes from the store, so `show` and workers agree."""

from collections.abc import Iterable

from stream_bayes.config import Config
from stream_bayes.engine.clock import is_ahead
from stream_bayes.models.rate.operator import RateOperator
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.watermarks import Watermarks

_QUIET = ""
"""Among the watermarks: when a worker last found that nothing had come for a whole window."""
_NOTED_EVERY = 5 * MICROSECONDS


def alarm_window_of(config: Config, name: str) -> int | None:
    operator = config.operator(name)
    return operator.alarm_window if isinstance(operator, RateOperator) else None


def alarm_time(
    connection: Connection, model: int, watermarks: Iterable[int | None], now: int
) -> int | None:
    """The watermark, so that neither a backlog nor a slow pipeline looks like silence.

    Of several sources, one that is merely quiet holds nothing back. If all are, the clock goes on.
    """
    checkpoints = Checkpoints(connection, model).all().values()
    if not (marks := [one for one in watermarks if one is not None]):
        return None
    behind = [one.max_event_time for one in checkpoints if one.lag]
    time = max(min(marks), min([max(marks), *behind]))
    quiet = Watermarks(connection, model).all().get(_QUIET)
    if quiet and not is_ahead(quiet, now) and all(one.at < quiet for one in checkpoints):
        return max(time, quiet)
    return time


def note_if_quiet(database: Database, model: int, window: int, now: int) -> None:
    """For a worker that follows the model's sources, and has read all that they hold."""
    with database.reading() as connection:
        arrivals = [one.at for one in Checkpoints(connection, model).all().values()]
        noted = Watermarks(connection, model).all().get(_QUIET, 0)
    if is_ahead(max([noted, *arrivals]), now):  # A wrong clock left it, and it would hide silence.
        with database.writing() as connection:
            Watermarks(connection, model).pull_back_arrivals(now)
            StoredCounts(connection, model).lock()
            Watermarks(connection, model).remove(_QUIET)
        noted = 0
    if arrivals and now - max(arrivals) > window and now - noted >= _NOTED_EVERY:
        with database.writing() as connection:
            StoredCounts(connection, model).lock()
            Watermarks(connection, model).advance(_QUIET, now, None)
