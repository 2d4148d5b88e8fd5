"""What an experiment reports."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.models.experiment.write_up import (
    goal_definition,
    status_notes,
    what_was_counted,
    who_counts,
)
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.report import Columns, Group, ModelReport, Part, Row, Table, figure, label
from stream_bayes.settings import format_duration, listed

Verdict = Literal["better", "worse", "undecided", "blocked"]
Decision = Literal["ship", "wait", "keep_control", "roll_back", "blocked"]
Shares = dict[str, tuple[float | None, float | None]]

_CONFLICT = 0.001
_ALL_SEGMENTS = "(all)"
_BY_URGENCY = ("roll_back", "blocked", "ship", "keep_control", "wait")
_CHANCE_IS_NO_VERDICT = "A chance this extreme also comes by luck, to someone who keeps looking."
_SEGMENTS_NEED_MORE = " Each further segment raises the bar."


class ExperimentRow(RateRow, kw_only=True):
    own_labels: ClassVar = ("experiment", "goal", "variant")
    shown: ClassVar = (
        *("trials", "successes", "mle", "map", "prior_weight", "chance_to_beat_control"),
        *(("possible_low", "possible_high"), "verdict"),
    )

    measure: Annotated[str, figure("`rate`, `count`, `sum` or `ratio`", "word")]
    total: Annotated[float, figure("The goal's sum over all users", "amount", metric="amount")]
    mature_trials: Annotated[
        int, figure("Users whose `wait` is over. Every comparison is of these alone", "count")
    ]
    mature_successes: Annotated[int, figure("Mature users who converted", "count")]
    mature_total: Annotated[
        float, figure("The goal's sum over mature users", "amount", metric="mature_amount")
    ]
    mature_sd: Annotated[
        float | None, figure("The standard deviation of a mature user's outcome", metric=False)
    ]
    waiting: Annotated[int, figure("Users who are not mature yet", "count")]
    wait: Annotated[
        float, figure("Seconds from a user's exposure until they are mature", metric="wait_seconds")
    ]
    chance_to_beat_control: Annotated[
        float | None,
        figure("Chance of being better than the control", "chance", heading="beats control"),
    ]
    chance_best: Annotated[float | None, figure("Chance of being the best of all", "chance")]
    expected_loss: Annotated[
        float | None, figure("What choosing this arm is expected to give up", "rate")
    ]
    difference: Annotated[
        float | None, figure("Its rate or mean less the control's, after CUPED", "difference")
    ]
    difference_low: Annotated[
        float | None, figure("The difference's always-valid interval", "difference")
    ]
    difference_high: Annotated[float | None, figure("That interval's upper end", "difference")]
    possible_low: Annotated[
        float | None,
        figure(
            "That interval as shown: cut to what is possible, given the control's level",
            "difference",
            heading="difference",
            metric=False,
        ),
    ]
    possible_high: Annotated[float | None, figure("Its upper end", "difference", metric=False)]
    relative_low: Annotated[
        float | None,
        figure("The same over the control's level. A `margin` is held against it", "change"),
    ]
    relative_high: Annotated[float | None, figure("Its upper end", "change")]
    variance_left: Annotated[
        float | None, figure("With CUPED, the share of the variance that is left", "weight")
    ]
    lift: Annotated[
        float | None, figure("The difference over the control's level: the lift's MLE", "change")
    ]
    lift_map: Annotated[
        float | None,
        figure("The most probable lift, which allows for luck", "change", heading="lift MAP"),
    ]
    lift_low: Annotated[
        float | None, figure("The lift's 95% posterior interval. It is no stopping rule", "change")
    ]
    lift_high: Annotated[float | None, figure("That interval's upper end", "change")]
    lift_prior_weight: Annotated[
        float | None, figure("Share of the lift's MAP that its prior supplies", "weight")
    ]
    lift_prior_conflict: Annotated[
        float | None,
        figure("Chance that the lift's prior gave to a lift this large", "chance", metric=False),
    ]
    log_evidence: Annotated[float | None, figure("Log of the always-valid evidence, ln E")]
    log_threshold: Annotated[float | None, figure("The `log_evidence` that decides")]
    verdict: Annotated[
        Verdict | None, figure("`better`, `worse`, `undecided` or `blocked`", "word")
    ]
    harmful: Annotated[
        bool | None,
        figure("Whether it does great harm to mature users, or is `worse` on the primary goal"),
    ]
    early_warning: Annotated[
        bool | None, figure("Whether it does great harm as all users stand. It may only be slower")
    ]
    since: Annotated[
        datetime | None,
        figure("For a goal added late: only users exposed from then on count", metric=False),
    ]
    stray: Annotated[bool, figure("Whether the variant is a stray, with no verdict", metric=False)]
    better: Annotated[str, figure("Whether a `higher` or a `lower` value is better", "word")]
    margin: Annotated[float | None, figure("The goal's `margin`", "change", metric=False)]
    summary: Annotated[str | None, figure("The verdict, as a sentence", metric=False)]

    @property
    def is_share(self) -> bool:
        return self.measure == "rate"

    @property
    def defies_lift_prior(self) -> bool:
        return self.lift_prior_conflict is not None and self.lift_prior_conflict < _CONFLICT


class PhaseSplit(Struct, kw_only=True):
    """The split checks of one declared phase."""

    start: datetime | None
    users: int
    split_log_evidence: float
    split_mismatch: bool
    ramp_log_evidence: float
    ramp_day: date | None
    shares: Shares


class Split(Part, kw_only=True):
    experiment: Annotated[str, label("The experiment", "experiment")]
    users: Annotated[int, figure("Users who count", "count")]
    excluded: Annotated[int, figure("Users left out for being seen in two variants", "count")]
    left_out: Annotated[int, figure("Users left out by `exclude`", "count")]
    split_log_evidence: Annotated[float, figure("Log evidence that the split is not as planned")]
    split_mismatch: Annotated[bool, figure("Whether the split is broken, which blocks verdicts")]
    ramp_log_evidence: Annotated[float, figure("Log evidence that the split changed on some day")]
    ramp_day: Annotated[date | None, figure("That UTC day, once it breaks the split", metric=False)]
    segment_log_evidence: Annotated[
        float | None, figure("Log evidence that some segment's split is not as planned")
    ]
    strays: Annotated[list[str], figure("Undeclared variants with under 1% of users", metric=False)]
    shares: Annotated[
        Shares, figure("By variant, the planned and the actual share of users", metric=False)
    ]
    phases: Annotated[
        list[PhaseSplit],
        figure("Each declared phase's `start`, `users`, `shares` and split checks", metric=False),
    ]
    broken_segments: Annotated[
        list[Group], figure("Segments whose own split is broken, which blocks them", metric=False)
    ]


class ExperimentStatus(Split, kw_only=True):
    decision: Annotated[
        Decision, figure("`ship`, `wait`, `keep_control`, `roll_back` or `blocked`", "word")
    ]
    winner: Annotated[str | None, figure("With `ship`, the variant to ship", "word")]
    harmful: Annotated[list[str], figure("The variants to stop", "word", metric=False)]
    early_warning: Annotated[
        bool, figure("Whether some variant has one on some goal, while it runs", metric=False)
    ]
    summary: Annotated[str, figure("The decision and its reason, in words", metric=False)]
    control: Annotated[str | None, figure("The control's name", metric=False)]
    primary: Annotated[str, figure("The goal that decides", "word")]
    planned_users: Annotated[int | None, figure("The planned size", "count")]
    users_to_go: Annotated[int | None, figure("`planned_users` less the mature users", "count")]
    ends_at: Annotated[
        datetime | None,
        figure(
            "When the planned users will be mature at this pace, or the last window closes",
            metric="ends_at_seconds",
        ),
    ]
    ended: Annotated[bool, figure("Whether the events are complete up to its `end`")]
    warnings: Annotated[
        list[str], figure("Those of the model's warnings that are about it", metric=False)
    ]


class ExperimentReport(ModelReport, kw_only=True):
    rows: Sequence[ExperimentRow] = ()
    overall: Annotated[
        Sequence[ExperimentRow],
        figure("With `by`: the rows for all segments together"),
    ] = ()
    experiments: Sequence[ExperimentStatus] = ()
    settings: Annotated[
        dict[str, Any],
        figure("What is counted: conditions, windows, priors and plans", metric=False),
    ] = field(default_factory=dict)
    recounting: Annotated[
        bool, figure("Whether the figures still follow settings that have since been changed")
    ] = False

    def only(self, experiment: str) -> "ExperimentReport":
        """Without the model's other experiments."""
        others = [one for one in self.experiments if one.experiment != experiment]
        theirs = {warning for one in others for warning in one.warnings}
        plans = {name: one for name, one in self.settings["plans"].items() if name == experiment}
        settings = self.settings | {"plans": plans}
        splits = settings.get("split")
        if isinstance(splits, dict) and any(isinstance(one, str | dict) for one in splits.values()):
            settings["split"] = {name: one for name, one in splits.items() if name == experiment}
        return replace(
            self,
            rows=[row for row in self.rows if row.group["experiment"] == experiment],
            overall=[row for row in self.overall if row.group["experiment"] == experiment],
            experiments=[one for one in self.experiments if one.experiment == experiment],
            settings=settings,
            warnings=[warning for warning in self.warnings if warning not in theirs],
        )

    def write_up(self) -> list[tuple[Row, dict[str, Any]]]:
        """With `by`, the rows for all segments come first."""
        statuses = {one.experiment: one for one in self.experiments}
        whole = dict.fromkeys(listed(self.settings.get("by")), _ALL_SEGMENTS)
        lines: list[tuple[Row, dict[str, Any]]] = []
        for row in (*(replace(one, group=one.group | whole) for one in self.overall), *self.rows):
            experiment, goal = _experiment_and_goal(row)
            definition = goal_definition(self.settings["goals"][goal])
            said = {
                "decision": statuses[experiment].decision,
                "reason": " ".join(status_notes(statuses[experiment], self.settings)),
                "counted": f"{who_counts(self.settings)} The goal is {definition}.",
                "as_of": self.as_of,
            }
            lines.append((row, said))
        return lines

    def tables(self) -> list[Table]:
        """For each experiment, the most pressing first: its decision, goals and segments."""
        by_experiment: dict[str, list[Table]] = defaultdict(list)
        for rows, suffix in ((self.overall, ""), (self.rows, ", by segment" * bool(self.overall))):
            for (name, goal), arms in groupby(rows, _experiment_and_goal):
                by_experiment[name].append(_table([*arms], f"{name}: {goal}{suffix}", bool(suffix)))
        experiments, tables = sorted(self.experiments, key=_attention), []
        if len(experiments) > 1:
            columns = ("experiment", "decision", "winner", "harmful", "users")
            tables.append(Table(experiments, columns, in_order=True))
        for one in experiments:
            title = f"{one.experiment}: {one.decision.replace('_', ' ')}"
            notes = [*status_notes(one, self.settings)]
            tables += [Table((), (), title, notes), *by_experiment[one.experiment]]
        if experiments:
            counted = [*what_was_counted(self.settings, self.as_of)]
            tables.append(Table((), (), "What was counted", counted))
        return tables


def one_experiment(models: Mapping[str, ModelReport], experiment: str) -> dict[str, ModelReport]:
    """The models that have this experiment, each without its others."""
    reports = {name: one for name, one in models.items() if isinstance(one, ExperimentReport)}
    narrowed = {name: report.only(experiment) for name, report in reports.items()}
    if not any(report.experiments for report in narrowed.values()):
        seen = sorted({one.experiment for report in reports.values() for one in report.experiments})
        hint = did_you_mean(experiment, seen) or f" Seen: {some_of(seen)}." * bool(seen)
        raise ConfigError(f'experiment: no "{experiment}" has been counted.{hint}')
    return {name: report for name, report in narrowed.items() if report.experiments}


def _attention(status: ExperimentStatus) -> tuple[bool, bool, int]:
    """Running tests come first, and of those the ones that do harm."""
    does_harm = bool(status.harmful) and status.decision != "blocked"
    return status.ended, not does_harm, _BY_URGENCY.index(status.decision)


def _table(arms: list[ExperimentRow], title: str, segmented: bool) -> Table:
    decided = ("better", "worse")
    notes = [
        arm.summary
        for arm in arms
        if arm.summary and (not segmented or arm.verdict in decided or arm.early_warning)
    ]
    columns: Columns = ExperimentRow.shown
    if arms[0].measure != "rate":
        columns = (*columns[:2], "total", *columns[2:])
    if waiting := sum(arm.waiting for arm in arms):
        columns = (*columns[:-3], "waiting", *columns[-3:])
        notes.append(
            f"Not compared, for being exposed in the last {format_duration(arms[0].wait)} of the "
            f"test so far: {waiting:,}."
        )
    for arm in () if segmented else arms:
        if arm.lift_map is not None and arm.verdict != "blocked":
            note = (
                f"The lift of {arm.group['variant']}: MLE {arm.lift:+,.1%}, MAP "
                f"{arm.lift_map:+,.1%} ({arm.lift_low:+,.1%} to {arm.lift_high or 0:+,.1%}), "
                f"prior's weight {arm.lift_prior_weight:.0%}."
            )
            if arm.defies_lift_prior:
                note += " The data contradict that prior, so the MAP understates the lift."
            if arm.variance_left is not None:
                note += f" CUPED leaves {arm.variance_left:.0%} of the variance."
            notes.append(note)
    if any(_only_looks_decided(arm) for arm in arms):
        notes.append(_CHANCE_IS_NO_VERDICT + _SEGMENTS_NEED_MORE * segmented)
    return Table(arms, columns, title, notes, ("experiment", "goal"))


def _only_looks_decided(row: ExperimentRow) -> bool:
    chance = row.chance_to_beat_control
    is_open = row.verdict == "undecided" and not (row.harmful or row.early_warning)
    return is_open and chance is not None and not 0.05 <= chance <= 0.95


def _experiment_and_goal(row: ExperimentRow) -> tuple[str, str]:
    return str(row.group["experiment"]), str(row.group["goal"])
