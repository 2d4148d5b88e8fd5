"""An experiment's stored counts, laid out by experiment, goal, segment and variant."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.figures import Split
from stream_bayes.models.experiment.plan import Weights
from stream_bayes.models.experiment.users import ARMS, EXCLUDED, VARIANTS
from stream_bayes.models.experiment.verdicts import Contest, check_split
from stream_bayes.models.keys import split_key
from stream_bayes.models.model import Counts
from stream_bayes.report import Group

Segment = tuple[str | None, ...]


class Arms:
    def __init__(
        self,
        counts: Counts,
        *,
        name: str,
        control: str,
        splits: Mapping[str | None, Weights],
        by: Sequence[str],
    ) -> None:
        """`name` is the experiment's, where the events give none."""
        self._control, self._splits, self._by = control, splits, by
        self.seen: dict[str, set[str]] = defaultdict(set)
        for key in counts.totals(VARIANTS)["key"]:
            experiment, variant = split_key(key)
            self.seen[experiment or name].add(str(variant))
        self._excluded = {
            split_key(key)[0] or name: users for key, users, _ in counts.totals(EXCLUDED).rows()
        }
        self._segments: dict[str, set[Segment]] = defaultdict(set)
        self._users: Counter[tuple[str | None, ...]] = Counter()
        self._conversions: Counter[tuple[str | None, ...]] = Counter()
        self.keys: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
        """The stored keys that add up to (experiment, goal, variant, segment…)."""
        for key, users, conversions in counts.totals(ARMS).rows():
            goal, experiment, variant, *segment = split_key(key)
            self._segments[experiment or name].add(tuple(segment))
            whole = (experiment or name, goal, variant)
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

    def splits(self, any_goal: str) -> list[Split]:
        return [
            check_split(
                name,
                {variant: self._users[name, any_goal, variant] for variant in self.variants(name)},
                self._excluded.get(name, 0),
                self.planned(name),
            )
            for name in sorted(self.seen)
        ]

    def contests(self, goal: str, splits: Sequence[Split], *, segmented: bool) -> Iterator[Contest]:
        for split in splits:
            name, variants = split.experiment, self.variants(split.experiment)
            segments = self._segments[name] if segmented else {()}
            for segment in sorted(segments, key=lambda values: [value or "" for value in values]):
                values: Group = dict(zip(self._by, segment, strict=False))
                arms = [(name, goal, variant, *segment) for variant in variants]
                yield Contest(
                    groups=[
                        {"experiment": name, "goal": goal, "variant": variant, **values}
                        for variant in variants
                    ],
                    counts=[(self._conversions[arm], self._users[arm]) for arm in arms],
                    has_control=variants[0] == self._control,
                    comparisons=(len(variants) - 1) * len(segments),
                    blocked=split.split_mismatch,
                )

    def warnings(self, splits: Sequence[Split]) -> Iterator[str]:
        for split in splits:
            name, seen = split.experiment, sorted(self.seen[split.experiment])
            planned = self.planned(name)
            if self._control not in seen:
                control = f'the control, "{self._control}"'
                yield f'"{name}" has no user of {control}. Seen: {some_of(seen)}.'
            strays = [variant for variant in seen if planned and variant not in planned]
            if strays:
                yield f'"{name}" has {some_of(strays)}, which its split does not declare.'
            if split.split_mismatch:
                advice = (
                    "Check the names in the split."
                    if strays
                    else "Look for a fault in assignment or logging."
                    if planned
                    else "If it is uneven on purpose, declare it: --split A=90,B=10, "
                    'or split = "A=90,B=10".'
                )
                plan = "as declared" if planned else "evenly"
                yield f'The users of "{name}" are not split {plan}, so it has no verdicts. {advice}'
        if self.seen and (unknown := sorted(filter(None, self._splits.keys() - self.seen.keys()))):
            yield f"The split names {some_of(unknown)}, but no such experiment has been seen."
