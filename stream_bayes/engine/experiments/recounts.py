"""Building an experiment's next generation of counts from its facts, a page a transaction.

No batch of the model commits meanwhile, so the facts stand still. Any worker may do the next page.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.experiments.backfills import retire_unused_streams
from stream_bayes.engine.tables import GROUPS
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.counting.people import people_of
from stream_bayes.models.experiment.counting.tables import TABLES, table_in, tables_of
from stream_bayes.models.keys import group_key
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.facts import StoredFacts


def recount_page(connection: Connection, model: int, now: int) -> Generations:
    """Count the next page, if a recount is due. After the last, swap the generations."""
    catalog.lock(connection)  # A swap may add a reader, and registration locks in this order.
    state = Generations.decode(catalog.generations_for_update(connection, model))
    if not state.needs_recount():
        return state
    counts, facts = StoredCounts(connection, model), StoredFacts(connection, model)
    rules, following = state.due(), state.generation + 1
    if state.building != rules:
        state.building, state.cursor = rules, ""
        for table in TABLES:
            counts.clear(table_in(following, table))
            for run in state.frozen:
                old = table_in(state.generation, table)
                counts.copy(old, table_in(following, table), group_key([run]))
    if len(page := facts.page(state.cursor)):
        loaded, people = people_of(page, facts.read)
        outcomes, names = loaded.outcomes(people, rules, state.frozen)
        newest = bucket_reference(connection, model, now)
        add_counts(
            counts, following, tables_of(outcomes, np.ones(len(names), int), rules, newest), newest
        )
        state.cursor = page["id"][-1]
    else:
        for table in (GROUPS, *(table_in(state.generation, table) for table in TABLES)):
            counts.clear(table)
        state.served, state.generation, state.building, state.cursor = rules, following, None, ""
        retire_unused_streams(connection, model, state, now)
    catalog.set_generations(connection, model, state.encode())
    return state


def bucket_reference(connection: Connection, model: int, now: int) -> int:
    return min(Checkpoints(connection, model).max_event_time(), now)


def add_counts(
    counts: StoredCounts, generation: int, tables: Mapping[str, pl.DataFrame], newest: int
) -> None:
    named = {table_in(generation, table): rows for table, rows in tables.items()}
    apply_delta(counts, named, newest, replicated=False)
