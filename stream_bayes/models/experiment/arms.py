"""An experiment's stored counts, laid out by experiment, goal, segment and variant."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from stream_bayes.errors import some_of
from stream_bayes.models.experiment.facts import EARLIEST
from stream_bayes.models.experiment.figures import Split
from stream_bayes.models.experiment.maturity import Maturity
from stream_bayes.models.experiment.plan import Plan, parse_splits
from stream_bayes.models.experiment.rules import GoalRule, Weights
from stream_bayes.models.experiment.splits import check_split, split_warnings, strays_among
from stream_bayes.models.experiment.tables import ARMS, DAYS, EXCLUDED, USERS, VARIANTS, table_in
from stream_bayes.models.experiment.verdicts import ArmComparison
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import Counts, ReportOptions
from stream_bayes.report import Group
from stream_bayes.settings import datetime_of

Segment = tuple[str | None, ...]
Arm = tuple[str | None, ...]
"""Experiment, goal, variant and, for one segment, its values."""


class Arms:
    def __init__(
        self,
        counts: Counts,
        options: ReportOptions,
        plans: Mapping[str | None, Plan],
        by: Sequence[str],
        goals: Iterable[str],
    ) -> None:
        self._counts, self._plans, self._by = counts, plans, by
        self._generation, served = options.generations.generation, options.generations.served
        self.goals: dict[str, GoalRule] = {
            name: served.goals[name] for name in goals if name in served.goals
        }
        """Those that the counts are of: a new goal waits for its recount."""
        self._timed = served.timed
        self.maturity = Maturity(counts, options, self.goals)
        self.seen: dict[str, set[str]] = defaultdict(set)
        for experiment, variant in map(split_key, counts.totals(self.table(VARIANTS))["key"]):
            self.seen[str(experiment)].add(str(variant))
        self._segments: dict[str, set[Segment]] = defaultdict(set)
        self._users: Counter[Arm] = Counter()
        self._conversions: Counter[Arm] = Counter()
        self.keys: dict[Arm, list[str]] = defaultdict(list)
        """The stored keys that add up to each arm."""
        for key, users, conversions in counts.totals(self.table(ARMS)).rows():
            experiment, goal, variant, _, *segment = split_key(key)
            self._segments[str(experiment)].add(tuple(segment))
            whole = (experiment, goal, variant)
            for arm in {whole, (*whole, *segment)}:
                self._users[arm] += users
                self._conversions[arm] += conversions
                self.keys[arm].append(key)

    def table(self, name: str) -> str:
        return table_in(self._generation, name)

    def plan(self, experiment: str) -> Plan:
        return self._plans.get(experiment, self._plans[None])

    def planned(self, experiment: str) -> Weights | None:
        splits = parse_splits(self.plan(experiment).split)
        return splits.get(experiment, splits.get(None))

    def variants(self, experiment: str) -> list[str]:
        """Those seen or planned, with the control first."""
        names = self.seen[experiment].union(self.planned(experiment) or ())
        control = self.plan(experiment).control_name
        return sorted(names, key=lambda name: (name != control, name))

    @cached_property
    def splits(self) -> list[Split]:
        excluded: dict[str | None, dict[str | None, int]] = defaultdict(dict)
        for key, count, _ in self._counts.totals(self.table(EXCLUDED)).rows():
            experiment, reason = split_key(key)
            excluded[experiment][reason] = count
        by_day: dict[str | None, dict[int, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )
        for key, count, _ in self._counts.totals(self.table(DAYS)).rows():
            experiment, variant, _, day = split_key(key)
            by_day[experiment][int(str(day))][str(variant)] += count
        by_variant: Counter[Arm] = Counter()
        for key, count, _ in self._counts.totals(self.table(USERS)).rows():
            by_variant[tuple(split_key(key)[:2])] += count
        splits = []
        for name in sorted(self.seen):
            users = {one: by_variant[name, one] for one in self.variants(name)}
            planned = self.planned(name)
            strays = strays_among(users, self.plan(name).control_name, planned)
            splits.append(
                check_split(
                    name,
                    users,
                    by_day[name],
                    excluded=excluded[name],
                    strays=strays,
                    planned=planned,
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
                    has_control=variants[0] == self.plan(name).control_name,
                    comparisons=(len(compared) - 1) * len(segments),
                    blocked=split.split_mismatch,
                    wait=wait,
                    since=self._since(goal),
                )

    def warnings(self) -> Iterator[str]:
        for split in self.splits:
            name, seen = split.experiment, sorted(self.seen[split.experiment])
            if (control := self.plan(name).control_name) is None:
                yield f'"{name}" has no control. Name one of {some_of(seen)} in its plan.'
            elif control not in seen:
                yield f'"{name}" has no user of the control, "{control}". Seen: {some_of(seen)}.'
            yield from split_warnings(split, self.planned(name))
        named = {"The split": parse_splits(self._plans[None].split), "A plan": self._plans}
        for what, names in named.items() if self.seen else ():
            if unknown := sorted(filter(None, names.keys() - self.seen.keys())):
                yield f"{what} names {some_of(unknown)}, but no such experiment has been seen."
        for name, goal in self.goals.items():
            if goal.since > EARLIEST:
                since = self._since(name)
                when = f"since {since:%F %T} UTC" if since else "since then"
                yield (
                    f'The goal "{name}" was added when the sources no longer held every event, so '
                    f"it counts only users exposed {when}."
                )

    def _since(self, goal: str) -> datetime | None:
        since = self.goals[goal].since
        return datetime_of(since) if self._timed and since > EARLIEST else None

    def _mature(self, arm: Arm, cutoff: int | None) -> tuple[int, int]:
        if cutoff is None:
            return 0, 0
        recent = self.maturity.exposed_after(cutoff)
        waiting = [recent[key] for key in self.keys.get(arm, ()) if key in recent]
        return (
            self._conversions[arm] - sum(conversions for conversions, _ in waiting),
            self._users[arm] - sum(users for _, users in waiting),
        )
