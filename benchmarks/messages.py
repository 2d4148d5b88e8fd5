"""Seeded, labelled texts, about as long as a text message."""

import numpy as np
import polars as pl

from benchmarks.events import timed

CLASSES = (2, 77)
_VOCABULARY, _MEAN_WORDS, _TOPICAL = 20_000, 15, 0.2
_LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz"))


def messages(count, classes):
    """Words follow Zipf's law, and a fifth of them come from a ranking of their class's own."""
    random = np.random.default_rng(3)
    ranks = np.arange(_VOCABULARY)
    lengths = 2 + np.log2(1 + ranks).astype(int) // 2
    words = pl.Series(["".join(random.choice(_LETTERS, length)) for length in lengths])
    labels = random.integers(classes, size=count)
    owners = np.repeat(np.arange(count), 1 + random.poisson(_MEAN_WORDS - 1, count))
    shares = 1 / (ranks + 2)
    drawn = random.choice(ranks, len(owners), p=shares / shares.sum())
    drawn += (random.random(len(owners)) < _TOPICAL) * 50 * (1 + labels[owners])
    texts = pl.DataFrame({"owner": owners, "text": words[drawn % _VOCABULARY]})
    texts = texts.group_by("owner", maintain_order=True).agg(pl.col("text").str.join(" "))
    return timed(texts.select(text=pl.col("text") + ".", label=pl.Series(labels).cast(pl.String)))


def class_counts(events):
    return {label: [n, len(events)] for label, n in events["label"].value_counts().iter_rows()}
