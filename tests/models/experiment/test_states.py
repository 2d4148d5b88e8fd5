"""Decisions and broken splits reach the log of changes, each once."""

import polars as pl
import pytest

from tests.models.experiment.test_verdicts import users

CONFIG = """
store = "store.db"
[sources.users]
url = "*.csv"
[experiments.e]
source = "users"
variant = "variant"
control = "A"
goal = "won"
by = "os"
"""


@pytest.fixture
def logged(cli, tmp_path):
    """Counts more users, and gives all that has been announced."""
    (tmp_path / "e.toml").write_text(CONFIG)

    def run(**by_os):
        part = len([*tmp_path.glob("*.csv")])
        frames = [users(counts, os=os, part=part) for os, counts in by_os.items()]
        pl.concat(frames).write_csv(tmp_path / f"{part}.csv")
        assert cli("run", "e.toml", "--until-end").code == 0
        changes = cli("changes", "e.toml", "--json").json["changes"]
        return [(one["type"], one["state"], one["group"].get("variant")) for one in changes]

    return run


def test_a_decision_that_no_longer_holds_is_withdrawn(logged):
    ahead, behind = {"A": (50, 500), "B": (150, 500)}, {"A": (150, 500), "B": (50, 500)}
    assert logged(web={"A": (5, 50), "B": (5, 50)}) == []
    ship, withdrawn = ("decision", "ship", None), ("decision", "withdrawn", None)
    assert logged(web=ahead) == [ship]
    assert logged(web={"A": (43, 200), "B": (3, 200)}) == [ship], "It is only just under the bar."
    assert logged(web={"A": (90, 300), "B": (30, 300)}) == [ship, withdrawn]
    assert logged(web=ahead) == [ship, withdrawn, ship]
    assert logged(web=behind | {"B": (0, 9_000)})[3:] == [("split", "broken", None), withdrawn]


def test_a_harmful_variant_is_announced_while_the_others_run_on(logged):
    counts = {"A": (200, 1_000), "B": (200, 1_000), "C": (20, 1_000)}
    for _ in range(2):
        assert logged(web=counts) == [("decision", "harmful", "C")]


def test_a_split_broken_in_one_segment_is_announced_and_so_is_its_mending(logged):
    even, broken = {"A": (500, 5_000), "B": (500, 5_000)}, [("split", "broken", None)]
    assert logged(web=even, ios={"A": (20, 200), "B": (5, 50)}) == broken
    assert logged(web=even) == broken
    assert logged(ios={"A": (5, 50), "B": (20, 200)}) == [*broken, ("split", "ok", None)]
