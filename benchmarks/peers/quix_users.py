"""An experiment in Quix Streams, with one value of state for each user.

It is let off two things: it takes a user's events to be in order, and its totals aren't stored.
"""

from collections import defaultdict

from benchmarks.peers import quix

counts = defaultdict(lambda: [0, 0])


def count(event, state):
    user = state.get("user")
    if event["event"] == "exposure":
        if user is None:
            arm = f"{event['experiment']}/{event['variant']}"
            state.set("user", [arm, event["timestamp"], False])
            counts[arm][1] += 1
    elif user is not None and not user[2]:
        state.set("user", [*user[:2], True])
        counts[user[0]][0] += 1


quix.run(count, counts)
