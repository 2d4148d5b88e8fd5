"""python -m benchmarks [NAME…] [--rounds N] [--scale SHARE]"""

import argparse
import importlib
import os
import platform
import time

SPEEDS = [
    *("segment_rates", "kafka_rates", "awkward", "file_rates", "growth", "users", "facts"),
    *("text", "one_event", "posting", "scraping", "lookups", "predicting", "serving"),
    *("freshness", "workers", "publishing", "alarm_cost", "page"),
]
SIMULATIONS = ["peeking", "maturity", "decisions", "pooling", "choosing", "alarms"]
SUBJECTS = SPEEDS + SIMULATIONS
ONLY_BY_NAME = ["accuracy", "drift", "many_users", "many_users_postgres", "dirty"]


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    known = SUBJECTS + ONLY_BY_NAME
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=3, help="runs of each system")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full sizes")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(known):
        parser.error(f"no benchmark is named {min(unknown)}. There are: {', '.join(known)}.")
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds and --scale must be above 0.")

    # What is timed in this process gets one thread, as the command gives itself.
    for library in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(library, "1")
    from benchmarks.harness import Harness

    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {options.rounds} rounds")
    started = time.monotonic()
    for name in options.names or SUBJECTS:
        with Harness(options.rounds, options.scale) as bench:
            importlib.import_module(f"benchmarks.{name}").run(bench)
    print(f"\nThat took {(time.monotonic() - started) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
