"""Drafting experiments and their goals: an analytics tool's, or a table of users and variants."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from stream_bayes.cli.init.sample import (
    EVENT_NAME,
    GUESS,
    UNIT_NAMES,
    VARIANT_NAMES,
    Field,
    Sample,
    Section,
    Setting,
    condition,
    first,
    is_writable,
    key,
    likeliest,
    yes_or_no,
)
from stream_bayes.errors import some_of

_EXPERIMENT_NAMES = (r"experiment(id|key)", r"experiment(name)?")
_VIEWED = re.compile(r"(?i)experiment.?viewed|viewed.?experiment")
_CONTROLS = ("control", "baseline", "original", "default", "a", "old", "off", "false", "0")
_MOST_VARIANTS, _MOST_GOALS = 10, 6
_AMOUNT_NAMES = (r"\$?revenue", r"(order)?total", r".*(revenue|amount|spend)", r"value|price")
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
        names = [_FLAG_CALLED, _RULE_EXPOSURE]
        found = dict(_posthog(sample))
        people = _people(sample, _POSTHOG_VISITOR)
    else:
        names = [name for name in event.values if _VIEWED.fullmatch(name)]
        when = condition(event.name, "=", names) if names else None
        viewed = _spelled(sample.where(event.name, names), [when]) if when else None
        found = {"segment": viewed} if viewed else {}
        people = _people(sample, "anonymousId")
    goals = [
        *_event_goals(sample, event.name, names),
        Setting("within", "7d", "How soon after the exposure they must happen.", is_on=False),
    ]
    return list(_sections(sample, found, people, goals))


def table_experiment(sample: Sample) -> list[Section]:
    """An experiment, if fields are named for a user and a variant and there is a goal."""
    if not (exposures := _spelled(sample, [])):
        return []
    event = _named(sample, EVENT_NAME)
    outcome = yes_or_no(sample, named=event is not None)
    goals = list(_event_goals(sample, event.name, ())) if event and not outcome else []
    goals = goals or list(_row_goals(sample, outcome))
    return list(_sections(sample, {"main": exposures}, _people(sample, None), goals))


def _named(sample: Sample, *patterns: str) -> Field | None:
    """An SDK's `context` describes the device, so its `version` and `device.id` are passed over."""
    fields = sample.usable("name", "number", "category", "yes or no", "text")
    return first((field for field in fields if not field.name.startswith("context.")), *patterns)


def _spelled(exposures: Sample, conditions: list[str]) -> _Exposures | None:
    variant, experiment = _named(exposures, *VARIANT_NAMES), _named(exposures, *_EXPERIMENT_NAMES)
    if not (variant and (experiment or 2 <= len(variant.values) <= _MOST_VARIANTS)):
        return None
    if not (conditions or variant.is_usual):
        conditions = [f"not(missing({condition(variant.name)}))"]
    return _Exposures(variant.name, experiment.name if experiment else None, conditions)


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
    unit, seen = _named(sample, *UNIT_NAMES), _named(sample, r"\$anondistinctid", "anonymousid")
    if unit and (anonymous := seen.name if seen else trackers_own):
        # Only a login has PostHog's field, so a sample may well miss it.
        is_on = bool(seen) or anonymous == _POSTHOG_VISITOR
        return [Setting("unit", unit.name), Setting("anonymous", anonymous, why, is_on)]
    unit = unit or seen or _named(sample, "id")
    return [Setting("unit", unit.name)] if unit and unit.is_usual else []


def _sections(
    sample: Sample, found: Mapping[str, _Exposures], people: list[Setting], goals: list[Setting]
) -> Iterator[Section]:
    for name, exposures in found.items():
        if not (people and goals and (variants := _variants(sample, exposures))):
            continue
        settings = [*people]
        if exposures.conditions:
            settings.append(Setting("exposure", exposures.conditions, exposures.why))
        if exposures.experiment:
            why = f"Each is judged apart, new ones too. Seen: {some_of(sorted(variants))}."
            settings.append(Setting("experiment", exposures.experiment, why))
        settings.append(Setting("variant", exposures.variant))
        settings += [*_controls(variants), *goals, *_SUGGESTIONS]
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
        if not (is_exposure[row] and variant) or experiment is None:
            continue
        if is_writable(experiment + variant):
            variants[experiment].setdefault(variant, names[row] or variant)
    return variants


def _controls(variants: Mapping[str, dict[str, str]]) -> Iterator[Setting]:
    """One for all, which new experiments get too, and a plan for each that has another."""
    own = {experiment: _control_of(seen) for experiment, seen in sorted(variants.items())}
    usual = Counter(one for name, one in own.items() if one.lower() in _CONTROLS or not name)
    shared = "control" if "control" in usual or not usual else usual.most_common(1)[0][0]

    def comment(control: str, names: list[str]) -> str:
        seen = sorted({variant for name in names for variant in variants[name]})
        guess = "" if control == "control" else f" {GUESS}"
        return f"{guess} Seen: {some_of(seen)}." if seen else guess

    sharing = [name for name in own if own[name] == shared]
    why = f"The variant that the others are judged by.{comment(shared, sharing)}"
    yield Setting("control", shared, why)
    for name in [name for name in own if name not in sharing]:
        why = f"This experiment has another.{comment(own[name], [name])}"
        yield Setting(f"plans.{key(name)}.control", own[name], why)


def _control_of(variants: dict[str, str]) -> str:
    def rank(variant: str) -> tuple[int, str]:
        spellings = (variant.lower(), variants[variant].lower())
        if "control" in " ".join(spellings):
            return 0, variant
        fits = (place for place, name in enumerate(_CONTROLS) if name in spellings)
        return next(fits, len(_CONTROLS)), variant

    return min(variants, key=rank)


def _row_goals(sample: Sample, outcome: str | None) -> Iterator[Setting]:
    """For a table with a row per user."""
    if outcome:
        yield Setting(
            f"goals.{_goal_name(outcome)}", outcome, f"What counts as a conversion. {GUESS}"
        )
    if amount := first(sample.usable("number"), *_AMOUNT_NAMES[:-1]):
        yield Setting("goals.revenue", {"sum": amount.name}, f"The mean per user. {GUESS}")


def _event_goals(sample: Sample, event: str, exposures: Collection[str]) -> Iterator[Setting]:
    counts = Counter(name for name in sample.text(event) if name and name not in exposures)
    goals: dict[str, tuple[str, str]] = {}
    for name in likeliest(counts)[:_MOST_GOALS] or ["Order Completed"]:
        if when := condition(event, "=", [name]):
            goals.setdefault(_goal_name(name), (name, when))
    for place, (goal, (name, when)) in enumerate(goals.items()):
        comment = {0: f"What counts as a conversion. {GUESS}", 1: "Other events that were seen:"}
        yield Setting(f"goals.{goal}", when, comment.get(place, ""), is_on=place == 0)
        if place == 0 and (amount := _amount(sample.where(event, [name]))):
            why = f"The mean per user. Add `cap = N` if a few spend far more. {GUESS}"
            yield Setting("goals.revenue", {"when": when, "sum": amount.name}, why)


def _goal_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", text.lower())[:40].strip("_")
    return "main" if name in ("", "revenue") else name


def _amount(orders: Sample) -> Field | None:
    """An order without the field adds nothing, so one that all of them have comes first."""
    amounts = [field for field in orders.usable("number") if first([field], *_AMOUNT_NAMES)]
    most = max((field.share for field in amounts), default=0)
    return first((field for field in amounts if field.share == most), *_AMOUNT_NAMES)
