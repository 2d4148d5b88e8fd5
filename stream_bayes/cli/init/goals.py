"""The goals that sampled events suggest."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from stream_bayes.cli.init.fields import Field, Sample, condition, first
from stream_bayes.cli.init.toml import Setting

GUESS = "This is a guess: check it."
EVENT_NAME = r"event|eventname|action|eventtype"

_OUTCOME_NAME = r"(is|has|did)?(conver|success|succeeded|ok|click|purchase|paid|sign|retention).*"
_STATUS_NAME = rf".*(status|result|outcome)|state|{EVENT_NAME}"
_AMOUNT_NAMES = (r"\$?revenue", r"(order)?total", r".*(revenue|amount|spend)", r"value|price")
_ORDER = r"order completed|purchase|order|paid|payment|subscri"
_GOALS = (*_ORDER.split("|"), r"convers|succe|^ok$", r"checkout|sign.?(ed.)?up", r"click")
_NO_GOAL = r"refund|cancel|fail|error|unpaid|unsubscri|unsuccess"
_MOST_GOALS = 6


def yes_or_no(sample: Sample, *, other_than: str, named: bool) -> str | None:
    """The condition for a field that holds an outcome. `named`: only if its name says so."""
    fields = [field for field in sample.usable("yes or no") if not field.is_called(other_than)]
    varying = (field for field in fields if field.is_usual and len(field.values) > 1)
    found = first(fields, _OUTCOME_NAME) or (None if named else first(varying, ".*"))
    return condition(found.name) if found else None


def status(sample: Sample) -> Field | None:
    """A field whose values, such as `ok` and `failed`, are outcomes."""
    return first((f for f in sample.usable("category", "number") if f.share > 0.5), _STATUS_NAME)


def likeliest(values: Counter[str]) -> list[str]:
    """Those that read most like a success come first."""

    def rank(value: str) -> tuple[bool, int, bool, int]:
        fits = (place for place, goal in enumerate(_GOALS) if re.search(goal, value.lower()))
        is_bad = bool(re.search(_NO_GOAL, value.lower()))
        return is_bad, next(fits, len(_GOALS)), value.startswith("$"), -values[value]

    return sorted(values, key=rank)


def row_goals(sample: Sample, outcome: str | None) -> Iterator[Setting]:
    """For a table with a row per user."""
    if outcome:
        yield Setting(
            f"goals.{_goal_name(outcome)}", outcome, f"What counts as a conversion. {GUESS}"
        )
    if amount := first(sample.usable("number"), *_AMOUNT_NAMES[:-1]):
        yield Setting("goals.revenue", {"sum": amount.name}, f"The mean per user. {GUESS}")


def event_goals(sample: Sample, event: str, exposures: Collection[str]) -> Iterator[Setting]:
    counts = Counter(name for name in sample.text(event) if name and name not in exposures)
    goals: dict[str, tuple[str, str]] = {}
    for name in likeliest(counts)[:_MOST_GOALS] or ["Order Completed"]:
        if when := condition(event, "=", [name]):
            goals.setdefault(_goal_name(name), (name, when))
    for place, (key, (name, when)) in enumerate(goals.items()):
        comment = {0: f"What counts as a conversion. {GUESS}", 1: "Other events that were seen:"}
        yield Setting(f"goals.{key}", when, comment.get(place, ""), is_on=place == 0)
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
