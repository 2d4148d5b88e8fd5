"""An experiment in words: how far it is, and what was counted."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from stream_bayes.models.experiment.reporting.figures import ExperimentStatus
from stream_bayes.settings import listed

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
