"""The settings that say how a source's events are read."""

from dataclasses import dataclass, field

from stream_bayes.settings import Settings, about


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    time: str | None = field(
        default=None, metadata=about("The field with the event's time", shapes_counts=True)
    )
    id: str | None = field(
        default=None,
        metadata=about("The field with the event's id; a repeat counts once", shapes_counts=True),
    )
