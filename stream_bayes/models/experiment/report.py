"""An experiment model's report: its tables, what it says was counted, and what it announces."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import replace

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.models.experiment.figures import ExperimentRow, ExperimentStatus, segment_name
from stream_bayes.models.experiment.splits import shares_in_words
from stream_bayes.models.operator import OK, WITHDRAWN, State, subject_of
from stream_bayes.report import Columns, Group, ModelReport, Row, Table, figure
from stream_bayes.settings import format_duration, listed
from stream_bayes.stats.experiment.evidence import DOUBT

_ALL_SEGMENTS = "(all)"
_BY_URGENCY = ("roll_back", "blocked", "ship", "keep_control", "wait")
_CHANCE_IS_NO_VERDICT = "A chance this extreme also comes by luck, to someone who keeps looking."
_SEGMENTS_NEED_MORE = " Each further segment raises the bar."
_PASSED_AGAIN_SECONDS = 600

_InForce = Mapping[str, Any]
"""A report's `settings`, or one of its goals or plans."""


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

    def headlines(self, name: str) -> list[tuple[str, str]]:
        """The most urgent experiment."""
        return [
            (one.experiment, one.summary) for one in sorted(self.experiments, key=_attention)[:1]
        ]

    def only(self, experiment: str) -> "ExperimentReport":
        """Without the model's other experiments."""
        others = [one for one in self.experiments if one.experiment != experiment]
        theirs = {warning for one in others for warning in one.warnings}
        plans = {name: one for name, one in self.settings["plans"].items() if name == experiment}
        settings = self.settings | {"plans": plans}
        if plan := plans.get(experiment):
            margins = {name: {"margin": one} for name, one in plan.get("margins", {}).items()}
            settings["goals"] = {
                name: goal | margins.get(name, {})
                for name, goal in settings["goals"].items()
                if name in plan.get("goals", [name])
            }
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
            experiment, goal = row.experiment_and_goal
            definition = _goal_definition(self.settings["goals"][goal])
            said = {
                "decision": statuses[experiment].decision,
                "reason": " ".join(_status_notes(statuses[experiment], self.settings)),
                "counted": f"{_who_counts(self.settings)} The goal is {definition}.",
                "as_of": self.as_of,
            }
            lines.append((row, said))
        return lines

    def review(self) -> list[Table]:
        """One line for each experiment, where there are several."""
        if len(self.experiments) < 2:
            return self.tables()
        return [_review(self.experiments, ["For one in full, add --experiment NAME."])]

    def tables(self) -> list[Table]:
        """For each experiment, the most pressing first: its decision, goals and segments."""
        by_experiment: dict[str, list[Table]] = defaultdict(list)
        by_segment = ", by segment" if self.overall else ""
        for rows, suffix in ((self.overall, ""), (self.rows, by_segment)):
            for (name, goal), arms in groupby(rows, lambda row: row.experiment_and_goal):
                by_experiment[name].append(_table([*arms], f"{name}: {goal}{suffix}", bool(suffix)))
        experiments, tables = sorted(self.experiments, key=_attention), []
        if len(experiments) > 1:
            tables.append(_review(experiments))
        for status in experiments:
            title = f"{status.experiment}: {status.decision.replace('_', ' ')}"
            notes = [*_status_notes(status, self.settings)]
            tables += [Table((), (), title, notes), *by_experiment[status.experiment]]
        if experiments:
            own = self if experiments[1:] else self.only(experiments[0].experiment)
            counted = [*_what_was_counted(own.settings, self.as_of)]
            tables.append(Table((), (), "What was counted", counted))
        return tables


def one_experiment(models: Mapping[str, ModelReport], experiment: str) -> dict[str, ModelReport]:
    """The models that have this experiment, each without its others."""
    reports = {name: one for name, one in models.items() if isinstance(one, ExperimentReport)}
    narrowed = {name: report.only(experiment) for name, report in reports.items()}
    if not any(report.experiments for report in narrowed.values()):
        seen = sorted({one.experiment for report in reports.values() for one in report.experiments})
        hint = (did_you_mean(experiment, seen) or f" Seen: {some_of(seen)}.") if seen else ""
        raise ConfigError(f'experiment: no "{experiment}" has been counted.{hint}')
    return {name: report for name, report in narrowed.items() if report.experiments}


def experiment_states(name: str, current: ExperimentReport) -> Iterator[State]:
    if current.recounting:
        return
    for experiment in current.experiments:
        yield from _split(name, experiment)
        yield from _checks(name, experiment)
        yield from _decisions(name, experiment)


def _attention(status: ExperimentStatus) -> tuple[bool, bool, int]:
    """Running tests come first, and of those the ones that do harm."""
    does_harm = bool(status.harmful) and status.decision != "blocked"
    return status.ended, not does_harm, _BY_URGENCY.index(status.decision)


def _review(experiments: Sequence[ExperimentStatus], notes: Sequence[str] = ()) -> Table:
    columns: Columns = (
        *("experiment", "decision", "winner", "harmful", "lift", ("relative_low", "relative_high")),
        *("failed_checks", "users", "age_days", "days_left"),
    )
    return Table(sorted(experiments, key=_attention), columns, notes=notes, in_order=True)


def _table(arms: list[ExperimentRow], title: str, segmented: bool) -> Table:
    decided = ("better", "worse")
    notes = [
        arm.summary
        for arm in arms
        if arm.summary and (not segmented or arm.verdict in decided or arm.early_warning)
    ]
    columns: Columns = ExperimentRow.shown
    if not arms[0].is_share and arms[0].measure != "quantile":
        columns = (*columns[:2], "total", *columns[2:])
    if arms[0].cap is not None and not segmented:
        notes.append(f"Each user's total is capped at {arms[0].cap:,.6g}.")
    if waiting := sum(arm.waiting for arm in arms):
        columns = (*columns[:-3], "waiting", *columns[-3:])
        if wait := arms[0].wait:
            notes.append(
                f"Not compared, for being exposed in the last {format_duration(wait)} of the test "
                f"so far: {waiting:,}."
            )
    if any(
        arm.compared is not None and not math.isclose(arm.compared, arm.mle or 0) for arm in arms
    ):
        columns = (*columns[:-3], "compared", *columns[-3:])
    if not segmented:
        notes += [
            _lift(arm) for arm in arms if arm.lift_map is not None and arm.verdict != "blocked"
        ]
    still_open = (
        a for a in arms if a.verdict == "undecided" and not (a.harmful or a.early_warning)
    )
    chances = [arm.chance_to_beat_control for arm in still_open]
    if any(chance is not None and not 0.05 <= chance <= 0.95 for chance in chances):
        notes.append(_CHANCE_IS_NO_VERDICT + (_SEGMENTS_NEED_MORE if segmented else ""))
    return Table(arms, columns, title, notes, ("experiment", "goal"))


def _lift(arm: ExperimentRow) -> str:
    note = f"The lift of {arm.group['variant']}{arm.window}: MLE {arm.lift:+,.1%}"
    if arm.defies_lift_prior:
        note += ". That is far beyond its prior, so the MAP understates the lift and is left out."
    else:
        note += f", MAP {arm.lift_map:+,.1%}, prior's weight {arm.lift_prior_weight:.0%}."
    if arm.variance_left is not None:
        note += f" CUPED leaves {arm.variance_left:.0%} of the variance."
    return note


def _decisions(model: str, status: ExperimentStatus) -> Iterator[State]:
    """`wait` is no news, and `blocked` is announced by its check. Either withdraws a decision,
    but not while the evidence has only dipped under the bar."""
    group: Group = {"experiment": status.experiment}
    may_withdraw = not (status.near_verdict and status.decision == "wait")
    variants = [variant for variant in status.shares if variant != status.control]
    current = status.decision, status.winner
    possible = [("roll_back", None), ("keep_control", None), *(("ship", one) for one in variants)]
    subject = subject_of(model, group)
    for decision, winner in possible:
        if may_withdraw and (decision, winner) != current:
            what = " ".join(filter(None, (decision.replace("_", " "), winner)))
            text = f'{subject}: "{what}" is withdrawn. {status.summary}'
            yield State("decision", group, WITHDRAWN, text, status, about=(decision, winner))
    if current in possible:
        text = f"{subject}: {status.summary}"
        yield State("decision", group, status.decision, text, status, about=current)
    for variant in variants if status.decision != "roll_back" else ():
        arm = group | {"variant": variant}
        if variant not in status.harmful and may_withdraw:
            text = f"{subject_of(model, arm)} is no longer shown to be harmful. {status.summary}"
            yield State("decision", arm, WITHDRAWN, text, status, about=("harmful",))
        elif variant in status.harmful and status.decision != "blocked":
            text = f"{subject_of(model, arm)} is harmful. {status.summary}"
            yield State("decision", arm, "harmful", text, status, about=("harmful",))


def _checks(model: str, status: ExperimentStatus) -> Iterator[State]:
    """But those of the split, which have a type of their own."""
    subject = subject_of(model, {"experiment": status.experiment})
    for check in status.checks:
        if check.name not in ("split", "ramp") and not check.in_doubt:
            group = {"experiment": status.experiment, "check": check.name, "goal": check.goal}
            found = "has failed, so the decision is blocked" if check.failed else "passes again"
            text = f"{subject}: the check {check.name} {found}. {check.summary}"
            yield State("check", group, check.state, text, check, hold=_PASSED_AGAIN_SECONDS)


def _split(model: str, split: ExperimentStatus) -> Iterator[State]:
    group: Group = {"experiment": split.experiment}
    subject = subject_of(model, group)
    evidence = (split.split_log_evidence, split.ramp_log_evidence, split.segment_log_evidence or 0)
    if split.split_mismatch:
        shares = shares_in_words(split.shares)
        fault = f"changed on {split.ramp_day}" if split.ramp_day else "is not as planned"
        text = f"{subject}: the split {fault} ({shares} of {split.users:,} users)."
        yield State("split", group, "broken", f"{text} Verdicts are blocked.", split)
    elif split.broken_segments:
        segments = some_of([*map(segment_name, split.broken_segments)])
        text = f"{subject}: the split is not as planned for {segments}. Verdicts there are blocked."
        yield State("split", group, "broken", text, split)
    elif max(evidence) < DOUBT:  # So that one at the edge is announced once.
        yield State("split", group, OK, f"{subject}: the split is as planned again.", split)


def _status_notes(status: ExperimentStatus, settings: _InForce) -> Iterator[str]:
    yield status.summary
    yield from _check_notes(status)
    plan = settings.get("plans", {}).get(status.experiment, settings)
    if margins := [f"{one} on {goal}" for goal, one in plan.get("margins", {}).items()]:
        yield f"Its own margins: {', '.join(margins)}."
    edges = (("start", "from"), ("end", "before"))
    if span := [f"{word} {plan[edge]}" for edge, word in edges if edge in plan]:
        yield f"Exposures count {' and '.join(span)}.{' It has ended.' if status.ended else ''}"
    if status.planned_users and status.users_to_go:
        mature = status.planned_users - status.users_to_go
        yield f"Mature users: {mature:,} of the {status.planned_users:,} planned."
    elif status.planned_users:
        yield f"The {status.planned_users:,} planned users are mature."
    if status.ends_at and status.users_to_go != 0:
        yield f"Its result is complete on {status.ends_at:%F %H:%M} UTC."
    if status.phases:
        users = ", ".join(f"{phase.users:,} from {phase.start:%F}" for phase in status.phases)
        yield f"Users are compared within their phase: {users}."
    if status.clusters:
        yield f"Its {status.users:,} users are in {status.clusters:,} clusters."
    if status.excluded:
        yield f"Excluded for being seen in two variants: {status.excluded:,}."
    if status.left_out:
        yield f"Left out by the setting exclude: {status.left_out:,}."


def _check_notes(status: ExperimentStatus) -> Iterator[str]:
    """The summary has the first failed check."""
    yield from [check.summary for check in status.checks if check.failed][1:]
    if status.broken_segments and not (split := status.checks[0]).failed:
        yield split.summary
    if status.harmful_segments:
        found = [
            f"{one['variant']} on {one['goal']} for {segment_name(one)}"
            for one in status.harmful_segments
        ]
        yield f"Worse in one segment: {some_of(found)}."
    open_ = {one.name for one in status.checks if one.failed or one.in_doubt}
    passed = dict.fromkeys(one.name for one in status.checks if one.name not in open_)
    yield f"Checks passed: {', '.join(passed) or 'none'}."


def _what_was_counted(settings: _InForce, as_of: datetime | None) -> Iterator[str]:
    yield _who_counts(settings)
    for name, goal in settings["goals"].items():
        yield f"{name}: {_goal_definition(goal)}."
    if as_of:
        yield f"As of {as_of:%F %T} UTC, up to which the events are complete."


def _who_counts(settings: _InForce) -> str:
    text = f"Each {settings.get('unit', 'row')} counts once"
    if "unit" in settings:
        exposure = _all_of(settings.get("exposure")) or f"any {settings['variant']}"
        text += f", from their first event with {exposure}"
    clauses = {
        "cluster": ". Variants were dealt out by {}, and intervals allow for that",
        "anonymous": ". A visitor's {} is joined to their login",
        "exclude": ". Whoever has an event with {} is left out",
    }
    for key in filter(settings.get, clauses):
        text += clauses[key].format(" or ".join(listed(settings[key])))
    return f"{text}."


def _goal_definition(goal: _InForce) -> str:
    """
    >>> _goal_definition({"when": "event=order", "sum": "total", "within": "7d", "cap": 500})
    'the sum of total over events with event=order, within 7d of the exposure, at most 500 a user'
    """
    steps = ", then ".join(map(_all_of, goal.get("steps", [goal.get("when")])))
    events = f"events of {goal['source']}" if "source" in goal else "events"
    if steps:
        events += f" with {steps}"
    text = f"whether a user has {events}"
    if "sum" in goal:
        text = f"the sum of {' or '.join(listed(goal['sum']))} over {events}"
    elif "quantile" in goal:
        text = f"the {goal['quantile']} quantile of {goal['of']} over {events}"
    elif "count" in goal:
        text = f"the number of {events}"
    is_percentile = isinstance(goal.get("cap"), str)
    clauses = {
        "once_per": "once for each {}",
        "per": "per event with {}",
        "after": "from {} after the exposure",
        "within": "within {} of the exposure",
        "cap": "at most the {} of the totals that are not zero"
        if is_percentile
        else "at most {:,.15g} a user",
        "adjust": "adjusted by the {} before the exposure (CUPED)",
        "adjust_by": "adjusted by {} (CUPED)",
        "prior": "with the prior {}",
        "margin": "with a margin of {}",
    }
    values = {**goal, "per": _all_of(goal.get("per"))}
    parts = [clause.format(values[key]) for key, clause in clauses.items() if key in goal]
    if goal.get("better") == "lower":
        parts.append("where lower is better")
    return ", ".join([text, *parts])


def _all_of(conditions: str | list[str] | None) -> str:
    return " and ".join(listed(conditions))
