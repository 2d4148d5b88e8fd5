"""What an experiment reports."""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, ClassVar, Literal

from stream_bayes.models.rate_rows import RateRow
from stream_bayes.report import ModelReport, Part, Table, figure, label

Verdict = Literal["better", "worse", "undecided", "blocked"]

_CHANCE_IS_NO_VERDICT = "A chance this extreme also comes by luck, to someone who keeps looking."
_SEGMENTS_NEED_MORE = " Each further segment raises the bar."


class ExperimentRow(RateRow, kw_only=True):
    own_labels: ClassVar = ("experiment", "goal", "variant")
    shown: ClassVar = (
        *("trials", "successes", "mle", "map", "prior_weight", "chance_to_beat_control"),
        *(("difference_low", "difference_high"), "verdict"),
    )

    chance_to_beat_control: Annotated[
        float | None,
        figure("Chance of a better rate than the control's", "chance", heading="beats control"),
    ]
    chance_best: Annotated[float | None, figure("Chance of the best rate of all", "chance")]
    expected_loss: Annotated[
        float | None, figure("Rate that choosing this arm is expected to give up", "rate")
    ]
    difference: Annotated[float | None, figure("Its MLE less the control's", "difference")]
    difference_low: Annotated[
        float | None,
        figure("The difference's always-valid interval", "difference", heading="difference"),
    ]
    difference_high: Annotated[float | None, figure("That interval's upper end", "difference")]
    lift: Annotated[float | None, figure("The difference over the control's MLE", "difference")]
    log_evidence: Annotated[float | None, figure("Log of the always-valid evidence, ln E")]
    log_threshold: Annotated[float | None, figure("The `log_evidence` that decides")]
    verdict: Annotated[
        Verdict | None, figure("`better`, `worse`, `undecided` or `blocked`", "word")
    ]
    better: Annotated[str, figure("Whether a `higher` or a `lower` rate is better", "word")]
    summary: Annotated[str | None, figure("The verdict, as a sentence", metric=False)]


class Split(Part, kw_only=True):
    experiment: Annotated[str, label("The experiment", "experiment")]
    users: Annotated[int, figure("Users who count", "count")]
    excluded: Annotated[int, figure("Users left out for being seen in two variants", "count")]
    split_log_evidence: Annotated[float, figure("Log evidence that the split is not as planned")]
    split_mismatch: Annotated[bool, figure("Whether the split is broken, which blocks verdicts")]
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
                    if arm.summary and (not suffix or arm.verdict in decided)
                ]
                if excluded[name] and not suffix:
                    notes.append(f"Excluded for being seen in two variants: {excluded[name]:,}.")
                if any(_only_looks_decided(arm) for arm in arms):
                    notes.append(_CHANCE_IS_NO_VERDICT + _SEGMENTS_NEED_MORE * bool(suffix))
                title = f"{name}: {goal}{suffix}"
                tables.append(
                    Table(arms, ExperimentRow.shown, title, notes, ("experiment", "goal"))
                )
        return tables


def _only_looks_decided(row: ExperimentRow) -> bool:
    chance = row.chance_to_beat_control
    return row.verdict == "undecided" and chance is not None and not 0.05 <= chance <= 0.95


def _experiment_and_goal(row: ExperimentRow) -> tuple[str, str]:
    return str(row.group["experiment"]), str(row.group["goal"])
