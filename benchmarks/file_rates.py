"""Flat events in a file to rates, against a loop and DuckDB, and what further models cost."""

from benchmarks import events
from benchmarks.figures import figure, heading, ratios, speeds
from benchmarks.systems import RATE, Work, ours, peer

ONE, TEN, LOOP, DUCKDB = "stream-bayes", "stream-bayes, ten models", "The loop", "DuckDB"
NINE_MORE = {
    "rates.all": {"success": "converted"},
    "rates.by_variant": {"success": "converted", "by": "variant"},
    "rates.by_experiment": {"success": "converted", "by": "experiment"},
    "rates.recent": {"success": "converted", "by": "variant", "window": "1h"},
    "rates.split": {"success": "variant=control", "by": "experiment"},
    "rates.split_of_buyers": {"success": "variant=control", "where": "converted"},
    "rates.first": {"success": "converted", "where": "experiment=checkout-0", "by": "variant"},
    "rates.others": {"success": "converted", "where": "experiment!=checkout-0", "by": "variant"},
    "rates.treated": {"success": "converted", "where": "variant=treatment", "by": "experiment"},
}


def run(bench):
    trials = events.trials(bench.size(3_000_000))
    with bench.file(trials) as path:
        work = Work(path, len(trials), events.rate_counts(trials))
        results = bench.race(
            {
                ONE: lambda: ours(work),
                TEN: lambda: ours(work, RATE | NINE_MORE),
                LOOP: lambda: peer("file_loop", work),
                DUCKDB: lambda: peer("duckdb_query", work, "flat"),
            }
        )
    heading("JSON Lines to rates")
    speeds(results)
    figure("stream-bayes ÷ the loop", ratios(results[ONE], results[LOOP]), "at least", 3)
    figure("stream-bayes ÷ DuckDB", ratios(results[ONE], results[DUCKDB]))
    figure("Cost of ten models ÷ one", ratios(results[ONE], results[TEN]), "at most", 3)

    trials.write_parquet(path := bench.folder / "events.parquet")
    table = work._replace(source=path)
    results = bench.race(
        {ONE: lambda: ours(table), DUCKDB: lambda: peer("duckdb_query", table, "parquet")}
    )
    heading("Parquet to rates by the minute")
    speeds(results)
    figure("stream-bayes ÷ DuckDB", ratios(results[ONE], results[DUCKDB]), "at least", 0.25)
