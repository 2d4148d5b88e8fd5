"""From an experiment's events to its report."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.experiment.assembly import Reporting
from stream_bayes.models.experiment.facts import Extraction
from stream_bayes.models.experiment.goals import Goal
from stream_bayes.models.experiment.plan import parse_splits, run_of, without_overlaps
from stream_bayes.models.experiment.report import ExperimentReport
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.experiment.settings import Experiment, goals_of, plans_of
from stream_bayes.models.experiment.state import ExperimentState
from stream_bayes.models.experiment.tables import ARMS, VARIANTS, table_in
from stream_bayes.models.fields import (
    FieldUse,
    Mistake,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
)
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import GroupLimit, Operator, Wiring
from stream_bayes.settings import listed, setting_named
from stream_bayes.store.snapshot import REJECTS, Counts


class ExperimentOperator(Operator):
    kind, report_type = "experiment", ExperimentReport

    def __init__(self, settings: Experiment) -> None:
        super().__init__(settings)
        self._settings, self.by = settings, listed(settings.by)
        self.goals, self._plans = goals_of(settings), plans_of(settings)
        self.reporting = Reporting(settings)
        self.extraction = Extraction(settings, self.goals.values())
        exposure, exclude = self.extraction.exposure, self.extraction.exclude
        self.conditions |= {"exposure": exposure, "exclude": exclude}
        self.fields += [
            FieldUse(name, setting, required=not settings.anonymous)
            for name, setting in zip(self.extraction.id_fields, ("unit", "anonymous"), strict=False)
        ]
        self.fields += fields_named(
            variant=settings.variant, experiment=settings.experiment, by=self.by
        )
        self.fields += fields_in(exposure, "exposure") + fields_in(
            exclude, "exclude", required=False
        )
        for name, goal in self.goals.items():
            self._add_goal(self._setting_of(name), goal)
        self.needs_time = next(self._timed_settings(), self.needs_time)
        fields = ", ".join([*listed(settings.experiment), settings.variant, *self.by])
        advice = f"groups of {fields}. Name fields with fewer values"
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
        self.rules = Rules(
            name=name,
            timed=timed,
            keeps_first=self._settings.crossover == "first",
            goals={name: goal.rule for name, goal in self.goals.items()},
            runs=without_overlaps(first_runs | runs),
            default=default,
        )
        self.assignment = repr(self.rules)

    def select(self, events: Events, source: str) -> Mask:
        return super().select(events, source) & self.extraction.select(events, source)

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        return self.extraction.validate(events, source)

    def mistakes(self, counts: Counts, state: ExperimentState) -> list[Mistake]:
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
        """A yes or no is the same however often it is said, but a count or a sum is not."""
        exposed = [
            name
            for name, goal in self.goals.items()
            if goal.rule.measure != "rate" and goal.source in (None, *sources_without_id)
        ]
        if exposed and sources_without_id and self._settings.unit:
            yield (
                f"An event that is sent twice adds twice to {some_of(exposed)}. If events have an "
                "id, name it with --id, or as the source's `id`."
            )

    def _add_goal(self, setting: str, goal: Goal) -> None:
        named = {key: getattr(goal, key) for key in ("sum", "adjust_by", "source")}
        meaning = {f"{setting}.{key}": [value] for key, value in named.items() if value}
        if goal.expected_lift != self._settings.expected_lift:
            meaning[f"{setting}.expected_lift"] = [goal.expected_lift]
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
            (("start", "end", "phases", "min_duration"), self._plans.values()),
        ):
            yield from (key for key in keys for one in options if getattr(one, key))
        if self._settings.crossover == "first":
            yield "crossover"

    def _setting_of(self, goal: str) -> str:
        return f"goals.{goal}" if self._settings.goals else "goal"
