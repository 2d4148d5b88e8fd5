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
MINUTE = ", date_trunc('minute', timestamp)" if sys.argv[3] == "parquet" else ""
QUERY = f"""
    SELECT experiment, variant, count_if(converted), count(*) {MINUTE}
    FROM {TRIALS[sys.argv[3]]}
    GROUP BY ALL
"""

database = duckdb.connect(config={"threads": 1})
for _ in range(2):
    cpu, wall = time.process_time(), time.perf_counter()
    rows = database.execute(QUERY, [sys.argv[1]]).fetchall()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
counts = {}
for experiment, variant, k, n, *_ in rows:
    before = counts.get(group := f"{experiment}/{variant}", [0, 0])
    counts[group] = [before[0] + k, before[1] + n]
publish(counts, int(sys.argv[2]), cpu, wall)
