"""What an experiment announces: its decisions, variants to stop, and a broken split."""

import math
from collections.abc import Callable, Iterator

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.reporting.figures import ExperimentStatus, Split
from stream_bayes.models.experiment.reporting.report import ExperimentReport
from stream_bayes.models.experiment.reporting.sentences import segment_name
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.states import OK, State, subject_of
from stream_bayes.report import Group
from stream_bayes.selection import NO_ROWS

# A hundredth of the evidence that breaks a split, so that one at the edge is announced once.
_SOUND_AGAIN = math.log(10)


def experiment_states(
    name: str, _: Experiment, report: Callable[..., ExperimentReport]
) -> Iterator[State]:
    current = report(rows=NO_ROWS)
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
