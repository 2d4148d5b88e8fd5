"""An experiment's goals, and the streams of events that they read."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import msgspec

from stream_bayes import limits
from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.rules import MILLIONTHS, GoalRule, Measure
from stream_bayes.models.settings import check_fields, conditions, duration, meaning_of
from stream_bayes.settings import (
    Names,
    Settings,
    ShapesCounts,
    number_or_percent,
    setting_named,
)

if TYPE_CHECKING:
    from stream_bayes.events.conditions import Condition
    from stream_bayes.stats.normal import MeanPrior

Better = Literal["higher", "lower"]


class Selection(NamedTuple):
    """The events of one stream."""

    conditions: list["Condition"]
    source: str | None = None
    amount: str | None = None
    """The field to add up."""

    @property
    def definition(self) -> str:
        """Equal for two that mean the same. It is stored."""
        return json.dumps([meaning_of(self.conditions), self.source, self.amount])


@dataclass(frozen=True, kw_only=True)
class GoalOptions(Settings):
    """What a goal's table takes, and an experiment too."""

    count: bool = False
    """Count each user's events."""
    sum: str | None = None
    """Add up this field for each user."""
    per: Names | None = None
    """Divide by the number of events that meet these conditions."""
    cap: Annotated[float, msgspec.Meta(ge=-limits.AMOUNT, le=limits.AMOUNT)] | None = None
    """The most that one user's count or sum can be."""
    after: str | None = None
    """How long after the exposure events start to count."""
    within: str | None = None
    """How long after the exposure they stop counting."""
    adjust: str | None = None
    """CUPED: adjust by the same measure over this long before the exposure."""
    adjust_by: str | None = None
    """CUPED: adjust by this field, measured before the test."""
    prior: str | None = None
    """Each arm's prior. By default a rate's is fitted, and a mean's is flat."""
    better: Better = "higher"
    """`lower` for a guardrail, such as refunds."""
    margin: str | float | None = None
    """Relative to the control, such as `5%`: the most harm to accept, or for the primary goal the
    least gain that matters."""
    expected_lift: ShapesCounts[Annotated[float, msgspec.Meta(ge=0.001, le=100)]] = 0.1
    """τ: the effect that verdicts are quickest for, and the scale of the lift's prior."""

    def _check(self) -> None:
        super()._check()
        check_fields(sum=self.sum, adjust_by=self.adjust_by)
        conditions(self.per, "per")
        for setting in ("after", "within", "adjust"):
            duration(getattr(self, setting), setting)
        with setting_named("margin"):
            if self.margin is not None and parse_share(self.margin) <= 0:
                raise ConfigError("it must be above 0.")


@dataclass(frozen=True, kw_only=True)
class Goal(GoalOptions):
    when: Names | None = None
    """Conditions that make an event one of the goal's."""
    steps: list[Names] = field(default_factory=list)
    """In place of `when`: a funnel's conditions, in order."""
    source: str | None = None
    """Read only this source's events."""

    def _check(self) -> None:
        from stream_bayes.stats.priors import parse_prior

        super()._check()
        if not (self.when or self.steps or self.source or self.sum):
            raise ConfigError("when: give a condition.")
        rule = self.rule
        conflicts = [
            (self.steps and self.when, "steps: give `steps` or `when`, but not both."),
            (self.steps and rule.measure != "rate", "steps: a funnel is only yes or no."),
            (not all(self.steps), "steps: give each step a condition."),
            (self.count and self.sum, "count: give `count` or `sum`, but not both."),
            (self.cap is not None and rule.measure == "rate", "cap: needs `count` or `sum`."),
            (self.per and rule.is_adjusted, "adjust: a ratio, with `per`, can't be adjusted."),
            (self.adjust and self.adjust_by, "adjust: give it or `adjust_by`, but not both."),
            (rule.within and rule.after > rule.within, "after: it must not be past `within`."),
        ]
        for is_conflict, message in conflicts:
            if is_conflict:
                raise ConfigError(message)
        with setting_named("prior"):
            if self.prior is not None and rule.measure == "rate":
                parse_prior(self.prior)
            _ = self.mean_prior

    @cached_property
    def mean_prior(self) -> "MeanPrior":
        from stream_bayes.stats.normal import MeanPrior, parse_mean_prior

        is_flat = self.prior is None or self.rule.measure == "rate"
        return MeanPrior() if is_flat else parse_mean_prior(str(self.prior))

    @cached_property
    def margin_share(self) -> float | None:
        return None if self.margin is None else parse_share(self.margin)

    @cached_property
    def selections(self) -> dict[str, Selection]:
        """By the setting that they come from."""
        found = {
            f"steps[{place}]": Selection(conditions(step, "steps"), self.source)
            for place, step in enumerate(self.steps)
        } or {"when": Selection(conditions(self.when, "when"), self.source, self.sum)}
        if self.per:
            found["per"] = Selection(conditions(self.per, "per"), self.source)
        if self.adjust_by:
            has_value = conditions(f'not(missing("{self.adjust_by}"))', "adjust_by")
            found["adjust_by"] = Selection(has_value, None, self.adjust_by)
        return found

    @cached_property
    def rule(self) -> GoalRule:
        definitions = {setting: one.definition for setting, one in self.selections.items()}
        per, adjust_by = definitions.pop("per", None), definitions.pop("adjust_by", None)
        plain: Measure = "sum" if self.sum else "count" if self.count else "rate"
        return GoalRule(
            measure="ratio" if per else plain,
            steps=tuple(definitions.values()),
            sums=bool(self.sum),
            per=per,
            adjust_by=adjust_by,
            after=duration(self.after, "after") or 0,
            within=duration(self.within, "within"),
            adjust=duration(self.adjust, "adjust"),
            cap=None if self.cap is None else round(self.cap * MILLIONTHS),
        )


def parse_share(given: str | float) -> float:
    """From `5%` or 0.05. A bare 5 is refused, since it may mean either 5% or 500%."""
    text = str(given).strip()
    try:
        share = number_or_percent(text)
    except ValueError:
        share = math.nan
    if not abs(share) < (math.inf if text.endswith("%") else 1):
        raise ConfigError(f'"{given}" is not a share. Write it as 5% or 0.05.')
    return share
