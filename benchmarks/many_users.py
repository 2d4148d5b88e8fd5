"""From one million users to ten million, read from files. It runs once, and only when named."""

from benchmarks import events
from benchmarks.growth import compare
from benchmarks.systems import EXPERIMENT


def run(bench):
    million = bench.size(1_000_000)
    visits = {users: events.visits(users) for users in (million, 10 * million)}
    compare(bench, "users", visits, EXPERIMENT, events.user_counts, rounds=1)
