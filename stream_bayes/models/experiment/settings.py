"""The public settings of an experiment."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

import msgspec

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.models.experiment.goals import Goal, GoalOptions
from stream_bayes.models.experiment.plan import Plan, PlanOptions
from stream_bayes.models.experiment.rules import ARM_FIELDS
from stream_bayes.models.settings import Model, as_in_events, check_fields, conditions
from stream_bayes.settings import Names, Settings, ShapesCounts, from_table, listed, setting_named

_FOR_ONE_GOAL = ("count", "sum", "per", "cap", "adjust_by")
_FROM_THE_FIRST_RUN = ("control", "primary")


@dataclass(frozen=True, kw_only=True)
class Experiment(GoalOptions, PlanOptions, Model):
    """A/B tests in which a user counts once, from their earliest exposure.

    >>> from stream_bayes import Updater
    >>> test = Experiment(unit="user", variant="arm", control="old", goal="paid")
    >>> updater = Updater({"checkout": test})
    >>> updater.update([{"user": 1, "arm": "old"}, {"user": 2, "arm": "new"}])
    >>> updater.update({"user": 2, "paid": True})
    >>> rows = updater.report()["checkout"].rows
    >>> [(row.group["variant"], row.successes, row.trials) for row in rows]
    [('old', 0, 1), ('new', 1, 1)]
    """

    unit: ShapesCounts[str | None] = None
    """The field that names the user; without it, each row is one."""
    anonymous: ShapesCounts[str | None] = None
    """The field that names a visitor before they sign in."""
    exclude: ShapesCounts[Names | None] = None
    """Leave out whoever has an event that meets any of these."""
    variant: ShapesCounts[str]
    """The field with the user's variant."""
    exposure: ShapesCounts[Names | None] = None
    """Conditions that make an event an exposure; by default, having a variant does."""
    experiment: ShapesCounts[str | None] = None
    """The field that names the experiment."""
    goal: Names | None = None
    """The conditions of a single goal."""
    goals: dict[str, Any] = field(default_factory=dict)
    """Goals by name: each a condition, or a table."""
    plans: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By experiment: its control, start, end and phases."""
    crossover: Literal["exclude", "first"] = "exclude"
    """What becomes of a user seen in two variants."""
    by: ShapesCounts[Names | None] = None
    """The exposure's fields to segment by."""
    lift_prior: Literal["pooled"] | None = None
    """`pooled` fits the lift's prior to all the experiments, goal by goal."""
    max_groups: Annotated[int, msgspec.Meta(ge=1)] = 10_000
    """The model stops rather than hold more rows."""

    def _check(self) -> None:
        if bool(self.goal or self.sum) == bool(self.goals):
            raise ConfigError("goal: give one goal's condition, or a table of goals, but not both.")
        if self.control is None and not any("control" in plan for plan in self.plans.values()):
            raise ConfigError("control: missing. Name the variant that the others are judged by.")
        if self.anonymous and self.unit in (None, self.anonymous):
            raise ConfigError("anonymous: needs another field as `unit`, for the login.")
        super()._check()
        check_fields(unit=self.unit, anonymous=self.anonymous, variant=self.variant)
        check_fields(experiment=self.experiment, by=self.by)
        for setting in ("exposure", "exclude", "goal"):
            conditions(getattr(self, setting), setting)
        goals = goals_of(self)
        for name, plan in plans_of(self).items():
            if plan.primary not in (None, *goals):
                hint = did_you_mean(str(plan.primary), goals)
                place = "" if name is None else f"plans.{name}."
                raise ConfigError(f'{place}primary: there is no goal "{plan.primary}".{hint}')
        if taken := sorted({self.variant, *ARM_FIELDS}.intersection(listed(self.by))):
            raise ConfigError(f"by: every row has {some_of(taken)} already. Name another field.")


def goals_of(model: Experiment) -> dict[str, Goal]:
    shared = _given(model, GoalOptions)
    if not model.goals:
        return {model.sum or " and ".join(listed(model.goal)): Goal(when=model.goal, **shared)}
    for setting in filter(shared.__contains__, _FOR_ONE_GOAL):
        raise ConfigError(f"{setting}: with a table of goals, set it in the goal that it is for.")
    Goal(when="any", **shared)  # So that no one goal gets the blame for these.
    goals = {}
    for name, goal in model.goals.items():
        table = goal if isinstance(goal, dict) else {"when": goal}
        is_rate = not any(map(table.get, ("count", "sum", "per")))
        # A rate's prior means nothing for a mean, and a ratio can't be adjusted.
        unfit = {"prior": not is_rate, "adjust": "per" in table or "adjust_by" in table}
        inherited = {key: value for key, value in shared.items() if not unfit.get(key)}
        with setting_named(f"goals.{name}", joint="."):
            goals[name] = from_table(Goal, inherited | table)
    return goals


def plans_of(model: Experiment) -> dict[str | None, Plan]:
    """By run. Under None is the plan of an experiment that has none of its own."""
    shared = _given(model, PlanOptions)
    tables = {as_in_events(name): table for name, table in model.plans.items()}
    plans: dict[str | None, Plan] = {None: Plan(**shared)}
    for name, table in tables.items():
        of = as_in_events(table.get("of", name))
        first_run = tables.get(of, {})
        inherited = {key: first_run[key] for key in _FROM_THE_FIRST_RUN if key in first_run}
        with setting_named(f"plans.{name}", joint="."):
            if first_run.get("of", of) != of and of != name:
                raise ConfigError(f'of: "{of}" is a second run. Name what the events have.')
            plans[name] = from_table(Plan, shared | inherited | table | {"of": of})
    return plans


def _given(model: Experiment, options: type[Settings]) -> dict[str, Any]:
    values = ((one, getattr(model, one.name)) for one in fields(options))
    return {one.name: value for one, value in values if value is not one.default and value != []}
