"""An experiment's stored counts, laid out by experiment, goal, segment and variant."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.figures import Split
from stream_bayes.models.experiment.maturity import Maturity
from stream_bayes.models.experiment.plan import Weights
from stream_bayes.models.experiment.splits import check_split, split_warnings, strays_among
from stream_bayes.models.experiment.users import ARMS, DAYS, EXCLUDED, VARIANTS
from stream_bayes.models.experiment.verdicts import ArmComparison
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import Counts, ReportOptions
from stream_bayes.report import Group

Segment = tuple[str | None, ...]
Arm = tuple[str | None, ...]
"""Experiment, goal, variant and, for one segment, its values."""


class Arms:
    def __init__(
        self,
        counts: Counts,
        options: ReportOptions,
        *,
        control: str,
        splits: Mapping[str | None, Weights],
        by: Sequence[str],
        windows: Mapping[str, int | None],
    ) -> None:
        """Where the events name no experiment, it has the model's name."""
        self._counts, self._name = counts, options.name
        self._control, self._splits, self._by = control, splits, by
        self._any_goal = next(iter(windows))
        self.maturity = Maturity(counts, options, windows)
        self.seen: dict[str, set[str]] = defaultdict(set)
        for key in counts.totals(VARIANTS)["key"]:
            experiment, variant = split_key(key)
            self.seen[experiment or options.name].add(str(variant))
        self._segments: dict[str, set[Segment]] = defaultdict(set)
        self._users: Counter[Arm] = Counter()
        self._conversions: Counter[Arm] = Counter()
        self.keys: dict[Arm, list[str]] = defaultdict(list)
        """The stored keys that add up to each arm."""
        for key, users, conversions in counts.totals(ARMS).rows():
            goal, experiment, variant, *segment = split_key(key)
            self._segments[experiment or options.name].add(tuple(segment))
            whole = (experiment or options.name, goal, variant)
            for arm in {whole, (*whole, *segment)}:
                self._users[arm] += users
                self._conversions[arm] += conversions
                self.keys[arm].append(key)

    def planned(self, experiment: str) -> Weights | None:
        return self._splits.get(experiment, self._splits.get(None))

    def variants(self, experiment: str) -> list[str]:
        """Those seen or planned, with the control first."""
        names = self.seen[experiment].union(self.planned(experiment) or ())
        return sorted(names, key=lambda name: (name != self._control, name))

    @cached_property
    def splits(self) -> list[Split]:
        excluded = {
            split_key(key)[0] or self._name: users
            for key, users, _ in self._counts.totals(EXCLUDED).rows()
        }
        by_day: dict[str, dict[int, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        for key, count, _ in self._counts.totals(DAYS).rows():
            experiment, variant, day = split_key(key)
            by_day[experiment or self._name][int(str(day))][str(variant)] = count
        splits = []
        for name in sorted(self.seen):
            users = {one: self._users[name, self._any_goal, one] for one in self.variants(name)}
            planned = self.planned(name)
            strays = strays_among(users, self._control, planned)
            left_out = excluded.get(name, 0)
            splits.append(
                check_split(
                    name, users, by_day[name], excluded=left_out, strays=strays, planned=planned
                )
            )
        return splits

    def arm_comparisons(self, goal: str, *, segmented: bool) -> Iterator[ArmComparison]:
        for split in self.splits:
            name = split.experiment
            compared = [variant for variant in self.variants(name) if variant not in split.strays]
            variants = [*compared, *split.strays]
            wait = self.maturity.wait(name, goal, compared)
            cutoff = self.maturity.cutoff(goal, wait)
            segments = self._segments[name] if segmented else {()}
            for segment in sorted(segments, key=lambda values: [value or "" for value in values]):
                values: Group = dict(zip(self._by, segment, strict=False))
                arms = [(name, goal, variant, *segment) for variant in variants]
                everyone = [(self._conversions[arm], self._users[arm]) for arm in arms]
                yield ArmComparison(
                    groups=[
                        {"experiment": name, "goal": goal, "variant": variant, **values}
                        for variant in variants
                    ],
                    counts=everyone,
                    mature=[self._mature(arm, cutoff) for arm in arms] if wait else everyone,
                    compared=len(compared),
                    has_control=variants[0] == self._control,
                    comparisons=(len(compared) - 1) * len(segments),
                    blocked=split.split_mismatch,
                    wait=wait,
                )

    def warnings(self) -> Iterator[str]:
        for split in self.splits:
            name, seen = split.experiment, sorted(self.seen[split.experiment])
            if self._control not in seen:
                control = f'the control, "{self._control}"'
                yield f'"{name}" has no user of {control}. Seen: {some_of(seen)}.'
            yield from split_warnings(split, self.planned(name))
        if self.seen and (unknown := sorted(filter(None, self._splits.keys() - self.seen.keys()))):
            yield f"The split names {some_of(unknown)}, but no such experiment has been seen."

    def _mature(self, arm: Arm, cutoff: int | None) -> tuple[int, int]:
        if cutoff is None:
            return 0, 0
        recent = self.maturity.exposed_after(cutoff)
        waiting = [recent[key] for key in self.keys.get(arm, ()) if key in recent]
        return (
            self._conversions[arm] - sum(conversions for conversions, _ in waiting),
            self._users[arm] - sum(users for _, users in waiting),
        )
