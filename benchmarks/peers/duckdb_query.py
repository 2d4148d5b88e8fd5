"""DuckDB's batch query on one thread. It has no stretch to time, so a second run is timed whole."""

import sys
import time

import duckdb

from benchmarks.meter import publish

TRIAL = "experiment VARCHAR, variant VARCHAR, converted BOOLEAN"
TRIALS = {
    "flat": "read_ndjson(?, columns = {experiment: VARCHAR, variant: VARCHAR, converted: BOOLEAN})",
    "parquet": "read_parquet(?)",
    "segment": f"""(
        SELECT properties.*
        FROM read_ndjson(?, columns = {{event: VARCHAR, properties: 'STRUCT({TRIAL})'}})
        WHERE event = 'Checkout Ended'
    )""",
}
QUERY = f"""
    SELECT experiment, variant, count_if(converted), count(*)
    FROM {TRIALS[sys.argv[3]]}
    GROUP BY ALL
"""

database = duckdb.connect(config={"threads": 1})
for _ in range(2):
    cpu, wall = time.process_time(), time.perf_counter()
    rows = database.execute(QUERY, [sys.argv[1]]).fetchall()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
counts = {f"{experiment}/{variant}": [k, n] for experiment, variant, k, n in rows}
publish(counts, int(sys.argv[2]), cpu, wall)
