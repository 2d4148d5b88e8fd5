"""From an experiment's events to its report."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import msgspec
from msgspec.structs import replace

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.experiment.arms import Arms
from stream_bayes.models.experiment.checks import DATES_NEED_A_DAY, needs_times
from stream_bayes.models.experiment.decisions import Progress, decide, leading
from stream_bayes.models.experiment.facts import Extraction
from stream_bayes.models.experiment.figures import ExperimentRow, ExperimentStatus
from stream_bayes.models.experiment.measures import measure_of
from stream_bayes.models.experiment.report import ExperimentReport
from stream_bayes.models.experiment.rules import EDITION, Rules, without_overlaps
from stream_bayes.models.experiment.settings import (
    Experiment,
    Goal,
    GoalOptions,
    PlanOptions,
    goals_of,
    parse_splits,
    plans_of,
    run_of,
)
from stream_bayes.models.experiment.state import ExperimentState
from stream_bayes.models.experiment.tables import ARMS, DATES, VARIANTS, table_in
from stream_bayes.models.experiment.verdicts import (
    ArmComparison,
    analyze,
    beside_other_segments,
    pooled_lift_scale,
    threshold_of,
    verdict_sentence,
)
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import (
    FieldUse,
    GroupLimit,
    Mistake,
    Operator,
    ReportOptions,
    Wiring,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
)
from stream_bayes.models.rate_rows import case_twins, nullable, rate_warnings
from stream_bayes.report import Curve, Group
from stream_bayes.selection import ALL_ROWS, RowSelection
from stream_bayes.settings import Settings, datetime_of, listed, setting_named
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Moments
from stream_bayes.stats.priors import (
    BetaPrior,
    DiscretePrior,
    PooledPrior,
    Prior,
    arms_prior,
    resolve_prior,
)
from stream_bayes.store.snapshot import REJECTS, Counts

_RECOUNTING = (
    "The settings have changed. These are the figures under the old ones, until a worker has "
    "counted under the new."
)
_OLD_RULES = (
    "Events that an earlier release counted are gone from the sources. So the rules on dates and "
    "bad amounts hold for events after {:%F %T} UTC."
)

_Compared = list[list[ExperimentRow]]
"""Each comparison's rows, with the control first."""


class ExperimentOperator(Operator):
    kind, report_type = "experiment", ExperimentReport

    def __init__(self, settings: Experiment) -> None:
        super().__init__(settings)
        self._settings, self.by = settings, listed(settings.by)
        self.goals, self._plans = goals_of(settings), plans_of(settings)
        self.extraction = Extraction(settings, self.goals.values())
        exposure, exclude = self.extraction.exposure, self.extraction.exclude
        self.conditions |= {"exposure": exposure, "exclude": exclude}
        self.fields += [
            FieldUse(name, setting, required=not settings.anonymous)
            for setting in ("unit", "anonymous")
            for name in listed(getattr(settings, setting))
        ]
        self.fields += fields_named(
            variant=settings.variant,
            experiment=settings.experiment,
            by=self.by,
            cluster=settings.cluster,
        )
        self.fields += fields_in(exposure, "exposure")
        self.fields += fields_in(exclude, "exclude", required=False)
        for name, goal in self.goals.items():
            self._add_goal(self._setting_of(name), goal)
        self.needs_time = next(self._timed_settings(), self.needs_time)
        arm = ", ".join([*listed(settings.experiment), settings.variant, *self.by])
        advice = f"groups of {arm}. Name fields with fewer values"
        self.state_lifetime = settings.lateness
        self.keeps_event_ids = not settings.unit
        self.group_limit = GroupLimit(ARMS, settings.max_groups, advice)

    def connect(self, wiring: Wiring) -> None:
        name, sources, timed, parse_time, _ = wiring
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
        cluster = own.definition if (own := self.extraction.clusters) else None
        self.rules = Rules(
            name=name,
            timed=timed,
            keeps_first=timed and self._settings.crossover != "exclude",
            goals={name: replace(goal.rule, cluster=cluster) for name, goal in self.goals.items()},
            runs=without_overlaps(first_runs | runs),
            default=default,
            edition=EDITION,
        )
        self.assignment = repr(self.rules)

    def select(self, events: Events, source: str) -> Mask:
        return super().select(events, source) & self.extraction.select(events, source)

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        return self.extraction.validate(events, source)

    def arms(self, counts: Counts, options: ReportOptions, state: ExperimentState) -> Arms:
        return Arms(counts, options, state, self._plans, self.by, self.goals)

    def mistakes(
        self, counts: Counts, options: ReportOptions, state: ExperimentState
    ) -> list[Mistake]:
        events, rejects = counts.events(), counts.counters(REJECTS)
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
        if counts.counters(DATES):
            arms = self.arms(counts, options, state)
            for name, rule in arms.goals.items():
                if needs_times(rule, arms.dated_share(name)):
                    setting = f"goals.{name}.within" if self._settings.goals else "within"
                    mistakes.append(Mistake(setting, DATES_NEED_A_DAY, certain=True))
        variants = table_in(state.generation, VARIANTS)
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

    def repeat_warnings(self, sources_without_id: Sequence[str]) -> Iterator[str]:
        """Without times, the check `repeats` can't tell an event that was sent twice."""
        at_risk = [
            name
            for name, goal in self.goals.items()
            if not (goal.measure.is_share or goal.once_per)
            and goal.source in (None, *sources_without_id)
        ]
        if at_risk and sources_without_id and self._settings.unit and not self.rules.timed:
            yield (
                f"An event that is sent twice adds twice to {some_of(at_risk)}. If events have an "
                "id, name it with --id, or as the source's `id`."
            )

    def report(
        self, counts: Counts, options: ReportOptions, state: ExperimentState, chosen: RowSelection
    ) -> ExperimentReport:
        """Rows that are not `chosen` may be left uncomputed."""
        arms = self.arms(counts, options, state)
        asked = dict(chosen.group).get("experiment")
        splits = {asked: arms.splits[asked]} if asked in arms.splits else arms.splits
        has_rows = chosen == ALL_ROWS or asked in arms.splits
        arms.check(splits)
        wholes, segments = self._analyze(arms, options, splits, has_rows=has_rows)
        experiments = [self._status(arms, name, wholes[name], segments[name]) for name in splits]
        overall = [row for name in splits for rows in wholes[name] for row in rows]
        by_segment = [row for name in splits for rows in segments[name] for row in rows]
        rows = by_segment if self.by else overall
        recounting = not state.serves(self.rules)
        warnings = [_RECOUNTING] if recounting else []
        if any(stream.is_partly_old for stream in state.in_use()):
            warnings.append(_OLD_RULES.format(datetime_of(state.upgraded_at)))
        warnings += [warning for status in experiments for warning in status.warnings]
        warnings += self._warnings(arms, [*overall, *by_segment])
        return ExperimentReport(
            rows=rows if has_rows else (),
            rows_left_out=0 if has_rows else arms.count_rows(),
            overall=overall if self.by and has_rows else (),
            experiments=experiments,
            recounting=recounting,
            settings=self._what_is_counted(),
            warnings=warnings,
        )

    def history(
        self,
        counts: Counts,
        options: ReportOptions,
        state: ExperimentState,
        groups: Sequence[Group],
    ) -> list[Curve]:
        arms = self.arms(counts, options, state)
        asked = {group.get("experiment") for group in groups}
        wanted = {frozenset(group.items()) for group in groups}
        levels = {(group.get("goal"), any(name in group for name in self.by)) for group in groups}
        columns: dict[frozenset[Any], dict[str, list[Any]]] = {}
        for name, segmented in levels:
            if name is None or name not in arms.goals:
                continue
            among = self._needed(name, options, asked, arms)
            found = arms.of_goal(name, segmented=segmented, among=among)
            whole, given, prior = found.everyone.merged(), self._prior(name, options), None
            if given and found.arm_comparisons:
                prior = resolve_prior(given, whole.successes, whole.n)
            for comparison, span, compared in found.spans():
                own = found.everyone.at(compared)
                for place, group in enumerate(comparison.groups):
                    if (key := frozenset(group.items())) in wanted:
                        columns[key] = self._curve(
                            arms,
                            comparison,
                            place,
                            found.mature.at(span),
                            prior or arms_prior(own.successes, own.n),
                        )
        return [
            Curve(group=group, columns=columns.get(frozenset(group.items()), {}))
            for group in groups
        ]

    def _curve(
        self,
        arms: Arms,
        comparison: ArmComparison,
        place: int,
        mature: Moments,
        prior: BetaPrior | DiscretePrior,
    ) -> dict[str, list[Any]]:
        """How an arm's figures came to be. A user joins at their exposure, as they now stand.

        `mature` has the comparison's arms, where its figures stand still. `prior` is for a rate.
        """
        name = str(comparison.groups[place]["goal"])
        goal, measure = self.goals[name], measure_of(arms.goals[name])
        sides = [place, 0] if comparison.is_judged(place) else [place]
        if comparison.is_judged(place) and comparison.planned_users:
            sides += [other for other in range(comparison.compared) if other not in sides]
        steps, sums = arms.history([comparison.groups[side] for side in sides])
        running = measure.moments(sums)
        columns = measure.curve(steps, running.at(0).merged(), goal.mean_prior, prior)
        if comparison.is_judged(place):
            last = mature.at((sides, None))
            is_past = running.n.sum(axis=-1, keepdims=True) > last.n.sum(axis=-1, keepdims=True)
            judged = last.where(is_past, running)
            found, users = measure.contrast(judged.at(1), judged.at(0)), judged.n.sum(axis=(0, 2))
            threshold = threshold_of(comparison, found, users, goal.expected_lift)
            tested = evidence.msprt(found, goal.expected_lift, threshold)
            columns |= nullable(tested._asdict() | {"log_threshold": threshold})
        return columns

    def _status(
        self, arms: Arms, name: str, wholes: _Compared, segments: _Compared
    ) -> ExperimentStatus:
        """It also gives the experiment's rows their sentences."""
        split, plan, primary = arms.splits[name], arms.plan(name), arms.primary(name)
        own = [row for rows in wholes for row in rows if not row.stray]
        deciding = [row for row in own if row.group["goal"] == primary]
        wait, aim = arms.wait(name, primary) if deciding else 0, plan.aim or "better"
        progress = arms.progress(name, sum(row.mature_trials for row in deciding), wait)
        self._write_sentences(arms, wholes, progress)
        self._write_sentences(arms, segments, progress)
        with_prior = [row for row in own if row.is_share or row.prior_conflict is not None]
        unheard = (
            arms.maturity.why_unheard(goal, self.goals[goal].source) for goal in arms.goals_in(name)
        )
        conclusion = decide(
            own, primary, progress, arms.checks[name], next(filter(None, unheard), None), aim
        )
        lead = leading(deciding, conclusion.winner)
        harmed = (
            row.group for rows in segments for row in rows if row.harmful or row.verdict == "worse"
        )
        return ExperimentStatus(
            **msgspec.structs.asdict(split),
            **conclusion._asdict(),
            harmful_segments=[one for one in harmed if one["variant"] not in conclusion.harmful],
            checks=arms.checks[name],
            near_verdict=any(row.is_near_verdict for row in own)
            or any(check.in_doubt for check in arms.checks[name]),
            control=plan.control_name,
            primary=primary,
            aim=aim,
            leader=lead.group["variant"] if lead else None,
            lift=lead.lift if lead else None,
            relative_low=lead.relative_low if lead else None,
            relative_high=lead.relative_high if lead else None,
            age_days=progress.age_days,
            days_left=progress.days_left,
            planned_users=plan.planned_users,
            users_to_go=progress.users_to_go,
            ends_at=progress.ends_at,
            ended=progress.ended,
            early_warning=not progress.ended and any(row.early_warning for row in own),
            warnings=[*arms.warnings_of(name), *rate_warnings(with_prior)],
        )

    def _analyze(
        self, arms: Arms, options: ReportOptions, asked: Iterable[str], *, has_rows: bool
    ) -> tuple[dict[str | None, _Compared], dict[str | None, _Compared]]:
        """By experiment: for all segments together, and for each."""
        wholes: dict[str | None, _Compared] = defaultdict(list)
        segments: dict[str | None, _Compared] = defaultdict(list)
        if not arms.splits:
            return wholes, segments
        levels = [(wholes, False), (segments, True)] if self.by else [(wholes, False)]
        for name in arms.goals:
            among, scale = self._needed(name, options, {*asked}, arms), None
            if self._settings.lift_prior == "pooled":
                scale = pooled_lift_scale(arms.of_goal(name, segmented=False))
            goal, prior = self.goals[name], self._prior(name, options)
            for found, segmented in levels:
                level = arms.of_goal(name, segmented=segmented, among=among)
                if not level.arm_comparisons:
                    continue
                for rows in analyze(
                    level, goal, prior, len(self.goals), scale, with_chances=has_rows
                ):
                    found[rows[0].group["experiment"]].append(rows)
        return wholes, segments

    def _needed(
        self, goal: str, options: ReportOptions, asked: set[str | None], arms: Arms
    ) -> Container[str | None] | None:
        """The experiments that must be laid out. A pooled prior is fitted to all, which is None."""
        is_pooled = isinstance(self._prior(goal, options), PooledPrior)
        return None if is_pooled or asked.isdisjoint(arms.splits) else asked

    def _write_sentences(self, arms: Arms, compared: _Compared, progress: Progress) -> None:
        segments = defaultdict(list)
        for control, *others in compared:
            name = str(control.group["goal"])
            goal = self.goals[name]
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
        for field in ("experiment", *self.by):
            yield from case_twins(filter(None, (row.group.get(field) for row in rows)))
        for name in sorted(arms.seen):
            yield from case_twins(arms.seen[name])
        if arms.maturity.sources and not arms.splits:
            has_dates = any(plan.start or plan.end for plan in self._plans.values())
            when = " between `start` and `end`" if has_dates else ""
            yield f"No event has been an exposure{when}, so no user counts."

    def _prior(self, goal: str, options: ReportOptions) -> Prior | None:
        return options.prior or self.goals[goal].rate_prior

    def _what_is_counted(self) -> dict[str, Any]:
        """The settings in force, by their names in a config. Each goal and plan is spelled out."""
        shared = {one.name for kind in (GoalOptions, PlanOptions) for one in fields(kind)}
        own = _in_force(self._settings, {*shared, "goal", "goals", "plans", "as_of", "max_groups"})
        plans = {
            name: {"primary": plan.primary_of(self.goals)} | _in_force(plan, set())
            for name, plan in self._plans.items()
        }
        goals = {name: _in_force(goal, set()) for name, goal in self.goals.items()}
        own |= plans.pop(None) | {"goals": goals}
        own["crossover"] = "first" if self.rules.keeps_first else "exclude"
        return own | {"plans": plans}

    def _add_goal(self, setting: str, goal: Goal) -> None:
        named = {key: getattr(goal, key) for key in ("sum", "of", "adjust_by", "source")}
        meaning: dict[str, Any] = {
            f"{setting}.{key}": listed(value) for key, value in named.items() if value
        }
        if goal.expected_lift != self._settings.expected_lift:
            meaning[f"{setting}.expected_lift"] = [goal.expected_lift]
        self.fingerprint.setdefault("goals", {})[setting] = meaning
        prefix = f"{setting}." if self._settings.goals else ""
        for key, selection in goal.selections.items():
            own = setting if key == "when" else f"{setting}.{key}"
            if key != "adjust_by":
                self.conditions[own] = selection.conditions
                meaning[own] = [condition.text for condition in selection.conditions]
                self.fields += fields_in(selection.conditions, own, required=False)
            amounts = listed(selection.amount)
            is_required = len(amounts) == 1 and not selection.conditions
            place = prefix + key.replace("when", "of" if goal.of else "sum")
            self.fields += [FieldUse(name, place, is_required) for name in amounts]
        self.fields += [FieldUse(one, f"{prefix}once_per", False) for one in listed(goal.once_per)]

    def _timed_settings(self) -> Iterator[str]:
        for keys, options in (
            (("within", "after", "adjust", "steps"), self.goals.values()),
            (("start", "end", "phases", "min_duration"), self._plans.values()),
        ):
            yield from (key for key in keys for one in options if getattr(one, key))
        if self._settings.crossover == "first":
            yield "crossover"

    def _setting_of(self, goal: str) -> str:
        return f"goals.{goal}" if self._settings.goals else "goal"


def _in_force(settings: Settings, without: set[str]) -> dict[str, Any]:
    values = ((one.name, getattr(settings, one.name)) for one in fields(settings))
    return {
        name: msgspec.to_builtins(value, enc_hook=str)
        for name, value in values
        if name not in without and value not in (None, [], {})
        if value is not False or name == "control"
    }
