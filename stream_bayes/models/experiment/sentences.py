"""Each arm's verdict as a sentence. It is plain text, for a reader who is no statistician."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from stream_bayes.models.experiment.figures import ExperimentRow, ExperimentStatus
from stream_bayes.models.experiment.rules import ARM_FIELDS
from stream_bayes.report import Group, group_phrases
from stream_bayes.settings import format_duration, listed


def verdict_sentence(
    row: ExperimentRow, control: ExperimentRow, *, small: float, is_over: bool, is_cut_off: bool
) -> str:
    """`small` is the lift under which an effect hardly matters. `is_cut_off` says that the
    plan's end, and not the watermark, limits who is mature."""
    arm, base = row.group["variant"], control.group["variant"]
    among = _among(row)
    nobody_converted = not (row.successes or control.successes)
    if row.verdict == "blocked":
        also = ", and nobody has converted" * nobody_converted
        return (
            f"No verdict on {arm}{among}: the split is broken, so any difference may be bias{also}."
        )
    opening = f"Too early to tell {arm} from {base}{among}:"
    if is_over:
        opening = f"The test could not tell {arm} from {base}{among}:"
    if row.harmful and row.verdict == "undecided":
        return f"{arm} does far worse than {base}{among}: {effect(row)}."
    if row.early_warning and row.verdict == "undecided":
        opening = f"Early warning on {arm}{among}: it does far worse than {base} so far. As yet,"
    if nobody_converted:
        return f"{opening} nobody has converted."
    if row.difference is None:
        return f"{opening} {_why_no_difference(row, control, is_cut_off)}"
    return _with_difference(row, base, opening, small)


def _with_difference(row: ExperimentRow, base: str | None, opening: str, small: float) -> str:
    arm, among = row.group["variant"], _among(row)
    if row.possible_low is None or row.possible_high is None:
        return f"{opening} {_why_no_interval(row)}"
    span = f"from {amount(row, row.possible_low)} to {amount(row, row.possible_high)}"
    if row.verdict != "undecided":
        return (
            f"{arm} is {row.verdict} than {base}{among}: {effect(row)}. "
            f"The true difference is {span}. This holds however often you look."
        )
    if (row.possible_low, row.possible_high) != (row.difference_low, row.difference_high):
        return f"{opening} there are too few {'mature ' * bool(row.waiting)}users."
    if row.relative_low is not None and row.relative_high is not None:
        largest = max(-row.relative_low, row.relative_high)
        if largest < small and not row.early_warning:
            return (
                f"Any difference between {arm} and {base}{among} is small: {span}{_unit(row)}, "
                f"which is within {math.ceil(1_000 * largest) / 1_000:.1%} of {base}."
            )
    return f"{opening} the difference may be anywhere {span}{_unit(row)}."


def beside_other_segments(row: ExperimentRow, segments: Sequence[ExperimentRow]) -> str:
    """A verdict in one segment and none in another does not show that the two differ."""
    if row.relative_low is None or row.relative_high is None or len(segments) < 2:
        return ""
    apart = [
        segment_name(other.group)
        for other in segments
        if other.relative_low is not None and other.relative_high is not None
        if other.verdict != "blocked"
        if other.relative_low > row.relative_high or other.relative_high < row.relative_low
    ]
    if not apart:
        return " The other segments may have the same lift: none is shown to differ."
    more = f" and {len(apart) - 3} more" * (len(apart) > 3)
    return f" Its lift differs from that for {'; '.join(apart[:3])}{more}."


def segment_name(group: Group) -> str:
    segment = {name: value for name, value in group.items() if name not in ARM_FIELDS}
    return ", ".join(group_phrases(segment))


def effect(row: ExperimentRow) -> str:
    lift = "" if row.lift is None else f", or {row.lift:+,.1%}"
    return f"{amount(row, row.difference or 0)}{_unit(row)}{lift}"


def amount(row: ExperimentRow, difference: float) -> str:
    """Signed. A rate's is in percentage points."""
    value = 100 * difference if row.measure == "rate" else difference
    return f"{value:+,.2f}" if abs(value) >= 0.1 else f"{value:+.2g}"


def _among(row: ExperimentRow) -> str:
    return f" for {segment}" if (segment := segment_name(row.group)) else ""


def _unit(row: ExperimentRow) -> str:
    return {"rate": " percentage points", "ratio": ""}.get(row.measure, " per user")


def _why_no_interval(row: ExperimentRow) -> str:
    if row.variance_left == 0:
        return (
            "what it is adjusted by predicts every outcome exactly. Adjust by something that was "
            "measured before the test."
        )
    # Equal outcomes can leave a difference of a few bits.
    if row.measure == "rate" or not (row.mature_sd or abs(row.lift or 0) > 1e-9):
        return "the mature users all have the same outcome."
    if row.measure == "ratio":
        return "too few users make up most of what it is divided by."
    return "the two average 0 together, so there is no lift to judge."


def _why_no_difference(row: ExperimentRow, control: ExperimentRow, is_cut_off: bool) -> str:
    if not (row.trials and control.trials):
        empty = (control if row.trials else row).group["variant"]
        return f"{empty} has no users, so nobody has converted there."
    if row.mature_trials and control.mature_trials:
        if row.measure == "ratio":
            return "one arm has nothing to divide by."
        return "they have mature users in no phase together."
    wait = format_duration(row.wait)
    if is_cut_off:
        return (
            "nobody is mature, since the goal stops counting at the test's end and a user needs "
            f"{wait} before that. Set within for the goal, such as 7d, so that it counts on."
        )
    some = row.mature_trials or control.mature_trials
    return (
        f"{'one arm has no mature user' if some else 'nobody is mature'}, since a user waits "
        f"{wait} after exposure. If the events are complete up to a later time, give it with "
        "--as-of TIME."
    )


# MERGED: An experiment in words: how far it is, and what was counted.

Settings = Mapping[str, Any]
"""A report's `settings`, or one of its goals or plans."""


def status_notes(status: ExperimentStatus, settings: Settings) -> Iterator[str]:
    yield status.summary
    plan = settings.get("plans", {}).get(status.experiment, settings)
    edges = (("start", "from"), ("end", "before"))
    if span := [f"{word} {plan[edge]}" for edge, word in edges if edge in plan]:
        yield f"Exposures count {' and '.join(span)}.{' It has ended.' * status.ended}"
    if status.planned_users and status.users_to_go:
        mature = status.planned_users - status.users_to_go
        yield f"Mature users: {mature:,} of the {status.planned_users:,} planned."
    elif status.planned_users:
        yield f"The {status.planned_users:,} planned users are mature."
    if status.ends_at and status.users_to_go != 0:
        yield f"Its result is complete on {status.ends_at:%F %H:%M} UTC."
    if status.phases:
        users = ", ".join(f"{phase.users:,} from {phase.start:%F}" for phase in status.phases)
        yield f"Users are compared within their phase: {users}."
    if status.excluded:
        yield f"Excluded for being seen in two variants: {status.excluded:,}."
    if status.left_out:
        yield f"Left out by the setting exclude: {status.left_out:,}."


def what_was_counted(settings: Settings, as_of: datetime | None) -> Iterator[str]:
    yield who_counts(settings)
    for name, goal in settings["goals"].items():
        yield f"{name}: {goal_definition(goal)}."
    if as_of:
        yield f"As of {as_of:%F %T} UTC, up to which the events are complete."


def who_counts(settings: Settings) -> str:
    text = f"Each {settings.get('unit', 'row')} counts once"
    if "unit" in settings:
        exposure = _all_of(settings.get("exposure")) or f"a {settings['variant']}"
        text += f", from their first event with {exposure}"
    if "anonymous" in settings:
        text += f". A visitor's {settings['anonymous']} is joined to their login"
    if "exclude" in settings:
        text += (
            f". Whoever has an event with {' or '.join(listed(settings['exclude']))} is left out"
        )
    return f"{text}."


def goal_definition(goal: Settings) -> str:
    """
    >>> goal_definition({"when": "event=order", "sum": "total", "within": "7d", "cap": 500})
    'the sum of total over events with event=order, within 7d of the exposure, at most 500 a user'
    """
    steps = ", then ".join(map(_all_of, goal.get("steps", [goal.get("when")])))
    events = "events" + f" of {goal.get('source')}" * ("source" in goal)
    events += f" with {steps}" * bool(steps)
    text = f"whether a user has {events}"
    if "sum" in goal:
        text = f"the sum of {goal['sum']} over {events}"
    elif "count" in goal:
        text = f"the number of {events}"
    clauses = {
        "per": "per event with {}",
        "after": "from {} after the exposure",
        "within": "within {} of the exposure",
        "cap": "at most {:,.15g} a user",
        "adjust": "adjusted by the {} before the exposure (CUPED)",
        "adjust_by": "adjusted by {} (CUPED)",
        "prior": "with the prior {}",
        "margin": "with a margin of {}",
    }
    values = {**goal, "per": _all_of(goal.get("per"))}
    parts = [clause.format(values[key]) for key, clause in clauses.items() if key in goal]
    return ", ".join([text, *parts, *["where lower is better"] * (goal.get("better") == "lower")])


def _all_of(conditions: str | list[str] | None) -> str:
    return " and ".join(listed(conditions))
