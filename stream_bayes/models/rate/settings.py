"""The public settings of a rate."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from stream_bayes import limits
from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.models.settings import Model, check_fields, conditions, duration
from stream_bayes.settings import (
    MICROSECONDS,
    Names,
    ShapesCounts,
    listed,
    parse_duration,
    setting_named,
)


@dataclass(frozen=True, kw_only=True)
class Rate(Model):
    """The share of events that succeed, by group.

    >>> from stream_bayes import Updater
    >>> updater = Updater({"paid": Rate(success="status=paid", by="shop", prior="50%:2")})
    >>> updater.update([{"shop": "north", "status": "paid"}] * 3)
    >>> row = updater.report()["paid"].rows[0]
    >>> row.group, row.mle, row.map, row.prior_weight
    ({'shop': 'north'}, 1.0, 0.8, 0.4)
    """

    success: ShapesCounts[Names | None] = None
    """Conditions that make a trial a success."""
    by: ShapesCounts[Names | None] = None
    """Fields to group by."""
    prior: str | None = None
    """The prior. By default worth 2 trials, about the rate of all groups; 50% without `by`. `past`
    makes it each group's own earlier windows, and raises alarms."""
    pool_by: Names | None = None
    """Some of the `by` fields: fit a `pooled` prior for each of their values."""
    half_life: str | None = None
    """A trial this old counts half, 1m or more."""
    window: str | None = None
    """Report only this much of the recent past, 1m or more."""
    trials: ShapesCounts[str | None] = None
    """For rows that are counts: the field of trials."""
    successes: ShapesCounts[str | None] = None
    """With `trials`, in place of `success`: the field of successes."""
    max_groups: Annotated[int, msgspec.Meta(ge=1)] = 100_000
    """The model stops rather than hold more groups."""
    max_series: Annotated[int, msgspec.Meta(ge=0)] = limits.SERIES
    """Series exported to Prometheus: groups in alarm or in conflict with the prior, then the
    busiest."""

    def _check(self) -> None:
        from stream_bayes.stats.priors import PooledPrior, is_past, parse_prior

        super()._check()
        conditions(self.success, "success")
        check_fields(by=self.by, pool_by=self.pool_by, trials=self.trials, successes=self.successes)
        given = (bool(self.success), bool(self.trials), bool(self.successes))
        if given not in ((True, False, False), (False, True, True)):
            raise ConfigError(
                "success: give a condition or, for rows that are counts already, "
                "give trials and successes instead."
            )
        with setting_named("prior"):
            if self.prior is not None and not is_past(self.prior):
                parse_prior(self.prior)
        for name, text in (("window", self.window), ("half_life", self.half_life)):
            if (length := duration(text, name)) and length < 60 * MICROSECONDS:
                raise ConfigError(f'{name}: "{text}" is too short. The shortest is 1m.')
        if is_past(self.prior):
            self._check_past()
        with setting_named("pool_by"):
            self._check_pools(listed(self.pool_by), listed(self.by))
            if self.pool_by and self.prior and parse_prior(self.prior) != PooledPrior():
                raise ConfigError(
                    f'it fits the priors, so `prior` can\'t be "{self.prior}". Drop one.'
                )

    def _check_past(self) -> None:
        if self.window is None:
            raise ConfigError('prior: "past" compares windows, so give a `window`, such as 5m.')
        if parse_duration(self.window) % (60 * MICROSECONDS):
            raise ConfigError('window: with the prior "past", give a whole number of minutes.')
        for name in ("half_life", "pool_by"):
            if getattr(self, name):
                raise ConfigError(f'{name}: it doesn\'t go with the prior "past". Drop one.')

    def _check_pools(self, pool_by: list[str], by: list[str]) -> None:
        for name in pool_by:
            if name not in by:
                hint = did_you_mean(name, by) if len(by) > 1 else ""
                raise ConfigError(f'"{name}" is not in `by`.{hint or " Add it there too."}')
        if pool_by and len(pool_by) == len(by):
            raise ConfigError("with every field of `by`, a pool is one group. Leave one out.")
