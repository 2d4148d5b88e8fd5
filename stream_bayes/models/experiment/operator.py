"""From an experiment's events to its report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models import operator
from stream_bayes.models.experiment import verdicts
from stream_bayes.models.experiment.arms import Arms, RunArms
from stream_bayes.models.experiment.checks import DATES_NEED_A_DAY
from stream_bayes.models.experiment.decisions import decide, leading
from stream_bayes.models.experiment.facts import Extraction
from stream_bayes.models.experiment.figures import ExperimentRow, ExperimentStatus
from stream_bayes.models.experiment.maturity import Progress
from stream_bayes.models.experiment.report import ExperimentReport
from stream_bayes.models.experiment.rules import EDITION, Rules, without_overlaps
from stream_bayes.models.experiment.settings import Experiment, Goal, Plan, parse_splits
from stream_bayes.models.experiment.splits import undeclared
from stream_bayes.models.operator import FieldUse, GroupLimit, Mistake, Operator, Wiring, fields_in
from stream_bayes.models.rate_rows import case_twins, rate_warnings
from stream_bayes.report import Curve, Group
from stream_bayes.selection import ALL_ROWS, RowSelection
from stream_bayes.settings import EARLIEST, Settings, datetime_of, listed, setting_named
from stream_bayes.stats.experiment.evidence import MeanPrior
from stream_bayes.stats.priors import KnownPrior, PooledPrior, Prior, resolve_prior
from stream_bayes.store.snapshot import REJECTS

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
        self.needs_partition = not settings.unit
        self.settings, self.by = settings, listed(settings.by)
        self.goals, self.plans = settings.all_goals, settings.all_plans
        self.extraction = Extraction(settings, self.goals.values())
        exposure, exclude = self.extraction.exposure, self.extraction.exclude
        self.conditions |= {"exposure": exposure, "exclude": exclude}
        self.fields += [
            FieldUse(name, setting, required=not settings.anonymous)
            for setting in ("unit", "anonymous")
            for name in listed(getattr(settings, setting))
        ]
        self.fields += operator.fields_named(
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
        self.group_limit = GroupLimit("arms", settings.max_groups, advice)

    def connect(self, wiring: Wiring) -> None:
        name, sources, timed, parse_time, _ = wiring
        for goal, settings in self.goals.items():
            if settings.source not in (None, *sources):
                hint = did_you_mean(str(settings.source), sources)
                raise ConfigError(
                    f'goals.{goal}.source: the model reads no "{settings.source}".{hint}'
                )
        default, runs = self.plans[None].run("", parse_time), {}
        for run, plan in self.plans.items():
            if run is not None:
                with setting_named(f"plans.{run}", joint="."):
                    if not self.settings.experiment and plan.of != name:
                        raise ConfigError(
                            f'of: without an `experiment` field, the only experiment is "{name}". '
                            "Give the plan that name, or that as its `of`."
                        )
                    runs[run] = plan.run(str(plan.of), parse_time)
        first_runs = {run.of: replace(default, of=run.of) for run in runs.values()}
        cluster = own.definition if (own := self.extraction.clusters) else None
        self.rules = Rules(
            name=name,
            timed=timed,
            keeps_first=timed and self.settings.crossover != "exclude",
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

    def mistakes(self, arms: Arms) -> Iterator[Mistake]:
        events, rejects = arms.counts.events(), arms.counts.counters(REJECTS)
        for name, goal in self.goals.items():
            parsed = [one for stream in goal.selections.values() for one in stream.conditions]
            yield from operator.misread_as_yes_or_no(
                parsed, self._setting_of(name), rejects, events
            )
        for name, maturity in arms.maturity.items():
            if maturity.needs_times:
                setting = f"goals.{name}.within" if self.settings.goals else "within"
                yield Mistake(setting, DATES_NEED_A_DAY, certain=True)
        seen = {variant for run in arms.runs.values() for variant in run.seen}
        for run, plan in self.plans.items():
            known = seen.union(*parse_splits(plan.split).values())
            is_in_use = len(self.plans) == 1 or run is not None
            if seen and is_in_use and plan.control_name not in (None, *known):
                message = f'no event has the variant "{plan.control_name}". '
                setting = "control" if run is None else f"plans.{run}.control"
                yield Mistake(setting, f"{message}Seen: {some_of(sorted(seen))}.", certain=False)

    def report(self, arms: Arms, chosen: RowSelection, without_id: list[str]) -> ExperimentReport:
        """Rows that are not `chosen` may be left uncomputed. Some sources are `without_id`."""
        asked = arms.runs.get(dict(chosen.group).get("experiment") or "")
        runs = [asked] if asked else [*arms.runs.values()]
        has_rows = chosen == ALL_ROWS or bool(asked)
        arms.check([*arms.runs.values()] if self.settings.lift_prior else runs)
        wholes = self._analyze(arms, runs, segmented=False, has_rows=has_rows)
        segments = self._analyze(arms, runs if self.by else [], segmented=True, has_rows=has_rows)
        experiments = [self._status(run, wholes[run.name], segments[run.name]) for run in runs]
        overall = [row for run in runs for rows in wholes[run.name] for row in rows]
        by_segment = [row for run in runs for rows in segments[run.name] for row in rows]
        recounting = not arms.state.serves(self.rules)
        warnings = [_RECOUNTING] if recounting else []
        if any(stream.is_partly_old for stream in arms.state.in_use()):
            warnings.append(_OLD_RULES.format(datetime_of(arms.state.upgraded_at)))
        warnings += [warning for status in experiments for warning in status.warnings]
        sizes = (
            len(run.goals) * len(arms.segments[run.name]) * len(run.split.shares) for run in runs
        )
        return ExperimentReport(
            rows=(by_segment if self.by else overall) if has_rows else (),
            rows_left_out=0 if has_rows else sum(sizes),
            overall=overall if self.by and has_rows else (),
            experiments=experiments,
            recounting=recounting,
            settings=self._what_is_counted(),
            warnings=[*warnings, *self._warnings(arms, [*overall, *by_segment], without_id)],
        )

    def history(self, arms: Arms, groups: Sequence[Group]) -> list[Curve]:
        @cache
        def prior_of(name: str, segmented: bool) -> KnownPrior | MeanPrior | None:
            if not isinstance(prior := self._prior(arms, name), PooledPrior):
                return prior
            level = arms.of_goal(name, segmented, arms.runs.values())
            return resolve_prior(prior, *level.measure.as_independent(level.everyone.merged()))

        curves = [Curve(group=group, columns={}) for group in groups]
        for curve in curves:
            run, name = arms.runs.get(curve.group.get("experiment") or ""), curve.group.get("goal")
            if run and name in run.goals:
                segmented = any(field in curve.group for field in self.by)
                curve.columns = run.goals[name].curve(curve.group, prior_of(name, segmented))
        return curves

    def _status(self, run: RunArms, wholes: _Compared, segments: _Compared) -> ExperimentStatus:
        """It also gives the experiment's rows their sentences."""
        own = [row for rows in wholes for row in rows if not row.stray]
        aim = run.plan.aim or "better"
        deciding = [row for row in own if row.group["goal"] == run.primary]
        progress = run.progress(sum(row.mature_trials for row in deciding))
        self._write_sentences(wholes, progress)
        self._write_sentences(segments, progress)
        with_prior = [row for row in own if row.is_share or row.prior_conflict is not None]
        unheard = (
            goal.maturity.why_unheard(name, self.goals[name].source)
            for name, goal in run.goals.items()
        )
        conclusion = decide(
            own, run.primary, progress, run.checks, next(filter(None, unheard), None), aim
        )
        lead = leading(deciding, conclusion.winner)
        harmed = (
            row.group for rows in segments for row in rows if row.harmful or row.verdict == "worse"
        )
        is_near = (
            2 * (row.log_evidence or 0) > (row.log_threshold or 0)
            for row in own
            if row.verdict == "undecided"
        )
        return ExperimentStatus(
            **msgspec.structs.asdict(run.split),
            **conclusion._asdict(),
            harmful_segments=[one for one in harmed if one["variant"] not in conclusion.harmful],
            checks=run.checks,
            near_verdict=any(is_near) or any(check.in_doubt for check in run.checks),
            control=run.plan.control_name,
            primary=run.primary,
            aim=aim,
            leader=lead.group["variant"] if lead else None,
            lift=lead.lift if lead else None,
            relative_low=lead.relative_low if lead else None,
            relative_high=lead.relative_high if lead else None,
            age_days=progress.age_days,
            days_left=progress.days_left,
            planned_users=run.plan.planned_users,
            users_to_go=progress.users_to_go,
            ends_at=progress.ends_at,
            ended=progress.ended,
            early_warning=not progress.ended and any(row.early_warning for row in own),
            warnings=[*_warnings_of(run), *case_twins(run.seen), *rate_warnings(with_prior)],
        )

    def _analyze(
        self, arms: Arms, runs: Sequence[RunArms], *, segmented: bool, has_rows: bool
    ) -> dict[str | None, _Compared]:
        """By experiment. What is pooled is fitted to all of them."""
        found: dict[str | None, _Compared] = defaultdict(list)
        for name in filter(lambda name: any(name in run.goals for run in runs), arms.goals):
            prior, scale = self._prior(arms, name), None
            if self.settings.lift_prior == "pooled":
                scale = arms.of_goal(name, False, arms.runs.values()).lift_scale()
            among = arms.runs.values() if isinstance(prior, PooledPrior) else runs
            if (level := arms.of_goal(name, segmented, among)).arm_comparisons:
                for rows in verdicts.analyze(
                    level, self.goals[name], prior, scale, with_chances=has_rows
                ):
                    found[rows[0].group["experiment"]].append(rows)
        return found

    def _write_sentences(self, compared: _Compared, progress: Progress) -> None:
        segments = defaultdict(list)
        for control, *others in compared:
            for row in (row for row in others if row.harmful is not None):
                name = str(row.group["goal"])
                segments[name, row.group["variant"]].append(row)
                small = row.margin or self.goals[name].expected_lift
                row.summary = verdicts.verdict_sentence(row, control, small, progress)
        for rows in segments.values():
            for row in rows:
                if row.summary and row.verdict in ("better", "worse"):
                    row.summary += verdicts.beside_other_segments(row, rows)

    def _warnings(
        self, arms: Arms, rows: Sequence[ExperimentRow], without_id: list[str]
    ) -> Iterator[str]:
        named = {"The split": {*parse_splits(self.plans[None].split)}, "A plan": {*self.plans}}
        for what, names in named.items():
            if arms.runs and (unknown := sorted(filter(None, names - arms.runs.keys()))):
                yield f"{what} names {some_of(unknown)}, but no such experiment has been seen."
        for name, rule in arms.goals.items():
            if rule.since > EARLIEST:
                since = f"{datetime_of(rule.since):%F %T} UTC" if self.rules.timed else "then"
                yield (
                    f'The goal "{name}" was added when the sources no longer held every event, so '
                    f"it counts only users exposed since {since}."
                )
        for field in ("experiment", *self.by):
            yield from case_twins(filter(None, (row.group.get(field) for row in rows)))
        if any(one.sources for one in arms.maturity.values()) and not arms.runs:
            has_dates = any(plan.start or plan.end for plan in self.plans.values())
            when = " between `start` and `end`" if has_dates else ""
            yield f"No event has been an exposure{when}, so no user counts."
        # Without times, the check `repeats` can't tell an event that was sent twice.
        at_risk = [
            name
            for name, goal in self.goals.items()
            if goal.rule.measure != "rate"
            and not goal.once_per
            and goal.source in (None, *without_id)
        ]
        if at_risk and without_id and self.settings.unit and not self.rules.timed:
            yield (
                f"An event that is sent twice adds twice to {some_of(at_risk)}. If events have an "
                "id, name it with --id, or as the source's `id`."
            )

    def _prior(self, arms: Arms, name: str) -> Prior | MeanPrior | None:
        """While a goal is recounted, its counts may be of another measure than its prior."""
        own = self.goals[name].parsed_prior
        if arms.goals[name].measure != "rate":
            return own if isinstance(own, MeanPrior) else MeanPrior()
        return arms.options.prior or (None if isinstance(own, MeanPrior) else own)

    def _what_is_counted(self) -> dict[str, Any]:
        """The settings in force, by their names in a config. Each goal and plan is spelled out."""
        shared = {one.name for kind in (Goal, Plan) for one in fields(kind)} - {"source"}
        own = _in_force(self.settings, {*shared, "goal", "goals", "plans", "as_of", "max_groups"})
        plans = {
            name: {"primary": plan.primary_of(self.goals)} | _in_force(plan, set())
            for name, plan in self.plans.items()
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
        if goal.expected_lift != self.settings.expected_lift:
            meaning[f"{setting}.expected_lift"] = [goal.expected_lift]
        self.fingerprint.setdefault("goals", {})[setting] = meaning
        prefix = f"{setting}." if self.settings.goals else ""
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
            (("start", "end", "phases", "min_duration"), self.plans.values()),
        ):
            yield from (key for key in keys for one in options if getattr(one, key))
        if self.settings.crossover == "first":
            yield "crossover"

    def _setting_of(self, goal: str) -> str:
        return f"goals.{goal}" if self.settings.goals else "goal"


def _warnings_of(run: RunArms) -> Iterator[str]:
    name, control = f'"{run.name}"', run.plan.control_name
    if control is None:
        yield f"{name} has no control. Name one of {some_of(run.seen)} in its plan."
    elif control not in run.seen:
        yield f'{name} has no user of the control, "{control}". Seen: {some_of(run.seen)}.'
    if strays := run.split.strays:
        yield (
            f"{name} has the stray variant {some_of(strays)}, undeclared and with under 1% of the "
            "users. It gets no verdict; if it is meant, declare it in the split."
        )
    if lacking := undeclared(run.split, run.phases):
        yield f"{name} has {some_of(lacking)}, which its split does not declare."


def _in_force(settings: Settings, without: set[str]) -> dict[str, Any]:
    values = ((one.name, getattr(settings, one.name)) for one in fields(settings))
    return {
        name: msgspec.to_builtins(value, enc_hook=str)
        for name, value in values
        if name not in without and value not in (None, [], {})
        if value is not False or name == "control"
    }
