"""Seeded streams of labelled events."""

import random

START = 1_700_000_000
FEATURES = {"text": "t", "category": "c", "number": "x"}


def events(count, seed=0, classes="ABC", shift=0):
    """Each has an id and a time. With `shift`, every class means what another did."""
    chance, made = random.Random(seed), []
    for at in range(count):
        truth = chance.randrange(len(classes))
        words = [f"w{chance.randrange(12) + 5 * truth}" for _ in range(chance.randrange(6))]
        made.append(
            {
                "id": f"{seed}-{at}",
                "at": START + 10_000 * seed + at,
                "t": " ".join(words),
                "c": chance.choice(["p", "q", None, f"c{truth}"]),
                "x": chance.choice([None, round(chance.gauss(10 * truth, 8), 1)]),
                "y": classes[(truth + shift) % len(classes)],
            }
        )
    return made


def features_of(event):
    return {name: event[name] for name in FEATURES.values()}
