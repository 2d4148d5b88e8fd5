"""The public settings of a rate."""

from dataclasses import dataclass
from typing import Annotated, Literal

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

NO_DISCRETE_OUTCOMES = "a discrete prior is of one rate, so it doesn't go with `outcome`."
_EXCLUDES = {
    "key": ("unit", "trials"),
    "unit": ("outcome", "trials"),
    "outcome": ("success", "successes", "pool_by"),
}


@dataclass(frozen=True, kw_only=True)
class Rate(Model):
    """The share of events, or of things such as payments, that succeed, by group.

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
    outcome: ShapesCounts[str | None] = None
    """In place of `success`: a field, each of whose values gets its share of a group."""
    key: ShapesCounts[str | None] = None
    """Each value of this field is one trial, as its latest event has it."""
    unit: ShapesCounts[str | None] = None
    """Each value of this field is one trial, which any of its events can make a success."""
    exposure: ShapesCounts[Names | None] = None
    """Conditions for the event that makes a `unit` a trial, and gives its groups. By default, its
    first."""
    within: ShapesCounts[str | None] = None
    """How long after its exposure a `unit` may succeed. It counts once that time is over."""
    prior: str | None = None
    """The prior. By default it is fitted to all groups; 50% without `by`. `past` makes it each
    group's own earlier windows, and raises alarms."""
    better: Literal["higher", "lower"] | None = None
    """With the prior `past`: an alarm in this direction is shown, and pages nobody."""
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
        from stream_bayes.stats.priors import DiscretePrior, PooledPrior, is_past, parse_prior

        super()._check()
        conditions(self.success, "success")
        check_fields(by=self.by, pool_by=self.pool_by, trials=self.trials, successes=self.successes)
        check_fields(outcome=self.outcome, key=self.key, unit=self.unit)
        self._check_trials()
        with setting_named("prior"):
            if self.prior is not None and not is_past(self.prior):
                is_discrete = isinstance(parse_prior(self.prior), DiscretePrior)
                if is_discrete and self.outcome:
                    raise ConfigError(NO_DISCRETE_OUTCOMES)
        for name, text in (("window", self.window), ("half_life", self.half_life)):
            if (length := duration(text, name)) and length < 60 * MICROSECONDS:
                raise ConfigError(f'{name}: "{text}" is too short. The shortest is 1m.')
        if is_past(self.prior):
            self._check_past()
        elif self.better:
            raise ConfigError('better: it is for alarms, so give `prior = "past"` too.')
        with setting_named("pool_by"):
            self._check_pools(listed(self.pool_by), listed(self.by))
            if self.pool_by and self.prior and parse_prior(self.prior) != PooledPrior():
                raise ConfigError(
                    f'it fits the priors, so `prior` can\'t be "{self.prior}". Drop one.'
                )

    def _check_trials(self) -> None:
        conditions(self.exposure, "exposure")
        duration(self.within, "within")
        for name, others in _EXCLUDES.items():
            for other in others:
                if getattr(self, name) and getattr(self, other):
                    raise ConfigError(f"{name}: it doesn't go with `{other}`. Drop one.")
        for name in ("exposure", "within"):
            if getattr(self, name) and not self.unit:
                raise ConfigError(f"{name}: name the field that joins the events too, as `unit`.")
        if self.outcome in listed(self.by):
            raise ConfigError(f'outcome: "{self.outcome}" is in `by` too. Drop it there.')
        given = (bool(self.success), bool(self.trials), bool(self.successes))
        if not self.outcome and given not in ((True, False, False), (False, True, True)):
            raise ConfigError(
                "success: give a condition, or a field as `outcome`. For rows that are counts "
                "already, give trials and successes instead."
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
