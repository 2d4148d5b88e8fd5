"""Experiments in sampled events: an analytics tool's, or a table of users and variants."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stream_bayes.cli.init.fields import Field, Sample, condition, first
from stream_bayes.cli.init.goals import EVENT_NAME, GUESS, event_goals, row_goals, yes_or_no
from stream_bayes.cli.init.toml import Section, Setting, is_writable, key
from stream_bayes.errors import some_of

_VARIANT_NAMES = (
    r"varia(nt|tion)(id|key)",
    r"varia(nt|tion)(name)?",
    r"arm|(test|ab)?group|bucket|version|treatment",
)
_UNIT_NAMES = (
    r"distinctid",
    r"userid",
    r"(customer|member|player|visitor|u)id|user|unit",
    r"deviceid",
    r"accountid",
)
VARIANT_NAME, UNIT_NAME = "|".join(_VARIANT_NAMES), "|".join([*_UNIT_NAMES, "anonymousid"])
_EXPERIMENT_NAMES = (r"experiment(id|key)", r"experiment(name)?")
_VIEWED = re.compile(r"(?i)experiment.?viewed|viewed.?experiment")
_CONTROLS = ("control", "baseline", "original", "default", "a", "old", "off", "false", "0")
_MOST_VARIANTS = 10
_SUGGESTIONS = (
    Setting("prior", "5%:100", "A belief to start from: about 5%, worth 100 users.", is_on=False),
    Setting("split", "control=90,test=10", "The planned weights, if uneven.", is_on=False),
)

_FLAG, _RESPONSE = "properties.$feature_flag", "properties.$feature_flag_response"
_RULE_VARIANT = "properties.$feature_flag_variant_key"
_FLAG_VERSION = "properties.$feature_flag_config_version"
_POSTHOG_VISITOR = "properties.$anon_distinct_id"
_FLAG_CALLED, _RULE_EXPOSURE = "$feature_flag_called", "$experiment_exposure"


class _Exposures(NamedTuple):
    """How the events spell an exposure."""

    variant: str
    experiment: str | None
    conditions: list[str]
    why: str = "A user counts from their first such event."


def tracked_experiments(sample: Sample) -> list[Section]:
    """Those of Segment, RudderStack, GrowthBook and PostHog, where an exposure is an event."""
    if not (event := _named(sample, EVENT_NAME)):
        return []
    if _FLAG in sample.fields:
        names, found = [_FLAG_CALLED, _RULE_EXPOSURE], list(_posthog(sample))
        people = _people(sample, _POSTHOG_VISITOR)
    else:
        names, found = [name for name in event.values if _VIEWED.fullmatch(name)], []
        viewed = sample.where(event.name, names)
        if when := condition(event.name, "=", names) if names else None:
            found = [("segment", one) for one in _spelled(viewed, [when])]
        people = _people(sample, "anonymousId")
    goals = [
        *event_goals(sample, event.name, names),
        Setting("within", "7d", "How soon after the exposure they must happen.", is_on=False),
    ]
    return [s for name, one in found for s in _section(name, sample, one, people, goals)]


def table_experiment(sample: Sample) -> list[Section]:
    """An experiment, if fields are named for a user and a variant and there is a goal."""
    event = _named(sample, EVENT_NAME)
    outcome = yes_or_no(sample, other_than=VARIANT_NAME, named=event is not None)
    goals = [*(event_goals(sample, event.name, ()) if event and not outcome else ())]
    goals = goals or [*row_goals(sample, outcome)]
    people = _people(sample, None)
    return [s for one in _spelled(sample, []) for s in _section("main", sample, one, people, goals)]


def _named(sample: Sample, *patterns: str) -> Field | None:
    """An SDK's `context` describes the device, so its `version` and `device.id` are passed over."""
    fields = sample.usable("name", "number", "category", "yes or no", "text")
    return first((field for field in fields if not field.name.startswith("context.")), *patterns)


def _spelled(exposures: Sample, conditions: list[str]) -> Iterator[_Exposures]:
    variant, experiment = _named(exposures, *_VARIANT_NAMES), _named(exposures, *_EXPERIMENT_NAMES)
    if variant and (experiment or 2 <= len(variant.values) <= _MOST_VARIANTS):
        if not (conditions or variant.is_usual):
            conditions = [f"not(missing({condition(variant.name)}))"]
        yield _Exposures(variant.name, experiment.name if experiment else None, conditions)


def _posthog(sample: Sample) -> Iterator[tuple[str, _Exposures]]:
    """A flag's rule names its variant apart from its value, which two variants may share."""
    exposure = [f"event={_FLAG_CALLED}|{_RULE_EXPOSURE}"]
    if _RULE_VARIANT in sample.fields:
        exposure.append(f"missing({_RULE_VARIANT})")
    if _FLAG_VERSION in sample.fields:
        exposure.append(f"not({_FLAG_VERSION}=2)")
    # A flag answers false or null for a user outside its experiment, and true if it has none.
    named = [*exposure, f"{_RESPONSE}!=false|true", f"not(matches({_RESPONSE}, ^holdout-))"]
    if any(sample.meeting(named)):
        why = "An answer of false, true or null is no variant, and a holdout is in no experiment."
        yield "posthog", _Exposures(_RESPONSE, _FLAG, named, why)
    elif _RULE_VARIANT not in sample.fields:
        yield "posthog", _Exposures(_RESPONSE, _FLAG, [*exposure, f"{_RESPONSE}=false|true"])
    if _RULE_VARIANT in sample.fields:
        by_rule = [f"event={_RULE_EXPOSURE}", f"not(missing({_RULE_VARIANT}))"]
        yield "posthog_rules", _Exposures(_RULE_VARIANT, _FLAG, by_rule)


def _people(sample: Sample, trackers_own: str | None) -> list[Setting]:
    """`trackers_own` is the field in which the analytics tool names a visitor."""
    why = "What visitors do before they sign in counts for them afterwards."
    if trackers_own == "anonymousId" and trackers_own in sample.fields:
        return [Setting("unit", "userId"), Setting("anonymous", "anonymousId", why)]
    unit, seen = _named(sample, *_UNIT_NAMES), _named(sample, r"\$anondistinctid", "anonymousid")
    if unit and (anonymous := seen.name if seen else trackers_own):
        # Only a login has PostHog's field, so a sample may well miss it.
        is_on = bool(seen) or anonymous == _POSTHOG_VISITOR
        return [Setting("unit", unit.name), Setting("anonymous", anonymous, why, is_on)]
    unit = unit or seen or _named(sample, "id")
    return [Setting("unit", unit.name)] if unit and unit.is_usual else []


def _section(
    name: str, sample: Sample, exposures: _Exposures, people: list[Setting], goals: list[Setting]
) -> Iterator[Section]:
    if not (people and goals and (variants := _variants(sample, exposures))):
        return
    settings = [*people]
    if exposures.conditions:
        settings.append(Setting("exposure", exposures.conditions, exposures.why))
    if exposures.experiment:
        why = f"Each is judged apart, new ones too. Seen: {some_of(sorted(variants))}."
        settings.append(Setting("experiment", exposures.experiment, why))
    settings += [Setting("variant", exposures.variant), *_controls(variants), *goals, *_SUGGESTIONS]
    yield Section(f"experiments.{name}", "A/B tests, in which each user counts once.", settings)


def _variants(sample: Sample, exposures: _Exposures) -> dict[str, dict[str, str]]:
    """By experiment, each variant and what it is called. An unnamed experiment is under ""."""
    called = _named(sample, r"varia(nt|tion)name")
    experiments = sample.text(exposures.experiment) if exposures.experiment else None
    names = sample.text(called.name if called else exposures.variant)
    is_exposure = sample.meeting(exposures.conditions)
    variants: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for row, variant in enumerate(sample.text(exposures.variant)):
        experiment = experiments[row] if experiments else ""
        if (
            is_exposure[row]
            and variant
            and experiment is not None
            and is_writable(experiment + variant)
        ):
            variants[experiment].setdefault(variant, names[row] or variant)
    return variants


def _controls(variants: Mapping[str, dict[str, str]]) -> Iterator[Setting]:
    """One for all, which new experiments get too, and a plan for each that has another."""
    own = {experiment: _control_of(seen) for experiment, seen in sorted(variants.items())}
    usual = Counter(one for name, one in own.items() if one.lower() in _CONTROLS or not name)
    shared = (
        "control" if "control" in usual else max(usual, key=usual.__getitem__, default="control")
    )

    def comment(control: str, names: list[str]) -> str:
        seen = sorted({variant for name in names for variant in variants[name]})
        return f" {GUESS}" * (control != "control") + f" Seen: {some_of(seen)}." * bool(seen)

    sharing = [name for name in own if own[name] == shared]
    why = f"The variant that the others are judged by.{comment(shared, sharing)}"
    yield Setting("control", shared, why)
    for name in [name for name in own if name not in sharing]:
        why = f"This experiment has another.{comment(own[name], [name])}"
        yield Setting(f"plans.{key(name)}.control", own[name], why)


def _control_of(variants: dict[str, str]) -> str:
    def rank(variant: str) -> tuple[int, str]:
        spellings = (variant.lower(), variants[variant].lower())
        fits = (place for place, name in enumerate(_CONTROLS) if name in spellings)
        return 0 if "control" in " ".join(spellings) else next(fits, len(_CONTROLS)), variant

    return min(variants, key=rank)
