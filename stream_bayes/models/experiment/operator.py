"""From an experiment's events to its report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.experiment.arms import Arms
from stream_bayes.models.experiment.curves import arm_curve
from stream_bayes.models.experiment.extraction import Extraction
from stream_bayes.models.experiment.facts import FIRST_STREAM, KIND
from stream_bayes.models.experiment.figures import ExperimentReport, ExperimentRow
from stream_bayes.models.experiment.generations import MAIN_READER, Generations
from stream_bayes.models.experiment.goals import Goal
from stream_bayes.models.experiment.people import Fold
from stream_bayes.models.experiment.plan import ParseTime, parse_splits, run_of, without_overlaps
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.experiment.settings import Experiment, goals_of, plans_of
from stream_bayes.models.experiment.tables import ARMS, MATCHED, VARIANTS, table_in, tables_of
from stream_bayes.models.experiment.verdicts import ArmComparison, analyze
from stream_bayes.models.keys import group_key, split_key
from stream_bayes.models.operator import (
    BatchContext,
    Counts,
    Delta,
    FieldUse,
    GroupLimit,
    Mistake,
    Operator,
    ReportOptions,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
)
from stream_bayes.models.rate_rows import case_twins, rate_warnings
from stream_bayes.report import Curve, Group
from stream_bayes.settings import listed, setting_named
from stream_bayes.stats import evidence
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


class ExperimentOperator(Operator):
    kind, report_type = "experiment", ExperimentReport

    def __init__(self, settings: Experiment) -> None:
        super().__init__(settings)
        self._settings, self._by = settings, listed(settings.by)
        self.goals, self._plans = goals_of(settings), plans_of(settings)
        self.extraction = Extraction(settings, self.goals.values())
        exposure, exclude = self.extraction.exposure, self.extraction.exclude
        self.conditions |= {"exposure": exposure, "exclude": exclude}
        self.fields += [
            FieldUse(name, setting, required=not settings.anonymous)
            for name, setting in zip(self.extraction.id_fields, ("unit", "anonymous"), strict=False)
        ]
        self.fields += fields_named(
            variant=settings.variant, experiment=settings.experiment, by=self._by
        )
        self.fields += fields_in(exposure, "exposure") + fields_in(
            exclude, "exclude", required=False
        )
        for name, goal in self.goals.items():
            self._add_goal(self._setting_of(name), goal)
        self.needs_time = next(self._timed_settings(), self.needs_time)
        fields = ", ".join([*listed(settings.experiment), settings.variant, *self._by])
        advice = f"groups of {fields}. Name fields with fewer values"
        self.group_limit = GroupLimit(ARMS, settings.max_groups, advice)

    def rules(self, name: str, sources: Sequence[str], parse_time: ParseTime, timed: bool) -> Rules:
        """What the settings ask for. Raises ConfigError for a plan that makes no sense."""
        for goal, settings in self.goals.items():
            if settings.source not in (None, *sources):
                hint = did_you_mean(str(settings.source), sources)
                raise ConfigError(
                    f'goals.{goal}.source: the model reads no "{settings.source}".{hint}'
                )
        default, runs = run_of(self._plans[None], "", parse_time), {}
        for run, plan in self._plans.items():
            if run is not None:
                with setting_named(f"plans.{run}", joint="."):
                    if not self._settings.experiment and plan.of != name:
                        raise ConfigError(
                            f'of: without an `experiment` field, the only experiment is "{name}". '
                            "Give the plan that name, or that as its `of`."
                        )
                    runs[run] = run_of(plan, str(plan.of), parse_time)
        first_runs = {run.of: replace(default, of=run.of) for run in runs.values()}
        return Rules(
            name=name,
            timed=timed,
            keeps_first=self._settings.crossover == "first",
            goals={name: goal.rule for name, goal in self.goals.items()},
            runs=without_overlaps(first_runs | runs),
            default=default,
        )

    def select(self, events: Events, source: str) -> Mask:
        return super().select(events, source) & self.extraction.select(events, source)

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        return self.extraction.validate(events, source)

    def extract(self, events: Events, context: BatchContext) -> pl.DataFrame:
        in_use = context.generations.in_use()
        streams = {one.kind: one.definition for one in in_use if one.reader == MAIN_READER}
        return self.extraction.facts(events, context, streams, main=True)

    def fold(self, facts: pl.DataFrame, context: BatchContext) -> Delta:
        state: Generations = context.generations
        fold = Fold(context.facts, state.served, state.frozen)
        outcomes, signs = fold.add(facts, linked=bool(self._settings.anonymous))
        tables = tables_of(outcomes, signs, state.served, context.newest)
        kinds = facts.filter(KIND >= FIRST_STREAM).group_by("kind").len("n")
        key = pl.format("{}\t{}", "kind", pl.lit(group_key([context.source_key])))
        counts = {table_in(state.generation, table): rows for table, rows in tables.items()}
        return Delta(counts | {MATCHED: kinds.select(key.alias("key"), "n", total=0)})

    def report(self, counts: Counts, options: ReportOptions) -> ExperimentReport:
        arms = self._arms(counts, options)
        overall = self._rows(arms, options, segmented=False)
        rows = self._rows(arms, options, segmented=True) if self._by else overall
        matched = arms.maturity.sources
        warnings = [
            *arms.warnings(),
            *(
                f'No event has matched the goal "{name}". Check its spelling.'
                for name in arms.goals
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
            recounting=options.recounting,
            warnings=[_RECOUNTING] * options.recounting + warnings,
        )

    def mistakes(
        self, counts: Counts, options: ReportOptions, events: int, rejects: Mapping[str, int]
    ) -> list[Mistake]:
        mistakes = [
            mistake
            for name, goal in self.goals.items()
            for mistake in misread_as_yes_or_no(
                [c for one in goal.selections.values() for c in one.conditions],
                self._setting_of(name),
                rejects,
                events,
            )
        ]
        variants = table_in(options.generations.generation, VARIANTS)
        seen = {str(split_key(key)[1]) for key in counts.totals(variants)["key"]}
        for run, plan in self._plans.items():
            declared = parse_splits(plan.split).values()
            if seen and plan.control is not None and plan.control_name not in seen.union(*declared):
                message = f'no event has the variant "{plan.control_name}". '
                message += f"Seen: {some_of(sorted(seen))}."
                if len(self._plans) == 1 or run is not None:
                    setting = "control" if run is None else f"plans.{run}.control"
                    mistakes.append(Mistake(setting, message, certain=False))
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
            own = goal in arms.goals and comparisons_of(goal, segmented).get(
                frozenset(group.items())
            )
            if not own:
                curves.append(Curve(group=group, columns={}))
                continue
            place = own.groups.index(group)
            sides = [place, 0] if own.has_control and 0 < place < own.compared else [place]
            compared = np.array(own.counts[: own.compared], dtype=np.float64).T
            columns = arm_curve(
                [
                    counts.history(arms.table(ARMS), arms.keys[*own.groups[side].values()])
                    for side in sides
                ],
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
            for name in arms.goals
            for rows in analyze(
                [*arms.arm_comparisons(name, segmented=segmented)],
                self._prior(name, options),
                self.goals[name].better,
                self._settings.expected_lift,
                len(self.goals),
            )
        ]
        arm_comparisons.sort(key=lambda rows: str(rows[0].group["experiment"]))
        return [row for rows in arm_comparisons for row in rows]

    def _arms(self, counts: Counts, options: ReportOptions) -> Arms:
        return Arms(counts, options, self._plans, self._by, self.goals)

    def _add_goal(self, setting: str, goal: Goal) -> None:
        named = {key: getattr(goal, key) for key in ("sum", "adjust_by", "source")}
        meaning = {f"{setting}.{key}": [value] for key, value in named.items() if value}
        self.fingerprint.setdefault("goals", {})[setting] = meaning
        for key, selection in goal.selections.items():
            own = setting if key == "when" else f"{setting}.{key}"
            if key != "adjust_by":
                self.conditions[own] = selection.conditions
                meaning[own] = [condition.text for condition in selection.conditions]
                self.fields += fields_in(selection.conditions, own, required=False)
            if selection.amount:
                place = f"{setting}." * bool(self._settings.goals) + key.replace("when", "sum")
                self.fields.append(FieldUse(selection.amount, place, not selection.conditions))

    def _timed_settings(self) -> Iterator[str]:
        for keys, options in (
            (("within", "after", "adjust", "steps"), self.goals.values()),
            (("start", "end", "phases"), self._plans.values()),
        ):
            yield from (key for key in keys for one in options if getattr(one, key))
        if self._settings.crossover == "first":
            yield "crossover"

    def _prior(self, goal: str, options: ReportOptions) -> Prior | None:
        own = self.goals[goal].prior if self.goals[goal].rule.measure == "rate" else None
        return options.prior or (None if own is None else parse_prior(own))

    def _setting_of(self, goal: str) -> str:
        return f"goals.{goal}" if self._settings.goals else "goal"
