"""From an experiment model's counts to its report and its history."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import msgspec

from stream_bayes.models.experiment.arms import Arms
from stream_bayes.models.experiment.curves import arm_curve
from stream_bayes.models.experiment.decisions import decide, why_blocked
from stream_bayes.models.experiment.figures import ExperimentReport, ExperimentRow, ExperimentStatus
from stream_bayes.models.experiment.goals import GoalOptions
from stream_bayes.models.experiment.plan import PlanOptions
from stream_bayes.models.experiment.progress import Progress
from stream_bayes.models.experiment.sentences import beside_other_segments, verdict_sentence
from stream_bayes.models.experiment.settings import Experiment, goals_of, plans_of
from stream_bayes.models.experiment.verdicts import GoalArms, analyze, pooled_lift_scale
from stream_bayes.models.operator import Counts, ReportOptions
from stream_bayes.models.rate_rows import case_twins, rate_warnings
from stream_bayes.report import Curve, Group
from stream_bayes.settings import MICROSECONDS, Settings, listed
from stream_bayes.stats.priors import (
    BetaPrior,
    DiscretePrior,
    Prior,
    arms_prior,
    parse_prior,
    resolve_prior,
)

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

    def arms(self, counts: Counts, options: ReportOptions) -> Arms:
        return Arms(counts, options, self._plans, self._by, [*self._goals])

    def report(self, counts: Counts, options: ReportOptions) -> ExperimentReport:
        arms = self.arms(counts, options)
        wholes, segments = self._analyze(arms, options)
        experiments = []
        for name, split in arms.splits.items():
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
                    warnings=[*arms.warnings_of(name)],
                )
            )
        overall, by_segment = (
            [row for name in arms.splits for rows in found[name] for row in rows]
            for found in (wholes, segments)
        )
        rows = by_segment if self._by else overall
        return ExperimentReport(
            rows=rows,
            overall=overall if self._by else (),
            experiments=experiments,
            recounting=options.recounting,
            settings=self._what_is_counted(),
            warnings=[
                *[_RECOUNTING] * options.recounting,
                *(warning for one in experiments for warning in one.warnings),
                *self._warnings(arms, rows),
            ],
        )

    def history(
        self, counts: Counts, options: ReportOptions, groups: Sequence[Group]
    ) -> list[Curve]:
        arms, curves = self.arms(counts, options), []

        @cache
        def laid_out(goal: str, segmented: bool) -> tuple[GoalArms, dict[frozenset[Any], Any]]:
            found = arms.of_goal(goal, segmented=segmented)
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
        self, arms: Arms, options: ReportOptions
    ) -> tuple[dict[str | None, _Compared], dict[str | None, _Compared]]:
        """By experiment: for all segments together, and for each."""
        wholes: dict[str | None, _Compared] = defaultdict(list)
        segments: dict[str | None, _Compared] = defaultdict(list)
        for name in arms.goals if arms.splits else ():
            whole = arms.of_goal(name, segmented=False)
            scale = pooled_lift_scale(whole) if self._settings.lift_prior == "pooled" else None
            levels = [(wholes, whole)]
            if self._by and (segmented := arms.of_goal(name, segmented=True)).arm_comparisons:
                levels.append((segments, segmented))
            prior = self._prior(name, options)
            for found, level in levels:
                for rows in analyze(level, self._goals[name], prior, len(self._goals), scale):
                    found[rows[0].group["experiment"]].append(rows)
        return wholes, segments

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
        with_prior = [
            row for row in rows if row.measure == "rate" or row.prior_conflict is not None
        ]
        yield from rate_warnings([row for row in with_prior if not row.stray], ())
        for field in ("experiment", *self._by):
            yield from case_twins(filter(None, (row.group.get(field) for row in rows)))
        for name in sorted(arms.seen):
            yield from case_twins(arms.seen[name])
        if matched and not arms.splits:
            yield "No event has been an exposure, so no user counts."

    def _prior(self, goal: str, options: ReportOptions) -> Prior | None:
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


def _in_force(settings: Settings, without: set[str]) -> dict[str, Any]:
    values = ((one.name, getattr(settings, one.name)) for one in fields(settings))
    return {
        name: msgspec.to_builtins(value, enc_hook=str)
        for name, value in values
        if name not in without and value not in (None, [], {})
        if value is not False or name == "control"
    }
