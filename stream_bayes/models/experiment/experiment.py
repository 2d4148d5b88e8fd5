"""An experiment's settings, and the way from its events to its report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, some_of
from stream_bayes.events.conditions import Condition
from stream_bayes.events.events import Events
from stream_bayes.events.records import Fault, Mask
from stream_bayes.events.values import name_of
from stream_bayes.models.experiment.arms import Arms
from stream_bayes.models.experiment.curves import arm_curve
from stream_bayes.models.experiment.figures import ExperimentReport, ExperimentRow
from stream_bayes.models.experiment.maturity import MATCHED
from stream_bayes.models.experiment.plan import Better, Goal, parse_splits
from stream_bayes.models.experiment.users import ARMS, CONVERSION, EXPOSURE, VARIANTS, Users
from stream_bayes.models.experiment.verdicts import Contest, judge
from stream_bayes.models.keyed import advance
from stream_bayes.models.keys import group_key, key_faults, key_of, split_key
from stream_bayes.models.model import (
    Cap,
    Counts,
    FieldUse,
    Mistake,
    Model,
    Past,
    Tally,
    View,
    all_hold,
    conditions,
    fields_in,
    group_fields,
    misread_as_yes_or_no,
    unclear,
)
from stream_bayes.models.rate_rows import case_twins, rate_warnings
from stream_bayes.report import Curve, Group
from stream_bayes.settings import Names, about, listed, setting_named
from stream_bayes.stats import evidence
from stream_bayes.stats.priors import (
    BetaPrior,
    DiscretePrior,
    Prior,
    arms_prior,
    parse_prior,
    settled,
)


@dataclass(frozen=True, kw_only=True)
class Experiment(Model):
    """A/B tests in which a user counts once, from their earliest exposure."""

    _kind: ClassVar = "experiment"
    _report_type: ClassVar = ExperimentReport

    unit: str = field(metadata=about("The field that names the user", shapes_counts=True))
    variant: str = field(metadata=about("The field with the user's variant", shapes_counts=True))
    control: str | bool | int = field(metadata=about("The variant that the others are judged by"))
    exposure: Names | None = field(
        default=None,
        metadata=about(
            "Conditions that make an event an exposure; by default, having a variant does",
            shapes_counts=True,
        ),
    )
    experiment: str | None = field(
        default=None, metadata=about("The field that names the experiment", shapes_counts=True)
    )
    goal: Names | None = field(default=None, metadata=about("The conditions of a single goal"))
    goals: dict[str, Any] = field(
        default_factory=dict, metadata=about("Goals by name: each a condition, or a table")
    )
    within: str | None = field(default=None, metadata=about("`within`, for goals that set none"))
    prior: str | None = field(default=None, metadata=about("`prior`, for goals that set none"))
    better: Better = field(default="higher", metadata=about("`better`, for goals that set none"))
    crossover: Literal["exclude", "first"] = field(
        default="exclude",
        metadata=about("What becomes of a user seen in two variants", shapes_counts=True),
    )
    split: str | dict[str, Any] | None = field(
        default=None,
        metadata=about("The planned weights, `A=90,B=10`, or a table of those by experiment"),
    )
    by: Names | None = field(
        default=None, metadata=about("The exposure's fields to segment by", shapes_counts=True)
    )
    expected_lift: Annotated[float, msgspec.Meta(ge=0.001, le=100)] = field(
        default=0.1,
        metadata=about("τ: the effect that verdicts are quickest for", shapes_counts=True),
    )
    max_groups: Annotated[int, msgspec.Meta(ge=1)] = field(
        default=10_000, metadata=about("The model stops rather than hold more rows")
    )

    def _check(self) -> None:
        if bool(self.goal) == bool(self.goals):
            raise ConfigError("goal: give one goal's condition, or a table of goals, but not both.")
        super()._check()
        with setting_named("split"):
            parse_splits(self.split)
        if taken := sorted({self.variant, *ExperimentRow.own_labels}.intersection(self._by)):
            raise ConfigError(f"by: every row has {some_of(taken)} already. Name another field.")

    def _fields(self) -> list[FieldUse]:
        named = {"unit": self.unit, "variant": self.variant, "experiment": self.experiment}
        return [
            *super()._fields(),
            *(FieldUse(name, setting) for setting, name in named.items() if name is not None),
            *group_fields(self.by),
            *fields_in(self._exposure, "exposure"),
            *(
                use
                for name, goal in self._goals.items()
                for use in fields_in(goal.conditions, self._setting_of(name), required=False)
            ),
        ]

    def _conditions(self) -> dict[str, list[Condition]]:
        goals = {self._setting_of(name): goal.conditions for name, goal in self._goals.items()}
        return super()._conditions() | {"exposure": self._exposure} | goals

    def _shaping(self) -> dict[str, Any]:
        shaping = super()._shaping()
        for name, goal in self._goals.items():
            shaping[f"goals.{name}"] = listed(goal.when)
            shaping[f"goals.{name}.within"] = goal.window and f"{goal.window / 1e6:.12g}s"
        return shaping

    def _needs_time(self) -> str | None:
        if any(goal.within for goal in self._goals.values()):
            return "within"
        return "crossover" if self.crossover == "first" else super()._needs_time()

    def _state_lifetime(self) -> str | None:
        return self.lateness

    def _wanted(self, events: Events) -> Mask:
        wanted = super()._wanted(events)
        if self._exposure:
            in_doubt = (fault.mask for fault in self._unclear(events))
            exposed = all_hold(self._exposure, events)
            wanted &= np.logical_or.reduce([exposed, *self._converting(events), *in_doubt])
        return wanted

    def _faults(self, events: Events) -> Iterator[Fault]:
        yield from events.identifier_faults(self.unit)
        exposed = self._exposed(events)
        names = [self.variant, *listed(self.experiment)]
        faults = [*key_faults(events, names + self._by)]
        faults += [fault for name in names for fault in events.missing_faults(name)]
        yield from (Fault(reason, mask & exposed) for reason, mask in faults)
        yield from self._unclear(events)

    def _tally(self, events: Events, past: Past) -> Tally:
        timed = events.times is not None
        users = pl.DataFrame({"key": events.text(self.unit), "time": past.moments(events)})
        arm = key_of(events, [*listed(self.experiment), self.variant, *self._by])
        exposure = EXPOSURE + "\t" * (self.experiment is None) + arm
        facts = [users.with_columns(fact=exposure).filter(self._exposed(events))]
        if not timed:
            users = users.with_columns(time=pl.lit(0, pl.Int64))
        goals, converting = [group_key([name]) for name in self._goals], self._converting(events)
        for goal, mask in zip(goals, converting, strict=True):
            facts.append(users.filter(mask).with_columns(fact=pl.lit(CONVERSION + goal)))

        rules = self._rules(timed)
        tally = advance(
            pl.concat(facts), past.recall, rules.merge, rules.count, rules.since(past.now)
        )
        keys = [group_key([name, past.source]) for name in self._goals]
        matched = pl.DataFrame({"key": keys, "n": [int(m.sum()) for m in converting], "total": 0})
        return Tally({**tally.counts, MATCHED: matched}, tally.states)

    def _rules(self, timed: bool) -> Users:
        windows = {group_key([name]): goal.window for name, goal in self._goals.items()}
        return Users(windows, timed, self.crossover == "first", bool(self._by))

    def _cap(self) -> Cap:
        fields = ", ".join([*listed(self.experiment), self.variant, *self._by])
        return Cap(ARMS, self.max_groups, f"groups of {fields}. Name fields with fewer values")

    def _report(self, counts: Counts, view: View) -> ExperimentReport:
        arms = self._arms(counts, view)
        overall = self._rows(arms, view, segmented=False)
        rows = self._rows(arms, view, segmented=True) if self._by else overall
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

    def _mistakes(self, counts: Counts, events: int, rejects: Mapping[str, int]) -> list[Mistake]:
        mistakes = [
            mistake
            for name, goal in self._goals.items()
            for mistake in misread_as_yes_or_no(
                goal.conditions, self._setting_of(name), rejects, events
            )
        ]
        seen = {str(split_key(key)[1]) for key in counts.totals(VARIANTS)["key"]}
        if seen and self._control not in seen.union(*parse_splits(self.split).values()):
            message = f'no event has the variant "{self._control}". Seen: {some_of(sorted(seen))}.'
            mistakes.append(Mistake("control", message, certain=False))
        return mistakes

    def _history(self, counts: Counts, view: View, groups: Sequence[Group]) -> list[Curve]:
        arms, curves = self._arms(counts, view), []

        @cache
        def contests_of(goal: str, segmented: bool) -> dict[frozenset[Any], Contest]:
            contests = arms.contests(goal, segmented=segmented)
            return {frozenset(arm.items()): one for one in contests for arm in one.groups}

        @cache
        def prior_of(goal: str, segmented: bool) -> BetaPrior | DiscretePrior | None:
            contests = arms.contests(goal, segmented=segmented)
            k, n = np.array([arm for one in contests for arm in one.counts], dtype=np.float64).T
            prior = self._prior(goal, view)
            return None if prior is None else settled(prior, k, n)

        for group in groups:
            goal, segmented = str(group.get("goal")), any(name in group for name in self._by)
            own = goal in self._goals and contests_of(goal, segmented).get(frozenset(group.items()))
            if not own:
                curves.append(Curve(group=group, columns={}))
                continue
            place = own.groups.index(group)
            sides = [place, 0] if own.has_control and 0 < place < own.compared else [place]
            compared = np.array(own.counts[: own.compared], dtype=np.float64).T
            columns = arm_curve(
                [counts.history(ARMS, arms.keys[*own.groups[side].values()]) for side in sides],
                prior_of(goal, segmented) or arms_prior(*compared),
                self.expected_lift,
                evidence.log_threshold(own.comparisons),
                [own.mature[side] for side in sides],
            )
            curves.append(Curve(group=group, columns=columns))
        return curves

    def _rows(self, arms: Arms, view: View, *, segmented: bool) -> list[ExperimentRow]:
        contests = [
            rows
            for name, goal in self._goals.items()
            for rows in judge(
                [*arms.contests(name, segmented=segmented)],
                self._prior(name, view),
                goal.better,
                self.expected_lift,
                len(self._goals),
            )
        ]
        contests.sort(key=lambda rows: str(rows[0].group["experiment"]))
        return [row for rows in contests for row in rows]

    def _arms(self, counts: Counts, view: View) -> Arms:
        splits = parse_splits(self.split)
        windows = {name: goal.window for name, goal in self._goals.items()}
        return Arms(
            counts, view, control=self._control, splits=splits, by=self._by, windows=windows
        )

    def _exposed(self, events: Events) -> Mask:
        if self._exposure:
            return all_hold(self._exposure, events)
        converting: Mask = np.logical_or.reduce(self._converting(events))
        return events.has(self.variant) | ~converting

    def _converting(self, events: Events) -> list[Mask]:
        return [all_hold(goal.conditions, events) for goal in self._goals.values()]

    def _unclear(self, events: Events) -> Iterator[Fault]:
        """Events that might be exposures or conversions, if only their values could be read."""
        yield from unclear(self._exposure, events)
        for goal in self._goals.values():
            yield from unclear(goal.conditions, events)

    def _prior(self, goal: str, view: View) -> Prior | None:
        own = self._goals[goal].prior
        return view.prior or (None if own is None else parse_prior(own))

    def _setting_of(self, goal: str) -> str:
        return "goal" if self.goal else f"goals.{goal}"

    @cached_property
    def _goals(self) -> dict[str, Goal]:
        shared = {"within": self.within, "prior": self.prior, "better": self.better}
        Goal(when="any", within=self.within, prior=self.prior)  # A fault here is no one goal's.
        conditions(self.goal, "goal")
        goals = {}
        for name, goal in (self.goals or {" and ".join(listed(self.goal)): self.goal}).items():
            with setting_named(f"goals.{name}", joint="."):
                table = goal if isinstance(goal, dict) else {"when": goal}
                goals[name] = Goal._from_table(shared | table)
        return goals

    @cached_property
    def _exposure(self) -> list[Condition]:
        return conditions(self.exposure, "exposure")

    @cached_property
    def _control(self) -> str:
        spelled = name_of(str(self.control))
        return spelled.lower() if isinstance(self.control, bool) else spelled

    @property
    def _by(self) -> list[str]:
        return listed(self.by)
