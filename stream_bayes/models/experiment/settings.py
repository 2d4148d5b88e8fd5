"""The public settings of an experiment: its goals, and the plan of each of its runs."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from stream_bayes import limits
from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.models.experiment.rules import ARM_FIELDS, MILLIONTHS, GoalRule, Run, Selection
from stream_bayes.models.settings import Model, as_in_events, check_fields, conditions, duration
from stream_bayes.settings import (
    EARLIEST,
    LATEST,
    Names,
    Settings,
    ShapesCounts,
    from_table,
    listed,
    number_or_percent,
    parse_duration,
    setting_named,
)

if TYPE_CHECKING:
    from stream_bayes.stats.experiment.evidence import MeanPrior
    from stream_bayes.stats.priors import Prior

_FOR_ONE_GOAL = ("count", "sum", "per", "once_per", "cap", "adjust_by")
_FROM_THE_FIRST_RUN = ("control", "primary", "goals", "margins", "aim")
_LARGEST_PRIOR = 1e12

Better = Literal["higher", "lower"]


@dataclass(frozen=True, kw_only=True)
class GoalOptions(Settings):
    """What a goal's table takes, and an experiment too."""

    count: bool = False
    """Count each user's events."""
    sum: Names | None = None
    """Add up this field for each user. Of several, the first that is present counts."""
    once_per: str | None = None
    """A user's events with one value of this field count once, as the earliest has it."""
    per: Names | None = None
    """Divide by the number of events that meet these conditions."""
    cap: Annotated[float, msgspec.Meta(ge=-limits.AMOUNT, le=limits.AMOUNT)] | str | None = None
    """The most that one user's count or sum can be: a number, or a percentile such as `p99`."""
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
        check_fields(sum=self.sum, once_per=self.once_per, adjust_by=self.adjust_by)
        conditions(self.per, "per")
        if isinstance(self.cap, str) and not re.fullmatch(r"p[1-9]\d(\.\d{1,6})?", self.cap):
            raise ConfigError(f'cap: "{self.cap}" is no number, and no percentile such as "p99".')
        for setting in ("after", "within", "adjust"):
            duration(getattr(self, setting), setting)
        _check_margin(self.margin, "margin")


@dataclass(frozen=True, kw_only=True)
class Goal(GoalOptions):
    when: Names | None = None
    """Conditions that make an event one of the goal's."""
    steps: list[Names] = field(default_factory=list)
    """In place of `when`: a funnel's conditions, in order."""
    source: str | None = None
    """Read only this source's events."""
    quantile: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    """Such as 0.95: compare that quantile of `of`, over all of an arm's events."""
    of: str | None = None
    """The field that `quantile` is of."""

    def _check(self) -> None:
        super()._check()
        check_fields(of=self.of)
        if not (self.when or self.steps or self.source or self.sum or self.of):
            raise ConfigError("when: give a condition.")
        rule, is_share = self.rule, self.rule.measure == "rate"
        others = self.count or self.sum or self.per or self.cap is not None or rule.is_adjusted
        conflicts = [
            (bool(self.quantile) != bool(self.of), "quantile: give both it and `of`, its field."),
            (self.of and others, "quantile: it takes no `count`, `sum`, `per`, `cap` or `adjust`."),
            (self.per and rule.cap_share, "cap: a ratio, with `per`, takes only a number."),
            (self.steps and self.when, "steps: give `steps` or `when`, but not both."),
            (self.steps and not is_share, "steps: a funnel is only yes or no."),
            (not all(self.steps), "steps: give each step a condition."),
            (self.count and self.sum, "count: give `count` or `sum`, but not both."),
            (self.cap is not None and is_share, "cap: needs `count` or `sum`."),
            (self.per and rule.is_adjusted, "adjust: a ratio, with `per`, can't be adjusted."),
            (self.adjust and self.adjust_by, "adjust: give it or `adjust_by`, but not both."),
            (
                rule.within and rule.after >= rule.within,
                "after: it must be less than `within`, since both count from the exposure. For "
                'day 7, write after = "7d" and within = "8d".',
            ),
        ]
        for is_conflict, message in conflicts:
            if is_conflict:
                raise ConfigError(message)
        with setting_named("prior"):
            _ = self.parsed_prior

    @cached_property
    def parsed_prior(self) -> "Prior | MeanPrior | None":
        """None for a rate whose prior is to be fitted."""
        from stream_bayes.stats.experiment.evidence import MeanPrior
        from stream_bayes.stats.priors import parse_prior

        if self.rule.measure == "rate":
            return None if self.prior is None else parse_prior(self.prior)
        return MeanPrior(*_mean_and_strength("flat" if self.prior is None else self.prior))

    @cached_property
    def margin_share(self) -> float | None:
        return None if self.margin is None else parse_share(self.margin)

    @cached_property
    def selections(self) -> dict[str, Selection]:
        """By the setting that they come from."""

        def selection(texts: Names | None, setting: str, amount: Names | None = None) -> Selection:
            return Selection(
                conditions(texts, setting), self.source, amount, self.once_per, bool(self.of)
            )

        found = {f"steps[{at}]": selection(step, "steps") for at, step in enumerate(self.steps)}
        found = found or {"when": selection(self.when, "when", self.sum or self.of)}
        if self.per:
            found["per"] = selection(self.per, "per")
        if self.adjust_by:
            has_value = conditions(f'not(missing("{self.adjust_by}"))', "adjust_by")
            found["adjust_by"] = Selection(has_value, None, self.adjust_by)
        return found

    @cached_property
    def rule(self) -> GoalRule:
        definitions = {setting: one.definition for setting, one in self.selections.items()}
        per, adjust_by = definitions.pop("per", None), definitions.pop("adjust_by", None)
        plain = "sum" if self.sum else "count" if self.count else "rate"
        return GoalRule(
            measure="quantile" if self.of else "ratio" if per else plain,
            steps=tuple(definitions.values()),
            sums=bool(self.sum or self.of),
            once_per=bool(self.once_per),
            per=per,
            adjust_by=adjust_by,
            after=duration(self.after, "after") or 0,
            within=duration(self.within, "within"),
            adjust=duration(self.adjust, "adjust"),
            cap=round(self.cap * MILLIONTHS) if isinstance(self.cap, int | float) else None,
            cap_share=float(self.cap[1:]) / 100 if isinstance(self.cap, str) else None,
            quantile=self.quantile,
        )


@dataclass(frozen=True, kw_only=True)
class Phase(Settings):
    start: Any
    """When this split began."""
    split: str | dict[str, Any]
    """Its weights, such as `A=90,B=10`."""

    def _check(self) -> None:
        with setting_named("split"):
            _shares(self.split)


@dataclass(frozen=True, kw_only=True)
class PlanOptions(Settings):
    """What a plan takes, and an experiment too, for all of its plans."""

    control: str | bool | int | None = None
    """The variant that the others are judged by."""
    start: Any = None
    """Exposures before this time don't count."""
    end: Any = None
    """Nor do those from this time on."""
    split: str | dict[str, Any] | None = None
    """The planned weights, `A=90,B=10`, or a table of those by experiment."""
    phases: list[dict[str, Any]] = field(default_factory=list)
    """A declared ramp: each phase's `start` and `split`."""
    primary: str | None = None
    """The goal that decides. By default, the first."""
    planned_users: Annotated[int, msgspec.Meta(ge=2, le=10**12)] | None = None
    """The test's size over all variants, fixed before its start. See `plan`."""
    min_duration: str | None = None
    """How long it must run before a decision, other than to stop."""
    aim: Literal["better", "no_worse"] | None = None
    """`no_worse` ships once harm past every margin is ruled out. By default `better`."""

    def _check(self) -> None:
        super()._check()
        with setting_named("split"):
            parse_splits(self.split)
        self._phases()
        duration(self.min_duration, "min_duration")

    def _phases(self) -> list[Phase]:
        with setting_named("phases", joint="."):
            return [from_table(Phase, table) for table in self.phases]

    def run(self, of: str, parse_time: Callable[[Any], int]) -> Run:
        with setting_named("start"):
            start = EARLIEST if self.start is None else parse_time(self.start)
        with setting_named("end"):
            end = LATEST if self.end is None else parse_time(self.end)
            if end <= start:
                raise ConfigError("it must be after `start`.")
        if self.min_duration and start + parse_duration(self.min_duration) > end:
            raise ConfigError("min_duration: it is longer than the time from `start` to `end`.")
        with setting_named("phases"):
            phases = tuple((parse_time(one.start), _shares(one.split)) for one in self._phases())
            starts = [phase_start for phase_start, _ in phases]
            if starts != sorted(set(starts)):
                raise ConfigError("list them in order of time, each with a start of its own.")
            if not all(start < one < end for one in starts[1:]) or any(
                one >= end for one in starts
            ):
                raise ConfigError("each must lie between `start` and `end`.")
        return Run(of=of, start=start, end=end, phases=phases)


@dataclass(frozen=True, kw_only=True)
class Plan(PlanOptions):
    of: str | int | None = None
    """For a second run: the experiment, as the events name it."""
    goals: list[str] | None = None
    """Those of the model's goals that it is judged on. By default, all."""
    margins: dict[str, str | float] = field(default_factory=dict)
    """By goal, a margin in place of the goal's own."""

    def primary_of(self, goals: Iterable[str]) -> str:
        return self.primary or next(iter(self.goals or goals))

    def margin_of(self, goal: str) -> float | None:
        return parse_share(self.margins[goal]) if goal in self.margins else None

    def check_goals(self, goals: Mapping[str, Goal]) -> None:
        if self.goals == []:
            raise ConfigError("goals: name at least one, or leave it out for all.")
        named = {
            "goals": self.goals or [],
            "primary": listed(self.primary),
            "margins": self.margins,
        }
        for setting, names in named.items():
            for name in names:
                if name not in goals:
                    hint = did_you_mean(name, goals)
                    raise ConfigError(f'{setting}: there is no goal "{name}".{hint}')
                if name not in (self.goals or goals):
                    raise ConfigError(f'{setting}: "{name}" is not among the plan\'s `goals`.')
        for name, margin in self.margins.items():
            _check_margin(margin, f"margins.{name}")
        primary = self.primary_of(goals)
        if self.aim == "no_worse" and not (self.margin_of(primary) or goals[primary].margin):
            raise ConfigError(f'aim: `no_worse` needs a margin for the primary goal, "{primary}".')

    @property
    def control_name(self) -> str | None:
        """Spelled as the events' values are."""
        return None if self.control is None else as_in_events(self.control)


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
    anonymous: ShapesCounts[Names | None] = None
    """The fields that name a visitor before they sign in, or an alias of the user."""
    exclude: ShapesCounts[Names | None] = None
    """Leave out whoever has an event that meets any of these."""
    cluster: str | None = None
    """The exposure's field by which variants were dealt out, such as an account's id."""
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
    crossover: Literal["exclude", "first"] | None = None
    """What becomes of a user seen in two variants. By default `first`, given a time field."""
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
        if self.anonymous and self.unit in (None, *listed(self.anonymous)):
            raise ConfigError("anonymous: needs another field as `unit`, for the login.")
        super()._check()
        check_fields(unit=self.unit, anonymous=self.anonymous, variant=self.variant)
        check_fields(experiment=self.experiment, by=self.by, cluster=self.cluster)
        if self.cluster and self.cluster in (self.unit, self.variant, self.experiment):
            raise ConfigError("cluster: name a field that groups users, such as an account's id.")
        for setting in ("exposure", "exclude", "goal"):
            conditions(getattr(self, setting), setting)
        goals = self.all_goals
        for name, plan in self.all_plans.items():
            with setting_named("" if name is None else f"plans.{name}.", joint=""):
                plan.check_goals(goals)
                if self.cluster and plan.phases:
                    raise ConfigError("phases: a `cluster` would span them. Give each its own run.")
        if taken := sorted({self.variant, *ARM_FIELDS}.intersection(listed(self.by))):
            raise ConfigError(f"by: every row has {some_of(taken)} already. Name another field.")

    @cached_property
    def all_goals(self) -> dict[str, Goal]:
        shared = self._given(GoalOptions)
        if not self.goals:
            name = " or ".join(listed(self.sum)) or " and ".join(listed(self.goal))
            return {name: Goal(when=self.goal, **shared)}
        if given := [setting for setting in _FOR_ONE_GOAL if setting in shared]:
            raise ConfigError(
                f"{given[0]}: with a table of goals, set it in the goal that it is for."
            )
        Goal(when="any", **shared)  # So that no one goal gets the blame for these.
        goals = {}
        for name, goal in self.goals.items():
            table = goal if isinstance(goal, dict) else {"when": goal}
            is_rate = not any(map(table.get, ("count", "sum", "per", "of")))
            # A rate's prior means nothing for a mean, and a ratio can't be adjusted.
            unfit: dict[str, object] = {
                "prior": not is_rate,
                "adjust": table.keys() & {"per", "adjust_by", "of"},
            }
            inherited = {key: value for key, value in shared.items() if not unfit.get(key)}
            with setting_named(f"goals.{name}", joint="."):
                goals[name] = from_table(Goal, inherited | table)
        return goals

    @cached_property
    def all_plans(self) -> dict[str | None, Plan]:
        """By run. Under None is the plan of an experiment that has none of its own."""
        shared = self._given(PlanOptions)
        tables = {as_in_events(name): table for name, table in self.plans.items()}
        plans: dict[str | None, Plan] = {None: Plan(**shared)}
        for name, table in tables.items():
            of = as_in_events(table.get("of", name))
            first_run = tables.get(of, {})
            inherited = {key: first_run[key] for key in _FROM_THE_FIRST_RUN if key in first_run}
            with setting_named(f"plans.{name}", joint="."):
                if first_run.get("of", of) != of and of != name:
                    raise ConfigError(f'of: "{of}" is a second run. Name what the events have.')
                own = shared | inherited | table | {"of": of}
                if "primary" not in inherited | table and isinstance(own.get("goals"), list):
                    # The model's primary goal gives way if the plan has not picked it.
                    own["primary"] = (
                        own.get("primary") if own.get("primary") in own["goals"] else None
                    )
                plans[name] = from_table(Plan, own)
        return plans

    def _given(self, options: type[Settings]) -> dict[str, Any]:
        values = ((one, getattr(self, one.name)) for one in fields(options))
        return {
            one.name: value for one, value in values if value is not one.default and value != []
        }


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


def parse_splits(split: str | Mapping[str, Any] | None) -> dict[str | None, dict[str, float]]:
    """Shares by experiment. Under None are those for every experiment."""
    if not split:
        return {}
    if isinstance(split, str) or not any(isinstance(one, str | dict) for one in split.values()):
        return {None: _shares(split)}
    return {as_in_events(experiment): _shares(weights) for experiment, weights in split.items()}


def _mean_and_strength(text: str) -> tuple[float, float]:
    spelled = "".join(text.lower().split())
    mean, _, strength = ("0:0" if spelled == "flat" else spelled).partition(":")
    with suppress(ValueError):
        if (
            abs(number_or_percent(mean)) <= _LARGEST_PRIOR
            and 0 <= float(strength) <= _LARGEST_PRIOR
        ):
            return number_or_percent(mean), float(strength)
    raise ConfigError(
        f'"{text}" is not a prior for a count, a sum or a ratio. Write flat, or 4.2:100 for '
        "about 4.2, worth 100 users."
    )


def _check_margin(margin: str | float | None, setting: str) -> None:
    with setting_named(setting):
        if margin is not None and parse_share(margin) <= 0:
            raise ConfigError("it must be above 0.")


def _shares(split: str | Mapping[str, Any]) -> dict[str, float]:
    try:
        if isinstance(split, str):
            pairs = [part.rsplit("=", 1) for part in split.split(",")]
            given = [(name, weight.strip().removesuffix("%")) for name, weight in pairs]
        else:
            given = list(split.items())
        weights = {as_in_events(name): float(weight) for name, weight in given}
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(f'"{split}" is not a split. Write it as A=50,B=50.') from None
    usable = all(weight > 0 for weight in weights.values()) and sum(weights.values()) < math.inf
    if len(weights) < max(len(given), 2) or not usable:
        raise ConfigError(
            f'"{split}" needs two or more variants, each once, with a weight above 0.'
        )
    return {name: weight / math.fsum(weights.values()) for name, weight in weights.items()}
