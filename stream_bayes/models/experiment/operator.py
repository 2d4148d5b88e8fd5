"""From an experiment's events to its report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.errors import some_of
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.events.values import name_of
from stream_bayes.models.experiment.arms import Arms
from stream_bayes.models.experiment.curves import arm_curve
from stream_bayes.models.experiment.figures import ExperimentReport, ExperimentRow
from stream_bayes.models.experiment.maturity import MATCHED
from stream_bayes.models.experiment.plan import parse_splits
from stream_bayes.models.experiment.settings import Experiment, goals_of
from stream_bayes.models.experiment.users import ARMS, CONVERSION, EXPOSURE, VARIANTS, Users
from stream_bayes.models.experiment.verdicts import ArmComparison, analyze
from stream_bayes.models.keyed import advance
from stream_bayes.models.keys import group_key, key_of, key_rejections, split_key
from stream_bayes.models.operator import (
    BatchContext,
    Counts,
    Delta,
    GroupLimit,
    Mistake,
    Operator,
    ReportOptions,
    all_hold,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
    unclear,
)
from stream_bayes.models.rate_rows import case_twins, rate_warnings
from stream_bayes.models.settings import conditions
from stream_bayes.report import Curve, Group
from stream_bayes.settings import listed
from stream_bayes.stats import evidence
from stream_bayes.stats.priors import (
    BetaPrior,
    DiscretePrior,
    Prior,
    arms_prior,
    parse_prior,
    resolve_prior,
)


class ExperimentOperator(Operator):
    kind, report_type = "experiment", ExperimentReport

    def __init__(self, settings: Experiment) -> None:
        super().__init__(settings)
        self._settings, self._by, self._goals = settings, listed(settings.by), goals_of(settings)
        spelled = name_of(str(settings.control))
        self._control = spelled.lower() if isinstance(settings.control, bool) else spelled
        self._exposure = self.conditions["exposure"] = conditions(settings.exposure, "exposure")
        self.fields += fields_named(
            unit=settings.unit,
            variant=settings.variant,
            experiment=settings.experiment,
            by=self._by,
        )
        self.fields += fields_in(self._exposure, "exposure")
        self.needs_time = "crossover" if settings.crossover == "first" else self.needs_time
        for name, goal in self._goals.items():
            self.conditions[self._setting_of(name)] = goal.conditions
            self.fields += fields_in(goal.conditions, self._setting_of(name), required=False)
            self.fingerprint[f"goals.{name}"] = listed(goal.when)
            self.fingerprint[f"goals.{name}.within"] = goal.window and f"{goal.window / 1e6:.12g}s"
            self.needs_time = "within" if goal.within else self.needs_time
        self.state_lifetime = settings.lateness
        fields = ", ".join([*listed(settings.experiment), settings.variant, *self._by])
        advice = f"groups of {fields}. Name fields with fewer values"
        self.group_limit = GroupLimit(ARMS, settings.max_groups, advice)

    def select(self, events: Events) -> Mask:
        wanted = super().select(events)
        if self._exposure:
            in_doubt = (rejection.mask for rejection in self._unclear(events))
            exposed = all_hold(self._exposure, events)
            wanted &= np.logical_or.reduce([exposed, *self._converting(events), *in_doubt])
        return wanted

    def validate(self, events: Events) -> Iterator[Rejection]:
        yield from events.identifier_rejections(self._settings.unit)
        exposed = self._exposed(events)
        names = [self._settings.variant, *listed(self._settings.experiment)]
        rejections = [*key_rejections(events, names + self._by)]
        rejections += [rejection for name in names for rejection in events.missing_rejections(name)]
        yield from (Rejection(reason, mask & exposed) for reason, mask in rejections)
        yield from self._unclear(events)

    def extract(self, events: Events, context: BatchContext) -> pl.DataFrame:
        users = pl.DataFrame(
            {"key": events.text(self._settings.unit), "time": context.moments(events)}
        )
        arm = key_of(
            events, [*listed(self._settings.experiment), self._settings.variant, *self._by]
        )
        exposure = EXPOSURE + "\t" * (self._settings.experiment is None) + arm
        facts = [users.with_columns(fact=exposure).filter(self._exposed(events))]
        if not context.timed:
            users = users.with_columns(time=pl.lit(0, pl.Int64))
        goals, converting = [group_key([name]) for name in self._goals], self._converting(events)
        for goal, mask in zip(goals, converting, strict=True):
            facts.append(users.filter(mask).with_columns(fact=pl.lit(CONVERSION + goal)))
        return pl.concat(facts)

    def fold(self, facts: pl.DataFrame, context: BatchContext) -> Delta:
        rules = self.rules(context.timed)
        delta = advance(
            facts, context.get_for_update, rules.merge, rules.count, rules.since(context.now)
        )
        keys = [group_key([name, context.source]) for name in self._goals]
        events = [(facts["fact"] == CONVERSION + group_key([name])).sum() for name in self._goals]
        matched = pl.DataFrame({"key": keys, "n": events, "total": 0})
        return Delta({**delta.counts, MATCHED: matched}, delta.states)

    def rules(self, timed: bool) -> Users:
        windows = {group_key([name]): goal.window for name, goal in self._goals.items()}
        return Users(windows, timed, self._settings.crossover == "first", bool(self._by))

    def expired(self, facts: pl.DataFrame) -> dict[str, pl.DataFrame]:
        return {}  # Only users who were never exposed expire, and they are in no count.

    def report(self, counts: Counts, options: ReportOptions) -> ExperimentReport:
        arms = self._arms(counts, options)
        overall = self._rows(arms, options, segmented=False)
        rows = self._rows(arms, options, segmented=True) if self._by else overall
        matched = arms.maturity.sources
        warnings = [
            *arms.warnings(),
            *(
                f'No event has matched the goal "{name}". Check its spelling.'
                for name in self._goals
                if arms.splits and name not in matched
            ),
            *rate_warnings([row for row in rows if not row.stray], ["experiment", *self._by]),
            *(twins for name in sorted(arms.seen) for twins in case_twins(arms.seen[name])),
        ]
        if matched and not arms.splits:
            warnings.append("No event has been an exposure, so no user counts.")
        return ExperimentReport(
            rows=rows,
            overall=overall if self._by else (),
            experiments=arms.splits,
            warnings=warnings,
        )

    def mistakes(self, counts: Counts, events: int, rejects: Mapping[str, int]) -> list[Mistake]:
        mistakes = [
            mistake
            for name, goal in self._goals.items()
            for mistake in misread_as_yes_or_no(
                goal.conditions, self._setting_of(name), rejects, events
            )
        ]
        seen = {str(split_key(key)[1]) for key in counts.totals(VARIANTS)["key"]}
        if seen and self._control not in seen.union(*parse_splits(self._settings.split).values()):
            message = f'no event has the variant "{self._control}". Seen: {some_of(sorted(seen))}.'
            mistakes.append(Mistake("control", message, certain=False))
        return mistakes

    def history(
        self, counts: Counts, options: ReportOptions, groups: Sequence[Group]
    ) -> list[Curve]:
        arms, curves = self._arms(counts, options), []

        @cache
        def comparisons_of(goal: str, segmented: bool) -> dict[frozenset[Any], ArmComparison]:
            arm_comparisons = arms.arm_comparisons(goal, segmented=segmented)
            return {frozenset(arm.items()): one for one in arm_comparisons for arm in one.groups}

        @cache
        def prior_of(goal: str, segmented: bool) -> BetaPrior | DiscretePrior | None:
            arm_comparisons = arms.arm_comparisons(goal, segmented=segmented)
            k, n = np.array(
                [arm for one in arm_comparisons for arm in one.counts], dtype=np.float64
            ).T
            prior = self._prior(goal, options)
            return None if prior is None else resolve_prior(prior, k, n)

        for group in groups:
            goal, segmented = str(group.get("goal")), any(name in group for name in self._by)
            own = goal in self._goals and comparisons_of(goal, segmented).get(
                frozenset(group.items())
            )
            if not own:
                curves.append(Curve(group=group, columns={}))
                continue
            place = own.groups.index(group)
            sides = [place, 0] if own.has_control and 0 < place < own.compared else [place]
            compared = np.array(own.counts[: own.compared], dtype=np.float64).T
            columns = arm_curve(
                [counts.history(ARMS, arms.keys[*own.groups[side].values()]) for side in sides],
                prior_of(goal, segmented) or arms_prior(*compared),
                self._settings.expected_lift,
                evidence.log_threshold(own.comparisons),
                [own.mature[side] for side in sides],
            )
            curves.append(Curve(group=group, columns=columns))
        return curves

    def _rows(self, arms: Arms, options: ReportOptions, *, segmented: bool) -> list[ExperimentRow]:
        arm_comparisons = [
            rows
            for name, goal in self._goals.items()
            for rows in analyze(
                [*arms.arm_comparisons(name, segmented=segmented)],
                self._prior(name, options),
                goal.better,
                self._settings.expected_lift,
                len(self._goals),
            )
        ]
        arm_comparisons.sort(key=lambda rows: str(rows[0].group["experiment"]))
        return [row for rows in arm_comparisons for row in rows]

    def _arms(self, counts: Counts, options: ReportOptions) -> Arms:
        splits = parse_splits(self._settings.split)
        windows = {name: goal.window for name, goal in self._goals.items()}
        return Arms(
            counts, options, control=self._control, splits=splits, by=self._by, windows=windows
        )

    def _exposed(self, events: Events) -> Mask:
        if self._exposure:
            return all_hold(self._exposure, events)
        converting: Mask = np.logical_or.reduce(self._converting(events))
        return events.has(self._settings.variant) | ~converting

    def _converting(self, events: Events) -> list[Mask]:
        return [all_hold(goal.conditions, events) for goal in self._goals.values()]

    def _unclear(self, events: Events) -> Iterator[Rejection]:
        """Events that might be exposures or conversions, if only their values could be read."""
        yield from unclear(self._exposure, events)
        for goal in self._goals.values():
            yield from unclear(goal.conditions, events)

    def _prior(self, goal: str, options: ReportOptions) -> Prior | None:
        own = self._goals[goal].prior
        return options.prior or (None if own is None else parse_prior(own))

    def _setting_of(self, goal: str) -> str:
        return "goal" if self._settings.goal else f"goals.{goal}"
