"""The states that a model is in. The engine logs and publishes each change of one."""

from datetime import datetime
from typing import Literal, NamedTuple

from stream_bayes.report import Group, group_phrases

StateType = Literal["alarm", "decision", "split", "drift", "source"]
OK = "ok"
"""The state of everything until another has been announced."""


class State(NamedTuple):
    """What holds now for one type and group. Give none, and the last one announced stands."""

    type: StateType
    group: Group
    state: str
    text: str
    """A sentence that says it all, the model's name included."""
    figures: object = None
    """A row, or another part of the report. If that is costly, a function that gives it."""
    once: tuple[str | None, ...] = ()
    """For what happens and never ends, such as a decision: what tells it from the others of its
    group. It is announced the first time only."""
    hold: float = 0
    """Seconds for which no worker must have seen trouble, before OK is announced. Give the same
    with the trouble and with OK."""
    stale: datetime | None = None
    """From then on, it is too old for a following worker to announce."""


def subject_of(model: str, group: Group) -> str:
    """For the start of a sentence: `payments, provider acme`."""
    return ", ".join([model, *group_phrases(group)])
