import pytest

from tests.models.experiment.test_plans import spread

CONFIG = """
store = "store.db"
[sources.events]
url = "events.csv"
time = "t"
[experiments.shop]
source = "events"
unit = "user"
exposure = "event=saw"
variant = "variant"
control = "A"
split = "A=80,B=20"
within = "2d"
goals.bought = "event=bought"
goals.orders = { when = "event=bought", count = true }
"""


def size(cli, flags):
    return cli("plan", *flags.split(), "--json").json


def test_the_size_allows_for_variants_the_split_and_the_window(cli):
    two = size(cli, "--rate 5% --lift 10% --users-a-day 5000")
    # One look needs 62,468.
    assert 1.1 < two["planned_users"] / 62_468 < 1.2
    assert two["days"] == 15
    assert size(cli, "--rate 0.05 --lift 0.1 --users-a-day 5000 --within 7d")["days"] == 22
    assert (
        size(cli, "--rate 5% --lift 10% --variants 3")["planned_users"] > 1.7 * two["planned_users"]
    )
    uneven = size(cli, "--rate 5% --lift 10% --split A=90,B=10")
    assert uneven["planned_users"] / two["planned_users"] == pytest.approx(0.25 / 0.09, rel=0.05)
    assert uneven["days"] is None
    assert "from 5% to 4.5%" in cli("plan", "--rate", "5%", "--lift", "-10%").out


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "give --rate and --lift"),
        ("--rate 5 --lift 10%", "rate: "),
        ("--rate 0% --lift 10%", "rate: "),
        ("--rate 5% --lift 0", "lift: "),
        ("--rate 5% --lift 1e-200", "lift: "),
        ("--rate 95% --lift 10%", "lift: it would take a rate of 0.95 to 1.045"),
        ("--rate 5% --lift 10% --variants 1", "variants: "),
        ("--rate 5% --lift 10% --variants 3 --split A=1,B=1", "variants: the split has 2"),
        ("--rate 5% --lift 10% --users-a-day 0", "users_a_day: "),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(cli, flags, complaint):
    outcome = cli("plan", *flags.split())
    assert outcome.code and complaint in outcome.err


@pytest.mark.parametrize(("primary", "tolerance"), [("bought", 0.01), ("orders", 0.08)])
def test_a_config_gives_its_own_rate_split_pace_and_wait(cli, tmp_path, primary, tolerance):
    (tmp_path / "shop.toml").write_text(f'{CONFIG}primary = "{primary}"')
    events = spread("A", 8_000, 0.1, 0, 10, 60).vstack(spread("B", 2_000, 0.1, 0, 10, 60))
    events.write_csv(tmp_path / "events.csv")
    assert cli("run", "shop.toml", "--until-end").code == 0
    measured = size(cli, "shop.toml shop")["experiments"]["shop"]
    given = size(cli, "--rate 10% --lift 10% --split A=80,B=20 --users-a-day 1000 --within 2d")
    for figure in ("planned_users", "days"):
        assert measured[figure] == pytest.approx(given[figure], rel=tolerance + 0.02)
    assert size(cli, "shop.toml shop --lift 20%")["planned_users"] < 0.3 * given["planned_users"]
