"""The count tables and state spaces that the engine keeps for every model, beside its own."""

EVENTS, REJECTS, FIELDS, GAPS, SPELLINGS = "_events", "_rejects", "_fields", "_gaps", "_spellings"
GROUPS = "_groups"
"""An upper bound on the keys of the table that `max_groups` limits."""
COUNTED = "events"
"""The key in EVENTS of those that were counted."""

KEYS = "keys"
"""The space of an operator's per-key state."""
EXCLUSIVE = "turn"
"""The space, and its one key, that a worker locks to have a model to itself."""


def id_space(source: str) -> str:
    """The space of a source's event ids. Two sources may well both number their events from 1."""
    return f"ids:{source}"
