"""An experiment model's report, and how it is laid out in tables."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import replace

from stream_bayes.errors import ConfigError, did_you_mean, some_of
from stream_bayes.models.experiment.figures import ExperimentRow, ExperimentStatus, Split
from stream_bayes.models.experiment.sentences import (
    goal_definition,
    segment_name,
    status_notes,
    what_was_counted,
    who_counts,
)
from stream_bayes.models.operator import OK, State, subject_of
from stream_bayes.report import Columns, Group, ModelReport, Row, Table, figure
from stream_bayes.settings import format_duration, listed

_ALL_SEGMENTS = "(all)"
_BY_URGENCY = ("roll_back", "blocked", "ship", "keep_control", "wait")
_CHANCE_IS_NO_VERDICT = "A chance this extreme also comes by luck, to someone who keeps looking."
_SEGMENTS_NEED_MORE = " Each further segment raises the bar."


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
        """The most urgent experiment, which is its first."""
        return [(one.experiment, one.summary) for one in self.experiments[:1]]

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
                note = (
                    f"The lift of {arm.group['variant']}: MLE {arm.lift:+,.1%}. That is far beyond "
                    "its prior, so the MAP understates the lift and is left out."
                )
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


# MERGED: What an experiment announces: its decisions, variants to stop, and a broken split.

# A hundredth of the evidence that breaks a split, so that one at the edge is announced once.
_SOUND_AGAIN = math.log(10)


def experiment_states(name: str, current: ExperimentReport) -> Iterator[State]:
    for experiment in () if current.recounting else current.experiments:
        yield from _split(name, experiment)
        yield from _decisions(name, experiment)


def _decisions(model: str, status: ExperimentStatus) -> Iterator[State]:
    """`wait` is no news, and `blocked` is announced as a broken split."""
    group: Group = {"experiment": status.experiment}
    text = f"{subject_of(model, group)}: {status.summary}"
    if status.decision not in ("wait", "blocked"):
        once = (status.decision, status.winner)
        yield State("decision", group, status.decision, text, status, once=once)
    for variant in () if status.decision in ("roll_back", "blocked") else status.harmful:
        one = group | {"variant": variant}
        text = f"{subject_of(model, one)} is harmful. {status.summary}"
        yield State("decision", one, "harmful", text, status, once=("harmful",))


def _split(model: str, split: Split) -> Iterator[State]:
    group: Group = {"experiment": split.experiment}
    subject = subject_of(model, group)
    evidence = (split.split_log_evidence, split.ramp_log_evidence, split.segment_log_evidence or 0)
    if split.split_mismatch:
        shares = ", ".join(f"{name} {share or 0:.1%}" for name, (_, share) in split.shares.items())
        fault = f"changed on {split.ramp_day}" if split.ramp_day else "is not as planned"
        text = f"{subject}: the split {fault} ({shares} of {split.users:,} users)."
        yield State("split", group, "broken", f"{text} Verdicts are blocked.", split)
    elif split.broken_segments:
        segments = some_of([*map(segment_name, split.broken_segments)])
        text = f"{subject}: the split is not as planned for {segments}. The decision is blocked."
        yield State("split", group, "broken", text, split)
    elif max(evidence) < _SOUND_AGAIN:
        yield State("split", group, OK, f"{subject}: the split is as planned again.", split)
