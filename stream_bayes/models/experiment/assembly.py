"""From an experiment model's counts to its report and its history."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes.models.experiment.arms import Arms
from stream_bayes.models.experiment.decisions import Progress, decide, why_blocked
from stream_bayes.models.experiment.figures import ExperimentRow, ExperimentStatus
from stream_bayes.models.experiment.goals import Goal, GoalOptions
from stream_bayes.models.experiment.plan import PlanOptions
from stream_bayes.models.experiment.report import ExperimentReport
from stream_bayes.models.experiment.sentences import beside_other_segments, verdict_sentence
from stream_bayes.models.experiment.settings import Experiment, goals_of, plans_of
from stream_bayes.models.experiment.state import ExperimentOptions
from stream_bayes.models.experiment.tables import moments_of
from stream_bayes.models.experiment.verdicts import (
    ArmComparison,
    GoalArms,
    analyze,
    mean_columns,
    pooled_lift_scale,
    threshold_of,
)
from stream_bayes.models.rate_rows import case_twins, nullable, rate_warnings, running_curve
from stream_bayes.report import Curve, Group
from stream_bayes.selection import ALL_ROWS
from stream_bayes.settings import MICROSECONDS, Settings, listed
from stream_bayes.stats import evidence
from stream_bayes.stats.beta import Estimates
from stream_bayes.stats.moments import Moments, contrast
from stream_bayes.stats.priors import (
    BetaPrior,
    DiscretePrior,
    PooledPrior,
    Prior,
    arms_prior,
    parse_prior,
    resolve_prior,
)
from stream_bayes.store.snapshot import Counts

# MERGED: How an arm's figures came to be. A user joins the curve at their exposure, as they now
# MERGED: stand.


def arm_curve(
    arms: Arms,
    comparison: ArmComparison,
    place: int,
    mature: Moments,
    goal: Goal,
    prior: BetaPrior | DiscretePrior,
) -> dict[str, list[Any]]:
    """`mature` has the comparison's arms, where its figures stand still. `prior` is for a rate."""
    sides = [place, 0] if comparison.is_judged(place) else [place]
    if comparison.is_judged(place) and comparison.planned_users:
        sides += [other for other in range(comparison.compared) if other not in sides]
    steps, sums = arms.history([comparison.groups[side] for side in sides])
    rule = arms.goals[str(comparison.groups[place]["goal"])]
    running = moments_of(sums, rule)
    own = running.at(0).merged()
    if rule.measure == "rate":
        n, total = np.array([own.n, own.successes], np.int64)
        columns = running_curve(pl.DataFrame({steps.name: steps, "n": n, "total": total}), prior)
    else:
        figures = mean_columns(own, rule.measure, goal.mean_prior)
        columns = {steps.name: steps.to_list()}
        columns |= {name: figures[name] for name in ("trials", "successes", *Estimates._fields)}
    if comparison.is_judged(place):
        last = mature.at((sides, None))
        is_past = running.n.sum(axis=-1, keepdims=True) > last.n.sum(axis=-1, keepdims=True)
        judged = Moments(*(np.where(is_past, *pair) for pair in zip(last, running, strict=True)))
        found = contrast(judged.at(1), judged.at(0), rule.measure)
        threshold = threshold_of(comparison, found, judged.n.sum(axis=(0, 2)), goal.expected_lift)
        tested = evidence.msprt(found, goal.expected_lift, threshold)
        columns |= nullable(tested._asdict() | {"log_threshold": threshold})
    return columns


_RECOUNTING = (
    "The settings have changed. These are the figures under the old ones, until a worker has "
    "counted under the new."
)

_Compared = list[list[ExperimentRow]]
"""Each comparison's rows, with the control first."""


class Reporting:
    def __init__(self, settings: Experiment) -> None:
        self._settings, self._by = settings, listed(settings.by)
        self._goals, self._plans = goals_of(settings), plans_of(settings)

    def arms(self, counts: Counts, options: ExperimentOptions) -> Arms:
        return Arms(counts, options, self._plans, self._by, [*self._goals])

    def report(self, counts: Counts, options: ExperimentOptions) -> ExperimentReport:
        arms = self.arms(counts, options)
        asked = dict(options.rows.group).get("experiment")
        splits = {asked: arms.splits[asked]} if asked in arms.splits else arms.splits
        has_rows = options.rows == ALL_ROWS or asked in arms.splits
        wholes, segments = self._analyze(arms, options, splits, has_rows=has_rows)
        experiments = []
        for name, split in splits.items():
            own = [row for rows in wholes[name] for row in rows if not row.stray]
            primary = [row for row in own if row.group["goal"] == arms.primary(name)]
            wait = round(primary[0].wait * MICROSECONDS) if primary else 0
            progress = arms.progress(name, sum(row.mature_trials for row in primary), wait)
            self._write_sentences(arms, wholes[name], progress)
            self._write_sentences(arms, segments[name], progress)
            experiments.append(
                ExperimentStatus(
                    **msgspec.structs.asdict(split),
                    **decide(own, arms.primary(name), progress, why_blocked(split))._asdict(),
                    control=arms.plan(name).control_name,
                    primary=arms.primary(name),
                    planned_users=arms.plan(name).planned_users,
                    users_to_go=progress.users_to_go,
                    ends_at=progress.ends_at,
                    ended=progress.ended,
                    early_warning=not progress.ended and any(row.early_warning for row in own),
                    warnings=[
                        *arms.warnings_of(name),
                        *_prior_warnings(wholes[name]),
                    ],
                )
            )
        overall, by_segment = (
            [row for name in splits for rows in found[name] for row in rows]
            for found in (wholes, segments)
        )
        rows = by_segment if self._by else overall
        return ExperimentReport(
            rows=rows if has_rows else (),
            rows_left_out=0 if has_rows else arms.count_rows(),
            overall=overall if self._by and has_rows else (),
            experiments=experiments,
            recounting=options.recounting,
            settings=self._what_is_counted(),
            warnings=[
                *[_RECOUNTING] * options.recounting,
                *(warning for one in experiments for warning in one.warnings),
                *self._warnings(arms, [*overall, *by_segment]),
            ],
        )

    def history(
        self, counts: Counts, options: ExperimentOptions, groups: Sequence[Group]
    ) -> list[Curve]:
        arms, curves = self.arms(counts, options), []

        @cache
        def laid_out(goal: str, segmented: bool) -> tuple[GoalArms, dict[frozenset[Any], Any]]:
            among = self._needed(goal, options, {one.get("experiment") for one in groups}, arms)
            found = arms.of_goal(goal, segmented=segmented, among=among)
            return found, {
                frozenset(group.items()): (one, span, place)
                for one, span in zip(found.arm_comparisons, found.spans(), strict=True)
                for place, group in enumerate(one.groups)
            }

        @cache
        def prior_of(goal: str, segmented: bool) -> BetaPrior | DiscretePrior | None:
            whole, prior = (
                laid_out(goal, segmented)[0].everyone.merged(),
                self._prior(goal, options),
            )
            return None if prior is None else resolve_prior(prior, whole.successes, whole.n)

        for group in groups:
            goal, segmented = str(group.get("goal")), any(name in group for name in self._by)
            if (
                goal not in arms.goals
                or frozenset(group.items()) not in laid_out(goal, segmented)[1]
            ):
                curves.append(Curve(group=group, columns={}))
                continue
            found, places = laid_out(goal, segmented)
            comparison, span, place = places[frozenset(group.items())]
            compared = found.everyone.at(slice(span.start, span.start + comparison.compared))
            prior = prior_of(goal, segmented) or arms_prior(compared.successes, compared.n)
            mature = found.mature.at(span)
            columns = arm_curve(arms, comparison, place, mature, self._goals[goal], prior)
            curves.append(Curve(group=group, columns=columns))
        return curves

    def _analyze(
        self, arms: Arms, options: ExperimentOptions, asked: Iterable[str], *, has_rows: bool
    ) -> tuple[dict[str | None, _Compared], dict[str | None, _Compared]]:
        """By experiment: for all segments together, and for each."""
        wholes: dict[str | None, _Compared] = defaultdict(list)
        segments: dict[str | None, _Compared] = defaultdict(list)
        for name in arms.goals if arms.splits else ():
            among, scale = self._needed(name, options, {*asked}, arms), None
            if self._settings.lift_prior == "pooled":
                scale = pooled_lift_scale(arms.of_goal(name, segmented=False))
            levels = [(wholes, False), *[(segments, True)] * bool(self._by and has_rows)]
            goal, prior = self._goals[name], self._prior(name, options)
            for found, segmented in levels:
                level = arms.of_goal(name, segmented=segmented, among=among)
                if not level.arm_comparisons:
                    continue
                for rows in analyze(
                    level, goal, prior, len(self._goals), scale, with_chances=has_rows
                ):
                    found[rows[0].group["experiment"]].append(rows)
        return wholes, segments

    def _needed(
        self, goal: str, options: ExperimentOptions, asked: set[str | None], arms: Arms
    ) -> Container[str | None] | None:
        """The experiments that must be laid out. A pooled prior is fitted to all, which is None."""
        is_pooled = isinstance(self._prior(goal, options), PooledPrior)
        return None if is_pooled or asked.isdisjoint(arms.splits) else asked

    def _write_sentences(self, arms: Arms, compared: _Compared, progress: Progress) -> None:
        segments = defaultdict(list)
        for control, *others in compared:
            name = str(control.group["goal"])
            goal = self._goals[name]
            for row in others:
                if row.harmful is not None:
                    segments[name, row.group["variant"]].append(row)
                    row.summary = verdict_sentence(
                        row,
                        control,
                        small=row.margin or goal.expected_lift,
                        is_over=progress.is_over,
                        is_cut_off=progress.ended and arms.goals[name].within is None,
                    )
        for rows in segments.values():
            for row in rows:
                if row.summary and row.verdict in ("better", "worse"):
                    row.summary += beside_other_segments(row, rows)

    def _warnings(self, arms: Arms, rows: Sequence[ExperimentRow]) -> Iterator[str]:
        yield from arms.warnings()
        matched = arms.maturity.sources
        for name in arms.goals:
            if arms.splits and name not in matched:
                yield f'No event has matched the goal "{name}". Check its spelling.'
        for field in ("experiment", *self._by):
            yield from case_twins(filter(None, (row.group.get(field) for row in rows)))
        for name in sorted(arms.seen):
            yield from case_twins(arms.seen[name])
        if matched and not arms.splits:
            has_dates = any(plan.start or plan.end for plan in self._plans.values())
            when = " between `start` and `end`" * has_dates
            yield f"No event has been an exposure{when}, so no user counts."

    def _prior(self, goal: str, options: ExperimentOptions) -> Prior | None:
        own = self._goals[goal].prior if self._goals[goal].rule.measure == "rate" else None
        return options.prior or (None if own is None else parse_prior(own))

    def _what_is_counted(self) -> dict[str, Any]:
        """The settings in force, by their names in a config. Each goal and plan is spelled out."""
        shared = {one.name for kind in (GoalOptions, PlanOptions) for one in fields(kind)}
        own = _in_force(self._settings, {*shared, "goal", "goals", "plans", "as_of", "max_groups"})
        plans = {name: _in_force(plan, set()) for name, plan in self._plans.items()}
        default = {"primary": next(iter(self._goals))}
        goals = {name: _in_force(goal, set()) for name, goal in self._goals.items()}
        own |= default | plans.pop(None) | {"goals": goals}
        return own | {"plans": {name: default | plan for name, plan in plans.items()}}


def _prior_warnings(compared: _Compared) -> list[str]:
    rows = (row for rows in compared for row in rows if not row.stray)
    return rate_warnings([r for r in rows if r.measure == "rate" or r.prior_conflict is not None])


def _in_force(settings: Settings, without: set[str]) -> dict[str, Any]:
    values = ((one.name, getattr(settings, one.name)) for one in fields(settings))
    return {
        name: msgspec.to_builtins(value, enc_hook=str)
        for name, value in values
        if name not in without and value not in (None, [], {})
        if value is not False or name == "control"
    }
