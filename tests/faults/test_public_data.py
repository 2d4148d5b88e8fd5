import signal

import polars as pl
import pytest

from tests.faults.deployment import prelude_of


def counts(model, by):
    return {row["group"][by]: (row["successes"], row["trials"]) for row in model["rows"]}


def test_cookie_cats_is_exact_with_an_aborted_transaction_and_a_kill(broker, product, public_data):
    rows = pl.read_csv(public_data / "cookie_cats.csv.gz").write_ndjson().encode().splitlines()
    topic = broker.topic(3)
    topic.send_transaction(rows[:30_000], commit=True)
    topic.send_transaction(rows[25_000:35_000], commit=False)
    topic.send(rows[30_000:])
    options = "--success retention_7 --by version --prior 20%:1000 --store cats.db --json"
    command = ["rate", topic.url, *options.split()]
    faults = prelude_of("small_batches(4_000)", "die_before_commit(8)")
    assert product(*command, prelude=faults).wait() == -signal.SIGKILL
    assert (again := product(*command)).wait() == 0
    assert counts(again.json["models"]["rate"], "version") == {
        "gate_30": (8_502, 44_700),
        "gate_40": (8_279, 45_489),
    }
    options = "--unit userid --variant version --control gate_30 --goal retention_7 --json"
    test = product("experiment", topic.url, *options.split())
    assert test.wait() == 0
    treatment = test.json["models"]["experiment"]["rows"][1]
    assert treatment["verdict"] == "worse"
    assert treatment["log_evidence"] == pytest.approx(3.083491, abs=1e-6)


@pytest.mark.parametrize(
    ("crossover", "expected"),
    [
        ("exclude", {"control": (17_468, 144_300), "treatment": (17_268, 144_389)}),
        ("first", {"control": (17_687, 145_294), "treatment": (17_486, 145_290)}),
    ],
)
def test_the_landing_page_shuffled_over_partitions_gives_the_files_figures(
    broker, product, public_data, crossover, expected
):
    rows = pl.read_csv(public_data / "landing_page.csv.gz").sample(fraction=1, shuffle=True, seed=7)
    topic = broker.topic(3)
    topic.send(rows.write_ndjson().encode().splitlines())
    options = "--unit user_id --variant group --control control --goal converted --time timestamp"
    settings = ["--crossover", crossover, "--json"]
    assert (test := product("experiment", topic.url, *settings, *options.split())).wait() == 0
    assert counts(test.json["models"]["experiment"], "variant") == expected
