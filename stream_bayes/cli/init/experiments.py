"""Experiments in sampled events: Segment's, PostHog's, or a table of users and variants."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_bayes.cli.init.fields import Sample, condition
from stream_bayes.cli.init.toml import Section, Setting, is_writable
from stream_bayes.errors import some_of

VARIANT_NAME = r"variant(name|id)?|variation(name|id)?|arm|(test|ab)?group|bucket|version|treatment"
UNIT_NAME = r"(user|visitor|customer|account|member|player|device|distinct|anonymous|u)id|user|unit"

_ON_OFF = ("false", "true")
_CONTROLS = ("control", "baseline", "original", "default", "a", "old", "off", "false", "0")
_GOALS = (
    "order completed",
    "purchase",
    "order|paid|payment|subscri|convers",
    "checkout|sign.?(ed.)?up",
)
_MOST_GOALS, _MOST_MODELS = 6, 10


class Tracker(NamedTuple):
    """How an analytics tool spells its events."""

    name: str
    units: tuple[str, ...]
    exposure: str
    experiment: str
    variant: str
    variant_name: str | None = None


SEGMENT = Tracker(
    "Segment",
    ("userId", "anonymousId"),
    "Experiment Viewed",
    "properties.experiment_id",
    "properties.variation_id",
    "properties.variation_name",
)
POSTHOG = Tracker(
    "PostHog",
    ("distinct_id", "properties.distinct_id"),
    "$feature_flag_called",
    "properties.$feature_flag",
    "properties.$feature_flag_response",
)


def tracked_experiments(sample: Sample) -> list[Section]:
    """The experiments in Segment's or PostHog's events, if these are such and have any."""
    for tracker in (SEGMENT, POSTHOG):
        needed = ("event", tracker.experiment, tracker.variant)
        units = [unit for unit in tracker.units if unit in sample.fields]
        if units and all(name in sample.fields for name in needed):
            return list(_tracked(sample, tracker, units))
    return []


def table_experiment(sample: Sample, outcome: str | None) -> list[Section]:
    """An experiment, if fields are named for a user and a variant and there is a goal."""
    fields = list(sample.usable("name", "number", "category", "yes or no"))
    units = (field for field in fields if field.is_called(UNIT_NAME) and field.is_usual)
    variants = (f for f in fields if f.is_called(VARIANT_NAME) and 2 <= len(f.values) <= 10)
    unit, variant = next(units, None), next(variants, None)
    if unit is None or variant is None or not (outcome or "event" in sample.fields):
        return []
    names = [name for name in variant.values if is_writable(name)]
    if not names:
        return []
    goals = [Setting("goals.main", outcome, _GOAL)] if outcome else _goals(sample, None)
    settings = [
        Setting("unit", unit.name),
        Setting("variant", variant.name),
        _control_setting(_control_of({name: name for name in names}), names),
        *goals,
        *_CHOICES,
    ]
    return [Section("experiments.main", "An A/B test, in which each user counts once.", settings)]


_GOAL = "What counts as a conversion. This is a guess: check it."
_CHOICES = (
    Setting("prior", "5%:100", "A belief to start from: about 5%, worth 100 users.", is_on=False),
    Setting("split", "control=90,test=10", "The planned weights, if uneven.", is_on=False),
)


def _tracked(sample: Sample, tracker: Tracker, units: list[str]) -> Iterator[Section]:
    variants = _variants(sample, tracker)
    exposure = [f"event={tracker.exposure}"]
    why = "A user counts from their first such event."
    if tracker is POSTHOG:
        # A flag answers false or null for a user outside its experiment, and true if it has none.
        named = {
            flag: {variant: variant for variant in seen if variant.lower() not in _ON_OFF}
            for flag, seen in variants.items()
        }
        if any(named.values()):
            variants = {flag: seen for flag, seen in named.items() if seen}
            exposure.append(f"{tracker.variant}!=false|true")
            why += " An answer of false, true or null is no variant."
        else:
            exposure.append(f"{tracker.variant}=false|true")
    by_control = defaultdict(list)
    for experiment, seen in variants.items():
        by_control[_control_of(seen)].append(experiment)
    for number, (control, experiments) in enumerate([*by_control.items()][:_MOST_MODELS], 1):
        # A model has one control, so experiments that differ in theirs get a model each.
        own = condition(tracker.experiment, "=", experiments) if len(by_control) > 1 else None
        settings = [
            _unit_setting(sample, tracker, units),
            Setting("exposure", [*exposure, own] if own else exposure, why),
            Setting("experiment", tracker.experiment, f"Seen: {some_of(experiments)}."),
            Setting("variant", tracker.variant),
            _control_setting(control, {v for name in experiments for v in variants[name]}),
            *_goals(sample, tracker.exposure),
            Setting("within", "7d", "How soon after the exposure it must happen.", is_on=False),
            *_CHOICES,
        ]
        name = f"{tracker.name.lower()}{f'_{number}' * (len(by_control) > 1)}"
        yield Section(f"experiments.{name}", f"These are {tracker.name}'s events.", settings)


def _variants(sample: Sample, tracker: Tracker) -> dict[str, dict[str, str]]:
    """By experiment, each variant and what it is called."""
    names = ("event", tracker.experiment, tracker.variant, tracker.variant_name or tracker.variant)
    variants: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for event, experiment, variant, called in zip(*map(sample.text, names), strict=True):
        if event == tracker.exposure and experiment and variant and is_writable(variant):
            variants[experiment].setdefault(variant, called or variant)
    return variants


def _control_of(variants: dict[str, str]) -> str:
    def rank(variant: str) -> tuple[int, str]:
        spellings = (variant.lower(), variants[variant].lower())
        fits = (place for place, name in enumerate(_CONTROLS) if name in spellings)
        return 0 if "control" in " ".join(spellings) else next(fits, len(_CONTROLS)), variant

    return min(variants, key=rank)


def _control_setting(control: str, seen: Iterable[str]) -> Setting:
    doubt = "" if control.lower() == "control" else "This is a guess: check it. "
    comment = f"The variant that the others are judged by. {doubt}Seen: {some_of(sorted(seen))}."
    return Setting("control", control, comment)


def _unit_setting(sample: Sample, tracker: Tracker, units: list[str]) -> Setting:
    """The id that joins the most users' exposures to their other events."""
    events = sample.text("event")

    def reach(unit: str) -> tuple[bool, int]:
        ids = sample.text(unit)
        exposed = [one for one, event in zip(ids, events, strict=True) if event == tracker.exposure]
        later = {one for one, event in zip(ids, events, strict=True) if event != tracker.exposure}
        return exposed.count(None) <= 0.05 * len(exposed), len(later.intersection(exposed) - {None})

    unit = units[0] if reach(units[0])[0] else max(units, key=reach)
    others = [other for other in units if other != unit]
    comment = f"Events without it are rejected. The other choice is {others[0]}." if others else ""
    return Setting("unit", unit, comment)


def _goals(sample: Sample, exposure: str | None) -> list[Setting]:
    counts = Counter(name for name in sample.text("event") if name and name != exposure)

    def rank(name: str) -> tuple[int, bool, int]:
        fits = (place for place, goal in enumerate(_GOALS) if re.search(goal, name.lower()))
        return next(fits, len(_GOALS)), name.startswith("$"), -counts[name]

    goals: dict[str, str] = {}
    for name in sorted(counts, key=rank)[:_MOST_GOALS]:
        key = re.sub(r"[^a-z0-9]+", "_", name.lower())[:40].strip("_") or "main"
        if when := condition("event", "=", [name]):
            goals.setdefault(key, when)
    comments = iter([_GOAL, "Other events that were seen:"])
    return [
        Setting(f"goals.{key}", when, next(comments, ""), is_on=place == 0)
        for place, (key, when) in enumerate((goals or {"main": "event=Order Completed"}).items())
    ]
