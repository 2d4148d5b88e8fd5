"""Whether users were dealt out as planned: sample ratio mismatch, ramps and stray variants."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta

import numpy as np

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.figures import Split
from stream_bayes.models.experiment.rules import Weights
from stream_bayes.stats import evidence

_STRAY_SHARE = 0.01
_FIRST_DAY = date(1970, 1, 1)


def strays_among(
    users: Mapping[str, int], control: str | None, planned: Weights | None
) -> list[str]:
    """The undeclared variants with under 1% of the users, unless no variant has many more."""
    most = min(_STRAY_SHARE * sum(users.values()), max(users.values()) / 2)
    return [
        name for name, n in users.items() if n < most and name not in (control, *(planned or ()))
    ]


def check_split(
    experiment: str,
    users: Mapping[str, int],
    by_day: Mapping[int, Mapping[str, int]],
    *,
    excluded: Mapping[str | None, int],
    strays: list[str],
    planned: Weights | None,
) -> Split:
    compared = [variant for variant in users if variant not in strays]
    weights = planned or dict.fromkeys(compared, 1 / len(compared))
    log_evidence = evidence.split_log_evidence(
        np.array([users[variant] for variant in weights], dtype=np.float64),
        np.array([*weights.values()]),
    )
    ramp_log_evidence, ramp_day = _ramp(by_day, compared)
    everyone = sum(users.values())
    return Split(
        experiment=experiment,
        users=everyone,
        excluded=excluded.get("crossover", 0),
        left_out=excluded.get("exclude", 0),
        split_log_evidence=log_evidence,
        split_mismatch=bool(log_evidence >= evidence.SPLIT_ALARM) or ramp_day is not None,
        ramp_log_evidence=ramp_log_evidence,
        ramp_day=ramp_day,
        strays=strays,
        shares={
            variant: (weights.get(variant), count / everyone if everyone else None)
            for variant, count in users.items()
        },
    )


def split_warnings(split: Split, planned: Weights | None) -> Iterator[str]:
    name = split.experiment
    if split.strays:
        yield (
            f'"{name}" has the stray variant {some_of(split.strays)}, undeclared and with under 1% '
            "of the users. It gets no verdict; if it is meant, declare it in the split."
        )
    undeclared = [one for one in split.shares if planned and one not in (*planned, *split.strays)]
    if undeclared:
        yield f'"{name}" has {some_of(undeclared)}, which its split does not declare.'
    if split.ramp_day:
        yield (
            f'The split of "{name}" changed on {split.ramp_day} (UTC), so it has no verdicts: '
            "users from before and after may differ. Judge each stretch on its own."
        )
    elif split.split_mismatch:
        advice = (
            "Check the names in the split."
            if undeclared
            else "Look for a fault in assignment or logging."
            if planned
            else "If it is uneven on purpose, declare it: --split A=90,B=10, "
            'or split = "A=90,B=10".'
        )
        plan = "as declared" if planned else "evenly"
        yield f'The users of "{name}" are not split {plan}, so it has no verdicts. {advice}'


def _ramp(
    by_day: Mapping[int, Mapping[str, int]], variants: Sequence[str]
) -> tuple[float, date | None]:
    """The log evidence for a ramp, and its day if that is enough for an alarm."""
    days = [day for day in sorted(by_day) if not by_day[day].keys().isdisjoint(variants)]
    users = np.array([[by_day[day].get(variant, 0) for variant in variants] for day in days], float)
    log_evidence, first = evidence.ramp_log_evidence(users.reshape(len(days), len(variants)))
    is_ramp = log_evidence >= evidence.SPLIT_ALARM
    return log_evidence, _FIRST_DAY + timedelta(days[first]) if is_ramp else None
