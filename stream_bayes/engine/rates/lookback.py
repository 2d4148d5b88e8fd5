"""Reading `since`, `until` and `step` for one model."""

from stream_bayes.config import Config
from stream_bayes.errors import ConfigError
from stream_bayes.models.rate.lookback import Lookback
from stream_bayes.selection import InapplicableError, PeriodSelection
from stream_bayes.settings import MICROSECONDS, parse_duration, setting_named

_WHY_NOT = {
    "experiment": "an experiment judges each user over a window of their own. Its `start` and "
    "`end` choose the users, and `--as-of` closes their windows",
    "classifier": "a classifier has no figures by period",
}


def lookback_of(config: Config, name: str, period: PeriodSelection) -> Lookback | None:
    if not period:
        return None
    setting = next(name for name, value in vars(period).items() if value)
    if why := _WHY_NOT.get(config.operator(name).kind):
        raise InapplicableError(f"{setting}: it is only for rates, as {why}.", why)
    if not config.is_timed(name):
        raise InapplicableError(
            f"{setting}: needs to know when events happened. "
            'Name the source\'s time field: --time FIELD, or time = "FIELD".',
            "its events have no times",
        )
    with setting_named("since"):
        since = config.parse_time(name, period.since) if period.since else None
    with setting_named("until"):
        until = config.parse_time(name, period.until) if period.until else None
        if since is not None and until is not None and until <= since:
            raise ConfigError("it must be after `since`, as a period doesn't include its end.")
    with setting_named("step"):
        step = parse_duration(str(period.step)) if period.step else None
        if step and step % MICROSECONDS:
            raise ConfigError("give a whole number of seconds.")
    return Lookback(since, until, step)
