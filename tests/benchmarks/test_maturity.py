import numpy as np
import polars as pl
import pytest

from benchmarks import maturity
from tests.models.experiment.test_maturity import START, arm, updater_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("within", [None, 7 * maturity.DAY])
def test_the_simulation_compares_the_users_that_the_product_does(within):
    random = np.random.default_rng(0)
    arms = [maturity.draw_arm(random, 0.1, maturity.exponential(mean)) for mean in (900, 60)]
    events = pl.concat(
        pl.concat(
            [
                arm(name, one.converters, one.delays),
                arm(name, _without(one.exposed, one.converters), []).with_columns(
                    user="x" + pl.col("user")
                ),
            ]
        )
        for name, one in zip("AB", arms, strict=True)
    )
    expected = maturity.on_mature(arms, within)
    for look in (30, 300):
        now = START + int(maturity.LOOKS[look])
        updater = updater_of(events.filter(pl.col("t") <= now), within=within and f"{within}s")
        updater.update({"event": "tick", "t": now})
        found = [[row.mature_successes, row.mature_trials] for row in updater.report()["e"].rows]
        assert found == expected[:, :, look].tolist()


def _without(times, some):
    return np.repeat(
        np.arange(times.max() + 1),
        np.bincount(times) - np.bincount(some, minlength=times.max() + 1),
    )
