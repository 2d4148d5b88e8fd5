import json

import pytest

from tests.services import eventually

pytestmark = pytest.mark.slow

CONFIG = """
store = "{store}"
[sources.views]
url = "views.jsonl"
id = "id"
[sources.orders]
url = "orders.jsonl"
id = "id"
[rates.paid]
source = "orders"
success = "paid"
[experiments.shop]
source = ["views", "orders"]
unit = "user"
variant = "arm"
control = "A"
exposure = "arm=A|B"
goals.paid = "paid"
[classifiers.payers]
source = "orders"
label = "paid"
category = "user"
"""


def append(path, events):
    with path.open("a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)


@pytest.fixture
def shop(tmp_path, store_url):
    append(tmp_path / "views.jsonl", ({"id": n, "user": n, "arm": "AB"[n % 2]} for n in range(10)))
    append(tmp_path / "orders.jsonl", ({"id": n, "user": n, "paid": n < 3} for n in range(5)))
    (tmp_path / "shop.toml").write_text(CONFIG.format(store=store_url))
    return tmp_path / "shop.toml"


def test_several_sources_feed_several_models_and_show_agrees(cli, shop):
    report = cli("run", shop, "--until-end", "--json").json
    arms = [(row["successes"], row["trials"]) for row in report["models"]["shop"]["rows"]]
    assert arms == [(2, 5), (1, 5)]
    assert [model["events"] for model in report["models"].values()] == [5, 13, 5]
    assert cli("show", shop, "--json").json == report


def test_show_tries_another_prior_without_the_events(cli, shop):
    cli("run", shop, "--until-end")
    shop.with_name("orders.jsonl").unlink()
    tried = cli("show", shop, "--prior", "0%:5", "--json").json
    assert tried["models"]["paid"]["rows"][0]["map"] == 0.3
    assert cli("show", shop, "--json").json["models"]["paid"]["rows"][0]["map"] == 4 / 7


def test_show_before_any_run_makes_no_file(cli, shop):
    assert cli("show", shop, "--json").json["models"]["paid"]["rows"][0]["mle"] is None
    assert not list(shop.parent.glob("*.db"))


def test_a_changed_setting_is_refused_until_its_model_is_reset(cli, shop):
    cli("run", shop, "--until-end")
    shop.write_text(shop.read_text().replace('success = "paid"', 'success = "user<1"'))
    for command in (["run", shop, "--until-end"], ["show", shop]):
        refused = cli(*command)
        assert refused.code == 2
        assert "rates.paid.success" in refused.err
        assert f"stream-bayes reset {shop} paid" in refused.err
    assert 'Did you mean "paid"' in cli("reset", shop, "pad").err
    assert cli("reset", shop, "paid").code == 0
    models = cli("run", shop, "--until-end", "--json").json["models"]
    assert (models["paid"]["rows"][0]["mle"], models["shop"]["events"]) == (0.2, 13)


def test_a_field_that_no_event_has_names_its_place_in_the_config(cli, shop):
    shop.write_text(shop.read_text().replace('success = "paid"', 'success = "payd"'))
    complaint = 'shop.toml: rates.paid.success: no event has a field "payd". Did you mean "paid"?'
    assert complaint in cli("run", shop, "--until-end").err


def test_a_backup_goes_on_where_the_store_stood(cli, shop):
    report = cli("run", shop, "--until-end", "--json").json
    assert cli("backup", shop, "copy.db").code == 0
    assert cli("run", shop, "--until-end", "--store", "copy.db", "--json").json == report
    assert "in use already" in cli("backup", shop, "copy.db").err


def test_a_running_worker_counts_again_after_a_reset_and_can_be_backed_up(cli, shop, product):
    def events():
        return worker.get("/v1/report").json()["models"]["paid"]["events"]

    worker = product("run", shop, "--listen", "{listen}")
    worker.ready()
    eventually(lambda: events() == 5)
    assert cli("backup", shop, "live.db").code == 0
    assert cli("show", shop, "--store", "live.db", "--json").json["models"]["paid"]["events"] == 5
    assert cli("reset", shop, "paid").code == 0
    eventually(lambda: events() == 5)
    assert worker.stop() == 0


def test_renaming_and_moving_a_source_at_once_warns_that_its_ids_stay_behind(cli, tmp_path):
    def errors_under(name, url):
        config = f'[sources.{name}]\nurl = "{url}"\nid = "id"\n[rates.r]\nsuccess = "paid"'
        (tmp_path / "a.toml").write_text(config)
        return cli("run", "a.toml", "--until-end").err

    append(tmp_path / "a.jsonl", [{"id": 1, "paid": True}])
    append(tmp_path / "b.jsonl", [{"id": 2, "paid": True}])
    assert errors_under("old", "a.jsonl") == errors_under("renamed", "a.jsonl") == ""
    warning = errors_under("new", "b.jsonl")
    assert 'r: the ids that came from "old" are not known under "new"' in warning
    assert errors_under("new", "b.jsonl") == errors_under("old", "a.jsonl") == ""


def test_a_store_given_as_a_config_is_not_echoed(cli):
    outcome = cli("show", "postgresql://me:hunter2@db/counts")
    assert outcome.code == 2
    assert "--store" in outcome.err
    assert "hunter2" not in outcome.err
