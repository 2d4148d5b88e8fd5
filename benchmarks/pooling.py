"""How far the MLE, `pooled` and `pool_by` are from the truth, and their priors from scipy's."""

from pathlib import Path

import numpy as np
import polars as pl
from scipy import optimize, special, stats

from benchmarks.figures import heading, row
from stream_bayes import Rate, Updater

FLIGHTS = Path(__file__).parents[2] / "shared" / "data" / "flights.csv.gz"


def run(bench):
    heading("Root mean squared error", "", "MLE", "`pooled`", "`pool_by`", "Off scipy's priors by")
    _row("A simulated catalogue", catalogue_errors(bench.size(20_000)))
    if FLIGHTS.exists():
        _row("`flights`, each week judged on the next", flights_errors(FLIGHTS))


def catalogue_errors(items):
    """Items in 40 categories of their own rates. Half have under 10 views."""
    random = np.random.default_rng(0)
    category = random.integers(40, size=items)
    means = random.beta(2, 18, 40)[category]
    truth = random.beta(60 * means, 60 * (1 - means))
    views = np.ceil(random.lognormal(np.log(9), 1.3, items)).astype(int)
    counts = {"k": random.binomial(views, truth), "n": views, "truth": truth}
    names = pl.DataFrame({"category": category, "item": range(items)}).cast(pl.String)
    return _errors([names.with_columns(**counts)], ["category", "item"])


def flights_errors(path, weeks=None):
    """By airport and carrier, pooled by airport. The truth is the next week's share that flew."""
    by = ["airport", "carrier"]
    counts = (
        pl.read_csv(path, try_parse_dates=True)
        .group_by(*by, week=pl.col("time").dt.truncate("1w"))
        .agg(k=pl.col("flew").sum(), n=pl.len())
    )
    later = counts.select(
        *by, week=pl.col("week").dt.offset_by("-1w"), truth=pl.col("k") / pl.col("n")
    )
    judged = counts.join(later, on=[*by, "week"], how="left").sort("week", *by)
    return _errors(judged.partition_by("week", include_key=False)[:weeks], by)


def _errors(periods, by):
    """Each estimate's error, and the most that a prior's mean and strength are off scipy's."""
    fields = {"successes": "k", "trials": "n", "by": by, "prior": "pooled"}
    models = {"pooled": Rate(**fields), "pool_by": Rate(**fields, pool_by=by[0])}
    misses, off = {"mle": [], "pooled": [], "pool_by": []}, []
    for counts in periods:
        with Updater(models) as updater:
            updater.update(counts)
            report = updater.report()
        for name, (model, figure) in {
            "mle": ("pooled", "mle"),
            **{m: (m, "map") for m in models},
        }.items():
            rows = report.frame(model).join(counts, on=by).drop_nulls("truth")
            misses[name] += (rows[figure] - rows["truth"]).to_list()
        for prior in report["pool_by"].priors:
            own = counts.filter(**prior.pool) if prior.pool else counts
            mean, strength = _scipy_fit(own["k"].to_numpy(), own["n"].to_numpy())
            off += [abs(prior.mean / mean - 1), abs(prior.strength / strength - 1)]
    return {name: np.sqrt(np.mean(np.square(one))) for name, one in misses.items()}, max(off)


def _scipy_fit(k, n):
    """By a search that uses no derivative, under the same cap."""
    rate = (k.sum() + 0.5) / (n.sum() + 1)
    cap = min(max(1_000, 100 / min(rate, 1 - rate)), n.sum())
    (k, n), groups = np.unique([k, n], axis=1, return_counts=True)

    def read(point):
        return special.expit(point[0]), np.exp(point[1])

    def loss(point):
        mean, strength = read(point)
        return -groups @ stats.betabinom.logpmf(k, n, mean * strength, (1 - mean) * strength)

    overall = special.logit(rate)
    search = {"method": "Nelder-Mead", "bounds": [(None, None), (None, np.log(cap))]}
    fits = [
        optimize.minimize(loss, [overall, size], **search, options={"xatol": 1e-6})
        for size in (2, np.log(cap) - 1)
    ]
    return read(min(fits, key=lambda fit: fit.fun).x)


def _row(name, found):
    errors, off = found
    row(name, *(f"{error:.4f}" for error in errors.values()), f"{off:.4%}")
