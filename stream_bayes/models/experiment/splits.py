"""Whether users were dealt out as planned: the checks of the split, ramps and crossovers."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import bdtrc

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.figures import Check, PhaseSplit, Shares, Split, segment_name
from stream_bayes.models.experiment.rules import Weights
from stream_bayes.models.experiment.tables import SAW_TWO
from stream_bayes.settings import datetime_of
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import DOUBT

_STRAY_SHARE = _EXCLUDED_SHARE = _SEGMENT_SHARE = 0.01
_SAW_TWO_SHARE = 0.1
_FEWEST_CROSSOVERS, _BY_LUCK = 5, 0.05
_MEND = "Look for a fault in assignment or logging."
_FIRST_DAY = date(1970, 1, 1)

Segment = tuple[str | None, ...]


@dataclass
class PhaseUsers:
    """One phase's plan, and its users by variant."""

    start: int | None
    planned: Weights | None
    by_segment: dict[Segment, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_day: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    cluster_sizes: list[int] = field(default_factory=list)

    def add_clusters(self, rows: Sequence[tuple[Any, ...]], *, timed: bool) -> None:
        """Each cluster as one user, on the day and in the segment where it was first seen."""
        sizes = Counter[tuple[str, str]]()
        in_order = sorted(rows, key=lambda row: (int(row[1]), str(row[3:-2])))
        for cluster, day, variant, *segment, people, _ in in_order:
            new = int((cluster, variant) not in sizes) if cluster else people
            self.by_segment[*segment][variant] += new
            if timed:
                self.by_day[int(day)][variant] += new
            if cluster:
                sizes[cluster, variant] += people
            else:
                self.cluster_sizes += [1] * people
        self.cluster_sizes += sizes.values()

    @cached_property
    def crowding(self) -> float:
        """The size of the average person's cluster: how many may count as one, at worst."""
        sizes = self.cluster_sizes or [1]
        return sum(size**2 for size in sizes) / sum(sizes)

    @cached_property
    def users(self) -> Counter[str]:
        return sum(self.by_segment.values(), Counter())

    def days(self, variants: Sequence[str]) -> tuple[list[date], Floats]:
        """The days with users of these variants, and their numbers as day × variant."""
        days = [day for day in sorted(self.by_day) if any(map(self.by_day[day].get, variants))]
        users = np.array([[self.by_day[day][one] for one in variants] for day in days], float)
        return [_FIRST_DAY + timedelta(day) for day in days], users.reshape(-1, len(variants))


def split_of(
    experiment: str,
    phases: Sequence[PhaseUsers],
    variants: Sequence[str],
    control: str | None,
    by: Sequence[str],
    excluded: Counter[str],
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
            # A small segment that only one arm logs is far from the plan.
            near, far = (_log_evidence(phase.by_segment[segment], weights, c) for c in (100, 2))
            found = float(np.logaddexp(near, far) - np.log(2 * len(segments)))
            by_segment[segment] = max(by_segment[segment], found)
    is_broken = any(check.split_mismatch for check in checks)
    broken = [
        one for one in sorted(by_segment, key=str) if by_segment[one] >= alarm and not is_broken
    ]
    planned = {name: share for name, share in expected.items() if share}
    return Split(
        experiment=experiment,
        users=sum(phases[0].cluster_sizes) or users.total(),
        excluded=excluded["crossover"],
        saw_two=excluded[SAW_TWO],
        left_out=excluded["exclude"],
        clusters=len(phases[0].cluster_sizes) or None,
        split_log_evidence=max(check.split_log_evidence for check in checks),
        split_mismatch=is_broken,
        ramp_log_evidence=max(check.ramp_log_evidence for check in checks),
        ramp_day=next((check.ramp_day for check in checks if check.ramp_day), None),
        segment_log_evidence=max(by_segment.values(), default=None),
        strays=strays,
        shares=_shares(users, planned, variants),
        phases=checks if phases[0].start is not None else [],
        broken_segments=[dict(zip(by, segment, strict=True)) for segment in broken],
        segment_shares=[_shares(_users_in(phases, one), planned, variants) for one in broken],
    )


def split_checks(split: Split, phases: Sequence[PhaseUsers]) -> list[Check]:
    return [_split(split, phases), _ramp(split, phases), _crossovers(split, phases[0].crowding)]


def _split(split: Split, phases: Sequence[PhaseUsers]) -> Check:
    dealt = "Clusters" if split.clusters else "Users"
    fault, otherwise = None, f"{dealt} are split as planned."
    if split.split_mismatch and not split.ramp_day:
        is_declared, advice = any(phase.planned for phase in phases), _MEND
        if lacking := undeclared(split, phases):
            advice = f"Check the names in the split, which lacks {some_of(lacking)}."
        elif not is_declared:
            advice += " If it is uneven on purpose, declare it: "
            advice += '--split A=90,B=10, or split = "A=90,B=10".'
        plan = "as declared" if is_declared else "evenly"
        if starts := [f"{one.start:%F %H:%M}" for one in split.phases if one.split_mismatch]:
            plan += f" in the phase from {starts[0]} UTC"
        fault = f"{dealt} are not split {plan} ({shares_in_words(split.shares)}). {advice}"
    elif split.ramp_day:
        otherwise = "The split can be judged once its phases are declared."
    elif split.broken_segments:
        segments = some_of([*map(segment_name, split.broken_segments)])
        found = f"{dealt} are not split as planned for {segments}"
        if len(split.segment_shares) == 1:
            found += f" ({shares_in_words(split.segment_shares[0])})"
        users = (_users_in(phases, (*one.values(),)).total() for one in split.broken_segments)
        if sum(users) > _SEGMENT_SHARE * (split.clusters or split.users):
            fault = f"{found}. {_MEND}"
        otherwise = f"{found}. That is under 1% of them, so only the verdicts there are blocked."
    elif split.split_log_evidence >= DOUBT:
        otherwise = f"{dealt} may not be split as planned ({shares_in_words(split.shares)})."
    return Check.of("split", None, fault or otherwise, bool(fault), split.split_log_evidence)


def _ramp(split: Split, phases: Sequence[PhaseUsers]) -> Check:
    has = "may have" if split.ramp_log_evidence >= DOUBT else "has not"
    summary = f"The split {has} changed from one day to the next."
    if split.ramp_day:
        compared = [variant for variant in split.shares if variant not in split.strays]
        summary = (
            f"The split changed on {split.ramp_day} (UTC), so the variants hold users from "
            "different times. If that was a ramp, declare it, with the true times if you know "
            f"them: {_ramp_settings(phases, compared)}"
        )
    return Check.of("ramp", None, summary, bool(split.ramp_day), split.ramp_log_evidence)


def _crossovers(split: Split, crowding: float) -> Check:
    everyone, fault = max(split.users + split.excluded, 1), None

    def is_over(users: int, share: float) -> bool:
        """And not just because there are few users yet."""
        users, among = round(users / crowding), round(everyone / crowding)
        return users >= _FEWEST_CROSSOVERS and bool(bdtrc(users - 1, among, share) < _BY_LUCK)

    found = f"{split.saw_two / everyone:.1%} of the users saw two variants"
    if split.excluded:
        found += f", and {split.excluded / everyone:.1%} are left out for it"
    if is_over(split.excluded, _EXCLUDED_SHARE) or is_over(split.saw_two, _SAW_TWO_SHARE):
        fault = (
            f"{found}. Keep each user in one variant. If users were drawn again, give the second "
            "run a plan of its own, with `of` and `start`."
        )
    return Check.of("crossovers", None, fault or f"{found}.", bool(fault))


def shares_in_words(shares: Shares) -> str:
    return ", ".join(f"{name} {share or 0:.1%}" for name, (_, share) in shares.items())


def _users_in(phases: Sequence[PhaseUsers], segment: Segment) -> Counter[str]:
    return sum((phase.by_segment.get(segment, Counter()) for phase in phases), Counter())


def undeclared(split: Split, phases: Sequence[PhaseUsers]) -> list[str]:
    planned = {variant for phase in phases for variant in phase.planned or ()}
    return [one for one in split.shares if planned and one not in (*planned, *split.strays)]


def _log_evidence(users: Counter[str], weights: Weights, c: float = 100) -> float:
    counts = np.array([users[variant] for variant in weights], np.float64)
    return evidence.split_log_evidence(counts, np.array([*weights.values()]), c)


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
