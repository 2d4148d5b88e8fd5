"""What an experiment announces."""

import math
from collections.abc import Callable, Iterator

from stream_bayes.models.experiment.figures import ExperimentReport, Split
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.states import OK, State, subject_of
from stream_bayes.report import Group

# A hundredth of the evidence that breaks a split, so that one at the edge is announced once.
_SOUND_AGAIN = math.log(10)


def experiment_states(
    name: str, _: Experiment, report: Callable[[], ExperimentReport]
) -> Iterator[State]:
    current = report()
    for experiment in () if current.recounting else current.experiments:
        yield from _split(name, experiment)


def _split(model: str, split: Split) -> Iterator[State]:
    group: Group = {"experiment": split.experiment}
    subject = subject_of(model, group)
    if split.split_mismatch:
        shares = ", ".join(f"{name} {share or 0:.1%}" for name, (_, share) in split.shares.items())
        fault = f"changed on {split.ramp_day}" if split.ramp_day else "is not as planned"
        text = f"{subject}: the split {fault} ({shares} of {split.users:,} users)."
        yield State("split", group, "broken", f"{text} Verdicts are blocked.", split)
    elif max(split.split_log_evidence, split.ramp_log_evidence) < _SOUND_AGAIN:
        yield State("split", group, OK, f"{subject}: the split is as planned again.", split)
