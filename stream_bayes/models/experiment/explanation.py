"""People's outcomes as an analyst reads them: the rows of an export, and `explain` for one."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
import numpy as np
import polars as pl

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.arms import Arms, GoalCounts
from stream_bayes.models.experiment.facts import EXCLUDE, EXPOSURE, KIND
from stream_bayes.models.experiment.measures import BASE, Digits, Measure
from stream_bayes.models.experiment.outcomes import REASONS, Outcomes
from stream_bayes.models.experiment.people import People
from stream_bayes.models.experiment.rules import MILLIONTHS
from stream_bayes.models.keys import split_key, split_keys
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


def participant_rows(loaded: People, counted: Arms) -> pl.DataFrame:
    rules, by = counted.rules, counted.by
    outcomes = loaded.outcomes(rules, counted.state.frozen)
    arms = [(arm.name, arm.variant, *arm.segment) for arm in outcomes.arms]
    labels = [pl.Series([arm[at] for arm in arms], dtype=pl.String) for at in range(2 + len(by))]
    experiment, variant, *segments = (column.gather(outcomes.arm) for column in labels)
    exposed_at = pl.Series(outcomes.time).cast(pl.Datetime("us", "UTC"))
    excluded = pl.Series([None, *REASONS.values()], dtype=pl.String).gather(outcomes.excluded)
    own = loaded.people.gather(outcomes.person), experiment, variant, exposed_at, excluded
    columns = dict(zip(_OWN_COLUMNS, own, strict=True))
    if not rules.timed:
        columns["exposed_at"] = exposed_at.clear(len(exposed_at))
    added = list(zip(by, segments, strict=True))
    if rules.cluster_kind:
        clusters = split_keys(outcomes.clusters, ["cluster"]).to_series()
        added.append(("cluster", clusters.replace("", None)))
    for name in counted.goals:
        added += _goal_columns(outcomes, name, counted).items()
    if any(run.phases for run in (rules.default, *rules.runs.values())):
        added.append(("phase", pl.Series(outcomes.phases() + 1)))
    for name, column in added:
        while name in columns:
            name += "_"
        columns[name] = column
    return pl.DataFrame(columns).sort("unit", "experiment")


def explained(loaded: People, counted: Arms) -> Explanation:
    rules, by = counted.rules, counted.by
    facts = loaded.own_facts().sort("time", "id", "kind", "detail", "amount")

    def moment(time: int) -> datetime | None:
        return datetime_of(time) if rules.timed else None

    exposures, outside = [], set()
    for id_, time, detail in facts.filter(KIND == EXPOSURE).select("id", "time", "detail").rows():
        experiment, variant, *segment = split_key(detail)
        experiment, named = experiment or rules.name, dict(zip(by, segment, strict=True))
        exposures.append(Exposure(id_, moment(time), experiment, str(variant), named))
        if not any(run.start <= time < run.end for run in rules.runs_of(experiment).values()):
            outside.add(experiment)
    events = [
        GoalEvent(id_, moment(time), goals, amount / MILLIONTHS if amount else None)
        for id_, time, kind, amount in facts.select("id", "time", "kind", "amount").rows()
        if kind != rules.cluster_kind
        if (goals := [name for name, goal in rules.goals.items() if kind in goal.kinds.values()])
    ]
    outcomes = loaded.outcomes(rules, counted.state.frozen)
    values = {name: _goal_columns(outcomes, name, counted) for name in counted.goals}
    runs = []
    for at, place in enumerate(outcomes.arm):
        arm, excluded = outcomes.arms[place], REASONS.get(int(outcomes.excluded[at]))
        picked = counted.runs[arm.name].goals if arm.name in counted.runs else {}
        own = {name: values[name][name][at] for name in picked}
        if excluded:
            why = [f"They don't count, since {_WHY_NOT[excluded]}."]
        else:
            why = [f'They count for "{arm.variant}", from their earliest exposure.']
            if cluster := outcomes.clusters[at]:
                why.append(f'Their cluster is "{split_key(cluster)[0]}".')
            for name, value in own.items():
                reason = _reason(picked[name], value)
                waits = values[name][f"{name}_mature"][at] is False
                why.append(f"{name}: {reason}{' They are not mature yet.' if waits else ''}")
        exposed_at = moment(int(outcomes.time[at]))
        runs.append(Participation(arm.name, arm.variant, exposed_at, excluded, own, why))
    summary = _summary(facts, runs)
    if runs and outside:
        summary += f" An exposure to {some_of(sorted(outside))} lies outside its start and end."
    return Explanation(loaded.people[0], sorted(set(facts["id"])), summary, runs, exposures, events)


def _goal_columns(outcomes: Outcomes, name: str, counted: Arms) -> dict[str, pl.Series]:
    """Its y, any x, and who is mature, which are null for whoever it doesn't count."""
    goal, runs = counted.goals[name], [arm.name for arm in outcomes.arms]
    measure, outcome = Measure(goal), outcomes.goals[name].measured
    own = [counted.runs[run].goals.get(name) if run in counted.runs else None for run in runs]
    is_picked = np.array([one is not None for one in own], np.bool_)[outcomes.arm]
    uncounted = pl.Series((outcomes.excluded > 0) | (outcomes.time < goal.since) | ~is_picked)
    is_mature = (
        outcomes.time
        <= np.array([one.mature_until if one else 0 for one in own], int)[outcomes.arm]
    )

    def column(number: Digits, has_fractions: bool) -> pl.Series:
        whole = (number[2] * BASE + number[1]).astype(np.float64) * (BASE // MILLIONTHS)
        values = pl.Series((whole + number[0] / MILLIONTHS).round(6)).set(uncounted, None)
        return values if has_fractions or (goal.cap or 0) % MILLIONTHS else values.cast(pl.Int64)

    columns = {name: column(outcome.y, measure.adds_amounts)}
    if goal.cap_share:
        caps = pl.Series([one and one.cap for one in own], dtype=pl.Float64).gather(outcomes.arm)
        capped = pl.select(pl.min_horizontal(columns[name].alias(name), caps)).to_series()
        columns[name] = capped.set(uncounted, None)
    if values := outcome.values:
        amounts = pl.DataFrame({"who": values.who, "value": values.amounts / MILLIONTHS})
        lists = amounts.group_by("who").agg(pl.col("value").sort().cast(pl.String).str.join(" "))
        none = pl.Series([None], dtype=pl.String).new_from_index(0, len(uncounted))
        columns[f"{name}_values"] = none.scatter(lists["who"], lists["value"]).set(uncounted, None)
    if outcome.x and goal.per:
        columns[f"{name}_per"] = column(outcome.x, goal.cap is not None)
    elif outcome.x:
        columns[f"{name}_before"] = column(outcome.x, goal.sums or bool(goal.adjust_by))
    return columns | {f"{name}_mature": pl.Series(is_mature).set(uncounted, None)}


def _reason(counted: GoalCounts, value: float | None) -> str:
    if value is None:
        return "not counted, since they were exposed before this goal's events are complete."
    goal, what = counted.rule, f"{value:,.10g}"
    if counted.measure.is_share:
        what = "yes" if value else "no"
    elif goal.quantile:
        what += " value" if value == 1 else " values"
    if not counted.run.arms.rules.timed:
        return f"{what}, from all of their events."
    after = f"{format_duration(goal.after / MICROSECONDS)} after " if goal.after else ""
    end = f"to {format_duration(goal.within / MICROSECONDS)} after it" if goal.within else "on"
    if not goal.within and counted.run.run.end < LATEST:
        end = "to the plan's end"
    if value == counted.cap:
        what += " (the cap)"
    return f"{what}, from their events from {after}the exposure {end}."


def _summary(facts: pl.DataFrame, runs: Sequence[Participation]) -> str:
    if facts.is_empty():
        return "Nothing is stored under this id."
    if runs:
        counted = sum(run.excluded is None for run in runs)
        return f"They count in {counted} experiment{'' if counted == 1 else 's'}."
    if EXPOSURE in facts["kind"]:
        return "They don't count: every exposure lies outside the plan's start and end."
    marked = ", and one of their events meets `exclude`" if EXCLUDE in facts["kind"] else ""
    return f"They don't count: they have no exposure{marked}."
