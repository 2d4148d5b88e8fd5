import polars as pl
import pytest

COOKIE_CATS = "--unit userid --variant version --control gate_30 --goal retention_7 --prior flat"
LANDING_PAGE = "--unit user_id --variant group --control control --goal converted"


@pytest.fixture(params=["in file order", "shuffled"])
def data(request, public_data, tmp_path):
    def path_of(name):
        if request.param == "in file order":
            return public_data / f"{name}.csv.gz"
        rows = pl.read_csv(public_data / f"{name}.csv.gz", infer_schema=False)
        rows.sample(fraction=1, shuffle=True, seed=7).write_ndjson(tmp_path / "shuffled.jsonl")
        return tmp_path / "shuffled.jsonl"

    return path_of


def counts(model):
    return [(row["successes"], row["trials"]) for row in model["rows"]]


def test_cookie_cats_as_rates(cli, data):
    flags = ["--success", "retention_7", "--by", "version", "--prior", "20%:1000", "--json"]
    model = cli("rate", data("cookie_cats"), *flags).json["models"]["rate"]
    assert counts(model) == [(8502, 44700), (8279, 45489)]


def test_cookie_cats_as_an_experiment(cli, data):
    found = cli("experiment", data("cookie_cats"), *COOKIE_CATS.split(), "--json").json
    model = found["models"]["experiment"]
    expected = {
        "chance_to_beat_control": 0.000777339,
        "expected_loss": 0.00820173,
        "difference_low": -0.01632826,
        "difference_high": -0.00007433,
    }
    arm = model["rows"][1]
    assert counts(model) == [(8502, 44700), (8279, 45489)]
    assert {name: arm[name] for name in expected} == pytest.approx(expected, abs=1e-8)
    assert (arm["verdict"], arm["log_evidence"]) == ("worse", pytest.approx(3.083491, abs=1e-6))
    assert model["experiments"][0]["split_log_evidence"] == pytest.approx(0.0421646, abs=1e-7)


@pytest.mark.parametrize(
    ("crossover", "arms", "excluded", "chance", "loss"),
    [
        ("exclude", [(17468, 144300), (17268, 144389)], 1895, 0.114027, 0.00152694),
        ("first", [(17687, 145294), (17486, 145290)], 0, 0.127061, 0.00145669),
    ],
)
def test_the_landing_page_by_user(cli, data, crossover, arms, excluded, chance, loss):
    flags = [
        *LANDING_PAGE.split(),
        "--time=timestamp",
        "--prior=flat",
        "--crossover",
        crossover,
        "--json",
    ]
    model = cli("experiment", data("landing_page"), *flags).json["models"]["experiment"]
    assert (counts(model), model["experiments"][0]["excluded"]) == (arms, excluded)
    assert model["rows"][1]["chance_to_beat_control"] == pytest.approx(chance, abs=1e-6)
    assert model["rows"][1]["expected_loss"] == pytest.approx(loss, abs=1e-8)
