import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection,unsupported_method"
)


def test_every_route_is_described_for_this_very_config(populated):
    document = populated.get("/openapi.json").json()
    learn = document["paths"]["/v1/models/{name}/learn"]["post"]
    assert learn["parameters"][0]["schema"]["enum"] == ["routing"]
    schemas = document["components"]["schemas"]
    assert schemas["LearnRequest"]["required"] == ["label"]
    for model in populated.get("/v1/report").json()["models"].values():
        kind = model["kind"].title()
        assert model.keys() == schemas[f"{kind}Report"]["properties"].keys()


def test_schemathesis_finds_the_document_true(populated, tmp_path):
    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{populated.url}/openapi.json"),
            *("--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "12", "--seed", "1"),
            *("--generation-database", "none", "--suppress-health-check", "all"),
        ],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
