"""The public settings of a rate."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from stream_bayes.errors import ConfigError
from stream_bayes.models.settings import Model, check_fields, conditions
from stream_bayes.settings import MICROSECONDS, Names, about, parse_duration, setting_named
from stream_bayes.stats.priors import parse_prior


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

    success: Names | None = field(
        default=None, metadata=about("Conditions that make a trial a success", shapes_counts=True)
    )
    by: Names | None = field(default=None, metadata=about("Fields to group by", shapes_counts=True))
    prior: str | None = field(
        default=None,
        metadata=about(
            "The prior. By default worth 2 trials, about the rate of all groups; 50% without `by`"
        ),
    )
    window: str | None = field(
        default=None, metadata=about("Report only this much of the recent past, 1m or more")
    )
    trials: str | None = field(
        default=None,
        metadata=about("For rows that are counts: the field of trials", shapes_counts=True),
    )
    successes: str | None = field(
        default=None,
        metadata=about(
            "With `trials`, in place of `success`: the field of successes", shapes_counts=True
        ),
    )
    max_groups: Annotated[int, msgspec.Meta(ge=1)] = field(
        default=100_000, metadata=about("The model stops rather than hold more groups")
    )

    def _check(self) -> None:
        super()._check()
        conditions(self.success, "success")
        check_fields(by=self.by, trials=self.trials, successes=self.successes)
        given = (bool(self.success), bool(self.trials), bool(self.successes))
        if given not in ((True, False, False), (False, True, True)):
            raise ConfigError(
                "success: give a condition or, for rows that are counts already, "
                "give trials and successes instead."
            )
        with setting_named("prior"):
            if self.prior is not None:
                parse_prior(self.prior)
        with setting_named("window"):
            if self.window is not None and parse_duration(self.window) < 60 * MICROSECONDS:
                raise ConfigError(f'"{self.window}" is too short. The shortest is 1m.')
