"""People's outcomes as an analyst reads them: the rows of an export, and `explain` for one."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.facts import EXCLUDE, EXPOSURE, KIND
from stream_bayes.models.experiment.outcomes import BASE, REASONS, Digits
from stream_bayes.models.experiment.people import People
from stream_bayes.models.experiment.rules import MILLIONTHS, GoalRule, Run
from stream_bayes.models.experiment.state import ExperimentState
from stream_bayes.models.keys import split_key
from stream_bayes.settings import LATEST, MICROSECONDS, datetime_of, format_duration

_OWN_COLUMNS = ("unit", "experiment", "variant", "exposed_at", "excluded")
_WHY_NOT = {
    "crossover": "they were seen in more than one variant",
    "exclude": "one of their events meets `exclude`",
}


class Exposure(msgspec.Struct):
    id: str
    time: datetime | None
    experiment: str
    variant: str
    segment: dict[str, str | None]


class GoalEvent(msgspec.Struct):
    id: str
    time: datetime | None
    goals: list[str]
    amount: float | None


class Participation(msgspec.Struct):
    experiment: str
    variant: str
    exposed_at: datetime | None
    excluded: str | None
    goals: dict[str, float | None]
    why: list[str]


class Explanation(msgspec.Struct):
    unit: str
    """The person: a login, or an id that no link joins to one."""
    ids: list[str]
    summary: str
    experiments: list[Participation]
    exposures: list[Exposure]
    events: list[GoalEvent]


def participant_rows(
    loaded: People, people: pl.Series, state: ExperimentState, by: Sequence[str]
) -> pl.DataFrame:
    """A goal's columns are null for whoever it doesn't count."""
    rules = state.active
    outcomes, names = loaded.outcomes(people, rules, state.frozen)
    arms = [(arm.name, arm.variant, *arm.segment) for arm in outcomes.arms]
    labels = [pl.Series([arm[at] for arm in arms], dtype=pl.String) for at in range(2 + len(by))]
    experiment, variant, *segments = (column.gather(outcomes.arm) for column in labels)
    exposed_at = pl.Series(outcomes.time).cast(pl.Datetime("us", "UTC"))
    excluded = pl.Series([None, *REASONS.values()], dtype=pl.String).gather(outcomes.excluded)
    own = names.gather(outcomes.person), experiment, variant, exposed_at, excluded
    columns = dict(zip(_OWN_COLUMNS, own, strict=True))
    if not rules.timed:
        columns["exposed_at"] = exposed_at.clear(len(exposed_at))
    added = list(zip(by, segments, strict=True))
    for name, goal in rules.goals.items():
        outcome = outcomes.goals[name]
        uncounted = pl.Series((outcomes.excluded > 0) | (outcomes.time < goal.since))
        added.append((name, _numbers(outcome.y, goal).set(uncounted, None)))
        if outcome.x is not None:
            x_name = f"{name}_per" if goal.per else f"{name}_before"
            added.append((x_name, _numbers(outcome.x, goal, is_x=True).set(uncounted, None)))
    for name, column in added:
        while name in columns:
            name += "_"
        columns[name] = column
    return pl.DataFrame(columns).sort("unit", "experiment")


def explained(
    loaded: People, person: pl.Series, state: ExperimentState, by: Sequence[str]
) -> Explanation:
    rules, facts = state.active, loaded.facts_of(person).sort("time", "id", "kind", "detail")

    def moment(time: int) -> datetime | None:
        return datetime_of(time) if rules.timed else None

    exposures, outside = [], set()
    for id_, time, detail in facts.filter(KIND == EXPOSURE).select("id", "time", "detail").rows():
        experiment, variant, *segment = split_key(detail)
        experiment, values = experiment or rules.name, dict(zip(by, segment, strict=True))
        exposures.append(Exposure(id_, moment(time), experiment, str(variant), values))
        if not any(run.start <= time < run.end for run in rules.runs_of(experiment).values()):
            outside.add(experiment)
    events = [
        GoalEvent(id_, moment(time), goals, amount / MILLIONTHS if amount else None)
        for id_, time, kind, amount in facts.select("id", "time", "kind", "amount").rows()
        if (goals := [name for name, goal in rules.goals.items() if kind in goal.kinds.values()])
    ]
    outcomes = loaded.outcomes(person, rules, state.frozen)[0]
    runs = []
    for at, arm in enumerate(outcomes.arms[place] for place in outcomes.arm):
        time, excluded = int(outcomes.time[at]), REASONS.get(int(outcomes.excluded[at]))
        values_by_goal: dict[str, Any] = {
            name: None
            if excluded or time < goal.since
            else _numbers(outcomes.goals[name].y, goal)[at]
            for name, goal in rules.goals.items()
        }
        why = (
            [f"They don't count, since {_WHY_NOT[excluded]}."]
            if excluded
            else [
                f'They count for "{arm.variant}", from their earliest exposure.',
                *(
                    f"{name}: {_reason(goal, values_by_goal[name], arm.run, rules.timed)}"
                    for name, goal in rules.goals.items()
                ),
            ]
        )
        runs.append(
            Participation(arm.name, arm.variant, moment(time), excluded, values_by_goal, why)
        )
    summary = _summary(facts, runs)
    if runs and outside:
        summary += f" An exposure to {some_of(sorted(outside))} lies outside its start and end."
    return Explanation(person[0], sorted(set(facts["id"])), summary, runs, exposures, events)


def _numbers(number: Digits, goal: GoalRule, *, is_x: bool = False) -> pl.Series:
    whole = (number[2] * BASE + number[1]).astype(np.float64) * (BASE // MILLIONTHS)
    values = pl.Series((whole + number[0] / MILLIONTHS).round(6))
    has_fractions = (goal.sums and not (is_x and goal.per)) or (is_x and goal.adjust_by)
    return values if has_fractions or (goal.cap or 0) % MILLIONTHS else values.cast(pl.Int64)


def _reason(goal: GoalRule, value: float | None, run: Run, timed: bool) -> str:
    if value is None:
        return "not counted, since they were exposed before this goal's events are complete."
    what = {"rate": "yes" if value else "no"}.get(goal.measure, f"{value:,.10g}")
    if not timed:
        return f"{what}, from all of their events."
    after = f"{format_duration(goal.after / MICROSECONDS)} after " if goal.after else ""
    end = f"to {format_duration(goal.within / MICROSECONDS)} after it" if goal.within else "on"
    if not goal.within and run.end < LATEST:
        end = "to the plan's end"
    is_capped = goal.cap is not None and value == goal.cap / MILLIONTHS
    return f"{what}{' (the cap)' * is_capped}, from their events from {after}the exposure {end}."


def _summary(facts: pl.DataFrame, runs: Sequence[Participation]) -> str:
    if facts.is_empty():
        return "Nothing is stored under this id."
    if runs:
        counted = sum(run.excluded is None for run in runs)
        return f"They count in {counted} experiment{'s' * (counted != 1)}."
    if EXPOSURE in facts["kind"]:
        return "They don't count: every exposure lies outside the plan's start and end."
    marked = ", and one of their events meets `exclude`" * (EXCLUDE in facts["kind"])
    return f"They don't count: they have no exposure{marked}."
