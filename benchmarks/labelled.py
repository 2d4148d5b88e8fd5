"""Labelled streams of numbers and categories: the sets that come with river and scikit-learn, and
simulated payments."""

import numpy as np
import polars as pl
from river import datasets
from scipy.optimize import brentq
from scipy.special import expit
from sklearn import datasets as scikit

DAY, START = 86_400, 1_700_000_000
FRAUD_SHARE = 0.003


def numeric_sets():
    """By name, a frame of numbers and a label `y`. The last four had no say in the defaults."""
    sets = {}
    for name in ("digits", "breast_cancer", "wine", "iris"):
        x, y = getattr(scikit, f"load_{name}")(return_X_y=True)
        sets[name] = pl.DataFrame(x).with_columns(y=y)
    names = "ImageSegments", "Phishing", "Bananas", "Shuttle"
    streams = {name: getattr(datasets, name)().take(3_000) for name in names}
    streams["Waveform"] = datasets.synth.Waveform(seed=0).take(1_500)
    streams["LED"] = datasets.synth.LED(0, 0.1, irrelevant_features=True).take(1_500)
    streams["Hyperplane"] = datasets.synth.Hyperplane(0, n_drift_features=0).take(1_500)
    for name, stream in streams.items():
        x, y = zip(*stream, strict=True)
        named = [{str(field): float(value) for field, value in one.items()} for one in x]
        sets[name] = pl.DataFrame(named).with_columns(y=pl.Series(y))
    x, y = scikit.load_diabetes(return_X_y=True)
    sets["diabetes, over the median"] = pl.DataFrame(x).with_columns(y=y > np.median(y))
    x, y = scikit.make_classification(1_000, 30, n_informative=10, n_classes=5, random_state=0)
    sets["make_classification"] = pl.DataFrame(x).with_columns(y=y)
    x, y = scikit.make_friedman1(1_000, noise=1, random_state=0)
    sets["Friedman, over the median"] = pl.DataFrame(x).with_columns(y=y > np.median(y))
    x, y = scikit.make_blobs(1_000, 10, centers=4, cluster_std=9, random_state=0)
    sets["blobs"] = pl.DataFrame(x).with_columns(y=y)
    x, y = scikit.make_moons(1_000, noise=0.3, random_state=0)
    sets["moons"] = pl.DataFrame(x).with_columns(y=y)
    x, y = zip(*datasets.TrumpApproval(), strict=True)
    polls = pl.DataFrame(x).cast(pl.Float64)
    sets["TrumpApproval, over the median"] = polls.with_columns(y=np.array(y) > np.median(y))
    return {name: rows.with_columns(pl.col("y").cast(pl.String)) for name, rows in sets.items()}


def payments(count, days, seed):
    """Some risks are straight lines and some are not. A fraud is `known` 1 to 4 weeks later."""
    random = np.random.default_rng(seed)

    def skewed(values):
        chances = 1 / np.arange(1, values + 1)
        return random.choice(values, count, p=chances / chances.sum())

    amount, age = random.lognormal(3.5, 1.2, count), random.exponential(400, count)
    hour, tries = random.integers(24, size=count), random.poisson(0.5, count)
    country, merchant, device = skewed(30), skewed(1_000), skewed(5)
    signals = random.normal(size=(4, count))
    risk = (
        0.9 * np.log(amount)
        + 2.5 * (age < 20)
        + 1.5 * (hour < 5)
        + 0.9 * tries
        + np.array([1.5, -1, 0.5, 0]) @ signals
        + random.normal(0, 1, 30)[country]
        + 3 * (random.random(1_000) < 0.03)[merchant]
    )
    base = brentq(lambda base: expit(base + risk).mean() - FRAUD_SHARE, -50, 50)
    at = START + np.sort(random.integers(days * DAY, size=count))
    numbers = {"amount": amount.round(2), "age": age.round(), "hour": hour, "tries": tries}
    numbers |= {f"signal{place}": one.round(3) for place, one in enumerate(signals)}
    categories = {"country": country, "merchant": merchant, "device": device}
    return pl.DataFrame(
        {name: one.astype(float) for name, one in numbers.items()}
        | {name: np.char.add("v", one.astype(str)) for name, one in categories.items()}
    ).with_columns(
        y=np.where(random.random(count) < expit(base + risk), "fraud", "ok"),
        id=np.arange(count),
        at=at,
        known=at + random.integers(7 * DAY, 28 * DAY, count),
    )
