import json

import pytest

from stream_bayes import load

CONFIG = """
sources.past = { url = "past.csv", time = "at", id = "n" }
classifiers.team = { label = "team", text = "subject", weighted = true, lateness = "7d" }
rates.billing.success = "team=billing"
"""
ROWS = """n,at,subject,team
1,2025-01-01,refund,billing
2,2025-03-01,crash,bugs
3,2025-03-02,refund,bugs
4,2025-03-03,refund,bgus
5,2025-03-04,quote,sales
"""


@pytest.fixture
def classes(cli, tmp_path):
    (tmp_path / "app.toml").write_text(CONFIG)
    (tmp_path / "past.csv").write_text(ROWS)

    def run():
        rows = cli("run", "app.toml", "--until-end", "--json").json["models"]["team"]["rows"]
        return {row["group"]["class"]: row["successes"] for row in rows}

    assert sum(run().values()) == 5
    return run


@pytest.mark.parametrize(
    "flags",
    [
        "--since 2025-03-02 --until 2025-03-04",
        "--id 3 --id 4",
        "--since 2025-03-02 --label bugs --label bgus",
    ],
)
def test_what_is_unlearned_stays_out_after_a_reset(classes, cli, flags):
    outcome = cli("unlearn", "app.toml", "team", *flags.split())
    assert "unlearned 2 labelled events" in outcome.out + outcome.err
    assert classes() == {"billing": 1, "bugs": 1, "sales": 1}
    assert cli("reset", "app.toml", "team").code == 0
    assert classes() == {"billing": 1, "bugs": 1, "sales": 1}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("team --since 2024-12-01", "older than `lateness` (7d"),
        ("team --id 1 --id 2", "older than `lateness` (7d"),
        ("team", "say which labels"),
        ("billing --id 1", "is no classifier"),
    ],
)
def test_a_refusal_changes_nothing(classes, cli, words, message):
    outcome = cli("unlearn", "app.toml", *words.split())
    assert outcome.code and message in outcome.err
    assert sum(classes().values()) == 5


def test_a_frozen_model_gives_the_commands_top_classes(classes, cli, tmp_path):
    assert cli("freeze", "app.toml", "team", "--output", "team.model").code == 0
    line = cli("predict", "app.toml", "team", "-", "--top", "2", stdin='{"subject": "crash"}\n').out
    found = load(tmp_path / "team.model").predict({"subject": "crash"}, top=2)
    assert json.loads(line)["probabilities"] == found.probabilities
    assert (len(found.map), next(iter(found.map))) == (2, "bugs")
    assert cli("freeze", "app.toml", "team", "--output", "past.csv").code
    assert (tmp_path / "past.csv").read_text() == ROWS
