"""Drafting experiments and their goals: an analytics tool's, or a table of users and variants."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from stream_bayes.cli.init.sample import (
    EVENT_NAME,
    GUESS,
    UNIT_NAMES,
    VARIANT_NAMES,
    Field,
    Sample,
    Section,
    Setting,
    choices,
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
_SURE_CONTROLS = ("control", "ctl", "ctrl", "baseline")
_CONTROLS = (*_SURE_CONTROLS, "original", "default", "a", "old", "off", "false", "0")
_MOST_VARIANTS, _MOST_GOALS = 10, 6
_AMOUNT_NAMES = (r"\$?revenue", r"(order)?total", r".*(revenue|amount|spend)", r"value|price")
_ORDER_NAME = r"\$?(order|transaction|purchase|payment|invoice)(id|number|no)"
_CLUSTER_NAME = r"(account|company|org|organi[sz]ation|team|tenant|workspace|household|group)id"
_FEWEST_SHARING = 10
_CURRENCY_NAME = r".*currency(code)?|ccy"
_CONVERSION = f"What counts as a conversion. {GUESS}"
_SUGGESTIONS = (
    Setting("prior", "5%:100", "A belief to start from: about 5%, worth 100 users.", is_on=False),
    Setting("split", "control=90,test=10", "The planned weights, if uneven.", is_on=False),
)

_FLAG, _RESPONSE = "properties.$feature_flag", "properties.$feature_flag_response"
_RULE_VARIANT = "properties.$feature_flag_variant_key"
_FLAG_VERSION = "properties.$feature_flag_config_version"
_POSTHOG_VISITOR = ["properties.$anon_distinct_id", "properties.alias"]
_SEGMENT_VISITOR = ["previousId", "anonymousId"]
_FLAG_CALLED, _RULE_EXPOSURE = "$feature_flag_called", "$experiment_exposure"


class _Exposures(NamedTuple):
    """How the events spell an exposure."""

    variant: str
    experiment: str | None
    conditions: list[str]
    why: str = "A user counts from their first such event."


def tracked_experiments(sample: Sample, *, timed: bool) -> list[Section]:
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
        people = _people(sample, _SEGMENT_VISITOR)
    goals = list(_event_goals(sample, event.name, names))
    return list(_sections(sample, found, people, goals, timed=timed))


def table_experiment(sample: Sample, *, timed: bool) -> list[Section]:
    """An experiment, if fields are named for a user and a variant and there is a goal."""
    if not (exposures := _spelled(sample, [])):
        return []
    event = _named(sample, EVENT_NAME)
    outcomes = yes_or_no(sample, named=event is not None)
    outcome = outcomes[0] if outcomes else None
    people, goals = _people(sample, []), []
    if event and people and not outcome:
        goals = list(_event_goals(sample, event.name, _met_by_all(sample, event, people[0])))
    goals = choices("goal", outcomes) if outcomes[1:] else goals or [*_row_goals(sample, outcome)]
    return list(_sections(sample, {"main": exposures}, people, goals, timed=timed))


def _met_by_all(sample: Sample, event: Field, unit: Setting) -> list[str]:
    """An event that every user has is their exposure, and no goal."""
    users = sample.text(str(unit.value))
    met = Counter(name for name, _ in set(zip(sample.text(event.name), users, strict=True)) if name)
    return [name for name, count in met.most_common(1) if count == len(set(users)) and len(met) > 1]


def _named(sample: Sample, *patterns: str) -> Field | None:
    """An SDK's `context` describes the device, so its `version` and `device.id` are passed over."""
    fields = sample.usable("name", "number", "category", "yes or no", "text")
    return first((field for field in fields if not field.name.startswith("context.")), *patterns)


def _spelled(exposures: Sample, conditions: list[str]) -> _Exposures | None:
    variant, experiment = _named(exposures, *VARIANT_NAMES), _named(exposures, *_EXPERIMENT_NAMES)
    variant = variant or next(filter(_has_a_control, exposures.usable("category")), None)
    if not (variant and (experiment or 2 <= len(variant.values) <= _MOST_VARIANTS)):
        return None
    if not (conditions or variant.is_usual):
        conditions = [f"not(missing({condition(variant.name)}))"]
    return _Exposures(variant.name, experiment.name if experiment else None, conditions)


def _has_a_control(field: Field) -> bool:
    return any(value.lower() in _SURE_CONTROLS for value in field.values)


def _posthog(sample: Sample) -> Iterator[tuple[str, _Exposures]]:
    """A flag's rule names its variant apart from its value, which two variants may share."""
    exposure = [f"event={_FLAG_CALLED}|{_RULE_EXPOSURE}"]
    if _RULE_VARIANT in sample.fields:
        exposure.append(f"missing({_RULE_VARIANT})")
    if _FLAG_VERSION in sample.fields:
        exposure.append(f"not({_FLAG_VERSION}=2)")
    # A flag answers false or null for a user outside its experiment, and true if it has none.
    named = [*exposure, f"{_RESPONSE}!=false|true", f"not(matches({_RESPONSE}, ^holdout-))"]
    if sample.rows(None, meeting=named):
        why = "An answer of false, true or null is no variant, and a holdout is in no experiment."
        yield "posthog", _Exposures(_RESPONSE, _FLAG, named, why)
    elif _RULE_VARIANT not in sample.fields:
        yield "posthog", _Exposures(_RESPONSE, _FLAG, [*exposure, f"{_RESPONSE}=false|true"])
    if _RULE_VARIANT in sample.fields:
        by_rule = [f"event={_RULE_EXPOSURE}", f"not(missing({_RULE_VARIANT}))"]
        yield "posthog_rules", _Exposures(_RULE_VARIANT, _FLAG, by_rule)


def _people(sample: Sample, trackers_own: list[str]) -> list[Setting]:
    """`trackers_own` are the fields in which the analytics tool names a user's other ids.

    Only a login or an alias has some of them, so they are drafted though a sample may miss them.
    """
    why = "What visitors do before they sign in, or under an alias, counts for them."
    if trackers_own == _SEGMENT_VISITOR and {"userId", *trackers_own} & sample.fields.keys():
        return [Setting("unit", "userId"), Setting("anonymous", trackers_own, why)]
    unit, seen = _named(sample, *UNIT_NAMES), _named(sample, r"\$anondistinctid", "anonymousid")
    others = [one.name for one in (seen, _named(sample, "previousid")) if one]
    if trackers_own == _POSTHOG_VISITOR:
        others = [*dict.fromkeys([*others, *trackers_own])]
    if unit and others:
        return [Setting("unit", unit.name), Setting("anonymous", others, why)]
    unit = unit or seen or _named(sample, "id")
    return [Setting("unit", unit.name)] if unit and unit.is_usual else []


def _sections(
    sample: Sample,
    found: Mapping[str, _Exposures],
    people: list[Setting],
    goals: list[Setting],
    *,
    timed: bool,
) -> Iterator[Section]:
    why = f"How soon after the exposure they must happen. No verdict comes sooner. {GUESS}"
    within = Setting("within", "7d", why if timed else "This needs the source's `time`.", timed)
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
        settings += _cluster(sample, exposures, str(people[0].value))
        settings += [*_controls(variants), *goals, within, *_SUGGESTIONS]
        yield Section(f"experiments.{name}", "A/B tests, in which each user counts once.", settings)


def _cluster(sample: Sample, exposures: _Exposures, unit: str) -> list[Setting]:
    """A field such as an account's id, whose users share a variant too often for chance."""
    fields = sample.usable("name", "number", "category", "text")
    for field in [one.name for one in fields if one.is_called(_CLUSTER_NAME)]:
        members: defaultdict[Any, dict[str, str]] = defaultdict(dict)
        names = unit, exposures.experiment, field, exposures.variant
        for user, experiment, cluster, variant in sample.rows(*names, meeting=exposures.conditions):
            members[experiment, cluster].setdefault(user, variant)
        is_unmixed = all(len({*own.values()}) == 1 for own in members.values())
        if is_unmixed and sum(len(own) - 1 for own in members.values()) >= _FEWEST_SHARING:
            return [Setting("cluster", field, "Its users share a variant, so they count together.")]
    return []


def _variants(sample: Sample, exposures: _Exposures) -> dict[str, dict[str, str]]:
    """By experiment, each variant and what it is called. An unnamed experiment is under ""."""
    names = exposures.experiment, exposures.variant
    called = _named(sample, r"varia(nt|tion)name")
    spoken = {row[:2]: row[2] for row in sample.rows(*names, called.name)} if called else {}
    variants: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for experiment, variant in dict.fromkeys(sample.rows(*names, meeting=exposures.conditions)):
        if is_writable(experiment + variant):
            variants[experiment][variant] = spoken.get((experiment, variant), variant)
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
        yield Setting(f"goals.{_goal_name(outcome)}", outcome, _CONVERSION)
    if amount := first(sample.usable("number"), *_AMOUNT_NAMES[:-1]):
        yield from _revenue(sample, amount, [])


def _event_goals(sample: Sample, event: str, exposures: Collection[str]) -> Iterator[Setting]:
    counts = Counter(name for name in sample.text(event) if name and name not in exposures)
    goals: dict[str, tuple[str, str]] = {}
    for name in likeliest(counts)[:_MOST_GOALS] or ["Order Completed"]:
        if when := condition(event, "=", [name]):
            goals.setdefault(_goal_name(name), (name, when))
    for place, (goal, (name, when)) in enumerate(goals.items()):
        comment = {0: _CONVERSION, 1: "Other events that were seen:"}
        yield Setting(f"goals.{goal}", when, comment.get(place, ""), is_on=place == 0)
        if place == 0 and (amount := _amount(orders := sample.where(event, [name]))):
            yield from _revenue(orders, amount, [when])


def _revenue(orders: Sample, amount: Field, when: list[str]) -> Iterator[Setting]:
    """An order counts once however often it is sent, and no sum mixes currencies."""
    order, currency = _named(orders, _ORDER_NAME), _named(orders, _CURRENCY_NAME)

    def goal(conditions: list[str]) -> dict[str, Any]:
        given = {"when": conditions[0] if len(conditions) == 1 else conditions, "sum": amount.name}
        return {name: value for name, value in (given | once).items() if value}

    once = {"once_per": order.name} if order else {}
    why = f"The mean per user. Add `cap = N` if a few spend far more. {GUESS}"
    if not currency:
        yield Setting("goals.revenue", goal(when), why)
    elif len(currency.values) == 1:
        # Written as a denial, so that an order which names no currency still counts.
        other = condition(currency.name, "!=", [*currency.values])
        yield Setting("goals.revenue", goal([*when, f"not({other})"]), why, is_on=bool(other))
    else:
        why = "The amounts are in several currencies. Sum a field that has them in one, or use:"
        for name in currency.commonest(_MOST_GOALS):
            if own := condition(currency.name, "=", [name]):
                yield Setting(f"goals.revenue_{_goal_name(name)}", goal([*when, own]), why, False)
                why = ""


def _goal_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", text.lower())[:40].strip("_")
    return "main" if name in ("", "revenue") else name


def _amount(orders: Sample) -> Field | None:
    """An order without the field adds nothing, so one that all of them have comes first."""
    amounts = [field for field in orders.usable("number") if first([field], *_AMOUNT_NAMES)]
    most = max((field.share for field in amounts), default=0)
    return first((field for field in amounts if field.share == most), *_AMOUNT_NAMES)
