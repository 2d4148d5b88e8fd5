"""What an experiment reports."""

from collections.abc import Sequence
from datetime import date, datetime
from itertools import groupby
from typing import Annotated, ClassVar, Literal

from stream_bayes.models.rate_rows import RateRow
from stream_bayes.report import Columns, ModelReport, Part, Table, figure, label
from stream_bayes.settings import format_duration

Verdict = Literal["better", "worse", "undecided", "blocked"]

_CHANCE_IS_NO_VERDICT = "A chance this extreme also comes by luck, to someone who keeps looking."
_SEGMENTS_NEED_MORE = " Each further segment raises the bar."


class ExperimentRow(RateRow, kw_only=True):
    own_labels: ClassVar = ("experiment", "goal", "variant")
    shown: ClassVar = (
        *("trials", "successes", "mle", "map", "prior_weight", "chance_to_beat_control"),
        *(("difference_low", "difference_high"), "verdict"),
    )

    mature_trials: Annotated[
        int, figure("Users whose `wait` is over. Every comparison is of these alone", "count")
    ]
    mature_successes: Annotated[int, figure("Mature users who converted", "count")]
    waiting: Annotated[int, figure("Users who are not mature yet", "count")]
    wait: Annotated[
        float, figure("Seconds from a user's exposure until they are mature", metric="wait_seconds")
    ]
    chance_to_beat_control: Annotated[
        float | None,
        figure("Chance of a better rate than the control's", "chance", heading="beats control"),
    ]
    chance_best: Annotated[float | None, figure("Chance of the best rate of all", "chance")]
    expected_loss: Annotated[
        float | None, figure("Rate that choosing this arm is expected to give up", "rate")
    ]
    difference: Annotated[float | None, figure("Its rate less the control's", "difference")]
    difference_low: Annotated[
        float | None,
        figure("The difference's always-valid interval", "difference", heading="difference"),
    ]
    difference_high: Annotated[float | None, figure("That interval's upper end", "difference")]
    lift: Annotated[float | None, figure("The difference over the control's rate", "difference")]
    log_evidence: Annotated[float | None, figure("Log of the always-valid evidence, ln E")]
    log_threshold: Annotated[float | None, figure("The `log_evidence` that decides")]
    verdict: Annotated[
        Verdict | None, figure("`better`, `worse`, `undecided` or `blocked`", "word")
    ]
    early_warning: Annotated[
        bool | None, figure("Whether it does great harm as all users stand. It may only be slower")
    ]
    since: Annotated[
        datetime | None,
        figure("For a goal added late: only users exposed from then on count", metric=False),
    ]
    stray: Annotated[bool, figure("Whether the variant is a stray, with no verdict", metric=False)]
    better: Annotated[str, figure("Whether a `higher` or a `lower` rate is better", "word")]
    summary: Annotated[str | None, figure("The verdict, as a sentence", metric=False)]


class Split(Part, kw_only=True):
    experiment: Annotated[str, label("The experiment", "experiment")]
    users: Annotated[int, figure("Users who count", "count")]
    excluded: Annotated[int, figure("Users left out for being seen in two variants", "count")]
    left_out: Annotated[int, figure("Users left out by `exclude`", "count")]
    split_log_evidence: Annotated[float, figure("Log evidence that the split is not as planned")]
    split_mismatch: Annotated[bool, figure("Whether the split is broken, which blocks verdicts")]
    ramp_log_evidence: Annotated[float, figure("Log evidence that the split changed on some day")]
    ramp_day: Annotated[date | None, figure("That UTC day, once it breaks the split", metric=False)]
    strays: Annotated[list[str], figure("Undeclared variants with under 1% of users", metric=False)]
    shares: Annotated[
        dict[str, tuple[float | None, float | None]],
        figure("By variant, the planned and the actual share of users", metric=False),
    ]


class ExperimentReport(ModelReport, kw_only=True):
    rows: Sequence[ExperimentRow] = ()
    overall: Annotated[
        Sequence[ExperimentRow],
        figure("With `by`: the rows for all segments together"),
    ] = ()
    experiments: Sequence[Split] = ()
    recounting: Annotated[
        bool, figure("Whether the figures still follow settings that have since been changed")
    ] = False

    def tables(self) -> list[Table]:
        excluded = {split.experiment: split.excluded for split in self.experiments}
        tables = []
        for rows, suffix in ((self.overall, ""), (self.rows, ", by segment" * bool(self.overall))):
            for (name, goal), grouped in groupby(rows, _experiment_and_goal):
                arms = list(grouped)
                decided = ("better", "worse")
                notes = [
                    arm.summary
                    for arm in arms
                    if arm.summary and (not suffix or arm.verdict in decided or arm.early_warning)
                ]
                columns: Columns = ExperimentRow.shown
                if waiting := sum(arm.waiting for arm in arms):
                    columns = (*columns[:-3], "waiting", *columns[-3:])
                    notes.append(
                        f"Not compared yet, for being exposed in the last "
                        f"{format_duration(arms[0].wait)} of the events: {waiting:,}."
                    )
                if excluded[name] and not suffix:
                    notes.append(f"Excluded for being seen in two variants: {excluded[name]:,}.")
                if any(_only_looks_decided(arm) for arm in arms):
                    notes.append(_CHANCE_IS_NO_VERDICT + _SEGMENTS_NEED_MORE * bool(suffix))
                title = f"{name}: {goal}{suffix}"
                tables.append(Table(arms, columns, title, notes, ("experiment", "goal")))
        return tables


def _only_looks_decided(row: ExperimentRow) -> bool:
    chance = row.chance_to_beat_control
    return row.verdict == "undecided" and chance is not None and not 0.05 <= chance <= 0.95


def _experiment_and_goal(row: ExperimentRow) -> tuple[str, str]:
    return str(row.group["experiment"]), str(row.group["goal"])
