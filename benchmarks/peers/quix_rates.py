"""Rates in Quix Streams: events are regrouped, and each group's counts are its state."""

from benchmarks.peers import quix

counts = {}


def group_of(event):
    return f"{event['experiment']}/{event['variant']}"


def count(event, state):
    successes, trials = state.get("counts", (0, 0))
    counts[group_of(event)] = pair = [successes + event["converted"], trials + 1]
    state.set("counts", pair)


quix.run(count, counts, regroup=group_of)
