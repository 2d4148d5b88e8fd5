import csv
import io

import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError, Experiment, Rate, Updater
from stream_bayes.models.rate import groups
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.selection import FOR_METRICS, RowSelection, plain_figures, selected
from tests.models.rate.test_pools import catalogue, updater_of


@pytest.mark.parametrize("settings", [{"pool_by": "category"}, {"prior": "discrete:.1=1,.4=1"}])
def test_a_ranking_from_arrays_is_that_of_the_whole_report(settings):
    updater = updater_of(catalogue(30), **settings)
    whole = updater.report()["r"]
    for field in plain_figures(RateRow):
        values = sorted(one for row in whole.rows if (one := getattr(row, field)) is not None)
        ends = {"top": values[::-1][:7], "bottom": values[:7]}
        for end, expected in ends.items():
            rows = updater.report(sort=field, **{end: 7})["r"].rows
            assert [getattr(row, field) for row in rows] == pytest.approx(expected or [None] * 7)
            built = selected(whole, RowSelection(sort=field, **{end: 7})).rows
            assert [row.group for row in built] == [row.group for row in rows]


def names(updater, **selection):
    return [row.group["item"] for row in updater.report(**selection)["r"].rows]


def test_names_sort_naturally_and_a_search_is_for_plain_words():
    counts = {"i10": (1, 2), "I9": (2, 2), "i1": (0, 2)}
    updater = updater_of(
        [{"category": "c", "item": name, "k": k, "n": n} for name, (k, n) in counts.items()]
    )
    assert names(updater, sort="item") == ["i1", "I9", "i10"]
    assert names(updater, top=1, bottom=1) == ["I9", "i1"]
    assert names(updater, top=2, bottom=9) == ["I9", "i10", "i1"]
    assert names(updater, search="C I1") == ["i1", "i10"]
    assert names(updater, search=".*") == []
    assert names(updater, search="I1", sort="map") == ["i1", "i10"]
    assert names(updater, search="i", sort="map") == ["I9", "i10", "i1"]
    assert selected(updater.report()["r"], RowSelection(search="i1", top=1)).matches == 2


def test_an_unknown_field_is_refused_unless_some_model_has_it():
    test = Experiment(unit="u", variant="v", control="a", goal="c")
    updater = Updater({"r": Rate(success="c", by="v"), "e": test})
    updater.update([{"u": at, "v": "ab"[at % 2], "c": at % 3 == 0} for at in range(40)])
    with pytest.raises(ConfigError, match=r'sort: .* "mapp". Did you mean "map"'):
        updater.report(sort="mapp")
    report = updater.report(sort="difference", top=1)
    assert [row.group["variant"] for row in report["e"].rows] == ["b"]
    assert not report["r"].rows
    assert 'no "difference"' in str(report)


def test_the_summaries_and_warnings_are_of_all_groups_whichever_rows_are_built(monkeypatch):
    updater = updater_of(catalogue(), prior="20%:100")
    built, figures = [], groups.rate_figures
    monkeypatch.setattr(
        groups, "rate_figures", lambda k, *rest: built.append(len(k)) or figures(k, *rest)
    )
    few = updater.report(top=3)["r"]
    assert built == [3]
    rows = updater.report().frame()
    weights = rows["prior_weight"].to_numpy()
    assert (few.groups, few.rows_left_out, few.faded_share) == (1_200, 1_197, 0)
    assert (few.prior_weight_mean, few.prior_weight_p10) == pytest.approx(
        (weights.mean(), np.quantile(weights, 0.1))
    )
    conflicts = (rows["prior_conflict"] < 0.001 / 1_200).sum()
    assert f"and {conflicts - 5:,} more" in few.warnings[0]


def test_for_metrics_small_failing_groups_come_before_the_busiest():
    n = np.r_[np.arange(100, 5_060), [8] * 40]
    k = np.r_[np.round(0.95 * n[:-40]), [1] * 40]
    events = pl.DataFrame({"category": "c", "item": range(5_000), "k": k, "n": n})
    updater = updater_of(events, prior="95%:100", max_series=50 * 14)
    rows = updater._reporter.model_report("r", rows=FOR_METRICS).rows
    assert [row.trials for row in rows] == [8] * 40 + list(range(5_059, 5_049, -1))


def test_many_groups_show_as_a_short_table_and_have_their_whole_history():
    updater = updater_of(catalogue(500))
    report = updater.report()
    shown = report._repr_mimebundle_()
    assert "1,980 smaller rows" in shown["text/html"]
    assert sum(map(len, [*shown.values(), repr(report), repr(report["r"])])) < 10_000
    assert len(updater.history("r").unique(["category", "item"])) == 2_000


NAMES = ["=1+1", "+1", "-x", "@a", "-5", 'a,"b"\nc', "x;=1", "é"]


@pytest.fixture
def ads(tmp_path):
    ads = pl.DataFrame({"@ad": NAMES, "k": range(8), "n": 10})
    ads.write_csv(tmp_path / "ads.csv")
    return "rate", "ads.csv", "--successes", "k", "--trials", "n", "--by", "@ad"


def test_csv_has_every_figure_and_no_formula(cli, ads):
    rows = list(csv.DictReader(io.StringIO(cli(*ads, "--csv", "--bottom", "99").out)))
    assert list(rows[0]) == ["'@ad", *plain_figures(RateRow)]
    expected = ["'=1+1", "'+1", "'-x", "'@a", "-5", 'a,"b"\nc', "x;'=1", "é"]
    assert [row["'@ad"] for row in rows] == expected
    assert float(rows[-1]["prior_pull"]) < 0
    assert (rows[3]["trials"], rows[3]["mle"]) == ("10", "0.3")


def test_a_ranked_table_shows_the_figure_that_it_is_ranked_by(cli, ads):
    lines = cli(*ads, "--sort", "prior_pull", "--top", "2").out.splitlines()
    assert lines[-3].endswith("prior pull, points")
    assert [line.split()[0] for line in lines[-2:]] == ["=1+1", "+1"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [("--sort lwo", '"low"'), ("--top 0", "top: "), ("--csv --json", "not both")],
)
def test_a_wrong_ranking_is_refused(cli, ads, flags, complaint):
    refused = cli(*ads, *flags.split())
    assert (refused.code, refused.out) == (2, "")
    assert complaint in refused.err


def test_csv_serves_an_experiment(cli, tmp_path):
    users = pl.DataFrame({"u": range(40), "v": ["a", "b"] * 20, "c": [1, 0, 0, 0] * 10})
    users.write_csv(tmp_path / "users.csv")
    flags = ["--unit", "u", "--variant", "v", "--control", "a", "--goal", "c"]
    rows = list(csv.DictReader(io.StringIO(cli("experiment", "users.csv", *flags, "--csv").out)))
    assert [(row["variant"], row["mle"], row["difference"]) for row in rows] == [
        ("a", "0.5", ""),
        ("b", "0.0", "-0.5"),
    ]
    assert rows[1]["verdict"] in cli("experiment", "users.csv", *flags, "--top", "2").out
