"""Whether users were assigned as planned: sample ratio mismatch, ramps and stray variants."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.figures import PhaseSplit, Shares, Split, segment_name
from stream_bayes.models.experiment.rules import Weights
from stream_bayes.settings import datetime_of
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.experiment import evidence

_STRAY_SHARE = _EXCLUDED_SHARE = 0.01
_FIRST_DAY = date(1970, 1, 1)

Segment = tuple[str | None, ...]


@dataclass
class PhaseUsers:
    """One phase's plan, and its users by variant."""

    start: int | None
    planned: Weights | None
    by_segment: dict[Segment, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_day: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def users(self) -> Counter[str]:
        return sum(self.by_segment.values(), Counter())

    def days(self, variants: Sequence[str]) -> tuple[list[date], Floats]:
        """The days with users of these variants, and their numbers as day × variant."""
        days = [day for day in sorted(self.by_day) if any(map(self.by_day[day].get, variants))]
        users = np.array([[self.by_day[day][one] for one in variants] for day in days], float)
        return [_FIRST_DAY + timedelta(day) for day in days], users.reshape(-1, len(variants))


def check_split(
    experiment: str,
    phases: Sequence[PhaseUsers],
    variants: Sequence[str],
    *,
    control: str | None,
    by: Sequence[str],
    excluded: Mapping[str | None, int],
) -> Split:
    """Each phase has a check of its own, and so has each segment in it."""
    users = sum((phase.users for phase in phases), Counter[str]())
    declared = {control}.union(*(phase.planned or () for phase in phases))
    # Where no variant has many more, none is a stray.
    most = min(_STRAY_SHARE * users.total(), max(users.values(), default=0) / 2)
    strays = [name for name in variants if users[name] < most and name not in declared]
    compared = [name for name in variants if name not in strays]
    alarm = evidence.SPLIT_ALARM + np.log(len(phases))
    segments = {segment for phase in phases for segment in phase.by_segment}
    checks, expected = [], dict.fromkeys(variants, 0.0)
    by_segment = dict.fromkeys(segments if by else (), -np.inf)
    for phase in phases:
        weights, own = phase.planned or dict.fromkeys(compared, 1 / len(compared)), phase.users
        days, by_day = phase.days(compared)
        ramp, first = evidence.ramp_log_evidence(by_day)
        mismatch = _log_evidence(own, weights)
        checks.append(
            PhaseSplit(
                start=None if phase.start is None else datetime_of(phase.start),
                users=own.total(),
                split_log_evidence=mismatch,
                split_mismatch=bool(max(mismatch, ramp) >= alarm),
                ramp_log_evidence=ramp,
                ramp_day=days[first] if ramp >= alarm else None,
                shares=_shares(own, weights, variants),
            )
        )
        share = own.total() / users.total() if users else 1 / len(phases)
        for variant, weight in weights.items():
            expected[variant] += weight * share
        for segment in by_segment.keys() & phase.by_segment.keys():
            found = _log_evidence(phase.by_segment[segment], weights) - float(np.log(len(segments)))
            by_segment[segment] = max(by_segment[segment], found)
    is_broken = any(check.split_mismatch for check in checks)
    return Split(
        experiment=experiment,
        users=users.total(),
        excluded=excluded.get("crossover", 0),
        left_out=excluded.get("exclude", 0),
        split_log_evidence=max(check.split_log_evidence for check in checks),
        split_mismatch=is_broken,
        ramp_log_evidence=max(check.ramp_log_evidence for check in checks),
        ramp_day=next((check.ramp_day for check in checks if check.ramp_day), None),
        segment_log_evidence=max(by_segment.values(), default=None),
        strays=strays,
        shares=_shares(users, {name: one for name, one in expected.items() if one}, variants),
        phases=checks if phases[0].start is not None else [],
        broken_segments=[
            dict(zip(by, segment, strict=True))
            for segment in sorted(by_segment, key=str)
            if by_segment[segment] >= alarm and not is_broken
        ],
    )


def split_warnings(split: Split, phases: Sequence[PhaseUsers]) -> Iterator[str]:
    name = split.experiment
    if split.strays:
        yield (
            f'"{name}" has the stray variant {some_of(split.strays)}, undeclared and with under 1% '
            "of the users. It gets no verdict; if it is meant, declare it in the split."
        )
    planned = {variant for phase in phases for variant in phase.planned or ()}
    undeclared = [one for one in split.shares if planned and one not in (*planned, *split.strays)]
    if undeclared:
        yield f'"{name}" has {some_of(undeclared)}, which its split does not declare.'
    if split.excluded > _EXCLUDED_SHARE * (everyone := split.users + split.excluded):
        yield (
            f'In "{name}", {split.excluded / everyone:.1%} of the users were seen in two variants '
            "and are excluded, which can bias the result. If users were drawn again, give the "
            "second run a plan of its own, with `of` and `start`."
        )
    advice = "Look for a fault in assignment or logging."
    if split.ramp_day:
        compared = [variant for variant in split.shares if variant not in split.strays]
        yield (
            f'The split of "{name}" changed on {split.ramp_day} (UTC), so it has no verdicts: '
            "users from before and after may differ. If that was a ramp, declare it, with the "
            f"true times if you know them: {_ramp_settings(phases, compared)}"
        )
    elif split.split_mismatch:
        if undeclared:
            advice = "Check the names in the split."
        elif not planned:
            advice = (
                'If it is uneven on purpose, declare it: --split A=90,B=10, or split = "A=90,B=10".'
            )
        plan = "as declared" if planned else "evenly"
        if starts := [f"{one.start:%F %H:%M}" for one in split.phases if one.split_mismatch]:
            plan += f" in the phase from {starts[0]} UTC"
        yield f'The users of "{name}" are not split {plan}, so it has no verdicts. {advice}'
    elif split.broken_segments:
        segments = some_of([*map(segment_name, split.broken_segments)])
        yield (
            f'The users of "{name}" are not split as planned for {segments}, so there is no '
            f"verdict there, and no decision. {advice}"
        )


def _log_evidence(users: Counter[str], weights: Weights) -> float:
    counts = np.array([users[variant] for variant in weights], np.float64)
    return evidence.split_log_evidence(counts, np.array([*weights.values()]))


def _shares(users: Counter[str], weights: Weights, variants: Sequence[str]) -> Shares:
    total = users.total()
    return {one: (weights.get(one), users[one] / total if total else None) for one in variants}


def _ramp_settings(phases: Sequence[PhaseUsers], variants: Sequence[str]) -> str:
    """The plan that fits the users seen, as TOML. Time with one variant alone is cut off."""
    stretches = []
    for phase in phases:
        days, users = phase.days(variants)
        if not days:
            continue
        for first, stretch in _steady_stretches(users):
            start = f"{days[first]}T00:00:00Z"
            if phase.start is not None and not first:
                start = f"{datetime_of(phase.start):%FT%TZ}"
            stretches.append((start, _round_split(dict(zip(variants, stretch, strict=True)))))
    mixed = [(start, split) for start, split in stretches if split]
    tables = (f'{{ start = "{at}", split = {json.dumps(split)} }}' for at, split in mixed)
    settings = [f"phases = [{', '.join(tables)}]"]
    if mixed and mixed[0] != stretches[0]:
        settings.append(f'start = "{mixed[0][0]}"')
    if mixed and mixed[-1] != stretches[-1]:
        settings.append(f'end = "{stretches[stretches.index(mixed[-1]) + 1][0]}"')
    return " and ".join(settings)


def _steady_stretches(users: Floats, first: int = 0) -> Iterator[tuple[int, Floats]]:
    """Each stretch's first day and its users, by cutting wherever the ramp check alarms."""
    log_evidence, cut = evidence.ramp_log_evidence(users)
    if log_evidence < evidence.SPLIT_ALARM:
        yield first, users.sum(axis=0)
    else:
        yield from _steady_stretches(users[:cut], first)
        yield from _steady_stretches(users[cut:], first + cut)


def _round_split(users: Mapping[str, float]) -> str | None:
    """The roundest percentages that fit these users."""
    seen = {variant: n for variant, n in users.items() if n}
    counts = np.array([*seen.values()])
    for step in (10, 5, 1, 0.1, 0.001):
        weights = np.maximum(np.round(100 * counts / counts.sum() / step), 1) * step
        if evidence.split_log_evidence(counts, weights / weights.sum()) < 1:
            break
    pairs = (f"{variant}={weight:.6g}" for variant, weight in zip(seen, weights, strict=True))
    return ",".join(pairs) if len(seen) > 1 else None
