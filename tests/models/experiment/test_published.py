"""Figures that others have published for public data."""

import pytest

from benchmarks.decisions import customers

OPTIMIZELY = """
[sources.decisions]
url = "{0}/type=decisions/**/*.parquet"
time = "timestamp"
[sources.events]
url = "{0}/type=events/**/*.parquet"
time = "timestamp"
[sources.calls]
url = "{0}/call_data.csv"
time = "call_start"
date_order = "month-first"

[experiments.shop]
source = ["decisions", "events", "calls"]
unit = "visitor_id"
exposure = "type=decisions"
experiment = "experiment_id"
variant = "variation_id"
control = "18802093142"
by = ["attributes.browser"]
goals.purchase = "event_name=purchase"
goals.views = {{ when = "event_name=detail_page_view", count = true }}
goals.revenue = {{ when = ["event_name=purchase", "tags.category=electronics"], sum = "revenue" }}
goals.calls = {{ source = "calls", count = true, better = "lower" }}
goals.minutes = {{ source = "calls", sum = "call_duration_min", better = "lower" }}
"""
VISITORS_AND_TOTALS = {
    "18802093142": [3_304, 163, 1_799, 14_499_837, 957, 4_617.2329],
    "18818611832": [3_367, 169, 2_414, 14_959_831, 649, 2_612.5089],
    "18817551468": [3_329, 223, 2_900, 19_899_777, 672, 2_663.5192],
}


def test_optimizelys_five_metrics_and_its_browsers(cli, public_data, tmp_path):
    (tmp_path / "shop.toml").write_text(OPTIMIZELY.format(public_data / "optimizely"))
    model = cli("run", "shop.toml", "--until-end", "--json").json["models"]["shop"]
    for variant, published in VISITORS_AND_TOTALS.items():
        rows = [row for row in model["overall"] if row["group"]["variant"] == variant]
        found = [rows[0]["trials"], *(row["total"] for row in rows)]
        assert found == pytest.approx(published, abs=1e-4, rel=0)
    browsers = {
        row["group"]["attributes.browser"]: row["trials"]
        for row in model["rows"]
        if row["group"]["variant"] == "18802093142"
    }
    assert browsers == {"chrome": 1_651, "firefox": 1_094, "safari": 559}


def test_cuped_leaves_three_quarters_of_the_variance_of_cdnows_spend(cli, public_data, tmp_path):
    people = customers(public_data / "cdnow.csv.gz").with_row_index("variant")
    people.with_columns(people["variant"] % 2).write_parquet(tmp_path / "people.parquet")
    flags = "--variant variant --control 0 --sum spend --adjust-by before --json"
    arm = cli("experiment", "people.parquet", *flags.split()).json["models"]["experiment"]["rows"][
        1
    ]
    assert (arm["variance_left"], arm["verdict"]) == (pytest.approx(0.743, abs=5e-4), "undecided")
